//! Shares the cores among jobs in the background, a turn at a time, by the time that each has had.
//!
//! Turns are taken on threads outside the pool, as a blocking call's are. The pool serves outsiders in order,
//! but would always prefer work that its own threads had queued.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

use super::Cores;
use crate::Result;
use crate::monitor::Monitor;
use crate::util::{cores, lock, no_thread, thread_named, unique_id};

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    /// By the weighted time at which each is due, and then by age.
    waiting: BTreeMap<(Duration, u64), Work>,
    /// That time for the turn that last began.
    clock: Duration,
    /// The threads that sleep for want of a turn, and the turns under way on any thread.
    sleepers: usize,
    running: usize,
    /// A recent turn's length.
    pace: Duration,
    is_closed: bool,
}

#[derive(Default)]
struct Turns {
    state: Mutex<State>,
    changed: Condvar,
}

impl Turns {
    fn next(&self) -> Option<Work> {
        let mut state = lock(&self.state);
        state.sleepers += 1;
        let woken = self.changed.wait_while(state, |state| state.waiting.is_empty() && !state.is_closed);
        let mut state = woken.unwrap_or_else(PoisonError::into_inner);
        state.sleepers -= 1;
        let ((due, _), work) = state.waiting.pop_first()?;
        state.clock = state.clock.max(due);
        Some(work)
    }
}

/// The threads end with this.
struct Open(Arc<Turns>);

impl Drop for Open {
    fn drop(&mut self) {
        lock(&self.0.state).is_closed = true;
        self.0.changed.notify_all();
    }
}

#[derive(Clone)]
pub(crate) struct Cpu {
    pub cores: Arc<Cores>,
    pub monitor: Arc<Monitor>,
    turns: Arc<Open>,
}

impl Cpu {
    pub fn start(monitor: Arc<Monitor>) -> Result<Self> {
        let cpu = Self { cores: Cores::start()?, monitor, turns: Arc::new(Open(Arc::default())) };
        for _ in 0..cores() {
            let turns = Arc::clone(&cpu.turns.0);
            let take_turns = move || std::iter::from_fn(|| turns.next()).for_each(|work| work());
            thread_named("turns").spawn(take_turns).map_err(no_thread)?;
        }
        Ok(cpu)
    }

    /// Queues a turn, which is due after `delay` of weighted time.
    pub fn queue(&self, delay: Duration, work: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.turns.0.state);
        let due = state.clock + delay;
        state.waiting.insert((due, unique_id()), Box::new(work));
        self.publish(&state);
        if state.sleepers > 0 {
            drop(state);
            self.turns.0.changed.notify_one();
        }
    }

    /// Counts a turn as under way while `work` runs. Also returns its length, and the turns beside it.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> (T, Duration, usize) {
        let count = |change: isize, length: Option<Duration>| {
            let mut state = lock(&self.turns.0.state);
            state.running = state.running.saturating_add_signed(change);
            state.pace = length.map_or(state.pace, |length| (3 * state.pace + length) / 4);
            self.publish(&state);
            state.running
        };
        let (before, started) = (count(1, None), Instant::now());
        let (result, length) = (work(), started.elapsed());
        (result, length, before.max(count(-1, Some(length)) + 1))
    }

    fn publish(&self, state: &State) {
        self.monitor.publish(state.running.min(1) as f64, |load| {
            (load.running, load.queued) = (state.running, state.waiting.len());
            load.expected_wait = state.pace * ((state.running + state.waiting.len()) / cores()) as u32;
        });
    }
}
