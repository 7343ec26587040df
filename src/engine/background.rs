//! A job whose errands are done on the engine's own threads.

use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use super::course::Course;
use super::{Core, Engine};
use crate::Result;
use crate::job::{Control, Host, Job, Shared};
use crate::link::{Errand, Lane, Post};
use crate::util::lock;

struct Background<T, P> {
    shared: Arc<Shared<T, P>>,
    /// Only taken while the host is held.
    course: Mutex<Course>,
    /// A job that is only queued has no thread of its own yet.
    copier: LazyLock<Lane, Box<dyn FnOnce() -> Lane + Send>>,
}

impl<T: 'static, P: 'static> Background<T, P> {
    fn post(self: Arc<Self>) -> Post {
        Arc::new(move |errand| {
            let job = Arc::clone(&self);
            match &errand {
                Errand::Compute { cpu, after } => cpu.clone().queue(*after, move || job.serve(errand)),
                _ => self.copier.run(move || job.serve(errand)),
            }
        })
    }

    fn serve(self: Arc<Self>, errand: Errand) {
        let post = Arc::clone(&self).post();
        self.shared.serve(|host| lock(&self.course).serve(host, errand, &post));
    }
}

impl Engine {
    pub(crate) fn spawn<H: Host + Send + 'static>(&self, host: H) -> Result<Job<H::Output, H::Part>> {
        self.spawn_after(host, |_| Ok(()))
    }

    /// Does something `first`, once the job has its place in the queue.
    pub(crate) fn spawn_after<H: Host + Send + 'static>(
        &self,
        mut host: H,
        first: impl FnOnce(&mut H) -> Result<()>,
    ) -> Result<Job<H::Output, H::Part>> {
        let (course, fleet) = (self.course(&host)?, &self.core.fleet);
        first(&mut host)?;
        // Later jobs may build on what this one leaves on the server, so its caller must know of a refusal now.
        #[cfg(feature = "server")]
        let unconfirmed = self
            .client()
            .filter(|_| host.demand().reach == crate::job::Reach::Pinned)
            .map(|client| (client, Arc::clone(&course.status)));
        let (is_real_time, may_block) = (self.is_real_time(), host.may_block());
        let shared = Arc::new(Shared::new(Control { status: Arc::clone(&course.status) }, Box::new(host)));
        let (given, fleet) = (self.lane.clone(), Arc::clone(fleet));
        let copier = move || match given {
            Some(lane) => lane,
            None if may_block => fleet.own_thread(),
            None if is_real_time => fleet.courier.clone(),
            None => fleet.copier.clone(),
        };
        let job = Arc::new(Background {
            shared: Arc::clone(&shared),
            course: Mutex::new(course),
            copier: LazyLock::new(Box::new(copier)),
        });
        let post = Arc::clone(&job).post();
        let departed = shared.with_host(|host| {
            let mut course = lock(&job.course);
            // The scheduler's thread wakes while the first slice runs.
            course.drives = is_real_time;
            course.depart(host, &post)?;
            if self.lane.is_none() {
                course.drive(|| Duration::ZERO);
            }
            course.drives = false;
            Ok::<_, crate::Error>(())
        });
        departed.transpose()?;
        #[cfg(feature = "server")]
        unconfirmed.map_or(Ok(()), |(client, status)| client.confirm(&status))?;

        Ok(Job::new(shared, Arc::<Core>::clone(&self.core)))
    }
}
