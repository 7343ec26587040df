//! The three ways to start a job: wait for it, spawn it, or only compile its kernels.

use std::sync::mpsc::channel;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use super::driver::{JobDriver, Message, MessageOutcome, Sender};
use super::handle::{Job, Shared, SpawnedDriver};
use super::operation::Operation;
use super::output::Output;
use super::results::Results;
use crate::channel::WorkerThread;
use crate::engine::Engine;
use crate::{Checkpoint, Control, Error, Result};

impl<Op: Operation<'static, O>, O: Output> SpawnedDriver<O::Whole, O::Part> for JobDriver<'static, Op, O> {
    fn start(&mut self, send: &Sender, is_real_time: bool, drives_now: bool) -> Result<()> {
        // The scheduler's thread wakes while a real-time job's first slice runs.
        self.drives_scheduler = is_real_time;
        JobDriver::start(self, send)?;
        if drives_now {
            self.drive_scheduler(|| Duration::ZERO);
        }
        self.drives_scheduler = false;
        Ok(())
    }

    fn serve(&mut self, message: Message, send: &Sender) -> MessageOutcome {
        JobDriver::serve(self, message, send)
    }

    fn take_part(&mut self) -> Option<O::Part> {
        self.results.take_part()
    }

    fn take_output(&mut self) -> O::Whole {
        self.results.take_output()
    }
}

/// A spawned job, and the thread on which its driver runs.
struct Spawned<T, P> {
    shared: Arc<Shared<T, P>>,
    /// A job that is only queued has no thread of its own yet.
    thread: OnceLock<WorkerThread>,
    find_thread: Box<dyn Fn() -> WorkerThread + Send + Sync>,
}

impl<T: 'static, P: 'static> Spawned<T, P> {
    fn sender(self: Arc<Self>) -> Sender {
        Arc::new(move |message| {
            let job = Arc::clone(&self);
            let serve = |message| move || Arc::clone(&job.shared).serve(message, &job.sender());
            match &message {
                Message::CpuTurn { cpu, after } => cpu.clone().queue(*after, serve(message)),
                _ => self.thread.get_or_init(&self.find_thread).run(serve(message)),
            }
        })
    }
}

impl Engine {
    /// Runs a job, and drives it on this thread.
    pub(crate) fn run<'a, O: Output>(
        &self,
        operation: impl Operation<'a, O>,
        output: O,
        checkpoint: Option<Checkpoint>,
    ) -> Result<O::Whole> {
        self.drive_here(JobDriver::new(self, (operation, output), checkpoint, false)?)
            .map(|mut own| own.take_output())
    }

    /// Compiles the kernels of a job without running it.
    pub(crate) fn prepare<'a, O: Output>(&self, operation: impl Operation<'a, O>, output: O) -> Result<()> {
        self.drive_here(JobDriver::new(self, (operation, output), None, true)?).map(drop)
    }

    fn drive_here<'a, O: Output>(
        &self,
        mut driver: JobDriver<'a, impl Operation<'a, O>, O>,
    ) -> Result<Results<O>> {
        let (_blocked, (sender, messages)) = (self.core.devices.blocked(), channel());
        let send: Sender = Arc::new(move |message| drop(sender.send(message)));
        driver.drives_scheduler = true;
        driver.start(&send)?;
        // However a device lets go of the job, it sends a last request.
        loop {
            let mut next = messages.try_recv().ok();
            if next.is_none() {
                driver.drive_scheduler(|| {
                    next = next.take().or_else(|| messages.try_recv().ok());
                    next.as_ref().map_or(Duration::MAX, |_| Duration::ZERO)
                });
            }
            let message = next.map_or_else(|| messages.recv(), Ok);
            let message = message.map_err(|_| Error::internal("the job was dropped before it ended"))?;
            if let MessageOutcome::End(outcome) = driver.serve(message, &send) {
                return outcome.map(|()| driver.results);
            }
        }
    }

    /// Starts a job in the background.
    pub(crate) fn spawn<Op: Operation<'static, O> + Send + 'static, O: Output + Send + 'static>(
        &self,
        operation: Op,
        output: O,
        checkpoint: Option<Checkpoint>,
    ) -> Result<Job<O::Whole, O::Part>> {
        self.spawn_after((operation, output), checkpoint, |_, _| Ok(()))
    }

    /// The same, but does something `first`, once the job has its place in the queue.
    pub(crate) fn spawn_after<Op: Operation<'static, O> + Send + 'static, O: Output + Send + 'static>(
        &self,
        job: (Op, O),
        checkpoint: Option<Checkpoint>,
        first: impl FnOnce(&mut Op, &mut Results<O>) -> Result<()>,
    ) -> Result<Job<O::Whole, O::Part>> {
        let mut driver = JobDriver::new(self, job, checkpoint, false)?;
        first(&mut driver.operation, &mut driver.results)?;
        let (control, may_block) = (Control { status: Arc::clone(driver.status()) }, driver.may_block);
        // Later jobs may build on what this one leaves on the server, so its caller must know of a refusal now.
        #[cfg(feature = "server")]
        let must_confirm = self
            .client()
            .filter(|_| driver.placement.workload.runs_on == crate::engine::RunsOn::BufferDevice);
        let job = self.spawn_driver(Arc::new(Shared::new(control, Box::new(driver))), may_block)?;
        #[cfg(feature = "server")]
        must_confirm.map_or(Ok(()), |client| client.confirm(&job.control().status))?;
        Ok(job)
    }

    fn spawn_driver<T: 'static, P: 'static>(
        &self,
        shared: Arc<Shared<T, P>>,
        may_block: bool,
    ) -> Result<Job<T, P>> {
        let (given, devices, is_real_time) =
            (self.worker.clone(), Arc::clone(&self.core.devices), self.is_real_time());
        let find_thread = Box::new(move || match &given {
            Some(worker) => worker.clone(),
            None if may_block => devices.own_thread(),
            None if is_real_time => devices.real_time_copier.clone(),
            None => devices.copier.clone(),
        });
        let send =
            Arc::new(Spawned { shared: Arc::clone(&shared), thread: OnceLock::new(), find_thread }).sender();
        shared.with_driver(|driver| driver.start(&send, is_real_time, self.worker.is_none())).transpose()?;
        Ok(Job::new(shared, Arc::clone(&self.core)))
    }
}
