//! The way to whoever writes a client's replies.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};

use super::tenant::Held;
use crate::Error;
use crate::protocol::{Parcel, Reply};
use crate::util::lock;

pub(super) struct Outgoing {
    pub id: u64,
    pub reply: Reply,
    pub parcel: Parcel<'static>,
    pub _held: Held,
}

pub(super) enum Notice {
    /// For a request that has started no job.
    Answer(Outgoing),
    /// A job has started whose progress or parts are wanted.
    Watch,
    Ended(u64),
    /// An errand of a call, which saves its answer the way through another thread.
    Chore(Box<dyn FnOnce() + Send>),
    Close(Option<Error>),
}

/// A notice for a writer that has gone is dropped.
#[derive(Clone)]
pub(super) struct Outbox {
    notices: Sender<Notice>,
    bell: SyncSender<()>,
    is_hushed: Arc<Mutex<bool>>,
}

impl Outbox {
    /// Also returns the notices, and the bell that wakes the thread which writes.
    pub fn new() -> (Self, Receiver<Notice>, Receiver<()>) {
        let (notices, bell) = (channel(), sync_channel(1));
        (Self { notices: notices.0, bell: bell.0, is_hushed: Arc::default() }, notices.1, bell.1)
    }

    pub fn send(&self, notice: Notice) {
        let _ = self.notices.send(notice);
        if !*lock(&self.is_hushed) {
            self.ring();
        }
    }

    pub fn ring(&self) {
        let _ = self.bell.try_send(());
    }

    /// Notices wake nobody while it is hushed, so whoever ends that must then look for any.
    pub fn hush(&self, is: bool) {
        *lock(&self.is_hushed) = is;
    }
}
