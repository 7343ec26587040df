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
    Error::input(
        "a checkpoint is only for a new result, and not for one that is written into existing memory",
    )
    .with_hint("use `run` or `spawn`")
}

/// A folder in which a job saves its progress, so that the same job can resume later, on any device.
///
/// A job is identified by the contents of its inputs, its kernels and its options. A checkpoint that is
/// damaged or belongs to another job is refused and left untouched, and so is a folder that another job is
/// using. A job that is cancelled or fails saves what it has finished. A job that succeeds removes the
/// checkpoint.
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

    /// Keeps the checkpoint even if the job succeeds. Call [`remove`](Self::remove) once you have stored the
    /// result.
    ///
    /// ```
    /// use gpuslice::{Checkpoint, Engine, Matrix};
    ///
    /// let (folder, a) = (tempfile::tempdir()?, Matrix::from_fn(50, 50, |_, _| 1.0));
    /// let path = folder.path().join("progress");
    /// Engine::new()?.matmul(&a, &a).checkpoint(Checkpoint::new(&path).keep()).run()?;
    /// assert!(path.exists());
    /// Checkpoint::new(&path).remove()?;
    /// assert!(!path.exists());
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    #[must_use]
    pub fn keep(self) -> Self {
        Self { keep: true, ..self }
    }

    /// Removes the checkpoint's files, and then its folder if that is empty.
    pub fn remove(&self) -> Result<()> {
        store::remove(&self.folder)
    }
}

impl<P: AsRef<Path>> From<P> for Checkpoint {
    fn from(folder: P) -> Self {
        Self::new(folder)
    }
}
