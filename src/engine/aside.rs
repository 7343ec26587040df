//! Jobs of our own that check a kernel on one device, while a caller's job is being planned.

use std::sync::{Arc, Weak};

use super::fleet::{Fleet, Processor};
use super::{Core, Engine};
use crate::Result;
use crate::plan::Workshop;

/// An engine, and a device's place in it.
type Venue = (Weak<Fleet>, usize);

pub(super) fn allow(fleet: &Arc<Fleet>) {
    for (at, member) in fleet.members.iter().enumerate() {
        if let Processor::Gpu { workshop, .. } = &member.processor {
            workshop.vetting.venue.get_or_init(|| Box::<Venue>::new((Arc::downgrade(fleet), at)));
        }
    }
}

impl Workshop {
    /// Whether a kernel has passed its `check` on this device.
    pub fn vet(&self, name: &str, check: impl FnOnce(&Engine) -> Result<bool>) -> Result<bool> {
        let engine = |(fleet, at): &Venue| Some(Engine::on(Core::guest(fleet.upgrade()?), Some(*at)));
        let open = || self.vetting.venue.get().and_then(|venue| engine(venue.downcast_ref()?));
        self.vetting.passes(name, || open().map_or(Ok(false), |engine| check(&engine)))
    }
}
