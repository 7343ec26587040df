//! Many jobs on one machine. The parts are `latency`, `frames`, `batch`, `balance`, `burn` and `idle`.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{Outcome, quantiles, race, random, selected, timed};
use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
use gpuslice::{Engine, Job, Matrix, MatrixPart, MatrixView};

fn square(side: usize) -> Outcome<Arc<Matrix>> {
    Ok(Arc::new(Matrix::new(random(side * side, side as u64), side, side)?))
}

/// Checks the diagonal of the square of `a`.
fn check(a: &Matrix, product: &Matrix) {
    for at in (0..a.rows()).step_by(a.rows().div_ceil(4)) {
        let terms = (0..a.rows()).map(|k| f64::from(a[(at, k)]) * f64::from(a[(k, at)]));
        assert!(
            (f64::from(product[(at, at)]) - terms.clone().sum::<f64>()).abs()
                <= 2e-5 * terms.map(f64::abs).sum::<f64>()
        );
    }
}

/// Keeps a multiply of operands on the device running, one after another.
struct Load {
    engine: Engine,
    a: MatrixView<'static>,
    out: MatrixView<'static>,
    jobs: Vec<Job<(), MatrixPart>>,
    finished: usize,
}

impl Load {
    fn new(engine: &Engine, side: usize) -> Outcome<Self> {
        let [a, out] = [engine.upload(random(side * side, 1))?, engine.zeros(side * side)?]
            .map(|buffer| MatrixView::new(buffer, side, side));
        let load = Self { engine: engine.clone(), a: a?, out: out?, jobs: Vec::new(), finished: 0 };
        engine.matmul(&load.a, &load.a).run_on_device(&load.out)?;
        Ok(load)
    }

    fn keep_up(&mut self) -> Outcome {
        while self.jobs.first().is_some_and(|job| job.progress().ended) {
            self.jobs.remove(0).wait()?;
            self.finished += 1;
        }
        while self.jobs.len() < 2 {
            self.jobs.push(self.engine.matmul(&self.a, &self.a).spawn_on_device(&self.out)?);
        }
        Ok(())
    }
}

fn latency() -> Outcome {
    let (engine, tiny, mut rng) = (Engine::new()?, square(16)?, fastrand::Rng::with_seed(1));
    let multiply = || engine.matmul(&*tiny, &*tiny).run();
    check(&tiny, &multiply()?);
    println!("a tiny job alone: {}", quantiles((0..2000).map(|_| timed(multiply)).collect::<Outcome<_>>()?));
    let (mut load, mut times) = (Load::new(&engine, 16_384)?, Vec::new());
    for _ in 0..300 {
        load.keep_up()?;
        std::thread::sleep(Duration::from_micros(rng.u64(..12_000)));
        times.push(timed(multiply)?);
    }
    println!("behind a 16384^3 multiply: {}", quantiles(times));
    Ok(())
}

/// With default limits and no optional feature.
fn open_plain() -> Outcome<(wgpu::Instance, wgpu::Adapter, wgpu::Device, wgpu::Queue)> {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle());
    let options = wgpu::RequestAdapterOptions {
        power_preference: wgpu::PowerPreference::HighPerformance,
        ..Default::default()
    };
    let adapter = pollster::block_on(instance.request_adapter(&options))?;
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
    Ok((instance, adapter, device, queue))
}

/// The application clears a buffer 60 times a second, just after the engine has submitted, which is its worst case.
fn frames() -> Outcome {
    const BUDGET: Duration = Duration::from_millis(4);
    let (instance, adapter, device, queue) = open_plain()?;
    let gpu = Embedded::paced(Engine::builder(), AppDevice::new(&instance, &adapter, &device, &queue))?;
    let own = device.create_buffer(&wgpu::BufferDescriptor {
        label: None,
        size: 1 << 20,
        usage: Embedded::USAGE,
        mapped_at_creation: false,
    });
    let submit = || {
        let mut encoder = device.create_command_encoder(&Default::default());
        encoder.clear_buffer(&own, 0, None);
        let submission_index = Some(queue.submit([encoder.finish()]));
        device.poll(wgpu::PollType::Wait { submission_index, timeout: Some(Duration::from_secs(5)) })
    };
    gpu.frame(BUDGET);
    let mut load = Load::new(&gpu.engine().clone(), 8192)?;
    for (name, count) in [("alone", 60), ("beside 8192^3 multiplies", 480)] {
        let (started, mut calls, mut times) = (Instant::now(), Vec::new(), Vec::new());
        for frame in 0..count {
            std::thread::sleep((Duration::from_secs(frame) / 60).saturating_sub(started.elapsed()));
            if count > 60 {
                load.keep_up()?;
            }
            let called = Instant::now();
            gpu.frame(BUDGET);
            calls.push(called.elapsed().as_secs_f64());
            times.push(timed(submit)?);
        }
        println!(
            "an application's submissions {name}: {}; the call of `frame`: {}",
            quantiles(times),
            quantiles(calls)
        );
    }
    println!("{} multiplies finished in those frames", load.finished);
    Ok(())
}

fn all_at_once(engine: &Engine, tasks: &[Arc<Matrix>]) -> Outcome<Vec<usize>> {
    let (mut jobs, mut counts) = (Vec::new(), vec![0; engine.devices().len()]);
    for a in tasks {
        jobs.push(engine.matmul(Arc::clone(a), Arc::clone(a)).spawn()?);
    }
    for (job, a) in jobs.into_iter().zip(tasks) {
        counts[job.report().device] += 1;
        check(a, &job.wait()?);
    }
    Ok(counts)
}

fn batch() -> Outcome {
    let (engine, tasks) = (Engine::new()?, vec![square(64)?; 10_000]);
    let mut one_by_one = || {
        tasks.iter().try_for_each(|a| {
            engine.matmul(&**a, &**a).run().map(|product| check(a, &product)).map_err(Into::into)
        })
    };
    let [together, apart] = race(3, [&mut || all_at_once(&engine, &tasks).map(drop), &mut one_by_one])?;
    println!(
        "10,000 multiplies of 64^3: {together:.3} s together, {apart:.3} s one by one, {:.1} times",
        apart / together
    );
    Ok(())
}

fn balance() -> Outcome {
    let [cpu, gpu, all] = ["cpu", "fastest", "all"].map(|device| Engine::builder().device(device).build());
    let (engines, [tiny, small, medium, large]) = ([cpu?, gpu?, all?], [32, 128, 512, 4096].map(square));
    let (tiny, small, medium, large) = (tiny?, small?, medium?, large?);
    let mixed = (0..5000).map(|at| match at % 500 {
        0 => &large,
        1..50 => &medium,
        50..200 => &small,
        _ => &tiny,
    });
    for (name, tasks) in [
        ("tiny", vec![tiny.clone(); 20_000]),
        ("large", vec![large.clone(); 8]),
        ("mixed", mixed.cloned().collect()),
    ] {
        let mut counts = Vec::new();
        let mut balanced = || all_at_once(&engines[2], &tasks).map(|shares| counts = shares);
        let alone = |at: usize| all_at_once(&engines[at], &tasks).map(drop);
        let [cpu, gpu, all] = race(5, [&mut || alone(0), &mut || alone(1), &mut balanced])?;
        println!(
            "{name}: CPU {cpu:.3} s, GPU {gpu:.3} s, balanced {all:.3} s as {counts:?}, {:.2} times the better",
            all / cpu.min(gpu)
        );
    }
    Ok(())
}

fn burn() -> Outcome {
    let engine = Engine::new()?;
    for milliseconds in [200, 5, 50, 1000] {
        let job = engine.burn(Duration::from_millis(milliseconds)).spawn()?;
        let control = job.control();
        job.wait()?;
        println!(
            "a burn of {milliseconds} ms: {:.2?} in slices",
            control.report().slice_times.iter().sum::<Duration>()
        );
    }
    Ok(())
}

/// A driver may have threads of its own that never sleep for long, so a device alone is measured first.
fn idle() -> Outcome {
    let rest = || {
        std::thread::sleep(Duration::from_millis(500));
        let since = cpu_time::ProcessTime::now();
        std::thread::sleep(Duration::from_secs(3));
        since.elapsed()
    };
    let plain = open_plain().map(|_device| rest())?;
    let engine = Engine::builder().device("all").build()?;
    all_at_once(&engine, &[square(32)?, square(2048)?])?;
    println!("CPU time in 3 s: {:.2?} with an idle engine, {plain:.2?} with only a wgpu device", rest());
    Ok(())
}

fn main() -> Outcome {
    env_logger::init();
    type Part = fn() -> Outcome;
    let parts: [(_, Part); 6] = [
        ("latency", latency),
        ("frames", frames),
        ("batch", batch),
        ("balance", balance),
        ("burn", burn),
        ("idle", idle),
    ];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part())
}
