//! `gpuslice demo`

mod chart;
mod matmul;

use std::time::{Duration, Instant};

use crate::failure::{Failure, Outcome, print};
use crate::session::{Common, Session};
use crate::units::parse_time;

#[derive(clap::Args)]
pub struct Arguments {
    /// About how long to run
    #[arg(long, value_name = "N", default_value = "15", value_parser = |text: &str| parse_time(text, Duration::from_secs(1)))]
    seconds: Duration,
    #[command(flatten)]
    pub common: Common,
}

/// What the parts of the demo share.
struct Demo<'a> {
    session: &'a Session,
    engine: gpuslice::Engine,
    quiet: bool,
    /// Whether the engine would recover from a loss.
    recovers: bool,
}

impl Demo<'_> {
    fn say(&self, line: impl std::fmt::Display) -> Outcome {
        if self.quiet { Ok(()) } else { print(|out| writeln!(out, "{line}")) }
    }
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    if arguments.common.checkpoint.is_some() {
        return Err(Failure::input(
            "the demo sizes itself afresh each time, so it has no use for --checkpoint",
        ));
    }
    let started = Instant::now();
    let demo = Demo {
        session,
        engine: session.engine()?,
        quiet: arguments.common.quiet,
        recovers: !arguments.common.no_split,
    };
    let device = demo.engine.device();
    demo.say(format_args!(
        "Device: {} ({}, through {})\n",
        device.name,
        device.kind.name(),
        device.backend.name()
    ))?;
    let (report, speed) = matmul::run(&demo, arguments.seconds.saturating_sub(started.elapsed()))?;
    demo.say(chart::draw(&report, &device.watchdog))?;
    demo.say(format_args!("Speed: {speed}"))
}
