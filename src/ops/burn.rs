//! A job that keeps a device busy for a given time.
//!
//! A device's speed drifts, so the job is a series of plans: each is sized by how long those before took.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::launch::Launch;
use crate::channel::{Delivery, Staging};
use crate::cpu::Cores;
use crate::job::{Demand, Operation, Reach, Turn};
use crate::kernel::{MAX_WORKGROUPS, Program};
use crate::plan::{Plan, PlanContext, Restore, Stage, Task};
use crate::{DeviceKind, Engine, Job, Result};

const SHADER: &str = include_str!("../../shaders/burn.wgsl");
/// The job ends once less than this share of its time is left.
const TOLERANCE: f64 = 0.02;
/// A plan is at most this many times as long as those that measured the speed for it.
const TRUST: f64 = 16.0;
/// The speed is remembered for the next job after a plan at least this long.
const TELLING_SECONDS: f64 = 2e-3;
const CPU_TURN: Duration = Duration::from_millis(5);

/// A job that does nothing but take time, for load tests. It has not been started.
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Burn {
    engine: Engine,
    time: Duration,
}

impl Engine {
    /// Keeps a device busy until the job's slices add up to `time`. It overshoots by a few percent, or by
    /// one round trip. On the CPU, it keeps one core busy.
    pub fn burn(&self, time: Duration) -> Burn {
        Burn { engine: self.clone(), time }
    }
}

impl Burn {
    /// Waits for it to end.
    pub fn run(self) -> Result<()> {
        self.engine.run(self.operation())
    }

    /// Starts it in the background.
    pub fn spawn(self) -> Result<Job<()>> {
        self.engine.spawn(self.operation())
    }

    fn operation(&self) -> BurnOperation {
        BurnOperation { seconds: self.time.as_secs_f64(), spent: 0.0, planned: 0.0 }
    }
}

pub(crate) fn program(context: &PlanContext) -> Result<Arc<Program>> {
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
    /// A plan of `seconds`, at a `rate` of workgroups a second.
    fn plan_for(&mut self, context: &PlanContext, seconds: f64, rate: f64) -> Result<Plan> {
        let (device, mut plan) = (&context.device, Plan::new(self.name()));
        let program = program(context)?;
        self.planned = (seconds * rate).clamp(1.0, MAX_WORKGROUPS.into()).floor();
        let buffers = [("ash", plan.zeros(4, Restore::Recompute))];
        let launch =
            Launch { program, fields: &[], buffers: &buffers, grid: [self.planned as usize, 1, 1], steps: 1 };
        let (stage, weight) = (launch.stage(&mut plan, device, ())?, seconds.min(self.planned / rate));
        plan.tasks.push(Task::Stage(Stage { weight, ..stage }));
        (plan.continues, plan.skipped, plan.later) = (true, self.spent, self.seconds - self.spent - weight);
        Ok(plan)
    }
}

impl Operation for BurnOperation {
    type Output = ();
    type Part = ();

    fn name(&self) -> String {
        format!("burning {} ms", self.seconds * 1e3)
    }

    fn demand(&self) -> Demand {
        Demand {
            class: crate::util::hash("burn"),
            work: None,
            bytes: self.seconds * 1e9,
            reach: Reach::Anywhere,
        }
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let left = self.seconds - self.spent;
        match context.burn_rate.load(Ordering::Relaxed) {
            0 => self.plan_for(context, left.min(1e-4), 1e4),
            // A long job leaves room for the speed to have changed.
            rate => self.plan_for(context, if left > 0.02 { left / 2.0 } else { left }, rate as f64),
        }
    }

    fn next_plan(&mut self, context: &Arc<PlanContext>, spent: Duration) -> Result<Option<Plan>> {
        let last = spent.as_secs_f64() - std::mem::replace(&mut self.spent, spent.as_secs_f64());
        let (left, rate) = (self.seconds - self.spent, self.planned / last.max(1e-6));
        if last >= TELLING_SECONDS {
            context.burn_rate.store(rate as u64, Ordering::Relaxed);
        }
        let seconds = if left > 0.02 { 0.9 * left } else { left };
        (left > TOLERANCE * self.seconds)
            .then(|| self.plan_for(context, seconds.min(TRUST * last), rate))
            .transpose()
    }

    fn compute(&mut self, _: &Cores) -> Result<Turn> {
        let (started, before) = (Instant::now(), self.spent);
        while started.elapsed().as_secs_f64() < CPU_TURN.as_secs_f64().min(self.seconds - before) {
            std::hint::spin_loop();
        }
        self.spent += started.elapsed().as_secs_f64();
        let fractions = if self.seconds > 0.0 {
            [before, self.spent].map(|spent| spent / self.seconds)
        } else {
            [0.0, 1.0]
        };
        Ok(Turn { fractions, has_part: false })
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        Ok(Some(self))
    }

    fn fill(&self, _: usize, _: u64, _: u64, _: &mut dyn Staging) {}

    fn accept(&mut self, _: Delivery, _: &[u8]) -> Result<bool> {
        Ok(false)
    }

    fn take_output(&mut self) {}
}

#[cfg(feature = "server")]
impl crate::client::Remote for BurnOperation {
    fn request(
        &self,
        _: &crate::client::Client,
        _: &mut crate::protocol::Parcel,
    ) -> Result<crate::protocol::Request> {
        Ok(crate::protocol::Request::Burn { ms: self.seconds * 1e3 })
    }

    fn receive(&mut self, _: crate::client::Arrival) -> Result<bool> {
        Ok(false)
    }
}
