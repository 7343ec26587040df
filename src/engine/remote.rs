//! An engine whose devices are a server's.

use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use super::devices::{DeviceEntry, Devices, Processor};
use super::handle::{Core, Engine};
use crate::Result;
use crate::channel::WorkerThread;
use crate::client::Client;
use crate::monitor::Monitor;

impl Engine {
    /// Connects to the [`Server`](crate::Server) at `socket`, and returns an engine that runs its jobs there.
    /// [`Server`](crate::Server) has an example.
    ///
    /// The engine is used like any other, except that it has no checkpoints, traces or
    /// [`repeat_until`](crate::Chain::repeat_until), and `prepare` does nothing. If the server stops, the
    /// engine's jobs and all later ones fail at once with [`ErrorKind::Server`](crate::ErrorKind::Server).
    pub fn connect(socket: impl AsRef<Path>) -> Result<Self> {
        let (client, recorder) = (Client::connect(socket.as_ref())?, Arc::default());
        let (infos, jobs, monitor) =
            (client.devices.clone(), client.limits.jobs, Monitor::new(0, &recorder, None, None));
        let entry =
            DeviceEntry::new(infos[0].clone(), Arc::new(monitor), Processor::Server(Box::new(client)));
        let mut devices = Devices::new(vec![entry], recorder, WorkerThread::start("copier")?, jobs)?;
        devices.infos = infos;
        Ok(Self::of(devices))
    }

    pub(crate) fn client(&self) -> Option<&Client> {
        if let Processor::Server(client) = &self.core.devices.entries[0].processor {
            Some(client)
        } else {
            None
        }
    }

    /// Has the first device take the jobs that have been left for it.
    pub(crate) fn drive(&self, time_left: impl FnMut() -> Duration) {
        self.core.devices.entries[0].processor.drive(time_left);
    }

    /// A clone for a server's threads, which does not keep the devices open.
    pub(crate) fn as_guest(&self) -> Self {
        Self { core: Core::guest(Arc::clone(&self.core.devices)), ..self.clone() }
    }

    /// A clone for one of a server's clients.
    pub(crate) fn owned_by(&self, owner: u64) -> Self {
        Self { owner, ..self.clone() }
    }
}
