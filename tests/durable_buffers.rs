//! A `Buffer` keeps its bits through a lost device, however it was filled.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use gpuslice::{Buffer, Engine, ErrorKind, Fault, Kernel, MatrixView, Result};

use crate::common::sparse::sparse;
use crate::common::{bits, kernel, random, words};

/// Over the size up to which a snapshot is part of a job.
const LARGE: usize = 70_000;

/// Loses the device in a job that uses no buffer.
fn lose(engine: &Engine) {
    engine.inject(Fault::DeviceLoss, 0);
    let job = engine.burn(Duration::from_millis(1)).spawn().unwrap();
    assert!(job.ends_within(Duration::MAX) && job.report().recoveries == 1);
}

fn trace(engine: &Engine) -> String {
    let mut json = Vec::new();
    engine.stop_trace().write(&mut json).unwrap();
    String::from_utf8(json).unwrap()
}

fn increment(engine: &Engine, buffer: &Buffer<u32>) -> Result<()> {
    engine.chain().input("values", buffer).stage(kernel("increment").count([buffer.len()])).run().map(drop)
}

/// `to = 3 to + from`, so that the order of jobs and the version of each input show in the result.
fn mix(
    engine: &Engine,
    to: &Buffer<u32>,
    from: impl Into<gpuslice::Data<'static, u32>>,
) -> gpuslice::Chain<'static> {
    static KERNEL: std::sync::LazyLock<Kernel> = std::sync::LazyLock::new(|| {
        let wgsl = "@group(0) @binding(0) var<storage, read_write> y: array<u32>;
            @group(0) @binding(1) var<storage, read> x: array<u32>;
            fn body(index: vec4u, count: vec4u) { y[index.x] = 3 * y[index.x] + x[index.x % arrayLength(&x)]; }";
        Kernel::new("mix.wgsl", wgsl).unwrap()
    });
    engine.chain().input("y", to).input("x", from).stage(KERNEL.loops([to.len()]))
}

fn mixed(to: &[u32], from: &[u32]) -> Vec<u32> {
    to.iter().zip(from.iter().cycle()).map(|(y, x)| y.wrapping_mul(3).wrapping_add(*x)).collect()
}

#[test]
fn every_way_of_filling_a_buffer_survives_two_losses() {
    let (engine, mut borrowed) = (Engine::new().unwrap(), words(5 << 20));
    let uploaded = [engine.upload(&borrowed).unwrap(), engine.upload(borrowed.clone()).unwrap()];
    let expected = std::mem::take(&mut borrowed);
    let [zeros, small, large, downloaded] =
        [1 << 20, 100, 1 << 20, 1 << 20].map(|len| engine.zeros::<u32>(len).unwrap());
    [&small, &large, &downloaded].into_iter().for_each(|buffer| increment(&engine, buffer).unwrap());
    engine.download(&downloaded).unwrap();
    let copy = engine.upload(&large).unwrap();
    for _ in 0..2 {
        lose(&engine);
        assert!(uploaded.iter().all(|buffer| engine.download(buffer).unwrap() == expected));
        for (buffer, value) in [(&zeros, 0), (&small, 1), (&copy, 1), (&large, 1), (&downloaded, 1)] {
            assert!(engine.download(buffer).unwrap() == vec![value; buffer.len()]);
        }
    }
}

#[test]
fn dependent_jobs_on_shared_buffers_survive_a_fault_at_every_position() {
    let (a, matrix) = (sparse((0..LARGE).map(|row| row % 3), LARGE), random(40, 1750, 1));
    let series = |engine: &Engine| -> Result<_> {
        let [x, y, z] = [engine.upload(words(LARGE))?, engine.zeros(LARGE)?, engine.upload(&words(50)[..])?];
        let (vector, product) = (engine.zeros::<f32>(LARGE)?, engine.zeros::<f32>(LARGE)?);
        let jobs = [mix(engine, &y, &x).spawn()?, mix(engine, &x, &y).spawn()?, mix(engine, &z, &x).spawn()?];
        // The next jobs replace or drop what those have read.
        engine.write(&x, &[7; LARGE][..])?;
        mix(engine, &y, engine.upload(&x)?).run()?;
        mix(engine, &x, words(LARGE - 1)).run()?;
        mix(engine, &z, words(LARGE)).run()?;
        let identity = gpuslice::Matrix::from_fn(40, 40, |row, column| f32::from(row == column));
        engine.matmul(&identity, &matrix).run_on_device(MatrixView::new(&vector, 40, 1750)?)?;
        engine.spmv(&a, &vector).run_on_device(&product)?;
        engine.spmv(&a, &product).beta(0.5).run_on_device(&vector)?;
        jobs.into_iter().try_for_each(|job| job.wait().map(drop))?;
        Ok([
            engine.download(&z)?,
            engine.download(&y)?,
            engine.download(&x)?,
            bits(&engine.download(&vector)?).to_vec(),
        ])
    };
    let clean = series(&Engine::new().unwrap()).unwrap();
    let y = mixed(&vec![0; LARGE], &words(LARGE)[..]);
    assert!(
        clean[0] == mixed(&mixed(&words(50), &mixed(&words(LARGE), &y)), &words(LARGE)[..])
            && clean[1] == mixed(&y, &[7])
    );

    let (loss, cut) = (Fault::DeviceLoss, Fault::CutSlice);
    for faults in
        [&[(loss, 0)][..], &[(cut, 0)], &[(Fault::DroppedTransfer, 0)], &[(loss, 0), (loss, 2), (cut, 1)]]
    {
        let engine = Engine::new().unwrap();
        for position in
            std::iter::successors(Some(0), |at| Some(at + if faults == [(loss, 0)] { 1 } else { 3 }))
        {
            // Once the kernels have been measured, a series takes the fewest slices.
            series(&engine).unwrap();
            engine.start_trace();
            faults.iter().for_each(|&(fault, later)| engine.inject(fault, position + later));
            assert!(series(&engine).unwrap() == clean, "{faults:?} at {position}");
            if !trace(&engine).contains("recovery") {
                assert!(position > 5, "{faults:?} struck only {position} times");
                break;
            }
        }
    }
}

#[test]
fn random_jobs_with_random_losses_match_a_model() {
    let (engine, mut rng) = (Engine::new().unwrap(), fastrand::Rng::with_seed(1));
    let mut model: Vec<_> = [LARGE, LARGE, LARGE + 9, 5, 300].map(words).into();
    let mut buffers: Vec<_> = model.iter().map(|values| engine.upload(values).unwrap()).collect();
    for step in 0..400 {
        let [to, from] = [(); 2].map(|()| rng.usize(..buffers.len()));
        match rng.u32(..40) {
            0 => engine.inject([Fault::DeviceLoss, Fault::CutSlice][rng.usize(..2)], rng.u64(..6)),
            1 => {
                model[to].fill(step);
                engine.write(&buffers[to], &model[to]).unwrap();
            }
            2 => buffers[to] = engine.upload(&buffers[to]).unwrap(),
            3..=6 => assert!(engine.download(&buffers[to]).unwrap() == model[to], "at step {step}"),
            _ if to == from => {}
            _ => {
                let priority = [gpuslice::Priority::Normal, gpuslice::Priority::RealTime][to % 2];
                mix(&engine.priority(priority), &buffers[to], &buffers[from]).spawn().unwrap().detach();
                model[to] = mixed(&model[to], &model[from]);
            }
        }
    }
    assert!(buffers.iter().zip(&model).all(|(buffer, values)| engine.download(buffer).unwrap() == *values));
}

#[test]
fn running_a_job_again_asks_no_test_and_delivers_nothing() {
    let (engine, asked) = (Engine::new().unwrap(), Arc::new(AtomicUsize::new(0)));
    let (state, counter, increment) =
        (engine.zeros::<u32>(1 << 20).unwrap(), Arc::clone(&asked), kernel("increment"));
    let round = [increment.count([1 << 20]).bind("values", "state"), increment.count([1])];
    let stop = move |count: &[u32]| counter.fetch_add(1, Ordering::Relaxed) > 100 || count[0] == 3;
    let job = engine
        .chain()
        .input("state", &state)
        .output::<u32>("values", 1)
        .repeat_until(50, round, "values", stop)
        .spawn()
        .unwrap();
    assert!(job.ends_within(Duration::MAX));
    let report = job.report();
    lose(&engine);
    assert!(engine.download(&state).unwrap() == vec![3; 1 << 20]);
    assert!(asked.load(Ordering::Relaxed) == 3 && job.try_partial().is_none() && job.report() == report);
}

#[test]
fn a_loss_runs_again_only_the_jobs_since_a_snapshot() {
    const JOBS: u32 = 600;
    for len in [100, LARGE] {
        let engine = Engine::new().unwrap();
        let buffer = engine.zeros::<u32>(len).unwrap();
        (0..JOBS).for_each(|_| increment(&engine, &buffer).unwrap());
        lose(&engine);
        let mut job = engine.chain().in_out("values", &buffer).spawn().unwrap();
        assert_eq!(job.wait_timeout(Duration::MAX).unwrap().unwrap().take("values"), Ok(vec![JOBS; len]));
        assert!(job.report().slices < 400, "{:?}", job.report());
    }
}

#[test]
fn a_job_whose_bits_depend_on_the_order_of_invocations_is_never_run_again() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> tickets: array<u32>;
        @group(0) @binding(1) var<storage, read_write> next: atomic<u32>;
        fn body(index: vec4u, count: vec4u) { tickets[index.x] = atomicAdd(&next, 1); }";
    let (engine, stage) =
        (Engine::new().unwrap(), Kernel::new("tickets.wgsl", wgsl).unwrap().loops([1 << 20]));
    let tickets = engine.zeros::<u32>(1 << 20).unwrap();
    let chain = engine.chain().in_out("tickets", &tickets).scratch::<u32>("next", 1).stage(stage);
    let before: Vec<u32> = chain.run().unwrap().take("tickets").unwrap();
    lose(&engine);
    engine.start_trace();
    assert!(engine.download(&tickets).unwrap() == before && !trace(&engine).contains("kernel body"));
}

#[test]
fn a_buffer_that_is_not_durable_says_that_it_was_lost_but_what_was_computed_from_it_survives() {
    let engine = Engine::new().unwrap();
    let (volatile, result) =
        (engine.durable_buffers(false).upload(&words(LARGE)[..]).unwrap(), engine.zeros(LARGE).unwrap());
    mix(&engine, &result, &volatile).run().unwrap();
    lose(&engine);
    assert!(engine.download(&result).unwrap() == words(LARGE));
    for outcome in [engine.download(&volatile).map(drop), increment(&engine, &volatile)] {
        let error = outcome.unwrap_err();
        assert!(
            error.kind() == ErrorKind::ContentsLost && error.message().contains("not durable"),
            "{error}"
        );
    }
    engine.write(&volatile, &result).unwrap();
    assert!(engine.download(&volatile).unwrap() == words(LARGE));
}
