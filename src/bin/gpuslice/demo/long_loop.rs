//! The demo's long loop: an ordinary kernel, in which a single workgroup runs for the whole time.

use std::time::{Duration, Instant};

use gpuslice::{Kernel, Report};

use super::Demo;
use crate::failure::{Failure, Outcome};
use crate::session::Amount;
use crate::units::time;

const WGSL: &str = "
    @group(0) @binding(0) var<uniform> thousands: u32;
    @group(0) @binding(1) var<storage, read_write> values: array<u32>;
    @compute @workgroup_size(64)
    fn main(@builtin(global_invocation_id) id: vec3u) {
        var value = id.x;
        for (var turn = 0u; turn < thousands; turn++) {
            for (var inner = 0u; inner < 1024u; inner++) {
                value = value * 1664525u + 1013904223u;
            }
        }
        values[id.x] = value;
    }";

const TRIAL_THOUSANDS: u32 = 1000;
/// The share of the time that is left which goes to the job itself.
const JOB_SHARE: f64 = 0.9;

/// What the kernel makes of a value. Twice its step is another such step, so this needs no long loop.
fn expected(mut value: u32, iterations: u64) -> u32 {
    let (mut factor, mut addend) = (1664525_u32, 1013904223_u32);
    for bit in 0..u64::BITS {
        if iterations >> bit & 1 == 1 {
            value = value.wrapping_mul(factor).wrapping_add(addend);
        }
        (factor, addend) = (factor.wrapping_mul(factor), addend.wrapping_mul(factor).wrapping_add(addend));
    }
    value
}

pub fn run(demo: &Demo, allowed: Duration) -> Outcome<(Report, String)> {
    let (started, kernel) = (Instant::now(), Kernel::new("long_loop.wgsl", WGSL)?);
    let run = |thousands: u32, amount| {
        let chain = demo.engine.chain().output::<u32>("values", 64).set("thousands", thousands);
        demo.session.watch(chain.stage(kernel.workgroups([1])).spawn()?, amount, |_, _| ())
    };
    // The first run compiles the kernel.
    run(1, None)?;
    let each = run(TRIAL_THOUSANDS, None)?.1.wall.as_secs_f64() / f64::from(TRIAL_THOUSANDS);
    let left = allowed.saturating_sub(started.elapsed()).as_secs_f64();
    let thousands = ((JOB_SHARE * left / each) as u32).max(TRIAL_THOUSANDS);

    let iterations = 1024 * u64::from(thousands);
    demo.say(format_args!("Running an ordinary kernel, whose one workgroup loops {iterations} times."))?;
    let (mut outputs, report) = run(thousands, Some(Amount(1.0, "workgroups")))?;
    if !outputs.take::<u32>("values")?.into_iter().eq((0..64).map(|value| expected(value, iterations))) {
        return Err(Failure::wrong_result("the demo's long loop gave a wrong result".into()));
    }
    demo.say(format_args!(
        "As written, that is one submission of {}. It was suspended {} times, and all 64 values are exact.\n",
        time(report.compute),
        report.suspensions
    ))?;
    Ok((report, String::new()))
}
