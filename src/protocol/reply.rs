//! What the server answers. A client ignores the fields and the events that it does not know.

use std::ops::Range;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Array, Device, Payload};
use crate::{Error, ErrorKind, Report, Result, Timing};

#[derive(Debug, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub(crate) enum Reply {
    Progress {
        fraction: f64,
        time_left_ms: Option<f64>,
    },
    Partial(Part),
    /// The last of a request's replies.
    Done(Box<Done>),
    /// The last of all.
    Closed {
        error: Failure,
    },
    #[serde(other)]
    Unknown,
}

/// Where the arrays of a partial result belong.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Part {
    /// The rows of a product, the queries of a search, or the elements of a buffer.
    pub range: [usize; 2],
    #[serde(skip_serializing_if = "Option::is_none")]
    pub columns: Option<[usize; 2]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<usize>,
    pub is_final: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fraction: Option<f64>,
}

impl Part {
    pub fn of(range: &Range<usize>) -> Self {
        Self { range: [range.start, range.end], is_final: true, ..Self::default() }
    }
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Done {
    pub error: Option<Failure>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub report: Option<Summary>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<Hello>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status: Option<serde_json::Value>,
}

impl Done {
    pub fn of(outcome: Result<()>) -> Self {
        Self { error: outcome.err().map(Failure::from), ..Self::default() }
    }

    pub fn outcome(&mut self) -> Result<()> {
        self.error.take().map_or(Ok(()), |failure| Err(failure.into_error()))
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Hello {
    pub version: u32,
    pub devices: Vec<Device>,
    pub limits: Limits,
}

/// What one client may have.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Limits {
    pub header_bytes: usize,
    pub memory_bytes: u64,
    pub handles: usize,
    pub jobs: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Failure {
    kind: String,
    message: String,
    hint: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    access: Option<crate::OutOfBoundsAccess>,
}

impl From<Error> for Failure {
    /// A message may quote much of what the client sent, and must still fit a header.
    fn from(error: Error) -> Self {
        let short = |text: &str| text.chars().take(8 << 10).collect();
        Self {
            kind: error.kind().name().into(),
            message: short(error.message()),
            hint: error.hint().map(short),
            access: error.out_of_bounds().map(|access| crate::OutOfBoundsAccess {
                array: short(&access.array),
                file: short(&access.file),
                ..*access
            }),
        }
    }
}

impl Failure {
    pub fn into_error(self) -> Error {
        let error = Error::new(ErrorKind::named(&self.kind), self.message);
        self.access.into_iter().fold(self.hint.into_iter().fold(error, Error::with_hint), Error::with_access)
    }
}

/// A job's report. The times of its slices are an array, as there may be millions.
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Summary {
    device: usize,
    kernels: Vec<String>,
    timing: String,
    slice_ms: usize,
    compute_ms: f64,
    /// A server of the first release sends neither of these, and the time of every slice.
    #[serde(default)]
    slices: u64,
    #[serde(default)]
    longest_slice_ms: f64,
    wall_ms: f64,
    recoveries: u64,
    #[serde(default)]
    suspensions: u64,
    peak_device_bytes: u64,
}

pub(crate) fn milliseconds(time: Duration) -> f64 {
    time.as_secs_f64() * 1e3
}

pub(crate) fn duration(milliseconds: f64) -> Result<Duration> {
    Duration::try_from_secs_f64(milliseconds / 1e3)
        .map_err(|_| Error::input(format!("{milliseconds} ms is not a valid duration")))
}

impl Summary {
    /// Adds the times to the end of `payload`.
    pub fn of(report: Report, payload: &mut Payload) -> Self {
        let Report { device, kernels, recoveries, suspensions, peak_device_bytes, .. } = report;
        Self {
            device,
            kernels,
            timing: report.timing.name().into(),
            slice_ms: payload.add("", report.slice_times.into_iter().map(milliseconds).collect::<Vec<_>>()),
            slices: report.slices,
            longest_slice_ms: milliseconds(report.longest_slice),
            compute_ms: milliseconds(report.compute),
            wall_ms: milliseconds(report.wall),
            recoveries,
            suspensions,
            peak_device_bytes,
        }
    }

    pub fn into_report(self, arrays: &[Array]) -> Result<Report> {
        let Self { device, kernels, recoveries, suspensions, peak_device_bytes, .. } = self;
        let slices = arrays.get(self.slice_ms).map(Array::values::<f64>).transpose()?.unwrap_or_default();
        Ok(Report {
            device,
            kernels,
            timing: if self.timing == Timing::Timestamps.name() { Timing::Timestamps } else { Timing::Wall },
            slices: self.slices.max(slices.len() as u64),
            longest_slice: duration(slices.iter().copied().fold(self.longest_slice_ms, f64::max))?,
            slice_times: slices.iter().copied().map(duration).collect::<Result<_>>()?,
            compute: duration(self.compute_ms)?,
            wall: duration(self.wall_ms)?,
            partials: 0,
            first_partial: None,
            recoveries,
            resumed_fraction: 0.0,
            suspensions,
            peak_device_bytes,
        })
    }
}
