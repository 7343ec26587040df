//! The clients of a server.

use super::session::ClientSession;
use crate::protocol::Limits;
use crate::util::lock;
use crate::{Error, ErrorKind, Result};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex, Weak};

pub(super) const MAX_CLIENTS: usize = 256;

pub(super) const MAX_CLIENTS_A_PROCESS: usize = 128;

/// What a server's clients share.
pub(super) struct ServerState {
    pub limits: Limits,
    pub sessions: Mutex<Vec<Weak<ClientSession>>>,
    pub is_closed: AtomicBool,
}

impl ServerState {
    pub(super) fn sessions(&self) -> Vec<Arc<ClientSession>> {
        let mut sessions = lock(&self.sessions);
        sessions.retain(|session| session.strong_count() > 0);
        sessions.iter().filter_map(Weak::upgrade).collect()
    }

    pub(super) fn admit(&self, session: &Arc<ClientSession>) -> Result<()> {
        let others = self.sessions();
        let own = others.iter().filter(|other| session.pid.is_some() && other.pid == session.pid).count();
        let cause = match (others.len(), own) {
            (MAX_CLIENTS.., _) => format!("it has {MAX_CLIENTS} clients, which is its limit"),
            (_, MAX_CLIENTS_A_PROCESS..) => format!("a process may have {MAX_CLIENTS_A_PROCESS} connections"),
            _ => {
                lock(&self.sessions).push(Arc::downgrade(session));
                return Ok(());
            }
        };
        Err(Error::new(ErrorKind::Server, cause))
    }
}
