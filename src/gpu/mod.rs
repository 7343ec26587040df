//! The scheduler's device, on wgpu. No other module names wgpu, but for `wgpu30`, which only takes its handles.

mod adapters;
mod apple;
mod bindings;
mod context;
mod draw;
mod formats;
mod guard;
mod holders;
mod idle;
mod lending;
mod lent;
mod mapped;
mod memory;
mod nvidia;
mod object;
mod pipeline_cache;
mod pipelines;
mod queue;
mod recent_bindings;
mod record;
mod staging;
#[cfg(test)]
mod tests;
mod texture;
mod timestamps;
mod vulkan;
mod wait;

use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::{Duration, Instant};

pub(crate) use adapters::{compiler_id, list};
use context::Context;
pub(crate) use guard::DeviceClosed;
use guard::DeviceGuard;
use holders::DeviceUser;
use idle::Idle;
pub(crate) use lending::Lending;
pub(crate) use lent::Lent;
pub(crate) use object::Object;
use pipelines::{Bound, Pipelines};
use queue::Queue;
use recent_bindings::RecentBindings;
use record::Submission;
use staging::Outgoing;
pub(crate) use texture::Texture;

use crate::channel::{Event, Inbox};
use crate::disk_cache::DiskCache;
use crate::kernel::Program;
use crate::plan::{Mapping, Resource};
use crate::scheduler::{Device, Receipt, Span};
use crate::util::{lock, thread_named};
use crate::{Backend, DeviceChoice, DeviceInfo, Error, ErrorKind, Result, TextureDescriptor};

/// The most memory of ended jobs that is kept for later ones. Until the device has been idle for a while, it may
/// be a part of the memory limit, up to `BUSY_SPARE_BYTES`.
const SPARE_BYTES: u64 = 128 << 20;
const BUSY_SPARE_BYTES: u64 = 8 << 30;
const SPARES_IN_MEMORY: u64 = 8;

/// Everything that dies with a device.
struct OpenDevice {
    recent: RecentBindings,
    spare: Idle,
    pipelines: Pipelines,
    queue: Queue,
    context: Context,
    /// Declared last, so that whoever waits for it to go has waited for the rest.
    #[cfg_attr(not(test), expect(dead_code, reason = "it keeps the session listed"))]
    holder: Arc<DeviceUser>,
}

impl OpenDevice {
    fn new(
        (context, queue): (Context, wgpu::Queue),
        info: &DeviceInfo,
        memory_limit: Option<u64>,
        inbox: &Inbox,
    ) -> Result<Self> {
        // Under a limit that the caller has set, idle memory stays within the part that is for staging.
        let queue =
            Queue::new(&context, queue, info.backend, memory_limit.map_or(u64::MAX, |limit| limit / 10))?;
        let most = (memory::default_limit(info) / SPARES_IN_MEMORY).clamp(SPARE_BYTES, BUSY_SPARE_BYTES);
        let spare = Idle::new(if memory_limit.is_some() { 0 } else { most });
        let holder = DeviceUser::new(&context, Some(inbox.clone()));
        Ok(Self {
            recent: RecentBindings::default(),
            spare,
            pipelines: Pipelines::default(),
            queue,
            context,
            holder,
        })
    }

    /// Makes something that takes device memory. If there is none, it frees the spare buffers and tries once more.
    fn allocate<T>(&mut self, make: impl Fn(&Self) -> Result<T>) -> Result<T> {
        self.recent.clear();
        make(self).or_else(|_| {
            self.spare.clear();
            make(self)
        })
    }
}

impl Drop for OpenDevice {
    fn drop(&mut self) {
        nvidia::keep_driver_mapped();
    }
}

/// Where a device comes from, the first time and after a loss.
enum Origin {
    /// `baseline` holds it to WebGPU's default limits, with no optional feature.
    Own { baseline: bool },
    /// `None` once the application's device is lost, as DX12 reopens nothing while a handle is left.
    Lent(Option<Lent>),
}

fn open_own(
    pick: impl FnOnce(&[DeviceInfo]) -> Result<&DeviceInfo>,
    baseline: bool,
    guard: &DeviceGuard,
) -> Result<((Context, wgpu::Queue), DeviceInfo)> {
    let (instance, adapter, info) = adapters::find(pick, baseline)?;
    let opened = Context::open(instance, &adapter, adapters::demands(&adapter, baseline), guard.clone());
    Ok((opened.map_err(|error| error.about(&info.name))?, info))
}

pub(crate) struct Gpu {
    pub info: DeviceInfo,
    pub closed: DeviceClosed,
    pub disk_cache: DiskCache,
    lending: Arc<Mutex<Lending>>,
    origin: Origin,
    memory_limit: Option<u64>,
    session: Option<OpenDevice>,
    inbox: Inbox,
    epoch: Instant,
    guard: DeviceGuard,
}

impl Gpu {
    pub fn open(
        choice: &DeviceChoice,
        baseline: bool,
        memory_limit: Option<u64>,
        inbox: Inbox,
    ) -> Result<Self> {
        let (guard, closed) = DeviceGuard::new();
        let (device, info) = open_own(|devices| choice.pick(devices), baseline, &guard)?;
        let (origin, session) =
            (Origin::Own { baseline }, Some(OpenDevice::new(device, &info, memory_limit, &inbox)?));
        Ok(Self {
            info,
            closed,
            disk_cache: DiskCache::default(),
            lending: Arc::default(),
            origin,
            memory_limit,
            session,
            inbox,
            epoch: Instant::now(),
            guard,
        })
    }

    #[cfg(feature = "wgpu30")]
    pub fn borrow(
        lent: Lent,
        lending: Arc<Mutex<Lending>>,
        memory_limit: Option<u64>,
        inbox: Inbox,
    ) -> Result<Self> {
        let (info, origin) = (lent.describe()?, Origin::Lent(Some(lent)));
        let ((guard, closed), epoch) = (DeviceGuard::new(), Instant::now());
        let mut gpu = Self {
            info,
            closed,
            disk_cache: DiskCache::default(),
            lending,
            origin,
            memory_limit,
            session: None,
            inbox,
            epoch,
            guard,
        };
        gpu.session()?;
        Ok(gpu)
    }

    pub fn memory_limit(&self) -> u64 {
        self.memory_limit.unwrap_or_else(|| memory::default_limit(&self.info))
    }

    fn session(&mut self) -> Result<&mut OpenDevice> {
        let session = match self.session.take() {
            Some(session) => session,
            None => OpenDevice::new(self.reopen()?, &self.info, self.memory_limit, &self.inbox)?,
        };
        Ok(self.session.insert(session))
    }

    fn reopen(&mut self) -> Result<(Context, wgpu::Queue)> {
        match &mut self.origin {
            Origin::Own { baseline } => {
                Ok(open_own(|devices| same_device(&self.info, devices), *baseline, &self.guard)?.0)
            }
            Origin::Lent(lent) => {
                let borrow = |lent| Context::borrow(lent, self.guard.clone()).ok();
                let device = lent.as_ref().and_then(|lent| Some((borrow(lent)?, lent.queue.clone())));
                lent.take_if(|_| device.is_none());
                device.ok_or_else(|| {
                    Error::new(
                        ErrorKind::NoDevice,
                        "the application's device is lost, and `Embedded::replace_device` has not been called",
                    )
                })
            }
        }
    }
}

/// A reset may reorder the list, so the name counts for more than the index.
fn same_device<'a>(old: &DeviceInfo, devices: &'a [DeviceInfo]) -> Result<&'a DeviceInfo> {
    let same = devices.iter().filter(|device| (&device.name, device.backend) == (&old.name, old.backend));
    same.min_by_key(|device| device.index.abs_diff(old.index)).ok_or_else(|| {
        Error::new(ErrorKind::NoDevice, format!("{} has not come back from its reset", old.name))
    })
}

impl Device for Gpu {
    type Buffer = Object;
    type Bound = Arc<Bound>;
    type Staging = Outgoing;

    fn now(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64()
    }

    fn buffer(&mut self, bytes: u64) -> Result<Object> {
        use wgpu::BufferUsages as Use;
        let session = self.session()?;
        let usage = Use::STORAGE | Use::UNIFORM | Use::COPY_SRC | Use::COPY_DST;
        let spare = session.spare.take(bytes);
        spare.map_or_else(|| session.allocate(|own| own.context.buffer(bytes, usage)), Ok).map(Object::Buffer)
    }

    fn maps_buffers(&self) -> bool {
        let has_feature = |own: &OpenDevice| {
            own.context.device.features().contains(wgpu::Features::MAPPABLE_PRIMARY_BUFFERS)
        };
        matches!(self.origin, Origin::Own { .. }) && self.session.as_ref().is_some_and(has_feature)
    }

    fn mappable_buffer(&mut self, bytes: u64, mapping: Mapping) -> Result<(Object, bool)> {
        let session = self.session()?;
        if let Some(buffer) = session.queue.pools.mappable.spare(bytes, mapping) {
            return Ok((Object::Mappable(buffer), false));
        }
        let buffer = session.allocate(|own| own.queue.pools.mappable.new_buffer(bytes, mapping))?;
        Ok((Object::Mappable(buffer), true))
    }

    fn mapped_range(&mut self, span: &Span<Object>) -> Result<Outgoing> {
        Outgoing::within(
            &self.session()?.context,
            span.buffer.mappable()?,
            span.offset..span.offset + span.bytes,
        )
    }

    fn unmap(&mut self, buffer: &Object) -> Result<()> {
        buffer.mappable()?.unmap()
    }

    fn texture(&mut self, texture: &TextureDescriptor) -> Result<Object> {
        let format = self.info.textures.formats.get(&texture.format).cloned().unwrap_or_default();
        let made = self.session()?.allocate(|own| Texture::new(&own.context, *texture, &format))?;
        Ok(Object::Texture(Arc::new(made)))
    }

    fn has_spare(&self, bytes: u64) -> bool {
        self.session.as_ref().is_some_and(|session| session.spare.has(bytes))
    }

    fn trim(&mut self) {
        if let Some(OpenDevice { recent, spare, queue, context, .. }) = &mut self.session {
            recent.clear();
            spare.trim(SPARE_BYTES);
            queue.pools.trim();
            context.run_callbacks();
        }
    }

    fn import(&mut self, resident: u64) -> Result<Object> {
        match (lock(&self.lending).objects.get(&resident), &self.origin) {
            (Some((buffer, device)), Origin::Lent(Some(lent))) if *device == lent.id => Ok(buffer.clone()),
            _ => Err(Error::new(
                ErrorKind::ContentsLost,
                "one of the application's buffers or other objects was on a device that is lost",
            )
            .with_hint("make it again on the new device")),
        }
    }

    fn recycle(&mut self, buffer: Object) {
        if let (Some(session), Object::Buffer(buffer)) = (&mut self.session, buffer)
            && session.spare.put(buffer)
        {
            session.recent.clear();
        }
    }

    fn stock_up(&mut self) {
        // What fails here fails again where it is needed.
        let _ = self.session.as_ref().map(|session| session.queue.pools.stock_up());
    }

    fn staging(&mut self, bytes: u64) -> Result<Outgoing> {
        self.session()?.queue.pools.outgoing(bytes)
    }

    fn compile(&mut self, program: &Arc<Program>) -> Poll<Result<()>> {
        let layouts =
            program.app_groups.iter().map(|(group, _)| self.import(group.layout)).collect::<Result<_>>()?;
        let (inbox, disk) = (self.inbox.clone(), self.disk_cache.clone());
        let session = self.session()?;
        session
            .pipelines
            .compile((&session.context, &disk), program, layouts, move || inbox.send(Event::Wake))
    }

    fn bind(
        &mut self,
        program: &Program,
        spans: &[Span<Object>],
        resources: &[Resource<Object>],
    ) -> Result<Arc<Bound>> {
        let OpenDevice { recent, pipelines, queue, context, .. } = self.session()?;
        let make =
            || pipelines.bind(context, program, (spans, resources), queue.recorder.hidden()).map(Arc::new);
        // An application expects its buffer to go when it drops it.
        if resources.is_empty() && !context.is_lent() {
            recent.get_or_make(program.id, spans, make)
        } else {
            make()
        }
    }

    fn submit(&mut self, submission: Submission) -> Result<()> {
        self.session()?.queue.submit(submission)
    }

    fn wait(&mut self, timeout: Duration) -> Result<Option<Receipt>> {
        let epoch = self.epoch;
        self.session()?.queue.wait(timeout, epoch)
    }

    fn probe(&self) -> Result<()> {
        self.session.as_ref().map_or(Ok(()), |session| session.context.probe())
    }

    fn can_reopen(&self) -> bool {
        matches!(self.origin, Origin::Own { .. })
    }

    fn waits_for_a_compile(&self) -> bool {
        self.info.backend == Backend::Dx12 && holders::is_compiling_for_a_lost_device()
    }

    fn abandon(&mut self, hung: bool) {
        let session = self.session.take();
        if hung {
            // Dropping a queue waits for its work, which here may be for ever.
            let _ = thread_named("closing").spawn(move || drop(session));
        } else if let Origin::Lent(lent) = &mut self.origin {
            lent.take_if(|_| session.is_some_and(|session| session.context.probe().is_err()));
        }
    }

    fn take_replacement(&mut self) {
        if let Some(lent) = lock(&self.lending).replacement.take() {
            self.origin = Origin::Lent(Some(lent));
        }
    }
}
