//! An operation's side of a job: where its bytes come from, and what becomes of those that return.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;

use super::{Delivery, Errand, Event, Staging, Status};
use crate::{Error, Result};

pub(crate) trait Host {
    type Output;
    type Part;

    /// Writes `bytes` of a source, from `offset`, to the start of `staging`.
    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging);

    /// Takes in a part of a sink. Returns whether there is now something for `take_part`.
    fn accept(&mut self, delivery: Delivery, data: &[u8]) -> bool;

    /// Whether to stop repeating, after so many `rounds` have left `data`.
    fn should_stop(&mut self, _test: usize, _rounds: u64, _data: &[u8]) -> bool {
        true
    }

    /// The oldest finished part that has not been taken, merged with the later ones that it can be.
    fn take_part(&mut self) -> Option<Self::Part> {
        None
    }

    /// Called at most once, after the whole plan has run.
    fn take_output(&mut self) -> Self::Output;
}

/// What an errand led to.
pub(crate) enum Served {
    Nothing,
    Part,
    End(Result<()>),
}

/// Does one errand. A scheduler that has gone needs no answer.
pub(crate) fn serve<H: Host + ?Sized>(
    host: &mut H,
    errand: Errand,
    status: &Status,
    inbox: &Sender<Event>,
) -> Served {
    let job = status.job;
    match errand {
        Errand::Fill { source, offset, bytes, mut staging } => {
            host.fill(source, offset, bytes, staging.as_mut());
            let _ = inbox.send(Event::Filled { job, staging });
            Served::Nothing
        }
        Errand::Test { test, rounds, data } => {
            let stop = catch_unwind(AssertUnwindSafe(|| host.should_stop(test, rounds, (*data).as_ref())));
            let _ = inbox.send(Event::Verdict {
                job,
                stop: stop.map_err(|_| Error::input("the test for stopping panicked")),
            });
            Served::Nothing
        }
        Errand::Drain(delivery, data) => {
            let has_part = host.accept(delivery, (*data).as_ref());
            drop(data);
            let _ = inbox.send(Event::Drained { job });
            if has_part {
                status.delivered();
                Served::Part
            } else {
                Served::Nothing
            }
        }
        Errand::Finish(outcome) => {
            status.ended(outcome.is_ok());
            Served::End(outcome)
        }
    }
}
