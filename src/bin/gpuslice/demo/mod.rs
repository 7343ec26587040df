//! `gpuslice demo`

mod chart;
mod context;
mod long_loop;
mod matching;
mod matmul;
mod sharing;
mod spmv;

use std::time::{Duration, Instant};

use gpuslice::DeviceKind;

use crate::failure::{Failure, Outcome};
use crate::session::{Common, Session};
use crate::units::parse_time;
use context::Demo;

/// Runs a job in about the time allowed, checks it, and returns its report and its speed, if it has one.
type Part = fn(&Demo, Duration) -> Outcome<(gpuslice::Report, String)>;

/// Each with the share of the time that has gone when it ends. The multiply is last, as `--report` is of that.
const PARTS: [(Part, f64); 5] = [
    (long_loop::run, 0.25),
    (sharing::run, 0.32),
    (matching::run, 0.44),
    (spmv::run, 0.54),
    (matmul::run, 1.0),
];

#[derive(clap::Args)]
pub struct Arguments {
    /// About how long to run
    #[arg(long, value_name = "N", default_value = "15", value_parser = |text: &str| parse_time(text, Duration::from_secs(1)))]
    seconds: Duration,
    #[command(flatten)]
    pub common: Common,
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    if arguments.common.checkpoint.is_some() {
        return Err(Failure::input(
            "the demo sizes itself afresh each time, so it has no use for --checkpoint",
        ));
    }
    let started = Instant::now();
    let engine = session.engine()?;
    let recovers = !arguments.common.no_split
        && arguments.common.server.is_none()
        && engine.device().kind != DeviceKind::Cpu;
    let demo = Demo { session, engine, quiet: arguments.common.quiet, recovers };
    let device = demo.engine.device();
    demo.say(format_args!(
        "Device: {} ({}, through {})\n",
        device.name,
        device.kind.name(),
        device.backend.name()
    ))?;
    let (mut slices, mut speeds) = (Vec::new(), Vec::new());
    // A CPU runs no WGSL, and without slices the long loop would be killed.
    let skips_long_loop = arguments.common.no_split || device.kind == DeviceKind::Cpu;
    for (part, ends_at) in PARTS.into_iter().skip(skips_long_loop.into()) {
        let (report, speed) =
            part(&demo, arguments.seconds.mul_f64(ends_at).saturating_sub(started.elapsed()))?;
        slices.extend(report.slice_times);
        speeds.extend(Some(speed).filter(|speed| !speed.is_empty()));
    }
    demo.say(chart::draw(slices, &device.watchdog))?;
    demo.say(format_args!("Speed: {}", speeds.join("\n       ")))
}
