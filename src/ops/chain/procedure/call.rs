//! The builder with which a caller sets up one call of an instance.

use std::sync::Arc;

use bytemuck::Pod;

use super::Instance;
use super::definition::{Port, Role, Values};
use super::operation::Arguments;
use crate::{Error, Job, Outputs, Result, Stage};

/// One call of an [`Instance`]. Nothing runs until `run` or `spawn`.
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

impl Instance {
    /// Creates a call, to which you then give the inputs.
    pub fn call(&mut self) -> Call<'_> {
        let inputs = Ok(self.procedure.ports(Role::Input).map(|_| None).collect());
        Call { instance: self, inputs, frames: None }
    }
}

impl Call<'_> {
    /// Gives the call a copy of `values` as the input `name`. All inputs must have the same number of frames.
    pub fn input<T: Pod + Send + Sync>(mut self, name: &str, values: &[T]) -> Self {
        self.inputs = self.inputs.and_then(|mut inputs| {
            inputs[self.instance.procedure().find::<T>(Role::Input, name)?] =
                Some(Given(Arc::new(values.to_vec())));
            Ok(inputs)
        });
        self
    }

    /// Sets the number of frames, for a procedure that has no input. The default is 1.
    pub fn frames(self, frames: usize) -> Self {
        Self { frames: Some(frames), ..self }
    }

    /// Runs the call, and blocks until the outputs are ready.
    pub fn run(mut self) -> Result<Outputs> {
        let arguments = self.arguments(|_| Ok(None))?;
        let (frames, (operation, output)) =
            (arguments.frames, Arguments { is_awaited: true, ..arguments }.into_job());
        self.instance.engine.run(operation, output, None).inspect(|_| self.instance.frames += frames as u64)
    }

    /// Starts the call in the background, after the instance's earlier calls.
    ///
    /// Dropping the job cancels the call, and the instance then has no valid state until you
    /// [restore](Instance::restore) or [reset](Instance::reset) it. On an engine that has only the CPU, this
    /// method blocks until the call is computed.
    pub fn spawn(self) -> Result<Job<Outputs>> {
        self.spawn_with(|_| Ok(None))
    }

    /// `stages` is told the frames, and may give stages in place of the procedure's own.
    pub(crate) fn spawn_with(
        mut self,
        stages: impl FnOnce(usize) -> Result<Option<Vec<Stage>>>,
    ) -> Result<Job<Outputs>> {
        let arguments = self.arguments(stages)?;
        let frames = arguments.frames;
        self.instance.spawn_call(arguments).inspect(|_| self.instance.frames += frames as u64)
    }

    fn arguments(&mut self, stages: impl FnOnce(usize) -> Result<Option<Vec<Stage>>>) -> Result<Arguments> {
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
        let stages = stages(frames)?;
        // A kernel that was made for this call alone must stay on the server until the call has been sent.
        #[cfg(feature = "server")]
        let stages = stages.or_else(|| {
            let procedure = self.instance.procedure();
            let is_sent = self.instance.engine.client().is_some() && procedure.filter.is_none() && frames > 0;
            is_sent.then(|| procedure.stages_of(frames))
        });
        Ok(Arguments { stages, ..self.instance.arguments(inputs, frames) })
    }
}
