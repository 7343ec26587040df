//! The types of procedure that each engine knows by their ids.

use std::sync::{Arc, Mutex, Weak};

use super::Procedure;
use crate::util::{list, lock};
use crate::{Engine, Error, Result};

type Registry = Mutex<Vec<Procedure>>;

/// An engine owns its registry, but the module that defines engines cannot name a procedure. So this finds the
/// registry, by the address of the engine's devices.
static REGISTRIES: Mutex<Vec<(usize, Weak<Registry>)>> = Mutex::new(Vec::new());

impl Engine {
    fn registry(&self) -> Arc<Registry> {
        let (mut all, devices) = (lock(&REGISTRIES), &self.core.devices);
        all.retain(|(_, registry)| registry.strong_count() > 0);
        let key = Arc::as_ptr(devices).addr();
        all.iter().filter(|(own, _)| *own == key).find_map(|(_, registry)| registry.upgrade()).unwrap_or_else(
            || {
                let registry = Arc::default();
                all.push((key, Arc::downgrade(&registry)));
                lock(&devices.kept_alive).push(Box::new(Arc::clone(&registry)));
                registry
            },
        )
    }

    /// Registers a procedure under its id, so that [`procedure`](Self::procedure) finds it on this engine and
    /// its clones. [`Procedure`] has an example.
    pub fn register(&self, procedure: Procedure) -> Result<()> {
        let registry = self.registry();
        let mut known = lock(&registry);
        if known.iter().any(|other| other.id == procedure.id) {
            return Err(Error::input(format!("a procedure `{}` is registered already", procedure.id)));
        }
        known.push(procedure);
        Ok(())
    }

    /// Looks up a procedure that was [registered](Self::register).
    pub fn procedure(&self, id: &str) -> Result<Procedure> {
        let registry = self.registry();
        let known = lock(&registry);
        known.iter().find(|procedure| procedure.id == id).cloned().ok_or_else(|| {
            Error::input(format!(
                "no procedure `{id}` is registered; there are {}",
                list(known.iter().map(Procedure::id))
            ))
        })
    }
}
