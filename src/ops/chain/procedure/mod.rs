//! Procedures: chains that are called again and again, with a state that stays on the device in between.

mod call;
mod definition;
mod instance;
mod operation;
mod registry;
#[cfg(feature = "server")]
mod remote;
mod saved;

pub use call::Call;
pub(crate) use definition::Filter;
pub use definition::Procedure;
pub use instance::Instance;
pub use saved::SavedState;
