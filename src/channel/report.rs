//! What a job says about itself.

use std::time::Duration;

/// How far a job has come.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Progress {
    /// The share of the work that is proved done, from 0 to 1.
    pub fraction: f64,
    /// The time since the job was started, or that it took.
    pub elapsed: Duration,
    /// The time left at the recent rate, once there is one.
    pub time_left: Option<Duration>,
    /// Whether it has been asked to pause.
    pub paused: bool,
    /// Whether it has ended, well or badly.
    pub ended: bool,
}

/// The clock by which a job's slices were sized.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Timing {
    /// The GPU's own timestamps, checked against the wall clock.
    Timestamps,
    /// The wall clock, as timestamps were missing or not believable.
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

/// What a job has done so far.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Report {
    /// The place among [`Engine::devices`](crate::Engine::devices) of the device that has it, or had it last.
    pub device: usize,
    /// The kernels in its plans.
    pub kernels: Vec<String>,
    /// The clock that timed most of its compute slices.
    pub timing: Timing,
    /// How many submissions carried its work, transfers included; on the CPU, how many turns it had.
    pub slices: u64,
    /// The time of each of those in order, but only of the last [`KEPT_SLICES`](Self::KEPT_SLICES).
    pub slice_times: Vec<Duration>,
    /// The longest of them all.
    pub longest_slice: Duration,
    /// From the first slice submitted to the last one proved.
    pub compute: Duration,
    /// From the start to the end.
    pub wall: Duration,
    /// The parts delivered before the end.
    pub partials: u64,
    /// When the first of them came. `None` if the result came in one piece.
    pub first_partial: Option<Duration>,
    /// How often it went back to a known state, after a lost device or a failed proof.
    pub recoveries: u64,
    /// How many times a workgroup was suspended in a long loop.
    pub suspensions: u64,
    /// The share of the work that came from a checkpoint.
    pub resumed_fraction: f64,
    /// The most memory that it held on the device, staging included.
    pub peak_device_bytes: u64,
}

impl Report {
    /// The most times that a report keeps, which is about 13 minutes of slices.
    pub const KEPT_SLICES: usize = 1 << 16;

    /// The time that `share` (0 to 1) of the kept slices took no longer than, or zero if there are none. For a share
    /// of 1 it is the longest of all the slices.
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
