//! The scheduler's device, on wgpu. No other module names wgpu.

mod adapters;
mod context;
mod idle;
mod memory;
mod pipelines;
mod queue;
mod staging;
mod vulkan;
mod wait;

use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::task::Poll;
use std::time::{Duration, Instant};

pub(crate) use adapters::list;
use context::Context;
use idle::Idle;
use pipelines::{Bound, Pipelines};
use queue::Queue;

use crate::job::{Event, Staging};
use crate::kernel::Program;
use crate::scheduler::{Device, Receipt, Span, Submission};
use crate::util::thread_named;
use crate::{DeviceChoice, DeviceInfo, Error, ErrorKind, Result};

/// The most memory of ended jobs that is kept for later ones.
const SPARE_BYTES: u64 = 128 << 20;

/// Everything that dies with a device.
struct Session {
    spare: Idle,
    pipelines: Pipelines,
    queue: Queue,
    context: Context,
}

impl Session {
    fn open(
        pick: impl FnOnce(&[DeviceInfo]) -> Result<&DeviceInfo>,
        baseline: bool,
        memory_limit: Option<u64>,
    ) -> Result<(Self, DeviceInfo)> {
        let (instance, adapter, info) = adapters::find(pick, baseline)?;
        let (context, queue) = Context::open(&adapter, baseline).map_err(|error| error.about(&info.name))?;
        // Under a limit that the caller has set, idle memory stays within the part that is for staging.
        let queue = Queue::new(instance, &context, queue, memory_limit.map_or(u64::MAX, |limit| limit / 10))?;
        let spare = Idle::new(if memory_limit.is_some() { 0 } else { SPARE_BYTES });
        Ok((Self { spare, pipelines: Pipelines::default(), queue, context }, info))
    }
}

pub(crate) struct Gpu {
    pub info: DeviceInfo,
    baseline: bool,
    memory_limit: Option<u64>,
    session: Option<Session>,
    inbox: Sender<Event>,
    epoch: Instant,
}

impl Gpu {
    /// `baseline` holds the device to WebGPU's default limits, with no optional feature.
    pub fn open(
        choice: &DeviceChoice,
        baseline: bool,
        memory_limit: Option<u64>,
        inbox: Sender<Event>,
    ) -> Result<Self> {
        let (session, info) = Session::open(|devices| choice.pick(devices), baseline, memory_limit)?;
        Ok(Self { info, baseline, memory_limit, session: Some(session), inbox, epoch: Instant::now() })
    }

    pub fn memory_limit(&self) -> u64 {
        self.memory_limit.unwrap_or_else(|| memory::default_limit(&self.info))
    }

    fn session(&mut self) -> Result<&mut Session> {
        let session = match self.session.take() {
            Some(session) => session,
            None => {
                Session::open(|devices| same_device(&self.info, devices), self.baseline, self.memory_limit)?.0
            }
        };
        Ok(self.session.insert(session))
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
    type Buffer = wgpu::Buffer;
    type Bound = Arc<Bound>;

    fn now(&self) -> f64 {
        self.epoch.elapsed().as_secs_f64()
    }

    fn buffer(&mut self, bytes: u64) -> Result<wgpu::Buffer> {
        use wgpu::BufferUsages as Use;
        let Session { spare, context, .. } = self.session()?;
        let usage = Use::STORAGE | Use::UNIFORM | Use::COPY_SRC | Use::COPY_DST;
        spare.take(bytes).map_or_else(|| context.buffer(bytes, usage), Ok).or_else(|_| {
            spare.clear();
            context.buffer(bytes, usage)
        })
    }

    fn recycle(&mut self, buffer: wgpu::Buffer) {
        if let Some(session) = &mut self.session {
            session.spare.put(buffer);
        }
    }

    fn staging(&mut self, bytes: u64) -> Result<Box<dyn Staging>> {
        Ok(Box::new(self.session()?.queue.staging(bytes)?))
    }

    fn compile(&mut self, program: &Arc<Program>) -> Poll<Result<()>> {
        let inbox = self.inbox.clone();
        let session = self.session()?;
        session.pipelines.compile(&session.context, program, move || drop(inbox.send(Event::Wake)))
    }

    fn bind(&mut self, program: &Program, spans: &[Span<wgpu::Buffer>]) -> Result<Arc<Bound>> {
        let Session { pipelines, queue, context, .. } = self.session()?;
        pipelines.bind(context, program, spans, queue.hidden()).map(Arc::new)
    }

    fn submit(&mut self, submission: Submission<Self>) -> Result<()> {
        self.session()?.queue.submit(submission)
    }

    fn wait(&mut self, timeout: Duration) -> Result<Option<Receipt>> {
        self.session()?.queue.wait(timeout)
    }

    fn abandon(&mut self, hung: bool) {
        let session = self.session.take();
        if hung {
            // Dropping a queue waits for its work, which here may be for ever.
            let _ = thread_named("undertaker").spawn(move || drop(session));
        }
    }
}
