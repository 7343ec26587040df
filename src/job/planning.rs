//! Asks an operation for a plan, and makes that ready for the scheduler.

use std::cell::Cell;
use std::sync::Arc;
use std::time::Duration;

use super::context::{PlanContext, PlanReason};
use super::operation::Operation;
use super::output::Output;
use super::results::Results;
use crate::engine::{Placement, Processor};
use crate::plan::{DeviceContext, HostSide, Plan, PlanBuilder, Source, Task, Upload, foreign_buffer};
use crate::scheduler::SMALL_BYTES;
use crate::util::zeroed;
use crate::{Error, Result};

/// The uploads of a plan with no more than this are filled at once, which saves it a round of requests.
const PREFILLED_BYTES: u64 = 1 << 20;

/// What a driver keeps from one plan to the next.
#[derive(Default)]
pub(super) struct Planning<'a> {
    pub is_only_prepared: bool,
    /// That of the current plan.
    pub host: HostSide<'a>,
    /// The job's progress at the end of that plan.
    progress_after: f64,
    /// The most memory for plans since the device ran out, and what that would become if it ran out again.
    memory_cap: Option<u64>,
    smaller_cap: Option<u64>,
}

fn device_of(placement: &Placement) -> Option<(&Arc<DeviceContext>, usize)> {
    let at = placement.current()?;
    if let Processor::Gpu { context, .. } = &placement.devices.entries[at].processor {
        Some((context, at))
    } else {
        None
    }
}

/// All of a source, which is `bytes` long.
fn contents(source: &Source, bytes: u64, output: &[f32]) -> Result<Vec<u8>> {
    let mut contents = zeroed(bytes as usize)?;
    source(Upload { offset: 0, len: bytes as usize, staging: &mut contents, output });
    Ok(contents)
}

impl<'a> Planning<'a> {
    pub fn new(is_only_prepared: bool) -> Self {
        Self { is_only_prepared, ..Self::default() }
    }

    pub fn plan<O: Output>(
        &mut self,
        reason: PlanReason,
        placement: &Placement,
        operation: &mut impl Operation<'a, O>,
        results: &mut Results<O>,
    ) -> Result<Box<Plan>> {
        let (device_context, at) =
            device_of(placement).ok_or_else(|| Error::internal("only a GPU runs plans"))?;
        if reason == PlanReason::Continue {
            results.advance_to(self.progress_after);
        }
        // Cached copies that only the last plan used can now make way for others.
        self.host = HostSide::default();
        let (status, memory_cap) = (&placement.status, self.memory_cap);
        let context = PlanContext {
            device_context,
            devices: (&placement.devices, at),
            reason: if self.is_only_prepared { PlanReason::Prepare } else { reason },
            spent: status.spent(),
            memory_cap,
            allowed: Cell::new(None),
        };
        let mut builder = PlanBuilder::new(Arc::clone(&status.name), results.fraction());
        operation.plan(&context, &mut builder, results)?;
        let (mut plan, host) = builder.finish();
        if self.is_only_prepared {
            return Ok(Box::new(Plan { name: plan.name, programs: plan.programs, ..Plan::default() }));
        }
        if host.residents.iter().any(|resident| resident.engine != context.engine) {
            return Err(foreign_buffer().about(&plan.name));
        }
        (self.host, self.progress_after) = (host, plan.progress.end);
        self.smaller_cap = context.smaller_cap(plan.buffers.iter().map(|spec| spec.bytes).sum());
        self.prefill(&mut plan, results.output.contents())?;
        self.copy_borrowed_sources(&mut plan);
        status.will_run(&plan);
        Ok(Box::new(plan))
    }

    fn prefill(&self, plan: &mut Plan, output: &[f32]) -> Result<()> {
        let uploads = plan.tasks.iter().filter(|task| matches!(task, Task::Upload { .. })).map(Task::bytes);
        if uploads.clone().all(|bytes| bytes <= SMALL_BYTES) && uploads.sum::<u64>() <= PREFILLED_BYTES {
            for task in &mut plan.tasks {
                if let Task::Upload { source, to } = *task {
                    *task = Task::UploadBytes {
                        bytes: Arc::new(contents(&self.host.sources[source.index()], to.bytes, output)?),
                        to,
                    };
                }
            }
        }
        Ok(())
    }

    /// A job that writes durable buffers can be run again only if it keeps what it uploads. If that is more than it
    /// writes, or if the host has no room, the scheduler takes a snapshot of what it writes instead.
    fn copy_borrowed_sources(&self, plan: &mut Plan) {
        let written: u64 = plan.durable_results().map(|result| result.bytes).sum();
        let borrowed: Vec<_> = plan.borrowed_sources().take_while(|_| written > 0).collect();
        if borrowed.iter().map(|(_, bytes)| bytes).sum::<u64>() > written || !plan.is_repeatable() {
            return;
        }
        for (source, bytes) in borrowed {
            let Ok(copy) = contents(&self.host.sources[source.index()], bytes, &[]) else { return };
            plan.kept_sources[source.index()] = Some(Arc::new(move |upload| upload.copy_from(&copy)));
            plan.kept_source_bytes += bytes;
        }
    }

    /// Has the next plan use less memory, unless it cannot.
    pub fn shrink(&mut self, job: &str) -> Option<()> {
        let bytes = *self.memory_cap.insert(self.smaller_cap?);
        log::warn!("the device is out of memory, so {job} will use at most {bytes} bytes");
        Some(())
    }

    /// The job has left its device. If it ran whole there, its kernels took `computing`.
    pub fn end(&mut self, placement: &Placement, computing: Option<Duration>) {
        let trial = std::mem::take(&mut self.host).trial;
        if let Some(((trial, time), (device, _))) = trial.zip(computing).zip(device_of(placement)) {
            device.tuning.record(trial, time.as_secs_f64());
        }
        self.memory_cap = None;
    }
}
