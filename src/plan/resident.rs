use std::any::Any;

use crate::util::unique_id;

/// The identity of a buffer that stays on the device between jobs. The scheduler holds the memory
/// itself, until the last of these is dropped.
pub(crate) struct Resident {
    pub id: u64,
    /// The engine on whose device it lives.
    pub engine: u64,
    pub bytes: u64,
    /// The memory itself, if it is the application's own.
    pub foreign: Option<Box<dyn Any + Send + Sync>>,
    /// False if the application made it without `BufferUsages::UNIFORM`.
    pub allows_uniform: bool,
    release: Box<dyn Fn(u64) + Send + Sync>,
}

impl Resident {
    pub fn new(engine: u64, bytes: u64, release: impl Fn(u64) + Send + Sync + 'static) -> Self {
        Self {
            id: unique_id(),
            engine,
            bytes,
            foreign: None,
            allows_uniform: true,
            release: Box::new(release),
        }
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        (self.release)(self.id);
    }
}

pub(crate) fn foreign_buffer() -> crate::Error {
    crate::Error::input("a buffer belongs to another engine")
}
