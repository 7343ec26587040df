//! Sleeping until a submission ends, without spinning and without a panic if the device is lost.
//!
//! On Vulkan, `Device::poll` panics on a lost device, so it is never called there. `Instance::poll_all`
//! runs the same callbacks and reports a loss only through the lost callback, but cannot wait with a
//! timeout. So the waiting is done on a semaphore of our own.

use std::time::Duration;

use super::vulkan::Timeline;
use crate::Result;

/// The sleep between probes, where nothing can wake us.
const NAP: Duration = Duration::from_micros(500);

enum Means {
    Timeline(Box<Timeline>),
    /// Metal and DX12, whose `poll` does not fail on a lost device.
    Poll(wgpu::Device),
    /// Vulkan before 1.2.
    Nap,
}

pub(super) struct Waiter {
    means: Means,
    instance: wgpu::Instance,
}

/// Names a submission to wait for.
pub(super) struct Ticket {
    serial: u64,
    index: wgpu::SubmissionIndex,
}

impl Waiter {
    /// `device` must be the only one of `instance`.
    pub fn new(instance: wgpu::Instance, device: &wgpu::Device, queue: &wgpu::Queue) -> Self {
        let means = match Timeline::new(device, queue) {
            Some(timeline) => Means::Timeline(Box::new(timeline)),
            None if device.adapter_info().backend == wgpu::Backend::Vulkan => Means::Nap,
            None => Means::Poll(device.clone()),
        };
        Self { means, instance }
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
        self.run_callbacks();
        Ok(())
    }

    pub fn run_callbacks(&self) {
        self.instance.poll_all(false);
    }
}
