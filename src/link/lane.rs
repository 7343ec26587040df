use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::Result;
use crate::util::{no_thread, thread_named};

pub(crate) type Chore = Box<dyn FnOnce() + Send>;

/// A thread that runs closures in order, for work that must not hold up the scheduler. It ends with its
/// last handle.
#[derive(Clone)]
pub(crate) struct Lane(Arc<dyn Fn(Chore) + Send + Sync>);

/// Does not keep the thread from ending.
pub(crate) struct WeakLane(Weak<dyn Fn(Chore) + Send + Sync>);

impl WeakLane {
    pub fn upgrade(&self) -> Option<Lane> {
        self.0.upgrade().map(Lane)
    }
}

impl Lane {
    pub fn downgrade(&self) -> WeakLane {
        WeakLane(Arc::downgrade(&self.0))
    }

    pub fn start(name: &str) -> Result<Self> {
        let (sender, chores) = channel::<Chore>();
        let work = move || {
            for chore in chores {
                if catch_unwind(AssertUnwindSafe(chore)).is_err() {
                    log::error!("a job's callback panicked");
                }
            }
        };
        thread_named(name).spawn(work).map_err(no_thread)?;
        Ok(Self::through(move |chore| drop(sender.send(chore))))
    }

    /// On a thread that has other work too.
    pub fn through(send: impl Fn(Chore) + Send + Sync + 'static) -> Self {
        Self(Arc::new(send))
    }

    /// Waits up to `timeout` for the chores that it has been given.
    pub fn finish(&self, timeout: Duration) {
        let (done, finished) = channel::<()>();
        self.run(move || drop(done));
        let _ = finished.recv_timeout(timeout);
    }

    pub fn run(&self, chore: impl FnOnce() + Send + 'static) {
        (self.0)(Box::new(chore));
    }
}
