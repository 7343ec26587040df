//! Bars a server's client's kernel at its second loss, before a third would make the engine rest for everybody.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::flight::InFlight;
use crate::kernel::Program;
use crate::{Error, ErrorKind, Result};

/// A loss is held against a kernel for this many seconds. A bar lasts as long as the engine.
const MEMORY: f64 = 600.0;

/// Kernels go by the hashes of their texts.
#[derive(Default)]
pub(super) struct Bans {
    last_losses: HashMap<u128, f64>,
    barred: HashSet<u128>,
}

impl Bans {
    /// A flight was running at a loss. A kernel that shared it with other jobs may be innocent, and will run alone
    /// next.
    pub fn blame(&mut self, flight: &InFlight, now: f64) {
        self.last_losses.retain(|_, time| now - *time < MEMORY);
        let programs = flight.parts.iter().flat_map(|part| &part.contents.programs);
        for kernel in programs.filter_map(|program| program.on_probation).collect::<HashSet<_>>() {
            if self.last_losses.insert(kernel, now).is_some() && flight.parts.len() == 1 {
                self.barred.insert(kernel);
            }
        }
    }

    pub fn check<'p>(&self, programs: impl IntoIterator<Item = &'p Arc<Program>>) -> Result<()> {
        let is_barred =
            |program: &&Arc<Program>| program.on_probation.is_some_and(|own| self.barred.contains(&own));
        programs.into_iter().take_while(|_| !self.barred.is_empty()).find(is_barred).map_or(
            Ok(()),
            |program| {
                let message = format!(
                    "kernel {} is barred from this server, because the device was lost twice while it ran",
                    program.name
                );
                Err(Error::new(ErrorKind::Kernel, message)
                    .with_hint("`gpuslice check` names any loop that cannot be suspended"))
            },
        )
    }
}
