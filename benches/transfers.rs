//! What every job pays, beside torch: moving 1 GiB each way, and a trip to the device and back.
//!
//! It needs a large GPU, and a `python3` with torch for CUDA.

mod common;

use common::peer::{Peer, row};
use common::{Outcome, race_timed, random, timed};
use gpuslice::{Engine, Matrix};

const BYTES: usize = 1 << 30;

fn main() -> Outcome {
    let (engine, values, mut back) = (Engine::new()?, random(BYTES / 4, 1), vec![0.0; BYTES / 4]);
    let buffer = engine.upload(&values)?;
    engine.download_into(&buffer, &mut back)?;
    assert!(back == values);
    for (work, is_upload) in [("upload of 1 GiB", true), ("readback of 1 GiB", false)] {
        let mut torch = Peer::start("torch_transfer", &[BYTES, is_upload.into()], &[])?;
        let mut ours = || {
            if is_upload { engine.write(&buffer, &values) } else { engine.download_into(&buffer, &mut back) }
        };
        let times = race_timed(7, [&mut || timed(&mut ours), &mut || torch.run()])?;
        row(work, "torch", times, &format!("{:.1} GB/s", BYTES as f64 / times[0] / 1e9));
    }
    let [fresh] = race_timed(3, [&mut || timed(|| engine.download(&buffer))])?;
    println!("a readback into a new vector: {:.1} GB/s", BYTES as f64 / fresh / 1e9);

    let a = Matrix::from_fn(16, 16, |_, _| 1.0);
    assert_eq!(engine.matmul(&a, &a).run()?.values(), [16.0; 256]);
    let inputs = ["a", "b"].map(|name| (name, bytemuck::cast_slice(a.values())));
    let mut torch = Peer::start("torch_matmul", &[16, 16, 16, 0, 1], &inputs)?;
    // Taking turns would put each to sleep for longer than it runs.
    let [ours] = race_timed(2001, [&mut || timed(|| engine.matmul(&a, &a).run())])?;
    let [theirs] = race_timed(2001, [&mut || torch.run()])?;
    row("a tiny job: 16^3, host to host", "torch", [ours, theirs], "");
    Ok(())
}
