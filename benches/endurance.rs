//! What stays flat: the host's memory and threads over 10,000 jobs, and the device's memory as a matmul
//! outgrows its limit. Parts: `jobs` (Linux only), `streaming`.

mod common;

use std::sync::Arc;

use common::{Outcome, random, selected};
use gpuslice::{Engine, Kernel, Matrix};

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
    if selected("streaming") {
        streaming()?;
    }
    Ok(())
}
