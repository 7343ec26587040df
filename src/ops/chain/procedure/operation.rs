//! A call as a job: a chain on the buffers of an instance's state.

use std::sync::{Arc, Mutex};

use super::definition::{Port, Procedure, Role, Values};
use super::saved::SavedState;
use crate::channel::Delivery;
use crate::cpu::Cores;
use crate::engine::{RunsOn, Workload};
use crate::job::{Description, Operation, PlanContext, Results};
use crate::ops::chain::buffers::Start;
use crate::ops::chain::definition::{Definition, Section};
use crate::ops::chain::operation::ChainOperation;
use crate::ops::chain::outputs::ChainOutput;
use crate::plan::{PlanBuilder, Resident};
use crate::util::{hash, lock};
use crate::{Error, Outputs, Result, Stage, Value};

/// The name of the output that holds a saved state.
pub(super) const SAVED: &str = "state";

/// Where an instance keeps its arrays.
#[derive(Clone)]
pub(super) enum State {
    Device {
        state: Vec<Arc<Resident>>,
        constants: Vec<Arc<Resident>>,
    },
    /// For an engine that has only the CPU.
    Host(Arc<Mutex<Vec<Values>>>),
    /// The instance's handle there.
    #[cfg(feature = "server")]
    Server(Arc<Resident>),
}

/// All that a call's effect depends on.
pub(super) struct Arguments {
    pub procedure: Arc<Procedure>,
    pub state: State,
    /// The frames of all earlier calls, and of this one.
    pub start: u64,
    pub frames: usize,
    pub inputs: Vec<Values>,
    pub settings: Arc<Vec<(String, Value)>>,
    /// In place of the procedure's own.
    pub stages: Option<Vec<Stage>>,
    /// Whether it runs nothing, and only returns the state.
    pub saves: bool,
    /// Whether the calling thread does nothing but wait for it.
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub is_awaited: bool,
}

pub(super) type CallOutput = ChainOutput<()>;

pub(super) struct CallOperation {
    pub arguments: Arguments,
    pub chain: ChainOperation<'static>,
}

pub(super) fn saved(bytes: Vec<u8>) -> Outputs {
    Outputs { buffers: vec![(SAVED.into(), "u8", Box::new(bytes))], stopped_after: None }
}

impl Arguments {
    /// The buffers come in the order of inputs, outputs, state and constants.
    fn chain(&self) -> Definition<'static> {
        let Self { procedure, frames, .. } = self;
        let on_host = |values: &Values| Start::Host(Arc::new(Arc::clone(values)));
        let buffer = |role, (at, Port { model, start, .. }): (usize, &Port)| {
            let (len, start, is_returned) = match (role, &self.state) {
                (Role::Input, _) => (model.len * frames, on_host(&self.inputs[at]), false),
                (Role::Output, _) => (model.len.saturating_mul(*frames), Start::Zeros, true),
                (Role::State, State::Device { state, .. }) => {
                    (model.len, Start::Device(Arc::clone(&state[at])), self.saves)
                }
                (Role::State, State::Host(state)) => (model.len, on_host(&lock(state)[at]), true),
                (_, State::Device { constants, .. }) => {
                    (model.len, Start::Device(Arc::clone(&constants[at])), false)
                }
                _ => (model.len, start.as_ref().map_or(Start::Zeros, on_host), false),
            };
            model.resized(len, start, is_returned)
        };
        let roles = [Role::Input, Role::Output, Role::State, Role::Constant].into_iter();
        let buffers = roles
            .flat_map(|role| procedure.ports(role).enumerate().map(move |port| buffer(role, port)))
            .collect();
        let mut chain =
            Definition { buffers, name: Some(procedure.id.clone()), is_call: true, ..Definition::default() };
        match self.state {
            #[cfg(feature = "server")]
            State::Server(_) => return chain,
            _ if *frames == 0 => return Definition { twin: Some(Box::new(|_| Ok(()))), ..chain },
            _ => {}
        }
        let stages = self.stages.clone().unwrap_or_else(|| procedure.stages_of(*frames));
        (chain.sections, chain.settings) =
            (vec![Section { stages, rounds: 1, until: None }], self.settings.to_vec());
        let start = self.start;
        chain.offer("call.frames", *frames);
        chain.offer("call.start", start as u32);
        chain.twin = procedure
            .twin
            .clone()
            .map(|twin| Box::new(move |arrays: &mut crate::Twin| twin(arrays, start)) as _);
        chain
    }

    pub fn into_job(self) -> (CallOperation, CallOutput) {
        let chain = ChainOperation::new(self.chain());
        let mut output = ChainOutput::new(Arc::clone(&chain.definition.stopped_after), |_| None);
        let (procedure, start) = (Arc::clone(&self.procedure), self.start);
        if self.saves && matches!(self.state, State::Device { .. }) {
            output.convert = Some(Box::new(move |mut outputs: Outputs| {
                let state = outputs
                    .buffers
                    .drain(procedure.ports(Role::Output).count()..)
                    .map(|(.., store)| Arc::from(store));
                saved(SavedState::new(&procedure, start, &state.collect::<Vec<_>>()).to_bytes())
            }));
        }
        (CallOperation { arguments: self, chain }, output)
    }
}

impl CallOperation {
    /// Runs the call here and now, if its state is on the host.
    pub fn run_on_host(&mut self, results: &mut Results<CallOutput>) -> Result<()> {
        let Arguments { procedure, state: State::Host(state), start, saves, .. } = &self.arguments else {
            return Ok(());
        };
        self.chain.run_twin(results)?;
        let first = procedure.ports(Role::Input).chain(procedure.ports(Role::Output)).count();
        let new: Vec<_> =
            results.output.stores[first..].iter_mut().filter_map(Option::take).map(Arc::from).collect();
        if *saves {
            let bytes = SavedState::new(procedure, *start, &new).to_bytes();
            results.output.convert = Some(Box::new(move |_| saved(bytes)));
        }
        *lock(state) = new;
        Ok(())
    }
}

impl Operation<'static, CallOutput> for CallOperation {
    /// An instance stays where its state is: on the first GPU, or without one, on the CPU.
    fn describe(&self) -> Description {
        let Arguments { procedure, state, frames, .. } = &self.arguments;
        let runs_on = match (state, &procedure.twin) {
            (State::Host(_), Some(_)) => RunsOn::AnyDevice,
            (State::Host(_), None) => RunsOn::AnyGpu,
            _ => RunsOn::BufferDevice,
        };
        Description::new(
            procedure.id.clone(),
            None,
            Workload { class: hash(&procedure.id), work: Some(*frames as f64), bytes: 0.0, runs_on },
        )
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'static>,
        results: &mut Results<CallOutput>,
    ) -> Result<()> {
        let start = plan.here();
        self.chain.plan(context, plan, results)?;
        let Arguments { procedure, state: State::Device { state, constants }, frames, .. } = &self.arguments
        else {
            return Ok(());
        };
        for (Port { model, .. }, constant) in procedure.ports(Role::Constant).zip(constants) {
            let buffer = plan.resident(constant).buffer;
            if plan.writes_since(start, buffer) {
                return Err(Error::input(format!(
                    "`{}` is a constant, but a stage can write it",
                    model.name
                )));
            }
        }
        state.iter().for_each(|state| plan.resident_use(state).is_state = *frames > 0);
        Ok(())
    }

    fn receive(&mut self, delivery: Delivery, bytes: &[u8], results: &mut Results<CallOutput>) -> Result<()> {
        self.chain.receive(delivery, bytes, results)
    }

    fn on_cpu(&mut self, _: &Cores, results: &mut Results<CallOutput>) -> Result<()> {
        self.run_on_host(results)
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<CallOutput>> {
        Some(self)
    }
}
