//! A chain as a job.

use std::panic::{AssertUnwindSafe, catch_unwind};

use rustc_hash::FxHashMap;

use super::checkpoint::{self, Saved};
use super::definition::Definition;
use super::outputs::ChainOutput;
use super::planner::{self, Purpose};
use super::twin::Twin;
use crate::channel::Delivery;
use crate::checkpoint::Fields;
use crate::cpu::Cores;
use crate::job::{Description, Operation, PlanContext, Results};
use crate::plan::{PlanBuilder, ReadbackId};
use crate::util::place;
use crate::{Error, Result};

pub(super) struct ChainOperation<'a> {
    pub definition: Definition<'a>,
    /// Each readback's buffer in the chain, and what it is for.
    readbacks: FxHashMap<ReadbackId, (usize, Purpose)>,
    /// The snapshot that is coming in.
    incoming: Vec<u8>,
    has_corrected_rows: bool,
    /// What a checkpoint held.
    saved: Option<Saved>,
}

impl<'a> ChainOperation<'a> {
    pub fn new(definition: Definition<'a>) -> Self {
        Self {
            definition,
            readbacks: FxHashMap::default(),
            incoming: Vec::new(),
            has_corrected_rows: false,
            saved: None,
        }
    }

    pub fn run_twin<P>(&mut self, results: &mut Results<ChainOutput<P>>) -> Result<()> {
        self.definition.check_names().and_then(|()| results.output.allocate(&self.definition.buffers))?;
        let Definition { buffers, twin, .. } = &mut self.definition;
        let twin = twin.as_mut().ok_or_else(|| {
            Error::input("WGSL cannot run on the CPU device, and no CPU version was given with `twin`")
        })?;
        let run = || twin(&mut Twin::new(buffers, &mut results.output.stores));
        catch_unwind(AssertUnwindSafe(run))
            .map_err(|_| Error::input("the CPU version that was given to `twin` panicked"))??;
        results.advance_to(1.0);
        Ok(())
    }
}

impl<'a, P> Operation<'a, ChainOutput<P>> for ChainOperation<'a> {
    fn describe(&self) -> Description {
        let may_block = self.definition.sections.iter().any(|section| section.until.is_some());
        Description {
            may_block,
            knows_inputs: true,
            ..Description::new(self.definition.name(), None, self.definition.workload())
        }
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        results: &mut Results<ChainOutput<P>>,
    ) -> Result<()> {
        // A resumed chain keeps the stages that it had, whatever the device is now.
        let band = self.saved.as_ref().map_or(context.device.saturating_workgroups(), |saved| saved.band);
        let mut planned = planner::plan(context, &self.definition, band, plan)?;
        self.readbacks = std::mem::take(&mut planned.readbacks);
        if self.definition.checkpoint.is_some() {
            checkpoint::attach(plan, planned, band, self.saved.as_ref(), &self.definition.stopped_after)?;
        }
        results.output.allocate(&self.definition.buffers)
    }

    fn receive(
        &mut self,
        delivery: Delivery,
        bytes: &[u8],
        results: &mut Results<ChainOutput<P>>,
    ) -> Result<()> {
        let (Delivery { offset, fraction, .. }, (buffer, purpose)) =
            (delivery, self.readbacks[&delivery.readback]);
        let (named, start) = (
            &self.definition.buffers[buffer],
            if let Purpose::Output { start, .. } = purpose { start } else { 0 },
        );
        let (offset, bytes) = named.on_host(start + offset, bytes);
        let (bytes, end) = (&*bytes, offset + bytes.len() as u64);
        let store = results.output.stores[buffer].as_mut().map_or(&mut [][..], |store| store.bytes_mut());
        match purpose {
            Purpose::Output { row_bytes, .. } => {
                place(store, offset, bytes);
                if let Some(row) = row_bytes {
                    let whole_rows = offset / row * row..named.bytes().min(end) / row * row;
                    let block = results.output.final_rows(buffer, whole_rows, fraction);
                    results.mark_finished(block);
                }
            }
            Purpose::Recheck { .. } if store[offset as usize..].starts_with(bytes) => {}
            Purpose::Recheck { row_bytes: row } => {
                place(store, offset, bytes);
                if !std::mem::replace(&mut self.has_corrected_rows, true) {
                    log::warn!(
                        "rows of `{}` changed after `final_rows` had them delivered, and are delivered again",
                        named.name
                    );
                }
                let block = results.output.final_rows(
                    buffer,
                    offset / row * row..end.next_multiple_of(row),
                    fraction,
                );
                results.deliver_again(block);
            }
            Purpose::Snapshot => {
                self.incoming.truncate(offset as usize);
                self.incoming.extend_from_slice(bytes);
                if end >= named.bytes() {
                    self.incoming.truncate(named.bytes() as usize);
                    let block = results.output.snapshot(buffer, std::mem::take(&mut self.incoming), fraction);
                    results.deliver_again(block);
                }
            }
        }
        Ok(())
    }

    fn on_cpu(&mut self, _: &Cores, results: &mut Results<ChainOutput<P>>) -> Result<()> {
        self.run_twin(results)
    }

    fn fingerprint(&self) -> Option<u128> {
        super::identity::fingerprint(&self.definition)
    }

    fn resume(&mut self, fields: &mut Fields, _: &mut Results<ChainOutput<P>>) -> Option<()> {
        Saved::read(fields).map(|saved| self.saved = Some(saved))
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<ChainOutput<P>>> {
        Some(&mut self.definition)
    }
}
