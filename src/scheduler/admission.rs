//! Which jobs take turns, and whose turn it is.
//!
//! Each job has a count of the time that it has had, divided by its priority's weight, and the least goes
//! next. A new job starts at the count that all would have if time were shared perfectly. Each of a server's
//! clients has places of its own, and its jobs of one priority share one weight.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::device::Device;
use super::job::{Phase, ScheduledJob, Submitted};
use super::state::Scheduler;
use super::uploads::staging_memory;
use crate::channel::JobChannel;
use crate::plan::buffer_memory;
use crate::{Error, Priority};

/// The jobs of one priority that take turns at once. The others wait, and hold no memory.
const MAX_ACTIVE: usize = 32;
/// The same for small jobs, which have places of their own.
const MAX_ACTIVE_SMALL: usize = 256;
/// How far down the waiting jobs of a priority one is sought that can start.
const LOOK_AHEAD: usize = 64;

impl<D: Device> Scheduler<D> {
    pub(super) fn waiting_key(&self, job: u64) -> Option<(Priority, u64)> {
        Priority::ALL.map(|priority| (priority, job)).into_iter().find(|key| self.waiting.contains_key(key))
    }

    /// A job, whether it has started or not.
    pub(super) fn job_mut(&mut self, job: u64) -> Option<&mut ScheduledJob<D>> {
        let waiting = self.waiting_key(job).and_then(|key| self.waiting.get_mut(&key));
        self.active.get_mut(&job).or(waiting).map(Box::as_mut)
    }

    pub(super) fn enqueue(&mut self, run: Box<ScheduledJob<D>>) {
        self.waiting.insert((run.priority(), run.channel.status.job), run);
    }

    /// The memory that a job has or will take, beyond the buffers that stay on the device and are there.
    pub(super) fn needs(&self, run: &ScheduledJob<D>) -> u64 {
        run.footprint.temporary_bytes
            + self.staging_for(run)
            + run
                .footprint
                .residents
                .iter()
                .filter(|used| !self.residents.has_memory(used.id))
                .map(|used| used.bytes)
                .sum::<u64>()
    }

    /// Until one job has filled a buffer that stays on the device, each that reads it uploads it too. A reset empties
    /// them all, so an active job's need can grow.
    fn staging_for(&self, run: &ScheduledJob<D>) -> u64 {
        let empty = run.footprint.residents.iter().filter(|used| !self.residents.is_filled(used.id));
        run.footprint.claimed_staging.max(run.footprint.staging_with(empty.map(|used| used.bytes).sum()))
    }

    pub(super) fn activate(&mut self, job: u64, mut run: Box<ScheduledJob<D>>) {
        run.footprint.claimed_staging = self.staging_for(&run);
        self.active.insert(job, run);
    }

    /// Ends a waiting job that must mark a buffer as lost, but leaves it in the queue to do that in its turn.
    /// Done at once, an earlier job's success would undo it. Says whether this was such a job.
    pub(super) fn cancel_in_turn(&mut self, job: u64) -> bool {
        let run = self.waiting_key(job).and_then(|key| self.waiting.get_mut(&key));
        let Some(run) =
            run.filter(|run| run.would_lose_contents() && run.footprint.written().next().is_some())
        else {
            return false;
        };
        let silent = JobChannel::new(Arc::clone(&run.channel.status), drop);
        std::mem::replace(&mut run.channel, silent).finish(Err(Error::cancelled().about(&run.plan.name)));
        (run.phase, run.is_paused) = (Phase::Cancelled, false);
        (run.footprint.temporary_bytes, run.footprint.claimed_staging, run.footprint.moved_bytes) = (0, 0, 0);
        true
    }

    /// Ends such jobs now, before a buffer that they would mark as lost gets new contents.
    pub(super) fn end_cancelled_writers(&mut self, resident: u64) {
        let runs = self.waiting.values().chain(self.active.values());
        let writers =
            runs.filter(|run| run.is_cancelled() && run.footprint.written().any(|id| id == resident));
        for job in writers.map(|run| run.channel.status.job).collect::<Vec<_>>() {
            self.end(job, Err(Error::cancelled()));
        }
    }

    /// Starts waiting jobs that have a place and memory.
    pub(super) fn admit(&mut self) {
        if self.waiting.is_empty() {
            return;
        }
        let mut held = self.active.values().map(|run| self.needs(run)).sum::<u64>();
        let room = (buffer_memory(self.settings.memory_limit) + staging_memory(self.settings.memory_limit))
            .saturating_sub(self.residents.bytes());
        let has_large = self.active.values().any(|run| !run.is_small() && run.footprint.temporary_bytes > 0);
        let mut in_use = InUse::default();
        self.active.values().for_each(|run| note_use(&mut in_use, run));
        for priority in Priority::ALL {
            // For each owner, the places that are taken, and the jobs that have been passed over.
            let (mut owners, mut after) = (BTreeMap::<u64, ([usize; 2], usize)>::new(), 0);
            for run in self.active.values().filter(|run| !run.is_paused && run.priority() == priority) {
                owners.entry(run.channel.status.owner).or_default().0[usize::from(run.is_small())] += 1;
            }
            while let Some((&key, run)) = self.waiting.range((priority, after)..=(priority, u64::MAX)).next()
            {
                let (job, (taken, passed)) = (key.1, owners.entry(run.channel.status.owner).or_default());
                after = job + 1;
                match (*passed, run.channel.status.owner) {
                    (LOOK_AHEAD.., 0) => break,
                    (LOOK_AHEAD.., _) => continue,
                    _ => {}
                }
                let (needed, size) = (self.needs(run), usize::from(run.is_small()));
                // Younger jobs must not keep taking the memory that an older one is waiting for.
                let may_overtake = run.footprint.temporary_bytes == 0
                    || priority == Priority::RealTime
                    || run.is_small() && has_large;
                let older = self
                    .short_of_memory
                    .filter(|&older| older < job)
                    .and_then(|older| self.waiting_key(older));
                let is_behind = older.is_some_and(|key| !self.waiting[&key].is_paused);
                if run.is_paused {
                    continue;
                } else if taken[size] >= [MAX_ACTIVE, MAX_ACTIVE_SMALL][size]
                    || is_behind && !may_overtake
                    || self.must_follow(job, run, &in_use)
                {
                    *passed += 1;
                } else if held > 0 && needed > 0 && held + needed > room {
                    if self.evict_paused() {
                        return self.admit();
                    }
                    self.short_of_memory = self.short_of_memory.filter(|_| is_behind).or(Some(job));
                    *passed += 1;
                } else if let Some(mut run) = self.waiting.remove(&key) {
                    taken[size] += 1;
                    (held, run.served) = (held + needed, run.served.max(self.clock));
                    note_use(&mut in_use, &run);
                    self.activate(job, run);
                }
            }
        }
    }

    /// Whether an earlier job shares a buffer with it, which one of them writes.
    fn must_follow(&self, job: u64, run: &ScheduledJob<D>, in_use: &InUse) -> bool {
        let mut waiting =
            Priority::ALL.iter().flat_map(|&priority| self.waiting.range((priority, 0)..(priority, job)));
        run.footprint
            .residents
            .iter()
            .any(|own| in_use.get(&own.id).is_some_and(|&writes| writes || own.writes))
            || !run.footprint.residents.is_empty()
                && waiting.any(|(_, other)| run.footprint.conflicts_with(&other.footprint))
    }

    /// Takes the memory of a paused job that can go back to its last restore point. Says whether there was one.
    fn evict_paused(&mut self) -> bool {
        let can_go_back = |run: &ScheduledJob<D>| {
            !matches!(run.phase, Phase::Planning) && run.footprint.written().next().is_none()
        };
        let paused = self
            .active
            .iter()
            .find(|(_, run)| run.is_paused && run.footprint.temporary_bytes > 0 && can_go_back(run));
        let Some(mut run) = paused.map(|(&job, _)| job).and_then(|job| self.active.remove(&job)) else {
            return false;
        };
        run.rewind(&mut self.device);
        self.enqueue(run);
        true
    }

    /// Divides each client's weight among its jobs.
    pub(super) fn share_out(&mut self) {
        let mut counts = FxHashMap::<_, f64>::default();
        for team in self.active.values().filter(|run| !run.is_paused).filter_map(|run| team(run)) {
            *counts.entry(team).or_default() += 1.0;
        }
        for run in self.active.values_mut() {
            run.weight =
                run.priority().weight() / team(run).and_then(|team| counts.get(&team)).unwrap_or(&1.0);
        }
    }

    /// The jobs that may run, by what each will have had after its slices in flight and one more. A client's jobs
    /// take their place together, by their mean, or they would all fall due at once and keep others waiting.
    pub(super) fn turns(&self) -> Vec<u64> {
        let running = || self.active.iter().filter(|(_, run)| !run.is_paused);
        let had =
            |run: &ScheduledJob<D>| run.served + run.attempt().map_or(0.0, |own| own.expected) / run.weight;
        let mut means = FxHashMap::<_, f64>::default();
        for (team, run) in running().filter_map(|(_, run)| Some((team(run)?, run))) {
            *means.entry(team).or_default() += had(run) * run.weight / run.priority().weight();
        }
        let turn = |(&job, run): (&u64, &ScheduledJob<D>)| {
            let next = if run.is_small() && run.submitted != Submitted::ThisPlan {
                0.0
            } else {
                self.splitter.budget().min(1.0)
            };
            let shared = team(run).map_or(had(run), |team| means[&team]);
            (shared + next / run.priority().weight(), had(run), run.priority(), job)
        };
        let mut turns: Vec<_> = running().map(|(job, run)| turn((job, run))).collect();
        turns.sort_by(|a, b| a.0.total_cmp(&b.0).then(a.2.cmp(&b.2)).then(a.1.total_cmp(&b.1)));
        turns.into_iter().map(|(.., job)| job).collect()
    }

    /// Counts a slice's `seconds` against its jobs, which had equal parts of it.
    pub(super) fn charge(&mut self, jobs: &[u64], seconds: f64) {
        let weights: f64 = self.active.values().filter(|run| !run.is_paused).map(|run| run.weight).sum();
        let (mut least, slack) = (f64::INFINITY, seconds.max(self.splitter.budget().min(1.0)));
        for job in jobs {
            if let Some(run) = self.active.get_mut(job) {
                // A job that could not use its turns does not save them up.
                let weight = run.weight;
                run.served = run.served.max(self.clock - slack / weight);
                least = least.min(run.served - slack / weight);
                run.served += seconds / jobs.len() as f64 / weight;
            }
        }
        // Nor does one that had them instead run up a debt to jobs that come later.
        self.clock =
            (self.clock + seconds / weights.max(1.0)).max(if least.is_finite() { least } else { 0.0 });
    }
}

/// The buffers of the active jobs that stay on the device, and whether any writes each.
type InUse = FxHashMap<u64, bool>;

fn note_use<D: Device>(in_use: &mut InUse, run: &ScheduledJob<D>) {
    run.footprint.residents.iter().for_each(|used| *in_use.entry(used.id).or_default() |= used.writes);
}

/// What the jobs of one client at one priority have in common.
fn team<D: Device>(run: &ScheduledJob<D>) -> Option<(u64, Priority)> {
    (run.channel.status.owner != 0).then_some((run.channel.status.owner, run.priority()))
}
