//! A procedure with a state of its own.

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Mutex};

use super::history::History;
use super::shadow::Shadow;
use super::{Call, Procedure, Role, SavedState};
use crate::data::Place;
use crate::ops::chain::buffers::StoreBytes;
use crate::ops::chain::{Recipe, Section};
use crate::plan::Resident;
use crate::util::{list, lock};
use crate::{Data, Engine, Error, Result, Value};

/// Where one state lives, and what the calls on it share.
pub(super) struct InstanceState {
    pub procedure: Arc<Procedure>,
    /// For each state and each constant. On the CPU there are none.
    pub state: Vec<Arc<Resident>>,
    pub constants: Vec<Arc<Resident>>,
    pub history: Mutex<History>,
    pub is_on_cpu: bool,
    /// Its handle, if a server has it.
    pub on_server: Option<Arc<Resident>>,
}

/// A [`Procedure`] with a state of its own, which stays on the device and survives its loss.
///
/// Its calls run in the order in which they were started. After one has failed or been cancelled, later ones
/// fail with [`ErrorKind::ContentsLost`](crate::ErrorKind::ContentsLost) until a state is
/// [restored](Self::restore).
///
/// ```
/// use gpuslice::{Engine, Procedure, SavedState};
///
/// let mut delay = Engine::new()?.instantiate(&Procedure::fir(&[0.0, 1.0], 1, 1)?)?;
/// delay.call().input("input", &[3.0_f32]).run()?;
/// let stored = delay.save()?.to_bytes();
/// delay.reset()?;
/// delay.restore(&SavedState::from_bytes(&stored)?)?;
/// let next: Vec<f32> = delay.call().input("input", &[0.0_f32]).run()?.take("output")?;
/// assert!((next[0] - 3.0).abs() < 1e-5);
/// # Ok::<(), gpuslice::Error>(())
/// ```
pub struct Instance {
    pub(super) engine: Engine,
    pub(super) shared: Arc<InstanceState>,
    pub(super) settings: Arc<Vec<(String, Value)>>,
    pub(super) shadow: Shadow,
}

fn registered(known: &[Box<dyn Any + Send>]) -> impl Iterator<Item = &Procedure> {
    known.iter().filter_map(|procedure| procedure.downcast_ref())
}

impl Engine {
    /// Makes a type known by its id, to this engine and its clones.
    pub fn register(&self, procedure: Procedure) -> Result<()> {
        let mut known = lock(self.procedures());
        if registered(&known).any(|other| other.id == procedure.id) {
            return Err(Error::input(format!("a procedure `{}` is registered already", procedure.id)));
        }
        known.push(Box::new(procedure));
        Ok(())
    }

    /// A type that has been registered.
    pub fn procedure(&self, id: &str) -> Result<Procedure> {
        let known = lock(self.procedures());
        registered(&known).find(|procedure| procedure.id == id).cloned().ok_or_else(|| {
            Error::input(format!(
                "no procedure `{id}` is registered; there are {}",
                list(registered(&known).map(Procedure::id))
            ))
        })
    }

    /// A new instance, whose calls have this engine's priority. Its kernels are checked and compiled here.
    pub fn instantiate(&self, procedure: &Procedure) -> Result<Instance> {
        let per_frame = procedure.ports(Role::Input).chain(procedure.ports(Role::Output));
        if let Some(port) = per_frame.into_iter().find(|port| port.model.bytes() == 0) {
            return Err(Error::input(format!(
                "`{}` must have at least one element a frame",
                port.model.name
            )));
        }
        let instance = |shared| Instance {
            engine: self.clone(),
            shared,
            settings: Arc::new(procedure.settings.clone()),
            shadow: Shadow::Unmade,
        };
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            let (state, constants) = Default::default();
            let (history, on_server) =
                (Mutex::new(History::new(Vec::new(), 0)), Some(procedure.instantiate_on(client)?));
            let procedure = Arc::new(procedure.clone());
            return Ok(instance(Arc::new(InstanceState {
                procedure,
                state,
                constants,
                history,
                is_on_cpu: false,
                on_server,
            })));
        }
        let constants = procedure
            .ports(Role::Constant)
            .filter_map(|port| port.start.clone())
            .filter(|_| self.gpu().is_ok());
        let constants = constants
            .map(|values| {
                self.upload(Data(Place::Shared(Arc::new(StoreBytes(values))))).map(|buffer| buffer.resident)
            })
            .collect::<Result<_>>()?;
        let state = procedure.ports(Role::State).filter_map(|port| port.start.clone()).collect();
        let shared =
            InstanceState::new(self, Arc::new(procedure.clone()), constants, History::new(state, 0))?;
        let mut instance = instance(shared);
        instance.call().prepare()?;
        Ok(instance)
    }
}

impl InstanceState {
    /// The buffers of the state are filled by the first call, which finds them empty as it would after a loss.
    fn new(
        engine: &Engine,
        procedure: Arc<Procedure>,
        constants: Vec<Arc<Resident>>,
        history: History,
    ) -> Result<Arc<Self>> {
        let arrays = history.snapshot.1.iter().filter(|_| engine.gpu().is_ok());
        let state = arrays
            .map(|values| Ok(engine.unfilled::<u8>(values.bytes().len())?.resident))
            .collect::<Result<_>>()?;
        Ok(Arc::new(Self {
            procedure,
            state,
            constants,
            history: Mutex::new(history),
            is_on_cpu: engine.gpu().is_err(),
            on_server: None,
        }))
    }
}

impl Instance {
    /// Its type.
    pub fn procedure(&self) -> &Procedure {
        &self.shared.procedure
    }

    /// Begins a call.
    pub fn call(&mut self) -> Call<'_> {
        Call::new(self)
    }

    /// Sets an override or a uniform's field for the calls that are started from now on. A name that no kernel has is
    /// refused here, and a value that does not fit by the next call.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        if self.settings.iter().all(|(other, _)| other != name) {
            let sections = vec![Section { stages: self.procedure().stages_of(1), rounds: 1, until: None }];
            Recipe { sections, settings: vec![(name.into(), value.clone())], ..Recipe::default() }
                .check_settings()?;
        }
        self.set_unchecked(name, value);
        Ok(())
    }

    pub(crate) fn set_unchecked(&mut self, name: &str, value: Value) {
        let settings = Arc::make_mut(&mut self.settings);
        settings.retain(|(other, _)| other != name);
        settings.push((name.into(), value));
    }

    /// The state, once the calls that have been started have ended. What has been [set](Self::set) is not a
    /// part of it.
    pub fn save(&mut self) -> Result<SavedState> {
        SavedState::from_bytes(&self.spawn_save()?.wait()?.take(super::call::SAVED)?)
    }

    pub(crate) fn spawn_save(&mut self) -> Result<crate::Job<crate::Outputs>> {
        self.call().save()
    }

    /// Switches to a saved state, from any instance of the type on any device. Calls that have been started
    /// finish on the old one.
    pub fn restore(&mut self, saved: &SavedState) -> Result<()> {
        self.switch(Some(saved))
    }

    /// Switches to the state that a new instance has.
    pub fn reset(&mut self) -> Result<()> {
        self.switch(None)
    }

    fn switch(&mut self, saved: Option<&SavedState>) -> Result<()> {
        #[cfg(feature = "server")]
        if let Some((client, instance)) = self.engine.client().zip(self.shared.on_server.as_ref()) {
            return super::remote::restore(client, instance, saved);
        }
        let InstanceState { procedure, constants, .. } = &*self.shared;
        let (state, frames) = match saved {
            Some(saved) => (saved.arrays_for(procedure)?, saved.frames),
            None => (procedure.ports(Role::State).filter_map(|port| port.start.clone()).collect(), 0),
        };
        self.shared = InstanceState::new(
            &self.engine,
            Arc::clone(procedure),
            constants.clone(),
            History::new(state, frames),
        )?;
        Ok(())
    }

    #[cfg(feature = "server")]
    pub(crate) fn settings_mut(&mut self) -> &mut Arc<Vec<(String, Value)>> {
        &mut self.settings
    }

    #[cfg(any(feature = "stream", feature = "server"))]
    pub(crate) fn engine_mut(&mut self) -> &mut Engine {
        &mut self.engine
    }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.procedure().id).finish()
    }
}
