use std::fs::{self, File, TryLockError};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

/// A process that has just been killed holds its lock until the system has torn it down.
const PATIENCE: Duration = Duration::from_secs(3);

/// A hidden file beside its target. It takes the target's place once it is finished, and is removed if it never is.
/// Its name is fixed, so one that a killed process left is cleared by the next.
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
            // Windows may keep a removed file's name for as long as the file is open.
            drop(old);
            // Its owner may have published it meanwhile. If it is still there, creating ours fails.
            let _ = fs::remove_file(&path);
        }
        let file = File::options().read(true).write(true).create_new(true).open(&path)?;
        // Not every file system has locks.
        let _ = file.try_lock();
        Ok(Self { file, path: Some(path), target })
    }

    /// Moves the finished file into place. If it cannot go there, as on Windows while another program has the target
    /// open, it is kept under a name that the error gives.
    pub fn publish(&mut self) -> io::Result<()> {
        self.file.sync_all()?;
        let Some(path) = self.path.take() else { return Ok(()) };
        let permissions =
            self.target.metadata().ok().filter(|old| old.is_file()).map(|old| old.permissions());
        let moved = (permissions.into_iter().try_for_each(|old| self.file.set_permissions(old)))
            .and_then(|()| fs::rename(&path, &self.target))
            .map_err(|cause| {
                let kept = self.keep(&path).unwrap_or(path);
                io::Error::new(cause.kind(), format!("{cause}; the result is kept as {}", kept.display()))
            });
        let _ = self.file.unlock();
        moved
    }

    /// Gives the file a name that is free and that no later draft clears: `c.kept-1.npy` for `c.npy`.
    fn keep(&self, path: &Path) -> io::Result<PathBuf> {
        let extension = self.target.extension().unwrap_or_default();
        for number in 1.. {
            let mut name = self.target.file_stem().unwrap_or_default().to_owned();
            name.push(format!(".kept-{number}{}", if extension.is_empty() { "" } else { "." }));
            name.push(extension);
            let kept = self.target.with_file_name(name);
            // The empty file reserves the name, as renaming would replace whatever had it.
            match File::create_new(&kept).map(drop) {
                Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {}
                reserved => return reserved.and_then(|()| fs::rename(path, &kept)).map(|()| kept),
            }
        }
        Err(io::ErrorKind::AlreadyExists.into())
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
        let mut first = Draft::new(&target).unwrap();
        assert!(Draft::new(&target).unwrap_err().to_string().contains("another process"));
        std::thread::scope(|scope| {
            let second = scope.spawn(|| Draft::new(&target)?.publish());
            // A process that dies closes the file and leaves it there.
            first.path = None;
            drop(first);
            second.join().unwrap().unwrap();
        });
        assert!(target.exists());
    }

    #[test]
    fn a_result_that_cannot_replace_its_target_is_kept_and_named() {
        let folder = tempfile::tempdir().unwrap();
        let target = folder.path().join("c.npy");
        // No system renames a file over a folder.
        fs::create_dir(&target).unwrap();
        let names = ["c.kept-1.npy", "c.kept-2.npy"];
        for name in names {
            let mut draft = Draft::new(&target).unwrap();
            io::Write::write_all(&mut draft.file, name.as_bytes()).unwrap();
            let message = draft.publish().unwrap_err().to_string();
            assert!(message.contains("the result is kept as") && message.ends_with(name), "{message}");
        }
        assert_eq!(names.map(|name| fs::read_to_string(folder.path().join(name)).unwrap()), names);
        assert_eq!(folder.path().read_dir().unwrap().count(), 3);
    }
}
