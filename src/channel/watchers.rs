//! The tasks that are waiting for news of a job.

use std::sync::Mutex;
use std::task::Waker;

use crate::util::lock;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<Vec<Waker>>);

impl Watchers {
    /// Call this before looking at the job, so that no news can come in between.
    pub fn add(&self, waker: &Waker) {
        let mut wakers = lock(&self.0);
        if !wakers.iter().any(|known| known.will_wake(waker)) {
            wakers.push(waker.clone());
        }
    }

    /// No lock may be held, as a waker can poll at once.
    pub fn wake(&self) {
        let wakers = std::mem::take(&mut *lock(&self.0));
        // An executor's waker is foreign code, which must not take the thread with it.
        wakers.into_iter().for_each(|waker| _ = std::panic::catch_unwind(|| waker.wake()));
    }
}
