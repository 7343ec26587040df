//! Who drives a scheduler: its own thread, or while that sleeps, a caller that would only wait for it. Waking the
//! thread, and being woken by it, can take longer than a short job.

use std::sync::mpsc::{Receiver, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::device::Device;
use super::state::Scheduler;
use crate::Result;
use crate::channel::{Event, InboxReceiver};
use crate::util::{lock, no_thread, thread_named};

/// The longest that a wait for the GPU keeps a request from being seen.
const WAIT: Duration = Duration::from_millis(20);
/// An idle device keeps its last jobs' memory for this long, or up to twice that.
const TRIM_AFTER: Duration = Duration::from_secs(3);

struct SchedulerLoop<D: Device> {
    events: Receiver<Event>,
    /// Whether the thread will wake by itself, to trim.
    has_alarm: bool,
    scheduler: Scheduler<D>,
}

/// Whoever drives takes the scheduler out, so that a panic drops it and ends its jobs.
pub(crate) struct SharedScheduler<D: Device>(Mutex<Option<Box<SchedulerLoop<D>>>>);

impl<D: Device> SchedulerLoop<D> {
    fn step(&mut self, timeout: Duration) -> bool {
        self.events.try_iter().for_each(|event| self.scheduler.handle(event));
        self.scheduler.step(timeout)
    }
}

impl<D: Device + 'static> SharedScheduler<D>
where
    Scheduler<D>: Send,
{
    pub fn start(
        scheduler: Scheduler<D>,
        InboxReceiver { events, wake_up }: InboxReceiver,
    ) -> Result<Arc<Self>> {
        let shared =
            Arc::new(Self(Mutex::new(Some(Box::new(SchedulerLoop { events, has_alarm: false, scheduler })))));
        let own = Arc::clone(&shared);
        thread_named("scheduler").spawn(move || own.work(&wake_up)).map_err(no_thread)?;
        Ok(shared)
    }

    /// Drives the scheduler until it is closed and has no job left. It sleeps until the GPU or an event wakes it.
    fn work(&self, wake_up: &Receiver<()>) {
        let (mut trimmed_at, mut quiet_at) = (0, None);
        loop {
            let mut place = lock(&self.0);
            let Some(mut running) = place.take() else { return };
            while running.step(WAIT) {}
            if running.scheduler.is_over() {
                return;
            }
            let (serial, rest) = (running.scheduler.serial, running.scheduler.rest());
            if quiet_at == Some(serial) {
                running.scheduler.device.trim();
                running.scheduler.settings.spare_host_memory.take();
                trimmed_at = serial;
            }
            running.has_alarm = trimmed_at != serial;
            let sleep = rest.unwrap_or(if running.has_alarm { TRIM_AFTER } else { Duration::MAX });
            *place = Some(running);
            drop(place);
            quiet_at = match wake_up.recv_timeout(sleep) {
                Err(RecvTimeoutError::Disconnected) => return,
                woken => (woken.is_err() && rest.is_none()).then_some(serial),
            };
        }
    }

    /// Drives the scheduler, unless another thread does, until this one has no `time_left`. Says whether the
    /// scheduler's thread can sleep on.
    pub fn drive(&self, mut time_left: impl FnMut() -> Duration) -> bool {
        let Ok(mut place) = self.0.try_lock() else { return false };
        let Some(mut running) = place.take() else { return false };
        let is_busy = loop {
            let timeout = time_left().min(WAIT);
            running.scheduler.may_spin = timeout == WAIT && running.scheduler.settings.allows_spinning;
            let is_busy = running.step(timeout);
            running.scheduler.may_spin = false;
            if timeout.is_zero() || !is_busy {
                break is_busy;
            }
        };
        let can_sleep = !is_busy
            && running.has_alarm
            && !running.scheduler.is_closed
            && running.scheduler.rest().is_none();
        *place = Some(running);
        can_sleep
    }
}
