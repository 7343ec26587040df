//! A Unix socket or a named pipe that only one user can open.

use std::io;
use std::path::{Path, PathBuf};

use interprocess::local_socket::prelude::*;
use interprocess::local_socket::{GenericFilePath, ListenerOptions};
pub(crate) use interprocess::local_socket::{Listener, Stream};
pub(crate) use native::default_path;

use crate::{Error, ErrorKind, Result};

pub(crate) const BUFFER_BYTES: usize = 64 << 10;

fn failure(path: &Path, what: &str, cause: io::Error) -> Error {
    Error::new(ErrorKind::Server, format!("{what} {}: {cause}", path.display()))
}

fn open(path: &Path) -> io::Result<Stream> {
    Stream::connect(path.to_fs_name::<GenericFilePath>()?)
}

pub(crate) fn connect(path: &Path) -> Result<Stream> {
    let stream = open(path).map_err(|cause| {
        failure(path, "cannot reach a server at", cause).with_hint("`gpuslice serve` starts one")
    })?;
    peer(&stream).map_err(|cause| failure(path, "will not use the server at", cause))?;
    Ok(stream)
}

/// The process at the other end, where the system tells. It fails if that is another user's.
pub(crate) fn peer(stream: &Stream) -> io::Result<Option<u32>> {
    let peer = stream.peer_creds()?;
    #[cfg(unix)]
    if peer.euid() != Some(native::user()) {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(peer.pid().and_then(|pid| i64::from(pid).try_into().ok()))
}

/// Writes as many of `bytes` as the socket takes without a wait, and returns how many. A failure shows in the next
/// write that may wait.
#[cfg(any(target_os = "linux", target_os = "android"))]
#[allow(unsafe_code)]
pub(crate) fn write_at_once(Stream::UdSocket(stream): &Stream, bytes: &[u8]) -> usize {
    use std::os::fd::AsRawFd;
    let (socket, flags) = (stream.inner().as_raw_fd(), libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL);
    // SAFETY: the socket is open while `stream` is borrowed, and the pointer and the length are those of `bytes`.
    unsafe { libc::send(socket, bytes.as_ptr().cast(), bytes.len(), flags) }.max(0) as usize
}

/// Elsewhere, a single write cannot be told not to wait.
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(crate) fn write_at_once(_: &Stream, _: &[u8]) -> usize {
    0
}

/// Makes a connection that a listener will wake for, and says whether it could.
pub(crate) fn wake(path: &Path) -> bool {
    open(path).is_ok()
}

pub(crate) fn accept(listener: &Listener) -> io::Result<Stream> {
    listener.accept()
}

/// Dropping the listener removes its socket.
pub(crate) fn listen(path: &Path) -> Result<Listener> {
    let listen = || {
        let _turn = native::Turn::take(path)?;
        match open(path) {
            Ok(_) => return Err(io::Error::new(io::ErrorKind::AddrInUse, "another server is running there")),
            Err(cause) => native::clear(path, &cause)?,
        }
        native::bind(ListenerOptions::new().name(path.to_fs_name::<GenericFilePath>()?), path)
    };
    listen().map_err(|cause| failure(path, "cannot serve at", cause))
}

#[cfg(unix)]
mod native {
    use std::fs::{self, File, Permissions};
    use std::os::unix::fs::{FileTypeExt, OpenOptionsExt, PermissionsExt};

    use super::*;

    #[allow(unsafe_code)]
    pub fn user() -> libc::uid_t {
        // SAFETY: it takes nothing, and cannot fail.
        unsafe { libc::geteuid() }
    }

    pub fn default_path() -> PathBuf {
        let runtime = std::env::var_os("XDG_RUNTIME_DIR").filter(|folder| !folder.is_empty());
        runtime.map_or_else(std::env::temp_dir, PathBuf::from).join(format!("gpuslice-{}.sock", user()))
    }

    /// Keeps two servers that start together from clearing each other's socket.
    pub struct Turn(PathBuf, #[expect(dead_code, reason = "it holds the lock")] File);

    impl Turn {
        pub fn take(socket: &Path) -> io::Result<Self> {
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
    pub fn clear(path: &Path, refusal: &io::Error) -> io::Result<()> {
        match fs::symlink_metadata(path) {
            Ok(file) if !file.file_type().is_socket() => {
                Err(io::Error::other("that is a file, and not a socket"))
            }
            Ok(_) if refusal.kind() == io::ErrorKind::ConnectionRefused => fs::remove_file(path),
            _ => Ok(()),
        }
    }

    /// Whoever connects before the mode is set is turned away by the check of the user.
    pub fn bind(options: ListenerOptions, path: &Path) -> io::Result<Listener> {
        let listener = options.create_sync()?;
        fs::set_permissions(path, Permissions::from_mode(0o600)).map(|()| listener)
    }
}

#[cfg(windows)]
mod native {
    use interprocess::os::windows::local_socket::ListenerOptionsExt;
    use interprocess::os::windows::security_descriptor::SecurityDescriptor;

    use super::*;

    pub fn default_path() -> PathBuf {
        format!(r"\\.\pipe\gpuslice-{}", std::env::var("USERNAME").unwrap_or_default()).into()
    }

    /// Only one server can make a pipe's first instance, and none outlives its process.
    pub struct Turn;

    impl Turn {
        pub fn take(_: &Path) -> io::Result<Self> {
            Ok(Self)
        }
    }

    pub fn clear(_: &Path, _: &io::Error) -> io::Result<()> {
        Ok(())
    }

    pub fn bind(options: ListenerOptions, _: &Path) -> io::Result<Listener> {
        let only_the_owner = SecurityDescriptor::deserialize(widestring::u16cstr!("D:P(A;;GA;;;OW)"))?;
        options.security_descriptor(only_the_owner).create_sync()
    }
}
