//! The JSON that `--report` writes.

use gpuslice::{DeviceInfo, Report, Timing};
use serde_json::{Value, json};

use crate::failure::Failure;
use crate::units::milliseconds;

/// A command that failed early has no device or no job, but its report has every field.
pub fn to_json(failure: Option<&Failure>, device: Option<&DeviceInfo>, job: Option<&Report>) -> Value {
    let quantile = |share| job.map_or(0.0, |job| milliseconds(job.slice_quantile(share)));
    json!({
        "ok": failure.is_none(),
        "error": failure.map(|failure| json!({"kind": failure.kind, "message": failure.message})),
        "device": device.map(|device| &device.name),
        "backend": device.map(|device| device.backend.name()),
        "kernels": job.map_or(&[][..], |job| &job.kernels),
        "timing": job.map_or(Timing::Wall, |job| job.timing).name(),
        "slices": job.map_or(0, |job| job.slices),
        "slice_ms": {"p50": quantile(0.5), "p99": quantile(0.99), "max": quantile(1.0)},
        "compute_ms": job.map_or(0.0, |job| milliseconds(job.compute)),
        "wall_ms": job.map_or(0.0, |job| milliseconds(job.wall)),
        "partials": job.map_or(0, |job| job.partials),
        "first_partial_ms": job.and_then(|job| job.first_partial).map(milliseconds),
        "recoveries": job.map_or(0, |job| job.recoveries),
        "resumed_fraction": job.map_or(0.0, |job| job.resumed_fraction),
        "suspensions": job.map_or(0, |job| job.suspensions),
        "peak_device_bytes": job.map_or(0, |job| job.peak_device_bytes),
    })
}
