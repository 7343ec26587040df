//! A procedure with a state of its own.

use std::fmt;
use std::sync::{Arc, Mutex};

use super::definition::{Role, Values};
use super::operation::{Arguments, SAVED, State};
use super::{Procedure, SavedState};
use crate::channel::Event;
use crate::data::Place;
use crate::ops::chain::buffers::{Start, StoreBytes};
use crate::ops::chain::definition::{Definition, Section};
use crate::plan::Resident;
use crate::{Data, Engine, Error, Job, Outputs, Result, Value};

/// A [`Procedure`] with its own state, which stays on the device and survives a lost device.
///
/// Calls run in the order in which they were started. After a call has failed or been cancelled, later ones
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
    pub(super) procedure: Arc<Procedure>,
    pub(super) state: State,
    /// The frames of the calls that have been started.
    pub(super) frames: u64,
    settings: Arc<Vec<(String, Value)>>,
}

impl Engine {
    /// Creates an instance of a procedure, and checks and compiles its kernels. Its calls have this engine's
    /// priority. [`Procedure`] and [`Instance`] have examples.
    pub fn instantiate(&self, procedure: &Procedure) -> Result<Instance> {
        let per_frame = procedure.ports(Role::Input).chain(procedure.ports(Role::Output));
        if let Some(port) = per_frame.into_iter().find(|port| port.model.bytes() == 0) {
            return Err(Error::input(format!(
                "`{}` must have at least one element a frame",
                port.model.name
            )));
        }
        let instance = |state| Instance {
            engine: self.clone(),
            procedure: Arc::new(procedure.clone()),
            state,
            frames: 0,
            settings: Arc::new(procedure.settings.clone()),
        };
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            return Ok(instance(State::Server(procedure.instantiate_on(client)?)));
        }
        let upload =
            |values| self.durable_buffers(true).upload(Data(Place::Shared(Arc::new(StoreBytes(values)))));
        let constants = procedure.starts(Role::Constant).into_iter().filter(|_| self.gpu().is_ok());
        let constants = constants.map(|values| Ok(upload(values)?.resident)).collect::<Result<_>>()?;
        let instance = instance(self.new_state(procedure.starts(Role::State), constants)?);
        let (operation, output) = instance.blank_call(1)?.into_job();
        self.prepare(operation, output).map(|()| instance)
    }

    /// The arrays are uploaded by the first call, which finds their buffers empty as it would after a loss.
    fn new_state(&self, arrays: Vec<Values>, constants: Vec<Arc<Resident>>) -> Result<State> {
        let Ok((_, inbox)) = self.gpu() else { return Ok(State::Host(Arc::new(Mutex::new(arrays)))) };
        let define = |values: Values| {
            let own = self.durable_buffers(true).unfilled::<u8>(values.bytes().len())?.resident;
            inbox.send(definition(&own, values));
            Ok(own)
        };
        Ok(State::Device { state: arrays.into_iter().map(define).collect::<Result<_>>()?, constants })
    }
}

impl Instance {
    /// The procedure that this is an instance of.
    pub fn procedure(&self) -> &Procedure {
        &self.procedure
    }

    pub(super) fn arguments(&self, inputs: Vec<Values>, frames: usize) -> Arguments {
        let (procedure, state, settings) =
            (Arc::clone(&self.procedure), self.state.clone(), Arc::clone(&self.settings));
        Arguments {
            procedure,
            state,
            start: self.frames,
            frames,
            inputs,
            settings,
            stages: None,
            saves: false,
            is_awaited: false,
        }
    }

    /// A call whose inputs are zeros.
    fn blank_call(&self, frames: usize) -> Result<Arguments> {
        let ports = self.procedure.ports(Role::Input);
        let zeros = ports.map(|port| {
            port.model.resized(port.model.len * frames, Start::Zeros, true).store().map(Arc::from)
        });
        Ok(self.arguments(zeros.collect::<Result<_>>()?, frames))
    }

    /// A call on the host is computed before this returns, so that calls keep their order.
    pub(super) fn spawn_call(&self, arguments: Arguments) -> Result<Job<Outputs>> {
        self.engine
            .spawn_after(arguments.into_job(), None, |operation, results| operation.run_on_host(results))
    }

    /// Sets an override or a field of a uniform, for the calls that are started from now on.
    ///
    /// A name that no kernel declares is an error here. A value that does not fit its type is an error in the
    /// next call.
    pub fn set(&mut self, name: &str, value: impl Into<Value>) -> Result<()> {
        let value = value.into();
        if self.settings.iter().all(|(other, _)| other != name) {
            let sections = vec![Section { stages: self.procedure().stages_of(1), rounds: 1, until: None }];
            Definition { sections, settings: vec![(name.into(), value.clone())], ..Definition::default() }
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

    /// Waits for the calls that have been started, and returns a copy of the state. Values that were
    /// [set](Self::set) are not included.
    pub fn save(&mut self) -> Result<SavedState> {
        SavedState::from_bytes(&self.spawn_save()?.wait()?.take(SAVED)?)
    }

    /// The job's one output is the saved state.
    pub(crate) fn spawn_save(&mut self) -> Result<Job<Outputs>> {
        self.spawn_call(Arguments { saves: true, ..self.blank_call(0)? })
    }

    /// Replaces the state with one that was saved from any instance of the same procedure, on any device.
    /// Calls that have already been started finish with the old state.
    pub fn restore(&mut self, saved: &SavedState) -> Result<()> {
        self.switch(Some(saved))
    }

    /// Replaces the state with the initial one, as in a new instance.
    pub fn reset(&mut self) -> Result<()> {
        self.switch(None)
    }

    fn switch(&mut self, saved: Option<&SavedState>) -> Result<()> {
        let constants = match &self.state {
            #[cfg(feature = "server")]
            State::Server(instance) => return super::remote::restore(&self.engine, instance, saved),
            State::Device { constants, .. } => constants.clone(),
            State::Host(_) => Vec::new(),
        };
        let (arrays, frames) = match saved {
            Some(saved) => (saved.arrays_for(&self.procedure)?, saved.frames),
            None => (self.procedure.starts(Role::State), 0),
        };
        match (&self.state, self.engine.gpu()) {
            // No call is using the buffers, so they can stay, with the bind groups and the memory that a stream's trial call has made.
            (State::Device { state, .. }, Ok((_, inbox)))
                if state.iter().all(|own| Arc::strong_count(own) == 1) =>
            {
                state.iter().zip(arrays).for_each(|(own, values)| inbox.send(definition(own, values)));
            }
            _ => self.state = self.engine.new_state(arrays, constants)?,
        }
        self.frames = frames;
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

fn definition(buffer: &Resident, values: Values) -> Event {
    Event::Define { resident: buffer.id, bytes: buffer.bytes, contents: Arc::new(StoreBytes(values)) }
}

impl fmt::Debug for Instance {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Instance").field(&self.procedure().id).finish()
    }
}
