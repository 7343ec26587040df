//! The memory that one client holds, on the host and on the device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Debug)]
pub(super) struct Quota {
    limit: u64,
    used: Arc<AtomicU64>,
}

/// Counts against a quota until it is dropped.
#[derive(Debug)]
pub(super) struct Charge {
    bytes: AtomicU64,
    quota: Quota,
}

impl Charge {
    /// Says whether there was room. One thread at a time may do this.
    pub fn grow_to(&self, bytes: u64) -> bool {
        let more = bytes.saturating_sub(self.bytes.load(Ordering::Relaxed));
        self.quota.take(more).inspect(|_| _ = self.bytes.fetch_add(more, Ordering::Relaxed)).is_ok()
    }
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.quota.used.fetch_sub(*self.bytes.get_mut(), Ordering::Relaxed);
    }
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    /// Either way, it returns what was used before.
    fn take(&self, bytes: u64) -> std::result::Result<u64, u64> {
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add)
    }

    pub fn charge(&self, what: &str, bytes: u64) -> Result<Charge> {
        self.take(bytes).map(|_| Charge { bytes: bytes.into(), quota: self.clone() }).map_err(|used| {
            let limit = self.limit;
            let message = format!(
                "{what} needs {bytes} bytes, and this client holds {used} of the {limit} that it is allowed"
            );
            Error::new(ErrorKind::OutOfMemory, message)
                .with_hint("free something, or raise `serve --client-memory`")
        })
    }
}

/// The product of some sizes, or as much as can be counted.
pub(super) fn product<const N: usize>(sizes: [usize; N]) -> u64 {
    sizes.into_iter().fold(1, |product, size| product.saturating_mul(size as u64))
}
