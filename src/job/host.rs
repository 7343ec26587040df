//! An operation's side of a job: where its bytes come from, and what becomes of those that return.

use std::sync::mpsc::Sender;

use super::{Errand, Event, Staging, Status};
use crate::Result;

pub(crate) trait Host {
    type Output;
    type Part;

    /// Writes `bytes` of a source, from `offset`, to the start of `staging`.
    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging);

    /// Takes in a part of a sink. Returns whether there is now something for `take_part`.
    fn accept(&mut self, sink: usize, offset: u64, data: &[u8]) -> bool;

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
        Errand::Drain { sink, offset, data } => {
            let has_part = host.accept(sink, offset, (*data).as_ref());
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
