//! All that the server holds for one client. No other client can name any of it.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};

use super::client_job::ClientJob;
use super::outbox::{Held, Notice, Outbox};
use super::quota::Quota;
use crate::util::{lock, unique_id};
use crate::{Engine, Error, ErrorKind, Priority, Result};

pub(super) const MAX_HANDLES: usize = 16_384;
pub(super) const MAX_JOBS: usize = 256;

/// What a handle names.
pub(super) struct Resource<T> {
    pub value: T,
    pub _held: Held,
}

pub(super) struct Resources {
    engine: Engine,
    pub handles: HashMap<u64, Arc<dyn Any + Send + Sync>>,
    /// The handles of its procedures, by their ids.
    pub types: HashMap<String, u64>,
    pub jobs: BTreeMap<u64, ClientJob>,
}

pub(super) struct ClientSession {
    pub number: u64,
    pub pid: Option<u32>,
    /// Set by its greeting.
    pub name: OnceLock<String>,
    pub quota: Quota,
    pub outbox: Outbox,
    /// Gone once it has left. Threads that are stuck on its socket then hold nothing.
    resources: Mutex<Option<Resources>>,
}

impl ClientSession {
    pub fn new(engine: &Engine, pid: Option<u32>, memory: u64, outbox: Outbox) -> Self {
        let (number, (handles, types, jobs)) = (unique_id(), Default::default());
        let resources = Mutex::new(Some(Resources { engine: engine.owned_by(number), handles, types, jobs }));
        Self { number, pid, name: OnceLock::new(), quota: Quota::new(memory), outbox, resources }
    }

    pub fn with<T>(&self, work: impl FnOnce(&mut Resources) -> T) -> Result<T> {
        lock(&self.resources).as_mut().map(work).ok_or_else(Error::cancelled)
    }

    pub fn engine(&self) -> Result<Engine> {
        self.with(|own| own.engine.clone())
    }

    /// Cancels its jobs and frees its memory.
    pub fn evict(&self, reason: Option<Error>) {
        // The reason goes ahead of the errors of what is cancelled.
        self.outbox.send(Notice::Close(reason));
        let resources = lock(&self.resources).take();
        resources.into_iter().for_each(|own| drop(own.jobs));
        self.outbox.drop_chores();
    }

    pub fn get<T: Any + Send + Sync>(&self, handle: u64, what: &str) -> Result<Arc<Resource<T>>> {
        let resource =
            self.with(|own| own.handles.get(&handle).cloned())?.ok_or_else(|| no_handle(handle))?;
        resource.downcast().map_err(|_| Error::input(format!("handle {handle} is not {what}")))
    }

    pub fn check_free(&self, handle: u64) -> Result<()> {
        match self.with(|own| (own.handles.contains_key(&handle), own.handles.len()))? {
            (true, _) => Err(Error::input(format!("handle {handle} is in use"))),
            (_, MAX_HANDLES..) => {
                Err(Error::new(ErrorKind::OutOfMemory, format!("a client may have {MAX_HANDLES} handles"))
                    .with_hint("free some"))
            }
            _ => Ok(()),
        }
    }

    pub fn free(&self, handle: u64) -> Result<()> {
        let freed = self.with(|own| {
            own.types.retain(|_, other| *other != handle);
            own.handles.remove(&handle)
        });
        freed?.map(drop).ok_or_else(|| no_handle(handle))
    }

    /// Real-time jobs are counted apart from the others.
    pub fn check_room_for_job(&self, id: u64, priority: Priority) -> Result<()> {
        let is_alike = |job: &&ClientJob| {
            (job.control.status.priority == Priority::RealTime) == (priority == Priority::RealTime)
        };
        match self.with(|own| (own.jobs.contains_key(&id), own.jobs.values().filter(is_alike).count()))? {
            (true, _) => Err(Error::input(format!("job {id} has not ended, so its id is in use"))),
            (_, MAX_JOBS..) => {
                Err(Error::new(ErrorKind::QueueFull, format!("a client may have {MAX_JOBS} jobs at once"))
                    .with_hint("try again once one has ended"))
            }
            _ => Ok(()),
        }
    }
}

fn no_handle(handle: u64) -> Error {
    Error::input(format!("this client has no handle {handle}"))
}
