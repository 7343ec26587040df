//! Jobs of our own that check a kernel on one device, while a caller's job is being planned.

use std::sync::{Arc, Weak};

use super::fleet::Processor;
use super::{Core, Engine};
use crate::Result;
use crate::plan::Workshop;

/// An engine, and a device's place in it.
type Venue = (Weak<Core>, usize);

pub(super) fn allow(core: &Arc<Core>) {
    for (at, member) in core.fleet.members.iter().enumerate() {
        if let Processor::Gpu { workshop, .. } = &member.processor {
            workshop.vetting.venue.get_or_init(|| Box::<Venue>::new((Arc::downgrade(core), at)));
        }
    }
}

impl Workshop {
    /// Whether a kernel has passed its `check` on this device. None has, once the engine has closed.
    pub fn vet(&self, name: &str, check: impl FnOnce(&Engine) -> Result<bool>) -> Result<bool> {
        let engine = |(core, at): &Venue| Some(Engine::on(core.upgrade()?, Some(*at)));
        let open = || self.vetting.venue.get().and_then(|venue| engine(venue.downcast_ref()?));
        self.vetting.passes(name, || open().map_or(Ok(false), |engine| check(&engine)))
    }
}
