//! How a device has been behaving lately.

use std::collections::VecDeque;

/// Windows stops the whole machine at the sixth reset in a minute.
pub(super) const MAX_LOSSES: usize = 3;
const LOSS_WINDOW: f64 = 60.0;
/// No known watchdog kills a slice shorter than this, so its loss had another cause.
pub(super) const SUSPECT_SECONDS: f64 = 0.25;

pub(super) struct Health {
    /// When the recent real losses were.
    pub losses: VecDeque<f64>,
    /// Nothing is submitted before this.
    pub rest_until: f64,
    /// Since when the device has failed to open.
    pub missing_since: Option<f64>,
    /// The proofs that have failed since one last held.
    pub failed_proofs: u32,
    /// What the budget grows back to, unless frames or deadlines allow less.
    pub ceiling: f64,
    pub frame: f64,
}

impl Health {
    pub fn new(budget: f64) -> Self {
        Self {
            losses: VecDeque::new(),
            rest_until: 0.0,
            missing_since: None,
            failed_proofs: 0,
            ceiling: budget,
            frame: f64::INFINITY,
        }
    }

    /// Counts a real loss. Returns true, and starts a rest, if it is one too many.
    pub fn count_loss(&mut self, now: f64) -> bool {
        self.losses.retain(|&time| now - time < LOSS_WINDOW);
        self.losses.push_back(now);
        let too_many = self.losses.len() >= MAX_LOSSES;
        if too_many {
            self.rest_until = self.losses[0] + LOSS_WINDOW;
        }
        too_many
    }
}
