//! Conjugate gradients as one chain, which never leaves the device.

use gpuslice::{Buffer, Chain, Engine, Kernel, Result, SparseMatrix};

/// The GPU waits while the host looks at the residual, so it looks only after this many iterations.
pub const ITERATIONS_A_ROUND: u64 = 10;

pub struct Solver {
    engine: Engine,
    updates: Kernel,
    a: SparseMatrix,
    pub x: Buffer<f32>,
}

impl Solver {
    pub fn new(engine: &Engine, a: &SparseMatrix) -> Result<Self> {
        let updates = Kernel::new("updates.wgsl", include_str!("updates.wgsl"))?;
        Ok(Self { engine: engine.clone(), updates, a: a.clone(), x: engine.zeros(a.rows())? })
    }

    /// Solves `A x = b` into `x`, until the residual's length is at most `tolerance`, or for `most_rounds`.
    pub fn chain(&self, b: &Buffer<f32>, tolerance: f32, most_rounds: u64) -> Result<Chain<'static>> {
        let Self { engine, updates, a, x } = self;
        let (r, p, ap) = (engine.zeros::<f32>(b.len())?, engine.zeros(b.len())?, engine.zeros(b.len())?);
        let (squared, curvature) = (engine.zeros(1)?, engine.zeros(1)?);
        let update = |entry| updates.count([b.len()]).entry(entry);
        let iteration = [
            engine.spmv(a, &p).stage(&ap),
            engine.dot(&p, &ap).stage(&curvature),
            update("advance"),
            engine.dot(&r, &r).stage(&squared),
            update("turn"),
        ];
        let round = std::iter::repeat_n(iteration, ITERATIONS_A_ROUND as usize).flatten();
        Ok(engine
            .chain()
            .input("b", b)
            .input("x", x)
            .input("r", &r)
            .input("p", &p)
            .input("ap", &ap)
            .input("squared", &squared)
            .input("curvature", &curvature)
            .scratch::<f32>("previous", 1)
            .stage(update("start"))
            .stage(engine.dot(&r, &r).stage(&squared))
            .repeat_until(most_rounds, round, "squared", move |squared: &[f32]| {
                squared[0].sqrt() <= tolerance
            }))
    }
}
