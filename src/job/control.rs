use std::fmt;
use std::sync::Arc;
#[cfg(feature = "futures")]
use std::task::{Context, Poll};

use crate::channel::{Progress, Report, Request, Status};

/// Watches and steers a [`Job`](crate::Job) from any thread. Dropping it does nothing to the job.
#[derive(Clone)]
pub struct Control {
    pub(crate) status: Arc<Status>,
}

impl Control {
    /// How far the job has come.
    pub fn progress(&self) -> Progress {
        self.status.progress()
    }

    /// The job's progress as a [`Stream`](futures_core::Stream), for any executor. It gives the progress now, and then the latest
    /// whenever that has changed. Its last item is the first in which the job has ended.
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

    /// What the job has done so far. It is complete once the job has ended, well or badly.
    pub fn report(&self) -> Report {
        self.status.report()
    }

    /// Submits no more of the job until [`resume`](Self::resume). The slices in flight finish.
    pub fn pause(&self) {
        self.status.set_paused(true);
        self.request(Request::Pause);
    }

    /// Goes on after a pause.
    pub fn resume(&self) {
        self.status.set_paused(false);
        self.request(Request::Resume);
    }

    /// Ends the job with [`ErrorKind::Cancelled`](crate::ErrorKind::Cancelled), unless it has ended
    /// already. The parts that it finished stay readable.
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
