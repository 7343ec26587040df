use std::time::Duration;

/// What one device of an engine is doing. It counts that engine's work only.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// The share of about the last half second in which it had work, from 0 to 1.
    pub busy: f64,
    /// The jobs that are taking turns on it.
    pub running: usize,
    /// The jobs that are waiting for a place, for memory or for an earlier job, or are paused.
    pub queued: usize,
    /// The workgroups that have been submitted and not yet proved.
    pub workgroups: u64,
    /// Their invocations.
    pub invocations: u64,
    /// How long a new job would wait before its first slice runs.
    pub expected_wait: Duration,
    /// The bytes of buffers and staging memory in use.
    pub memory_used: u64,
    /// The most that `memory_used` has been.
    pub peak_memory_used: u64,
    /// The most that the engine will use. The CPU has no limit.
    pub memory_limit: Option<u64>,
    /// What the driver offered this process when the device was opened, where it tells.
    pub memory_budget: Option<u64>,
}
