//! The way to a scheduler.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use super::Event;

/// An event for a scheduler that has gone is dropped.
#[derive(Clone)]
pub(crate) struct Inbox {
    events: Sender<Event>,
    wake_up: SyncSender<()>,
}

/// The scheduler's side of an inbox.
pub(crate) struct InboxReceiver {
    pub events: Receiver<Event>,
    pub wake_up: Receiver<()>,
}

impl Inbox {
    pub fn new() -> (Self, InboxReceiver) {
        let (events, wake_up) = (channel(), sync_channel(1));
        (
            Self { events: events.0, wake_up: wake_up.0 },
            InboxReceiver { events: events.1, wake_up: wake_up.1 },
        )
    }

    pub fn send(&self, event: Event) {
        self.send_without_waking(event);
        self.wake();
    }

    pub fn send_without_waking(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub fn wake(&self) {
        let _ = self.wake_up.try_send(());
    }
}
