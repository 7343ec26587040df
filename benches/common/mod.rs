//! What the benchmarks share: timing, and plain wgpu to compare with.

#![allow(dead_code, reason = "each benchmark uses a part")]

pub mod peer;
#[path = "../../tests/common/raw.rs"]
pub mod raw;

use std::time::Instant;

pub use raw::Outcome;

/// The seconds that a call takes.
pub fn timed<T, E: Into<Box<dyn std::error::Error>>>(call: impl FnOnce() -> Result<T, E>) -> Outcome<f64> {
    let started = Instant::now();
    call().map(|_| started.elapsed().as_secs_f64()).map_err(Into::into)
}

/// The median time of each contender, in seconds. They take turns, so that a drifting clock speed favours none.
/// Handing the GPU to another process costs about 0.4 ms, so a turn starts with runs that are not counted.
pub fn race<const N: usize>(
    rounds: usize,
    contenders: [&mut dyn FnMut() -> Outcome; N],
) -> Outcome<[f64; N]> {
    let mut timers = contenders.map(|contender| move || timed(&mut *contender));
    race_timed(rounds, timers.each_mut().map(|timer| timer as _))
}

/// The same for contenders that return their own times.
pub fn race_timed<const N: usize>(
    rounds: usize,
    mut contenders: [&mut dyn FnMut() -> Outcome<f64>; N],
) -> Outcome<[f64; N]> {
    const WARM_UP: usize = 1;
    const SETTLING_SECONDS: f64 = 3e-3;
    let mut times = [(); N].map(|()| Vec::new());
    for _ in 0..WARM_UP + rounds {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let mut settling = if N > 1 { SETTLING_SECONDS } else { 0.0 };
            while settling > 0.0 {
                settling -= contender()?;
            }
            times.push(contender()?);
        }
    }
    Ok(times.map(|mut times| {
        times[WARM_UP..].sort_by(f64::total_cmp);
        times[WARM_UP + rounds / 2]
    }))
}

/// So many values, made on every core.
pub fn generate(len: usize, seed: u64, value: impl Fn(&mut fastrand::Rng) -> f32 + Sync) -> Vec<f32> {
    const SHARES: usize = 16;
    let (mut values, mut seeds, value) = (vec![0.0; len], fastrand::Rng::with_seed(seed), &value);
    std::thread::scope(|scope| {
        for share in values.chunks_mut(len.div_ceil(SHARES).max(1)) {
            let mut rng = seeds.fork();
            scope.spawn(move || share.fill_with(|| value(&mut rng)));
        }
    });
    values
}

/// Uniform in -1 to 1.
pub fn random(len: usize, seed: u64) -> Vec<f32> {
    generate(len, seed, |rng| 2.0 * rng.f32() - 1.0)
}

/// Normally distributed.
pub fn normal(len: usize, seed: u64) -> Vec<f32> {
    generate(len, seed, |rng| {
        (-2.0 * (1.0 - rng.f32()).ln()).sqrt() * (std::f32::consts::TAU * rng.f32()).cos()
    })
}

/// Whether the command line selects a part of a benchmark. With no names, it selects all.
pub fn selected(part: &str) -> bool {
    let names: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    names.is_empty() || names.iter().any(|name| name == part)
}

/// The median, the 99th percentile and the most, in milliseconds.
pub fn quantiles(mut seconds: Vec<f64>) -> String {
    seconds.sort_by(f64::total_cmp);
    let [p50, p99, most] =
        [0.5, 0.99, 1.0].map(|share| 1e3 * seconds[(share * (seconds.len() - 1) as f64).ceil() as usize]);
    format!("p50 {p50:.2} ms, p99 {p99:.2} ms, longest {most:.2} ms, of {}", seconds.len())
}
