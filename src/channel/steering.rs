//! Brings a pause, a resume or a cancel to whichever device has the job, now or later.

use std::sync::Mutex;

use crate::util::lock;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Request {
    Pause,
    Resume,
    Cancel,
}

#[derive(Default)]
pub(crate) struct Steering(Mutex<State>);

#[derive(Default)]
struct State {
    paused: bool,
    cancelled: bool,
    /// What tells the scheduler or the server that has the job, and what wakes it where it is paused on the CPU.
    tell: Option<Box<dyn Fn(Request) + Send>>,
    wake: Option<Box<dyn FnOnce() + Send>>,
}

impl Steering {
    pub fn request(&self, request: Request) {
        let mut state = lock(&self.0);
        state.paused = request == Request::Pause;
        state.cancelled |= request == Request::Cancel;
        state.tell.iter().for_each(|tell| tell(request));
        let wake = state.wake.take_if(|_| request != Request::Pause);
        drop(state);
        wake.into_iter().for_each(|wake| wake());
    }

    /// Tells whoever has just been sent the job what has been asked of it so far, and from now on.
    pub fn hand_to(&self, tell: impl Fn(Request) + Send + 'static) {
        let mut state = lock(&self.0);
        let asked = [(state.paused, Request::Pause), (state.cancelled, Request::Cancel)];
        asked.into_iter().filter(|(is, _)| *is).for_each(|(_, request)| tell(request));
        state.tell = Some(Box::new(tell));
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
