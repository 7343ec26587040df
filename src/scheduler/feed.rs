//! A job's uploads, filled by its operation a little ahead of the slices that carry them.

use std::collections::VecDeque;

use super::Device;
use super::slice::Transfer;
use crate::Result;
use crate::channel::{JobChannel, JobRequest, Staging};
use crate::plan::Task;
use crate::splitter::{Load, Splitter};

/// The least and the most staging memory in one chunk of a long transfer. Only large ones are worth several
/// threads, but they take long to allocate.
const CHUNK_BYTES: [u64; 2] = [4 << 20, 32 << 20];
const CHUNKS_IN_JOB: u64 = 16;
/// How many chunks' worth of staging a job may hold in each direction.
pub(super) const CHUNKS_AHEAD: u64 = 6;
const MAX_AHEAD: usize = 16;

/// For a job that has `moved` so many bytes at its end.
fn chunk_bytes(memory_limit: u64, moved: u64) -> u64 {
    1 << (moved / CHUNKS_IN_JOB).clamp(CHUNK_BYTES[0], CHUNK_BYTES[1]).min(memory_limit / 64).ilog2()
}

/// The part of a memory limit that all jobs' staging may take.
pub(super) fn staging_memory(memory_limit: u64) -> u64 {
    2 * CHUNKS_AHEAD * chunk_bytes(memory_limit, u64::MAX)
}

pub(super) struct Feed {
    /// The uploads still to ask for: each one's source, and the range of it.
    wanted: VecDeque<(usize, u64, u64)>,
    /// The sizes of the chunks asked for and not yet taken. The first `filled.len()` have come back.
    asked: VecDeque<u64>,
    filled: VecDeque<Box<dyn Staging>>,
    /// Chunks asked for before a recovery, which are void when they come back.
    stale: usize,
    pub chunk_bytes: u64,
    /// The staging memory asked for and not yet retired.
    pub held_bytes: u64,
}

impl Feed {
    /// Chunks in both directions together take less than a fifth of `memory_limit`.
    pub fn new(memory_limit: u64, moved: u64) -> Self {
        let chunk_bytes = chunk_bytes(memory_limit, moved);
        let (wanted, asked, filled) = Default::default();
        Self { wanted, asked, filled, stale: 0, chunk_bytes, held_bytes: 0 }
    }

    /// Sets out to fill the uploads among `tasks`, as far as the end of a round, after which the way is open.
    pub fn want<'a>(&mut self, tasks: impl Iterator<Item = &'a Task>) {
        let tasks = tasks.take_while(|task| !matches!(task, Task::Repeat(_)));
        self.wanted.extend(tasks.filter_map(|task| match *task {
            Task::Upload { source, to } if to.bytes > 0 => Some((source, 0, to.bytes)),
            _ => None,
        }));
    }

    pub fn abandon(&mut self) {
        self.stale += self.asked.len() - self.filled.len();
        (self.wanted, self.asked, self.filled, self.held_bytes) = Default::default();
    }

    /// Lends the operation as much staging as the job may hold.
    pub fn ask(&mut self, device: &mut impl Device, splitter: &Splitter, channel: &JobChannel) -> Result<()> {
        while let Some((source, offset, end)) = self.wanted.front_mut() {
            let bytes =
                (*end - *offset).min(self.chunk_bytes).min(Transfer::Upload.most(splitter, &Load::default()));
            let full =
                self.held_bytes + bytes > CHUNKS_AHEAD * self.chunk_bytes || self.asked.len() >= MAX_AHEAD;
            if full && !splitter.is_off() {
                break;
            }
            channel.send_request(JobRequest::Fill {
                source: *source,
                offset: *offset,
                bytes,
                staging: device.staging(bytes)?,
            });
            self.asked.push_back(bytes);
            self.held_bytes += bytes;
            *offset += bytes;
            if offset == end {
                self.wanted.pop_front();
            }
        }
        Ok(())
    }

    pub fn receive(&mut self, staging: Box<dyn Staging>) {
        match self.stale.checked_sub(1) {
            Some(stale) => self.stale = stale,
            None => self.filled.push_back(staging),
        }
    }

    /// Whether the operation has filled all that it was asked for.
    pub fn is_caught_up(&self) -> bool {
        self.filled.len() == self.asked.len()
    }

    /// The size of the next chunk, if it has been filled.
    pub fn ready(&self) -> Option<u64> {
        self.filled.front().and(self.asked.front().copied())
    }

    pub fn take(&mut self) -> Option<Box<dyn Staging>> {
        self.asked.pop_front();
        self.filled.pop_front()
    }
}
