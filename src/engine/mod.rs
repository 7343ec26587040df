//! Opens devices, bounds the queue of jobs, and chooses a device for each.

mod balance;
mod builder;
mod devices;
mod handle;
mod placement;
#[cfg(feature = "server")]
mod remote;

pub(crate) use balance::{RunsOn, Workload};
pub use builder::EngineBuilder;
pub use devices::WhenFull;
pub(crate) use devices::{Devices, Processor};
pub(crate) use handle::Core;
pub use handle::{Engine, devices};
pub(crate) use placement::Placement;
