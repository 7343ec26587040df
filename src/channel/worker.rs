use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::channel;
use std::sync::{Arc, Weak};
use std::time::Duration;

use crate::Result;
use crate::util::{no_thread, thread_named};

pub(crate) type Closure = Box<dyn FnOnce() + Send>;

/// A thread that runs closures in order, for work that must not hold up the scheduler. It ends with its
/// last handle.
#[derive(Clone)]
pub(crate) struct WorkerThread(Arc<dyn Fn(Closure) + Send + Sync>);

/// Does not keep the thread from ending.
pub(crate) struct WeakWorkerThread(Weak<dyn Fn(Closure) + Send + Sync>);

impl WeakWorkerThread {
    pub fn upgrade(&self) -> Option<WorkerThread> {
        self.0.upgrade().map(WorkerThread)
    }
}

impl WorkerThread {
    pub fn downgrade(&self) -> WeakWorkerThread {
        WeakWorkerThread(Arc::downgrade(&self.0))
    }

    pub fn start(name: &str) -> Result<Self> {
        let (sender, closures) = channel::<Closure>();
        let work = move || {
            for closure in closures {
                if catch_unwind(AssertUnwindSafe(closure)).is_err() {
                    log::error!("a job's callback panicked");
                }
            }
        };
        thread_named(name).spawn(work).map_err(no_thread)?;
        Ok(Self::through(move |closure| drop(sender.send(closure))))
    }

    /// On a thread that has other work too.
    pub fn through(send: impl Fn(Closure) + Send + Sync + 'static) -> Self {
        Self(Arc::new(send))
    }

    /// Waits up to `timeout` for the closures that it has been given.
    pub fn finish(&self, timeout: Duration) {
        let (done, finished) = channel::<()>();
        self.run(move || drop(done));
        let _ = finished.recv_timeout(timeout);
    }

    pub fn run(&self, closure: impl FnOnce() + Send + 'static) {
        (self.0)(Box::new(closure));
    }
}
