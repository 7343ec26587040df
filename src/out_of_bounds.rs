//! What happens when a kernel's index is outside its array.

/// What [`Stage::out_of_bounds`](crate::Stage::out_of_bounds) does about an index outside its array. Either way, the
/// behaviour is the same on every back end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "server",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum OutOfBounds {
    /// The job fails with [`ErrorKind::OutOfBounds`](crate::ErrorKind::OutOfBounds). A value that is read and then
    /// discarded does not count.
    #[default]
    Error,
    /// A write is dropped, and a read gives zero.
    Ignore,
}

/// What a kernel did with an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(
    feature = "server",
    derive(serde::Serialize, serde::Deserialize),
    serde(rename_all = "snake_case")
)]
#[non_exhaustive]
pub enum AccessKind {
    /// A read, or an `atomicLoad`.
    Read = 0,
    /// An assignment, or an `atomicStore`.
    Write = 1,
    /// An atomic operation that both reads and writes, such as `atomicAdd`.
    Atomic = 2,
}

/// The access that failed a job, from [`Error::out_of_bounds`](crate::Error::out_of_bounds).
///
/// ```
/// use gpuslice::{Engine, Kernel};
///
/// let kernel = Kernel::new("fill.wgsl", "
///     @group(0) @binding(0) var<storage, read_write> y: array<f32>;
///     @compute @workgroup_size(64)
///     fn main(@builtin(global_invocation_id) id: vec3u) { y[id.x] = 1.0; }
/// ")?;
/// let error = Engine::new()?.chain().output::<f32>("y", 60).stage(kernel.workgroups([1])).run().unwrap_err();
/// let access = error.out_of_bounds().unwrap();
/// assert_eq!((access.array.as_str(), access.index, access.length, access.line), ("y", 60, 60, 4));
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct OutOfBoundsAccess {
    /// Whether it was a read, a write or an atomic operation.
    pub kind: AccessKind,
    /// The array, vector or matrix as the source spells it, such as `y` or `cells[row].items`.
    pub array: String,
    /// The index. An `i32` keeps its sign.
    pub index: i64,
    /// The length of the array, vector or matrix.
    pub length: u32,
    /// The kernel's name, or the name of the imported file that has the access.
    pub file: String,
    /// The line, from 1. It is 0 in a module that came without its source.
    pub line: u32,
    /// The column in characters, from 1.
    pub column: u32,
    /// The `global_invocation_id` of the invocation.
    pub invocation: [u32; 3],
    /// If the index was the invocation's id: a [`count`](crate::Kernel::count) with which that invocation
    /// would not have run.
    pub fitting_count: Option<u32>,
}
