//! Convolution through a 1 s response in blocks of 256 at 48 kHz: one `call`, and many `streams` at once.

#[path = "../tests/common/audio.rs"]
#[allow(dead_code, reason = "only the convolution is used")]
mod audio;
mod common;

use std::time::{Duration, Instant};

use audio::{assert_filtered, convolved, decaying, noise};
use common::{Outcome, quantiles, selected, timed};
use gpuslice::{Engine, MatrixView, Priority, Procedure, Stream};

const RATE: u32 = 48_000;
const BLOCK: usize = 256;
const SECONDS: u32 = 5;

fn call(engine: &Engine) -> Outcome {
    let (response, signal, mut output) = (decaying(RATE as usize, 1), noise(2000 * BLOCK, 1), Vec::new());
    let mut instance = engine.instantiate(&Procedure::fir(&response, 1, 1)?)?;
    let mut call = |block| {
        instance.call().input("input", block).run()?.take::<f32>("output").map(|block| output.extend(block))
    };
    let times = signal.chunks(BLOCK).map(|block| timed(|| call(block))).collect::<Outcome<_>>()?;
    let error = assert_filtered(&output[..60_000], &convolved(&signal[..60_000], 1, &response, 1));
    println!("a call, right to {error:.0} dB: {}", quantiles(times));
    Ok(())
}

/// A multiply runs in the background, and one thread stands in for every stream's audio callback.
fn streams(engine: &Engine) -> Outcome {
    let ones = MatrixView::strided(engine.upload(vec![1.0; 1 << 22])?, 8192, 1 << 22, [0, 1])?;
    let out = MatrixView::new(engine.zeros(8192 * 8192)?, 8192, 8192)?;
    let load =
        engine.priority(Priority::Background).matmul(&ones, &ones).transpose_b().spawn_on_device(out)?;
    let (input, mut output) = (noise(BLOCK, 1), [0.0; BLOCK]);
    for count in [8, 16, 32, 64] {
        let open = |own| {
            Stream::at_rate(RATE).block(BLOCK).open(engine.instantiate(&Procedure::fir(
                &decaying(RATE as usize - own, 1),
                1,
                1,
            )?)?)
        };
        let (mut streams, started) = ((0..count).map(open).collect::<Result<Vec<_>, _>>()?, Instant::now());
        for block in 0..SECONDS * RATE / BLOCK as u32 {
            std::thread::sleep(
                (Duration::from_secs(BLOCK as u64) * block / RATE).saturating_sub(started.elapsed()),
            );
            streams.iter_mut().for_each(|stream| _ = stream.process(&input, &mut output));
        }
        let late: u64 = streams.iter().map(|stream| stream.late_blocks().count()).sum();
        streams.into_iter().try_for_each(|stream| stream.close().map(drop))?;
        println!(
            "{count} streams for {SECONDS} s: {late} late blocks; the multiply is at {:.0}%",
            100.0 * load.progress().fraction
        );
    }
    Ok(())
}

fn main() -> Outcome {
    let engine = Engine::new()?;
    type Part = fn(&Engine) -> Outcome;
    let parts: [(_, Part); 2] = [("call", call), ("streams", streams)];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part(&engine))
}
