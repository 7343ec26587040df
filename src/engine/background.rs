//! A job whose requests are answered on the engine's own threads.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use super::driver::JobDriver;
use super::{Core, Engine};
use crate::Result;
use crate::channel::{JobRequest, RequestSender, WorkerThread};
use crate::job::{Control, Job, Operation, Shared};
use crate::util::lock;

struct Background<T, P> {
    shared: Arc<Shared<T, P>>,
    /// Only taken while the host is held.
    driver: Mutex<JobDriver>,
    /// A job that is only queued has no thread of its own yet.
    copier: LazyLock<WorkerThread, Box<dyn FnOnce() -> WorkerThread + Send>>,
}

impl<T: 'static, P: 'static> Background<T, P> {
    fn send_request(self: Arc<Self>) -> RequestSender {
        Arc::new(move |request| {
            let job = Arc::clone(&self);
            match &request {
                JobRequest::Compute { cpu, after } => cpu.clone().queue(*after, move || job.serve(request)),
                _ => self.copier.run(move || job.serve(request)),
            }
        })
    }

    fn serve(self: Arc<Self>, request: JobRequest) {
        let send_request = Arc::clone(&self).send_request();
        self.shared.serve(|operation| lock(&self.driver).serve(operation, request, &send_request));
    }
}

impl Engine {
    pub(crate) fn spawn<H: Operation + Send + 'static>(
        &self,
        operation: H,
    ) -> Result<Job<H::Output, H::Part>> {
        self.spawn_after(operation, |_| Ok(()))
    }

    /// Does something `first`, once the job has its place in the queue.
    pub(crate) fn spawn_after<H: Operation + Send + 'static>(
        &self,
        mut operation: H,
        first: impl FnOnce(&mut H) -> Result<()>,
    ) -> Result<Job<H::Output, H::Part>> {
        let (driver, devices) = (self.driver(&operation)?, &self.core.devices);
        first(&mut operation)?;
        // Later jobs may build on what this one leaves on the server, so its caller must know of a refusal now.
        #[cfg(feature = "server")]
        let unconfirmed = self
            .client()
            .filter(|_| operation.demand().reach == crate::job::Reach::Pinned)
            .map(|client| (client, Arc::clone(&driver.status)));
        let (is_real_time, may_block) = (self.is_real_time(), operation.may_block());
        let shared =
            Arc::new(Shared::new(Control { status: Arc::clone(&driver.status) }, Box::new(operation)));
        let (given, devices) = (self.worker.clone(), Arc::clone(devices));
        let copier = move || match given {
            Some(worker) => worker,
            None if may_block => devices.own_thread(),
            None if is_real_time => devices.real_time_copier.clone(),
            None => devices.copier.clone(),
        };
        let job = Arc::new(Background {
            shared: Arc::clone(&shared),
            driver: Mutex::new(driver),
            copier: LazyLock::new(Box::new(copier)),
        });
        let send_request = Arc::clone(&job).send_request();
        let started = shared.with_operation(|operation| {
            let mut driver = lock(&job.driver);
            // The scheduler's thread wakes while the first slice runs.
            driver.drives = is_real_time;
            driver.start(operation, &send_request)?;
            if self.worker.is_none() {
                driver.drive(|| Duration::ZERO);
            }
            driver.drives = false;
            Ok::<_, crate::Error>(())
        });
        started.transpose()?;
        #[cfg(feature = "server")]
        unconfirmed.map_or(Ok(()), |(client, status)| client.confirm(&status))?;

        Ok(Job::new(shared, Arc::<Core>::clone(&self.core)))
    }
}
