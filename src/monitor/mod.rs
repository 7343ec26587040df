//! What a device is doing: its live load, and a timeline for whoever asks.

mod load;
mod trace;

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub use load::Load;
pub use trace::Trace;
pub(crate) use trace::{Activity, Recorder, Span};

use crate::util::lock;

/// The busy share looks back over about this many seconds.
const BUSY_MEMORY: f64 = 0.5;

/// One device's end of an engine's load and trace.
pub(crate) struct Monitor {
    device: usize,
    recorder: Arc<Recorder>,
    gauge: Mutex<Gauge>,
}

struct Gauge {
    load: Load,
    /// When `load.busy` was true, and the share of the device that has been at work since.
    since: Instant,
    level: f64,
}

impl Gauge {
    fn now(&self, now: Instant) -> Load {
        let keep = (-(now - self.since).as_secs_f64() / BUSY_MEMORY).exp();
        Load { busy: keep * self.load.busy + (1.0 - keep) * self.level, ..self.load }
    }
}

impl Monitor {
    /// `device` is its place among the engine's devices.
    pub fn new(
        device: usize,
        recorder: &Arc<Recorder>,
        memory_limit: Option<u64>,
        memory_budget: Option<u64>,
    ) -> Self {
        let load = Load { memory_limit, memory_budget, ..Load::default() };
        let gauge = Mutex::new(Gauge { load, since: Instant::now(), level: 0.0 });
        Self { device, recorder: Arc::clone(recorder), gauge }
    }

    pub fn load(&self) -> Load {
        lock(&self.gauge).now(Instant::now())
    }

    /// From now on, `level` of the device is at work. `update` sets what else has changed.
    pub fn publish(&self, level: f64, update: impl FnOnce(&mut Load)) {
        let mut gauge = lock(&self.gauge);
        let now = Instant::now();
        *gauge = Gauge { load: gauge.now(now), since: now, level };
        update(&mut gauge.load);
        gauge.load.peak_memory_used = gauge.load.peak_memory_used.max(gauge.load.memory_used);
    }

    /// Adds to the trace, if one is being recorded, something that has just ended after `length`.
    pub fn record(&self, length: Duration, span: impl FnOnce() -> Span) {
        self.recorder.record(self.device, length, span);
    }
}
