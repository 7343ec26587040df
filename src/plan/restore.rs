//! A place in a plan, and a state there that the host knows.

use std::ops::Range;

use super::BufferId;
use crate::splitter::Sweep;
use crate::util::Bytes;

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    pub task: usize,
    /// The rounds that the enclosing repeat has finished.
    pub round: u64,
    /// The bytes of a transfer that are behind it.
    pub offset: u64,
    pub sweep: Sweep,
    /// The grid that was read for a stage which has its grid in a buffer.
    pub grid: Option<[u32; 3]>,
    /// The weight of all that is behind it.
    pub done: f64,
    /// The repeats behind it that a test has stopped: the task of each, and the rounds that it ran.
    pub stopped: Vec<(usize, u64)>,
    /// Set if the stage has workgroups behind the sweep that are suspended or have yet to start.
    pub unfinished: Option<Unfinished>,
}

/// Workgroups that must be resumed, by their places in the stage's order.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Unfinished {
    /// From the first unfinished one to the end of those that have been dispatched. These have a status in the pool.
    pub started: Range<u32>,
    /// How many of those are unfinished, and the place after the last such.
    pub count: u32,
    pub last: u32,
    /// The end of the workgroups that the sweep has passed.
    pub end: u32,
    pub steps: Range<u32>,
    /// Whether their order is plain although the stage's is scattered, as they began in a dispatch of the whole stage.
    pub is_plain: bool,
    /// The slices that have resumed them, and whether the last finished none.
    pub slices: u64,
    pub is_stuck: bool,
}

impl Cursor {
    pub fn go_to(&mut self, task: usize, round: u64) {
        *self = Self {
            task,
            round,
            done: self.done,
            stopped: std::mem::take(&mut self.stopped),
            ..Self::default()
        };
    }
}

/// A place in a plan, with all that is needed to go on from there.
#[derive(Clone, Default)]
pub(crate) struct RestorePoint {
    pub cursor: Cursor,
    /// The snapshots of the buffers that stages change in place.
    pub saved: Vec<(BufferId, Bytes)>,
}

impl RestorePoint {
    pub fn saved(&self, buffer: BufferId) -> Option<&Bytes> {
        self.saved.iter().find(|(own, _)| *own == buffer).map(|(_, bytes)| bytes)
    }
}
