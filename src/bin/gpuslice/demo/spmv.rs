//! The demo's sparse product: a high power of a matrix that moves each value of a vector one place on.

use std::time::{Duration, Instant};

use gpuslice::{DeviceKind, Report};

use super::Demo;
use crate::failure::{Failure, Outcome};
use crate::samples::{PERIOD, shifted, shifting};
use crate::session::Amount;
use crate::units::{scaled, time};

const TRIAL_PRODUCTS: u64 = 8;
/// The share of the time that is left which goes to the job itself.
const JOB_SHARE: f64 = 0.9;

pub fn run(demo: &Demo, allowed: Duration) -> Outcome<(Report, String)> {
    let started = Instant::now();
    let rows = PERIOD * if demo.engine.device().kind == DeviceKind::Software { 10_000 } else { 100_000 };
    let a = shifting(rows)?;
    let power = |count, amount| {
        let product = demo.engine.spmv(&a, shifted(rows, 0).collect::<Vec<_>>()).iterations(count);
        demo.session.watch(product.spawn()?, amount, |_, _| ())
    };
    // The first run compiles the kernels and uploads the matrix.
    power(1, None)?;
    let each = power(TRIAL_PRODUCTS, None)?.1.wall.as_secs_f64() / TRIAL_PRODUCTS as f64;
    let left = allowed.saturating_sub(started.elapsed()).as_secs_f64();
    let count = ((JOB_SHARE * left / each) as u64).max(TRIAL_PRODUCTS);

    demo.say(format_args!(
        "Multiplying {count} times by a sparse matrix with {} entries in uneven rows.",
        a.entries()
    ))?;
    let amount = Amount(2.0 * a.entries() as f64 * count as f64, "FLOP");
    let (result, report) = power(count, Some(amount))?;
    if !result.into_iter().eq(shifted(rows, count)) {
        return Err(Failure::wrong_result("the demo's sparse product is wrong".into()));
    }
    demo.say(format_args!("All {rows} values are exact.\n"))?;
    let speed = scaled(amount.0 / report.wall.as_secs_f64(), amount.1);
    let speed = format!("sparse products {speed}/s, over {}", time(report.wall));
    Ok((report, speed))
}
