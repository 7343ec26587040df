//! What is known about a device, and how one is chosen. Nothing here talks to a driver.

mod choice;
mod info;
mod kind;
mod watchdog;

pub use choice::DeviceChoice;
pub(crate) use info::FEATURES;
pub(crate) use info::Fragments;
pub use info::{Backend, DeviceInfo, Limits};
pub use kind::DeviceKind;
pub use watchdog::Watchdog;
