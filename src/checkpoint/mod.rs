//! A job's progress on disk.

mod lock;
mod record;
mod store;

use std::path::{Path, PathBuf};

pub(crate) use record::{Field, Fields, Fingerprint, Writer};
pub(crate) use store::Store;

use crate::{Error, Result};

/// Refuses a checkpoint for a result that is written over something.
pub(crate) fn result_not_new() -> Error {
    Error::input("a checkpoint is only for a new result").with_hint("use `run` or `spawn`")
}

/// A folder in which a job saves its progress, and from which the same job resumes, on any device.
///
/// A job is known by the contents of its inputs, its kernels and its options. Another job's checkpoint, or
/// a damaged one, is refused and left untouched, and so is a folder that another job is using. A cancel or a failure saves what is finished, and success
/// removes the checkpoint.
///
/// ```
/// use gpuslice::{Engine, Matrix};
///
/// let (folder, a) = (tempfile::tempdir()?, Matrix::from_fn(50, 50, |_, _| 1.0));
/// let c = Engine::new()?.matmul(&a, &a).checkpoint(folder.path().join("progress")).run()?;
/// assert!(c[(0, 0)] == 50.0 && !folder.path().join("progress").exists());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub(crate) folder: PathBuf,
    pub(crate) keep: bool,
}

impl Checkpoint {
    /// The folder is made if it is missing. Other files in it are left alone.
    pub fn new(folder: impl AsRef<Path>) -> Self {
        Self { folder: folder.as_ref().into(), keep: false }
    }

    /// Keeps it after success too, to be [removed](Self::remove) once the result is safe.
    #[must_use]
    pub fn keep(self) -> Self {
        Self { keep: true, ..self }
    }

    /// Removes its files, and then the folder if that is empty.
    pub fn remove(&self) -> Result<()> {
        store::remove(&self.folder)
    }
}

impl<P: AsRef<Path>> From<P> for Checkpoint {
    fn from(folder: P) -> Self {
        Self::new(folder)
    }
}
