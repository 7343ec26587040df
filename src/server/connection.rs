//! One client's socket: the thread that reads its requests, and the one that writes its replies.

use std::io::{self, BufReader, BufWriter, Write};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, channel, sync_channel};
use std::time::{Duration, Instant};

use super::operands::Operands;
use super::task::{Task, Ticket};
use super::tenant::{Held, Notice, Outgoing, Tenant};
use super::{House, jobs, making, status};
use crate::link::Lane;
use crate::protocol::socket::{self, Stream};
use crate::protocol::{
    Done, Header, Hello, MAX_HEADER_BYTES, Order, Parcel, Reply, Request, VERSION, write_message,
};
use crate::util::{no_thread, thread_named};
use crate::{Control, Engine, Error, Result};

/// With this many answers unwritten, a client's requests are not read.
const MAX_UNANSWERED: usize = 256;
/// How often progress and parts are sent.
const TICK: Duration = Duration::from_millis(25);
const BUFFER_BYTES: usize = 64 << 10;
/// A header takes this many times its text's memory while it is kept. One no longer than `FREE_TEXT_BYTES`, with
/// no arrays, is read even from a client that is at its limit, which can then free something.
const PARSED_GROWTH: u64 = 16;
const FREE_TEXT_BYTES: u64 = 256;

pub(super) fn open(stream: Stream, house: &Arc<House>, engine: &Engine) {
    let Ok(pid) = socket::peer(&stream).inspect_err(|cause| log::warn!("turned a client away: {cause}"))
    else {
        return;
    };
    let ((outbox, notices), (places, unanswered)) = (channel(), sync_channel(MAX_UNANSWERED));
    let (tenant, stream) =
        (Arc::new(Tenant::new(engine, pid, house.limits.memory_bytes, outbox)), Arc::new(stream));
    if let Err(error) = house.admit(&tenant) {
        // A new socket has room for this much.
        return drop(say_goodbye(&mut &*stream, error));
    }
    let start = || {
        let (own, socket) = (Arc::clone(&tenant), Arc::clone(&stream));
        let write = move || {
            let out = BufWriter::with_capacity(BUFFER_BYTES, &*socket);
            let _ =
                catch_unwind(AssertUnwindSafe(|| Writer { tenant: &own, out }.work(&notices, &unanswered)));
            own.evict(None);
        };
        thread_named("replies").spawn(write).map_err(no_thread)?;
        let reader = Reader {
            tenant: Arc::clone(&tenant),
            house: Arc::clone(house),
            maker: Lane::start("maker")?,
            places,
        };
        thread_named("requests").spawn(move || reader.work(&stream)).map_err(no_thread)
    };
    start().err().into_iter().for_each(|error| tenant.evict(Some(error)));
}

fn say_goodbye(to: &mut impl Write, reason: Error) -> io::Result<()> {
    write_message(to, (0, &Reply::Closed { error: reason.into() }, &Parcel::default()), usize::MAX)?;
    to.flush()
}

/// A request that brings the server down would harm every client.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::internal("the server panicked")))
}

fn answer(tenant: &Tenant, id: u64, done: Done) {
    let outgoing =
        Outgoing { id, reply: Reply::Done(Box::new(done)), parcel: Parcel::default(), _held: Held::new() };
    let _ = tenant.outbox.send(Notice::Answer(outgoing));
}

struct Reader {
    tenant: Arc<Tenant>,
    house: Arc<House>,
    maker: Lane,
    /// Takes one for each answer, which the writer gives back.
    places: SyncSender<()>,
}

/// What is left to do for a request that has been read.
enum Next {
    Answer(Done),
    Make(Request, Operands),
    Nothing,
    Close(Option<Error>),
}

impl Reader {
    fn work(self, stream: &Stream) {
        let mut from = BufReader::with_capacity(BUFFER_BYTES, stream);
        let reason = loop {
            match self.serve_one(&mut from) {
                Ok(None) => {}
                Ok(Some(reason)) => break reason,
                Err(cause) => {
                    break (cause.kind() == io::ErrorKind::InvalidData)
                        .then(|| Error::input(cause.to_string()));
                }
            }
        };
        self.tenant.evict(reason);
    }

    /// Returns something once the connection is to close: the reason to give, if any.
    fn serve_one(&self, from: &mut impl io::Read) -> io::Result<Option<Option<Error>>> {
        let mut header = Header::read(from, MAX_HEADER_BYTES)?;
        let text = if header.text_bytes > FREE_TEXT_BYTES { PARSED_GROWTH * header.text_bytes } else { 0 };
        let charge = self.tenant.quota.charge("the message", header.array_bytes().saturating_add(text));
        let (id, next) = match header.order().and_then(|order| Ok((order, charge?))) {
            Ok((order, charge)) => {
                let operands = Operands::new(Arc::clone(&self.tenant), header.read_arrays(from)?, charge);
                (header.id, guarded(|| self.dispatch(header.id, order, operands)))
            }
            Err(error) => {
                self.reserve_answer()?;
                answer(&self.tenant, header.id, Done::of(Err(error)));
                return header.skip_arrays(from).map(|()| None);
            }
        };
        match next.unwrap_or_else(|error| Next::Answer(Done::of(Err(error)))) {
            Next::Answer(done) => self.reserve_answer().map(|()| answer(&self.tenant, id, done))?,
            Next::Make(request, operands) => {
                let tenant = self.reserve_answer().map(|()| Arc::clone(&self.tenant))?;
                self.maker
                    .run(move || answer(&tenant, id, Done::of(guarded(|| making::make(request, operands)))));
            }
            Next::Nothing => {}
            Next::Close(reason) => return Ok(Some(reason)),
        }
        Ok(None)
    }

    fn reserve_answer(&self) -> io::Result<()> {
        self.places.send(()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn dispatch(&self, id: u64, order: Order, operands: Operands) -> Result<Next> {
        let (tenant, Order { request, priority, progress, partials }) = (&*self.tenant, order);
        // A job may have ended on its way here, which is nobody's mistake.
        let steer = |job, how: fn(&Control)| {
            tenant.with(|own| own.jobs.get(&job).map_or((), |task| how(&task.control)))
        };
        let outcome = match request {
            Request::Hello { version, name } => return self.greet(version, &name),
            _ if tenant.name.get().is_none() => {
                return Ok(Next::Close(Some(Error::input("the first request must be `hello`"))));
            }
            Request::Bye {} => return Ok(Next::Close(None)),
            Request::Status {} => {
                return Ok(Next::Answer(Done {
                    status: Some(status::of(&self.house, tenant)?),
                    ..Done::default()
                }));
            }
            Request::Free { handle } => tenant.free(handle),
            Request::Pause { job } => steer(job, Control::pause),
            Request::Resume { job } => steer(job, Control::resume),
            Request::Cancel { job } => steer(job, Control::cancel),
            Request::Restore { instance, state } => jobs::restore(instance, state, operands),
            request if making::handle_of(&request).is_some() => return Ok(Next::Make(request, operands)),
            request => {
                tenant.check_room_for_job(id, priority.0)?;
                let ticket = Ticket { tenant, id, progress, partials, held: Held::new() };
                return jobs::start(request, &tenant.engine()?.priority(priority.0), operands, ticket)
                    .map(|()| Next::Nothing);
            }
        };
        Ok(Next::Answer(Done::of(outcome)))
    }

    fn greet(&self, version: u32, name: &str) -> Result<Next> {
        if version == 0 {
            return Ok(Next::Close(Some(Error::input("the protocol's versions start at 1"))));
        }
        self.tenant.name.get_or_init(|| status::shown(name));
        let devices = self.tenant.engine()?.devices().cloned().map(Into::into).collect();
        Ok(Next::Answer(Done {
            server: Some(Hello { version: version.min(VERSION), devices, limits: self.house.limits }),
            ..Done::default()
        }))
    }
}

struct Writer<'t, W> {
    tenant: &'t Tenant,
    out: W,
}

impl<W: Write> Writer<'_, W> {
    /// It has a timer only while a job is watched, and otherwise sleeps until there is something to say.
    fn work(mut self, notices: &Receiver<Notice>, unanswered: &Receiver<()>) -> io::Result<()> {
        let mut next_tick: Option<Instant> = None;
        loop {
            let notice = match notices.try_recv() {
                Ok(notice) => Ok(notice),
                Err(_) => {
                    self.out.flush()?;
                    notices.recv_timeout(next_tick.map_or(Duration::MAX, |tick| tick - Instant::now()))
                }
            };
            match notice {
                Ok(Notice::Answer(outgoing)) => self.write(outgoing).map(|()| _ = unanswered.try_recv())?,
                Ok(Notice::Chore(chore)) => chore(),
                Ok(Notice::Watch) => _ = next_tick.get_or_insert_with(|| Instant::now() + TICK),
                Ok(Notice::Ended(id)) => {
                    while self.write_about(id, Task::part)? {}
                    let task = self.tenant.with(|own| own.jobs.remove(&id)).ok().flatten();
                    task.map_or(Ok(()), |task| self.write(task.end(id)))?;
                }
                Ok(Notice::Close(Some(reason))) => return say_goodbye(&mut self.out, reason),
                Ok(Notice::Close(None)) | Err(RecvTimeoutError::Disconnected) => return self.out.flush(),
                Err(RecvTimeoutError::Timeout) => {}
            }
            if next_tick.is_some_and(|tick| tick <= Instant::now()) {
                next_tick = self.tick()?.then(|| Instant::now() + TICK);
            }
        }
    }

    /// Sends progress and parts. Says whether any job is watched.
    fn tick(&mut self) -> io::Result<bool> {
        /// So that one job's parts cannot keep another's end waiting.
        const MOST_PARTS: usize = 64;
        let watched = self.tenant.with(|own| {
            own.jobs.iter().filter(|(_, task)| task.is_watched()).map(|(&id, _)| id).collect::<Vec<_>>()
        });
        for &id in watched.iter().flatten() {
            self.write_about(id, Task::progress)?;
            for _ in 0..MOST_PARTS {
                if !self.write_about(id, Task::part)? {
                    break;
                }
            }
        }
        Ok(watched.is_ok_and(|watched| !watched.is_empty()))
    }

    /// Says whether there was something to write.
    fn write_about(&mut self, id: u64, news: fn(&mut Task, u64) -> Option<Outgoing>) -> io::Result<bool> {
        let outgoing = self.tenant.with(|own| news(own.jobs.get_mut(&id)?, id)).ok().flatten();
        outgoing.map_or(Ok(false), |outgoing| self.write(outgoing).map(|()| true))
    }

    fn write(&mut self, outgoing: Outgoing) -> io::Result<()> {
        write_message(&mut self.out, (outgoing.id, &outgoing.reply, &outgoing.parcel), u32::MAX as usize)
    }
}
