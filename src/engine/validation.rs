//! Jobs of our own that check a kernel on one device, while a caller's job is being planned.

use std::sync::{Arc, Weak};

use super::devices::{Devices, Processor};
use super::{Core, Engine};
use crate::Result;
use crate::plan::PlanContext;

/// An engine, and a device's place in it.
type EngineAndDevice = (Weak<Devices>, usize);

pub(super) fn allow(devices: &Arc<Devices>) {
    for (at, entry) in devices.entries.iter().enumerate() {
        if let Processor::Gpu { context, .. } = &entry.processor {
            context
                .validation
                .engine
                .get_or_init(|| Box::<EngineAndDevice>::new((Arc::downgrade(devices), at)));
        }
    }
}

impl PlanContext {
    /// Whether a kernel has passed its `check` on this device.
    pub fn validate_kernel(&self, name: &str, check: impl FnOnce(&Engine) -> Result<bool>) -> Result<bool> {
        let open = || {
            let (devices, at): &EngineAndDevice = self.validation.engine.get()?.downcast_ref()?;
            Some(Engine::on(Core::guest(devices.upgrade()?), Some(*at)))
        };
        self.validation.passes(name, || open().map_or(Ok(false), |engine| check(&engine)))
    }
}
