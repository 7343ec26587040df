//! Making, filling and reading buffers that stay on the device. Each is a job, cut and proved like any.

use std::sync::Arc;

use bytemuck::Pod;

use crate::channel::{Delivery, Staging};
#[cfg(feature = "server")]
use crate::client::{Arrival, Client, Remote};
use crate::data::Place;
use crate::job::{Demand, Operation, Reach};
use crate::plan::{Bytes, Plan, PlanContext, Task};
#[cfg(feature = "server")]
use crate::protocol::{Element, Parcel, Request};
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

/// What happens to a buffer.
enum Direction<'a, T> {
    Clear,
    Write(Data<'a, T>),
    /// With the values as they come.
    Download(Vec<T>),
    Read(&'a mut [T]),
}

struct Transfer<'a, T> {
    buffer: Buffer<T>,
    direction: Direction<'a, T>,
}

impl<'a, T: Pod> Transfer<'a, T> {
    fn write(buffer: &Buffer<T>, values: Data<'a, T>) -> Result<Self> {
        let (given, len) = (values.len(), buffer.len());
        if given != len {
            return Err(Error::input(format!("cannot write {given} values to a buffer of {len}")));
        }
        Ok(Self { buffer: buffer.clone(), direction: Direction::Write(values) })
    }

    fn download(buffer: &Buffer<T>) -> Result<Self> {
        Ok(Self { buffer: buffer.clone(), direction: Direction::Download(zeroed(buffer.len())?) })
    }

    fn bytes(&self) -> usize {
        self.buffer.len() * size_of::<T>()
    }
}

impl<T: Pod> Operation for Transfer<'_, T> {
    /// Empty but for a download.
    type Output = Vec<T>;
    type Part = ();

    fn name(&self) -> String {
        let verb = match &self.direction {
            Direction::Clear => "clearing",
            Direction::Write(values) if values.on_device().is_some() => "copying",
            Direction::Write(_) => "uploading",
            Direction::Download(_) | Direction::Read(_) => "downloading",
        };
        format!("{verb} {} bytes", self.bytes())
    }

    fn demand(&self) -> Demand {
        let bytes = self.bytes() as f64;
        Demand { class: crate::util::hash("transfer"), work: Some(bytes), bytes, reach: Reach::Pinned }
    }

    fn plan(&mut self, _: &Arc<PlanContext>) -> Result<Plan> {
        let mut plan = Plan::new(self.name());
        let own = plan.resident(&self.buffer.resident);
        let (task, backup) = match &self.direction {
            Direction::Clear => (Task::Clear(own), Some(Arc::new([]) as Bytes)),
            Direction::Write(values) => {
                match values.on_device().map(|source| plan.resident(&source.resident)) {
                    Some(from) if from == own => return Ok(Plan::new(self.name())),
                    Some(from) => (Task::Copy { from, to: own }, None),
                    None => (Task::Upload { source: 0, to: own }, backup(values)),
                }
            }
            Direction::Download(_) | Direction::Read(_) => {
                (Task::Read { from: own, sink: 0, is_final: true }, None)
            }
        };
        let spec = &mut plan.buffers[own.buffer];
        (spec.replaced, spec.backup) = (task.writes().next().is_some(), backup);
        plan.tasks.push(task);
        Ok(plan)
    }

    /// A server's new buffer holds zeros already.
    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn Remote>> {
        Ok((!matches!(self.direction, Direction::Clear)).then_some(self))
    }

    fn fill(&self, _: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        if let Direction::Write(values) = &self.direction {
            staging.copy(bytemuck::cast_slice(values.on_host()), offset, bytes);
        }
    }

    fn accept(&mut self, Delivery { offset, .. }: Delivery, data: &[u8]) -> Result<bool> {
        let values = match &mut self.direction {
            Direction::Download(values) => &mut values[..],
            Direction::Read(values) => values,
            _ => &mut [],
        };
        crate::util::place(bytemuck::cast_slice_mut(values), offset, data);
        Ok(false)
    }

    fn take_output(&mut self) -> Vec<T> {
        if let Direction::Download(values) = &mut self.direction {
            std::mem::take(values)
        } else {
            Vec::new()
        }
    }
}

#[cfg(feature = "server")]
impl<T: Pod> Remote for Transfer<'_, T> {
    fn request<'s>(&'s self, client: &Client, parcel: &mut Parcel<'s>) -> Result<Request> {
        let buffer = client.handle(&self.buffer.resident)?;
        Ok(match &self.direction {
            Direction::Write(values) => Request::Write { buffer, from: client.source(values, parcel)? },
            _ => Request::Download { buffer, element: Element::U8 },
        })
    }

    fn receive(&mut self, arrival: Arrival) -> Result<bool> {
        match self.direction {
            Direction::Download(_) | Direction::Read(_) => {
                self.accept(Delivery { sink: 0, offset: 0, fraction: 1.0 }, arrival.array("values")?.bytes())
            }
            _ => Ok(false),
        }
    }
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
        self.run(Transfer { buffer: buffer.clone(), direction: Direction::Clear }).map(|_| buffer)
    }

    /// Replaces all the contents of a buffer.
    pub fn write<'a, T: Pod>(&self, buffer: &Buffer<T>, values: impl Into<Data<'a, T>>) -> Result<()> {
        self.run(Transfer::write(buffer, values.into())?).map(drop)
    }

    /// Copies a buffer to the host, after any job already started that writes it.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        self.run(Transfer::download(buffer)?)
    }

    /// The same into the caller's memory, which spares a large download the cost of fresh pages.
    pub fn download_into<T: Pod>(&self, buffer: &Buffer<T>, values: &mut [T]) -> Result<()> {
        let (room, len) = (values.len(), buffer.len());
        if room != len {
            return Err(Error::input(format!("cannot download a buffer of {len} values into {room}")));
        }
        self.run(Transfer { buffer: buffer.clone(), direction: Direction::Read(values) }).map(drop)
    }

    #[cfg(feature = "server")]
    pub(crate) fn spawn_write(
        &self,
        buffer: &Buffer<u8>,
        values: Data<'static, u8>,
    ) -> Result<crate::Job<Vec<u8>>> {
        self.spawn(Transfer::write(buffer, values)?)
    }

    #[cfg(feature = "server")]
    pub(crate) fn spawn_download(&self, buffer: &Buffer<u8>) -> Result<crate::Job<Vec<u8>>> {
        self.spawn(Transfer::download(buffer)?)
    }

    pub(super) fn unfilled<T>(&self, len: usize) -> Result<Buffer<T>> {
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            let bytes = len.saturating_mul(size_of::<T>());
            let made =
                client.make(|handle| Request::Buffer { handle, bytes }, &Parcel::default(), bytes as u64);
            return made.map(|resident| Buffer::new(resident, len));
        }
        let (context, _) = self.gpu()?;
        let (bytes, device) = (len as u128 * size_of::<T>() as u128, &context.device);
        if bytes.next_multiple_of(PADDING.into()) > device.limits.buffer_bytes.into() {
            let limit = device.limits.buffer_bytes;
            return Err(Error::input(format!(
                "a buffer of {bytes} bytes is more than the {limit} that {} allows",
                device.name
            ))
            .with_hint("built-in operations take values of any size from the host"));
        }
        Ok(Buffer::new(context.resident((bytes as u64).next_multiple_of(PADDING))?, len))
    }
}
