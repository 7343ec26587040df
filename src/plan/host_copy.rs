//! Copies of borrowed values, from which a buffer is restored after a loss.

use std::sync::{Arc, Mutex, OnceLock, Weak};

use crate::Result;
use crate::util::{COPY_SHARE, cores, in_parallel, lock, zeroed};

/// The memory of the last copy that was dropped. Touching fresh pages takes longer than an upload, so the next
/// copy of the same size reuses it. An idle engine frees it.
#[derive(Clone, Default)]
pub(crate) struct SpareHostMemory(Arc<Mutex<Vec<u8>>>);

impl SpareHostMemory {
    pub fn take(&self) -> Vec<u8> {
        std::mem::take(&mut lock(&self.0))
    }

    /// A copy of `bytes`, and the function that fills it. Whoever reads the copy waits for that function.
    pub fn copy<'b>(&self, bytes: &'b [u8]) -> Result<(Arc<HostCopy>, impl FnOnce() + Send + use<'b>)> {
        let spare = Some(self.take()).filter(|spare| spare.len() == bytes.len());
        let mut memory = spare.map_or_else(|| zeroed(bytes.len()), Ok)?;
        let copy = Arc::new(HostCopy { bytes: OnceLock::new(), spare: Arc::downgrade(&self.0) });
        Ok((Arc::clone(&copy), move || {
            // `memcpy` writes a large piece past the cache, which leaves more of the bandwidth to the upload beside it.
            let share = bytes.len().div_ceil(cores().div_ceil(2).min(8)).max(COPY_SHARE);
            in_parallel(memory.chunks_mut(share).zip(bytes.chunks(share)), |(to, from)| {
                to.copy_from_slice(from)
            });
            copy.bytes.get_or_init(|| memory);
        }))
    }
}

pub(crate) struct HostCopy {
    bytes: OnceLock<Vec<u8>>,
    spare: Weak<Mutex<Vec<u8>>>,
}

impl AsRef<[u8]> for HostCopy {
    fn as_ref(&self) -> &[u8] {
        self.bytes.wait()
    }
}

impl Drop for HostCopy {
    fn drop(&mut self) {
        if let Some((spare, bytes)) = self.spare.upgrade().zip(self.bytes.take()) {
            *lock(&spare) = bytes;
        }
    }
}
