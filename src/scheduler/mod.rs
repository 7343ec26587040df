//! Picks a job, submits a slice of it, checks the proof and delivers. There is one scheduler for each device.
//!
//! `state.rs` has the scheduler's fields, and `events.rs` its main loop. `job.rs` takes one job through its phases.

mod admission;
mod attempt;
mod bans;
mod bindings;
mod cut;
mod device;
mod events;
mod faults;
mod flight;
mod footprint;
mod health;
mod history;
mod job;
mod pacing;
mod recovery;
mod replay;
mod residents;
mod restore_points;
mod saving;
mod settings;
mod shared;
#[cfg(test)]
mod simulated;
mod slice;
mod snapshots;
mod state;
mod submit;
mod suspension;
#[cfg(test)]
mod tests;
mod uploads;

pub(crate) use device::{Command, Device, MAX_PASSES, MAX_WINDOWS, Receipt, SMALL_BYTES, Span, Submission};
pub(crate) use settings::Settings;
pub(crate) use shared::SharedScheduler;
pub(crate) use state::Scheduler;
