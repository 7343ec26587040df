//! The memory limit.

use crate::common::{assert_product, engine, kernel, random};
use gpuslice::{Engine, ErrorKind, MatrixView};

const LIMIT: u64 = 8 << 20;

fn limited() -> Engine {
    Engine::builder().memory_limit(LIMIT).build().unwrap()
}

#[test]
fn a_matmul_far_larger_than_the_limit_streams_through_it_with_the_same_bits() {
    for [m, k, n] in [[65_536, 256, 64], [64, 256, 65_536], [40, 200_000, 40]] {
        let (a, b) = (random(m, k, 1), random(k, n, 2));
        let job = limited().matmul(a.clone(), b.clone()).spawn().unwrap();
        let control = job.control();
        let product = job.wait().unwrap();
        assert!(control.report().peak_device_bytes < LIMIT);
        assert_product(&product, &a, &b);
        assert!(product == engine().matmul(&a, &b).run().unwrap());
    }
}

#[cfg(feature = "wgpu30")]
#[test]
fn jobs_that_do_not_fit_together_take_turns() {
    let (gpu, increment) =
        (crate::common::app::paced(Engine::builder().memory_limit(LIMIT)), kernel("increment"));
    let start = || {
        gpu.engine()
            .chain()
            .output::<u32>("values", 1 << 20)
            .stage(increment.count([1 << 20]))
            .spawn()
            .unwrap()
    };
    let jobs = [start(), start()];
    crate::common::app::advance(&gpu, &jobs[1], 0.0);
    assert_eq!(jobs[0].progress().fraction, 1.0);
    assert!(
        jobs.into_iter().all(|job| job.wait().unwrap().take::<u32>("values").unwrap() == vec![1; 1 << 20])
    );
}

#[test]
fn what_cannot_stream_is_refused_with_both_sizes() {
    let engine = limited();
    let error = engine
        .chain()
        .scratch::<u32>("values", 1 << 21)
        .stage(kernel("increment").count([1]))
        .run()
        .unwrap_err();
    assert!(
        error.kind() == ErrorKind::OutOfMemory && error.message().contains("8388608 leaves 6291456"),
        "{error}"
    );
    let held = engine.zeros::<u8>(6 << 20).unwrap();
    let one = MatrixView::new(&[1.0], 1, 1).unwrap();
    assert_eq!(engine.zeros::<u8>(16).unwrap_err().kind(), ErrorKind::OutOfMemory);
    assert_eq!(engine.matmul(&one, &one).run().unwrap_err().kind(), ErrorKind::OutOfMemory);
    drop(held);
    assert_eq!(engine.matmul(&one, &one).run().unwrap().values(), [1.0]);
    assert!(Engine::builder().memory_limit(1000).build().unwrap_err().message().contains("4 MiB"));
}

#[test]
fn a_jobs_buffers_are_free_as_soon_as_it_has_ended() {
    let engine = gpuslice::Engine::builder().memory_limit(4 << 20).build().unwrap();
    let one = gpuslice::Matrix::from_fn(1, 1, |_, _| 1.0);
    for _ in 0..200 {
        let most = gpuslice::MatrixView::strided(engine.zeros(500_000).unwrap(), 1, 1, [1, 1]).unwrap();
        assert_eq!(engine.matmul(most, one.clone()).spawn().unwrap().wait().unwrap().values(), [0.0]);
    }
}
