use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A process that has just been killed holds its lock until the system has torn it down.
const PATIENCE: Duration = Duration::from_secs(3);

/// A hidden file beside its target, which takes the target's place or else is removed. Its name is fixed, so
/// one that a killed process left is cleared by the next.
#[derive(Debug)]
pub(super) struct Draft {
    pub file: File,
    /// `None` once it has been published.
    path: Option<PathBuf>,
    target: PathBuf,
}

impl Draft {
    pub fn new(target: &Path) -> io::Result<Self> {
        // A symbolic link stays, and the file behind it is replaced.
        let target = target.canonicalize().unwrap_or_else(|_| target.into());
        let name = target.file_name().ok_or(io::ErrorKind::InvalidFilename)?;
        let path = target.with_file_name(format!(
            ".gpuslice-{:016x}.draft",
            xxhash_rust::xxh3::xxh3_64(name.as_encoded_bytes())
        ));
        if let Ok(old) = File::open(&path) {
            let since = Instant::now();
            while matches!(old.try_lock(), Err(TryLockError::WouldBlock)) {
                if since.elapsed() > PATIENCE {
                    return Err(io::Error::other("another process is writing it"));
                }
                std::thread::sleep(PATIENCE / 100);
            }
            // Its owner may have published it meanwhile. If it is still there, creating ours fails.
            let _ = fs::remove_file(&path);
        }
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        // Not every file system has locks.
        let _ = file.try_lock();
        Ok(Self { file, path: Some(path), target })
    }

    pub fn publish(&mut self) -> io::Result<()> {
        if let Ok(old) = self.target.metadata() {
            self.file.set_permissions(old.permissions())?;
        }
        self.file.sync_all()?;
        self.path.iter().try_for_each(|path| fs::rename(path, &self.target))?;
        self.path = None;
        let _ = self.file.unlock();
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        // There is nobody to tell, and the next draft clears it.
        let _ = self.path.as_ref().map(fs::remove_file);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_draft_waits_for_a_dying_writer_and_refuses_a_live_one() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("c.npy");
        let first = Draft::new(&target).unwrap();
        assert!(Draft::new(&target).unwrap_err().to_string().contains("another process"));
        std::thread::scope(|scope| {
            let second = scope.spawn(|| Draft::new(&target)?.publish());
            first.file.unlock().unwrap();
            second.join().unwrap().unwrap();
        });
        assert!(target.exists());
    }
}
