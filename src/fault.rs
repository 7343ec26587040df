/// A failure that [`Engine::inject`](crate::Engine::inject) can simulate, on any back end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The device is lost right after a slice is submitted. The engine really closes it, and frees all its
    /// memory.
    DeviceLoss,
    /// A slice runs only half the workgroups of one dispatch, and reports success.
    CutSlice,
    /// A slice skips its uploads and readbacks, and reports success.
    DroppedTransfer,
    /// The device has no memory for a job's buffers.
    OutOfMemory,
}
