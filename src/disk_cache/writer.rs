//! Writes files on a thread that no job needs, and that lives only while there is something to write.

use std::collections::VecDeque;
use std::path::Path;
use std::sync::{Arc, Condvar, Mutex};
use std::time::Instant;
use std::{fs, io};

use crate::util::{lock, thread_named, unique_id};

/// If the disk is stuck, later writes are dropped.
const MOST_WAITING: usize = 256;

type Write = Box<dyn FnOnce() -> io::Result<()> + Send>;

#[derive(Default)]
pub(super) struct Writer {
    /// `None` while there is no thread.
    waiting: Mutex<Option<VecDeque<Write>>>,
    idle: Condvar,
}

impl Writer {
    /// Writes run in the order in which they were given.
    pub fn run(self: &Arc<Self>, write: impl FnOnce() -> io::Result<()> + Send + 'static) {
        let (mut waiting, writer) = (lock(&self.waiting), Arc::clone(self));
        if waiting.is_none() && thread_named("cache").spawn(move || writer.drain()).is_ok() {
            *waiting = Some(VecDeque::new());
        }
        if let Some(waiting) = waiting.as_mut().filter(|waiting| waiting.len() < MOST_WAITING) {
            waiting.push_back(Box::new(write));
        }
    }

    fn drain(&self) {
        let next = || {
            let mut waiting = lock(&self.waiting);
            waiting.take_if(|waiting| waiting.is_empty());
            waiting.as_mut()?.pop_front()
        };
        for cause in std::iter::from_fn(next).filter_map(|write| write().err()) {
            log::debug!("cannot write to the disk cache: {cause}");
        }
        self.idle.notify_all();
    }

    /// Waits for the writes that it has been given.
    pub fn finish(&self, deadline: Instant) {
        let timeout = deadline.saturating_duration_since(Instant::now());
        drop(self.idle.wait_timeout_while(lock(&self.waiting), timeout, |waiting| waiting.is_some()));
    }
}

/// Another process sees the old contents or the new, and never a part.
pub(super) fn replace(path: &Path, contents: &[u8]) -> io::Result<()> {
    let draft = path.with_extension(format!("{}-{}", std::process::id(), unique_id()));
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    fs::write(&draft, contents)
        .and_then(|()| fs::rename(&draft, path))
        .inspect_err(|_| drop(fs::remove_file(&draft)))
}
