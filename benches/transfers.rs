//! What every job pays. `torch` moves 1 GiB each way and takes a trip to the device and back, beside torch, and needs a large GPU
//! and a `python3` with torch for CUDA. `durable` is what it costs to keep a buffer durable. `host` is jobs from the host to the host
//! that mostly move memory, on any device.

mod common;

use common::peer::{Peer, row};
use common::{Outcome, race_timed, random, selected, timed};
use gpuslice::{Engine, Kernel, Matrix};

const BYTES: usize = 1 << 30;

fn main() -> Outcome {
    let engine = Engine::new()?;
    let parts = [("torch", torch as fn(&Engine) -> Outcome), ("durable", durable), ("host", host)];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part(&engine))
}

fn torch(engine: &Engine) -> Outcome {
    let (values, mut back) = (random(BYTES / 4, 1), vec![0.0; BYTES / 4]);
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

fn host(engine: &Engine) -> Outcome {
    let wgsl = "@group(0) @binding(0) var<storage, read> x: array<vec4f>;
        @group(0) @binding(1) var<storage, read_write> y: array<vec4f>;
        fn body(index: vec4u, count: vec4u) { y[index.x] = 2.0 * x[index.x]; }";
    let kernel = Kernel::new("double.wgsl", wgsl)?;
    for len in [1 << 18, 1 << 21, 1 << 24] {
        let x = random(len, 1);
        let double = || {
            engine
                .chain()
                .input("x", &x)
                .output::<f32>("y", len)
                .stage(kernel.loops([len / 4]))
                .run()?
                .take::<f32>("y")
        };
        assert!(double()?.iter().zip(&x).all(|(y, x)| *y == 2.0 * x));
        let [seconds] = race_timed(21, [&mut || timed(double)])?;
        println!("doubling {} MiB, host to host: {:.2} ms", len >> 18, seconds * 1e3);
    }
    // A kernel that does next to nothing leaves only the transfers.
    let (x, len) = (random(1 << 24, 1), 1 << 24);
    let touch = || {
        engine.chain().input("x", &x).output::<f32>("y", len).stage(kernel.loops([1])).run()?.take::<f32>("y")
    };
    assert_eq!(touch()?[3..5], [2.0 * x[3], 0.0]);
    let [seconds] = race_timed(21, [&mut || timed(touch)])?;
    println!("64 MiB each way, with one invocation between: {:.2} ms", seconds * 1e3);
    let (a, x) = (Matrix::from_fn(2048, 2048, |row, _| row as f32), Matrix::from_fn(2048, 1, |_, _| 1.0));
    assert!(engine.matmul(&a, &x).run()?.values().iter().zip(0..).all(|(&y, row)| y == (2048 * row) as f32));
    let [seconds] = race_timed(21, [&mut || timed(|| engine.matmul(&a, &x).run())])?;
    println!("2048 x 2048 x 1, host to host: {:.2} ms", seconds * 1e3);
    Ok(())
}

fn durable(engine: &Engine) -> Outcome {
    let values = random(BYTES / 4, 1);
    let buffer = engine.upload(&values)?;
    let volatile = engine.durable_buffers(false).upload(&values)?;
    let [uncopied] = race_timed(7, [&mut || timed(|| engine.write(&volatile, &values))])?;
    let [first] =
        race_timed(3, [&mut || timed(|| engine.upload(&values[..BYTES / 4 - fastrand::usize(..1 << 20)]))])?;
    println!(
        "an upload to a buffer that is not durable: {:.1} ms; to a new durable one: {:.1} ms",
        uncopied * 1e3,
        first * 1e3
    );
    let [fresh] = race_timed(3, [&mut || timed(|| engine.download(&buffer))])?;
    println!("a readback into a new vector: {:.1} GB/s", BYTES as f64 / fresh / 1e9);

    durable_simulation(engine)
}

/// A state that one job after another changes in place, for long enough that several snapshots fall due.
fn durable_simulation(engine: &Engine) -> Outcome {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> state: array<u32>;
        fn body(index: vec4u, count: vec4u) { state[index.x] += 1u; }";
    let kernel = Kernel::new("step.wgsl", wgsl)?;
    for (len, jobs) in [(1 << 10, 2000), (1 << 20, 2000), (1 << 24, 4000)] {
        let states = [engine.zeros::<u32>(len)?, engine.durable_buffers(false).zeros(len)?];
        let step = |state| engine.chain().input("state", state).stage(kernel.loops([len])).run().map(drop);
        let simulate = |at: usize| (0..jobs).try_for_each(|_| step(&states[at]));
        simulate(0)?;
        assert!(engine.download(&states[0])? == vec![jobs; len]);
        let [durable, not] = race_timed(5, [&mut || timed(|| simulate(0)), &mut || timed(|| simulate(1))])?;
        println!(
            "{jobs} jobs on {} KiB: {:.0} ms if it is durable, and {:.0} ms if not",
            len >> 8,
            durable * 1e3,
            not * 1e3
        );
    }
    Ok(())
}
