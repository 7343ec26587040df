//! An operation's side of a job: where its bytes come from, and what becomes of those that return.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::Sender;

use super::{Delivery, Errand, Event, Staging, Status};
use crate::plan::{Mark, Plan};
use crate::{Error, ErrorKind, Result};

pub(crate) trait Host {
    type Output;
    type Part;

    /// Writes `bytes` of a source, from `offset`, to the start of `staging`.
    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging);

    /// Takes in a part of a sink. Returns whether there is now something for `take_part`.
    fn accept(&mut self, delivery: Delivery, data: &[u8]) -> Result<bool>;

    /// Whether to stop repeating, after so many `rounds` have left `data`.
    fn should_stop(&mut self, _test: usize, _rounds: u64, _data: &[u8]) -> bool {
        true
    }

    /// Takes a state that the job could go on from, if its plan asks for them.
    fn mark(&mut self, _mark: Mark) -> Result<()> {
        Ok(())
    }

    /// A plan that needs less memory than the last, none of which has run.
    fn smaller_plan(&mut self) -> Option<Plan> {
        None
    }

    /// The plan that follows one which `continues` and has been delivered, unless the job is done.
    fn next_plan(&mut self) -> Result<Option<Plan>> {
        Ok(None)
    }

    /// The job has ended, `well` or not.
    fn end(&mut self, _well: bool) -> Result<()> {
        Ok(())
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
    let send = |event| drop(inbox.send(event));
    let replan = |plan: Option<Plan>| {
        plan.iter().for_each(|plan| status.will_run(plan));
        send(Event::Replanned { job, plan: plan.map(Box::new) });
        Served::Nothing
    };
    let served = match errand {
        Errand::Finish(outcome) => {
            let outcome = match status.failure().map_or(outcome, Err) {
                Ok(()) => host.end(true),
                // A checkpoint that could not be saved matters more than the cancel that asked for it.
                Err(error) if error.kind() == ErrorKind::Cancelled => host.end(false).and(Err(error)),
                Err(error) => {
                    let _ = host.end(false).inspect_err(|unsaved| log::debug!("{unsaved}"));
                    Err(error)
                }
            };
            status.ended(outcome.is_ok());
            return Served::End(outcome);
        }
        _ if status.failure().is_some() => Ok(Served::Nothing),
        Errand::Fill { source, offset, bytes, mut staging } => {
            host.fill(source, offset, bytes, staging.as_mut());
            send(Event::Filled { job, staging });
            Ok(Served::Nothing)
        }
        Errand::Drain(delivery, data) => host.accept(delivery, (*data).as_ref()).map(|has_part| {
            drop(data);
            send(Event::Drained { job });
            has_part.then(|| status.delivered()).map_or(Served::Nothing, |()| Served::Part)
        }),
        Errand::Test { test, rounds, data } => {
            let stop = catch_unwind(AssertUnwindSafe(|| host.should_stop(test, rounds, (*data).as_ref())));
            let sent = stop.map(|stop| send(Event::Verdict { job, stop }));
            sent.map(|()| Served::Nothing).map_err(|_| Error::input("the test for stopping panicked"))
        }
        Errand::Mark(mark) => host.mark(mark).map(|()| Served::Nothing),
        Errand::Replan => Ok(replan(host.smaller_plan())),
        Errand::Continue => host.next_plan().map(replan),
    };
    served.unwrap_or_else(|error| {
        // The scheduler may think the job done already, so the failure is also kept here.
        status.fail(error.clone());
        send(Event::Fail { job, error });
        Served::Nothing
    })
}
