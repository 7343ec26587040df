//! One client's socket, and the thread that reads its requests.

use std::cell::RefCell;
use std::io::{self, BufReader, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{SyncSender, sync_channel};

use super::operands::Operands;
use super::outbox::Held;
use super::outbox::{Notice, Outbox, Outgoing};
use super::pending_job::PendingJob;
use super::session::ClientSession;
use super::writer::{Writer, say_goodbye};
use super::{ServerState, create, jobs, status};
use crate::channel::WorkerThread;
use crate::protocol::socket::{self, BUFFER_BYTES, Stream};
use crate::protocol::{Done, Envelope, Header, Hello, MAX_HEADER_BYTES, Payload, Reply, Request, VERSION};
use crate::util::{no_thread, thread_named};
use crate::{Control, Engine, Error, Result};

/// With this many answers unwritten, a client's requests are not read.
const MAX_UNANSWERED: usize = 256;
/// A header takes this many times its text's memory while it is kept. One no longer than `FREE_TEXT_BYTES`, with
/// no arrays, is read even from a client that is at its limit, which can then free something.
const PARSED_GROWTH: u64 = 16;
const FREE_TEXT_BYTES: u64 = 256;

pub(super) fn open(stream: Stream, server: &Arc<ServerState>, engine: &Engine) {
    let Ok(pid) = socket::peer(&stream).inspect_err(|cause| log::warn!("turned a client away: {cause}"))
    else {
        return;
    };
    let ((outbox, notices, wake_up), (places, unanswered)) = (Outbox::new(), sync_channel(MAX_UNANSWERED));
    let (session, stream) =
        (Arc::new(ClientSession::new(engine, pid, server.limits.memory_bytes, outbox)), Arc::new(stream));
    if let Err(error) = server.admit(&session) {
        // A new socket has room for this much.
        return drop(say_goodbye(&mut &*stream, error));
    }
    let writer = Arc::new(Writer::new(Arc::clone(&session), Arc::clone(&stream), notices, unanswered));
    let start = || {
        let (own, own_writer) = (Arc::clone(&session), Arc::clone(&writer));
        let write = move || {
            let _ = catch_unwind(AssertUnwindSafe(|| own_writer.work(&wake_up)));
            own_writer.close();
            own.evict(None);
        };
        thread_named("replies").spawn(write).map_err(no_thread)?;
        let reader = Reader {
            session: Arc::clone(&session),
            server: Arc::clone(server),
            stream,
            writer,
            maker: WorkerThread::start("maker")?,
            places,
            calls: RefCell::default(),
        };
        thread_named("requests").spawn(move || reader.work()).map_err(no_thread)
    };
    start().err().into_iter().for_each(|error| session.evict(Some(error)));
}

/// A request that brings the server down would harm every client.
fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(Error::internal("the server panicked")))
}

fn answer(session: &ClientSession, id: u64, done: Done) {
    let outgoing =
        Outgoing { id, reply: Reply::Done(Box::new(done)), payload: Payload::default(), _held: Held::new() };
    session.outbox.send(Notice::Answer(outgoing));
}

struct Reader {
    session: Arc<ClientSession>,
    server: Arc<ServerState>,
    stream: Arc<Stream>,
    writer: Arc<Writer>,
    maker: WorkerThread,
    /// Takes one for each answer, which the writer gives back.
    places: SyncSender<()>,
    /// Short real-time calls, which wait for this thread to run them. Those that came together so go together.
    calls: RefCell<Vec<u64>>,
}

/// The socket is read only when all that came before has been dealt with.
impl Read for &Reader {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.run_calls();
        (&*self.stream).read(bytes)
    }
}

/// What is left to do for a request that has been read.
#[allow(
    clippy::large_enum_variant,
    reason = "only one exists at a time, and a box would cost each call an allocation"
)]
enum Next {
    Answer(Done),
    Make(Request, Operands),
    Nothing,
    Close(Option<Error>),
}

impl Reader {
    fn work(&self) {
        let mut from = BufReader::with_capacity(BUFFER_BYTES, self);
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
        self.session.evict(reason);
    }

    fn run_calls(&self) {
        let calls = self.calls.take();
        let run = || self.session.engine().map(|engine| self.writer.stand_in(&engine, &calls));
        if !calls.is_empty() && guarded(run).is_err() {
            self.session.evict(None);
            self.session.outbox.wake();
        }
    }

    /// Returns something once the connection is to close: the reason to give, if any.
    fn serve_one(&self, from: &mut impl Read) -> io::Result<Option<Option<Error>>> {
        let mut header = Header::read(from, MAX_HEADER_BYTES)?;
        let text = if header.text_bytes > FREE_TEXT_BYTES { PARSED_GROWTH * header.text_bytes } else { 0 };
        let charge = self.session.quota.charge("the message", header.array_bytes().saturating_add(text));
        let (id, next) = match header.envelope().and_then(|envelope| Ok((envelope, charge?))) {
            Ok((envelope, charge)) => {
                let operands = Operands::new(Arc::clone(&self.session), header.read_arrays(from)?, charge);
                (header.id, guarded(|| self.dispatch(header.id, envelope, operands)))
            }
            Err(error) => {
                self.reserve_answer()?;
                answer(&self.session, header.id, Done::of(Err(error)));
                return header.skip_arrays(from).map(|()| None);
            }
        };
        match next.unwrap_or_else(|error| Next::Answer(Done::of(Err(error)))) {
            Next::Answer(done) => self.reserve_answer().map(|()| answer(&self.session, id, done))?,
            Next::Make(request, operands) => {
                let session = self.reserve_answer().map(|()| Arc::clone(&self.session))?;
                self.maker
                    .run(move || answer(&session, id, Done::of(guarded(|| create::make(request, operands)))));
            }
            Next::Nothing => {}
            Next::Close(reason) => return Ok(Some(reason)),
        }
        Ok(None)
    }

    fn reserve_answer(&self) -> io::Result<()> {
        self.run_calls();
        self.places.send(()).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn dispatch(&self, id: u64, envelope: Envelope, operands: Operands) -> Result<Next> {
        let (session, Envelope { request, priority, progress, partials }) = (&*self.session, envelope);
        if !matches!(request, Request::Call(_)) {
            self.run_calls();
        }
        // A job may have ended on its way here, which is nobody's mistake.
        let steer = |job, how: fn(&Control)| {
            session.with(|own| own.jobs.get(&job).map_or((), |job| how(&job.control)))
        };
        let outcome = match request {
            Request::Hello { version, name } => return self.greet(version, &name),
            _ if session.name.get().is_none() => {
                return Ok(Next::Close(Some(Error::input("the first request must be `hello`"))));
            }
            Request::Bye {} => return Ok(Next::Close(None)),
            Request::Status {} => {
                return Ok(Next::Answer(Done {
                    status: Some(status::of(&self.server, session)?),
                    ..Done::default()
                }));
            }
            Request::Free { handle } => session.free(handle),
            Request::Pause { job } => steer(job, Control::pause),
            Request::Resume { job } => steer(job, Control::resume),
            Request::Cancel { job } => steer(job, Control::cancel),
            Request::Restore { instance, state } => jobs::restore(instance, state, operands),
            request if create::handle_of(&request).is_some() => return Ok(Next::Make(request, operands)),
            request => {
                session.check_room_for_job(id, priority.0)?;
                let pending = PendingJob { session, id, progress, partials, held: Held::new() };
                let engine = session.engine()?.priority(priority.0);
                match request {
                    Request::Call(call) => {
                        let is_left = jobs::call(call, &engine, operands, pending)?;
                        self.calls.borrow_mut().extend(is_left.then_some(id));
                    }
                    request => jobs::start(request, &engine, operands, pending)?,
                }
                return Ok(Next::Nothing);
            }
        };
        Ok(Next::Answer(Done::of(outcome)))
    }

    fn greet(&self, version: u32, name: &str) -> Result<Next> {
        if version == 0 {
            return Ok(Next::Close(Some(Error::input("the protocol's versions start at 1"))));
        }
        self.session.name.get_or_init(|| status::shown(name));
        let devices = self.session.engine()?.devices().cloned().map(Into::into).collect();
        Ok(Next::Answer(Done {
            server: Some(Hello { version: version.min(VERSION), devices, limits: self.server.limits }),
            ..Done::default()
        }))
    }
}
