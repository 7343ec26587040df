//! Brings a pause, a resume or a cancel to whichever device has the job, now or later.

use std::sync::Mutex;
use std::sync::mpsc::Sender;

use super::{Event, Request};
use crate::util::lock;

#[derive(Default)]
pub(crate) struct Steering(Mutex<State>);

#[derive(Default)]
struct State {
    paused: bool,
    cancelled: bool,
    /// The scheduler that has the job, or what wakes it where it is paused on the CPU.
    inbox: Option<Sender<Event>>,
    wake: Option<Box<dyn FnOnce() + Send>>,
}

impl Steering {
    pub fn request(&self, job: u64, request: Request) {
        let mut state = lock(&self.0);
        state.paused = request == Request::Pause;
        state.cancelled |= request == Request::Cancel;
        // A scheduler that has gone has ended all its jobs.
        let _ = state.inbox.as_ref().map(|inbox| inbox.send(Event::Request { job, request }));
        let wake = state.wake.take_if(|_| request != Request::Pause);
        drop(state);
        wake.into_iter().for_each(|wake| wake());
    }

    /// Sends `start` to a scheduler, and after it what has been asked of the job so far.
    pub fn hand_to(&self, job: u64, inbox: &Sender<Event>, start: Event) {
        let mut state = lock(&self.0);
        let asked = [(state.paused, Request::Pause), (state.cancelled, Request::Cancel)];
        let asked =
            asked.into_iter().filter_map(|(is, request)| is.then_some(Event::Request { job, request }));
        // If the scheduler has gone, the job's link is dropped here, and ends it.
        std::iter::once(start).chain(asked).for_each(|event| drop(inbox.send(event)));
        state.inbox = Some(inbox.clone());
    }

    pub fn is_cancelled(&self) -> bool {
        lock(&self.0).cancelled
    }

    /// If the job is paused, keeps `wake` until it no longer is, and says so.
    pub fn park(&self, wake: impl FnOnce() + Send + 'static) -> bool {
        let mut state = lock(&self.0);
        state.wake = (state.paused && !state.cancelled).then(|| Box::new(wake) as _);
        state.wake.is_some()
    }
}
