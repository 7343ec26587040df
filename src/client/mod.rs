//! An engine's end of a connection to the server. Operations put their jobs into requests, and this carries them.

mod line;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use line::Line;
pub(crate) use line::{ReplyHandler, ServerReply, unexpected_reply};

use crate::channel::{JobChannel, Request as Wish, Status, WorkerThread};
use crate::plan::{Cached, Resident, ResidentKind};
use crate::protocol::{
    Done, Element, Limits, Order, Parcel, Request, Source, Urgency, VERSION, milliseconds,
};
use crate::util::unique_id;
use crate::{Data, DeviceInfo, Error, ErrorKind, Load, Priority, Result};

pub(crate) struct Client {
    /// Tells its handles from any other engine's.
    engine: u64,
    pub devices: Vec<DeviceInfo>,
    pub limits: Limits,
    line: Arc<Line>,
    /// Sends what needs no answer, so that dropping something never waits for the socket. Each such request
    /// holds this until it is sent.
    postman: Arc<WorkerThread>,
}

impl Client {
    pub fn connect(path: &Path) -> Result<Self> {
        let (postman, line) = (Arc::new(WorkerThread::start("postman")?), Line::open(path)?);
        let limits = Limits { header_bytes: 0, memory_bytes: u64::MAX, handles: 0, jobs: 0 };
        let mut client = Self { engine: unique_id(), devices: Vec::new(), limits, line, postman };
        let program = std::env::current_exe().unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy().into();
        let done = client.line.greet(Request::Hello { version: VERSION, name })?;
        let hello = done.server.filter(|hello| !hello.devices.is_empty()).ok_or_else(unexpected_reply)?;
        (client.devices, client.limits) = (hello.devices.into_iter().map(Into::into).collect(), hello.limits);
        Ok(client)
    }

    /// Refuses at once what the server would refuse only after it had all been sent.
    fn check_size(&self, parcel: &Parcel) -> Result<()> {
        let (bytes, limit) = (parcel.bytes(), self.limits.memory_bytes);
        if bytes > limit {
            let message = format!("its arrays are {bytes} bytes, and the server allows a client {limit}");
            return Err(
                Error::new(ErrorKind::OutOfMemory, message).with_hint("`serve --client-memory` raises that")
            );
        }
        Ok(())
    }

    pub fn ask(&self, request: Request, parcel: &Parcel) -> Result<Done> {
        self.check_size(parcel).and_then(|()| self.line.ask(request, parcel))
    }

    /// Sends a job. Once this has succeeded, its channel hears of all that becomes of it.
    pub fn start(
        &self,
        (request, parcel): (Request, &Parcel),
        is_awaited: bool,
        status: &Arc<Status>,
        receiver: impl FnOnce() -> (JobChannel, ReplyHandler),
    ) -> Result<()> {
        self.check_size(parcel).map_err(|error| error.about(&status.name))?;
        let is_watched = !is_awaited;
        let order =
            Order { request, priority: Urgency(status.priority), progress: is_watched, partials: is_watched };
        if status.priority != Priority::RealTime {
            self.send_letters();
        }
        self.line.start(&order, parcel, receiver(), is_awaited);
        let (tell, job) = (self.teller(), status.job);
        status.steering.hand_to(move |request| {
            tell(match request {
                Wish::Pause => Request::Pause { job },
                Wish::Resume => Request::Resume { job },
                Wish::Cancel => Request::Cancel { job },
            })
        });
        Ok(())
    }

    /// Waits until the server has started a job or refused it, which it does in order.
    pub fn confirm(&self, status: &Status) -> Result<()> {
        self.line.ask(Request::Resume { job: status.job }, &Parcel::default())?;
        status.failure().map_or(Ok(()), Err)
    }

    /// What has been dropped must be free before the server counts anything more.
    fn send_letters(&self) {
        if Arc::strong_count(&self.postman) > 1 {
            self.postman.finish(Duration::MAX);
        }
    }

    /// What it returns may outlive the connection, and keeps no part of it alive.
    fn teller(&self) -> impl Fn(Request) + Send + Sync + use<> {
        let (postman, line) = (Arc::downgrade(&self.postman), Arc::downgrade(&self.line));
        move |request| {
            if let Some((postman, line)) = postman.upgrade().zip(line.upgrade()) {
                Arc::clone(&postman).run(move || {
                    line.tell(request);
                    drop(postman)
                })
            }
        }
    }

    /// Has the server make something, which it keeps until the result is dropped.
    pub fn make(
        &self,
        request: impl FnOnce(u64) -> Request,
        parcel: &Parcel,
        bytes: u64,
    ) -> Result<Arc<Resident>> {
        let tell = self.teller();
        let made = Resident::new(self.engine, bytes, ResidentKind::Volatile, move |handle| {
            tell(Request::Free { handle })
        });
        self.send_letters();
        self.ask(request(made.id), parcel).map(|_| Arc::new(made))
    }

    /// The handle of the server's copy of something, which is sent the first time.
    pub fn copy_of<'a, R: FnOnce(u64) -> Request>(
        &self,
        cached: &Cached,
        pack: impl FnOnce(&mut Parcel<'a>) -> R,
    ) -> Result<u64> {
        let make = || {
            let mut parcel = Parcel::default();
            self.make(pack(&mut parcel), &parcel, 0)
        };
        cached.get_or_make(self.engine, make).map(|copy| copy.id)
    }

    pub fn handle(&self, resident: &Resident) -> Result<u64> {
        (resident.engine == self.engine).then_some(resident.id).ok_or_else(crate::plan::foreign_buffer)
    }

    pub fn source<'s, T: bytemuck::Pod>(&self, data: &'s Data<T>, parcel: &mut Parcel<'s>) -> Result<Source> {
        match data.on_device() {
            Some(buffer) => self.handle(&buffer.resident).map(Source::Buffer),
            None => Ok(Source::Array(parcel.add_bytes(
                "",
                Element::of::<T>(),
                bytemuck::cast_slice(data.on_host()),
            ))),
        }
    }

    pub fn limit_slices(&self, budget: Duration) -> Result<Arc<Resident>> {
        self.make(
            |handle| Request::Deadline { handle, slice_ms: milliseconds(budget) },
            &Parcel::default(),
            0,
        )
    }

    pub fn status(&self) -> Result<serde_json::Value> {
        self.ask(Request::Status {}, &Parcel::default())?.status.ok_or_else(unexpected_reply)
    }

    /// That of an idle device, if the server has gone.
    pub fn load(&self) -> Vec<Load> {
        let status = self.status().unwrap_or_default();
        let load = |device: &serde_json::Value| {
            let count = |name: &str| device[name].as_u64();
            Load {
                busy: device["busy"].as_f64().unwrap_or(0.0),
                running: count("running").unwrap_or(0) as usize,
                queued: count("queued").unwrap_or(0) as usize,
                workgroups: count("workgroups").unwrap_or(0),
                invocations: count("invocations").unwrap_or(0),
                expected_wait: crate::protocol::duration(device["expected_wait_ms"].as_f64().unwrap_or(0.0))
                    .unwrap_or_default(),
                memory_used: count("memory_used").unwrap_or(0),
                peak_memory_used: count("peak_memory_used").unwrap_or(0),
                memory_limit: count("memory_limit"),
                memory_budget: count("memory_budget"),
            }
        };
        (0..self.devices.len()).map(|at| load(&status["devices"][at])).collect()
    }
}

impl Drop for Client {
    /// The server then closes its end, which ends the thread that reads ours.
    fn drop(&mut self) {
        self.teller()(Request::Bye {});
    }
}
