use std::time::Duration;

/// How busy one device is, from [`Engine::load`](crate::Engine::load). Only that engine's work is counted.
#[derive(Clone, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Load {
    /// The fraction of about the last half second in which the device had work, from 0 to 1.
    pub busy: f64,
    /// The number of jobs that are sharing the device now.
    pub running: usize,
    /// The number of jobs that are paused, or are waiting for memory, for an earlier job, or because too many
    /// are running.
    pub queued: usize,
    /// The number of workgroups that have been submitted and not yet confirmed as done.
    pub workgroups: u64,
    /// The number of invocations in those workgroups.
    pub invocations: u64,
    /// How long a new job would wait before its first slice runs.
    pub expected_wait: Duration,
    /// The bytes of buffers and staging memory in use.
    pub memory_used: u64,
    /// The most that `memory_used` has been.
    pub peak_memory_used: u64,
    /// The most bytes that the engine will use. `None` for the CPU, which has no limit.
    pub memory_limit: Option<u64>,
    /// The bytes that the driver offered this process when the device was opened, if it reports that.
    pub memory_budget: Option<u64>,
}
