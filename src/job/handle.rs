//! The handle of a job in the background.

use std::fmt;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::task::{Context, Poll};
use std::time::Duration;

use super::control::Control;
use super::driver::{Message, MessageOutcome, Sender};
use crate::channel::{Progress, Report, Watchers};
use crate::engine::Core;
use crate::util::lock;
use crate::{Error, Result};

/// A job's driver, without the types of its operation and its output.
pub(super) trait SpawnedDriver<T, P> {
    /// A real-time job is left for this thread to drive, which it does at once if it `drives_now`.
    fn start(&mut self, send: &Sender, is_real_time: bool, drives_now: bool) -> Result<()>;
    fn serve(&mut self, message: Message, send: &Sender) -> MessageOutcome;
    fn take_part(&mut self) -> Option<P>;
    fn take_output(&mut self) -> T;
}

type AnyDriver<T, P> = dyn SpawnedDriver<T, P> + Send;

/// What a handle shares with the thread that drives its job.
pub(super) struct Shared<T, P> {
    control: Control,
    /// It is locked while bytes are copied, so the handle takes it only when `state` says that there is something to get.
    /// It is dropped with the handle, so that the buffers which it holds are free by then.
    driver: Mutex<Option<Box<AnyDriver<T, P>>>>,
    state: Mutex<State>,
    changed: Condvar,
    /// The tasks that await the job, and those that read its parts.
    awaiting: Watchers,
    reading: Watchers,
}

#[derive(Default)]
struct State {
    has_parts: bool,
    outcome: Option<Result<()>>,
    taken: bool,

    on_end: Option<Box<dyn FnOnce() + Send>>,
}

impl<T, P> Shared<T, P> {
    pub fn new(control: Control, driver: Box<AnyDriver<T, P>>) -> Self {
        Self {
            control,
            driver: Mutex::new(Some(driver)),
            state: Mutex::default(),
            changed: Condvar::new(),
            awaiting: Watchers::default(),
            reading: Watchers::default(),
        }
    }

    pub fn with_driver<R>(&self, work: impl FnOnce(&mut AnyDriver<T, P>) -> R) -> Option<R> {
        lock(&self.driver).as_deref_mut().map(work)
    }

    /// Gives the driver a message, and tells the handle what it has led to.
    pub fn serve(&self, message: Message, send: &Sender) {
        let served =
            self.with_driver(|driver| driver.serve(message, send)).unwrap_or(MessageOutcome::Nothing);
        match served {
            MessageOutcome::Nothing => {}
            MessageOutcome::Part => {
                lock(&self.state).has_parts = true;
                self.changed.notify_all();
            }
            MessageOutcome::End(outcome) => {
                let mut state = lock(&self.state);
                // A job that resumed may hold parts although it delivered none.
                (state.has_parts, state.outcome) = (true, Some(outcome));
                let on_end = state.on_end.take();
                drop(state);
                self.changed.notify_all();
                on_end.into_iter().for_each(|call| call());
                self.awaiting.wake();
                self.control.status.watchers.wake();
            }
        }
        self.reading.wake();
    }

    fn wait_until(&self, timeout: Duration, ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let waited = self.changed.wait_timeout_while(lock(&self.state), timeout, |state| !ready(state));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    fn take_part(&self, timeout: Duration) -> Option<P> {
        loop {
            let state = self.wait_until(timeout, |state| state.has_parts || state.outcome.is_some());
            if !state.has_parts || state.taken {
                return None;
            }
            drop(state);
            if let Some(part) = self.next_part(lock(&self.driver)) {
                return Some(part);
            }
        }
    }

    fn next_part(&self, mut driver: MutexGuard<'_, Option<Box<AnyDriver<T, P>>>>) -> Option<P> {
        let part = driver.as_mut().and_then(|driver| driver.take_part());
        // Cleared under the driver's lock, so that no part can come in between.
        lock(&self.state).has_parts &= part.is_some();
        drop(driver);
        self.reading.wake();
        part
    }

    /// The driver may be busy with a copy or a disk. Whoever has it wakes the task afterwards.
    #[cfg(feature = "futures")]
    fn poll_part(&self, context: &mut Context<'_>) -> Poll<Option<P>> {
        loop {
            self.reading.add(context.waker());
            match &*lock(&self.state) {
                State { taken: true, .. } | State { has_parts: false, outcome: Some(_), .. } => {
                    return Poll::Ready(None);
                }
                State { has_parts: false, .. } => return Poll::Pending,
                _ => {}
            }
            let driver = match self.driver.try_lock() {
                Ok(driver) => driver,
                Err(std::sync::TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
                Err(std::sync::TryLockError::WouldBlock) => return Poll::Pending,
            };
            if let Some(part) = self.next_part(driver) {
                return Poll::Ready(Some(part));
            }
        }
    }

    fn drop_driver(&self) {
        *lock(&self.driver) = None;
        self.reading.wake();
    }

    fn take_result(&self, timeout: Duration) -> Option<Result<T>> {
        let mut state = self.wait_until(timeout, |state| state.outcome.is_some());
        if let Err(error) = state.outcome.as_ref()? {
            return Some(Err(error.clone()));
        }
        if std::mem::replace(&mut state.taken, true) {
            return Some(Err(Error::input("the job's result has been taken already")));
        }
        drop(state);
        let output = self.with_driver(|driver| Ok(driver.take_output()));
        self.reading.wake();
        output
    }
}

/// A job that runs in the background. It delivers partial results of type `P` as they finish, and a result of
/// type `T` at the end.
///
/// Dropping the handle cancels the job, unless you [`detach`](Self::detach) it. The handle is also a
/// [`Future`], for any executor.
///
/// ```
/// use gpuslice::{Engine, Matrix};
///
/// let engine = Engine::new()?;
/// let a = Matrix::from_fn(300, 200, |row, column| (row + column) as f32);
/// let job = engine.matmul(a.clone(), a).transpose_b().spawn()?;
/// for part in job.partials() {
///     println!("rows {:?} are final, {:.0}% done", part.rows, 100.0 * job.progress().fraction);
/// }
/// assert_eq!(job.wait()?.rows(), 300);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[must_use = "dropping a job cancels it"]
pub struct Job<T, P = ()> {
    shared: Arc<Shared<T, P>>,
    /// Declared last, so that the job is cancelled before the engine closes.
    engine: Arc<Core>,
}

impl<T, P> Job<T, P> {
    pub(super) fn new(shared: Arc<Shared<T, P>>, engine: Arc<Core>) -> Self {
        Self { shared, engine }
    }

    fn waiting<R>(&self, timeout: Duration, wait: impl FnOnce(&Shared<T, P>, Duration) -> R) -> R {
        let _blocked = (!timeout.is_zero()).then(|| self.engine.devices.blocked());
        wait(&self.shared, timeout)
    }

    /// Returns a [`Control`] for the job, which can be cloned and can outlive this handle.
    pub fn control(&self) -> Control {
        self.shared.control.clone()
    }

    /// See [`Control::progress`].
    pub fn progress(&self) -> Progress {
        self.shared.control.progress()
    }

    /// See [`Control::report`].
    pub fn report(&self) -> Report {
        self.shared.control.report()
    }

    /// See [`Control::pause`].
    pub fn pause(&self) {
        self.shared.control.pause();
    }

    /// See [`Control::resume`].
    pub fn resume(&self) {
        self.shared.control.resume();
    }

    /// See [`Control::cancel`].
    pub fn cancel(&self) {
        self.shared.control.cancel();
    }

    /// Returns the next unread partial result, if there is one. It does not block.
    ///
    /// The job never waits for you to read: partial results that pile up are merged into larger ones, so none
    /// is lost. They can be read until the result is taken, even after a cancel or a failure.
    pub fn try_partial(&self) -> Option<P> {
        self.shared.take_part(Duration::ZERO)
    }

    /// Iterates over the partial results until the job has ended, and blocks for each.
    pub fn partials(&self) -> impl Iterator<Item = P> {
        std::iter::from_fn(|| self.waiting(Duration::MAX, Shared::take_part))
    }

    /// The partial results as a [`Stream`](futures_core::Stream), for any executor. It ends after the last of
    /// them, or once the result has been taken, so read it before you await the job.
    ///
    /// ```
    /// use std::{future::poll_fn, pin::Pin};
    /// use futures_core::Stream;
    ///
    /// # pollster::block_on(async {
    /// let a = gpuslice::Matrix::from_fn(60, 60, |_, _| 1.0);
    /// let job = gpuslice::Engine::new()?.matmul(a.clone(), a).spawn()?;
    /// let (mut parts, mut elements) = (job.partial_stream(), 0);
    /// // With a `StreamExt` trait in scope, this is `parts.next().await`.
    /// while let Some(part) = poll_fn(|context| Pin::new(&mut parts).poll_next(context)).await {
    ///     elements += part.rows.len() * part.columns.len();
    /// }
    /// assert_eq!(elements, 60 * 60);
    /// assert_eq!(job.await?[(0, 0)], 60.0);
    /// # Ok::<(), gpuslice::Error>(()) }).unwrap();
    /// ```
    #[cfg(feature = "futures")]
    pub fn partial_stream(&self) -> impl futures_core::Stream<Item = P> + Send + Unpin + use<T, P> {
        let shared = Arc::clone(&self.shared);
        super::control::Polled(move |context: &mut Context<'_>| shared.poll_part(context))
    }

    /// See [`Control::progress_stream`].
    ///
    /// ```
    /// use std::{future::poll_fn, pin::Pin, time::Duration};
    /// use futures_core::Stream;
    ///
    /// # pollster::block_on(async {
    /// let job = gpuslice::Engine::new()?.burn(Duration::from_millis(20)).spawn()?;
    /// let mut updates = job.progress_stream();
    /// // With a `StreamExt` trait in scope, this is `updates.next().await`.
    /// while let Some(progress) = poll_fn(|context| Pin::new(&mut updates).poll_next(context)).await {
    ///     println!("{:.0}% done", 100.0 * progress.fraction);
    /// }
    /// assert!(job.progress().ended);
    /// # Ok::<(), gpuslice::Error>(()) }).unwrap();
    /// ```
    #[cfg(feature = "futures")]
    pub fn progress_stream(&self) -> impl futures_core::Stream<Item = Progress> + Send + Unpin + use<T, P> {
        self.shared.control.progress_stream()
    }

    /// Waits up to `timeout` for the job to end, and returns whether it has. This does not take the result,
    /// so the last partial results can still be read.
    pub fn ends_within(&self, timeout: Duration) -> bool {
        self.waiting(timeout, |shared, timeout| {
            shared.wait_until(timeout, |state| state.outcome.is_some()).outcome.is_some()
        })
    }

    /// Takes the result if the job has ended, without blocking. A successful result can be taken only once.
    pub fn try_wait(&mut self) -> Option<Result<T>> {
        self.wait_timeout(Duration::ZERO)
    }

    /// Takes the result if the job ends within `timeout`. Otherwise it returns `None`, and the job keeps
    /// running.
    pub fn wait_timeout(&mut self, timeout: Duration) -> Option<Result<T>> {
        self.waiting(timeout, Shared::take_result)
    }

    /// Waits for the result.
    pub fn wait(mut self) -> Result<T> {
        loop {
            if let Some(result) = self.wait_timeout(Duration::MAX) {
                return result;
            }
        }
    }

    /// Lets the job keep running without this handle, even after its engine is dropped.
    ///
    /// Before the process exits, either let the job end, or cancel it and then drop the engine.
    pub fn detach(self) -> Control {
        self.shared.control.status.is_detached.store(true, Ordering::Release);
        self.control()
    }

    /// Detaches the job, and calls `callback` with its result when it ends.
    ///
    /// An engine runs its callbacks one at a time, on a dedicated thread, so a slow one delays no job.
    ///
    /// ```
    /// let engine = gpuslice::Engine::new()?;
    /// let (sender, receiver) = std::sync::mpsc::channel();
    /// engine.sum(vec![1, 2, 3]).spawn()?.on_done(move |sum| sender.send(sum).unwrap());
    /// assert_eq!(receiver.recv().unwrap()?, 6);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn on_done(self, callback: impl FnOnce(Result<T>) + Send + 'static) -> Control
    where
        T: 'static,
        P: 'static,
    {
        let (shared, worker) = (Arc::clone(&self.shared), self.engine.devices.callbacks.clone());
        let call = move || {
            let result = shared.take_result(Duration::ZERO);
            shared.drop_driver();
            if let Some(result) = result {
                callback(result);
            }
        };
        self.on_end(move || worker.run(call));
        self.detach()
    }

    /// Calls something quick once the job has ended, on whichever thread finds that out.
    pub(crate) fn on_end(&self, on_end: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.shared.state);
        if state.outcome.is_some() {
            on_end();
        } else {
            state.on_end = Some(Box::new(on_end));
        }
    }
}

impl<T, P> Future for Job<T, P> {
    type Output = Result<T>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        self.shared.awaiting.add(context.waker());
        self.shared.take_result(Duration::ZERO).map_or(Poll::Pending, Poll::Ready)
    }
}

impl<T, P> Drop for Job<T, P> {
    fn drop(&mut self) {
        let has_ended = lock(&self.shared.state).outcome.is_some();
        match (self.shared.control.status.is_detached.load(Ordering::Acquire), has_ended) {
            (true, _) => {}
            (false, true) => self.shared.drop_driver(),
            (false, false) => self.cancel(),
        }
    }
}

impl<T, P> fmt::Debug for Job<T, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Job").field(&self.progress()).finish()
    }
}
