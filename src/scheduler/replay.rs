//! Brings lost buffers back by running logged jobs again.
//!
//! The jobs run in memory of their own, so that no other job ever sees an old version of a buffer. Once a buffer's
//! current version has been computed, that memory becomes the buffer's.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;
use std::task::Poll;

use rustc_hash::FxHashMap;

use super::attempt::{Attempt, Needs};
use super::device::{Device, are_compiled};
use super::history::{LoggedJob, Origin, Version, jobs_behind};
use super::residents::Residents;
use crate::plan::{BufferSpec, ResidentUse};
use crate::{Error, Result};

pub(super) struct Replay<D: Device> {
    /// The buffers that are needed.
    pub wanted: Vec<u64>,
    /// The jobs that are left. `attempt` is at the first.
    jobs: BTreeMap<u64, Arc<LoggedJob>>,
    pub attempt: Option<Attempt<D>>,
    /// For each buffer, the last job that uses it.
    last_uses: FxHashMap<u64, u64>,
    /// For each buffer in use, its memory and the version that this holds.
    memory: FxHashMap<u64, (D::Buffer, Option<u64>)>,
}

impl<D: Device> Replay<D> {
    pub fn new(lost: Vec<(u64, Arc<Version>)>) -> Self {
        let (wanted, versions) = lost.into_iter().unzip();
        let jobs = jobs_behind(versions);
        let uses = jobs.values().flat_map(|job| job.plan.residents().map(|(.., used)| (used.id, job.id)));
        Self { wanted, last_uses: uses.collect(), jobs, attempt: None, memory: FxHashMap::default() }
    }

    /// Moves on to the next job if the last is done. Returns true once `attempt` has slices to cut, or false if no job
    /// is left. It is pending while a kernel compiles.
    pub fn advance(
        &mut self,
        device: &mut D,
        residents: &mut Residents<D>,
        memory_limit: u64,
    ) -> Poll<Result<bool>> {
        if let Some(mut done) = self.attempt.take_if(|attempt| attempt.is_complete()) {
            done.release(device);
            self.finish_job(device, residents);
        }
        let Some(job) = self.jobs.values().next().cloned() else { return Poll::Ready(Ok(false)) };
        if self.attempt.is_none() {
            if !are_compiled(device, &job.plan.programs)? {
                return Poll::Pending;
            }
            let plan = Arc::new(job.plan_for_replay());
            let claim = |device: &mut D, _, spec: &BufferSpec, used: &ResidentUse| {
                self.claim(device, &job, spec, used)
            };
            self.attempt = Some(Attempt::new(&plan, &plan.start, memory_limit, device, None, claim)?);
        }
        Poll::Ready(Ok(true))
    }

    fn claim(
        &mut self,
        device: &mut D,
        job: &LoggedJob,
        spec: &BufferSpec,
        used: &ResidentUse,
    ) -> Result<(D::Buffer, Needs)> {
        let (needs, (memory, held)) = match self.memory.entry(used.id) {
            Entry::Occupied(entry) => (Needs::Nothing, entry.into_mut()),
            Entry::Vacant(entry) => {
                (Needs::Filling, entry.insert((device.allocate(spec.bytes, spec.texture)?, None)))
            }
        };
        let input = job.inputs.iter().find(|(id, version)| *id == used.id && Some(version.id) != *held);
        let Some((_, version)) = input else { return Ok((memory.clone(), needs)) };
        let Origin::Host { bytes, .. } = version.origin() else {
            return Err(Error::internal("a logged job was run before one that it depends on"));
        };
        *held = Some(version.id);
        Ok((memory.clone(), Needs::Restore(bytes)))
    }

    fn finish_job(&mut self, device: &mut D, residents: &mut Residents<D>) {
        let Some((_, job)) = self.jobs.pop_first() else { return };
        for (_, spec, used) in job.plan.residents() {
            let Entry::Occupied(mut entry) = self.memory.entry(used.id) else { continue };
            if spec.is_written {
                entry.get_mut().1 = Some(job.id);
            }
            if self.last_uses[&used.id] == job.id {
                let unused = match entry.remove() {
                    (memory, Some(version)) => {
                        residents.adopt(used.id, version, memory, self.wanted.contains(&used.id))
                    }
                    (memory, None) => Some(memory),
                };
                unused.into_iter().for_each(|memory| device.recycle(memory));
            }
        }
    }
}
