//! A stereo signal through responses of 1 s, of 10 s and of the greatest length, tail and all, as `gpuslice filter` does it.
//!
//! Parts: `blocks` for `Procedure::fir_in_blocks`, and `live` for `Procedure::fir`, which is made for short calls and leaves out the
//! longest response. A time includes making the filter. Every result is checked.

mod common;

use std::time::{Duration, Instant};

use common::{Outcome, random, selected};
use gpuslice::{Engine, Procedure};

const RATE: usize = 48_000;
const CHANNELS: usize = 2;
const SIGNAL_FRAMES: usize = 10 * RATE;
/// The samples of an output that are compared with float64.
const SAMPLES: usize = 100;

type Make = fn(&[f32], usize) -> gpuslice::Result<Procedure>;

/// The worst error in a sample of the output, in dB of that sample's peak.
fn error(signal: &[f32], response: &[f32], output: &[f32]) -> f64 {
    let (mut error, mut peak) = (0.0_f64, 0.0_f64);
    for at in (0..output.len()).step_by((output.len() / SAMPLES) | 1) {
        let earlier = signal[..=at].iter().rev().step_by(CHANNELS);
        let exact: f64 =
            earlier.zip(response).map(|(&sample, &tap)| f64::from(sample) * f64::from(tap)).sum();
        let own = (f64::from(output[at]) - exact).abs();
        (error, peak) = (if own.is_nan() { f64::INFINITY } else { error.max(own) }, peak.max(exact.abs()));
    }
    20.0 * (error / peak).log10()
}

fn measure(engine: &Engine, name: &str, make: Make, taps: usize) -> Outcome {
    let level = |at: usize| 1e-3_f32.powf(at as f32 / taps as f32);
    let response: Vec<_> = random(taps, 1).into_iter().enumerate().map(|(at, tap)| tap * level(at)).collect();
    let (mut signal, frames) = (random(SIGNAL_FRAMES * CHANNELS, 2), SIGNAL_FRAMES + taps - 1);
    signal.resize(frames * CHANNELS, 0.0);
    let block = 1 << (taps / 2).max(1 << 16).ilog2();

    let mut runs = Vec::new();
    for _ in 0..3 {
        let started = Instant::now();
        let mut instance = engine.instantiate(&make(&response, block)?)?;
        let (mut output, mut longest) = (Vec::new(), Duration::ZERO);
        for samples in signal.chunks(block * CHANNELS) {
            let call = instance.call().input("input", samples).spawn()?;
            let control = call.control();
            output.extend(call.wait()?.take::<f32>("output")?);
            longest = longest.max(control.report().longest_slice);
        }
        runs.push((started.elapsed(), longest, output));
    }
    runs.sort_by_key(|run| run.0);
    let (time, longest, output) = &runs[1];
    let error = error(&signal, &response, output);
    if error > -90.0 {
        return Err(format!("{name} with {taps} taps has an error of {error:.0} dB").into());
    }
    println!(
        "{name:13} {:4.1} s response: {time:8.1?}, {:7.1} ns a frame of output, longest slice {longest:.1?}, error {error:.0} dB",
        taps as f64 / RATE as f64,
        1e9 * time.as_secs_f64() / frames as f64,
    );
    Ok(())
}

fn main() -> Outcome {
    let engine = Engine::new()?;
    println!("{}", engine.device().name);
    if selected("blocks") {
        let make: Make = |response, block| Procedure::fir_in_blocks(response, 1, CHANNELS, block);
        [RATE, 10 * RATE, 1 << 21]
            .into_iter()
            .try_for_each(|taps| measure(&engine, "fir_in_blocks", make, taps))?;
    }
    if selected("live") {
        let make: Make = |response, _| Procedure::fir(response, 1, CHANNELS);
        [RATE, 10 * RATE].into_iter().try_for_each(|taps| measure(&engine, "fir", make, taps))?;
    }
    Ok(())
}
