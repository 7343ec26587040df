//! The socket, and the thread that hands each reply to whoever is waiting for it.

use std::collections::HashMap;
use std::io::{self, BufReader, BufWriter, Write};
use std::path::Path;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Arrival;
use crate::job::{Errand, Link};
use crate::protocol::socket::{self, Stream};
use crate::protocol::{
    Array, Done, Header, MAX_HEADER_BYTES, Order, Parcel, Reply, Request, duration, write_message,
};
use crate::util::{lock, no_thread, thread_named, unique_id};
use crate::{Error, ErrorKind, Result};

/// Whatever does not answer a greeting in this time is not a server.
const GREETING_PATIENCE: Duration = Duration::from_secs(10);
const BUFFER_BYTES: usize = 64 << 10;

enum Recipient {
    Job(Link),
    Asker(Sender<Result<Done>>),
}

impl Recipient {
    fn end(self, outcome: Result<(Done, Vec<Array>)>) {
        match self {
            Self::Asker(asker) => {
                let _ = asker.send(outcome.and_then(|(mut done, _)| done.outcome().map(|()| done)));
            }
            Self::Job(link) => {
                let outcome =
                    outcome.map_err(|error| error.about(&link.status.name)).and_then(|(mut done, arrays)| {
                        let report =
                            done.report.take().map(|report| report.into_report(&arrays)).transpose()?;
                        report.into_iter().for_each(|report| link.status.adopt(report));
                        done.outcome().map(|()| link.post(Errand::Receive(Arrival { part: None, arrays })))
                    });
                link.finish(outcome);
            }
        }
    }
}

pub(super) struct Line {
    path: Box<Path>,
    socket: Arc<Stream>,
    writer: Mutex<BufWriter<Writer>>,
    /// By their requests' ids, or why no more replies will come.
    waiting: Mutex<Result<HashMap<u64, Recipient>>>,
}

struct Writer(Arc<Stream>);

impl Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        (&*self.0).write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Line {
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let socket = Arc::new(socket::connect(path)?);
        let writer = Mutex::new(BufWriter::with_capacity(BUFFER_BYTES, Writer(Arc::clone(&socket))));
        let line =
            Arc::new(Self { path: path.into(), socket, writer, waiting: Mutex::new(Ok(HashMap::new())) });
        let own = Arc::clone(&line);
        thread_named("client").spawn(move || own.listen()).map_err(no_thread)?;
        Ok(line)
    }

    pub fn greet(&self, request: Request) -> Result<Done> {
        self.ask_within(GREETING_PATIENCE, request, &Parcel::default())
    }

    pub fn ask(&self, request: Request, parcel: &Parcel) -> Result<Done> {
        self.ask_within(Duration::MAX, request, parcel)
    }

    fn ask_within(&self, patience: Duration, request: Request, parcel: &Parcel) -> Result<Done> {
        let (asker, answer) = channel();
        self.send(unique_id(), (&request.into(), parcel), Recipient::Asker(asker));
        answer.recv_timeout(patience).unwrap_or_else(|cause| match cause {
            RecvTimeoutError::Timeout => Err(self.gone("does not answer")),
            RecvTimeoutError::Disconnected => Err(self.gone("has gone")),
        })
    }

    pub fn start(&self, order: &Order, parcel: &Parcel, link: Link) {
        self.send(link.status.job, (order, parcel), Recipient::Job(link));
    }

    /// Nobody hears the answer.
    pub fn tell(&self, request: Request) {
        let _ = self.write(unique_id(), &request.into(), &Parcel::default());
    }

    fn send(&self, id: u64, (order, parcel): (&Order, &Parcel), recipient: Recipient) {
        let mut waiting = lock(&self.waiting);
        match waiting.as_mut().map_err(|error| error.clone()) {
            Ok(waiting) => drop(waiting.insert(id, recipient)),
            Err(error) => {
                drop(waiting);
                return recipient.end(Err(error));
            }
        }
        drop(waiting);
        // Any other failure is the socket's, which the reading thread meets too, after the server's last words.
        if let Some(cause) =
            self.write(id, order, parcel).err().filter(|cause| cause.kind() == io::ErrorKind::InvalidData)
        {
            self.end(id, Err(Error::input(format!("the request is too long for the server: {cause}"))));
        }
    }

    fn write(&self, id: u64, order: &Order, parcel: &Parcel) -> io::Result<()> {
        let mut writer = lock(&self.writer);
        write_message(&mut *writer, (id, order, parcel), MAX_HEADER_BYTES).and_then(|()| writer.flush())
    }

    fn end(&self, id: u64, outcome: Result<(Done, Vec<Array>)>) {
        let recipient = lock(&self.waiting).as_mut().ok().and_then(|waiting| waiting.remove(&id));
        if let Some(recipient) = recipient {
            recipient.end(outcome);
        }
    }

    fn gone(&self, what: impl std::fmt::Display) -> Error {
        Error::new(ErrorKind::Server, format!("the server at {} {what}", self.path.display()))
    }

    fn listen(&self) {
        let mut reader = BufReader::with_capacity(BUFFER_BYTES, &*self.socket);
        let error = loop {
            match self.read(&mut reader) {
                Ok(None) => {}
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
        waiting.into_iter().flatten().for_each(|(_, recipient)| recipient.end(Err(error.clone())));
    }

    /// Deals with one reply. Returns the server's reason, if it was the last.
    fn read(&self, reader: &mut impl io::Read) -> io::Result<Option<Error>> {
        let mut header = Header::read(reader, u32::MAX as usize)?;
        let (id, arrays) = (header.id, header.read_arrays(reader)?);
        let for_job = |tell: &mut dyn FnMut(&Link)| {
            if let Ok(Some(Recipient::Job(link))) = lock(&self.waiting).as_ref().map(|all| all.get(&id)) {
                tell(link);
            }
        };
        let reply = header.body().map_err(|cause| io::Error::new(io::ErrorKind::InvalidData, cause))?;
        match reply {
            Reply::Progress { fraction, time_left_ms } => {
                for_job(&mut |link| {
                    link.status.told(fraction, time_left_ms.and_then(|ms| duration(ms).ok()))
                });
            }
            Reply::Partial(part) => {
                let mut errand = Some(Errand::Receive(Arrival { part: Some(part), arrays }));
                for_job(&mut |link| errand.take().map_or((), |errand| link.post(errand)));
            }
            Reply::Done(done) => self.end(id, Ok((*done, arrays))),
            Reply::Closed { error } => return Ok(Some(error.into_error())),
            Reply::Unknown => {}
        }
        Ok(None)
    }
}
