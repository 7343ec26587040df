//! What the builders share: a problem, and the ways to start it.

use std::fmt;

use super::operation::PrimitiveOperation;
use super::output::{Typed, Words};
use super::problem::Problem;
use crate::{Buffer, Checkpoint, Engine, Job, Result};

/// A job that will give an `R`, and parts of type `P`.
pub(crate) struct Unstarted<'a, R, P> {
    pub(super) engine: Engine,
    pub(super) problem: Problem<'a>,
    pub(super) checkpoint: Option<Checkpoint>,
    pub(super) typed: Typed<R, P>,
}

#[cfg(feature = "server")]
impl<'a> Unstarted<'a, Vec<Vec<u32>>, (std::ops::Range<usize>, Vec<Vec<u32>>)> {
    /// With its results as words.
    pub fn untyped(engine: &Engine, problem: Problem<'a>) -> Self {
        let typed = Typed { whole: |arrays| arrays, part: |rows, arrays| (rows, arrays) };
        Self { engine: engine.clone(), problem, checkpoint: None, typed }
    }
}

impl<'a, R, P> Unstarted<'a, R, P> {
    /// The same job with its results in these buffers.
    pub fn on_device(self, out: Vec<Buffer<u32>>) -> Result<Unstarted<'a, (), P>> {
        let Self { engine, problem, checkpoint: None, typed } = self else {
            return Err(crate::checkpoint::result_not_new());
        };
        let typed = Typed { whole: drop, part: typed.part };
        Ok(Unstarted { engine, problem: Problem { out, ..problem }, checkpoint: None, typed })
    }

    /// The problem as a chain keeps it.
    pub(in crate::ops) fn in_chain(self, out: Vec<Buffer<u32>>) -> Result<Problem<'a>> {
        self.on_device(out)?.problem.for_a_chain()
    }

    fn job(&self) -> Result<(PrimitiveOperation<'a>, Words<R, P>)> {
        self.problem.check()?;
        let operation =
            PrimitiveOperation::new(self.problem.clone(), self.checkpoint.is_some(), self.engine.is_remote());
        Words::new(&operation.outputs(), self.typed.clone()).map(|output| (operation, output))
    }

    pub(super) fn prepare(&self) -> Result<()> {
        self.job().and_then(|(operation, output)| self.engine.prepare(operation, output))
    }

    pub(super) fn run(self) -> Result<R> {
        self.job().and_then(|(operation, output)| self.engine.run(operation, output, self.checkpoint))
    }
}

impl<R: 'static, P: 'static> Unstarted<'static, R, P> {
    pub fn spawn(self) -> Result<Job<R, P>> {
        self.job().and_then(|(operation, output)| self.engine.spawn(operation, output, self.checkpoint))
    }
}

impl<R, P> Clone for Unstarted<'_, R, P> {
    fn clone(&self) -> Self {
        let Self { engine, problem, checkpoint, typed } = self;
        Self {
            engine: engine.clone(),
            problem: problem.clone(),
            checkpoint: checkpoint.clone(),
            typed: typed.clone(),
        }
    }
}

impl<R, P> fmt::Debug for Unstarted<'_, R, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.problem.name())
    }
}
