//! What stays flat: the host's memory and threads over 10,000 jobs and over 10 s of each kind of job, and the device's
//! memory as a matmul outgrows its limit. Parts: `jobs` and `kinds` (Linux only), `streaming`.

mod common;

use std::sync::Arc;
use std::time::{Duration, Instant};

use common::{Outcome, random, selected};
use gpuslice::{Descriptors, Engine, Kernel, Matrix, Procedure, SparseMatrix, Stage};

fn process_status() -> Outcome<String> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let wanted = status.lines().filter(|line| line.starts_with("VmRSS") || line.starts_with("Threads"));
    Ok(wanted.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "))
}

/// Multiplies and chains of varying sizes. One in ten is cancelled or dropped.
fn jobs() -> Outcome {
    let engine = Engine::new()?;
    let increment = Kernel::new("increment", include_str!("../tests/kernels/increment.wgsl"))?;
    for number in 1..=10_000_usize {
        let side = 40 + number % 37;
        let ones = Arc::new(Matrix::from_fn(side, side, |_, _| 1.0));
        let right = if number % 4 == 1 {
            let buffer = engine.zeros::<u32>(side)?;
            engine.chain().input("values", &buffer).stage(increment.count([side])).run()?;
            engine.download(&buffer)? == vec![1; side]
        } else {
            let job = engine.matmul(ones.clone(), ones).spawn()?;
            match number % 20 {
                0 => drop(job),
                10 => {
                    job.cancel();
                    drop(job.wait());
                }
                _ if job.wait()?.values().iter().any(|&sum| sum != side as f32) => {
                    return Err("a wrong product".into());
                }
                _ => {}
            }
            true
        };
        if !right {
            return Err("a wrong count".into());
        }
        if number % 2000 == 0 {
            println!("after {number:>5} jobs: {}", process_status()?);
        }
    }
    Ok(())
}

/// Runs a job again and again. It returns whether its result is right.
fn endure(name: &str, mut job: impl FnMut() -> gpuslice::Result<bool>) -> Outcome {
    let mut statuses = Vec::new();
    for seconds in [2, 10] {
        let start = Instant::now();
        while start.elapsed() < Duration::from_secs(seconds) {
            if !job()? {
                return Err(format!("{name}: a wrong result").into());
            }
        }
        statuses.push(process_status()?);
    }
    println!("{name:>11}: {}", statuses.join(", and 10 s later "));
    Ok(())
}

fn kinds() -> Outcome {
    const ROUNDS: u32 = 2000;
    let engine = Engine::new()?;
    let kernel = |code: &str| {
        Kernel::new("k", &format!("@group(0) @binding(0) var<storage, read_write> y: array<u32>; {code}"))
    };
    let main = |size, add| {
        format!(
            "@compute @workgroup_size({size}) fn main(@builtin(global_invocation_id) i: vec3u) {{ y[i.x] += {add}; }}"
        )
    };
    let stages: [(&str, Stage, u32); 4] = [
        ("workgroups", kernel(&main(1, "1u"))?.workgroups([2]), 1),
        ("count", kernel(&main(64, "1u"))?.count([2]), 1),
        ("loops", kernel("fn body(i: vec4u, n: vec4u) { y[i.x] += 1u; }")?.loops([2]), 1),
        ("steps", kernel(&main(64, "steps.end - steps.begin"))?.count([2]).steps(100), 100),
    ];
    for (name, stage, each) in stages {
        let chain = || engine.chain().output::<u32>("y", 2).repeat(ROUNDS.into(), [stage.clone()]);
        endure(name, || Ok(chain().run()?.take::<u32>("y")? == [ROUNDS * each; 2]))?;
    }
    let identity = Matrix::from_fn(64, 64, |row, column| f32::from(row == column));
    endure("matmul", || Ok(engine.matmul(&identity, &identity).run()? == identity))?;
    let rows = Descriptors::new(identity.values(), 64)?;
    endure("nearest", || {
        Ok(engine.nearest(&rows, &rows).k(1).run()?.iter().map(|found| found.train).eq(0..64))
    })?;
    let swap = SparseMatrix::from_triplets([2, 2], &[(0, 1, 1.0), (1, 0, 1.0)])?;
    endure("spmv", || Ok(engine.spmv(&swap, vec![1.0, 2.0]).iterations(1001).run()? == [2.0, 1.0]))?;
    let halves = [
        ("fir", Procedure::fir(&[0.5], 1, 1)?),
        ("biquads", Procedure::biquads(&[[0.5, 0.0, 0.0, 1.0, 0.0, 0.0]], 1)?),
    ];
    for (name, procedure) in halves {
        let mut instance = engine.instantiate(&procedure)?;
        endure(name, || {
            let heard = instance.call().input("input", &[1.0_f32; 100]).run()?.take::<f32>("output")?;
            Ok(heard.iter().all(|sample| (sample - 0.5).abs() < 1e-5))
        })?;
    }
    let values = random(1 << 16, 1);
    endure("transfers", || Ok(engine.download(&engine.upload(values.clone())?)? == values))
}

fn streaming() -> Outcome {
    let engine = Engine::builder().memory_limit(8 << 20).build()?;
    let identity = Arc::new(Matrix::from_fn(256, 256, |row, column| f32::from(row == column)));
    engine.matmul(&*identity, &*identity).run()?;
    for rows in [65_536, 655_360] {
        let a = Arc::new(Matrix::new(random(rows * 256, 1), rows, 256)?);
        let job = engine.matmul(a.clone(), identity.clone()).spawn()?;
        let control = job.control();
        if job.wait()? != *a {
            return Err("a wrong product".into());
        }
        let report = control.report();
        println!(
            "{rows:>7} x 256 x 256 under 8 MiB: {:.2?}, peak {} bytes",
            report.wall, report.peak_device_bytes
        );
    }
    Ok(())
}

fn main() -> Outcome {
    if selected("jobs") && cfg!(target_os = "linux") {
        jobs()?;
    }
    if selected("kinds") && cfg!(target_os = "linux") {
        kinds()?;
    }
    if selected("streaming") {
        streaming()?;
    }
    Ok(())
}
