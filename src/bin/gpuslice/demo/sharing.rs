//! The demo's sharing: small jobs come back promptly while a long one keeps the device busy.

use std::time::{Duration, Instant};

use gpuslice::{Matrix, Priority, Report};

use super::Demo;
use crate::failure::{Failure, Outcome};
use crate::units::time;

pub fn run(demo: &Demo, allowed: Duration) -> Outcome<(Report, String)> {
    let two = Matrix::from_fn(8, 8, |row, column| 2.0 * f32::from(row == column));
    let small = || {
        let started = Instant::now();
        match demo.engine.matmul(&two, &two).run()?[(7, 7)] {
            4.0 => Ok(started.elapsed()),
            wrong => Err(Failure::wrong_result(format!("the demo's small product has {wrong}, not 4"))),
        }
    };
    // The first run compiles the kernel.
    let length = allowed.saturating_sub(small()?).max(allowed / 4);
    demo.say(format_args!(
        "Burning {} in the background, and running small multiplies meanwhile.",
        time(length)
    ))?;
    let mut waits = Vec::new();
    let burn = demo.engine.priority(Priority::Background).burn(length).spawn()?;
    let ((), report) = demo.session.watch(burn, None, |_, _| waits.push(small()))?;
    let slowest =
        waits.into_iter().try_fold(Duration::ZERO, |slowest, wait| wait.map(|wait| slowest.max(wait)))?;
    demo.say(format_args!("The slowest of them came back in {}.\n", time(slowest)))?;
    Ok((report, String::new()))
}
