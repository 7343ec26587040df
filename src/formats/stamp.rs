use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use super::unreadable;
use crate::{Error, Result};
use std::io::BufReader;

/// An open file's size and time of change, which show whether another program has written to it since. A file that is
/// renamed over it leaves it as it was.
#[derive(Debug)]
pub(super) struct Stamp {
    file: File,
    path: PathBuf,
    /// `None` for a pipe or a device.
    seen: Option<(u64, Option<SystemTime>)>,
}

impl Stamp {
    pub fn new(file: &File, path: &Path) -> Result<Self> {
        let file = file.try_clone().map_err(|cause| unreadable(cause).about(path.display()))?;
        Ok(Self { seen: look(&file), file, path: path.into() })
    }

    pub fn size(&self) -> u64 {
        self.seen.map_or(0, |(size, _)| size)
    }

    pub fn check(&self) -> Result<()> {
        if look(&self.file) == self.seen { Ok(()) } else { Err(self.changed()) }
    }

    pub fn changed(&self) -> Error {
        Error::input("changed while it was being read")
            .with_hint("try again when no other program is writing it")
            .about(self.path.display())
    }
}

fn look(file: &File) -> Option<(u64, Option<SystemTime>)> {
    file.metadata().ok().filter(|found| found.is_file()).map(|found| (found.len(), found.modified().ok()))
}

/// Fails if another program changes the file meanwhile.
pub(super) fn with_file<T>(path: &Path, read: impl FnOnce(BufReader<File>, u64) -> Result<T>) -> Result<T> {
    let file = File::open(path).map_err(|cause| unreadable(cause).about(path.display()))?;
    let stamp = Stamp::new(&file, path)?;
    let result = read(BufReader::with_capacity(1 << 16, file), stamp.size());
    stamp.check()?;
    result.map_err(|error| error.about(path.display()))
}
