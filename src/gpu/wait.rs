//! Sleeping until a submission ends, without spinning and without a panic if the device is lost.
//!
//! On Vulkan, `Device::poll` panics on a lost device, so it is never called there. `Instance::poll_all`
//! runs the same callbacks and reports a loss only through the lost callback, but cannot wait with a
//! timeout. So the waiting is done on a semaphore of our own.

use std::time::Duration;

use super::context::Context;
use super::vulkan::Timeline;
use crate::Result;

/// The sleep between probes, where nothing can wake us.
const NAP: Duration = Duration::from_micros(250);

enum Means {
    Timeline(Box<Timeline>),
    /// Metal and DX12, whose `poll` does not fail on a lost device.
    Poll(wgpu::Device),
    /// Vulkan before 1.2, and an application's device, where a wait in `poll` would stall its other threads.
    Nap,
}

pub(super) struct Waiter {
    means: Means,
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
        let means = match (!context.is_lent()).then(|| Timeline::new(device, queue)) {
            Some(Some(timeline)) => Means::Timeline(Box::new(timeline)),
            Some(None) if device.adapter_info().backend != wgpu::Backend::Vulkan => {
                Means::Poll(device.clone())
            }
            _ => Means::Nap,
        };
        Self { means, context: context.clone() }
    }

    pub fn submit(&self, serial: u64, submit: impl FnOnce() -> wgpu::SubmissionIndex) -> Ticket {
        let index = if let Means::Timeline(timeline) = &self.means {
            timeline.signal(serial, submit)
        } else {
            submit()
        };
        Ticket { serial, index }
    }

    /// Returns by the time that the submission has ended or `timeout` has passed, and perhaps sooner.
    pub fn wait(&self, ticket: &Ticket, timeout: Duration) -> Result<()> {
        match &self.means {
            Means::Timeline(timeline) => timeline.wait(ticket.serial, timeout)?,
            Means::Poll(device) => {
                // A timeout shows in the callbacks that have not run.
                let _ = device.poll(wgpu::PollType::Wait {
                    submission_index: Some(ticket.index.clone()),
                    timeout: Some(timeout),
                });
            }
            Means::Nap => std::thread::sleep(timeout.min(NAP)),
        }
        self.context.run_callbacks();
        Ok(())
    }
}
