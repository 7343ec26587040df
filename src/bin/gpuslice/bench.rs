//! `gpuslice bench`

use std::time::{Duration, Instant};

use gpuslice::{Engine, ErrorKind};
use serde_json::json;

use crate::failure::{Failure, Outcome, print};
use crate::session::{Common, Session};
use crate::trials::{Checked, Trial, trials};
use crate::units::{scaled, time};

/// The next size takes up to eight times as long.
const LONG_ENOUGH: Duration = Duration::from_millis(60);
/// No larger size is begun after this much of a trial.
const PATIENCE: Duration = Duration::from_secs(2);
const TIMED_FOR: Duration = Duration::from_millis(500);

#[derive(clap::Args)]
pub struct Arguments {
    /// Print JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    pub common: Common,
}

/// The median of at least three runs.
fn median(work: &mut Checked, timed_for: Duration) -> Outcome<Duration> {
    let (started, mut times) = (Instant::now(), Vec::new());
    while times.len() < 3 || started.elapsed() < timed_for {
        let began = Instant::now();
        (work.run)()?;
        times.push(began.elapsed());
    }
    times.sort();
    Ok(times[times.len() / 2])
}

/// At the first size that takes long enough, or the last that the device has room for.
fn measure(engine: &Engine, trial: &Trial) -> Outcome<(Checked, Duration)> {
    let (started, mut work) = (Instant::now(), (trial.make)(engine, 0)?);
    for size in 1..trial.sizes {
        if median(&mut work, Duration::ZERO)? >= LONG_ENOUGH || started.elapsed() > PATIENCE {
            break;
        }
        match (trial.make)(engine, size) {
            Err(failure) if failure.kind == ErrorKind::OutOfMemory.name() => break,
            larger => work = larger?,
        }
    }
    median(&mut work, TIMED_FOR).map(|each| (work, each))
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    if arguments.common.checkpoint.is_some() {
        return Err(Failure::input("a benchmark has no use for --checkpoint"));
    }
    let (engine, mut results) = (session.engine()?, Vec::new());
    let say = |line: String| if arguments.json { Ok(()) } else { print(|out| writeln!(out, "{line}")) };
    let device = engine.device();
    say(format!("{} ({}, {})", device.name, device.backend.name(), device.driver))?;
    for trial in trials(&engine) {
        let (Checked { size, amount, .. }, each) =
            measure(&engine, trial).map_err(|failure| failure.about(trial.name))?;
        let (name, seconds) = (trial.name, each.as_secs_f64());
        say(format!("{name:<12}{size:<32}{:>10}   {}/s", time(each), scaled(amount / seconds, trial.unit)))?;
        results.push(json!({
            "name": name, "size": size, "ms": 1e3 * seconds, "per_second": amount / seconds, "unit": trial.unit.trim(),
        }));
    }
    let all = json!({ "device": device.name, "backend": device.backend.name(), "driver": device.driver, "results": results });
    if arguments.json { print(|out| writeln!(out, "{all:#}")) } else { Ok(()) }
}
