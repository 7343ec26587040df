//! A named pipe that belongs to one user.
//!
//! The server makes that user the pipe's owner, and lets nobody else open it. Any user can make a pipe of any name
//! first, but cannot give it to another, so a client checks the owner before it sends anything.

#![allow(unsafe_code)]

use std::fs::File;
use std::io;
use std::os::windows::fs::OpenOptionsExt;
use std::os::windows::io::{AsHandle, AsRawHandle, FromRawHandle, OwnedHandle};
use std::path::{Path, PathBuf};
use std::ptr::null_mut;

use interprocess::local_socket::prelude::*;
use interprocess::local_socket::{GenericFilePath, Stream};
use interprocess::os::windows::named_pipe::pipe_mode::Bytes;
use interprocess::os::windows::named_pipe::{DuplexPipeStream, PipeListener, PipeListenerOptions};
use interprocess::os::windows::security_descriptor::SecurityDescriptor;
use widestring::{U16CStr, U16CString};
use windows_sys::Win32::Foundation::{ERROR_PIPE_BUSY, LocalFree};
use windows_sys::Win32::Security::Authorization::{
    ConvertSidToStringSidW, GetSecurityInfo, SE_KERNEL_OBJECT,
};
use windows_sys::Win32::Security::{
    GetTokenInformation, OWNER_SECURITY_INFORMATION, PSID, SECURITY_MAX_SID_SIZE, TOKEN_QUERY, TOKEN_USER,
    TokenUser,
};
use windows_sys::Win32::Storage::FileSystem::{FILE_FLAG_OVERLAPPED, SECURITY_IDENTIFICATION};
use windows_sys::Win32::System::Pipes::WaitNamedPipeW;
use windows_sys::Win32::System::Threading::{GetCurrentProcess, OpenProcessToken};

pub type Listener = PipeListener<Bytes, Bytes>;

/// In each direction. With the default of 512 bytes, nearly every write waits for the other end to read.
const PIPE_BYTES: u32 = 256 << 10;
/// How long a client waits for the server to offer the pipe's next instance.
const BUSY_MILLISECONDS: u32 = 10_000;

pub fn default_path() -> PathBuf {
    format!(r"\\.\pipe\gpuslice-{}", std::env::var("USERNAME").unwrap_or_default()).into()
}

fn succeeded(result: i32) -> io::Result<()> {
    if result == 0 { Err(io::Error::last_os_error()) } else { Ok(()) }
}

/// A SID as text, such as `S-1-5-21-0-0-0-1000`.
///
/// # Safety
///
/// `sid` must point to one.
unsafe fn text_of(sid: PSID) -> io::Result<String> {
    let mut text = null_mut();
    // SAFETY: on success the call leaves a terminated string in `text`, which is ours to free.
    unsafe {
        succeeded(ConvertSidToStringSidW(sid, &mut text))?;
        let copy = U16CStr::from_ptr_str(text).to_string_lossy();
        LocalFree(text.cast());
        Ok(copy)
    }
}

/// The SID of this process's user. What an elevated process makes belongs to the Administrators group by default, but
/// its user stays the same.
fn user() -> io::Result<String> {
    const WORDS: usize = (size_of::<TOKEN_USER>() + SECURITY_MAX_SID_SIZE as usize).div_ceil(8);
    let (mut token, mut answer, mut bytes) = (null_mut(), [0_u64; WORDS], 0);
    // SAFETY: the token is a new handle of ours. `answer` is aligned for a `TOKEN_USER` and has the size given, and
    // the SID that is written there lies inside it.
    unsafe {
        succeeded(OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &mut token))?;
        let (token, answer) = (OwnedHandle::from_raw_handle(token), answer.as_mut_ptr());
        succeeded(GetTokenInformation(
            token.as_raw_handle(),
            TokenUser,
            answer.cast(),
            8 * WORDS as u32,
            &mut bytes,
        ))?;
        text_of((*answer.cast::<TOKEN_USER>()).User.Sid)
    }
}

fn owner(Stream::NamedPipe(pipe): &Stream) -> io::Result<String> {
    let (pipe, mut owner, mut descriptor) = (pipe.as_handle().as_raw_handle(), null_mut(), null_mut());
    // SAFETY: the pipe is open while it is borrowed. `owner` points into `descriptor`, which is ours to free.
    unsafe {
        let (kind, part) = (SE_KERNEL_OBJECT, OWNER_SECURITY_INFORMATION);
        match GetSecurityInfo(
            pipe,
            kind,
            part,
            &mut owner,
            null_mut(),
            null_mut(),
            null_mut(),
            &mut descriptor,
        ) {
            0 => {}
            code => return Err(io::Error::from_raw_os_error(code as i32)),
        }
        let text = if owner.is_null() { Ok(String::new()) } else { text_of(owner) };
        LocalFree(descriptor);
        text
    }
}

/// At the server's end, the pipe's access list has already kept other users out.
pub fn is_this_users(stream: &Stream) -> io::Result<bool> {
    Ok(owner(stream)? == user()?)
}

/// Refuses a path that is not a pipe's, which could otherwise open an ordinary file.
fn pipe_name(path: &Path) -> io::Result<U16CString> {
    path.to_fs_name::<GenericFilePath>()?;
    U16CString::from_os_str(path).map_err(io::Error::other)
}

fn stream_of(pipe: DuplexPipeStream<Bytes>) -> Stream {
    Stream::NamedPipe(pipe.into())
}

pub fn open(path: &Path) -> io::Result<Stream> {
    let (name, mut options) = (pipe_name(path)?, File::options());
    // At the level of identification, a server can learn who its client is but cannot act as that user.
    options
        .read(true)
        .write(true)
        .custom_flags(FILE_FLAG_OVERLAPPED)
        .security_qos_flags(SECURITY_IDENTIFICATION);
    loop {
        match options.open(path) {
            Err(cause) if cause.raw_os_error() == Some(ERROR_PIPE_BUSY as i32) => {
                // SAFETY: `name` is a terminated string.
                succeeded(unsafe { WaitNamedPipeW(name.as_ptr(), BUSY_MILLISECONDS) })?;
            }
            opened => return Ok(stream_of(OwnedHandle::from(opened?).try_into()?)),
        }
    }
}

/// Only one server can make a pipe's first instance, and none outlives its process.
pub fn listen(path: &Path) -> io::Result<Listener> {
    if open(path).is_ok() {
        return Err(super::taken());
    }
    let user = user()?;
    listen_with(path, &format!("O:{user}D:P(A;;GA;;;{user})"))
}

fn listen_with(path: &Path, security: &str) -> io::Result<Listener> {
    PipeListenerOptions::new()
        .path(pipe_name(path)?)
        .security_descriptor(Some(SecurityDescriptor::deserialize(&U16CString::from_str_truncate(security))?))
        .input_buffer_size_hint(PIPE_BYTES)
        .output_buffer_size_hint(PIPE_BYTES)
        .create_duplex()
}

pub fn accept(listener: &Listener) -> io::Result<Stream> {
    listener.accept().map(stream_of)
}

#[cfg(test)]
mod tests {
    use std::io::{Read, Write};

    use super::*;

    fn unused_path() -> PathBuf {
        format!(r"\\.\pipe\gpuslice-test-{}-{}", std::process::id(), crate::util::unique_id()).into()
    }

    #[test]
    fn the_pipe_is_its_users_own_and_takes_a_large_write_at_once() {
        let path = unused_path();
        let listener = listen(&path).unwrap();
        let mut client = super::super::connect(&path).unwrap();
        assert!(owner(&client).unwrap().starts_with("S-1-5-21-") || owner(&client).unwrap() == "S-1-5-18");
        // Nobody reads yet, so this would never return from a pipe with small buffers.
        client.write_all(&[7; 128 << 10]).unwrap();
        let mut received = vec![0; 128 << 10];
        accept(&listener).unwrap().read_exact(&mut received).unwrap();
        assert!(received == [7; 128 << 10]);
    }

    /// Only an administrator can give a pipe to the Administrators group, as under Wine.
    #[test]
    #[ignore = "needs an elevated process"]
    fn a_client_refuses_a_pipe_that_another_owns() {
        let path = unused_path();
        let _listener = listen_with(&path, "O:BAD:P(A;;GA;;;WD)").unwrap();
        let error = super::super::connect(&path).unwrap_err();
        assert!(error.message().contains("it belongs to another user"), "{error}");
    }
}
