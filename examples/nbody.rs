//! A cloud of bodies that collapses under its own gravity. The loop over the other bodies is cut into steps,
//! so no dispatch is long however many there are.
//!
//!     cargo run --release --example nbody [BODIES]

use gpuslice::{Engine, Kernel, Result};

fn length(vector: &[f32]) -> f32 {
    vector[..3].iter().map(|value| value * value).sum::<f32>().sqrt()
}

fn main() -> Result<()> {
    let count: usize = std::env::args().nth(1).and_then(|count| count.parse().ok()).unwrap_or(2000);
    let mut rng = fastrand::Rng::with_seed(1);
    let mut coordinate = || 2.0 * rng.f32() - 1.0;
    let cloud: Vec<_> =
        (0..count).map(|_| [coordinate(), coordinate(), coordinate(), 1.0 / count as f32]).collect();

    let engine = Engine::new()?;
    let kernel = Kernel::new("nbody.wgsl", include_str!("nbody.wgsl"))?;
    let (bodies, velocities) = (engine.upload(cloud)?, engine.zeros::<[f32; 4]>(count)?);
    for second in 1..=6 {
        let tick =
            [kernel.count([count]).entry("attract").steps(count), kernel.count([count]).entry("advance")];
        let chain = engine.chain().input("bodies", &bodies).input("velocities", &velocities);
        chain.scratch::<[f32; 4]>("pulls", count).set("time_step", 0.025).repeat(10, tick).run()?;

        let radius = engine.download(&bodies)?.iter().map(|body| length(body)).sum::<f32>() / count as f32;
        let velocities = engine.download(&velocities)?;
        let drift = [0, 1, 2]
            .map(|axis| velocities.iter().map(|velocity| velocity[axis]).sum::<f32>() / count as f32);
        println!("t = {:.2}: mean radius {radius:.3}, momentum {:.1e}", second as f32 / 4.0, length(&drift));
    }
    Ok(())
}
