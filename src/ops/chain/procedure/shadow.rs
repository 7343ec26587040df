//! Snapshots that a real-time call does not wait for. A large state is copied to a shadow on the device between two
//! calls, and a job of lower priority brings that to the host while later calls run.

use std::sync::Arc;

use super::instance::InstanceState;
use super::{Instance, Role};
use crate::channel::{Delivery, Staging};
use crate::job::{Demand, Operation, Reach};
use crate::ops::chain::buffers::Store;
use crate::plan::{Plan, PlanContext, Resident, Task};
use crate::scheduler::{SMALL_BYTES, SMALL_TOTAL};
use crate::util::{hash, lock, pieces, place};
use crate::{Job, Priority, Result, WhenFull};

#[derive(Default)]
pub(super) enum Shadow {
    #[default]
    Unmade,
    /// A buffer for each of the state's, and the jobs that last used them.
    Made(Vec<Arc<Resident>>, Vec<Job<()>>),
    NoRoom,
}

impl Instance {
    /// A small state travels with a call's proof, at no cost.
    pub(super) fn has_shadow(&self) -> bool {
        self.engine.is_real_time()
            && !matches!(self.shadow, Shadow::NoRoom)
            && self.shared.state.iter().map(|state| state.bytes).sum::<u64>() > SMALL_BYTES
    }

    /// Starts a snapshot behind the calls that have been started, if one is due. The first comes at once, so that
    /// a stream's trial call pays for the memory. One that fails is only tried again later.
    pub(super) fn cast_shadow(&mut self) {
        let is_due = match &self.shadow {
            _ if !self.has_shadow() => false,
            Shadow::Made(_, jobs) => {
                jobs.iter().all(|job| job.progress().ended) && lock(&self.shared.history).take_turn()
            }
            _ => true,
        };
        if !is_due {
            return;
        }
        let new = |state: &Arc<Resident>| self.engine.gpu()?.0.resident(state.bytes);
        let buffers = match std::mem::take(&mut self.shadow) {
            Shadow::Made(buffers, _) => Ok(buffers),
            _ => self.shared.state.iter().map(new).collect(),
        };
        self.shadow = buffers.map_or(Shadow::NoRoom, |buffers| {
            let jobs = self.start_snapshot(&buffers).unwrap_or_default();
            Shadow::Made(buffers, jobs)
        });
    }

    fn start_snapshot(&self, buffers: &[Arc<Resident>]) -> Result<Vec<Job<()>>> {
        let (mut engine, calls) = (self.engine.when_full(WhenFull::Refuse), lock(&self.shared.history).calls);
        engine.worker = None;
        let operation =
            |stores| Snapshot { shared: Arc::clone(&self.shared), shadow: buffers.into(), calls, stores };
        let stores =
            self.procedure().ports(Role::State).map(|port| port.model.store()).collect::<Result<_>>()?;
        Ok(vec![
            engine.spawn(operation(None))?,
            engine.priority(Priority::Normal).spawn(operation(Some(stores)))?,
        ])
    }
}

/// Without `stores` it fills the shadow, and with them it reads that.
struct Snapshot {
    shared: Arc<InstanceState>,
    shadow: Vec<Arc<Resident>>,
    /// The calls that have led to this state.
    calls: u64,
    stores: Option<Vec<Box<dyn Store>>>,
}

impl Operation for Snapshot {
    type Output = ();
    type Part = ();

    fn name(&self) -> String {
        format!("a snapshot of {}", self.shared.procedure.id)
    }

    fn demand(&self) -> Demand {
        let bytes = self.shadow.iter().map(|own| own.bytes as f64).sum();
        Demand { class: hash("snapshot"), work: Some(bytes), bytes, reach: Reach::Pinned }
    }

    fn plan(&mut self, _: &Arc<PlanContext>) -> Result<Plan> {
        let mut plan = Plan::new(self.name());
        // The next call waits for the copy, which in small pieces needs no submission of its own.
        let bytes: u64 = self.shadow.iter().map(|own| own.bytes).sum();
        let piece = if bytes <= SMALL_TOTAL { SMALL_BYTES } else { bytes };
        for (sink, (state, shadow)) in self.shared.state.iter().zip(&self.shadow).enumerate() {
            let shadow = plan.resident(shadow);
            plan.buffers[shadow.buffer].replaced = self.stores.is_none();
            if self.stores.is_some() {
                plan.tasks.push(Task::Read { from: shadow, sink, is_final: true });
                continue;
            }
            let state = plan.resident(state);
            plan.tasks.extend(pieces(0..state.bytes as usize, piece as usize).map(|own| {
                let [from, to] = [state, shadow].map(|whole| whole.part(own.start as u64, own.len() as u64));
                Task::Copy { from, to }
            }));
        }
        Ok(plan)
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        Ok(None)
    }

    fn fill(&self, _: usize, _: u64, _: u64, _: &mut dyn Staging) {}

    fn accept(&mut self, Delivery { sink, offset, .. }: Delivery, data: &[u8]) -> Result<bool> {
        self.stores.iter_mut().for_each(|stores| place(stores[sink].bytes_mut(), offset, data));
        Ok(false)
    }

    fn end(&mut self, well: bool) -> Result<()> {
        if let Some(stores) = self.stores.take().filter(|_| well) {
            // Freeing the old one takes time, for which no call must wait.
            let old =
                lock(&self.shared.history).save(self.calls, stores.into_iter().map(Arc::from).collect());
            drop(old);
        }
        Ok(())
    }

    fn take_output(&mut self) {}
}
