//! A client's job, as replies. They are made only when the socket can take them, so parts merge for a slow client.

use std::sync::Arc;

use super::outbox::{Notice, Outgoing};
use super::tenant::{Held, Tenant};
use crate::protocol::{Done, Parcel, Part, Reply, Summary, milliseconds};
use crate::{Control, Job, Result};

trait Replies: Send {
    fn part(&mut self) -> Option<(Part, Parcel<'static>)>;

    /// The job must have ended.
    fn result(&mut self) -> Result<Parcel<'static>>;
}

/// A job, with what turns its parts and its result into arrays.
struct Packer<T, P, F> {
    job: Job<T, P>,
    part: F,
    result: Box<dyn Fn(T) -> Parcel<'static> + Send>,
}

impl<T, P, F: Fn(P) -> (Part, Parcel<'static>) + Send> Replies for Packer<T, P, F> {
    fn part(&mut self) -> Option<(Part, Parcel<'static>)> {
        self.job.try_partial().map(&self.part)
    }

    fn result(&mut self) -> Result<Parcel<'static>> {
        self.job
            .try_wait()
            .unwrap_or_else(|| Err(crate::Error::internal("the job has not ended")))
            .map(&self.result)
    }
}

/// A request that is to be a job.
pub(super) struct Ticket<'t> {
    pub tenant: &'t Tenant,
    pub id: u64,
    pub progress: bool,
    pub partials: bool,
    pub held: Held,
}

pub(super) struct Task {
    pub control: Control,
    replies: Box<dyn Replies>,
    /// The fraction that was last told, if the client wants to know.
    told: Option<f64>,
    partials: bool,
    held: Held,
}

impl Ticket<'_> {
    pub fn track<T: 'static, P: 'static>(
        self,
        job: Job<T, P>,
        part: impl Fn(P) -> (Part, Parcel<'static>) + Send + 'static,
        result: impl Fn(T) -> Parcel<'static> + Send + 'static,
    ) -> Result<()> {
        let (outbox, Self { tenant, id, progress, partials, held }) = (self.tenant.outbox.clone(), self);
        tenant.with(|own| {
            let was_watching = own.jobs.values().any(Task::is_watched);
            job.on_end(move || outbox.send(Notice::Ended(id)));
            let (control, replies) =
                (job.control(), Box::new(Packer { job, part, result: Box::new(result) }));
            own.jobs.insert(id, Task { control, replies, told: progress.then_some(0.0), partials, held });
            if (progress || partials) && !was_watching {
                tenant.outbox.send(Notice::Watch);
            }
        })
    }

    /// For a job that has no parts.
    pub fn track_whole<T: 'static, P: 'static>(
        self,
        job: Job<T, P>,
        result: impl Fn(T) -> Parcel<'static> + Send + 'static,
    ) -> Result<()> {
        Self { partials: false, ..self }.track(job, |_| Default::default(), result)
    }
}

impl Task {
    pub fn is_watched(&self) -> bool {
        self.told.is_some() || self.partials
    }

    pub fn progress(&mut self, id: u64) -> Option<Outgoing> {
        let progress = self.control.progress();
        *self.told.as_mut().filter(|told| **told != progress.fraction)? = progress.fraction;
        let reply = Reply::Progress {
            fraction: progress.fraction,
            time_left_ms: progress.time_left.map(milliseconds),
        };
        Some(Outgoing { id, reply, parcel: Parcel::default(), _held: Held::new() })
    }

    pub fn part(&mut self, id: u64) -> Option<Outgoing> {
        let (part, parcel) = self.partials.then(|| self.replies.part())??;
        Some(Outgoing { id, reply: Reply::Partial(part), parcel, _held: Held::new() })
    }

    /// A client that has its answer may count on the memory being free, so what is small is let go first.
    pub fn end(mut self, id: u64) -> Outgoing {
        const SMALL_BYTES: u64 = 64 << 10;
        let (outcome, mut parcel) = match self.replies.result() {
            Ok(parcel) => (Ok(()), parcel),
            Err(error) => (Err(error), Parcel::default()),
        };
        self.held
            .retain(|held| parcel.bytes() > SMALL_BYTES && Arc::as_ref(held).is::<super::quota::Charge>());
        let report = Some(Summary::of(self.control.report(), &mut parcel));
        Outgoing {
            id,
            reply: Reply::Done(Box::new(Done { report, ..Done::of(outcome) })),
            parcel,
            _held: self.held,
        }
    }
}
