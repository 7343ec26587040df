//! What a job says about itself.

use std::time::Duration;

/// How far a job has come.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The fraction of the work that the device has confirmed as done, from 0 to 1.
    pub fraction: f64,
    /// The time since the job was started or, once it has ended, the time that it took.
    pub elapsed: Duration,
    /// An estimate of the time left, from the job's recent rate. `None` until a rate has been measured.
    pub time_left: Option<Duration>,
    /// Whether the job has been asked to pause.
    pub paused: bool,
    /// Whether the job has ended: it succeeded, failed or was cancelled.
    pub ended: bool,
}

/// The clock that timed a job's slices, and so decided their sizes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// The GPU's own timestamps, checked against the wall clock.
    Timestamps,
    /// The wall clock, because timestamps were unavailable or disagreed with it.
    Wall,
}

impl Timing {
    /// The name in reports.
    pub fn name(self) -> &'static str {
        match self {
            Self::Timestamps => "timestamps",
            Self::Wall => "wall",
        }
    }
}

/// Statistics of a job so far, from [`Job::report`](crate::Job::report). A slice is one queue submission.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The device that runs the job, or ran it last, as an index into
    /// [`Engine::devices`](crate::Engine::devices).
    pub device: usize,
    /// The names of the kernels that were chosen for the job.
    pub kernels: Vec<String>,
    /// The clock that timed most of its compute slices.
    pub timing: Timing,
    /// The number of slices, transfers included. On the CPU, the number of pieces that the work was run in.
    pub slices: u64,
    /// The duration of each slice, in order. Only the last [`KEPT_SLICES`](Self::KEPT_SLICES) are kept.
    pub slice_times: Vec<Duration>,
    /// The duration of the longest slice, including those that are no longer in `slice_times`.
    pub longest_slice: Duration,
    /// The time from the submission of the first slice until the last one was confirmed as done.
    pub compute: Duration,
    /// The wall-clock time from the start of the job to its end.
    pub wall: Duration,
    /// The number of partial results that were delivered before the job ended.
    pub partials: u64,
    /// The time until the first partial result. `None` if the result came in one piece.
    pub first_partial: Option<Duration>,
    /// How many times the job rolled back and redid work, after a lost device or a slice that did not run
    /// completely.
    pub recoveries: u64,
    /// How many times a workgroup was suspended in a long loop, to be resumed by a later dispatch.
    pub suspensions: u64,
    /// The fraction of the work that was restored from a checkpoint.
    pub resumed_fraction: f64,
    /// The most device memory that the job used at once, staging buffers included.
    pub peak_device_bytes: u64,
}

impl Report {
    /// The most entries in [`slice_times`](Self::slice_times), which is about 13 minutes of slices.
    pub const KEPT_SLICES: usize = 1 << 16;

    /// A quantile of [`slice_times`](Self::slice_times), or zero if that is empty. `share` is from 0 to 1:
    /// 0.5 gives the median, and 1 gives [`longest_slice`](Self::longest_slice).
    pub fn slice_quantile(&self, share: f64) -> Duration {
        if share >= 1.0 {
            return self.longest_slice;
        }
        let mut sorted = self.slice_times.clone();
        sorted.sort_unstable();
        let rank = (share * sorted.len() as f64).ceil() as usize;
        sorted.get(rank.min(sorted.len()).saturating_sub(1)).copied().unwrap_or_default()
    }
}
