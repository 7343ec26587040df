//! The way to whoever writes a client's replies.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};

use super::tenant::Held;
use crate::Error;
use crate::link::Chore;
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
    /// An errand of a call is waiting. Done by the writer, it saves the answer the way through another thread.
    Chore,
    Close(Option<Error>),
}

/// A notice for a writer that has gone is dropped.
#[derive(Clone)]
pub(super) struct Outbox {
    notices: Sender<Notice>,
    bell: SyncSender<()>,
    is_hushed: Arc<Mutex<bool>>,
    /// These hold memory of the device, so they are kept where a writer that is stuck cannot keep them.
    chores: Arc<Mutex<Option<VecDeque<Chore>>>>,
}

impl Outbox {
    /// Also returns the notices, and the bell that wakes the thread which writes.
    pub fn new() -> (Self, Receiver<Notice>, Receiver<()>) {
        let (notices, bell) = (channel(), sync_channel(1));
        let chores = Arc::new(Mutex::new(Some(VecDeque::new())));
        (Self { notices: notices.0, bell: bell.0, is_hushed: Arc::default(), chores }, notices.1, bell.1)
    }

    pub fn send(&self, notice: Notice) {
        let _ = self.notices.send(notice);
        if !*lock(&self.is_hushed) {
            self.ring();
        }
    }

    pub fn send_chore(&self, chore: Chore) {
        if let Some(chores) = lock(&self.chores).as_mut() {
            chores.push_back(chore);
        }
        self.send(Notice::Chore);
    }

    pub fn do_chore(&self) {
        let chore = lock(&self.chores).as_mut().and_then(VecDeque::pop_front);
        chore.into_iter().for_each(|chore| chore());
    }

    /// Drops the chores that are waiting, and all that come later.
    pub fn drop_chores(&self) {
        let chores = lock(&self.chores).take();
        drop(chores);
    }

    pub fn ring(&self) {
        let _ = self.bell.try_send(());
    }

    /// Notices wake nobody while it is hushed, so whoever ends that must then look for any.
    pub fn hush(&self, is: bool) {
        *lock(&self.is_hushed) = is;
    }
}
