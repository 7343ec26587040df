//! An open device, and the way that its errors become ours at the call that caused them.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use wgpu::ErrorFilter;

use super::guard::DeviceGuard;
use super::lent::Lent;

use crate::{Error, ErrorKind, Result};

#[derive(Clone)]
pub(super) struct Context {
    pub device: wgpu::Device,
    instance: wgpu::Instance,
    lost: Arc<AtomicBool>,
    /// Whether it is an application's device, whose lost callback is not ours.
    is_lent: bool,
    pub guard: DeviceGuard,
}

pub(super) fn lost() -> Error {
    Error::new(ErrorKind::DeviceLost, "the device was lost")
}

#[allow(unsafe_code)]
fn experimental() -> wgpu::ExperimentalFeatures {
    // SAFETY: only cooperative matrices are asked for, and only built-in kernels may use them.
    unsafe { wgpu::ExperimentalFeatures::enabled() }
}

/// On DX12 every wait succeeds once the device has been removed, and wgpu reports nothing until a later call fails.
#[cfg(windows)]
#[allow(unsafe_code)]
fn is_removed(device: &wgpu::Device) -> bool {
    // SAFETY: the handle is only asked a question, while `device` keeps it alive.
    unsafe {
        device
            .as_hal::<wgpu::hal::api::Dx12>()
            .is_some_and(|hal| hal.raw_device().GetDeviceRemovedReason().is_err())
    }
}

impl Context {
    pub fn open(
        instance: wgpu::Instance,
        adapter: &wgpu::Adapter,
        (required_features, required_limits): (wgpu::Features, wgpu::Limits),
        guard: DeviceGuard,
    ) -> Result<(Self, wgpu::Queue)> {
        let descriptor = wgpu::DeviceDescriptor {
            label: Some("gpuslice"),
            required_features,
            required_limits,
            // Otherwise the allocator takes 128 MiB or more at a time.
            memory_hints: wgpu::MemoryHints::MemoryUsage,
            experimental_features: experimental(),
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
        Ok((Self { device, instance, lost, is_lent: false, guard }, queue))
    }

    pub fn borrow(lent: &Lent, guard: DeviceGuard) -> Result<Self> {
        let (device, instance) = (lent.device.clone(), lent.instance.clone());
        let context = Self { device, instance, lost: Arc::default(), is_lent: true, guard };
        context.probe().map(|()| context)
    }

    pub fn is_lent(&self) -> bool {
        self.is_lent
    }

    /// Unlike `Device::poll`, this does not panic on a lost device.
    pub fn run_callbacks(&self) {
        self.instance.poll_all(false);
    }

    /// Finds out whether the device is lost.
    pub fn probe(&self) -> Result<()> {
        #[cfg(windows)]
        self.lost.fetch_or(is_removed(&self.device), Ordering::AcqRel);
        if self.is_lent {
            // wgpu reports no error for an invalid call on a lost device. A valid request to map would race with the
            // application's own `poll`.
            let invalid = wgpu::BufferDescriptor {
                label: None,
                size: 0,
                usage: wgpu::BufferUsages::empty(),
                mapped_at_creation: false,
            };
            let (_, errors) = self.caught(|| self.device.create_buffer(&invalid));
            self.lost.fetch_or(errors.is_empty(), Ordering::AcqRel);
        }
        self.check_alive()
    }

    fn check_alive(&self) -> Result<()> {
        if self.lost.load(Ordering::Acquire) { Err(lost()) } else { Ok(()) }
    }

    /// Runs wgpu calls, and keeps the errors that they raise on this thread from any handler.
    fn caught<T>(&self, calls: impl FnOnce() -> T) -> (T, Vec<wgpu::Error>) {
        let scopes = [ErrorFilter::Validation, ErrorFilter::Internal, ErrorFilter::OutOfMemory]
            .map(|filter| self.device.push_error_scope(filter));
        (calls(), scopes.into_iter().rev().filter_map(|scope| pollster::block_on(scope.pop())).collect())
    }

    /// Runs wgpu calls, and returns the first error that they raised.
    pub fn scoped<T>(&self, calls: impl FnOnce() -> T) -> Result<T> {
        let (value, errors) = self.caught(calls);
        if errors.is_empty() { self.check_alive() } else { self.probe() }?;
        match errors.first() {
            None => Ok(value),
            Some(wgpu::Error::OutOfMemory { .. }) => {
                Err(Error::new(ErrorKind::OutOfMemory, "the device is out of memory"))
            }
            Some(error) => Err(self.explain(error.to_string().trim())),
        }
    }

    /// wgpu has no way to ask whether an application has mapped or destroyed its buffer, but it says so when that is used.
    fn explain(&self, report: &str) -> Error {
        let cause =
            report.lines().last().unwrap_or_default().trim().split_once(" with '").filter(|_| self.is_lent());
        match cause.and_then(|(kind, rest)| Some((kind, rest.rsplit_once("' label ")?))) {
            Some((
                kind @ ("Buffer" | "Texture"),
                (label, state @ ("is still mapped" | "has been destroyed")),
            )) => {
                let (kind, label) = (
                    kind.to_lowercase(),
                    if label.is_empty() { String::new() } else { format!(" `{label}`") },
                );
                Error::input(format!("the application's {kind}{label} {state}"))
                    .with_hint(format!("keep a {kind} alive and unmapped until its jobs have ended"))
            }
            _ => Error::internal(report),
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_application_that_polls_does_not_make_its_device_look_lost() {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        let context =
            Context::borrow(&Lent::new(&instance, &adapter, &device, &queue), DeviceGuard::new().0).unwrap();
        std::thread::scope(|scope| {
            let prober = scope.spawn(|| (0..50_000).try_for_each(|_| context.probe()));
            while !prober.is_finished() {
                instance.poll_all(false);
            }
            prober.join().unwrap().unwrap();
        });
        device.destroy();
        assert_eq!(context.probe().unwrap_err().kind(), ErrorKind::DeviceLost);
    }
}
