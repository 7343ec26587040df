//! 5,000 tasks of every size, each sent to the CPU or the GPU on which it is expected to finish first.
//!
//!     cargo run --release --example mixed_tasks [trace.json]

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Instant;

use gpuslice::{Descriptors, DeviceChoice, Engine, Matrix, SparseMatrix};

const TASKS: usize = 5000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let (engine, mut rng) =
        (Engine::builder().device(DeviceChoice::All).build()?, fastrand::Rng::with_seed(1));
    let [small, medium, large] =
        [32, 256, 1536].map(|side| Arc::new(Matrix::from_fn(side, side, |_, _| rng.f32())));
    let [queries, train] = [500, 20_000]
        .map(|rows| Descriptors::new((0..64 * rows).map(|_| rng.u8(..)).collect::<Vec<_>>(), 64));
    let (queries, train) = (queries?, train?);
    let entries: Vec<_> = (0..200_000).map(|at| (at / 10, rng.usize(..20_000), rng.f32())).collect();
    let (sparse, x) = (SparseMatrix::from_triplets([20_000; 2], &entries)?, Arc::new(vec![1.0; 20_000]));

    engine.start_trace();
    let (started, (done, outcomes)) = (Instant::now(), channel());
    let mut tasks = Vec::new();
    for task in 0..TASKS {
        let done = done.clone();
        let tell = move |outcome: gpuslice::Result<()>| drop(done.send(outcome));
        let square = |matrix: &Arc<Matrix>| engine.matmul(Arc::clone(matrix), Arc::clone(matrix)).spawn();
        tasks.push(match task % 100 {
            0 => ("1536^3 multiply", square(&large)?.on_done(move |product| tell(product.map(drop)))),
            1 | 51 => (
                "matching",
                engine.nearest(&queries, &train).spawn()?.on_done(move |found| tell(found.map(drop))),
            ),
            2..12 => (
                "sparse product",
                engine.spmv(&sparse, Arc::clone(&x)).spawn()?.on_done(move |y| tell(y.map(drop))),
            ),
            12..30 => ("256^3 multiply", square(&medium)?.on_done(move |product| tell(product.map(drop)))),
            _ => ("32^3 multiply", square(&small)?.on_done(move |product| tell(product.map(drop)))),
        });
    }
    outcomes.iter().take(TASKS).collect::<Result<(), _>>()?;
    println!("{TASKS} tasks took {:.2?}", started.elapsed());

    for (at, device) in engine.devices().enumerate() {
        let mut counts = std::collections::BTreeMap::<_, usize>::new();
        tasks
            .iter()
            .filter(|(_, task)| task.report().device == at)
            .for_each(|(kind, _)| *counts.entry(kind).or_default() += 1);
        println!("{}: {counts:?}", device.name);
    }
    if let Some(path) = std::env::args().nth(1) {
        engine.stop_trace().write(std::fs::File::create(path)?)?;
    }
    Ok(())
}
