//! Which device has one job, and which it has been on.

use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use super::balance::{self, Booking, RunsOn, Workload};
use super::devices::{Devices, Permit, Processor};
use super::handle::Engine;
use crate::channel::Status;
use crate::util::lock;
use crate::{Error, Result};

/// Seconds on the clock of the devices' accounts.
fn now() -> f64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_secs_f64()
}

pub(crate) struct Placement {
    pub devices: Arc<Devices>,
    pub status: Arc<Status>,
    permit: Option<Permit>,
    pub workload: Workload,
    /// Set if it validates a kernel, and so must run on this device.
    only_on: Option<usize>,
    /// The devices that it has been on. The last has it now.
    visited: Vec<usize>,
    /// Only where there was a choice.
    booking: Option<Booking>,
}

impl Placement {
    /// Takes a place in the engine's queue, and waits for one if need be.
    pub fn new(engine: &Engine, name: String, workload: Workload) -> Result<Self> {
        let (devices, only_on) = (Arc::clone(&engine.core.devices), engine.validating_on);
        let status = || Status::new(name, engine.priority).owned_by(engine.owner, only_on.is_some());
        let permit = devices.permit(engine.when_full, status)?;
        let status = Arc::clone(&permit.status);
        Ok(Self {
            devices,
            status,
            permit: Some(permit),
            workload,
            only_on,
            visited: Vec::new(),
            booking: None,
        })
    }

    /// The place among the engine's devices of the one that has the job.
    pub fn current(&self) -> Option<usize> {
        self.visited.last().copied()
    }

    pub fn has_moved(&self) -> bool {
        self.visited.len() > 1
    }

    /// Goes to the best device that the job has not been on.
    pub fn move_on(&mut self) -> Result<usize> {
        let at = self.choose().ok_or_else(|| {
            match self.workload.runs_on {
                RunsOn::BufferDevice => {
                    Error::input("it uses a buffer on a device, and this engine has only the CPU")
                }
                _ => Error::input(
                    "WGSL cannot run on the CPU device, and no CPU version was given with `twin`",
                )
                .with_hint("a software device runs WGSL without a GPU"),
            }
            .about(&self.status.name)
        })?;
        self.visited.push(at);
        self.status.moved_to(at);
        Ok(at)
    }

    fn choose(&mut self) -> Option<usize> {
        let (entries, workload) = (&self.devices.entries, self.workload);
        let is_able = |&at: &usize| {
            !self.visited.contains(&at)
                && self.only_on.is_none_or(|only| only == at)
                && match entries[at].processor {
                    Processor::Cpu(_) => workload.runs_on == RunsOn::AnyDevice,
                    _ => workload.runs_on != RunsOn::BufferDevice || at == 0,
                }
        };
        if entries.len() == 1 || self.only_on.is_some() {
            return (0..entries.len()).find(is_able);
        }
        let now = now();
        let quote = |at: usize| (at, lock(&entries[at].account).quote(&workload, now));
        let quotes: Vec<_> = (0..entries.len()).filter(is_able).map(quote).collect();
        self.status.can_move.store(quotes.len() > 1, Ordering::Relaxed);
        let (at, quote) = balance::best(&quotes)?;
        lock(&entries[at].account).book(quote.booking, now);
        self.booking = Some(quote.booking);
        Some(at)
    }

    /// Takes the job off its device's account. `seconds` is its time there, if that tells anything.
    pub fn settle(&mut self, seconds: Option<f64>) {
        if let Some((booking, at)) = self.booking.take().zip(self.current()) {
            lock(&self.devices.entries[at].account).settle(booking, seconds, now());
        }
    }

    /// Has other jobs avoid its device for a while.
    pub fn report_failure(&self) {
        self.current().into_iter().for_each(|at| lock(&self.devices.entries[at].account).fail(now()));
    }

    /// Gives up its place in the queue.
    pub fn leave(&mut self) {
        self.permit = None;
        self.devices.wait_if_over();
    }
}
