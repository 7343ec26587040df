/// Something that [`Engine::inject`](crate::Engine::inject) can make go wrong, on any device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Fault {
    /// The device is lost right after a slice is submitted. It really is closed, with all its memory.
    DeviceLoss,
    /// A slice runs only half the workgroups of one dispatch, and reports success.
    CutSlice,
    /// A slice's transfers do not arrive, and it reports success.
    DroppedTransfer,
    /// The device has no memory for a job's buffers.
    OutOfMemory,
}
