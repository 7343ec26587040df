//! The socket, and the way of each reply to whoever is waiting for it.
//!
//! A thread of its own reads while any reply is due. The caller of a procedure reads for itself if nobody else is
//! reading, as waking a thread can take longer than its call.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::channel::JobChannel;
use crate::protocol::socket::{self, BUFFER_BYTES, Stream};
use crate::protocol::{
    Array, Done, Envelope, Header, MAX_HEADER_BYTES, Part, Payload, Reply, Request, duration, write_message,
};
use crate::util::{lock, no_thread, thread_named, unique_id};
use crate::{Error, ErrorKind, Result};

/// Whatever does not answer a greeting in this time is not a server.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);

/// Some of a job's result. Without a part, these are the arrays that came with its end.
pub(crate) struct ServerReply {
    pub part: Option<Part>,
    pub arrays: Vec<Array>,
}

impl ServerReply {
    pub fn array(&self, name: &str) -> Result<&Array> {
        self.arrays.iter().find(|array| array.label.name == name).ok_or_else(unexpected_reply)
    }
}

pub(crate) fn unexpected_reply() -> Error {
    Error::new(ErrorKind::Server, "the server's answer does not fit the request")
}

pub(crate) type ReplyHandler = Box<dyn Fn(ServerReply) + Send>;

enum Recipient {
    Job(JobChannel, ReplyHandler),
    Asker(Sender<Result<Done>>),
}

impl Recipient {
    fn end(self, outcome: Result<(Done, Vec<Array>)>) {
        match self {
            Self::Asker(asker) => {
                let _ = asker.send(outcome.and_then(|(mut done, _)| done.outcome().map(|()| done)));
            }
            Self::Job(channel, handle) => {
                let has_started = outcome.as_ref().is_ok_and(|(done, _)| done.report.is_some());
                let outcome = outcome.map_err(|error| error.about(&channel.status.name)).and_then(
                    |(mut done, arrays)| {
                        let report =
                            done.report.take().map(|report| report.into_report(&arrays)).transpose()?;
                        report.into_iter().for_each(|report| channel.status.adopt(report));
                        done.outcome().map(|()| handle(ServerReply { part: None, arrays }))
                    },
                );
                if !has_started && let Err(refusal) = &outcome {
                    channel.status.fail(refusal.clone());
                }
                channel.finish(outcome);
            }
        }
    }
}

pub(super) struct Connection {
    path: Box<Path>,
    writer: Mutex<BufWriter<Half>>,
    /// Or why no more replies will come.
    waiting: Mutex<Result<Waiting>>,
    unread: Condvar,
}

struct Waiting {
    /// By their requests' ids.
    recipients: HashMap<u64, Recipient>,
    /// Taken by the thread that is reading.
    reader: Option<BufReader<Half>>,
}

struct Half(Arc<Stream>);

impl io::Read for Half {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        (&*self.0).read(bytes)
    }
}

impl Write for Half {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Connection {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let socket = Arc::new(socket::connect(path)?);
        let writer = Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, Half(Arc::clone(&socket))));
        let reader = Some(BufReader::with_capacity(BUFFER_BYTES, Half(socket)));
        let waiting = Mutex::new(Ok(Waiting { recipients: HashMap::new(), reader }));
        let connection = Arc::new(Self { path: path.into(), writer, waiting, unread: Condvar::new() });
        let own = Arc::clone(&connection);
        thread_named("client").spawn(move || own.listen()).map_err(no_thread)?;
        Ok(connection)
    }

    pub fn greet(&self, request: Request) -> Result<Done> {
        self.ask_within(GREETING_PATIENCE, request, &Payload::default())
    }

    pub fn ask(&self, request: Request, payload: &Payload) -> Result<Done> {
        self.ask_within(Duration::MAX, request, payload)
    }

    fn ask_within(&self, patience: Duration, request: Request, payload: &Payload) -> Result<Done> {
        let (asker, answer) = channel();
        self.send(unique_id(), (&request.into(), payload), Recipient::Asker(asker), true);
        answer.recv_timeout(patience).unwrap_or_else(|cause| match cause {
            RecvTimeoutError::Timeout => Err(self.gone("does not answer")),
            RecvTimeoutError::Disconnected => Err(self.gone("has gone")),
        })
    }

    /// If the job `is_awaited`, this may not return before it has ended.
    pub fn start(
        &self,
        envelope: &Envelope,
        payload: &Payload,
        (channel, handle): (JobChannel, ReplyHandler),
        is_awaited: bool,
    ) {
        let id = channel.status.job;
        self.send(id, (envelope, payload), Recipient::Job(channel, handle), !is_awaited);
        if is_awaited {
            self.read_while(|recipients| recipients.contains_key(&id));
        }
    }

    /// Nobody hears the answer.
    pub fn tell(&self, request: Request) {
        self.send(unique_id(), (&request.into(), &Payload::default()), Recipient::Asker(channel().0), true);
    }

    fn send(
        &self,
        id: u64,
        (envelope, payload): (&Envelope, &Payload),
        recipient: Recipient,
        wakes_reader: bool,
    ) {
        let mut waiting = lock(&self.waiting);
        match waiting.as_mut().map_err(|error| error.clone()) {
            Ok(waiting) => drop(waiting.recipients.insert(id, recipient)),
            Err(error) => {
                drop(waiting);
                return recipient.end(Err(error));
            }
        }
        drop(waiting);
        if wakes_reader {
            self.unread.notify_one();
        }
        // Any other failure is the socket's, which the reading thread meets too, after the server's last words.
        if let Some(cause) =
            self.write(id, envelope, payload).err().filter(|cause| cause.kind() == io::ErrorKind::InvalidData)
        {
            self.end(id, Err(Error::input(format!("the request is too long for the server: {cause}"))));
        }
    }

    fn write(&self, id: u64, envelope: &Envelope, payload: &Payload) -> io::Result<()> {
        let mut writer = lock(&self.writer);
        write_message(&mut *writer, (id, envelope, payload), MAX_HEADER_BYTES).and_then(|()| writer.flush())
    }

    fn end(&self, id: u64, outcome: Result<(Done, Vec<Array>)>) {
        let recipient = lock(&self.waiting).as_mut().ok().and_then(|waiting| waiting.recipients.remove(&id));
        if let Some(recipient) = recipient {
            recipient.end(outcome);
        }
    }

    fn gone(&self, what: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Server, format!("the server at {} {what}", self.path.display()))
    }

    fn listen(&self) {
        let is_idle = |waiting: &mut Result<Waiting>| {
            waiting.as_ref().is_ok_and(|waiting| waiting.recipients.is_empty() || waiting.reader.is_none())
        };
        while self
            .unread
            .wait_while(lock(&self.waiting), is_idle)
            .unwrap_or_else(PoisonError::into_inner)
            .is_ok()
        {
            self.read_while(|recipients| !recipients.is_empty());
        }
    }

    /// Returns at once if another thread is reading.
    fn read_while(&self, is_due: impl Fn(&HashMap<u64, Recipient>) -> bool) {
        let mut held = None;
        let error = loop {
            let mut guard = lock(&self.waiting);
            let Ok(waiting) = guard.as_mut() else { return };
            let Some(mut reader) = held.take().or_else(|| waiting.reader.take()) else { return };
            if !is_due(&waiting.recipients) {
                waiting.reader = Some(reader);
                if !waiting.recipients.is_empty() {
                    self.unread.notify_one();
                }
                return;
            }
            drop(guard);
            match self.read(&mut reader) {
                Ok(None) => held = Some(reader),
                Ok(Some(last_words)) => {
                    break self.gone(format_args!("has closed the connection: {last_words}"));
                }
                Err(cause) if cause.kind() == io::ErrorKind::InvalidData => {
                    break self.gone(format_args!("does not speak the protocol: {cause}"));
                }
                Err(_) => break self.gone("has gone"),
            }
        };
        let waiting = std::mem::replace(&mut *lock(&self.waiting), Err(error.clone()));
        self.unread.notify_one();
        for (_, recipient) in waiting.into_iter().flat_map(|waiting| waiting.recipients) {
            recipient.end(Err(error.clone()));
        }
    }

    /// Deals with one reply. Returns the server's reason, if it was the last.
    fn read(&self, reader: &mut impl io::Read) -> io::Result<Option<Error>> {
        let mut header = Header::read(reader, u32::MAX as usize)?;
        let (id, arrays) = (header.id, header.read_arrays(reader)?);
        let for_job = |tell: &mut dyn FnMut(&JobChannel, &ReplyHandler)| {
            if let Ok(Some(Recipient::Job(channel, handle))) =
                lock(&self.waiting).as_ref().map(|all| all.recipients.get(&id))
            {
                tell(channel, handle);
            }
        };
        let reply = header.body().map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        match reply {
            Reply::Progress { fraction, time_left_ms } => {
                for_job(&mut |channel, _| {
                    channel.status.told(fraction, time_left_ms.and_then(|ms| duration(ms).ok()))
                });
            }
            Reply::Partial(part) => {
                let mut reply = Some(ServerReply { part: Some(part), arrays });
                for_job(&mut |_, handle| reply.take().map_or((), handle));
            }
            Reply::Done(done) => self.end(id, Ok((*done, arrays))),
            Reply::Closed { error } => return Ok(Some(error.into_error())),
            Reply::Unknown => {}
        }
        Ok(None)
    }
}
