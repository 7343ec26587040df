//! Tells when no thread has any part of a device left. A process that exits while one is in the driver can crash.

use std::convert::Infallible;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Instant;

use crate::util::lock;

/// Goes with whatever of a device leaves the scheduler's thread, and is dropped after it.
#[derive(Clone)]
pub(super) struct DeviceGuard {
    _held: Sender<Infallible>,
}

#[derive(Clone)]
pub(crate) struct DeviceClosed(Arc<Mutex<Receiver<Infallible>>>);

impl DeviceGuard {
    pub fn new() -> (Self, DeviceClosed) {
        let (_held, gone) = channel();
        (Self { _held }, DeviceClosed(Arc::new(Mutex::new(gone))))
    }
}

impl DeviceClosed {
    /// Waits until every [`DeviceGuard`] has gone.
    pub fn wait(&self, deadline: Instant) {
        let gone = lock(&self.0);
        let _ = gone.recv_timeout(deadline - Instant::now());
    }
}
