//! A client's request, from its arrival until it has become a job.

use super::client_job::ClientJob;
use super::operands::Operands;
use super::outbox::Held;
use super::outbox::Notice;
use super::session::ClientSession;
use crate::protocol::{Part, Payload};
use crate::{Job, Result};

/// A request that is to be a job.
pub(super) struct PendingJob<'t> {
    pub session: &'t ClientSession,
    pub id: u64,
    pub progress: bool,
    pub partials: bool,
    pub held: Held,
}

impl PendingJob<'_> {
    pub fn holding(self, operands: Operands) -> Self {
        Self { held: operands.into_held(), ..self }
    }

    pub fn track<T: 'static, P: 'static>(
        self,
        job: Job<T, P>,
        part: impl Fn(P) -> (Part, Payload<'static>) + Send + 'static,
        result: impl Fn(T) -> Payload<'static> + Send + 'static,
    ) -> Result<()> {
        let (outbox, Self { session, id, progress, partials, held }) = (self.session.outbox.clone(), self);
        session.with(|own| {
            let was_watching = own.jobs.values().any(ClientJob::is_watched);
            job.on_end(move || outbox.send(Notice::Ended(id)));
            own.jobs.insert(id, ClientJob::new(job, (part, result), [progress, partials], held));
            if (progress || partials) && !was_watching {
                session.outbox.send(Notice::Watch);
            }
        })
    }

    /// For a job that has no parts.
    pub fn track_whole<T: 'static, P: 'static>(
        self,
        job: Job<T, P>,
        result: impl Fn(T) -> Payload<'static> + Send + 'static,
    ) -> Result<()> {
        Self { partials: false, ..self }.track(job, |_| Default::default(), result)
    }
}
