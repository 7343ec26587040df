//! What has been learnt about one kind of work: a fixed cost, a cost a unit, and a size known to be safe.

/// The average cost looks back over about this many slices' worth of time.
const MEMORY: f64 = 16.0;
/// A slice may be this much larger than a measured one without being a guess, and this much over its
/// target before all the work in it is blamed.
const TOLERANCE: f64 = 1.5;

const TINY_UNITS: u64 = 4;
/// With each slice, a fixed cost that was inferred counts for this much.
const STUBBORN_DECAY: f64 = 0.998;
/// A trial is this many times smaller than the slices that it vouches for.
const TRIAL: f64 = 32.0;

pub(super) struct Model {
    /// The most that one slice may outgrow the last. Uneven work grows slower, so that a run of cheap
    /// workgroups is unlikely to be followed by many dear ones at once.
    growth: f64,
    /// The shortest slice of this work alone: the round trip, and one workgroup's latency.
    shortest: f64,
    /// A time that cutting tiny slices further did not lessen. On a busy machine it is well above the shortest.
    stubborn: f64,
    /// The units and the time of the last slice of this work alone.
    last: (u64, f64),
    /// Decaying sums of the time above the floor, and of the units that took it.
    time: f64,
    units: f64,
    samples: u64,
    /// The most units in the next slice, whatever the average says.
    cap: f64,
    /// The most units known to fit the target.
    tested: f64,
    /// The cap to go back to, if a trial bears it out.
    doubted: Option<f64>,
    /// How often a slice of one unit has been over the budget.
    overruns: u32,
    /// Units, and the most that they can have taken in the last submission that they shared.
    pub shared: (u64, f64),
}

impl Model {
    pub fn new(even: bool, first_time: f64) -> Self {
        let growth = if even { 4.0 } else { 2.0 };
        Self {
            growth,
            shortest: first_time,
            stubborn: 0.0,
            last: (0, 0.0),
            time: 1.0,
            units: 1.0,
            samples: 0,
            cap: 1.0,
            tested: 0.0,
            doubted: None,
            overruns: 0,
            shared: (0, 0.0),
        }
    }

    /// What a slice takes however small it is.
    pub fn floor(&self) -> f64 {
        self.shortest.max(self.stubborn)
    }

    /// The time that `units` add to a slice.
    pub fn cost(&self, units: u64) -> f64 {
        units as f64 * self.time / self.units
    }

    /// The units that fit in a slice which holds `spent` seconds of work, `held` units of it this kind.
    pub fn room(&self, target: f64, spent: f64, held: u64) -> u64 {
        let left = (target - self.floor()).max(target / 8.0) - spent;
        (left / self.cost(1)).min(self.cap - held as f64) as u64
    }

    pub fn doubt(&mut self, stage_units: u64) {
        let cap = *self.doubted.get_or_insert(self.cap);
        (self.cap, self.tested) = ((cap.min(stage_units as f64) / TRIAL).ceil(), 0.0);
    }

    pub fn has_unmeasured_cost(&self, units: u64) -> bool {
        units as f64 > self.tested * TOLERANCE
    }

    /// Learns from a slice of this work alone. Returns true, once, when its smallest slice is over budget.
    pub fn learn_floor(&mut self, units: u64, time: f64, budget: f64) -> bool {
        self.shortest = if units == 1 { time } else { self.shortest.min(time) };
        let (units_before, time_before) = std::mem::replace(&mut self.last, (units, time));
        self.stubborn *= STUBBORN_DECAY;
        if units <= TINY_UNITS && units < units_before && time >= 0.9 * time_before {
            self.stubborn = self.stubborn.max(time.min(time_before));
        }
        // The first may include a compile, and any one a hiccup of the host.
        let overran = self.shortest > budget && self.samples > 0;
        self.overruns = self.overruns.saturating_add(overran.into());
        overran && self.overruns == 2
    }

    /// Learns that a slice took `time`, of which `share` was expected to be these `units`.
    pub fn learn(&mut self, units: u64, share: f64, time: f64, floor: f64, target: f64) {
        let units = units as f64;
        // Work hidden by the fixed cost is not free.
        let own = share * (time - floor).max(time / 16.0).max(1e-9);
        // The first sample may include a compile, so the second replaces it.
        let keep = if self.samples < 2 { 0.0 } else { (-own / (MEMORY * target)).exp() };
        self.time = self.time * keep + own;
        self.units = self.units * keep + units;
        self.samples += 1;

        // Scaling the whole time, fixed cost and all, errs on the small side.
        let fits = units * (target / time).min(self.growth);
        if let Some(cap) = self.doubted.take() {
            self.cap = cap.min(units * target / time).max(1.0);
            self.tested = self.cap;
        } else if time <= target {
            self.cap = self.cap.max(fits.ceil());
            self.tested = self.tested.max(units);
        } else if share > 0.5 || time > target * TOLERANCE {
            self.cap = fits.floor().max(1.0);
            self.tested = self.cap;
        }
    }
}
