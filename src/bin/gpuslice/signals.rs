//! Ctrl-C, and the other signals that ask a process to end.

use gpuslice::ErrorKind;

use crate::failure::{Failure, Outcome};

/// Calls `handler` for each. One that was ignored at the start, as a hang-up is under `nohup`, stays ignored.
#[allow(unsafe_code)]
pub fn on_interrupt(handler: impl FnMut() + Send + 'static) -> Outcome {
    #[cfg(unix)]
    // SAFETY: ignoring a signal runs no code.
    let ignore = |signal| unsafe { libc::signal(signal, libc::SIG_IGN) };
    #[cfg(unix)]
    let ignored = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM].map(|signal| {
        // SAFETY: zeros are a valid action, and with no new one the call only reads the old.
        unsafe {
            let mut old: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, std::ptr::null(), &mut old);
            (old.sa_sigaction == libc::SIG_IGN).then_some(signal)
        }
    });
    ctrlc::set_handler(handler)
        .map_err(|cause| Failure::new(ErrorKind::Internal, format!("cannot catch Ctrl-C: {cause}")))?;
    #[cfg(unix)]
    for signal in ignored.into_iter().flatten() {
        ignore(signal);
    }
    Ok(())
}

/// Skips the driver's exit handlers, which can crash while other threads are in the driver. Windows stops those first.
#[allow(unsafe_code)]
pub fn exit_now(status: i32) -> ! {
    #[cfg(unix)]
    // SAFETY: it only ends the process.
    unsafe {
        libc::_exit(status)
    }
    #[cfg(not(unix))]
    std::process::exit(status)
}
