//! The demo's search: noisy copies of train rows must each find the row that they came from.

use std::time::{Duration, Instant};

use gpuslice::{Descriptors, DeviceKind, Report};

use super::Demo;
use crate::failure::{Failure, Outcome};
use crate::samples::{Scene, WIDTH};
use crate::session::Amount;
use crate::units::{scaled, time};

const TRIAL_QUERIES: usize = 256;
const MOST_QUERIES: usize = 200_000;
/// The share of the time that is left which goes to the job itself.
const JOB_SHARE: f64 = 0.8;

pub fn run(demo: &Demo, allowed: Duration) -> Outcome<(Report, String)> {
    let started = Instant::now();
    let rows = match demo.engine.device().kind {
        DeviceKind::Discrete => 500_000,
        DeviceKind::Software | DeviceKind::Cpu => 5_000,
        _ => 100_000,
    };
    let scene = Scene::new(rows);
    let train = Descriptors::new(scene.values.clone(), WIDTH)?;
    let search = |count, amount| {
        let search = demo.engine.nearest(&Descriptors::new(scene.queries(count), WIDTH)?, &train).ratio(0.8);
        demo.session.watch(search.spawn()?, amount, |_, _| ())
    };
    // The first run compiles the kernels and uploads the train set.
    search(TRIAL_QUERIES, None)?;
    let each = search(TRIAL_QUERIES, None)?.1.wall.as_secs_f64() / TRIAL_QUERIES as f64;
    let left = allowed.saturating_sub(started.elapsed()).as_secs_f64();
    let count = ((JOB_SHARE * left / each) as usize).clamp(TRIAL_QUERIES, MOST_QUERIES);

    demo.say(format_args!("Matching {count} descriptors against {rows}, with a ratio test."))?;
    let amount = Amount(count as f64 * rows as f64, " distances");
    let (matches, report) = search(count, Some(amount))?;
    if !scene.is_solved_by(&matches, count) {
        return Err(Failure::wrong_result("the demo's matches are wrong".into()));
    }
    demo.say("Each found the row that it is a noisy copy of, at the exact distance.\n")?;
    let speed = scaled(amount.0 / report.wall.as_secs_f64(), amount.1);
    let speed = format!("matching {speed}/s of {WIDTH} bytes, over {}", time(report.wall));
    Ok((report, speed))
}
