//! A chain that iterates on the device until it converges. Four bytes come back after each round.
//!
//!     cargo run --release --example converge

use gpuslice::{Engine, Kernel, Result};

const SIDE: usize = 129;
const SWEEPS_A_ROUND: usize = 25;

fn main() -> Result<()> {
    let kernel = Kernel::new("converge.wgsl", include_str!("converge.wgsl"))?;
    let half_sweeps =
        (0..2 * SWEEPS_A_ROUND).map(|at| kernel.count([SIDE - 2; 2]).entry("relax").set("colour", at % 2));
    let round = std::iter::once(kernel.workgroups([1]).entry("begin_round")).chain(half_sweeps);
    let plate: Vec<f32> = (0..SIDE * SIDE).map(|at| f32::from(at < SIDE)).collect();

    let mut outputs = Engine::new()?
        .chain()
        .in_out("heat", &plate)
        .scratch::<u32>("change", 1)
        .set("side", SIDE)
        .set("overshoot", 1.95)
        .repeat_until(100, round, "change", |change: &[u32]| {
            let change = f32::from_bits(change[0]);
            println!("largest change {change:.1e}");
            change < 1e-5
        })
        .run()?;

    match outputs.stopped_after() {
        Some(rounds) => println!("converged after {rounds} rounds"),
        None => println!("did not converge"),
    }
    println!(
        "the centre is at {:.4}; by symmetry it must be 0.25",
        outputs.take::<f32>("heat")?[SIDE * SIDE / 2]
    );
    Ok(())
}
