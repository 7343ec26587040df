//! Submits slices, and reads back what they have proved.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::{Arc, OnceLock};
use std::time::{Duration, Instant};

use wgpu::MapMode;

use super::context::{Context, lost};
use super::pipelines::misfit;
use super::record::{Command, Encoded, Recorder, Return, StagingBuffers, Submission, read_proof};
use super::staging::{Incoming, Pools};
use super::wait::{Ticket, Waiter};
use crate::channel::Readback;
use crate::scheduler::Receipt;
use crate::{Backend, Result};

/// What wgpu's callbacks have said of a submission.
#[derive(Default)]
struct CallbackResults {
    /// When the application's work before it was done.
    began: OnceLock<Instant>,
    /// Whether the proof could be mapped, and when that was known.
    landed: OnceLock<(bool, Instant)>,
}

struct Flight {
    ticket: Ticket,
    staged: StagingBuffers,
    news: Arc<CallbackResults>,
}

/// A small readback, in the buffer that it shares with others.
struct Excerpt(Arc<Incoming>, Range<usize>);

impl AsRef<[u8]> for Excerpt {
    fn as_ref(&self) -> &[u8] {
        &(*self.0).as_ref()[self.1.clone()]
    }
}

pub(super) struct Queue {
    flights: VecDeque<Flight>,
    pub pools: Pools,
    pub recorder: Recorder,
    waiter: Waiter,
    queue: wgpu::Queue,
    context: Context,
}

impl Queue {
    pub fn new(context: &Context, queue: wgpu::Queue, backend: Backend, idle_bytes: u64) -> Result<Self> {
        Ok(Self {
            flights: VecDeque::new(),
            pools: Pools::new(context, idle_bytes),
            recorder: Recorder::new(context, backend)?,
            waiter: Waiter::new(context, &queue),
            queue,
            context: context.clone(),
        })
    }

    pub fn submit(&mut self, submission: Submission) -> Result<()> {
        let serial = submission.serial;
        let is_unchecked = submission
            .commands
            .iter()
            .any(|own| matches!(own, Command::Dispatch { bound, .. } if bound.is_unchecked));
        let (calls, staged) = self.context.scoped(|| self.recorder.list(&self.pools, submission))??;
        self.submit_calls(serial, &calls, staged)
            .map_err(|error| if is_unchecked { misfit(&error) } else { error })
    }

    pub fn submit_calls(&mut self, serial: u64, calls: &[Encoded], staged: StagingBuffers) -> Result<()> {
        let news = Arc::new(CallbackResults::default());
        let commands = self.context.scoped(|| self.recorder.encode(&self.context.device, calls))?;
        let ticket = self.context.scoped(|| {
            if self.context.is_lent() {
                let news = Arc::clone(&news);
                self.queue.on_submitted_work_done(move || _ = news.began.set(Instant::now()));
            }
            let ticket = self.waiter.submit(serial, || self.queue.submit([commands]));
            staged.uploads.iter().for_each(|buffer| buffer.map_async(MapMode::Write, .., drop));
            for returned in &staged.returns {
                match returned {
                    Return::Own(buffer, bytes) => buffer.map_async(MapMode::Read, ..*bytes, drop),
                    Return::InPlace(buffer, _) => buffer.map_for_reading(),
                    Return::WithProof(_) => {}
                }
            }
            // wgpu maps a submission's buffers in order, so the last one speaks for all.
            let ((proof, bytes), news) = (&staged.proof, Arc::clone(&news));
            proof.map_async(MapMode::Read, ..*bytes, move |mapped| {
                _ = news.landed.set((mapped.is_ok(), Instant::now()))
            });
            ticket
        })?;
        self.flights.push_back(Flight { ticket, staged, news });
        Ok(())
    }

    /// `epoch` is when the scheduler's clock read zero.
    pub fn wait(&mut self, timeout: Duration, epoch: Instant) -> Result<Option<Receipt>> {
        if let Some(oldest) = self.flights.front().filter(|flight| flight.news.landed.get().is_none()) {
            self.waiter.wait(&oldest.ticket, timeout, || oldest.news.landed.get().is_some())?;
        }
        // After a loss, a map can still succeed.
        self.context.probe()?;
        let Some(&(is_mapped, ended)) = self.flights.front().and_then(|flight| flight.news.landed.get())
        else {
            return Ok(None);
        };
        let Flight { staged, news, .. } = self.flights.pop_front().filter(|_| is_mapped).ok_or_else(lost)?;
        let observed = news.began.get().map(|&began| [began, ended].map(|time| (time - epoch).as_secs_f64()));
        self.unload(staged, observed).map(Some)
    }

    fn unload(&self, staged: StagingBuffers, observed: Option<[f64; 2]>) -> Result<Receipt> {
        staged.uploads.into_iter().for_each(|buffer| self.pools.reuse(buffer));
        let proof = Arc::new(self.pools.open(staged.proof.0, staged.proof.1)?);
        let open = |returned| match returned {
            Return::Own(buffer, bytes) => Ok(Box::new(self.pools.open(buffer, bytes)?) as Readback),
            Return::InPlace(buffer, range) => Ok(Box::new(buffer.read(range)?) as Readback),
            Return::WithProof(range) => Ok(Box::new(Excerpt(Arc::clone(&proof), range)) as Readback),
        };
        let reads = staged.returns.into_iter().map(open).collect::<Result<_>>()?;
        let ((serial, mut tally, stamps), tick) = (
            read_proof((*proof).as_ref(), staged.serials),
            f64::from(self.queue.get_timestamp_period()) * 1e-9,
        );
        // A render pass that was cut short leaves a count that no dispatches could match.
        tally.workgroups = tally.workgroups.wrapping_sub(staged.drawn_texels);
        Ok(Receipt {
            serial,
            tally,
            stamps: staged.timed.then(|| stamps.map(|ticks| ticks as f64 * tick)),
            observed,
            reads,
        })
    }
}
