//! The CPU as a device: the threads that the CPU versions of the operations compute on, and whose turn it is.

mod turns;

use std::sync::Arc;

pub(crate) use turns::Cpu;

use crate::Result;

/// A pool of our own, so that an application's global one is neither used nor configured.
#[cfg(feature = "cpu")]
pub(crate) struct Cores(rayon::ThreadPool);

#[cfg(feature = "cpu")]
impl Cores {
    fn start() -> Result<Arc<Self>> {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(crate::util::cores());
        let pool = builder.thread_name(|at| format!("gpuslice-cpu{at}")).build();
        Ok(Arc::new(Self(pool.map_err(|cause| crate::util::no_thread(std::io::Error::other(cause)))?)))
    }

    /// The results of `work` on each piece, in order. One piece alone is not worth waking a thread.
    pub fn map<P: Send, T: Send>(&self, pieces: Vec<P>, work: impl Fn(P) -> T + Sync) -> Vec<T> {
        use rayon::prelude::*;
        match pieces.len() {
            ..=1 => pieces.into_iter().map(work).collect(),
            _ => self.0.install(|| pieces.into_par_iter().with_max_len(1).map(&work).collect()),
        }
    }
}

#[cfg(not(feature = "cpu"))]
pub(crate) struct Cores;

#[cfg(not(feature = "cpu"))]
impl Cores {
    fn start() -> Result<Arc<Self>> {
        Err(crate::Error::new(crate::ErrorKind::NoDevice, "this build of gpuslice has no CPU versions")
            .with_hint("turn on its feature `cpu`"))
    }
}
