//! Making, filling and reading buffers that stay on the device. Each is a job, cut and proved like any.

use bytemuck::Pod;

use crate::job::{Delivery, Host, Staging};
use crate::plan::{Plan, Region, Task};
use crate::util::zeroed;
use crate::{Buffer, Data, Engine, Error, Result};

/// Buffers are padded to a whole `vec4`, so that a kernel may load the last values as one.
const PADDING: u64 = 16;

/// One source, or one sink.
struct Transfer<'a> {
    from: &'a [u8],
    to: &'a mut [u8],
}

impl Host for Transfer<'_> {
    type Output = ();
    type Part = ();

    fn fill(&self, _: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        staging.copy(self.from, offset, bytes);
    }

    fn accept(&mut self, Delivery { offset, .. }: Delivery, data: &[u8]) -> bool {
        crate::util::place(self.to, offset, data);
        false
    }

    fn take_output(&mut self) {}
}

impl Engine {
    /// Copies values to a new buffer on the device.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// let buffer = engine.upload(&[1_u32, 2, 3])?;
    /// assert_eq!(engine.download(&buffer)?, [1, 2, 3]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn upload<'a, T: Pod>(&self, values: impl Into<Data<'a, T>>) -> Result<Buffer<T>> {
        let values = values.into();
        let buffer = self.unfilled(values.len())?;
        self.write(&buffer, values).map(|()| buffer)
    }

    /// A new buffer of `len` zeros on the device.
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.unfilled(len)?;
        self.transfer("clearing", &buffer, Task::Clear, &[], &mut []).map(|()| buffer)
    }

    /// Replaces all the contents of a buffer.
    pub fn write<'a, T: Pod>(&self, buffer: &Buffer<T>, values: impl Into<Data<'a, T>>) -> Result<()> {
        let values = values.into();
        if values.len() != buffer.len() {
            return Err(Error::input(format!(
                "cannot write {} values to a buffer of {}",
                values.len(),
                buffer.len()
            )));
        }
        match values.on_device() {
            Some(source) if source.resident.id == buffer.resident.id => Ok(()),
            Some(source) => {
                let mut plan = Plan::new(format!("copying {} bytes", buffer.resident.bytes));
                let (from, to) = (plan.resident(&source.resident), plan.resident(&buffer.resident));
                plan.tasks.push(Task::Copy { from, to });
                self.run_plan(plan, Transfer { from: &[], to: &mut [] })
            }
            None => {
                let upload = |to| Task::Upload { source: 0, to };
                self.transfer("uploading", buffer, upload, bytemuck::cast_slice(values.on_host()), &mut [])
            }
        }
    }

    /// Copies a buffer to the host, after any job already started that writes it.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = zeroed(buffer.len())?;
        let read = |from| Task::Read { from, sink: 0 };
        self.transfer("downloading", buffer, read, &[], bytemuck::cast_slice_mut(&mut values))?;
        Ok(values)
    }

    fn unfilled<T>(&self, len: usize) -> Result<Buffer<T>> {
        let (bytes, device) = (len as u128 * size_of::<T>() as u128, self.device());
        if bytes.next_multiple_of(PADDING.into()) > device.limits.buffer_bytes.into() {
            let limit = device.limits.buffer_bytes;
            return Err(Error::input(format!(
                "a buffer of {bytes} bytes is more than the {limit} that {} allows",
                device.name
            ))
            .with_hint("built-in operations take values of any size from the host"));
        }
        Ok(Buffer::new(self.resident((bytes as u64).next_multiple_of(PADDING)), len))
    }

    fn transfer<T>(
        &self,
        verb: &str,
        buffer: &Buffer<T>,
        task: impl FnOnce(Region) -> Task,
        from: &[u8],
        to: &mut [u8],
    ) -> Result<()> {
        let mut plan = Plan::new(format!("{verb} {} bytes", buffer.len() * size_of::<T>()));
        let task = task(plan.resident(&buffer.resident));
        plan.tasks.push(task);
        self.run_plan(plan, Transfer { from, to })
    }
}
