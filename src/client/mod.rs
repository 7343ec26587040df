//! An engine's end of a connection to the server. Operations put their jobs into requests, and this carries them.

mod connection;

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use connection::Connection;
pub(crate) use connection::{ReplyHandler, ServerReply, unexpected_reply};

use crate::channel::{JobChannel, Request as Control, Status, WorkerThread};
use crate::plan::{Cached, Resident, ResidentKind};
use crate::protocol::{
    Done, Element, Envelope, Limits, Payload, Request, Source, VERSION, WirePriority, milliseconds,
};
use crate::util::unique_id;
use crate::{Data, DeviceInfo, Error, ErrorKind, Load, Priority, Result};

pub(crate) struct Client {
    /// Tells its handles from any other engine's.
    engine: u64,
    pub devices: Vec<DeviceInfo>,
    pub limits: Limits,
    connection: Arc<Connection>,
    /// Sends what needs no answer, so that dropping something never waits for the socket. Each such request
    /// holds this until it is sent.
    notifier: Arc<WorkerThread>,
}

impl Client {
    pub fn connect(path: &Path) -> Result<Self> {
        let (notifier, connection) = (Arc::new(WorkerThread::start("notifier")?), Connection::open(path)?);
        let limits = Limits { header_bytes: 0, memory_bytes: u64::MAX, handles: 0, jobs: 0 };
        let mut client = Self { engine: unique_id(), devices: Vec::new(), limits, connection, notifier };
        let program = std::env::current_exe().unwrap_or_default();
        let name = program.file_name().unwrap_or_default().to_string_lossy().into();
        let done = client.connection.greet(Request::Hello { version: VERSION, name })?;
        let hello = done.server.filter(|hello| !hello.devices.is_empty()).ok_or_else(unexpected_reply)?;
        (client.devices, client.limits) = (hello.devices.into_iter().map(Into::into).collect(), hello.limits);
        Ok(client)
    }

    /// Refuses at once what the server would refuse only after it had all been sent.
    fn check_size(&self, payload: &Payload) -> Result<()> {
        let (bytes, limit) = (payload.bytes(), self.limits.memory_bytes);
        if bytes > limit {
            let message = format!("its arrays are {bytes} bytes, and the server allows a client {limit}");
            return Err(
                Error::new(ErrorKind::OutOfMemory, message).with_hint("`serve --client-memory` raises that")
            );
        }
        Ok(())
    }

    pub fn ask(&self, request: Request, payload: &Payload) -> Result<Done> {
        self.check_size(payload).and_then(|()| self.connection.ask(request, payload))
    }

    /// Sends a job. Once this has succeeded, its channel hears of all that becomes of it.
    pub fn start(
        &self,
        (request, payload): (Request, &Payload),
        is_awaited: bool,
        status: &Arc<Status>,
        receiver: impl FnOnce() -> (JobChannel, ReplyHandler),
    ) -> Result<()> {
        self.check_size(payload).map_err(|error| error.about(&status.name))?;
        let is_watched = !is_awaited;
        let envelope = Envelope {
            request,
            priority: WirePriority(status.priority),
            progress: is_watched,
            partials: is_watched,
        };
        if status.priority != Priority::RealTime {
            self.flush_notifications();
        }
        self.connection.start(&envelope, payload, receiver(), is_awaited);
        let (tell, job) = (self.notify_fn(), status.job);
        status.steering.hand_to(move |request| {
            tell(match request {
                Control::Pause => Request::Pause { job },
                Control::Resume => Request::Resume { job },
                Control::Cancel => Request::Cancel { job },
            })
        });
        Ok(())
    }

    /// Waits until the server has started a job or refused it, which it does in order.
    pub fn confirm(&self, status: &Status) -> Result<()> {
        self.connection.ask(Request::Resume { job: status.job }, &Payload::default())?;
        status.failure().map_or(Ok(()), Err)
    }

    /// What has been dropped must be free before the server counts anything more.
    fn flush_notifications(&self) {
        if Arc::strong_count(&self.notifier) > 1 {
            self.notifier.finish(Duration::MAX);
        }
    }

    /// What it returns may outlive the connection, and keeps no part of it alive.
    fn notify_fn(&self) -> impl Fn(Request) + Send + Sync + use<> {
        let (notifier, connection) = (Arc::downgrade(&self.notifier), Arc::downgrade(&self.connection));
        move |request| {
            if let Some((notifier, connection)) = notifier.upgrade().zip(connection.upgrade()) {
                Arc::clone(&notifier).run(move || {
                    connection.tell(request);
                    drop(notifier)
                })
            }
        }
    }

    /// Has the server make something, which it keeps until the result is dropped.
    pub fn make(
        &self,
        request: impl FnOnce(u64) -> Request,
        payload: &Payload,
        bytes: u64,
    ) -> Result<Arc<Resident>> {
        let tell = self.notify_fn();
        let made = Resident::new(self.engine, bytes, ResidentKind::Volatile, move |handle| {
            tell(Request::Free { handle })
        });
        self.flush_notifications();
        self.ask(request(made.id), payload).map(|_| Arc::new(made))
    }

    /// The handle of the server's copy of something, which is sent the first time.
    pub fn copy_of<'a, R: FnOnce(u64) -> Request>(
        &self,
        cached: &Cached,
        pack: impl FnOnce(&mut Payload<'a>) -> Result<R>,
    ) -> Result<u64> {
        let make = || {
            let mut payload = Payload::default();
            self.make(pack(&mut payload)?, &payload, 0)
        };
        cached.get_or_make(self.engine, make).map(|copy| copy.id)
    }

    pub fn handle(&self, resident: &Resident) -> Result<u64> {
        (resident.engine == self.engine).then_some(resident.id).ok_or_else(crate::plan::foreign_buffer)
    }

    pub fn source<'s, T: bytemuck::Pod>(
        &self,
        data: &'s Data<T>,
        payload: &mut Payload<'s>,
    ) -> Result<Source> {
        match data.on_device() {
            Some(buffer) => self.handle(&buffer.resident).map(Source::Buffer),
            None => Ok(Source::Array(payload.add_bytes(
                "",
                Element::of::<T>(),
                bytemuck::cast_slice(data.on_host()),
            ))),
        }
    }

    pub fn limit_slices(&self, budget: Duration) -> Result<Arc<Resident>> {
        self.make(
            |handle| Request::Deadline { handle, slice_ms: milliseconds(budget) },
            &Payload::default(),
            0,
        )
    }

    pub fn status(&self) -> Result<serde_json::Value> {
        self.ask(Request::Status {}, &Payload::default())?.status.ok_or_else(unexpected_reply)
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
        self.notify_fn()(Request::Bye {});
    }
}
