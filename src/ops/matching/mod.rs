//! Descriptor matching: exact nearest neighbours, and the tests that feature matching puts them to.

mod blocking;
mod builder;
mod candidates;
mod checks;
mod cooperative;
#[cfg(feature = "cpu")]
mod cpu;
mod descriptors;
mod filter;
mod kernels;
mod matches;
mod method;
mod metric;
mod on_device;
mod operation;
mod optional_kernels;
mod output;
mod planner;
mod problem;
#[cfg(feature = "server")]
mod remote;
mod sample;
#[cfg(test)]
mod tests;
mod transfers;
mod values;
#[cfg(test)]
pub(crate) mod variants;

pub use builder::Nearest;
pub(super) use checks::Checks;
pub use descriptors::Descriptors;
pub use matches::{Match, MatchPart, Matches};
pub use metric::Metric;
pub(super) use on_device::add_to_chain;
pub(super) use planner::SearchBuffers;
pub(super) use problem::Problem;
#[cfg(feature = "server")]
pub(crate) use problem::Room;
pub use values::Component;
