//! The memory that one client holds, on the host and on the device.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::{Error, ErrorKind, Result};

pub(super) struct Quota {
    limit: u64,
    used: Arc<AtomicU64>,
}

/// Counts against a quota until it is dropped.
pub(super) struct Charge {
    bytes: u64,
    used: Arc<AtomicU64>,
}

impl Drop for Charge {
    fn drop(&mut self) {
        self.used.fetch_sub(self.bytes, Ordering::Relaxed);
    }
}

impl Quota {
    pub fn new(limit: u64) -> Self {
        Self { limit, used: Arc::default() }
    }

    pub fn used(&self) -> u64 {
        self.used.load(Ordering::Relaxed)
    }

    pub fn left(&self) -> u64 {
        self.limit.saturating_sub(self.used())
    }

    pub fn charge(&self, what: &str, bytes: u64) -> Result<Charge> {
        let add = |used: u64| used.checked_add(bytes).filter(|&sum| sum <= self.limit);
        let used = self.used.fetch_update(Ordering::Relaxed, Ordering::Relaxed, add);
        used.map(|_| Charge { bytes, used: Arc::clone(&self.used) }).map_err(|used| {
            let limit = self.limit;
            let message = format!(
                "{what} needs {bytes} bytes, and this client holds {used} of the {limit} that it may"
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
