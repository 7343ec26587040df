//! The order in which a stage's workgroups and steps are cut.
//!
//! A wave of workgroups, wide enough to fill the device, runs all its steps before the next wave starts.

use std::ops::Range;

/// The size of a stage.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Extent {
    pub workgroups: u32,
    pub steps: u32,
    /// The most steps in one dispatch.
    pub max_steps: u32,
    /// The workgroups that fill the device.
    pub wave: u32,
}

impl Extent {
    pub fn units(&self) -> u64 {
        u64::from(self.workgroups) * u64::from(self.steps)
    }
}

/// Some steps of some workgroups.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Patch {
    pub workgroups: Range<u32>,
    pub steps: Range<u32>,
}

impl Patch {
    pub fn units(&self) -> u64 {
        self.workgroups.len() as u64 * self.steps.len() as u64
    }
}

/// How far a stage has been cut.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Sweep {
    /// The workgroups before this range are finished, and those after it have not started.
    wave: Range<u32>,
    /// The wave has done the steps before this one.
    step: u32,
    /// The wave's workgroups before this one have done `step` too.
    next: u32,
}

impl Sweep {
    pub fn numbers(&self) -> [u32; 4] {
        [self.wave.start, self.wave.end, self.step, self.next]
    }

    pub fn from_numbers([start, end, step, next]: [u32; 4]) -> Self {
        Self { wave: start..end, step, next }
    }

    pub fn is_done(&self, extent: &Extent) -> bool {
        self.wave.start == extent.workgroups || extent.steps == 0
    }

    /// Cuts the next patch, of at most `room` units. A slice that is not `empty` would rather end than
    /// take a patch too narrow to fill the device.
    pub fn cut(&mut self, extent: &Extent, room: u64, empty: bool) -> Option<Patch> {
        if self.is_done(extent) {
            return None;
        }
        if self.step == 0 && self.next == self.wave.start {
            self.wave.end = self.wave.start + self.width(extent, room);
        }
        let left = u64::from(self.wave.end - self.next);
        if room == 0 || (room < left.min(extent.wave.into()) && !empty) {
            return None;
        }
        // A part of a wave does one step only: on a device that it leaves half idle, more steps would
        // take longer than their units say.
        let whole = self.next == self.wave.start && room >= left;
        let most = extent.max_steps.min(extent.steps - self.step);
        let depth = if whole { (room / left).min(most.into()) as u32 } else { 1 };
        let patch = Patch {
            workgroups: self.next..self.next + room.min(left) as u32,
            steps: self.step..self.step + depth,
        };
        self.next = patch.workgroups.end;
        if self.next == self.wave.end {
            self.step = patch.steps.end;
            if self.step == extent.steps {
                (self.wave.start, self.step) = (self.wave.end, 0);
            }
            self.next = self.wave.start;
        }
        Some(patch)
    }

    /// The width of a new wave: as many workgroups as can finish in `room`, and never a narrow last one.
    fn width(&self, extent: &Extent, room: u64) -> u32 {
        let left = extent.workgroups - self.wave.start;
        let width = (room / u64::from(extent.steps)).max(extent.wave.into());
        if extent.steps == 1 || width.saturating_add(extent.wave.into()) > left.into() {
            left
        } else {
            width as u32
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn every_workgroup_does_each_step_once_and_in_order(
            (workgroups, steps, max_steps, wave) in (0..200_u32, 0..40_u32, 1..50_u32, 1..64_u32),
            rooms in prop::collection::vec(prop_oneof![1..30_u64, 1..3000_u64, Just(u64::MAX)], 1..8),
        ) {
            let extent = Extent { workgroups, steps, max_steps, wave };
            let (mut sweep, mut done) = (Sweep::default(), vec![0; workgroups as usize]);
            for (turn, &room) in rooms.iter().cycle().enumerate() {
                if sweep.is_done(&extent) {
                    break;
                }
                let empty = turn % 3 == 0;
                let Some(patch) = sweep.cut(&extent, room, empty) else {
                    prop_assert!(!empty);
                    continue;
                };
                prop_assert!((1..=room).contains(&patch.units()) && patch.steps.len() <= max_steps as usize);
                prop_assert!(patch.steps.len() == 1 || patch.workgroups.len() >= wave.min(workgroups) as usize);
                for workgroup in patch.workgroups {
                    prop_assert_eq!(done[workgroup as usize], patch.steps.start);
                    done[workgroup as usize] = patch.steps.end;
                }
            }
            prop_assert!(done.iter().all(|&count| count == steps));
        }
    }
}
