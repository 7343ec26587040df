//! A type of procedure.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use crate::ops::chain::buffers::{NamedBuffer, Store};
use crate::ops::chain::{Stage, Twin};
use crate::util::list;
use crate::{Error, Result, Value};

/// Values of the caller's type, which calls in flight share.
pub(super) type Values = Arc<dyn Store>;
type Stages = Arc<dyn Fn(usize) -> Vec<Stage> + Send + Sync>;
type TwinFn = Arc<dyn Fn(&mut Twin, u64) -> Result<()> + Send + Sync>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Input,
    Output,
    State,
    Constant,
}

/// What a built-in type was made from, which is all that a server needs.
#[cfg_attr(not(feature = "server"), expect(dead_code))]
pub(crate) enum Filter {
    Fir { response: Vec<f32>, response_channels: usize, channels: usize, block: Option<usize> },
    Biquads { sections: Vec<[f64; 6]>, channels: usize },
}

/// One of a procedure's arrays.
#[derive(Clone)]
pub(super) struct Port {
    pub(super) role: Role,
    /// Its name and type. The length is that of one frame, for an input or an output.
    pub(super) model: Arc<NamedBuffer<'static>>,
    /// What a state or a constant starts as.
    pub(super) start: Option<Values>,
}

/// The definition of a computation that keeps state between calls, such as an audio filter: its named arrays,
/// and the stages that each call runs on them. [`Engine::instantiate`](crate::Engine::instantiate) makes an
/// instance that you can call. A procedure is cheap to clone.
///
/// Inputs and outputs are measured in frames, each a fixed number of elements, such as one sample for each
/// channel. A call passes any number of frames in each input, and gets as many back in each output.
///
/// A kernel can declare a uniform named `call` with either or both of two `u32` fields. `frames` is the
/// number of frames in this call, and `start` is the number in all earlier calls, modulo 2^32.
///
/// ```
/// use gpuslice::{Engine, Kernel, Procedure};
///
/// let kernel = Kernel::new("total.wgsl", "
///     @group(0) @binding(0) var<storage, read> x: array<u32>;
///     @group(0) @binding(1) var<storage, read_write> y: array<u32>;
///     @group(0) @binding(2) var<storage, read_write> total: u32;
///     @compute @workgroup_size(1) fn main() {
///         for (var at = 0u; at < arrayLength(&x); at++) { total += x[at]; y[at] = total; }
///     }
/// ")?;
/// let engine = Engine::new()?;
/// let total = Procedure::new("total").input::<u32>("x", 1).output::<u32>("y", 1).state("total", vec![0_u32]);
/// engine.register(total.stage(kernel.workgroups([1])))?;
///
/// let mut instance = engine.instantiate(&engine.procedure("total")?)?;
/// instance.call().input("x", &[1_u32, 2]).run()?;
/// assert_eq!(instance.call().input("x", &[10_u32]).run()?.take::<u32>("y")?, [13]);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Procedure {
    pub(super) id: String,
    pub(super) ports: Vec<Port>,
    pub(super) settings: Vec<(String, Value)>,
    stages: Vec<Stages>,
    pub(super) twin: Option<TwinFn>,
    /// Unless an array or a stage has been added since.
    pub(super) filter: Option<Arc<Filter>>,
}

impl Procedure {
    /// Creates a procedure with no arrays and no stages. A saved state can be restored only into a procedure
    /// with the same `id`.
    pub fn new(id: &str) -> Self {
        Self {
            id: id.into(),
            ports: Vec::new(),
            settings: Vec::new(),
            stages: Vec::new(),
            twin: None,
            filter: None,
        }
    }

    /// Its id.
    pub fn id(&self) -> &str {
        &self.id
    }

    /// Adds an array that each call must pass, with `per_frame` elements in a frame.
    pub fn input<T: Pod + Send + Sync>(self, name: &str, per_frame: usize) -> Self {
        self.with::<T>(Role::Input, name, per_frame, None)
    }

    /// Adds an array that each call returns, with `per_frame` elements in a frame. It starts as zeros.
    pub fn output<T: Pod + Send + Sync>(self, name: &str, per_frame: usize) -> Self {
        self.with::<T>(Role::Output, name, per_frame, None)
    }

    /// Adds an array that keeps its contents from call to call. Each instance has its own, which begins as
    /// `start`.
    pub fn state<T: Pod + Send + Sync>(self, name: &str, start: Vec<T>) -> Self {
        self.with::<T>(Role::State, name, start.len(), Some(Arc::new(start)))
    }

    /// Adds an array that stays on the device, and that stages may only read.
    pub fn constant<T: Pod + Send + Sync>(self, name: &str, values: Vec<T>) -> Self {
        self.with::<T>(Role::Constant, name, values.len(), Some(Arc::new(values)))
    }

    fn with<T: Pod + Send + Sync>(
        mut self,
        role: Role,
        name: &str,
        len: usize,
        start: Option<Values>,
    ) -> Self {
        self.ports.push(Port { role, model: Arc::new(NamedBuffer::zeros::<T>(name, len, true)), start });
        Self { filter: None, ..self }
    }

    /// Like [`Chain::set`](crate::Chain::set). [`Instance::set`](crate::Instance::set) can replace the value
    /// for one instance.
    pub fn set(mut self, name: &str, value: impl Into<Value>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }

    /// Adds a stage that is the same in every call.
    pub fn stage(self, stage: Stage) -> Self {
        self.stages_for(move |_| vec![stage.clone()])
    }

    /// Adds stages that depend on the number of frames in a call, which is the closure's argument. The same
    /// number must always give the same stages.
    pub fn stages_for(mut self, stages: impl Fn(usize) -> Vec<Stage> + Send + Sync + 'static) -> Self {
        self.stages.push(Arc::new(stages));
        Self { filter: None, ..self }
    }

    /// Gives the procedure a CPU version, for an engine that has only the CPU, like
    /// [`Chain::twin`](crate::Chain::twin).
    ///
    /// The closure gets each state array from [`Twin::output`], with the contents that the last call left.
    /// Its second argument is the number of frames in all earlier calls.
    pub fn twin(self, twin: impl Fn(&mut Twin, u64) -> Result<()> + Send + Sync + 'static) -> Self {
        Self { twin: Some(Arc::new(twin)), ..self }
    }

    pub(in crate::ops) fn made_from(self, filter: Filter) -> Self {
        Self { filter: Some(Arc::new(filter)), ..self }
    }

    pub(super) fn stages_of(&self, frames: usize) -> Vec<Stage> {
        self.stages.iter().flat_map(|stages| stages(frames)).collect()
    }

    pub(super) fn ports(&self, role: Role) -> impl Iterator<Item = &Port> {
        self.ports.iter().filter(move |port| port.role == role)
    }

    /// What the states or the constants start as.
    pub(super) fn starts(&self, role: Role) -> Vec<Values> {
        self.ports(role).filter_map(|port| port.start.clone()).collect()
    }

    /// The place of a port among those with its role, if its elements are `T`.
    pub(super) fn find<T>(&self, role: Role, name: &str) -> Result<usize> {
        let Some((at, port)) = self.ports(role).enumerate().find(|(_, port)| port.model.name == name) else {
            let (role, names) =
                (format!("{role:?}").to_lowercase(), list(self.ports(role).map(|port| &port.model.name)));
            return Err(Error::input(format!("`{}` has no {role} `{name}`; it has {names}", self.id)));
        };
        port.model.check_type::<T>().map(|()| at)
    }

    /// The elements a frame of its only input and its only output, if those are `f32`.
    #[cfg(feature = "stream")]
    pub(crate) fn signal(&self) -> Result<[(String, usize); 2]> {
        let only = |role| match &self.ports(role).collect::<Vec<_>>()[..] {
            [port] if port.model.check_type::<f32>().is_ok() => Ok((port.model.name.clone(), port.model.len)),
            _ => Err(Error::input(format!(
                "a stream needs one input and one output of f32, and `{}` has others",
                self.id
            ))),
        };
        Ok([only(Role::Input)?, only(Role::Output)?])
    }
}

impl fmt::Debug for Procedure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Procedure").field(&self.id).finish()
    }
}
