//! Small helpers that several layers share.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};
use std::thread;
use std::time::Duration;

use crate::{Error, ErrorKind, Result};

/// Bytes on the host that any thread may share.
pub(crate) type Bytes = Arc<dyn AsRef<[u8]> + Send + Sync>;

/// The longest that a drop waits for another thread to let go of a device.
pub(crate) const CLOSE_TIMEOUT: Duration = Duration::from_secs(2);

/// Locks a mutex even if a holder panicked: that job has failed, and the others must go on.
pub(crate) fn lock<T: ?Sized>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// A number that no other call in this process returns. Later calls return larger ones.
pub(crate) fn unique_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A hash for use within this process.
pub(crate) fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}

/// Zeros, or an error where `vec!` would abort the process.
pub(crate) fn zeroed<T: bytemuck::Zeroable>(len: usize) -> Result<Vec<T>> {
    bytemuck::try_zeroed_vec(len).map_err(|()| {
        let bytes = len as u128 * size_of::<T>() as u128;
        Error::new(ErrorKind::OutOfMemory, format!("the host cannot allocate {bytes} bytes"))
    })
}

pub(crate) fn thread_named(name: &str) -> thread::Builder {
    thread::Builder::new().name(format!("gpuslice-{name}"))
}

/// Asking takes several system calls, so it is done once.
pub(crate) fn cores() -> usize {
    static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Works through `shares` on this thread and one more for each but the first, as far as those will start.
/// The results come in no order.
pub(crate) fn in_parallel<S: Send, T: Send>(
    shares: impl IntoIterator<Item = S>,
    work: impl Fn(S) -> T + Sync,
) -> Vec<T> {
    on_threads(usize::MAX, shares, work)
}

/// The bytes in a share of a large copy.
pub(crate) const COPY_SHARE: usize = 512 << 10;

/// Copies `bytes` in all, on as many threads as are worth starting. One core alone cannot keep up with a bus.
pub(crate) fn copy_in_parallel<S: Send>(
    bytes: usize,
    shares: impl IntoIterator<Item = S>,
    copy: impl Fn(S) + Sync,
) {
    const MOST_THREADS: usize = 8;
    const THREAD_BYTES: usize = 4 << 20;
    match (bytes / THREAD_BYTES).min(cores()).min(MOST_THREADS) {
        ..=1 => shares.into_iter().for_each(copy),
        threads => drop(on_threads(threads, shares, copy)),
    }
}

/// Like [`in_parallel`], on at most `most` threads. A thread that is free takes the last share that is left.
pub(crate) fn on_threads<S: Send, T: Send>(
    most: usize,
    shares: impl IntoIterator<Item = S>,
    work: impl Fn(S) -> T + Sync,
) -> Vec<T> {
    let (shares, results) = (Mutex::new(shares.into_iter().collect::<Vec<_>>()), Mutex::new(Vec::new()));
    let (count, next) = (lock(&shares).len().min(most), || lock(&shares).pop());
    let drain = || std::iter::from_fn(next).map(&work).for_each(|result| lock(&results).push(result));
    thread::scope(|scope| {
        (1..count).for_each(|_| drop(thread_named("helper").spawn_scoped(scope, drain)));
        drain();
    });
    std::mem::take(&mut lock(&results))
}

pub(crate) fn no_thread(cause: std::io::Error) -> Error {
    Error::internal(format!("cannot start a thread: {cause}"))
}

/// Copies `data` to `offset` in `whole`, leaving out the padding that lies past its end.
pub(crate) fn place(whole: &mut [u8], offset: u64, data: &[u8]) {
    let rest = whole.get_mut(offset as usize..).unwrap_or_default();
    let len = rest.len().min(data.len());
    let shares = rest[..len].chunks_mut(COPY_SHARE).zip(data[..len].chunks(COPY_SHARE));
    copy_in_parallel(len, shares, |(to, from)| to.copy_from_slice(from));
}

/// Names for a message: "`a`, `b` and `c`", or "none".
pub(crate) fn list(names: impl IntoIterator<Item = impl std::fmt::Display>) -> String {
    const MOST: usize = 24;
    let mut names: Vec<_> = names.into_iter().map(|name| format!("`{name}`").replace('\n', "\\n")).collect();
    if names.len() > MOST {
        names[MOST - 1] = format!("{} more", names.len() - MOST + 1);
        names.truncate(MOST);
    }
    match names.pop() {
        None => "none".into(),
        Some(only) if names.is_empty() => only,
        Some(last) => format!("{} and {last}", names.join(", ")),
    }
}

/// A range in pieces of `size`.
pub(crate) fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    range.clone().step_by(size.max(1)).map(move |start| start..start.saturating_add(size).min(range.end))
}

/// The size of the fewest equal parts of `total` that are no larger than `most`.
pub(crate) fn even(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most))
}

/// The row and the columns of each piece of a run of `len` values from `start`, in rows of `pitch`.
pub(crate) fn runs(start: usize, len: usize, pitch: usize) -> impl Iterator<Item = (usize, Range<usize>)> {
    let end = start + len;
    (start / pitch..end.div_ceil(pitch))
        .map(move |row| (row, start.saturating_sub(row * pitch)..pitch.min(end - row * pitch)))
}

/// The WGSL scalar that a Rust type is, or is an array of. Bytes and structs are none.
pub(crate) fn scalar_in(type_name: &str) -> Option<&'static str> {
    let innermost = type_name.trim_start_matches('[').split(';').next()?.rsplit("::").next()?;
    ["f16", "f32", "f64", "i32", "u32", "i64", "u64"].into_iter().find(|scalar| *scalar == innermost)
}

/// Gives an enum the names that it has on the command line and in the protocol.
macro_rules! named {
    ($ty:ty, $plural:literal: $($variant:ident $name:literal),*) => {
        impl std::fmt::Display for $ty {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(match self { $(Self::$variant => $name),* })
            }
        }

        impl std::str::FromStr for $ty {
            type Err = $crate::Error;

            fn from_str(text: &str) -> $crate::Result<Self> {
                match text.to_ascii_lowercase().as_str() {
                    $($name => Ok(Self::$variant),)*
                    _ => Err($crate::Error::input(format!(
                        "the {} are {}, not `{text}`", $plural, $crate::util::list([$($name),*])
                    ))),
                }
            }
        }
    };
}
pub(crate) use named;
