//! An open device, and the way that its errors become ours at the call that caused them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wgpu::ErrorFilter;

use super::adapters::demands;
use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) struct Context {
    pub device: wgpu::Device,
    lost: Arc<AtomicBool>,
}

pub(super) fn lost() -> Error {
    Error::new(ErrorKind::DeviceLost, "the device was lost")
}

impl Context {
    pub fn open(adapter: &wgpu::Adapter, baseline: bool) -> Result<(Self, wgpu::Queue)> {
        let (required_features, required_limits) = demands(adapter, baseline);
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("gpuslice"),
            required_features,
            required_limits,
            // Otherwise the allocator takes 128 MiB or more at a time.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            ..Default::default()
        };
        let (device, queue) = pollster::block_on(adapter.request_device(&descriptor))
            .map_err(|error| Error::new(ErrorKind::NoDevice, format!("cannot open the device: {error}")))?;
        let lost = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&lost);
        device.set_device_lost_callback(move |_, message| {
            log::debug!("the device was lost: {message}");
            flag.store(true, Ordering::Release);
        });
        // Only clean-up after a failure runs outside a scope. wgpu's own handler would panic.
        device.on_uncaptured_error(Arc::new(|error| log::debug!("{error}")));
        Ok((Self { device, lost }, queue))
    }

    pub fn check_alive(&self) -> Result<()> {
        if self.lost.load(Ordering::Acquire) { Err(lost()) } else { Ok(()) }
    }

    /// Runs wgpu calls, and returns the first error that they raised on this thread.
    pub fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        let value = calls();
        let errors: Vec<_> =
            scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect();
        self.check_alive()?;
        match errors.first() {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(Error::new(ErrorKind::OutOfMemory, "the device is out of memory"))
            }
            Some(error) => Err(Error::internal(error.to_string().trim())),
        }
    }

    /// Never mapped at creation, as running out of memory there loses the device.
    pub fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> Result<wgpu::Buffer> {
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        self.scoped(|| self.device.create_buffer(&descriptor)).map_err(|error| match error.kind() {
            ErrorKind::OutOfMemory => error.about(format_args!("cannot allocate {size} bytes")),
            _ => error,
        })
    }
}
