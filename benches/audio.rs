//! Convolution through a 1 s response in blocks of 256 at 48 kHz, by a server in another process: one `call`,
//! the server when `idle`, and `streams`. An argument such as `8x4x2x3x60` runs 8 clients, with 4 streams each of 2
//! channels, at a latency of 3 blocks, for 60 s. Every channel has its own response.

#[path = "../tests/common/audio.rs"]
#[allow(dead_code, reason = "only the convolution is used")]
mod audio;
mod common;

use std::collections::BTreeSet;
use std::io::{BufRead, BufReader, Write};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use audio::{assert_filtered, convolved, decaying, noise};
use common::{Outcome, quantiles, selected, timed};
use gpuslice::{Engine, MatrixView, Priority, Procedure, Server, Stream};

const RATE: u32 = 48_000;
const BLOCK: usize = 256;
/// The output of each stream is checked for this many blocks.
const CHECKED: usize = 16;
const SOCKET_VARIABLE: &str = "AUDIO_BENCH_SOCKET";

/// The other process. It tells its CPU time for each line that it reads.
fn serve(socket: &str) -> Outcome {
    let _server =
        Server::builder().socket(socket).start(&Engine::builder().queue_limit(usize::MAX).build()?)?;
    for _ in std::io::stdin().lines() {
        println!("{}", cpu_time::ProcessTime::now().as_duration().as_secs_f64());
    }
    Ok(())
}

fn call(engine: &Engine, place: &str) -> Outcome {
    let (response, signal, mut output) = (decaying(RATE as usize, 1), noise(5000 * BLOCK, 1), Vec::new());
    let mut instance = engine.priority(Priority::RealTime).instantiate(&Procedure::fir(&response, 1, 1)?)?;
    let mut call = |block| {
        instance.call().input("input", block).run()?.take::<f32>("output").map(|block| output.extend(block))
    };
    let times = signal.chunks(BLOCK).map(|block| timed(|| call(block))).collect::<Outcome<_>>()?;
    let error = assert_filtered(&output[..60_000], &convolved(&signal[..60_000], 1, &response, 1));
    println!("a call {place}, right to {error:.0} dB: {}", quantiles(times));
    Ok(())
}

/// Another client multiplies in the background, and one thread stands in for every stream's audio callback.
fn streams(socket: &str, [clients, each, channels, latency, seconds]: [usize; 5]) -> Outcome {
    let (other, count, samples) = (Engine::connect(socket)?, clients * each, BLOCK * channels);
    const SIDE: usize = 8192;
    const INNER: usize = 1 << 25;
    let ones = MatrixView::strided(other.upload(vec![1.0; INNER])?, SIDE, INNER, [0, 1])?;
    let out = MatrixView::new(other.zeros(SIDE * SIDE)?, SIDE, SIDE)?;
    let load =
        other.priority(Priority::Background).matmul(&ones, &ones).transpose_b().spawn_on_device(out)?;

    while load.progress().fraction == 0.0 && !load.ends_within(Duration::from_millis(10)) {}

    let engines = (0..clients).map(|_| Engine::connect(socket)).collect::<Result<Vec<_>, _>>()?;
    let responses: Vec<_> = (0..count).map(|own| decaying(RATE as usize - own, channels)).collect();
    let open = |(response, engine): (&Vec<f32>, &Engine)| {
        Stream::builder(RATE)
            .block(BLOCK)
            .latency_blocks(latency)
            .open(engine.instantiate(&Procedure::fir(response, channels, channels)?)?)
    };
    let mut streams =
        responses.iter().zip(engines.iter().cycle()).map(open).collect::<Result<Vec<_>, _>>()?;
    let (input, mut heard) = (noise(CHECKED * samples, 1), vec![vec![0.0; (CHECKED + 1) * samples]; count]);
    let (period, before, started) =
        (Duration::from_secs(BLOCK as u64) / RATE, load.progress(), Instant::now());
    let (mut due, mut overslept, mut troubled) = (started, 0, BTreeSet::new());
    for block in 0..seconds * RATE as usize / BLOCK {
        std::thread::sleep(due.saturating_duration_since(Instant::now()));
        // A sound card never asks for two blocks at once, so a thread that wakes that late does not catch up.
        if due.elapsed() > period / 2 {
            (due, overslept) = (Instant::now(), overslept + 1);
        }
        due += period;
        for (stream, heard) in streams.iter_mut().zip(&mut heard) {
            let output = &mut heard[block.min(CHECKED) * samples..][..samples];
            if !stream.process(&input[block % CHECKED * samples..][..samples], output) {
                troubled.insert(block * BLOCK / RATE as usize);
            }
        }
    }
    let work = (load.progress().fraction - before.fraction) * (2 * SIDE * SIDE * INNER) as f64;
    let (rate, mut late) = (1e-12 * work / started.elapsed().as_secs_f64(), 0);
    for ((stream, heard), response) in streams.into_iter().zip(heard).zip(responses) {
        let (own, heard) =
            (stream.late_blocks().count(), &heard[stream.latency() * channels..CHECKED * samples]);
        stream.close()?;
        late += own;
        if own == 0 {
            assert_filtered(heard, &convolved(&input[..heard.len()], channels, &response, channels));
        }
    }
    println!(
        "{clients} clients x {each} streams x {channels} channels, latency {latency}, for {seconds} s: {late} late blocks, in the seconds {troubled:?}, beside a multiply at {rate:.1} TFLOP/s; the callback's own thread woke late {overslept} times"
    );
    Ok(())
}

fn main() -> Outcome {
    env_logger::init();
    if let Ok(socket) = std::env::var(SOCKET_VARIABLE) {
        return serve(&socket);
    }
    let socket = format!("{}-{}", Server::default_socket().display(), std::process::id());
    let mut command = Command::new(std::env::current_exe()?);
    let mut server =
        command.env(SOCKET_VARIABLE, &socket).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
    let mut answers = BufReader::new(server.stdout.take().ok_or("no pipe")?).lines();
    let mut cpu_seconds = || -> Outcome<f64> {
        writeln!(server.stdin.as_ref().ok_or("no pipe")?)?;
        Ok(answers.next().ok_or("the server has stopped")??.parse()?)
    };
    cpu_seconds()?;
    let engine = Engine::connect(&socket)?;
    if selected("call") {
        call(&engine, "through the server")?;
        call(&Engine::new()?, "in the same process")?;
    }
    if selected("idle") {
        let before = cpu_seconds()?;
        std::thread::sleep(Duration::from_secs(3));
        println!("an idle server with a client: {:.0} ms of CPU in 3 s", 1e3 * (cpu_seconds()? - before));
    }
    let sizes = |text: String| {
        text.split('x').map(|size| size.parse().ok()).collect::<Option<Vec<_>>>()?.try_into().ok()
    };
    for sizes in std::env::args().filter_map(sizes).chain(selected("streams").then_some([8, 8, 1, 2, 60])) {
        let before = cpu_seconds()?;
        streams(&socket, sizes)?;
        println!("  the server used {:.1} s of CPU", cpu_seconds()? - before);
    }
    Ok(server.wait().map(drop)?)
}
