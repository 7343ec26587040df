//! A client's job, as replies. They are made only when the socket can take them, so parts merge for a slow client.

use std::sync::Arc;

use super::outbox::Held;
use super::outbox::Outgoing;
use crate::protocol::{Done, Part, Payload, Reply, Summary, milliseconds};
use crate::{Control, Job, Result};

trait Replies: Send {
    fn part(&mut self) -> Option<(Part, Payload<'static>)>;

    /// The job must have ended.
    fn result(&mut self) -> Result<Payload<'static>>;
}

/// A job, with what turns its parts and its result into arrays.
struct Packer<T, P, F> {
    job: Job<T, P>,
    part: F,
    result: Box<dyn Fn(T) -> Payload<'static> + Send>,
}

impl<T, P, F: Fn(P) -> (Part, Payload<'static>) + Send> Replies for Packer<T, P, F> {
    fn part(&mut self) -> Option<(Part, Payload<'static>)> {
        self.job.try_partial().map(&self.part)
    }

    fn result(&mut self) -> Result<Payload<'static>> {
        self.job
            .try_wait()
            .unwrap_or_else(|| Err(crate::Error::internal("the job has not ended")))
            .map(&self.result)
    }
}

pub(super) struct ClientJob {
    pub control: Control,
    replies: Box<dyn Replies>,
    /// The fraction that was last told, if the client wants to know.
    told: Option<f64>,
    partials: bool,
    held: Held,
}

impl ClientJob {
    /// `part` and `result` turn those of the job into arrays. The client may want `progress` and `partials`.
    pub fn new<T: 'static, P: 'static>(
        job: Job<T, P>,
        (part, result): (
            impl Fn(P) -> (Part, Payload<'static>) + Send + 'static,
            impl Fn(T) -> Payload<'static> + Send + 'static,
        ),
        [progress, partials]: [bool; 2],
        held: Held,
    ) -> Self {
        let (control, replies) = (job.control(), Box::new(Packer { job, part, result: Box::new(result) }));
        Self { control, replies, told: progress.then_some(0.0), partials, held }
    }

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
        Some(Outgoing { id, reply, payload: Payload::default(), _held: Held::new() })
    }

    pub fn part(&mut self, id: u64) -> Option<Outgoing> {
        let (part, payload) = self.partials.then(|| self.replies.part())??;
        Some(Outgoing { id, reply: Reply::Partial(part), payload, _held: Held::new() })
    }

    /// A client that has its answer may count on the memory being free, so what is small is let go first.
    pub fn end(mut self, id: u64) -> Outgoing {
        const SMALL_BYTES: u64 = 64 << 10;
        let (outcome, mut payload) = match self.replies.result() {
            Ok(payload) => (Ok(()), payload),
            Err(error) => (Err(error), Payload::default()),
        };
        self.held
            .retain(|held| payload.bytes() > SMALL_BYTES && Arc::as_ref(held).is::<super::quota::Charge>());
        let report = Some(Summary::of(self.control.report(), &mut payload));
        Outgoing {
            id,
            reply: Reply::Done(Box::new(Done { report, ..Done::of(outcome) })),
            payload,
            _held: self.held,
        }
    }
}
