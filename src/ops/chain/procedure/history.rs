//! What brings an instance's state back after a loss: a snapshot, and the calls made since.

use std::collections::VecDeque;
use std::sync::Arc;

use super::Values;
use crate::util::{hash, unique_id};
use crate::{Stage, Value};

/// A snapshot is taken once the calls since the last have moved this many times its size, each counted as at
/// least `CALL_BYTES`.
const SNAPSHOT_PACE: u64 = 4;
const CALL_BYTES: u64 = 4 << 10;
/// Bounds the time of a replay.
const MAX_CALLS: u64 = 1024;

/// All that a call's effect depends on, but for the state.
pub(super) struct Entry {
    /// The calls before it, and their frames.
    pub number: u64,
    pub start: u64,
    pub frames: usize,
    pub inputs: Vec<Values>,
    pub settings: Arc<Vec<(String, Value)>>,
    /// In place of the procedure's own.
    pub stages: Option<Vec<Stage>>,
}

pub(super) struct History {
    /// The state after so many calls.
    pub snapshot: (u64, Vec<Values>),
    since: VecDeque<Arc<Entry>>,
    /// The first call that failed. None from there on is kept, as no state follows from it.
    broken_at: u64,
    /// The calls that have been started, and their frames.
    pub calls: u64,
    pub frames: u64,
    /// The calls and the bytes since one last set out to take a snapshot.
    unsaved: (u64, u64),
}

fn bytes(arrays: &[Values]) -> u64 {
    arrays.iter().map(|values| values.bytes().len() as u64).sum()
}

impl History {
    pub fn new(state: Vec<Values>, frames: u64) -> Self {
        // Instances that start together would otherwise all take their snapshots in the same block.
        let head_start = hash(unique_id()) % MAX_CALLS;
        let unsaved = (head_start, (SNAPSHOT_PACE * bytes(&state)) / MAX_CALLS * head_start);
        Self { snapshot: (0, state), since: VecDeque::new(), broken_at: u64::MAX, calls: 0, frames, unsaved }
    }

    /// Whether the next call should bring the state back.
    pub fn is_snapshot_due(&self, entry: &Entry) -> bool {
        self.is_due_after(1, CALL_BYTES + bytes(&entry.inputs))
    }

    fn is_due_after(&self, calls: u64, moved: u64) -> bool {
        self.unsaved.0 + calls >= MAX_CALLS
            || self.unsaved.1 + moved >= SNAPSHOT_PACE * bytes(&self.snapshot.1)
    }

    /// Says whether a snapshot is due now, and if so takes it as begun.
    pub fn take_turn(&mut self) -> bool {
        self.is_due_after(0, 0).then(|| self.unsaved = (0, 0)).is_some()
    }

    /// Whether snapshots beside the calls have fallen so far behind that a call must take one.
    pub fn is_overdue(&self) -> bool {
        (self.since.len() as u64 + 1).is_multiple_of(2 * MAX_CALLS)
    }

    /// A call has been started. One that only saves keeps the instance's place among the others' snapshots.
    pub fn add(&mut self, entry: &Arc<Entry>, takes_snapshot: bool) {
        (self.calls, self.frames) = (self.calls + 1, self.frames + entry.frames as u64);
        let (calls, moved) = self.unsaved;
        self.unsaved = match takes_snapshot && entry.frames > 0 {
            true => (0, 0),
            false => (calls + 1, moved + CALL_BYTES + bytes(&entry.inputs)),
        };
        self.since.extend((entry.number < self.broken_at).then(|| Arc::clone(entry)));
    }

    pub fn break_at(&mut self, number: u64) {
        self.broken_at = self.broken_at.min(number);
        self.since.retain(|entry| entry.number < number);
    }

    /// Takes in the state after so many calls, and returns the one that is of no more use. Calls end on several
    /// threads, so it may be old news.
    pub fn save(&mut self, calls: u64, state: Vec<Values>) -> Vec<Values> {
        if calls <= self.snapshot.0 {
            return state;
        }
        self.since.retain(|entry| entry.number >= calls);
        std::mem::replace(&mut self.snapshot, (calls, state)).1
    }

    /// The calls that lead from the snapshot to the one with this number, unless one of them failed.
    pub fn before(&self, number: u64) -> Option<VecDeque<Arc<Entry>>> {
        (number <= self.broken_at)
            .then(|| self.since.iter().take_while(|entry| entry.number < number).cloned().collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_call_after_a_failed_one_is_kept_or_run_again() {
        let mut history = History::new(Vec::new(), 0);
        for number in 0..50 {
            let (inputs, settings) = Default::default();
            history.add(
                &Arc::new(Entry { number, start: number, frames: 1, inputs, settings, stages: None }),
                false,
            );
            if number >= 5 {
                history.break_at(number - 2);
            }
        }
        assert_eq!(history.since.len(), 3);
        assert_eq!([2, 4].map(|number| history.before(number).map(|calls| calls.len())), [Some(2), None]);
    }
}
