//! Solves Poisson's equation on a grid by conjugate gradients, in one chain that never leaves the device.
//! Only the residual comes back, after every few iterations.

use gpuslice::{Engine, Kernel, Result, SparseMatrix};

const SIDE: usize = 256;
const UNKNOWNS: usize = SIDE * SIDE;
const WORKGROUPS: usize = UNKNOWNS / 64;
const ITERATIONS_A_ROUND: usize = 25;
const TOLERANCE: f32 = 1e-5;

fn laplacian() -> Result<SparseMatrix> {
    let mut triplets: Vec<_> = (0..UNKNOWNS).map(|at| (at, at, 4.0)).collect();
    for stride in [1, SIDE] {
        for at in (0..UNKNOWNS).filter(|at| at / stride % SIDE > 0) {
            triplets.extend([(at, at - stride, -1.0), (at - stride, at, -1.0)]);
        }
    }
    SparseMatrix::from_triplets([UNKNOWNS; 2], &triplets)
}

fn main() -> Result<()> {
    let (engine, a) = (Engine::new()?, laplacian()?);
    let kernel = Kernel::new("conjugate_gradients.wgsl", include_str!("conjugate_gradients.wgsl"))?;
    // A source and a sink.
    let mut b = vec![0.0_f32; UNKNOWNS];
    (b[UNKNOWNS / 4 + SIDE / 3], b[3 * UNKNOWNS / 4 + SIDE / 2]) = (0.6, -0.8);

    // The product and the kernels share these two, so they are buffers on the device.
    let (p, ap) = (engine.upload(&b)?, engine.zeros::<f32>(UNKNOWNS)?);
    let iteration = [
        engine.spmv(&a, &p).stage(&ap),
        kernel.workgroups([WORKGROUPS]).entry("curvature"),
        kernel.workgroups([1]).entry("find_step"),
        kernel.workgroups([WORKGROUPS]).entry("advance"),
        kernel.workgroups([1]).entry("find_turn"),
        kernel.workgroups([WORKGROUPS]).entry("turn"),
    ];
    let mut iterations = 0;
    let show = |scalars: &[f32]| {
        let residual = scalars[0].sqrt();
        iterations += ITERATIONS_A_ROUND;
        println!(
            "{iterations:4}  {residual:.2e}  {}",
            "█".repeat((10.0 * (residual / TOLERANCE).log10()) as usize)
        );
        residual < TOLERANCE
    };
    let mut outputs = engine
        .chain()
        .output::<f32>("x", UNKNOWNS)
        .input("r", &b)
        .input("p", &p)
        .input("ap", &ap)
        .scratch::<f32>("sums", WORKGROUPS)
        .input("scalars", &[1.0_f32, 0.0, 0.0])
        .repeat_until(100, std::iter::repeat_n(iteration, ITERATIONS_A_ROUND).flatten(), "scalars", show)
        .run()?;

    let residual = engine.spmv(&a, outputs.take::<f32>("x")?).alpha(-1.0).beta(1.0).y(&b).run()?;
    println!("|b - A x| = {:.2e}", residual.iter().map(|value| value * value).sum::<f32>().sqrt());
    Ok(())
}
