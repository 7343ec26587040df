//! The first matmul of a process, with its operands on the device, beside the second.
//!
//! Each measurement is a child process. The first for a size finds empty caches, ours and the driver's, and the next ones find what
//! the earlier ones have left. The last ones have only the driver's cache. With `RUST_LOG=gpuslice=debug`, each child shows where
//! its time goes.

mod common;

use std::io::Write;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use common::{Outcome, random, timed};
use gpuslice::{DeviceKind, Engine, MatrixView};

const BOUND: f64 = 2e-5;
/// Enough for tuning to have tried every tiling before the middle one.
const WARM_RUNS: usize = 9;
const RUNS_WITHOUT_OUR_CACHE: usize = 3;

/// Prints the seconds to open the device, and those of two calls.
fn child(n: usize, has_cache: bool) -> Outcome {
    let started = Instant::now();
    env_logger::Builder::from_default_env()
        .format(move |out, record| {
            writeln!(out, "{:9.2} ms  {}", 1e3 * started.elapsed().as_secs_f64(), record.args())
        })
        .init();
    let engine = Engine::builder().tuning(has_cache).build()?;
    let opening = started.elapsed().as_secs_f64();
    let [a, b] = [1, 2].map(|seed| random(n * n, seed));
    let [left, right] = [&a, &b].map(|values| MatrixView::new(engine.upload(&values[..])?, n, n));
    let (left, right, c) = (left?, right?, engine.zeros::<f32>(n * n)?);
    let (out, mut times) = (MatrixView::new(&c, n, n)?, Vec::new());
    for call in ["first", "second"] {
        log::debug!(target: "gpuslice", "the {call} call starts");
        times.push(timed(|| engine.matmul(&left, &right).run_on_device(&out))?);
        log::debug!(target: "gpuslice", "the {call} call has ended");
        check(n, [&a, &b], &engine.download(&c)?)?;
    }
    println!("{opening} {} {}", times[0], times[1]);
    Ok(())
}

/// Compares the last element and a sample of the rest with float64.
fn check(n: usize, [a, b]: [&[f32]; 2], c: &[f32]) -> Outcome {
    let mut rng = fastrand::Rng::with_seed(3);
    for at in std::iter::repeat_with(|| rng.usize(..n * n)).take(200).chain([n * n - 1]) {
        let products = (0..n).map(|i| f64::from(a[at / n * n + i]) * f64::from(b[i * n + at % n]));
        let (sum, size) =
            products.fold((0.0, 0.0), |(sum, size), product| (sum + product, size + product.abs()));
        if !(0.0..=BOUND * size).contains(&(f64::from(c[at]) - sum).abs()) {
            return Err(format!("element {at} of {n}^3 is {}, not {sum}", c[at]).into());
        }
    }
    Ok(())
}

/// Returns the milliseconds of the first call.
fn run_child(n: usize, label: &str, has_cache: bool, folder: &Path) -> Outcome<f64> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["child", &n.to_string(), &has_cache.to_string()]).stderr(Stdio::inherit());
    for variable in ["GPUSLICE_CACHE", "MESA_SHADER_CACHE_DIR", "__GL_SHADER_DISK_CACHE_PATH"] {
        command.env(variable, folder);
    }
    let output = String::from_utf8(command.output()?.stdout)?;
    let times: Vec<_> =
        output.split_whitespace().flat_map(str::parse).map(|seconds: f64| 1e3 * seconds).collect();
    let [opening, first, second] = times[..] else { return Err("the child has failed".into()) };
    println!(
        "{n}^3, {label:14} first call {first:7.1} ms, second {second:7.2} ms, after {opening:.0} ms to open the device"
    );
    Ok(first)
}

fn main() -> Outcome {
    if let [_, role, n, has_cache] = &std::env::args().collect::<Vec<_>>()[..]
        && role == "child"
    {
        return child(n.parse()?, has_cache.parse()?);
    }
    let device = Engine::new()?.device().clone();
    println!("{}", device.name);
    for n in if device.kind == DeviceKind::Software { [64, 256] } else { [1024, 4096] } {
        let folder = tempfile::tempdir()?;
        let median = |runs: usize, label, has_cache| -> Outcome<f64> {
            let times = (0..runs).map(|_| run_child(n, label, has_cache, folder.path()));
            let mut times = times.collect::<Outcome<Vec<_>>>()?;
            times.sort_by(f64::total_cmp);
            Ok(times[runs / 2])
        };
        let cold = median(1, "cold", true)?;
        let warm = median(WARM_RUNS, "warm", true)?;
        let bare = median(RUNS_WITHOUT_OUR_CACHE, "driver's cache", false)?;
        println!(
            "first matmul, {n}^3: {warm:.1} ms warm, {bare:.1} ms with only the driver's cache, {cold:.1} ms cold"
        );
    }
    Ok(())
}
