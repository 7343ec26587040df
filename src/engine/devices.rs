//! The devices of an engine, and what its jobs share.

use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::balance::Account;
use crate::channel::{Event, Inbox, Status, WeakWorkerThread, WorkerThread};
use crate::cpu::Cpu;
use crate::disk_cache::DiskCache;
use crate::gpu::{DeviceClosed, Gpu};
use crate::monitor::{Monitor, Recorder};
use crate::plan::DeviceContext;
use crate::scheduler::SharedScheduler;
use crate::util::{CLOSE_TIMEOUT, lock};
use crate::{DeviceInfo, Error, ErrorKind, Result};

/// What happens when you start a job on an engine that has reached its
/// [`queue_limit`](crate::EngineBuilder::queue_limit).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum WhenFull {
    /// The call blocks until another job has ended.
    #[default]
    Block,
    /// The call fails with [`ErrorKind::QueueFull`](crate::ErrorKind::QueueFull).
    Refuse,
}

pub(crate) enum Processor {
    /// If it is `paced`, it works only in the frames of an application, and for callers that block.
    Gpu {
        context: Arc<DeviceContext>,
        inbox: Inbox,
        shared: Arc<SharedScheduler<Gpu>>,
        paced: bool,
        closed: DeviceClosed,
        disk_cache: DiskCache,
    },
    Cpu(Cpu),
    #[cfg(feature = "server")]
    Server(Box<crate::client::Client>),
}

impl Processor {
    /// Has a scheduler take what has been left for it: on this thread if it can, while that has `time_left`.
    pub fn drive(&self, time_left: impl FnMut() -> Duration) {
        if let Self::Gpu { inbox, shared, paced, .. } = self
            && (*paced || !shared.drive(time_left))
        {
            inbox.wake();
        }
    }
}

pub(crate) struct DeviceEntry {
    pub info: DeviceInfo,
    pub monitor: Arc<Monitor>,
    pub processor: Processor,
    pub(super) account: Mutex<Account>,
}

impl DeviceEntry {
    pub fn new(info: DeviceInfo, monitor: Arc<Monitor>, processor: Processor) -> Self {
        Self { account: Mutex::new(Account::new(info.kind)), info, monitor, processor }
    }
}

pub(crate) struct Devices {
    /// The first holds the buffers that callers make.
    pub entries: Vec<DeviceEntry>,
    /// Those of the entries, or of the server that is the only one.
    pub infos: Vec<DeviceInfo>,
    pub recorder: Arc<Recorder>,
    /// Answers the requests of jobs in the background.
    pub copier: WorkerThread,
    /// The same for real-time jobs, which must not wait for another's bytes.
    pub real_time_copier: WorkerThread,
    /// The threads of the jobs that have one to themselves.
    own_threads: Mutex<Vec<WeakWorkerThread>>,
    pub callbacks: WorkerThread,
    /// What higher layers keep for as long as the engine lives.
    pub kept_alive: Mutex<Vec<Box<dyn Send>>>,
    queue: Mutex<Queue>,
    queue_limit: usize,
    room: Condvar,
}

#[derive(Default)]
struct Queue {
    /// Those that have not ended.
    jobs: FxHashMap<u64, Arc<Status>>,
    /// The callers that wait for one to.
    blocked: usize,
    is_closed: bool,
}

/// A job's place in the bounded queue.
pub(super) struct Permit {
    pub devices: Arc<Devices>,
    pub status: Arc<Status>,
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut queue = lock(&self.devices.queue);
        queue.jobs.remove(&self.status.job);
        if queue.is_closed {
            self.devices.room.notify_all();
        } else if queue.blocked > 0 {
            self.devices.room.notify_one();
        }
    }
}

/// Tells a scheduler that something is so, and when dropped, that it is so no longer.
pub(crate) struct Undo(Inbox, Option<Event>);

impl Undo {
    pub fn of(inbox: &Inbox, event: impl Fn(bool) -> Event) -> Self {
        inbox.send(event(true));
        Self(inbox.clone(), Some(event(false)))
    }
}

impl Drop for Undo {
    fn drop(&mut self) {
        self.1.take().into_iter().for_each(|event| self.0.send(event));
    }
}

impl Devices {
    pub fn new(
        entries: Vec<DeviceEntry>,
        recorder: Arc<Recorder>,
        copier: WorkerThread,
        queue_limit: usize,
    ) -> Result<Self> {
        let (real_time_copier, callbacks) =
            (WorkerThread::start("urgent")?, WorkerThread::start("callbacks")?);
        Ok(Self {
            infos: entries.iter().map(|entry| entry.info.clone()).collect(),
            entries,
            recorder,
            copier,
            real_time_copier,
            own_threads: Mutex::default(),
            callbacks,
            kept_alive: Mutex::default(),
            queue: Mutex::default(),
            queue_limit,
            room: Condvar::new(),
        })
    }

    /// A thread for one job that may block, so that no other job waits for it. It ends with that job.
    pub fn own_thread(&self) -> WorkerThread {
        let Ok(worker) = WorkerThread::start("job").inspect_err(|error| log::warn!("{error}")) else {
            return self.copier.clone();
        };
        let mut threads = lock(&self.own_threads);
        threads.retain(|thread| thread.upgrade().is_some());
        threads.push(worker.downgrade());
        worker
    }

    fn gpus(&self) -> impl Iterator<Item = (&Inbox, &DeviceClosed)> {
        self.entries.iter().filter_map(|entry| match &entry.processor {
            Processor::Gpu { inbox, closed, .. } => Some((inbox, closed)),
            _ => None,
        })
    }

    fn wait_for_devices(&self, deadline: Instant) {
        self.gpus().for_each(|(_, closed)| closed.wait(deadline));
        for entry in &self.entries {
            if let Processor::Gpu { disk_cache, .. } = &entry.processor {
                disk_cache.finish(deadline);
            }
        }
    }

    /// Has each device close once it has no job left. Waits for all but the detached jobs that go on, and if there
    /// are none, for the devices.
    pub fn close(&self) {
        if self.gpus().next().is_none() {
            return;
        }
        let deadline = Instant::now() + CLOSE_TIMEOUT;
        let goes_on =
            |job: &Arc<Status>| job.is_detached.load(Ordering::Acquire) && !job.steering.is_cancelled();
        self.gpus().for_each(|(inbox, _)| inbox.send(Event::Close));
        let mut queue = lock(&self.queue);
        queue.is_closed = true;
        let is_mixed =
            |queue: &mut Queue| queue.jobs.values().any(goes_on) && !queue.jobs.values().all(goes_on);
        let waited = self.room.wait_timeout_while(queue, CLOSE_TIMEOUT, is_mixed);
        let has_jobs = waited.unwrap_or_else(PoisonError::into_inner).0.jobs.values().any(goes_on);
        if !has_jobs {
            self.wait_for_devices(deadline);
            // A job that has just ended may hold the last of an application's buffers.
            let own: Vec<_> = lock(&self.own_threads).iter().filter_map(WeakWorkerThread::upgrade).collect();
            own.iter()
                .chain([&self.copier, &self.real_time_copier])
                .for_each(|worker| worker.finish(deadline - Instant::now()));
        }
    }

    /// For a job that is ending. Whoever hears of the last one's end may exit, so the devices close first.
    pub fn wait_if_over(&self) {
        let queue = lock(&self.queue);
        if queue.is_closed && queue.jobs.is_empty() {
            drop(queue);
            self.wait_for_devices(Instant::now() + CLOSE_TIMEOUT);
        }
    }

    /// Without a `when_full`, the job ignores the limit. Its `status` is made after any wait, as that starts its clock.
    pub(super) fn permit(
        self: &Arc<Self>,
        when_full: Option<WhenFull>,
        status: impl FnOnce() -> Status,
    ) -> Result<Permit> {
        let (mut queue, limit) = (lock(&self.queue), self.queue_limit);
        if queue.jobs.len() >= limit && when_full.is_some() {
            if when_full == Some(WhenFull::Refuse) {
                let message = format!("the engine has {limit} jobs that have not ended, which is its limit");
                return Err(
                    Error::new(ErrorKind::QueueFull, message).with_hint("try again once a job has ended")
                );
            }
            let _blocked = self.blocked();
            queue.blocked += 1;
            let waited = self.room.wait_while(queue, |queue| queue.jobs.len() >= limit);
            queue = waited.unwrap_or_else(PoisonError::into_inner);
            queue.blocked -= 1;
        }
        let status = Arc::new(status());
        queue.jobs.insert(status.job, Arc::clone(&status));
        Ok(Permit { devices: Arc::clone(self), status })
    }

    /// While the result lives, a paced scheduler knows that this thread is waiting for it.
    pub fn blocked(&self) -> Option<Undo> {
        let Processor::Gpu { inbox, paced: true, .. } = &self.entries[0].processor else { return None };
        Some(Undo::of(inbox, |is| Event::Blocked { thread: thread::current().id(), is }))
    }
}
