//! The builder with which a caller sets up a chain and starts it.

use std::fmt;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytemuck::Pod;

use super::buffers::NamedBuffer;
use super::definition::{Definition, Section};
use super::operation::ChainOperation;
use super::outputs::ChainOutput;
use super::{BufferPart, Outputs, Stage, Twin, identity};
use crate::{Checkpoint, Data, Engine, Job, Result, Value};

/// A sequence of [`Stage`]s that run on named buffers. The buffers stay on the device between the stages.
///
/// Each variable of a kernel is bound to the buffer, texture or sampler that has its WGSL name, or that is
/// named after its `GROUP:BINDING`, such as `0:1`. Every name, size and type is checked before anything runs.
///
/// ```
/// use gpuslice::{Engine, Kernel};
///
/// let kernel = Kernel::new("halve.wgsl", "
///     @group(0) @binding(0) var<storage, read_write> x: array<f32>;
///     override factor: f32;
///     fn body(index: vec4u, count: vec4u) { x[index[0]] *= factor; }
/// ")?;
/// let mut outputs = Engine::new()?
///     .chain()
///     .in_out("x", &[40.0_f32, 8.0])
///     .set("factor", 0.5)
///     .repeat_until(100, [kernel.loops([2])], "x", |x: &[f32]| x[0] < 10.0)
///     .run()?;
/// assert_eq!((outputs.take::<f32>("x")?, outputs.stopped_after()), (vec![5.0, 1.0], Some(3)));
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Chain<'a> {
    engine: Engine,
    pub(super) definition: Definition<'a>,
}

impl Engine {
    /// Creates a chain with no buffers and no stages, to run your own kernels. [`Chain`] has an example.
    pub fn chain<'a>(&self) -> Chain<'a> {
        Chain { engine: self.clone(), definition: Definition::default() }
    }
}

impl<'a> Chain<'a> {
    /// Adds a buffer that starts as `data`, and is not returned in the [`Outputs`].
    ///
    /// If `data` is a [`Buffer`](crate::Buffer), stages change it in place. If it is on the host, they work
    /// on a copy.
    pub fn input<T: Pod + Send + Sync>(self, name: &str, data: impl Into<Data<'a, T>>) -> Self {
        self.with(NamedBuffer::holding(name, data.into(), false))
    }

    /// Adds a buffer that starts as `data`, and is returned in the [`Outputs`].
    pub fn in_out<T: Pod + Send + Sync>(self, name: &str, data: impl Into<Data<'a, T>>) -> Self {
        self.with(NamedBuffer::holding(name, data.into(), true))
    }

    /// Adds a buffer that starts as `len` zeros, and is returned in the [`Outputs`].
    pub fn output<T: Pod + Send + Sync>(self, name: &str, len: usize) -> Self {
        self.with(NamedBuffer::zeros::<T>(name, len, true))
    }

    /// Adds a buffer that starts as `len` zeros, and is not returned in the [`Outputs`].
    pub fn scratch<T: Pod + Send + Sync>(self, name: &str, len: usize) -> Self {
        self.with(NamedBuffer::zeros::<T>(name, len, false))
    }

    pub(super) fn with(mut self, buffer: NamedBuffer<'a>) -> Self {
        self.definition.buffers.push(buffer);
        self
    }

    /// Sets an `override` (`n`), or a uniform, an immediate or any part of one (`params.n`, `params.size.x`), for every
    /// stage that has it. A vector, matrix or array takes an array of values.
    ///
    /// Each new value of an override compiles the kernel again. Every field of a uniform must be set,
    /// unless the uniform is given as a buffer.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.definition.settings.push((name.into(), value.into()));
        self
    }

    /// Adds a stage.
    pub fn stage(self, stage: Stage) -> Self {
        self.repeat(1, [stage])
    }

    /// Adds stages that run in order, `rounds` times over. A kernel can read the number of the current round,
    /// from 0, as the `u32` `round_index`, without declaring it.
    pub fn repeat(mut self, rounds: u64, stages: impl IntoIterator<Item = Stage>) -> Self {
        self.definition.sections.push(Section { stages: stages.into_iter().collect(), rounds, until: None });
        self
    }

    /// Repeats stages until `stop` returns true, for at most `most_rounds` rounds.
    ///
    /// After each round, `stop` is called with the contents of `buffer`, which may be up to 64 KiB. The GPU
    /// waits for the answer, so put enough work in a round. If a recovery from a lost device reruns some
    /// rounds, `stop` is called again for them.
    pub fn repeat_until<T: Pod + Send + Sync>(
        mut self,
        most_rounds: u64,
        stages: impl IntoIterator<Item = Stage>,
        buffer: &str,
        mut stop: impl FnMut(&[T]) -> bool + Send + 'a,
    ) -> Self {
        let stopped_after = Arc::clone(&self.definition.stopped_after);
        let test = move |rounds, bytes: &[u8]| {
            let stops = stop(&bytemuck::pod_collect_to_vec(bytes));
            stopped_after.store(if stops { rounds } else { 0 }, Ordering::Relaxed);
            Ok(stops)
        };
        let until = Some((NamedBuffer::zeros::<T>(buffer, 0, false), Arc::new(Mutex::new(test)) as _));
        self.definition.sections.push(Section {
            stages: stages.into_iter().collect(),
            rounds: most_rounds,
            until,
        });
        self
    }

    /// Delivers a copy of each of these buffers as a partial result, a [`BufferPart`], at intervals of about
    /// `every`.
    ///
    /// The buffers are all read at the same point, between two slices. A snapshot that you have not read is
    /// replaced by the next.
    pub fn snapshots(mut self, every: Duration, buffers: &[&str]) -> Self {
        self.definition.snapshots = Some((every, buffers.iter().map(|&name| name.into()).collect()));
        self
    }

    /// Saves the chain's progress in a folder, and resumes from it if the folder already has a checkpoint.
    ///
    /// The initial contents of each [`Buffer`](crate::Buffer) help to identify the job, so `run` and `spawn`
    /// download them first. To resume, give the chain buffers with the same initial contents. The `stop`
    /// closure of [`repeat_until`](Self::repeat_until) does not identify the job. A built-in stage that was
    /// interrupted runs again from its start.
    pub fn checkpoint(mut self, checkpoint: impl Into<Checkpoint>) -> Self {
        self.definition.checkpoint = Some(checkpoint.into());
        self
    }

    /// Gives the chain a CPU version, its "twin": a function that computes all the outputs from the inputs,
    /// on the host.
    ///
    /// An engine with [`DeviceChoice::Cpu`](crate::DeviceChoice::Cpu) calls it in place of the kernels, and
    /// one with [`DeviceChoice::All`](crate::DeviceChoice::All) may. It runs on one thread, and is not
    /// sliced.
    ///
    /// ```
    /// use gpuslice::{DeviceChoice, Engine, Kernel};
    ///
    /// let kernel = Kernel::new("double.wgsl", "
    ///     @group(0) @binding(0) var<storage, read_write> x: array<u32>;
    ///     @compute @workgroup_size(64)
    ///     fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] *= 2; }
    /// ")?;
    /// # #[cfg(feature = "cpu")] {
    /// let engine = Engine::builder().device(DeviceChoice::Cpu).build()?;
    /// let chain = engine.chain().in_out("x", &[1_u32, 2]).stage(kernel.count([2])).twin(|buffers| {
    ///     buffers.output::<u32>("x")?.iter_mut().for_each(|x| *x *= 2);
    ///     Ok(())
    /// });
    /// assert_eq!(chain.run()?.take::<u32>("x")?, [2, 4]);
    /// # }
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn twin(mut self, twin: impl FnMut(&mut Twin) -> Result<()> + Send + 'a) -> Self {
        self.definition.twin = Some(Box::new(twin));
        self
    }

    /// Checks the chain and compiles its kernels without running it. A later chain with the same kernels and
    /// overrides then does not wait for the compiler.
    pub fn prepare(self) -> Result<()> {
        let output = self.output_for_job();
        self.engine.prepare(ChainOperation::new(self.definition), output)
    }

    /// Runs the chain, and blocks until the outputs are ready.
    pub fn run(mut self) -> Result<Outputs> {
        // Nobody could read snapshots during this call, but their names must still be right.
        for name in self.definition.snapshots.take().iter().flat_map(|(_, names)| names) {
            self.definition.find(name)?;
        }
        let (output, checkpoint) = (self.output_for_job(), self.checkpoint_for_job()?);
        self.engine.run(ChainOperation::new(self.definition), output, checkpoint)
    }

    fn checkpoint_for_job(&mut self) -> Result<Option<Checkpoint>> {
        if self.definition.checkpoint.is_some() && !self.engine.is_remote() {
            self.definition.digests = identity::digests(&self.definition, &self.engine)?;
        }
        Ok(self.definition.checkpoint.clone())
    }

    fn output_for_job(&self) -> ChainOutput<BufferPart> {
        ChainOutput::new(Arc::clone(&self.definition.stopped_after), Some)
    }
}

impl Chain<'static> {
    /// Starts the chain in the background.
    pub fn spawn(mut self) -> Result<Job<Outputs, BufferPart>> {
        let (output, checkpoint) = (self.output_for_job(), self.checkpoint_for_job()?);
        self.engine.spawn(ChainOperation::new(self.definition), output, checkpoint)
    }
}

impl fmt::Debug for Chain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let buffers: Vec<_> = self.definition.buffers.iter().map(|buffer| &buffer.name).collect();
        let stages: usize = self.definition.sections.iter().map(|section| section.stages.len()).sum();
        write!(f, "Chain {{ buffers: {buffers:?}, stages: {stages} }}")
    }
}
