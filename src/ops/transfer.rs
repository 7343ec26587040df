//! Making, filling and reading buffers that stay on the device. Each is a job, cut and proved like any.

use std::sync::Arc;

use bytemuck::Pod;

use crate::data::Place;
use crate::job::{Delivery, Demand, Host, Reach, Staging};
use crate::plan::{Bytes, Plan, Region, Task, Workshop};
use crate::util::zeroed;
use crate::{Buffer, Data, Engine, Error, Result};

/// Buffers are padded to a whole `vec4`, so that a kernel may load the last values as one.
const PADDING: u64 = 16;

/// Borrowed values up to this size are copied on the host too, so that their buffer survives a reset.
const BACKUP_BYTES: usize = 16 << 20;

struct SharedBytes<T>(Arc<dyn AsRef<[T]> + Send + Sync>);

impl<T: Pod> AsRef<[u8]> for SharedBytes<T> {
    fn as_ref(&self) -> &[u8] {
        bytemuck::cast_slice((*self.0).as_ref())
    }
}

/// What the host keeps of values that are uploaded.
fn backup<T: Pod>(values: &Data<T>) -> Option<Bytes> {
    match &values.0 {
        Place::Shared(shared) => Some(Arc::new(SharedBytes(Arc::clone(shared)))),
        Place::Borrowed(values) if size_of_val(*values) <= BACKUP_BYTES => {
            Some(Arc::new(bytemuck::cast_slice::<T, u8>(values).to_vec()))
        }
        _ => None,
    }
}

/// One source, or one sink.
struct Transfer<'a> {
    plan: Option<Plan>,
    name: String,
    from: &'a [u8],
    to: &'a mut [u8],
}

impl Host for Transfer<'_> {
    type Output = ();
    type Part = ();

    fn name(&self) -> String {
        self.name.clone()
    }

    fn demand(&self) -> Demand {
        let bytes = (self.from.len() + self.to.len()) as f64;
        Demand { class: crate::util::hash("transfer"), work: Some(bytes), bytes, reach: Reach::Pinned }
    }

    fn plan(&mut self, _: &Arc<Workshop>) -> Result<Plan> {
        self.plan.take().ok_or_else(|| Error::internal("a transfer was planned twice"))
    }

    fn fill(&self, _: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        staging.copy(self.from, offset, bytes);
    }

    fn accept(&mut self, Delivery { offset, .. }: Delivery, data: &[u8]) -> Result<bool> {
        crate::util::place(self.to, offset, data);
        Ok(false)
    }

    fn take_output(&mut self) {}
}

impl Engine {
    /// Copies values to a new buffer on the device.
    ///
    /// Owned or shared values are kept, to restore the buffer after a reset. So is a copy of borrowed ones
    /// of up to 16 MiB.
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
        self.transfer("clearing", &buffer, Task::Clear, Some(Arc::new([])), (&[], &mut [])).map(|()| buffer)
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
                plan.buffers[to.buffer].replaced = true;
                self.run(Transfer { name: plan.name.clone(), plan: Some(plan), from: &[], to: &mut [] })
            }
            None => {
                let upload = |to| Task::Upload { source: 0, to };
                self.transfer(
                    "uploading",
                    buffer,
                    upload,
                    backup(&values),
                    (bytemuck::cast_slice(values.on_host()), &mut []),
                )
            }
        }
    }

    /// Copies a buffer to the host, after any job already started that writes it.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = zeroed(buffer.len())?;
        let read = |from| Task::Read { from, sink: 0, is_final: true };
        self.transfer("downloading", buffer, read, None, (&[], bytemuck::cast_slice_mut(&mut values)))?;
        Ok(values)
    }

    pub(super) fn unfilled<T>(&self, len: usize) -> Result<Buffer<T>> {
        let (workshop, _) = self.gpu()?;
        let (bytes, device) = (len as u128 * size_of::<T>() as u128, &workshop.device);
        if bytes.next_multiple_of(PADDING.into()) > device.limits.buffer_bytes.into() {
            let limit = device.limits.buffer_bytes;
            return Err(Error::input(format!(
                "a buffer of {bytes} bytes is more than the {limit} that {} allows",
                device.name
            ))
            .with_hint("built-in operations take values of any size from the host"));
        }
        Ok(Buffer::new(workshop.resident((bytes as u64).next_multiple_of(PADDING))?, len))
    }

    fn transfer<T>(
        &self,
        verb: &str,
        buffer: &Buffer<T>,
        task: impl FnOnce(Region) -> Task,
        backup: Option<Bytes>,
        (from, to): (&[u8], &mut [u8]),
    ) -> Result<()> {
        let mut plan = Plan::new(format!("{verb} {} bytes", buffer.len() * size_of::<T>()));
        let region = plan.resident(&buffer.resident);
        let (task, spec) = (task(region), &mut plan.buffers[region.buffer]);
        (spec.replaced, spec.backup) = (task.writes().next().is_some(), backup);
        plan.tasks.push(task);
        self.run(Transfer { name: plan.name.clone(), plan: Some(plan), from, to })
    }
}
