//! The last state of a job that the host knows, and when to take the next.

use std::collections::HashMap;
use std::sync::Arc;

use crate::plan::{Bytes, Cursor, Plan, RestorePoint, Task};

/// Snapshots take one part in this many of a job's time. With checkpoints they take half that, and the disk
/// gets the other half.
const SNAPSHOT_PACE: f64 = 20.0;
const LEAST_INTERVAL: f64 = 0.1;
/// A cautious speed for a readback, and for the copy of it on the host.
const BYTES_A_SECOND: f64 = 1e9;

pub(super) struct RestorePoints {
    pub last: RestorePoint,
    /// The buffers that a snapshot holds.
    pub state: Vec<usize>,
    /// Buffers as they come in, for a snapshot or for a backup.
    incoming: HashMap<usize, Vec<u8>>,
    /// When the last snapshot was taken. `None` before the job's first slice.
    since: Option<f64>,
    /// Whether a snapshot is on its way.
    pub taking: bool,
    /// The device's time for the last snapshot, and the host's for each.
    device_cost: f64,
    host_cost: f64,
    /// The task and the offset up to which final results have been handed over.
    pub delivered: (usize, u64),
}

impl RestorePoints {
    pub fn new(plan: &Plan) -> Self {
        let state = plan.state();
        let cost =
            state.iter().map(|&buffer| plan.buffers[buffer].bytes as f64).sum::<f64>() / BYTES_A_SECOND;
        let (last, incoming) = (plan.start.clone(), HashMap::new());
        Self {
            last,
            state,
            incoming,
            since: None,
            taking: false,
            device_cost: cost,
            host_cost: cost,
            delivered: (0, 0),
        }
    }

    pub fn needs_snapshots(&self) -> bool {
        !self.state.is_empty()
    }

    pub fn is_due(&mut self, plan: &Plan, now: f64) -> bool {
        let pace = if plan.checkpoints { 2.0 * SNAPSHOT_PACE } else { SNAPSHOT_PACE };
        now - *self.since.get_or_insert(now) >= LEAST_INTERVAL.max(pace * (self.device_cost + self.host_cost))
    }

    /// The readbacks of a snapshot.
    pub fn begin(&mut self, plan: &Plan) -> Vec<Task> {
        (self.taking, self.device_cost) = (true, 0.0);
        self.state.iter().map(|&buffer| Task::Save(plan.whole(buffer))).collect()
    }

    pub fn receive(&mut self, buffer: usize, whole_bytes: u64, data: &[u8]) {
        self.incoming
            .entry(buffer)
            .or_insert_with(|| Vec::with_capacity(whole_bytes as usize))
            .extend_from_slice(data);
    }

    pub fn charge(&mut self, seconds: f64) {
        self.device_cost += seconds;
    }

    /// All before `cursor` is proved, and any snapshot for it has come in.
    pub fn commit(&mut self, cursor: Cursor, now: f64) {
        let saved =
            self.state.clone().into_iter().filter_map(|buffer| Some((buffer, self.take(buffer)?))).collect();
        (self.last, self.taking, self.since) = (RestorePoint { cursor, saved }, false, Some(now));
    }

    pub fn take(&mut self, buffer: usize) -> Option<Bytes> {
        self.incoming.remove(&buffer).map(|bytes| Arc::new(bytes) as Bytes)
    }

    pub fn abandon(&mut self) {
        self.taking = false;
        self.incoming.clear();
    }
}
