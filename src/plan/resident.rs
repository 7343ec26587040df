use crate::TextureDescriptor;
use crate::util::unique_id;

/// What a buffer that stays on the device comes back from, after a loss.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ResidentKind {
    /// A snapshot, and the jobs that have run since.
    Durable,
    /// Nothing, unless it is a cached copy, which each job knows how to fill.
    Volatile,
    /// Nothing. It is the application's own buffer, texture, view, sampler or bind group, and does not count against the limit.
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
    /// Whether transfers can read it, and write it, as they cannot some of an application's textures.
    pub allows_transfers: [bool; 2],
    /// Set if it is a texture. Its bytes are then the padded ones.
    pub texture: Option<TextureDescriptor>,
    release: Box<dyn Fn(u64) + Send + Sync>,
}

impl Resident {
    pub fn new(
        engine: u64,
        bytes: u64,
        kind: ResidentKind,
        release: impl Fn(u64) + Send + Sync + 'static,
    ) -> Self {
        Self {
            id: unique_id(),
            engine,
            bytes,
            kind,
            allows_uniform: true,
            allows_transfers: [true; 2],
            texture: None,
            release: Box::new(release),
        }
    }

    pub fn check_transfer(&self, is_write: bool) -> crate::Result<()> {
        if self.allows_transfers[usize::from(is_write)] {
            return Ok(());
        }
        let (verb, usage) = if is_write { ("written", "COPY_DST") } else { ("read", "COPY_SRC") };
        let error = crate::Error::input(format!("the application's texture cannot be {verb} by a transfer"));
        Err(error.with_hint(format!(
            "that takes `TextureUsages::{usage}`, a colour format and one sample a texel"
        )))
    }
}

impl PartialEq for Resident {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl std::fmt::Debug for Resident {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "#{}", self.id)
    }
}

impl Drop for Resident {
    fn drop(&mut self) {
        (self.release)(self.id);
    }
}

pub(crate) fn foreign_buffer() -> crate::Error {
    crate::Error::input("a buffer, texture, sampler or bind group belongs to another engine")
}
