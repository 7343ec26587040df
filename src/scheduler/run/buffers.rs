//! A job's buffers and bind groups on the device, from its first slice to its end.

use super::Run;
use crate::Result;
use crate::plan::{BufferSpec, Region, Stage, Task};
use crate::scheduler::device::{Device, SMALL_BYTES, Span};
use crate::scheduler::residents::{CachedBindings, Needs, Residents};
use crate::splitter::Splitter;

/// The most memory that a call leaves to the next.
const CACHED_BYTES: u64 = 32 << 10;

impl<D: Device> Run<D> {
    /// Gets the job ready for its next slice, and says whether it is.
    pub fn prepare(
        &mut self,
        device: &mut D,
        splitter: &Splitter,
        residents: &mut Residents<D>,
    ) -> Result<bool> {
        let mut ready = self.fallback.is_none();
        for program in &self.uncompiled {
            ready &= device.compile(program)?.is_ready();
        }
        if !ready {
            return Ok(false);
        }
        self.uncompiled.clear();
        if self.buffers.is_empty() {
            self.set_up(device, residents)?;
        }
        self.feed.ask(device, splitter, &self.channel)?;
        Ok(self.feed.is_caught_up() || !splitter.is_off())
    }

    /// Allocates the buffers, and queues the transfers that bring them to the last restore point.
    fn set_up(&mut self, device: &mut D, residents: &mut Residents<D>) -> Result<()> {
        let cached = self.cache_owner().and_then(|holder| residents.cached(holder)?.take());
        let mut cached =
            cached.filter(|cached| cached.fits.iter().copied().eq(self.plan.buffers.iter().map(fit)));
        let (plan, restore_point) = (&self.plan, &self.restore_points.last);
        let (mut buffers, mut tasks) = (Vec::new(), plan.restore(restore_point));
        for (at, spec) in plan.buffers.iter().enumerate() {
            buffers.push(match &spec.resident {
                _ if spec.bytes == 0 => None,
                None => {
                    let is_saved = restore_point.saved(at).is_some();
                    if spec.is_scratch
                        && spec.bytes > SMALL_BYTES
                        && !is_saved
                        && !device.has_spare(spec.bytes)
                    {
                        tasks.push(Task::Clear(plan.whole(at)));
                    }
                    let kept = cached.as_mut().and_then(|cached| cached.buffers[at].take());
                    Some(kept.map_or_else(|| device.buffer(spec.bytes), Ok)?)
                }
                Some(resident) if spec.is_foreign() => {
                    resident.foreign.as_deref().map(|own| device.import(own)).transpose()?
                }
                Some(resident) => {
                    let is_saved = restore_point.saved(at).is_some();
                    let (buffer, needs) = residents.claim(
                        device,
                        resident,
                        is_saved || spec.replaced || spec.source.is_some(),
                    )?;
                    match (needs, spec.source) {
                        (Needs::Filling, Some(source)) => {
                            tasks.push(Task::Upload { source, to: plan.whole(at) })
                        }
                        (Needs::Restore(bytes), _) => tasks.push(Task::Write { bytes, to: plan.whole(at) }),
                        // Otherwise wgpu would clear what a stage binds, all in one submission.
                        (Needs::Filling, _) if !is_saved && self.has_stages => {
                            tasks.push(Task::Clear(plan.whole(at)))
                        }
                        (Needs::Filling | Needs::Nothing, _) => {}
                    }
                    Some(buffer)
                }
            });
        }
        // Results that a checkpoint's snapshot holds have yet to reach this process.
        if self.restore_points.needs_snapshots() && self.restore_points.delivered.0 <= plan.start.cursor.task
        {
            tasks.extend(plan.tasks[..plan.start.cursor.task].iter().filter_map(|task| match *task {
                Task::Read { from, sink, .. } => Some(Task::Read { from, sink, is_final: false }),
                _ => None,
            }));
        }
        self.feed.want(tasks.iter().chain(&plan.tasks[restore_point.cursor.task..]));
        (self.buffers, self.extra_transfers) = (buffers, tasks.into_iter().map(|task| (task, 0)).collect());
        self.bound = cached.map(|cached| cached.bound).unwrap_or_default();
        Ok(())
    }

    /// The state of the instance, if this is a short call. Making bind groups would take most of its time.
    fn cache_owner(&self) -> Option<u64> {
        let state = self.plan.replayed.first().filter(|_| self.own_bytes <= CACHED_BYTES)?;
        let is_ours = !self.plan.buffers.iter().any(BufferSpec::is_foreign);
        self.plan.buffers[*state].resident.as_ref().map(|state| state.id).filter(|_| is_ours)
    }

    pub fn bind(&mut self, stage: &Stage, device: &mut D) -> Result<D::Bound> {
        if let Some(bound) = self.bound.get(&stage.program.id).and_then(|known| known.get(&stage.bindings)) {
            return Ok(bound.clone());
        }
        let spans: Vec<_> = stage.bindings.iter().map(|&region| self.span(region)).collect();
        let bound = device.bind(&stage.program, &spans)?;
        self.bound.entry(stage.program.id).or_default().insert(stage.bindings.clone(), bound.clone());
        Ok(bound)
    }

    pub fn span(&self, region: Region) -> Span<D::Buffer> {
        let buffer = self.buffers[region.buffer].clone().expect("an empty buffer has no region in use");
        Span { buffer, offset: region.offset, bytes: region.bytes }
    }

    /// Records what a job that has ended, `well` or not, leaves in the buffers that stay on the device.
    pub fn settle(&mut self, well: bool, residents: &mut Residents<D>) {
        for used in &self.residents {
            if well {
                let backup = || {
                    self.plan
                        .buffers
                        .get(used.buffer)?
                        .backup
                        .clone()
                        .or(self.restore_points.take(used.buffer))
                };
                residents.settle(used.id, used.writes.then(backup));
            } else if used.writes && self.would_spoil() {
                // A job queued behind this one would read half a result, or none.
                residents.spoil(used.id);
            }
        }
        let holder = self.cache_owner().filter(|_| well && !self.buffers.is_empty());
        if let Some(cached) = holder.and_then(|holder| residents.cached(holder)) {
            let (buffers, bound) = (std::mem::take(&mut self.buffers), std::mem::take(&mut self.bound));
            *cached =
                Some(CachedBindings { fits: self.plan.buffers.iter().map(fit).collect(), buffers, bound });
        }
    }

    /// Gives up the buffers that were the job's own.
    pub fn release(&mut self, device: &mut D) {
        let own = self.buffers.drain(..).zip(&self.plan.buffers).filter(|(_, spec)| spec.resident.is_none());
        own.filter_map(|(buffer, _)| buffer).for_each(|buffer| device.recycle(buffer));
    }
}

fn fit(spec: &BufferSpec) -> (u64, Option<u64>) {
    (spec.bytes, spec.resident.as_ref().map(|resident| resident.id))
}
