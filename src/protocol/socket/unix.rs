//! A Unix socket that only its user can open.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

pub(crate) use interprocess::local_socket::Listener;
use interprocess::local_socket::prelude::*;
use interprocess::local_socket::{GenericFilePath, ListenerOptions, Stream};

#[allow(unsafe_code)]
fn user() -> libc::uid_t {
    // SAFETY: it takes nothing, and cannot fail.
    unsafe { libc::geteuid() }
}

pub fn default_path() -> PathBuf {
    let runtime = std::env::var_os("XDG_RUNTIME_DIR").filter(|folder| !folder.is_empty());
    runtime.map_or_else(std::env::temp_dir, PathBuf::from).join(format!("gpuslice-{}.sock", user()))
}

/// Keeps two servers that start together from clearing each other's socket.
struct Turn(PathBuf, #[expect(dead_code, reason = "it holds the lock")] File);

impl Turn {
    fn take(socket: &Path) -> io::Result<Self> {
        let mut path = socket.as_os_str().to_owned();
        path.push(".gpuslice-lock");
        let mut options = File::options();
        let file =
            options.append(true).create(true).mode(0o600).custom_flags(libc::O_NOFOLLOW).open(&path)?;
        file.try_lock().map_err(|_| io::Error::other("another server is starting there"))?;
        Ok(Self(path.into(), file))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// Removes a socket that nobody listens on, as the `refusal` to connect shows, and nothing else.
fn clear(path: &Path, refusal: &io::Error) -> io::Result<()> {
    match fs::symlink_metadata(path) {
        Ok(file) if !file.file_type().is_socket() => {
            Err(io::Error::other("that is a file, and not a socket"))
        }
        Ok(_) if refusal.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
        _ => Ok(()),
    }
}

pub fn open(path: &Path) -> io::Result<Stream> {
    Stream::connect(path.to_fs_name::<GenericFilePath>()?)
}

pub fn is_this_users(stream: &Stream) -> io::Result<bool> {
    Ok(stream.peer_creds()?.euid() == Some(user()))
}

pub fn listen(path: &Path) -> io::Result<Listener> {
    let _turn = Turn::take(path)?;
    match open(path) {
        Ok(_) => return Err(super::taken()),
        Err(cause) => clear(path, &cause)?,
    }
    let listener = ListenerOptions::new().name(path.to_fs_name::<GenericFilePath>()?).create_sync()?;
    // Whoever connects before the mode is set is turned away by the check of the user.
    fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
}

pub fn accept(listener: &Listener) -> io::Result<Stream> {
    listener.accept()
}
