//! Shares the cores among jobs in the background, a turn at a time, by the time that each has had.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::Cores;
use crate::Result;
use crate::monitor::Monitor;
use crate::util::{cores, lock, unique_id};

type Work = Box<dyn FnOnce() + Send>;

#[derive(Default)]
struct State {
    /// By the weighted time at which each is due, and then by age.
    waiting: BTreeMap<(Duration, u64), Work>,
    /// That time for the turn that last began.
    clock: Duration,
    /// The threads that take turns from `waiting`, and the turns under way on any thread.
    takers: usize,
    running: usize,
    /// A recent turn's length.
    pace: Duration,
}

#[derive(Clone)]
pub(crate) struct Cpu {
    pub cores: Arc<Cores>,
    pub monitor: Arc<Monitor>,
    state: Arc<Mutex<State>>,
}

impl Cpu {
    pub fn start(monitor: Arc<Monitor>) -> Result<Self> {
        Ok(Self { cores: Cores::start()?, monitor, state: Arc::default() })
    }

    /// Queues a turn, which is due after `delay` of weighted time.
    pub fn queue(&self, delay: Duration, work: impl FnOnce() + Send + 'static) {
        let mut state = lock(&self.state);
        let due = state.clock + delay;
        state.waiting.insert((due, unique_id()), Box::new(work));
        self.publish(&state);
        if state.takers < cores() {
            state.takers += 1;
            let cpu = self.clone();
            self.cores.spawn(move || cpu.take_turn());
        }
    }

    /// A thread that waits for the pieces of one turn may start this meanwhile, so it takes only one.
    fn take_turn(self) {
        let mut state = lock(&self.state);
        let Some(((due, _), work)) = state.waiting.pop_first() else {
            state.takers -= 1;
            return;
        };
        state.clock = state.clock.max(due);
        drop(state);
        work();
        Arc::clone(&self.cores).spawn(move || self.take_turn());
    }

    /// Counts a turn as under way while `work` runs. Also returns its length, and the turns beside it.
    pub fn timed<T>(&self, work: impl FnOnce() -> T) -> (T, Duration, usize) {
        let count = |change: isize, length: Option<Duration>| {
            let mut state = lock(&self.state);
            state.running = state.running.saturating_add_signed(change);
            state.pace = length.map_or(state.pace, |length| (3 * state.pace + length) / 4);
            self.publish(&state);
            state.running
        };
        let (before, started) = (count(1, None), std::time::Instant::now());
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
