//! A server that lends an engine to other processes. Each client has a thread that reads its requests, one that
//! writes its replies, and one that makes what takes time, such as a compiled kernel.

mod client_job;
mod connection;
mod create;
mod jobs;
mod operands;
mod outbox;
mod pending_job;
mod primitives;
mod quota;
mod session;
mod stages;
mod state;
mod status;
mod writer;

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread::JoinHandle;
use std::time::Duration;

use session::{MAX_HANDLES, MAX_JOBS};
use state::ServerState;

use crate::protocol::{Limits, MAX_HEADER_BYTES, socket};
use crate::util::{no_thread, thread_named};
use crate::{Engine, Error, ErrorKind, Result, WhenFull};

/// A client's share of the device's memory limit, and what it gets of the CPU's memory, which has none.
const CLIENTS_IN_MEMORY: u64 = 4;
const CPU_CLIENT_BYTES: u64 = 1 << 30;
/// The pause after a failure to accept, such as a lack of file descriptors.
const ACCEPT_REST: Duration = Duration::from_millis(100);

/// The settings of a [`Server`].
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ServerBuilder {
    socket: Option<PathBuf>,
    client_memory: Option<u64>,
}

impl ServerBuilder {
    /// Where to listen: a Unix socket, or on Windows `\\.\pipe\NAME`. The default is [`Server::default_socket`].
    pub fn socket(self, path: impl AsRef<Path>) -> Self {
        Self { socket: Some(path.as_ref().into()), ..self }
    }

    /// The most memory that one client may use. The default is a quarter of the engine's limit.
    pub fn client_memory(self, bytes: u64) -> Self {
        Self { client_memory: Some(bytes), ..self }
    }

    /// Starts the server in the background. A stale socket from a server that has exited is removed. It is an
    /// error if another server is listening there.
    pub fn start(self, engine: &Engine) -> Result<Server> {
        let path = self.socket.unwrap_or_else(Server::default_socket);
        let share =
            || engine.load()[0].memory_limit.map_or(CPU_CLIENT_BYTES, |limit| limit / CLIENTS_IN_MEMORY);
        let memory_bytes = self.client_memory.unwrap_or_else(share);
        let limits =
            Limits { header_bytes: MAX_HEADER_BYTES, memory_bytes, handles: MAX_HANDLES, jobs: MAX_JOBS };
        let server =
            Arc::new(ServerState { limits, sessions: Mutex::default(), is_closed: AtomicBool::new(false) });
        let (listener, guest, own) =
            (socket::listen(&path)?, engine.as_guest().when_full(WhenFull::Refuse), Arc::clone(&server));
        let accept = move || {
            loop {
                match socket::accept(&listener) {
                    _ if own.is_closed.load(Ordering::Acquire) => return,
                    Ok(stream) => connection::open(stream, &own, &guest),
                    Err(cause) => {
                        log::warn!("cannot accept a client: {cause}");
                        std::thread::sleep(ACCEPT_REST);
                    }
                }
            }
        };
        let acceptor = Some(thread_named("server").spawn(accept).map_err(no_thread)?);
        Ok(Server { path, server, acceptor, _engine: engine.clone() })
    }
}

/// Shares an engine with the same user's other processes. They use it through [`Engine::connect`], or through
/// the socket protocol from any language.
///
/// Dropping the server cancels their jobs, notifies them, and removes the socket.
///
/// ```
/// # #[cfg(unix)] {
/// use gpuslice::{Engine, Matrix, Server};
///
/// let socket = std::env::temp_dir().join(format!("example-{}.sock", std::process::id()));
/// let server = Server::builder().socket(&socket).start(&Engine::new()?)?;
///
/// let (engine, a) = (Engine::connect(&socket)?, Matrix::from_fn(2, 2, |_, _| 3.0));
/// assert_eq!(engine.matmul(&a, &a).run()?[(0, 0)], 18.0);
/// # }
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[must_use = "dropping a server stops it"]
pub struct Server {
    path: PathBuf,
    server: Arc<ServerState>,
    acceptor: Option<JoinHandle<()>>,
    /// Keeps the devices open for its threads, which are only guests.
    _engine: Engine,
}

impl Server {
    /// Starts from the default settings.
    pub fn builder() -> ServerBuilder {
        ServerBuilder::default()
    }

    /// The current user's default socket: `gpuslice-UID.sock` in `$XDG_RUNTIME_DIR` or else the temporary
    /// folder, and on Windows `\\.\pipe\gpuslice-USERNAME`.
    pub fn default_socket() -> PathBuf {
        socket::default_path()
    }

    /// Where it listens.
    pub fn socket(&self) -> &Path {
        &self.path
    }

    /// Asks the server at `socket` for its devices, clients and jobs. Returns the JSON of the protocol's
    /// `status` reply.
    pub fn status(socket: impl AsRef<Path>) -> Result<String> {
        crate::client::Client::connect(socket.as_ref())?.status().map(|status| status.to_string())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.server.is_closed.store(true, Ordering::Release);
        // Only a connection wakes the thread that accepts. If the socket has been removed, none will come.
        if let Some(acceptor) = self.acceptor.take().filter(|_| socket::wake(&self.path)) {
            let _ = acceptor.join();
        }
        let reason = Error::new(ErrorKind::Server, "it is shutting down");
        self.server.sessions().iter().for_each(|session| session.evict(Some(reason.clone())));
    }
}

impl fmt::Debug for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Server").field(&self.path).finish()
    }
}
