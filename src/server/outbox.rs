//! The way to whoever writes a client's replies.

use std::collections::VecDeque;
use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};
use std::sync::{Arc, Mutex};

use crate::Error;
use crate::channel::Closure;
use crate::protocol::{Payload, Reply};
use crate::util::lock;
use std::any::Any;

pub(super) struct Outgoing {
    pub id: u64,
    pub reply: Reply,
    pub payload: Payload<'static>,
    pub _held: Held,
}

pub(super) enum Notice {
    /// For a request that has started no job.
    Answer(Outgoing),
    /// A job has started whose progress or parts are wanted.
    Watch,
    Ended(u64),
    /// A request of a call is waiting. Done by the writer, it saves the answer the way through another thread.
    Closure,
    Close(Option<Error>),
}

/// A notice for a writer that has gone is dropped.
#[derive(Clone)]
pub(super) struct Outbox {
    notices: Sender<Notice>,
    wake_up: SyncSender<()>,
    is_hushed: Arc<Mutex<bool>>,
    /// These hold memory of the device, so they are kept where a writer that is stuck cannot keep them.
    closures: Arc<Mutex<Option<VecDeque<Closure>>>>,
}

impl Outbox {
    /// Also returns the notices, and what wakes the thread which writes.
    pub fn new() -> (Self, Receiver<Notice>, Receiver<()>) {
        let (notices, wake_up) = (channel(), sync_channel(1));
        let closures = Arc::new(Mutex::new(Some(VecDeque::new())));
        (
            Self { notices: notices.0, wake_up: wake_up.0, is_hushed: Arc::default(), closures },
            notices.1,
            wake_up.1,
        )
    }

    pub fn send(&self, notice: Notice) {
        let _ = self.notices.send(notice);
        if !*lock(&self.is_hushed) {
            self.wake();
        }
    }

    pub fn send_chore(&self, closure: Closure) {
        if let Some(closures) = lock(&self.closures).as_mut() {
            closures.push_back(closure);
        }
        self.send(Notice::Closure);
    }

    pub fn do_chore(&self) {
        let closure = lock(&self.closures).as_mut().and_then(VecDeque::pop_front);
        closure.into_iter().for_each(|closure| closure());
    }

    /// Drops the closures that are waiting, and all that come later.
    pub fn drop_chores(&self) {
        let closures = lock(&self.closures).take();
        drop(closures);
    }

    pub fn wake(&self) {
        let _ = self.wake_up.try_send(());
    }

    /// Notices wake nobody while it is hushed, so whoever ends that must then look for any.
    pub fn hush(&self, is: bool) {
        *lock(&self.is_hushed) = is;
    }
}

/// What must stay counted against a client, or alive, while something else is.
pub(super) type Held = Vec<Arc<dyn Any + Send + Sync>>;
