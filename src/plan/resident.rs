use crate::util::unique_id;

/// What a buffer that stays on the device comes back from, after a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResidentKind {
    /// A snapshot, and the jobs that have run since.
    Durable,
    /// Nothing, unless it is a cached copy, which each job knows how to fill.
    Volatile,
    /// Nothing. Its memory is the application's own, and does not count against the limit.
    #[cfg_attr(not(feature = "wgpu30"), allow(dead_code))]
    Application,
}

/// The identity of a buffer that stays on the device between jobs. The scheduler holds the memory
/// itself, until the last handle to this is dropped.
pub(crate) struct Resident {
    pub id: u64,
    /// The engine on whose device it lives.
    pub engine: u64,
    pub bytes: u64,
    pub kind: ResidentKind,
    /// False if the application made it without `BufferUsages::UNIFORM`.
    pub allows_uniform: bool,
    release: Box<dyn Fn(u64) + Send + Sync>,
}

impl Resident {
    pub fn new(
        engine: u64,
        bytes: u64,
        kind: ResidentKind,
        release: impl Fn(u64) + Send + Sync + 'static,
    ) -> Self {
        Self { id: unique_id(), engine, bytes, kind, allows_uniform: true, release: Box::new(release) }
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
