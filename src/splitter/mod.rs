//! Slice sizes from measurements. Everything here is pure: no clock, no device, no thread.
//!
//! Work is counted in units: one step of one workgroup, or one byte of a transfer. Times are in seconds.

mod model;
mod stopwatch;
mod sweep;

use model::Model;
use rustc_hash::FxHashMap;
pub(crate) use stopwatch::{Reading, Stopwatch};
pub(crate) use sweep::{Extent, Patch, Sweep};

/// The longest slice that is ever made on purpose against a shorter budget. The shortest watchdogs
/// are near 500 ms.
const CEILING: f64 = 0.2;
/// A device whose fixed cost rules the budget out gets slices of this many times that cost.
const AMORTISE: f64 = 12.5;
/// The most kinds of work remembered, so that a long-lived engine does not grow.
const MAX_MODELS: usize = 1 << 14;

/// A kind of work whose units cost about the same from one job to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Work {
    pub key: u64,
    /// The units in its first slice, before anything is known.
    pub first: u32,
    /// Whether all its units cost the same.
    pub even: bool,
    /// The most units in any slice, for work whose cost can jump with its data.
    pub most: u32,
}

impl Work {
    /// Its first slice has one unit.
    pub const fn new(key: u64, even: bool) -> Self {
        Self { key, first: 1, even, most: u32::MAX }
    }
}

/// The work in one slice.
#[derive(Debug, Default)]
pub(crate) struct Load {
    units: FxHashMap<Work, u64>,
    /// The time expected beyond the fixed cost; infinite once the slice holds work never measured.
    expected: f64,
    /// The share of the budget that it must leave to other slices.
    spared: f64,
}

impl Load {
    /// An empty slice that may take a `share` of the budget.
    pub fn within(share: f64) -> Self {
        Self { spared: 1.0 - share, ..Self::default() }
    }

    pub fn units(&self) -> u64 {
        self.units.values().sum()
    }

    pub fn is_empty(&self) -> bool {
        self.units.is_empty()
    }
}

pub(crate) struct Splitter {
    budget: f64,
    /// Whether the budget holds even where a fixed cost makes it wasteful.
    pub is_strict: bool,
    /// Whether a stream is open, whose calls must not wait long for the scheduler's thread either.
    pub has_deadline: bool,
    /// The time of a slice with no work in it, once that has been measured.
    empty_slice: Option<f64>,
    /// The shortest slice so far.
    shortest: Option<f64>,
    models: FxHashMap<Work, Model>,
}

impl Splitter {
    /// An infinite budget turns slicing off.
    pub fn new(budget: f64) -> Self {
        Self {
            budget,
            is_strict: false,
            has_deadline: false,
            empty_slice: None,
            shortest: None,
            models: FxHashMap::default(),
        }
    }

    pub fn strict(budget: f64) -> Self {
        Self { is_strict: true, ..Self::new(budget) }
    }

    pub fn budget(&self) -> f64 {
        self.budget
    }

    pub fn set_budget(&mut self, budget: f64) {
        self.budget = budget;
    }

    /// Starts all work from its smallest slice again.
    pub fn forget(&mut self) {
        self.models.clear();
    }

    /// The same for the work in one slice.
    pub fn forget_about(&mut self, load: &Load) {
        self.models.retain(|work, _| !load.units.contains_key(work));
    }

    pub fn is_off(&self) -> bool {
        self.budget.is_infinite()
    }

    /// Whether every slice so far was slow, so that only an empty one can tell slow work from a slow
    /// round trip. Jobs that `could_share` a submission need that told too.
    pub fn wants_empty_slice(&self, could_share: impl FnOnce() -> bool) -> bool {
        self.empty_slice.is_none()
            && !self.is_off()
            && self.shortest.is_some_and(|time| time > self.budget / 2.0 || could_share())
    }

    /// How long a slice should take, given the least that a slice of its work has taken.
    fn target(&self, floor: f64) -> f64 {
        if self.is_strict {
            return self.budget;
        }
        let fixed = self.empty_slice.and(self.shortest).unwrap_or(0.0);
        let amortised = if fixed > self.budget / 2.0 { AMORTISE * fixed } else { 0.0 };
        // Below twice the floor, a GPU that one workgroup leaves mostly idle would never be given more.
        self.budget.max(amortised.max(2.0 * floor).min(CEILING))
    }

    /// How many more units of `work` fit in a slice that holds `load`. An empty slice has room for one.
    pub fn room(&self, load: &Load, work: Work) -> u64 {
        if self.is_off() {
            return u64::MAX;
        }
        let least = u64::from(load.is_empty());
        let Some(model) = self.models.get(&work) else {
            return least * u64::from(work.first);
        };
        let held = load.units.get(&work).copied().unwrap_or(0);
        let room = model.room((1.0 - load.spared) * self.target(model.floor()), load.expected, held);
        room.min(u64::from(work.most).saturating_sub(held)).max(least)
    }

    pub fn add(&self, load: &mut Load, work: Work, units: u64) {
        let held = load.units.entry(work).or_default();
        *held = held.saturating_add(units);
        load.expected += self.models.get(&work).map_or(f64::INFINITY, |model| model.cost(units));
    }

    /// How long a slice should take. One with work never measured may take the whole budget.
    pub fn expected(&self, load: &Load) -> f64 {
        let floors = load.units.keys().filter_map(|work| self.models.get(work)).map(Model::floor);
        let time = floors.fold(self.shortest.unwrap_or(0.0), f64::max) + load.expected;
        if time.is_finite() { time } else { self.budget.min(CEILING) }
    }

    /// What `units` of `work` add to a slice that is submitted anyway, if measurements vouch for that.
    pub fn known_cost(&self, work: Work, units: u64) -> Option<f64> {
        let model = self.models.get(&work).filter(|model| !model.has_unmeasured_cost(units))?;
        let alone =
            model.floor() - self.empty_slice.and(self.shortest)?.min(model.floor()) + model.cost(units);
        Some(if units <= model.shared.0 { alone.min(model.shared.1) } else { alone })
    }

    /// A submission of several slices only bounds the time of each. If it ran long, each is measured afresh.
    pub fn record_shared<'a>(&mut self, loads: impl Iterator<Item = &'a Load>, time: f64) {
        let mut seen = FxHashMap::default();
        for (&work, &units) in loads.flat_map(|load| &load.units) {
            let (least, count) = seen.entry(work).or_insert((units, 0.0));
            (*least, *count) = (units.min(*least), *count + 1.0);
        }
        for (work, (units, count)) in seen {
            if time > 2.0 * self.target(0.0) {
                self.models.remove(&work);
            } else if let Some(model) = self.models.get_mut(&work) {
                model.shared = (units, time / count);
            }
        }
    }

    /// Has the next slice of `work` try a small part of a stage of `units`, as new data may have changed
    /// its cost. If it has not, the slice after that is back to full size.
    pub fn doubt(&mut self, work: Work, units: u64) {
        self.models.get_mut(&work).into_iter().for_each(|model| model.doubt(units));
    }

    /// Whether `load` is larger than any measurement vouches for. Nothing is queued behind such a slice.
    pub fn has_unmeasured_cost(&self, load: &Load) -> bool {
        load.units
            .iter()
            .any(|(work, &units)| self.models.get(work).is_none_or(|model| model.has_unmeasured_cost(units)))
    }

    /// Learns from a slice that ran. Returns true the first time that the smallest slice of some work
    /// proves to be over the budget.
    pub fn record(&mut self, load: &Load, time: f64) -> bool {
        self.shortest = Some(self.shortest.map_or(time, |shortest| shortest.min(time)));
        if self.models.len() >= MAX_MODELS {
            self.models.retain(|work, _| load.units.contains_key(work));
        }
        let alone = load.units.len() == 1;
        let (mut floor, mut expected, mut too_slow) = (0.0_f64, 0.0, false);
        for (&work, &units) in &load.units {
            let model = self.models.entry(work).or_insert_with(|| Model::new(work.even, time));
            if alone {
                too_slow = model.learn_floor(units, time, self.budget);
            }
            floor = floor.max(model.floor());
            expected += model.cost(units);
        }
        let target = self.target(floor);
        for (work, &units) in &load.units {
            if let Some(model) = self.models.get_mut(work) {
                let share = if alone { 1.0 } else { model.cost(units) / expected };
                model.learn(units, share, time, floor, target);
            }
        }
        too_slow
    }

    pub fn record_empty_slice(&mut self, time: f64) {
        self.empty_slice = Some(time);
        self.record(&Load::default(), time);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const KERNEL: Work = Work::new(1, true);

    /// Runs `count` slices that take `time(slice, units)`, and returns their sizes.
    fn sizes(splitter: &mut Splitter, count: usize, time: impl Fn(usize, f64) -> f64) -> Vec<u64> {
        let slice = |i| {
            let mut load = Load::default();
            let units = splitter.room(&load, KERNEL);
            splitter.add(&mut load, KERNEL, units);
            splitter.record(&load, time(i, units as f64));
            units
        };
        (0..count).map(slice).collect()
    }

    #[test]
    fn slices_start_at_one_unit_and_grow_at_most_fourfold() {
        let sizes = sizes(&mut Splitter::new(0.012), 20, |_, units| 1e-4 + units * 1e-6);
        assert_eq!(sizes[..5], [1, 4, 16, 64, 256]);
        assert!(sizes.windows(2).all(|pair| pair[1] <= 4 * pair[0]), "{sizes:?}");
        assert!(sizes[19].abs_diff(11_900) < 300, "{sizes:?}");
    }

    #[test]
    fn one_slow_slice_shrinks_the_next_at_once() {
        let sizes = sizes(&mut Splitter::new(0.012), 22, |i, units| units * if i < 20 { 1e-6 } else { 1e-5 });
        assert!(sizes[20] > 11_000 && sizes[21] <= 1_200, "{sizes:?}");
    }

    #[test]
    fn a_first_use_compile_is_forgotten() {
        let sizes =
            sizes(&mut Splitter::new(0.012), 12, |i, units| units * 1e-5 + if i == 0 { 0.9 } else { 0.0 });
        assert!(sizes[11] > 1_000, "{sizes:?}");
    }

    #[test]
    fn a_workgroup_over_budget_still_comes_to_fill_a_wide_device() {
        let sizes = sizes(&mut Splitter::new(0.012), 20, |_, units| 0.03 * (units / 256.0).ceil());
        assert!((256..=768).contains(&sizes[19]), "{sizes:?}");
    }

    #[test]
    fn a_round_trip_that_is_mostly_over_budget_does_not_pin_slices_at_the_minimum() {
        let noise = |i: usize| if i.is_multiple_of(7) { 0.001 } else { 0.015 + 0.002 * (i % 5) as f64 };
        let sizes = sizes(&mut Splitter::new(0.012), 1000, |i, units| noise(i) + units * 1e-6);
        assert!(sizes.iter().sum::<u64>() > 1000 * 100, "{sizes:?}");
    }

    #[test]
    fn a_smallest_slice_over_budget_is_reported_once() {
        let mut splitter = Splitter::new(0.012);
        let mut load = Load::default();
        splitter.add(&mut load, KERNEL, 1);
        assert_eq!((0..10).filter(|_| splitter.record(&load, 0.3)).count(), 1);
        assert_eq!(splitter.room(&Load::default(), KERNEL), 1);
    }

    #[test]
    fn work_that_has_been_cheap_stays_within_its_limit() {
        let mut splitter = Splitter::new(0.012);
        let limited = Work { most: 500, ..KERNEL };
        for _ in 0..20 {
            let mut load = Load::default();
            let units = splitter.room(&load, limited);
            splitter.add(&mut load, limited, units);
            splitter.record(&load, 1e-4);
        }
        assert_eq!(splitter.room(&Load::default(), limited), 500);
    }

    #[test]
    fn work_never_measured_runs_alone() {
        let mut splitter = Splitter::new(0.012);
        sizes(&mut splitter, 10, |_, units| units * 1e-6);
        let unknown = Work { key: 2, ..KERNEL };
        for (first, second) in [(KERNEL, unknown), (unknown, KERNEL)] {
            let mut load = Load::default();
            splitter.add(&mut load, first, 1);
            assert_eq!(splitter.room(&load, second), 0);
            assert_eq!(splitter.has_unmeasured_cost(&load), first == unknown);
        }
    }
}
