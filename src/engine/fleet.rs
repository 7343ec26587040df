//! The devices of an engine, and what its jobs share.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;
use std::time::Duration;

use super::WhenFull;
use super::balance::Account;
use crate::cpu::Cpu;
use crate::gpu::Gpu;
use crate::link::{Event, Inbox, Lane};
use crate::monitor::{Monitor, Recorder};
use crate::plan::Workshop;
use crate::scheduler::Desk;
use crate::util::lock;
use crate::{DeviceInfo, Error, ErrorKind, Result};

pub(super) enum Processor {
    /// If it is `paced`, it works only in the frames of an application, and for callers that block.
    Gpu {
        workshop: Arc<Workshop>,
        inbox: Inbox,
        desk: Arc<Desk<Gpu>>,
        paced: bool,
    },
    Cpu(Cpu),
    #[cfg(feature = "server")]
    Server(Box<crate::client::Client>),
}

impl Processor {
    /// Has a scheduler take what has been left for it: on this thread if it can, while that has `time_left`.
    pub fn drive(&self, time_left: impl FnMut() -> Duration) {
        if let Self::Gpu { inbox, desk, paced, .. } = self
            && (*paced || !desk.drive(time_left))
        {
            inbox.ring();
        }
    }
}

pub(super) struct Member {
    pub info: DeviceInfo,
    pub monitor: Arc<Monitor>,
    pub processor: Processor,
    pub account: Mutex<Account>,
}

impl Member {
    pub fn new(info: DeviceInfo, monitor: Arc<Monitor>, processor: Processor) -> Self {
        Self { account: Mutex::new(Account::new(info.kind)), info, monitor, processor }
    }
}

pub(super) struct Fleet {
    /// The first holds the buffers that callers make.
    pub members: Vec<Member>,
    /// Those of the members, or of the server that is the only one.
    pub devices: Vec<DeviceInfo>,
    pub recorder: Arc<Recorder>,
    /// Does the errands of jobs in the background.
    pub copier: Lane,
    /// The same for real-time jobs, which must not wait for another's bytes.
    pub courier: Lane,
    pub callbacks: Lane,
    /// The jobs that have not ended, and the callers that wait for one to.
    queue: Mutex<(usize, usize)>,
    queue_limit: usize,
    room: Condvar,
}

/// A job's place in the bounded queue.
pub(super) struct Permit(pub Arc<Fleet>);

impl Drop for Permit {
    fn drop(&mut self) {
        let mut queue = lock(&self.0.queue);
        queue.0 -= 1;
        if queue.1 > 0 {
            self.0.room.notify_one();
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

impl Fleet {
    pub fn new(members: Vec<Member>, recorder: Arc<Recorder>, queue_limit: usize) -> Result<Self> {
        let (copier, courier, callbacks) =
            (Lane::start("copier")?, Lane::start("courier")?, Lane::start("callbacks")?);
        Ok(Self {
            devices: members.iter().map(|member| member.info.clone()).collect(),
            members,
            recorder,
            copier,
            courier,
            callbacks,
            queue: Mutex::default(),
            queue_limit,
            room: Condvar::new(),
        })
    }

    pub fn inboxes(&self) -> impl Iterator<Item = &Inbox> {
        self.members.iter().filter_map(|member| match &member.processor {
            Processor::Gpu { inbox, .. } => Some(inbox),
            _ => None,
        })
    }

    /// Without a `when_full`, the job ignores the limit.
    pub fn permit(self: &Arc<Self>, when_full: Option<WhenFull>) -> Result<Permit> {
        let (mut queue, limit) = (lock(&self.queue), self.queue_limit);
        if queue.0 >= limit && when_full.is_some() {
            if when_full == Some(WhenFull::Refuse) {
                let message = format!("the engine has {limit} jobs that have not ended, which is its limit");
                return Err(Error::new(ErrorKind::QueueFull, message).with_hint("try again once one has"));
            }
            let _blocked = self.blocked();
            queue.1 += 1;
            queue =
                self.room.wait_while(queue, |queue| queue.0 >= limit).unwrap_or_else(PoisonError::into_inner);
            queue.1 -= 1;
        }
        queue.0 += 1;
        Ok(Permit(Arc::clone(self)))
    }

    /// While the result lives, a paced scheduler knows that this thread is waiting for it.
    pub fn blocked(&self) -> Option<Undo> {
        let Processor::Gpu { inbox, paced: true, .. } = &self.members[0].processor else { return None };
        Some(Undo::of(inbox, |is| Event::Blocked { thread: thread::current().id(), is }))
    }
}
