//! A Unix socket or a named pipe that only one user can open.

#[cfg_attr(unix, path = "unix.rs")]
#[cfg_attr(windows, path = "windows.rs")]
mod native;

use std::io;
use std::path::Path;

pub(crate) use interprocess::local_socket::Stream;
use interprocess::local_socket::prelude::*;
pub(crate) use native::{Listener, accept, default_path};

use crate::{Error, ErrorKind, Result};

pub(crate) const BUFFER_BYTES: usize = 64 << 10;

fn failure(path: &Path, what: &str, cause: io::Error) -> Error {
    Error::new(ErrorKind::Server, format!("{what} {}: {cause}", path.display()))
}

fn taken() -> io::Error {
    io::Error::new(io::ErrorKind::AddrInUse, "another server is running there")
}

pub(crate) fn connect(path: &Path) -> Result<Stream> {
    let stream = native::open(path).map_err(|cause| {
        failure(path, "cannot reach a server at", cause).with_hint("`gpuslice serve` starts one")
    })?;
    peer(&stream).map_err(|cause| failure(path, "will not use the server at", cause))?;
    Ok(stream)
}

/// The process at the other end, where the system tells. It fails if that is another user's.
pub(crate) fn peer(stream: &Stream) -> io::Result<Option<u32>> {
    if !native::is_this_users(stream)? {
        return Err(io::Error::new(io::ErrorKind::PermissionDenied, "it belongs to another user"));
    }
    Ok(stream.peer_creds()?.pid().and_then(|pid| i64::from(pid).try_into().ok()))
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
    native::open(path).is_ok()
}

/// Dropping the listener removes its socket.
pub(crate) fn listen(path: &Path) -> Result<Listener> {
    native::listen(path).map_err(|cause| failure(path, "cannot serve at", cause))
}
