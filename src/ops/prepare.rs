//! Compiles the kernels of a job without running it.

use std::sync::Arc;

use crate::channel::{Delivery, Staging};
use crate::cpu::Cores;
use crate::job::{Demand, Operation, Reach, Turn};
use crate::plan::{Plan, PlanContext};
use crate::{Engine, Result};

struct Preparation<H>(H);

impl Engine {
    pub(super) fn prepare(&self, operation: impl Operation) -> Result<()> {
        self.run(Preparation(operation))
    }
}

impl<H: Operation> Operation for Preparation<H> {
    type Output = ();
    type Part = ();

    fn name(&self) -> String {
        self.0.name()
    }

    /// It goes to the fastest device. The CPU alone has nothing to prepare.
    fn demand(&self) -> Demand {
        Demand { class: 0, work: Some(1e11), bytes: 0.0, reach: Reach::Anywhere }
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let mut plan = Plan::new(self.name());
        plan.ahead = self.0.kernels(context)?;
        Ok(plan)
    }

    fn compute(&mut self, _: &Cores) -> Result<Turn> {
        Ok(Turn::DONE)
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        Ok(None)
    }

    fn fill(&self, _: usize, _: u64, _: u64, _: &mut dyn Staging) {}

    fn accept(&mut self, _: Delivery, _: &[u8]) -> Result<bool> {
        Ok(false)
    }

    fn take_output(&mut self) {}
}
