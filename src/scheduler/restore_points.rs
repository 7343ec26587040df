//! The last state of a job that the host knows, and when to take the next snapshot.

use crate::plan::{BufferId, Plan, RestorePoint};

/// Snapshots take one part in this many of a job's time. With checkpoints they take half that, and the disk
/// gets the other half.
const SNAPSHOT_PACE: f64 = 20.0;
const LEAST_INTERVAL: f64 = 0.1;
/// A cautious speed for a readback, and for the copy of it on the host, and the time of the smallest.
const BYTES_A_SECOND: f64 = 1e9;
const LEAST_SNAPSHOT_SECONDS: f64 = 50e-6;

/// A cautious time for moving bytes between the host and the device, and for copying them on the host.
pub(super) fn transfer_seconds(bytes: u64) -> f64 {
    2.0 * bytes as f64 / BYTES_A_SECOND
}

/// The seconds of work that pay for a snapshot of so many bytes.
pub(super) fn snapshot_interval(bytes: u64) -> f64 {
    SNAPSHOT_PACE * (LEAST_SNAPSHOT_SECONDS + transfer_seconds(bytes))
}

pub(super) struct RestorePoints {
    pub last: RestorePoint,
    /// The buffers that a snapshot holds.
    pub buffers: Vec<BufferId>,
    /// When the last snapshot was taken. `None` before the job's first slice.
    since: Option<f64>,
    /// The device's time for the last snapshot, and the host's for each.
    pub device_cost: f64,
    host_cost: f64,
    /// The task and the offset up to which final readbacks have been handed over.
    pub delivered: (usize, u64),
}

impl RestorePoints {
    pub fn new(plan: &Plan) -> Self {
        let buffers = plan.snapshot_buffers();
        let cost =
            buffers.iter().map(|&buffer| plan.buffer(buffer).bytes as f64).sum::<f64>() / BYTES_A_SECOND;
        Self {
            last: plan.start.clone(),
            buffers,
            since: None,
            device_cost: cost,
            host_cost: cost,
            delivered: (0, 0),
        }
    }

    pub fn needs_snapshots(&self) -> bool {
        !self.buffers.is_empty()
    }

    /// `pool_bytes` is the size of the pool of frames, if a snapshot would hold that too.
    pub fn is_due(&mut self, plan: &Plan, pool_bytes: u64, now: f64) -> bool {
        let pace = if plan.sends_restore_points { 2.0 * SNAPSHOT_PACE } else { SNAPSHOT_PACE };
        now - *self.since.get_or_insert(now)
            >= LEAST_INTERVAL.max(pace * (self.device_cost + self.host_cost + transfer_seconds(pool_bytes)))
    }

    /// Returns the one before.
    pub fn commit(&mut self, point: RestorePoint, now: f64) -> RestorePoint {
        self.since = Some(now);
        std::mem::replace(&mut self.last, point)
    }
}
