//! An operation's side of a job: its plans, where their bytes come from, and what becomes of those that return.

use std::sync::Arc;
use std::time::Duration;

use crate::channel::{Delivery, Staging};
use crate::cpu::Cores;
use crate::kernel::Program;
use crate::plan::{Plan, PlanContext, RestorePoint};
use crate::{Error, Result};

/// Where a job can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Reach {
    /// It uses a buffer that is on one device.
    Pinned,
    /// It has no CPU twin.
    Gpus,
    Anywhere,
}

/// What a job asks of a device, for the choice among several.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Demand {
    /// The same for jobs whose time is the same function of their size.
    pub class: u64,
    /// About as many floating-point operations as take the time of its work, if that is known.
    pub work: Option<f64>,
    /// What must travel to a GPU and back.
    pub bytes: f64,
    pub reach: Reach,
}

/// One turn of a CPU twin.
pub(crate) struct Turn {
    /// The share of the job that was done before it and after it. At 1, the job is done.
    pub fractions: [f64; 2],
    pub has_part: bool,
}

impl Turn {
    pub const DONE: Self = Self { fractions: [0.0, 1.0], has_part: false };
}

pub(crate) trait Operation {
    type Output;
    type Part;

    /// What errors and traces call the job.
    fn name(&self) -> String;

    fn demand(&self) -> Demand;

    /// A plan for what is not finished. It is asked again, of another device, if the first fails for good.
    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan>;

    /// The kernels that this job, or another of the same shape, may run.
    fn kernels(&mut self, context: &Arc<PlanContext>) -> Result<Vec<Arc<Program>>> {
        self.plan(context).map(|plan| plan.programs())
    }

    /// Whether it writes to a disk or calls a user's closure, either of which can take any time.
    fn may_block(&self) -> bool {
        false
    }

    /// Its side for a server, unless it has nothing to do there.
    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>>;

    /// Whether another device could take over from here.
    fn can_move(&self) -> bool {
        true
    }

    /// Does the next few milliseconds of what is not finished on the CPU.
    fn compute(&mut self, _cores: &Cores) -> Result<Turn> {
        Err(Error::internal("there is no CPU twin"))
    }

    /// Writes `bytes` of a source, from `offset`, to the start of `staging`.
    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging);

    /// Takes in a part of a sink. Returns whether there is now something for `take_part`.
    fn accept(&mut self, delivery: Delivery, data: &[u8]) -> Result<bool>;

    /// Whether to stop repeating, after so many `rounds` have left `data`.
    fn should_stop(&mut self, _test: usize, _rounds: u64, _data: &[u8]) -> bool {
        true
    }

    /// Takes a state that the job could go on from, if its plan asks for them.
    fn restore_point(&mut self, _mark: RestorePoint) -> Result<()> {
        Ok(())
    }

    /// A plan that needs less memory than the last, none of which has run.
    fn smaller_plan(&mut self, _workshop: &Arc<PlanContext>) -> Option<Plan> {
        None
    }

    /// A plan that refills the `replayed` buffers of the last, and `continues` to what that was to do.
    fn restoring_plan(&mut self) -> Option<Plan> {
        None
    }

    /// The plan that follows one which `continues` and has been delivered, unless the job is done. The job's
    /// slices have taken `spent` so far.
    fn next_plan(&mut self, _workshop: &Arc<PlanContext>, _spent: Duration) -> Result<Option<Plan>> {
        Ok(None)
    }

    /// The job has run whole on one device, where its kernels took this long.
    fn took(&mut self, _computing: Duration) {}

    /// The job has ended, `well` or not.
    fn end(&mut self, _well: bool) -> Result<()> {
        Ok(())
    }

    /// The oldest finished part that has not been taken, merged with the later ones that it can be.
    fn take_part(&mut self) -> Option<Self::Part> {
        None
    }

    /// Called at most once, after the whole job has run.
    fn take_output(&mut self) -> Self::Output;
}

/// What a request led to.
pub(crate) enum Served {
    Nothing,
    Part,
    End(Result<()>),
}
