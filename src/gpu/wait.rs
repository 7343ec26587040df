//! Sleeping until a submission ends, without spinning and without a panic if the device is lost.
//!
//! On Vulkan, `Device::poll` panics on a lost device, so it is never called there. `Instance::poll_all`
//! runs the same callbacks and reports a loss only through the lost callback, but cannot wait with a
//! timeout. So the waiting is done on a semaphore of our own.

use std::time::{Duration, Instant};

use super::context::Context;
use super::vulkan::Timeline;
use crate::Result;

/// The sleep between probes, where nothing can wake us.
const NAP: Duration = Duration::from_micros(250);
/// The sleep after a wait that has ended too soon. A driver may signal our semaphore before wgpu's, and the thread
/// that it wakes would then spin on the core which the driver needs to signal the other.
const LAG: Duration = Duration::from_micros(30);

/// On DX12, wgpu takes the time already spent off a timeout and rounds the rest down to whole milliseconds. Any shorter
/// wait than this would return at once.
const SHORTEST_DX12_WAIT: Duration = Duration::from_millis(2);

enum WaitMethod {
    Timeline(Box<Timeline>),
    /// Metal and DX12, whose `poll` does not fail on a lost device.
    Poll {
        device: wgpu::Device,
        shortest: Duration,
    },
    /// Vulkan before 1.2, and an application's device, where a wait in `poll` would stall its other threads.
    Nap,
}

pub(super) struct Waiter {
    method: WaitMethod,
    context: Context,
}

/// Names a submission to wait for.
pub(super) struct Ticket {
    serial: u64,
    index: wgpu::SubmissionIndex,
}

impl Waiter {
    pub fn new(context: &Context, queue: &wgpu::Queue) -> Self {
        let device = &context.device;
        let method = match (!context.is_lent()).then(|| Timeline::new(device, queue)) {
            Some(Some(timeline)) => WaitMethod::Timeline(Box::new(timeline)),
            Some(None) => match device.adapter_info().backend {
                wgpu::Backend::Vulkan => WaitMethod::Nap,
                wgpu::Backend::Dx12 => {
                    WaitMethod::Poll { device: device.clone(), shortest: SHORTEST_DX12_WAIT }
                }
                _ => WaitMethod::Poll { device: device.clone(), shortest: Duration::ZERO },
            },
            None => WaitMethod::Nap,
        };
        Self { method, context: context.clone() }
    }

    pub fn submit(&self, serial: u64, submit: impl FnOnce() -> wgpu::SubmissionIndex) -> Ticket {
        let index = if let WaitMethod::Timeline(timeline) = &self.method {
            timeline.signal(serial, submit)
        } else {
            submit()
        };
        Ticket { serial, index }
    }

    /// Returns by the time that the submission `has_landed` or `timeout` has passed. It may return sooner, but only
    /// after a sleep.
    pub fn wait(&self, ticket: &Ticket, timeout: Duration, has_landed: impl Fn() -> bool) -> Result<()> {
        let began = Instant::now();
        match &self.method {
            WaitMethod::Timeline(timeline) => timeline.wait(ticket.serial, timeout)?,
            WaitMethod::Poll { device, shortest } if timeout >= *shortest => {
                // A timeout shows in the callbacks that have not run.
                let _ = device.poll(wgpu::PollType::Wait {
                    submission_index: Some(ticket.index.clone()),
                    timeout: Some(timeout),
                });
            }
            WaitMethod::Poll { .. } | WaitMethod::Nap => {
                std::thread::sleep(timeout.min(NAP));
                self.context.run_callbacks();
                return Ok(());
            }
        }
        self.context.run_callbacks();
        if !has_landed() {
            std::thread::sleep(timeout.saturating_sub(began.elapsed()).min(LAG));
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::DeviceChoice;
    use crate::gpu::DeviceGuard;

    /// The least time that a wait takes, of many for a submission that wgpu has yet to see the end of.
    fn shortest_wait(timeout: Duration, adjust: impl FnOnce(&mut Waiter)) -> Duration {
        let ((context, queue), _) =
            crate::gpu::open_own(|devices| DeviceChoice::Fastest.pick(devices), false, &DeviceGuard::new().0)
                .unwrap();
        let mut waiter = Waiter::new(&context, &queue);
        adjust(&mut waiter);
        let ticket = waiter.submit(1, || queue.submit([]));
        let wait = |_| {
            let began = Instant::now();
            waiter.wait(&ticket, timeout, || false).unwrap();
            began.elapsed()
        };
        (0..200).map(wait).min().unwrap()
    }

    #[test]
    fn a_wait_sleeps_while_wgpu_has_yet_to_see_that_a_submission_has_ended() {
        assert!(shortest_wait(Duration::from_secs(60), |_| ()) >= LAG);
    }

    #[test]
    fn a_wait_that_dx12_would_round_down_to_nothing_sleeps() {
        let as_on_dx12 = |waiter: &mut Waiter| {
            waiter.method =
                WaitMethod::Poll { device: waiter.context.device.clone(), shortest: SHORTEST_DX12_WAIT };
        };
        assert!(shortest_wait(Duration::from_millis(1), as_on_dx12) >= NAP);
    }
}
