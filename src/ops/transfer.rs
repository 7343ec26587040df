//! Making, filling and reading the buffers and textures that stay on the device. Each is a job, cut and proved like any.

use std::marker::PhantomData;
use std::sync::{Arc, Mutex};

use bytemuck::Pod;

use crate::channel::Delivery;
#[cfg(feature = "server")]
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::data::Place;
use crate::engine::{RunsOn, Workload};
#[cfg(feature = "server")]
use crate::job::Remote;
use crate::job::{Description, NoOutput, Operation, Output, PlanContext, Results};
use crate::plan::{Block, PlanBuilder, Resident, ResidentKind, Strided};
#[cfg(feature = "server")]
use crate::protocol::{Element, Payload, Request};
use crate::util::{Bytes, lock, place, thread_named, zeroed};
use crate::{Buffer, Data, Engine, Error, Job, Result, TextureDescriptor};

/// Buffers are padded to a whole `vec4`, so that a kernel may load the last values as one.
const PADDING: u64 = 16;
/// A copy of borrowed values that is at least this large is made on other threads, during the upload.
const BACKGROUND_COPY_BYTES: usize = 4 << 20;

enum Direction<'a> {
    Clear,
    /// With the copy that the host keeps, if the buffer is durable.
    Write(Data<'a, u8>, Option<Bytes>),
    Read,
}

struct Transfer<'a> {
    buffer: Arc<Resident>,
    /// The size of its values, without the padding.
    bytes: usize,
    direction: Direction<'a>,
}

impl<'a> Transfer<'a> {
    fn new<T>(buffer: &Buffer<T>, direction: Direction<'a>) -> Self {
        Self { buffer: Arc::clone(&buffer.resident), bytes: buffer.len() * size_of::<T>(), direction }
    }

    fn write<T: Pod>(buffer: &Buffer<T>, values: Data<'a, T>, copy: Option<Bytes>) -> Self {
        let values = values.cast::<u8>();
        let kept = if let Place::Shared(shared) = &values.0 { Some(Arc::clone(shared)) } else { copy };
        Self::new(buffer, Direction::Write(values, kept))
    }
}

impl Transfer<'static> {
    /// Values that are borrowed for ever can be kept as they are.
    fn write_static<T: Pod>(buffer: &Buffer<T>, values: Data<'static, T>) -> Self {
        let kept = if let Place::Borrowed(values) = values.0 {
            Some(Arc::new(bytemuck::cast_slice::<T, u8>(values)) as Bytes)
        } else {
            None
        };
        Self::write(buffer, values, kept)
    }
}

fn write_texels<'a>(
    plan: &mut PlanBuilder<'a>,
    resident: &Arc<Resident>,
    texture: TextureDescriptor,
    texels: Data<'a, u8>,
) -> Result<()> {
    texture.check_depths(texels.on_host())?;
    let to = plan.resident(resident);
    if resident.kind == ResidentKind::Durable {
        plan.resident_use(resident).contents_after = Some(match &texels.0 {
            Place::Shared(shared) if texture.bytes() == to.bytes => Arc::clone(shared),
            _ => Arc::new(texture.pad(texels.on_host(), 0..to.bytes).into_owned()),
        });
    }
    plan.upload(to, move |upload| upload.copy_texels(&texture, texels.on_host()));
    Ok(())
}

impl<'a, O: Output> Operation<'a, O> for Transfer<'a> {
    fn describe(&self) -> Description {
        let (verb, output) = match &self.direction {
            Direction::Clear => ("clearing", None),
            Direction::Write(values, _) if values.on_device().is_some() => ("copying", None),
            Direction::Write(..) => ("uploading", None),
            Direction::Read => ("downloading", Some(Block::rows(0, 0..self.bytes))),
        };
        Description::new(
            format!("{verb} {} bytes", self.bytes),
            output,
            Workload::of_bytes("transfer", self.bytes, RunsOn::BufferDevice),
        )
    }

    fn plan(&mut self, _: &PlanContext, plan: &mut PlanBuilder<'a>, _: &mut Results<O>) -> Result<()> {
        let source =
            if let Direction::Write(values, _) = &self.direction { values.on_device() } else { None };
        let from = source.map(|source| plan.resident(&source.resident));
        let own = plan.resident_result(&self.buffer, !matches!(self.direction, Direction::Read));
        self.buffer.check_transfer(!matches!(self.direction, Direction::Read))?;
        match (&self.direction, from) {
            (Direction::Read, _) if self.buffer.texture.is_some() => _ = plan.read(own, true),
            (_, Some(_)) if self.buffer.texture.is_some() => {
                return Err(Error::input("a texture is written from the host, and not from a buffer"));
            }
            (Direction::Read, _) => plan.read_block(own, Block::rows(0, 0..self.bytes), 1),
            (_, Some(from)) if from == own => {}
            (_, Some(from)) => plan.copy(from, own),
            (Direction::Clear, _) => {
                plan.resident_use(&self.buffer).contents_after = Some(Arc::new([]));
                plan.clear(own);
            }
            (Direction::Write(values, kept), _) => {
                if let Some(texture) = self.buffer.texture {
                    return write_texels(plan, &self.buffer, texture, values.clone());
                }
                let (values, kept) =
                    (values.clone(), kept.clone().filter(|_| self.buffer.kind == ResidentKind::Durable));
                plan.resident_use(&self.buffer).contents_after = kept.clone();
                plan.upload(own, move |upload| {
                    // The job must not end before its copy is whole, which reading that copy waits for.
                    if let Some(kept) =
                        kept.as_deref().filter(|_| (upload.offset + upload.len) as u64 == own.bytes)
                    {
                        kept.as_ref();
                    }
                    upload.copy_from(values.on_host());
                });
            }
        }
        Ok(())
    }

    /// Only a texture's bytes come this way.
    fn receive(&mut self, delivery: Delivery, padded: &[u8], results: &mut Results<O>) -> Result<()> {
        let Some(texture) = self.buffer.texture else { return Ok(()) };
        let (start, texels) =
            (texture.host_offset(delivery.offset) as usize, texture.unpad(delivery.offset, padded));
        let block = Block::rows(0, start..start + texels.len());
        results.write(&block, Strided::packed(&block, &texels))
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn Remote<O>> {
        Some(self)
    }
}

#[cfg(feature = "server")]
impl<O: Output> Remote<O> for Transfer<'_> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, _: &O) -> Result<Request> {
        let buffer = client.handle(&self.buffer)?;
        Ok(match &self.direction {
            Direction::Write(values, _) => Request::Write { buffer, from: client.source(values, payload)? },
            _ => Request::Download { buffer, element: Element::U8 },
        })
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<O>) -> Result<()> {
        let Direction::Read = self.direction else { return Ok(()) };
        let is_written =
            results.write_checked(&Block::rows(0, 0..self.bytes), reply.array("values")?.bytes())?;
        is_written.then_some(()).ok_or_else(unexpected_reply)
    }
}

/// The memory that a download goes to.
struct Downloaded<B, T>(B, PhantomData<T>);

impl<B: AsMut<[T]> + Default, T: Pod> Output for Downloaded<B, T> {
    type Whole = B;
    type Part = ();
    const ELEMENT_BYTES: Option<usize> = Some(1);

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        place(&mut bytemuck::cast_slice_mut(self.0.as_mut())[block.rows.clone()], 0, values.bytes);
        Ok(())
    }

    fn take(&mut self) -> B {
        std::mem::take(&mut self.0)
    }
}

/// The buffer that an upload fills.
struct Uploaded<T>(Option<Buffer<T>>);

impl<T> Output for Uploaded<T> {
    type Whole = Buffer<T>;
    type Part = ();

    fn take(&mut self) -> Buffer<T> {
        self.0.take().expect("an output is taken once")
    }
}

fn check_length<T>(buffer: &Buffer<T>, given: usize) -> Result<()> {
    let len = buffer.len();
    (given == len)
        .then_some(())
        .ok_or_else(|| Error::input(format!("cannot write {given} values to a buffer of {len}")))
}

impl Engine {
    /// Copies values to a new buffer on the device.
    ///
    /// The engine also keeps the values in host memory, to restore the buffer after a lost device. It keeps a
    /// `Vec` or an `Arc` as it is, and copies a borrowed slice. [`durable_buffers`](Self::durable_buffers)
    /// turns this off.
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

    /// Creates a buffer of `len` zeros on the device.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// let buffer = engine.zeros::<u32>(3)?;
    /// assert_eq!(engine.download(&buffer)?, [0, 0, 0]);
    ///
    /// engine.write(&buffer, &[4, 5, 6])?;
    /// let mut values = [0; 3];
    /// engine.download_into(&buffer, &mut values)?;
    /// assert_eq!(values, [4, 5, 6]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn zeros<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let buffer = self.unfilled(len)?;
        self.clear_new(&buffer).map(|()| buffer)
    }

    pub(super) fn clear_new<T>(&self, buffer: &Buffer<T>) -> Result<()> {
        // A server's new buffer holds zeros already.
        if self.gpu().is_ok() {
            self.run(Transfer::new(buffer, Direction::Clear), NoOutput::<()>::default(), None)?;
        }
        Ok(())
    }

    /// Replaces all the contents of a buffer. [`zeros`](Self::zeros) has an example.
    pub fn write<'a, T: Pod>(&self, buffer: &Buffer<T>, values: impl Into<Data<'a, T>>) -> Result<()> {
        let values = values.into();
        check_length(buffer, values.len())?;
        let run =
            |values, copy| self.run(Transfer::write(buffer, values, copy), NoOutput::<()>::default(), None);
        let (&Place::Borrowed(borrowed), ResidentKind::Durable, None) =
            (&values.0, buffer.resident.kind, buffer.resident.texture)
        else {
            return run(values, None);
        };
        let bytes: &[u8] = bytemuck::cast_slice(borrowed);
        if bytes.len() < BACKGROUND_COPY_BYTES {
            return run(values, Some(Arc::new(bytes.to_vec())));
        }
        let (copy, fill) = self.gpu()?.0.spare_host_memory.copy(bytes).map_err(|error| {
            error
                .with_hint("upload owned or shared values, which need no copy, or turn `durable_buffers` off")
        })?;
        let fill = Mutex::new(Some(fill));
        let fill = || lock(&fill).take().into_iter().for_each(|fill| fill());
        std::thread::scope(|scope| {
            thread_named("copy").spawn_scoped(scope, fill).map_or_else(|_| fill(), drop);
            run(values, Some(copy))
        })
    }

    /// Copies a buffer to the host. It first waits for any started job that writes the buffer.
    /// [`zeros`](Self::zeros) has an example.
    pub fn download<T: Pod>(&self, buffer: &Buffer<T>) -> Result<Vec<T>> {
        let mut values = zeroed(buffer.len())?;
        self.download_into(buffer, &mut values).map(|()| values)
    }

    /// Like [`download`](Self::download), but into your own memory. For a large buffer, reusing memory is
    /// faster than allocating it. [`zeros`](Self::zeros) has an example.
    pub fn download_into<T: Pod>(&self, buffer: &Buffer<T>, values: &mut [T]) -> Result<()> {
        let (room, len) = (values.len(), buffer.len());
        if room != len {
            return Err(Error::input(format!("cannot download a buffer of {len} values into {room}")));
        }

        self.run(Transfer::new(buffer, Direction::Read), Downloaded(values, PhantomData), None).map(drop)
    }

    /// Starts [`upload`](Self::upload) in the background. The job can be awaited.
    ///
    /// ```
    /// # pollster::block_on(async {
    /// let engine = gpuslice::Engine::new()?;
    /// let buffer = engine.spawn_upload(vec![1_u32, 2, 3])?.await?;
    /// engine.spawn_write(&buffer, vec![4, 5, 6])?.await?;
    /// assert_eq!(engine.spawn_download(&buffer)?.await?, [4, 5, 6]);
    /// # Ok::<(), gpuslice::Error>(()) }).unwrap();
    /// ```
    pub fn spawn_upload<T: Pod>(&self, values: impl Into<Data<'static, T>>) -> Result<Job<Buffer<T>>> {
        let values = values.into();
        let buffer = self.unfilled(values.len())?;
        self.spawn(Transfer::write_static(&buffer, values), Uploaded(Some(buffer)), None)
    }

    /// Starts [`write`](Self::write) in the background. A job that is started after this call sees the new
    /// contents. [`spawn_upload`](Self::spawn_upload) has an example.
    pub fn spawn_write<T: Pod>(
        &self,
        buffer: &Buffer<T>,
        values: impl Into<Data<'static, T>>,
    ) -> Result<Job<()>> {
        let values = values.into();
        check_length(buffer, values.len())?;
        self.spawn(Transfer::write_static(buffer, values), NoOutput::default(), None)
    }

    /// Starts [`download`](Self::download) in the background. The result includes the writes of all jobs that
    /// were started before this call. [`spawn_upload`](Self::spawn_upload) has an example.
    pub fn spawn_download<T: Pod + Send>(&self, buffer: &Buffer<T>) -> Result<Job<Vec<T>>> {
        self.spawn(
            Transfer::new(buffer, Direction::Read),
            Downloaded(zeroed(buffer.len())?, PhantomData),
            None,
        )
    }

    pub(super) fn unfilled<T>(&self, len: usize) -> Result<Buffer<T>> {
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            let bytes = len.saturating_mul(size_of::<T>());
            let made = client.make(
                |handle| Request::Buffer { handle, bytes, volatile: !self.makes_durable_buffers },
                &Payload::default(),
                bytes as u64,
            );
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

        Ok(Buffer::new(
            context.resident((bytes as u64).next_multiple_of(PADDING), self.resident_kind())?,
            len,
        ))
    }

    pub(super) fn resident_kind(&self) -> ResidentKind {
        if self.makes_durable_buffers { ResidentKind::Durable } else { ResidentKind::Volatile }
    }
}
