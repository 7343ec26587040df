//! The way to a scheduler.

use std::sync::mpsc::{Receiver, Sender, SyncSender, channel, sync_channel};

use super::Event;

/// An event for a scheduler that has gone is dropped.
#[derive(Clone)]
pub(crate) struct Inbox {
    events: Sender<Event>,
    bell: SyncSender<()>,
}

/// The scheduler's side of an inbox.
pub(crate) struct Mail {
    pub events: Receiver<Event>,
    pub bell: Receiver<()>,
}

impl Inbox {
    pub fn new() -> (Self, Mail) {
        let (events, bell) = (channel(), sync_channel(1));
        (Self { events: events.0, bell: bell.0 }, Mail { events: events.1, bell: bell.1 })
    }

    pub fn send(&self, event: Event) {
        self.leave(event);
        self.ring();
    }

    /// Wakes nobody.
    pub fn leave(&self, event: Event) {
        let _ = self.events.send(event);
    }

    pub fn ring(&self) {
        let _ = self.bell.try_send(());
    }
}
