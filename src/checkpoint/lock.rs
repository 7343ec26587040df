//! Keeps a checkpoint's folder to one job. The system releases the lock if the process dies, and no file is left.

use std::fs::File;
use std::io;
use std::path::Path;
use std::time::{Duration, Instant};

/// A job that has just been dropped, or a process that has just been killed, needs a moment to let go.
const PATIENCE: Duration = Duration::from_millis(1500);

pub(super) struct Lock(#[expect(dead_code, reason = "it holds the lock")] File);

impl Lock {
    /// The error is `WouldBlock` if another job has the folder.
    pub fn take(folder: &Path) -> io::Result<Self> {
        let since = Instant::now();
        loop {
            match try_lock(folder) {
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock && since.elapsed() < PATIENCE => {
                    std::thread::sleep(PATIENCE / 100);
                }
                outcome => return outcome.map(Self),
            }
        }
    }
}

#[cfg(unix)]
fn try_lock(folder: &Path) -> io::Result<File> {
    let file = File::open(folder)?;
    match file.try_lock() {
        Err(std::fs::TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
        // Not every file system has locks.
        _ => Ok(file),
    }
}

/// Windows cannot lock a folder, so a file in it is opened for nobody else, and is deleted when it is closed.
#[cfg(windows)]
fn try_lock(folder: &Path) -> io::Result<File> {
    use std::os::windows::fs::OpenOptionsExt;
    const FILE_FLAG_DELETE_ON_CLOSE: u32 = 0x0400_0000;
    const ERROR_SHARING_VIOLATION: i32 = 32;
    let mut options = File::options();
    options.write(true).create(true).share_mode(0).custom_flags(FILE_FLAG_DELETE_ON_CLOSE);
    options.open(folder.join("lock.gpuslice-tmp")).map_err(|cause| match cause.raw_os_error() {
        Some(ERROR_SHARING_VIOLATION) => io::ErrorKind::WouldBlock.into(),
        _ => cause,
    })
}
