//! A plan's uploads, which are filled a little ahead of the slices that carry them.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};

use super::bindings::Bindings;
use super::device::Device;
use super::slice::Transfer;
use crate::Result;
use crate::channel::{JobChannel, JobRequest};
use crate::plan::{Plan, Region, SourceId, Task, Upload};
use crate::splitter::{Load, Splitter};

/// The least and the most staging memory in one chunk of a long transfer. Only large ones are worth several
/// threads, but they take long to allocate.
const CHUNK_BYTES: [u64; 2] = [4 << 20, 32 << 20];
const CHUNKS_IN_JOB: u64 = 16;
/// How many chunks' worth of staging a job may hold in each direction.
pub(super) const CHUNKS_AHEAD: u64 = 6;
const MAX_AHEAD: usize = 16;

/// For a plan that has `moved` so many bytes at its end. Chunks in both directions together take less than a fifth of
/// `memory_limit`.
pub(super) fn chunk_bytes(memory_limit: u64, moved: u64) -> u64 {
    1 << (moved / CHUNKS_IN_JOB).clamp(CHUNK_BYTES[0], CHUNK_BYTES[1]).min(memory_limit / 64).ilog2()
}

/// The part of a memory limit that all jobs' staging may take.
pub(super) fn staging_memory(memory_limit: u64) -> u64 {
    2 * CHUNKS_AHEAD * chunk_bytes(memory_limit, u64::MAX)
}

pub(super) struct Uploads<D: Device> {
    /// The uploads still to ask for: each one's source, how much of it has been asked for, and where it goes.
    wanted: VecDeque<(SourceId, u64, Region)>,
    /// The chunks that have been asked for and not yet taken, with their sizes.
    asked: VecDeque<(u64, Arc<Mutex<D::Staging>>)>,
    /// How many of those have been filled.
    pub filled: usize,
    pub chunk_bytes: u64,
    /// The staging memory that has been asked for, and whose slice has not been proved.
    pub held_bytes: u64,
}

impl<D: Device> Uploads<D> {
    pub fn new(chunk_bytes: u64) -> Self {
        Self { wanted: VecDeque::new(), asked: VecDeque::new(), filled: 0, chunk_bytes, held_bytes: 0 }
    }

    /// Sets out to fill the uploads among `tasks`, as far as the end of a round, after which the way is open.
    pub fn want<'a>(&mut self, tasks: impl Iterator<Item = &'a Task>) {
        let tasks = tasks.take_while(|task| !matches!(task, Task::Repeat(_)));
        self.wanted.extend(tasks.filter_map(|task| match *task {
            Task::Upload { source, to } if to.bytes > 0 => Some((source, 0, to)),
            _ => None,
        }));
    }

    /// Has the job's driver fill as much staging memory as the attempt may hold. A logged job has no driver, and its plan
    /// has kept the sources.
    pub fn ask(
        &mut self,
        device: &mut D,
        splitter: &Splitter,
        (attempt, plan, bindings): (u64, &Plan, &Bindings<D>),
        driver: Option<&JobChannel>,
    ) -> Result<()> {
        while let Some((source, offset, to)) = self.wanted.front_mut() {
            let (is_mapped, chunk) =
                (bindings.mapping(to.buffer).is_written, (to.bytes - *offset).min(self.chunk_bytes));
            let bytes =
                if is_mapped { chunk } else { chunk.min(Transfer::Upload.most(splitter, &Load::default())) };
            let held = if is_mapped { 0 } else { bytes };
            let full =
                self.held_bytes + held > CHUNKS_AHEAD * self.chunk_bytes || self.asked.len() >= MAX_AHEAD;
            if full && !splitter.is_off() {
                break;
            }
            let mut staging = if is_mapped {
                device.mapped_range(&bindings.span(to.part(*offset, bytes)))
            } else {
                device.staging(bytes)
            }?;
            if let (None, Some(fill)) = (driver, &plan.kept_sources[source.index()]) {
                fill(Upload {
                    offset: *offset as usize,
                    len: bytes as usize,
                    staging: &mut staging,
                    output: &[],
                });
                self.filled += 1;
            }
            let staging = Arc::new(Mutex::new(staging));
            self.asked.push_back((bytes, Arc::clone(&staging)));
            if let Some(driver) = driver {
                driver.send_request(JobRequest::Fill {
                    attempt,
                    source: *source,
                    offset: *offset,
                    bytes,
                    staging,
                });
            }
            self.held_bytes += held;
            *offset += bytes;
            if *offset == to.bytes {
                self.wanted.pop_front();
            }
        }
        Ok(())
    }

    /// Whether all that has been asked for has been filled.
    pub fn is_caught_up(&self) -> bool {
        self.filled == self.asked.len()
    }

    /// The size of the next chunk, if it has been filled.
    pub fn ready(&self) -> Option<u64> {
        self.asked.front().filter(|_| self.filled > 0).map(|(bytes, _)| *bytes)
    }

    /// The chunk that is ready.
    pub fn take(&mut self) -> Option<D::Staging> {
        self.filled -= 1;
        Arc::into_inner(self.asked.pop_front()?.1)?.into_inner().ok()
    }
}
