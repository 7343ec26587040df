//! Writes a client's replies. That is the work of a thread which may wait for the client. The thread that reads stands
//! in for it to answer a short call, as waking a thread can take longer than the call.

use std::io::{self, BufWriter, Write};
use std::sync::mpsc::Receiver;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use super::client_job::ClientJob;
use super::outbox::{Notice, Outgoing};
use super::session::ClientSession;
use crate::protocol::socket::{self, BUFFER_BYTES, Stream};
use crate::protocol::{Payload, Reply, write_message};
use crate::util::lock;
use crate::{Engine, Error};

/// How often progress and parts are sent.
const TICK: Duration = Duration::from_millis(25);
/// The longest that the wait for a call keeps its client's next request from being read.
const PATIENCE: Duration = Duration::from_millis(1);

pub(super) struct Writer {
    session: Arc<ClientSession>,
    stream: Arc<Stream>,
    /// Whoever holds this may write. It is gone once nobody will.
    backlog: Mutex<Option<Backlog>>,
}

/// What is left to write, in that order.
struct Backlog {
    bytes: Vec<u8>,
    next: Option<Notice>,
    notices: Receiver<Notice>,
    /// Has one for each answer among them.
    unanswered: Receiver<()>,
}

impl Backlog {
    fn peek(&mut self) -> Option<&Notice> {
        self.next = self.pop();
        self.next.as_ref()
    }

    fn pop(&mut self) -> Option<Notice> {
        self.next.take().or_else(|| self.notices.try_recv().ok())
    }
}

pub(super) fn say_goodbye(to: &mut impl Write, reason: Error) -> io::Result<()> {
    write_message(to, (0, &Reply::Closed { error: reason.into() }, &Payload::default()), usize::MAX)?;
    to.flush()
}

fn write(to: &mut impl Write, outgoing: Outgoing) -> io::Result<()> {
    write_message(to, (outgoing.id, &outgoing.reply, &outgoing.payload), u32::MAX as usize)
}

impl Writer {
    pub fn new(
        session: Arc<ClientSession>,
        stream: Arc<Stream>,
        notices: Receiver<Notice>,
        unanswered: Receiver<()>,
    ) -> Self {
        let backlog = Mutex::new(Some(Backlog { bytes: Vec::new(), next: None, notices, unanswered }));
        Self { session, stream, backlog }
    }

    /// It has a timer only while a job is watched, and otherwise sleeps until there is something to say.
    pub fn work(&self, wake_up: &Receiver<()>) -> io::Result<()> {
        let (out, mut next_tick) = (&mut BufWriter::with_capacity(BUFFER_BYTES, &*self.stream), None);
        loop {
            let mut place = lock(&self.backlog);
            let Some(backlog) = place.as_mut() else { return Ok(()) };
            out.write_all(&std::mem::take(&mut backlog.bytes))?;
            loop {
                if next_tick.is_some_and(|tick| tick <= Instant::now()) {
                    next_tick = self.tick(out)?.then(|| Instant::now() + TICK);
                }
                match backlog.pop() {
                    Some(Notice::Answer(outgoing)) => {
                        write(out, outgoing).map(|()| _ = backlog.unanswered.try_recv())?
                    }
                    Some(Notice::Closure) => self.session.outbox.do_chore(),
                    Some(Notice::Watch) => _ = next_tick.get_or_insert_with(|| Instant::now() + TICK),
                    Some(Notice::Ended(id)) => self.write_end(out, id)?,
                    Some(Notice::Close(Some(reason))) => return say_goodbye(out, reason),
                    Some(Notice::Close(None)) => return out.flush(),
                    None => break out.flush()?,
                }
            }
            drop(place);
            let _ = wake_up.recv_timeout(next_tick.map_or(Duration::MAX, |tick| tick - Instant::now()));
        }
    }

    /// Drops what is left to write, and all that comes later.
    pub fn close(&self) {
        let backlog = lock(&self.backlog).take();
        drop(backlog);
    }

    /// Runs short `calls` that have been left with `engine`, and answers them if that takes no other thread. It never
    /// waits for the client, who may be sending more before it reads.
    pub fn stand_in(&self, engine: &Engine, calls: &[u64]) {
        let (mut place, outbox) = (self.backlog.try_lock(), &self.session.outbox);
        let Ok(Some(backlog)) = place.as_deref_mut() else { return engine.drive(|| Duration::ZERO) };
        outbox.hush(true);
        let deadline = Instant::now() + PATIENCE;
        engine.drive(|| backlog.peek().map_or_else(|| deadline - Instant::now(), |_| Duration::ZERO));
        loop {
            match backlog.pop() {
                Some(Notice::Closure) => self.session.outbox.do_chore(),
                Some(Notice::Ended(id)) if calls.contains(&id) && backlog.bytes.len() < BUFFER_BYTES => {
                    _ = self.write_end(&mut backlog.bytes, id)
                }
                other => break backlog.next = other,
            }
        }
        if !backlog.bytes.is_empty() {
            backlog.bytes.drain(..socket::write_at_once(&self.stream, &backlog.bytes));
        }
        outbox.hush(false);
        if backlog.peek().is_some() || !backlog.bytes.is_empty() {
            drop(place);
            outbox.wake();
        }
    }

    fn write_end(&self, out: &mut impl Write, id: u64) -> io::Result<()> {
        while self.write_about(out, id, ClientJob::part)? {}
        let job = self.session.with(|own| own.jobs.remove(&id)).ok().flatten();
        job.map_or(Ok(()), |job| write(out, job.end(id)))
    }

    /// Sends progress and parts. Says whether any job is watched.
    fn tick(&self, out: &mut impl Write) -> io::Result<bool> {
        /// So that one job's parts cannot keep another's end waiting.
        const MOST_PARTS: usize = 64;
        let watched = self.session.with(|own| {
            own.jobs.iter().filter(|(_, job)| job.is_watched()).map(|(&id, _)| id).collect::<Vec<_>>()
        });
        for &id in watched.iter().flatten() {
            self.write_about(out, id, ClientJob::progress)?;
            for _ in 0..MOST_PARTS {
                if !self.write_about(out, id, ClientJob::part)? {
                    break;
                }
            }
        }
        Ok(watched.is_ok_and(|watched| !watched.is_empty()))
    }

    /// Says whether there was something to write.
    fn write_about(
        &self,
        out: &mut impl Write,
        id: u64,
        news: fn(&mut ClientJob, u64) -> Option<Outgoing>,
    ) -> io::Result<bool> {
        let outgoing = self.session.with(|own| news(own.jobs.get_mut(&id)?, id)).ok().flatten();
        outgoing.map_or(Ok(false), |outgoing| write(out, outgoing).map(|()| true))
    }
}
