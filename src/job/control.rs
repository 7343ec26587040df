use std::fmt;
use std::sync::Arc;
#[cfg(feature = "futures")]
use std::task::{Context, Poll};

use crate::channel::{Progress, Report, Request, Status};

/// Monitors, pauses, resumes or cancels a [`Job`](crate::Job) from any thread. Dropping it does not affect
/// the job.
///
/// ```
/// use std::time::Duration;
/// use gpuslice::{Engine, ErrorKind};
///
/// let job = Engine::new()?.burn(Duration::from_secs(60)).spawn()?;
/// let control = job.control();
/// control.pause();
/// assert!(control.progress().paused);
/// control.resume();
/// std::thread::spawn(move || control.cancel()).join().unwrap();
/// assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone)]
pub struct Control {
    pub(crate) status: Arc<Status>,
}

impl Control {
    /// How far the job has come.
    pub fn progress(&self) -> Progress {
        self.status.progress()
    }

    /// The job's progress as a [`Stream`](futures_core::Stream), for any executor. It yields the current
    /// progress at once, and then the latest whenever that changes. It ends after the first item in which
    /// [`ended`](Progress::ended) is true.
    ///
    /// [`Job::progress_stream`](crate::Job::progress_stream) has an example.
    #[cfg(feature = "futures")]
    pub fn progress_stream(&self) -> impl futures_core::Stream<Item = Progress> + Send + Unpin + use<> {
        let (status, mut last) = (Arc::clone(&self.status), None);
        Polled(move |context: &mut Context<'_>| {
            status.watchers.add(context.waker());
            let progress = status.progress();
            let now = (progress.fraction, progress.paused, progress.ended);
            match last.replace(now) {
                Some((.., true)) => Poll::Ready(None),
                Some(before) if before == now => Poll::Pending,
                _ => Poll::Ready(Some(progress)),
            }
        })
    }

    /// Statistics of the job so far. They are final once the job has ended, whether or not it succeeded.
    pub fn report(&self) -> Report {
        self.status.report()
    }

    /// Stops submitting the job's work until [`resume`](Self::resume). Slices that are already submitted
    /// finish.
    pub fn pause(&self) {
        self.status.set_paused(true);
        self.request(Request::Pause);
    }

    /// Continues the job after a [`pause`](Self::pause).
    pub fn resume(&self) {
        self.status.set_paused(false);
        self.request(Request::Resume);
    }

    /// Ends the job with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), unless it has already ended.
    /// Partial results that were finished can still be read.
    pub fn cancel(&self) {
        self.request(Request::Cancel);
    }

    fn request(&self, request: Request) {
        self.status.steering.request(request);
    }
}

impl fmt::Debug for Control {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Control").field(&self.progress()).finish()
    }
}

/// A stream that a closure polls.
#[cfg(feature = "futures")]
pub(super) struct Polled<F>(pub F);

#[cfg(feature = "futures")]
impl<T, F: FnMut(&mut Context<'_>) -> Poll<Option<T>> + Unpin> futures_core::Stream for Polled<F> {
    type Item = T;

    fn poll_next(mut self: std::pin::Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<T>> {
        (self.0)(context)
    }
}
