//! One call of an instance, as a job.
//!
//! It runs as a chain on the state's buffers. If it finds those empty, it first writes the last snapshot and
//! runs the calls since that again, a plan for each, and drops their outputs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bytemuck::Pod;

use super::history::Entry;
use super::instance::InstanceState;
use super::{Instance, Port, Role, SavedState, Values};
use crate::channel::{Delivery, Staging};
use crate::cpu::Cores;
use crate::job::{Demand, Operation, Reach, Turn};
use crate::ops::chain::buffers::{Named, Start, StoreBytes};
use crate::ops::chain::operation::ChainOperation;
use crate::ops::chain::{Recipe, Section};
use crate::plan::{Plan, PlanContext, Task};
use crate::util::{hash, lock};
use crate::{Engine, Error, Job, Outputs, Result, Stage};

/// A call of an [`Instance`] that has not been started.
#[derive(Debug)]
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Call<'i> {
    instance: &'i mut Instance,
    inputs: Result<Vec<Option<Given>>>,
    frames: Option<usize>,
}

struct Given(Values);

impl std::fmt::Debug for Given {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} bytes", self.0.bytes().len())
    }
}

impl<'i> Call<'i> {
    pub(super) fn new(instance: &'i mut Instance) -> Self {
        let inputs = Ok(instance.procedure().ports(Role::Input).map(|_| None).collect());
        Self { instance, inputs, frames: None }
    }

    /// Copies one of the inputs. All must have the same number of frames.
    pub fn input<T: Pod + Send + Sync>(mut self, name: &str, values: &[T]) -> Self {
        self.inputs = self.inputs.and_then(|mut inputs| {
            inputs[self.instance.procedure().find::<T>(Role::Input, name)?] =
                Some(Given(Arc::new(values.to_vec())));
            Ok(inputs)
        });
        self
    }

    /// The frames of a procedure that has no input. The default is 1.
    pub fn frames(self, frames: usize) -> Self {
        Self { frames: Some(frames), ..self }
    }

    /// Waits for the outputs.
    pub fn run(mut self) -> Result<Outputs> {
        let operation = self.operation(|_| Ok(None))?;
        self.instance
            .engine
            .run(CallOperation { is_awaited: true, ..operation })
            .inspect(|_| self.instance.cast_shadow())
    }

    /// Starts the call in the background, behind the instance's earlier ones. Dropping the job cancels it, which
    /// leaves the instance without a state. On an engine that has only the CPU, this computes before it returns.
    pub fn spawn(self) -> Result<Job<Outputs>> {
        self.spawn_with(|_| Ok(None))
    }

    /// `stages` is told the frames, and may give stages in place of the procedure's own.
    pub(crate) fn spawn_with(
        mut self,
        stages: impl FnOnce(usize) -> Result<Option<Vec<Stage>>>,
    ) -> Result<Job<Outputs>> {
        self.operation(stages)?.spawn(&self.instance.engine).inspect(|_| self.instance.cast_shadow())
    }

    /// Checks and compiles the kernels of a call of one frame.
    pub(super) fn prepare(self) -> Result<()> {
        let zeros = |port: &Port| Ok(Arc::from(port.model.store()?));
        let inputs = self.instance.procedure().ports(Role::Input).map(zeros).collect::<Result<_>>()?;
        let operation = self.host_of(inputs, 1, None);
        self.instance.engine.prepare(operation.chain_for(&operation.entry, false))
    }

    /// A call of no frames, whose one output is the saved state.
    pub(super) fn save(self) -> Result<Job<Outputs>> {
        let none = |port: &Port| Ok(Arc::from(port.model.resized(0, Start::Zeros, true).store()?));
        let inputs = self.instance.procedure().ports(Role::Input).map(none).collect::<Result<_>>()?;
        CallOperation { takes_snapshot: true, saves: true, ..self.host_of(inputs, 0, None) }
            .spawn(&self.instance.engine)
    }

    fn operation(
        &mut self,
        stages: impl FnOnce(usize) -> Result<Option<Vec<Stage>>>,
    ) -> Result<CallOperation> {
        let (mut inputs, mut frames) = (Vec::new(), self.frames);
        let given = std::mem::replace(&mut self.inputs, Ok(Vec::new()))?;
        for (Port { model, .. }, given) in self.instance.procedure().ports(Role::Input).zip(given) {
            let Given(values) =
                given.ok_or_else(|| Error::input(format!("the call has no input `{}`", model.name)))?;
            let (name, len) = (&model.name, values.bytes().len() / model.element_bytes);
            let frames = *frames.get_or_insert(len.div_ceil(model.len));
            if Some(len) != frames.checked_mul(model.len) {
                return Err(Error::input(format!(
                    "`{name}` has {len} values, which is not {frames} frames of {}",
                    model.len
                )));
            }
            inputs.push(values);
        }
        let frames = frames.unwrap_or(1);
        // A kernel that was made for this call alone must stay on the server until that has been sent.
        let InstanceState { procedure, on_server, .. } = &*self.instance.shared;
        let is_sent = on_server.is_some() && procedure.filter.is_none() && frames > 0;
        Ok(self.host_of(
            inputs,
            frames,
            stages(frames)?.or_else(|| is_sent.then(|| procedure.stages_of(frames))),
        ))
    }

    fn host_of(&self, inputs: Vec<Values>, frames: usize, stages: Option<Vec<Stage>>) -> CallOperation {
        let Instance { shared, settings, .. } = &*self.instance;
        let history = lock(&shared.history);
        let entry = Arc::new(Entry {
            number: history.calls,
            start: history.frames,
            frames,
            inputs,
            settings: Arc::clone(settings),
            stages,
        });
        let is_due =
            if self.instance.has_shadow() { history.is_overdue() } else { history.is_snapshot_due(&entry) };
        let takes_snapshot = shared.is_on_cpu || is_due;
        let (chain, replay, outputs) = (ChainOperation::new(Recipe::default()), VecDeque::new(), None);
        CallOperation {
            shared: Arc::clone(shared),
            entry,
            takes_snapshot,
            saves: false,
            is_awaited: false,
            chain,
            replay,
            outputs,
        }
    }
}

/// The name of the output that holds a saved state.
pub(super) const SAVED: &str = "state";

pub(super) fn saved(bytes: Vec<u8>) -> Outputs {
    Outputs { buffers: vec![(SAVED.into(), "u8", Box::new(bytes))], stopped_after: None }
}

pub(super) struct CallOperation {
    pub shared: Arc<InstanceState>,
    pub entry: Arc<Entry>,
    takes_snapshot: bool,
    /// Whether the caller wants that snapshot.
    pub saves: bool,
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    pub is_awaited: bool,
    /// That of the current plan.
    chain: ChainOperation<'static>,
    /// The earlier calls that are left to run again.
    replay: VecDeque<Arc<Entry>>,
    pub outputs: Option<Outputs>,
}

impl CallOperation {
    fn spawn(self, engine: &Engine) -> Result<Job<Outputs>> {
        engine.spawn_after(
            self,
            |operation| if operation.shared.is_on_cpu { operation.run_twin() } else { Ok(()) },
        )
    }

    fn chain_for(&self, entry: &Arc<Entry>, returns_state: bool) -> ChainOperation<'static> {
        let InstanceState { procedure, state, constants, history, .. } = &*self.shared;
        let on_host = |values: &Values| Start::Host(Box::new(Arc::clone(values)));
        let mut buffers: Vec<Named> = Vec::new();
        for role in [Role::Input, Role::Output, Role::State, Role::Constant] {
            buffers.extend(procedure.ports(role).enumerate().map(
                |(at, Port { model, start, .. })| match role {
                    Role::Input => model.resized(model.len * entry.frames, on_host(&entry.inputs[at]), false),
                    Role::Output => model.resized(model.len.saturating_mul(entry.frames), Start::Zeros, true),
                    Role::State => {
                        let start = state
                            .get(at)
                            .cloned()
                            .map_or_else(|| on_host(&lock(history).snapshot.1[at]), Start::Device);
                        model.resized(model.len, start, returns_state)
                    }
                    Role::Constant => {
                        let start =
                            constants.get(at).cloned().map(Start::Device).or(start.as_ref().map(on_host));
                        model.resized(model.len, start.unwrap_or(Start::Zeros), false)
                    }
                },
            ));
        }
        let mut recipe =
            Recipe { buffers, name: Some(procedure.id.clone()), is_call: true, ..Recipe::default() };
        if entry.frames == 0 {
            recipe.twin = Some(Box::new(|_| Ok(())));
            return ChainOperation::new(recipe);
        }
        let stages = entry.stages.clone().unwrap_or_else(|| procedure.stages_of(entry.frames));
        (recipe.sections, recipe.settings) =
            (vec![Section { stages, rounds: 1, until: None }], entry.settings.to_vec());
        recipe.offer("call.frames", entry.frames);
        recipe.offer("call.start", entry.start as u32);
        let start = entry.start;
        recipe.twin = procedure
            .twin
            .clone()
            .map(|twin| Box::new(move |arrays: &mut crate::Twin| twin(arrays, start)) as _);
        ChainOperation::new(recipe)
    }

    /// The plan of the next call to run again, or with none left, of this one.
    fn next_call(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let earlier = self.replay.pop_front();
        self.chain =
            self.chain_for(earlier.as_ref().unwrap_or(&self.entry), earlier.is_none() && self.takes_snapshot);
        let mut plan = self.chain.plan(context)?;
        let written = plan.written();
        for (port, constant) in self.shared.procedure.ports(Role::Constant).zip(&self.shared.constants) {
            if written[plan.resident(constant).buffer] {
                return Err(Error::input(format!(
                    "`{}` is a constant, but a stage can write it",
                    port.model.name
                )));
            }
        }
        plan.replayed = self.shared.state.iter().map(|state| plan.resident(state).buffer).collect();
        plan.continues = earlier.is_some();
        Ok(plan)
    }

    fn run_twin(&mut self) -> Result<()> {
        if self.outputs.is_none() {
            self.chain = self.chain_for(&self.entry, true);
            self.chain.run_twin()?;
            lock(&self.shared.history).add(&self.entry, true);
            self.end(true)?;
        }
        Ok(())
    }
}

impl Operation for CallOperation {
    type Output = Outputs;
    type Part = ();

    fn name(&self) -> String {
        self.shared.procedure.id.clone()
    }

    /// An instance stays where its state is: on the first GPU, or without one, on the CPU.
    fn demand(&self) -> Demand {
        let reach = match (self.shared.is_on_cpu, &self.shared.procedure.twin) {
            (false, _) => Reach::Pinned,
            (true, Some(_)) => Reach::Anywhere,
            (true, None) => Reach::Gpus,
        };
        Demand {
            class: hash(&self.shared.procedure.id),
            work: Some(self.entry.frames as f64),
            bytes: 0.0,
            reach,
        }
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let plan = self.next_call(context)?;
        lock(&self.shared.history).add(&self.entry, self.takes_snapshot);
        Ok(plan)
    }

    fn restoring_plan(&mut self) -> Option<Plan> {
        let (history, mut plan) = (lock(&self.shared.history), Plan::new(self.name()));
        self.replay = history.before(self.entry.number)?;

        for (state, values) in self.shared.state.iter().zip(&history.snapshot.1) {
            let to = plan.resident(state);
            plan.tasks.push(Task::Write { bytes: Arc::new(StoreBytes(Arc::clone(values))), to });
            plan.replayed.push(to.buffer);
            plan.buffers[to.buffer].replaced = true;
        }
        plan.continues = true;
        Some(plan)
    }

    fn next_plan(&mut self, context: &Arc<PlanContext>, _: Duration) -> Result<Option<Plan>> {
        self.next_call(context).map(Some)
    }

    fn compute(&mut self, _: &Cores) -> Result<Turn> {
        self.run_twin().map(|()| Turn::DONE)
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        Ok(Some(self))
    }

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        self.chain.fill(source, offset, bytes, staging);
    }

    fn accept(&mut self, delivery: Delivery, data: &[u8]) -> Result<bool> {
        self.chain.accept(delivery, data).map(|_| false)
    }

    fn end(&mut self, well: bool) -> Result<()> {
        if !well && self.entry.frames > 0 {
            lock(&self.shared.history).break_at(self.entry.number);
        }

        if well && self.outputs.is_none() {
            let outputs = self.outputs.insert(self.chain.take_output());
            if self.takes_snapshot {
                let first = self.shared.procedure.ports(Role::Output).count();
                let state: Vec<_> =
                    outputs.buffers.drain(first..).map(|(.., store)| Arc::from(store)).collect();
                if self.saves {
                    *outputs =
                        saved(SavedState::new(&self.shared.procedure, self.entry.start, &state).to_bytes());
                }
                lock(&self.shared.history).save(self.entry.number + 1, state);
            }
        }
        Ok(())
    }

    fn take_output(&mut self) -> Outputs {
        self.outputs.take().unwrap_or_default()
    }
}
