//! A job that keeps a device busy for a given time.
//!
//! A device's speed drifts, so the job is a series of plans: each is sized by how long those before took.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use crate::cpu::Cores;
use crate::engine::{RunsOn, Workload};
use crate::job::{Description, NoOutput, Operation, PlanContext, PlanReason, Results};
use crate::kernel::{MAX_WORKGROUPS, Program};
use crate::plan::{DeviceContext, Launch, PlanBuilder, Restore};
use crate::{DeviceKind, Engine, Job, Result};

const SHADER: &str = include_str!("../../shaders/burn.wgsl");
/// The job ends once less than this share of its time is left.
const TOLERANCE: f64 = 0.02;
/// A plan is at most this many times as long as those that measured the speed for it.
const TRUST: f64 = 16.0;
/// The speed is remembered for the next job after a plan at least this long.
const TELLING_SECONDS: f64 = 2e-3;
const CPU_TURN: Duration = Duration::from_millis(5);

/// A job that only keeps a device busy, for load tests. Nothing runs until `run` or `spawn`.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Burn {
    engine: Engine,
    time: Duration,
}

impl Engine {
    /// Keeps a device busy until the job's slices add up to `time`. It overshoots by a few percent, or by one
    /// round trip to the device. On the CPU, it keeps one core busy.
    ///
    /// ```
    /// use std::time::{Duration, Instant};
    ///
    /// let (engine, time) = (gpuslice::Engine::new()?, Duration::from_millis(20));
    /// let start = Instant::now();
    /// engine.burn(time).run()?;
    /// assert!(start.elapsed() >= time / 2);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn burn(&self, time: Duration) -> Burn {
        Burn { engine: self.clone(), time }
    }
}

impl Burn {
    /// Runs the job, and blocks until it ends.
    pub fn run(self) -> Result<()> {
        self.engine.run(self.operation(), NoOutput::default(), None)
    }

    /// Starts it in the background.
    pub fn spawn(self) -> Result<Job<()>> {
        self.engine.spawn(self.operation(), NoOutput::default(), None)
    }

    fn operation(&self) -> BurnOperation {
        BurnOperation { seconds: self.time.as_secs_f64(), spent: 0.0, planned: 0.0 }
    }
}

pub(crate) fn program(context: &DeviceContext) -> Result<Arc<Program>> {
    let (invocations, turns) =
        if context.device.kind == DeviceKind::Software { (32, 256) } else { (128, 1024) };
    context.built_in("burn".into(), || {
        format!("{SHADER} const INVOCATIONS = {invocations}u; const TURNS = {turns}u;")
    })
}

struct BurnOperation {
    seconds: f64,
    spent: f64,
    /// The workgroups in the current plan.
    planned: f64,
}

impl BurnOperation {
    /// The seconds of the next plan and the workgroups that run in a second, unless the job is done.
    fn next_length(&mut self, context: &PlanContext) -> Option<(f64, f64)> {
        if context.reason != PlanReason::Continue {
            let left = self.seconds - self.spent;
            return Some(match context.burn_rate.load(Ordering::Relaxed) {
                0 => (left.min(1e-4), 1e4),
                // A long job leaves room for the speed to have changed.
                rate => (if left > 0.02 { left / 2.0 } else { left }, rate as f64),
            });
        }
        let last =
            context.spent.as_secs_f64() - std::mem::replace(&mut self.spent, context.spent.as_secs_f64());
        let (left, rate) = (self.seconds - self.spent, self.planned / last.max(1e-6));
        if last >= TELLING_SECONDS {
            context.burn_rate.store(rate as u64, Ordering::Relaxed);
        }
        let seconds = if left > 0.02 { 0.9 * left } else { left };
        (left > TOLERANCE * self.seconds).then_some((seconds.min(TRUST * last), rate))
    }

    fn fraction_at(&self, seconds: f64) -> f64 {
        if self.seconds > 0.0 { seconds / self.seconds } else { 1.0 }
    }
}

impl Operation<'_, NoOutput> for BurnOperation {
    fn describe(&self) -> Description {
        let workload = Workload {
            work: None,
            ..Workload::of_bytes("burn", (self.seconds * 1e9) as usize, RunsOn::AnyDevice)
        };
        Description::new(format!("burning {} ms", self.seconds * 1e3), None, workload)
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder,
        _: &mut Results<NoOutput>,
    ) -> Result<()> {
        let Some((seconds, rate)) = self.next_length(context) else { return Ok(()) };
        self.planned = (seconds * rate).clamp(1.0, MAX_WORKGROUPS.into()).floor();
        let (buffers, grid) = ([("ash", plan.zeros(4, Restore::Recompute))], [self.planned as usize, 1, 1]);
        let launch = Launch { program: program(context)?, fields: &[], buffers: &buffers, grid, steps: 1 };
        launch.add_to(plan, &context.device, ())?.weight = 1.0;
        plan.continue_at(self.fraction_at(self.spent + seconds.min(self.planned / rate)));
        Ok(())
    }

    fn on_cpu(&mut self, _: &Cores, results: &mut Results<NoOutput>) -> Result<()> {
        let started = Instant::now();
        while started.elapsed().as_secs_f64() < CPU_TURN.as_secs_f64().min(self.seconds - self.spent) {
            std::hint::spin_loop();
        }
        self.spent += started.elapsed().as_secs_f64();
        results.advance_to(self.fraction_at(self.spent));
        Ok(())
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<NoOutput>> {
        Some(self)
    }
}

#[cfg(feature = "server")]
impl crate::job::Remote<NoOutput> for BurnOperation {
    fn request(
        &self,
        _: &crate::client::Client,
        _: &mut crate::protocol::Payload,
        _: &NoOutput,
    ) -> Result<crate::protocol::Request> {
        Ok(crate::protocol::Request::Burn { ms: self.seconds * 1e3 })
    }
}
