use std::fmt;
use std::marker::PhantomData;
use std::sync::Arc;

use crate::plan::Resident;

/// An array that stays on the device between jobs, made by [`Engine::upload`](crate::Engine::upload) or
/// [`Engine::zeros`](crate::Engine::zeros). Clones share the memory, which is freed when the last is dropped.
///
/// Jobs that share a buffer run in the order in which they were started, if one of them writes it. If a job
/// that writes the buffer fails or is cancelled, using the buffer fails with
/// [`ErrorKind::ContentsLost`](crate::ErrorKind::ContentsLost) until [`Engine::write`](crate::Engine::write)
/// fills it again.
///
/// The contents survive a lost device, bit for bit: the engine keeps a snapshot of them in host memory, and
/// reruns the jobs that have written the buffer since.
/// [`Engine::durable_buffers`](crate::Engine::durable_buffers) turns that off.
pub struct Buffer<T> {
    pub(crate) resident: Arc<Resident>,
    len: usize,
    element: PhantomData<fn() -> T>,
}

impl<T> Buffer<T> {
    pub(crate) fn new(resident: Arc<Resident>, len: usize) -> Self {
        Self { resident, len, element: PhantomData }
    }

    /// The same memory as bytes, or as another type of the same size.
    pub(crate) fn cast<U>(&self) -> Buffer<U> {
        Buffer::new(Arc::clone(&self.resident), self.len * size_of::<T>() / size_of::<U>())
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has no elements.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }
}

impl<T> Clone for Buffer<T> {
    fn clone(&self) -> Self {
        Self::new(Arc::clone(&self.resident), self.len)
    }
}

impl<T> fmt::Debug for Buffer<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Buffer<{}>({})", std::any::type_name::<T>(), self.len)
    }
}
