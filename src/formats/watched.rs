//! A mapped matrix for a program that cannot promise that its file stays as it is.

use std::path::Path;
use std::sync::Arc;

use super::Reader;
use super::large::Mapped;
use crate::{MatrixView, Result};

/// A matrix that is mapped if it is large. A result is good only if `check` passes after the last value was read.
///
/// On Unix this takes over SIGBUS for the whole process, so that a file which shrinks reads as zeros until then.
/// Windows lets no program shorten a mapped file.
#[derive(Clone)]
pub struct Watched(Source);

#[derive(Clone)]
enum Source {
    Read { is_finite: bool },
    Mapped(Arc<Guarded>),
}

struct Guarded {
    #[cfg(unix)]
    guard: bus_errors::Guard,
    mapped: Arc<Mapped>,
}

impl Watched {
    /// Maps a large .npy file of `f32` (on Unix, for as long as the process runs), and reads any other.
    #[allow(unsafe_code)]
    pub fn open(path: &Path, reader: Reader) -> Result<(MatrixView<'static>, Self)> {
        // SAFETY: any bits are an `f32`, no index is made from one, and the guard stands in for pages that have gone.
        if let Some(guarded) = unsafe { Mapped::new(path) }?.and_then(Guarded::new) {
            return Ok((Arc::clone(&guarded.mapped).view()?, Self(Source::Mapped(Arc::new(guarded)))));
        }
        let matrix = reader.matrix(path)?;
        let is_finite = matrix.values().iter().all(|value| value.is_finite());
        Ok((matrix.into(), Self(Source::Read { is_finite })))
    }

    /// Fails if the file has changed.
    pub fn check(&self) -> Result<()> {
        let Source::Mapped(guarded) = &self.0 else { return Ok(()) };
        #[cfg(unix)]
        if guarded.guard.has_fired() {
            return Err(guarded.mapped.stamp.changed());
        }
        guarded.mapped.stamp.check()
    }

    /// Whether it has no infinity and no NaN.
    pub fn is_finite(&self) -> bool {
        match &self.0 {
            Source::Read { is_finite } => *is_finite,
            Source::Mapped(guarded) => (*guarded.mapped).as_ref().iter().all(|value| value.is_finite()),
        }
    }
}

impl Guarded {
    fn new(mapped: Mapped) -> Option<Self> {
        Some(Self {
            #[cfg(unix)]
            guard: bus_errors::Guard::new(&mapped.map)?,
            mapped: Arc::new(mapped),
        })
        // The guard's addresses must never come to mean anything else.
        .inspect(|guarded| std::mem::forget(cfg!(unix).then(|| Arc::clone(&guarded.mapped))))
    }
}

#[cfg(unix)]
#[allow(unsafe_code)]
mod bus_errors {
    use std::sync::atomic::Ordering::SeqCst;
    use std::sync::atomic::{AtomicBool, AtomicUsize};

    /// A mapping's address, or zero, and its length.
    struct Slot {
        start: AtomicUsize,
        len: AtomicUsize,
        has_fired: AtomicBool,
    }

    static SLOTS: [Slot; 4] = [const {
        Slot { start: AtomicUsize::new(0), len: AtomicUsize::new(0), has_fired: AtomicBool::new(false) }
    }; 4];

    pub struct Guard(&'static Slot);

    impl Guard {
        /// `None` if every slot is taken.
        pub fn new(map: &[u8]) -> Option<Self> {
            let start = map.as_ptr().expose_provenance();
            let slot =
                SLOTS.iter().find(|slot| slot.start.compare_exchange(0, start, SeqCst, SeqCst).is_ok())?;
            slot.len.store(map.len(), SeqCst);
            // SAFETY: zeros are a valid action, and the handler makes only system calls.
            let status = unsafe {
                let mut action: libc::sigaction = std::mem::zeroed();
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_SIGINFO;
                libc::sigaction(libc::SIGBUS, &action, std::ptr::null_mut())
            };
            Some(Self(slot)).filter(|_| status == 0)
        }

        pub fn has_fired(&self) -> bool {
            self.0.has_fired.load(SeqCst)
        }
    }

    /// Puts zeros in place of the mapping. A fault anywhere else happens again, and then ends the process.
    extern "C" fn handle(signal: libc::c_int, info: *mut libc::siginfo_t, _: *mut libc::c_void) {
        // SAFETY: the system passes a valid `info`, and only pages of our own read-only mapping are replaced.
        unsafe {
            let address = (*info).si_addr().addr();
            for slot in &SLOTS {
                let (start, len) = (slot.start.load(SeqCst), slot.len.load(SeqCst));
                if (start..start + len).contains(&address) {
                    slot.has_fired.store(true, SeqCst);
                    let (flags, start) =
                        (libc::MAP_FIXED | libc::MAP_PRIVATE | libc::MAP_ANON, start as *mut _);
                    if libc::mmap(start, len, libc::PROT_READ, flags, -1, 0) != libc::MAP_FAILED {
                        return;
                    }
                }
            }
            libc::signal(signal, libc::SIG_DFL);
        }
    }
}
