use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Sender, channel};

use crate::Result;
use crate::util::{no_thread, thread_named};

/// A thread that runs closures in order, for work that must not hold up the scheduler. It ends with its
/// last handle.
#[derive(Clone)]
pub(crate) struct Lane(Sender<Box<dyn FnOnce() + Send>>);

impl Lane {
    pub fn start(name: &str) -> Result<Self> {
        let (sender, chores) = channel::<Box<dyn FnOnce() + Send>>();
        let work = move || {
            for chore in chores {
                if catch_unwind(AssertUnwindSafe(chore)).is_err() {
                    log::error!("a job's callback panicked");
                }
            }
        };
        thread_named(name).spawn(work).map_err(no_thread)?;
        Ok(Self(sender))
    }

    /// Waits for the chores that it has been given.
    #[cfg(feature = "server")]
    pub fn finish(&self) {
        let (done, finished) = channel::<()>();
        self.run(move || drop(done));
        let _ = finished.recv();
    }

    pub fn run(&self, chore: impl FnOnce() + Send + 'static) {
        // The thread outlives every sender.
        let _ = self.0.send(Box::new(chore));
    }
}
