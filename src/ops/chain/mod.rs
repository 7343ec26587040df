//! Users' own kernels, alone or in chains with built-in operations.

mod binding;
mod buffers;
mod builder;
mod checkpoint;
mod definition;
mod grid;
mod kernel;
mod operation;
mod outputs;
mod planner;
mod procedure;
#[cfg(feature = "server")]
mod remote;
mod requirements;
mod stage;
mod twin;

pub use builder::Chain;
pub use kernel::{Declaration, EntryPoint, Kernel};
pub use outputs::{BufferPart, Outputs};
pub(super) use procedure::Filter;
pub use procedure::{Call, Instance, Procedure, SavedState};
pub use requirements::{Binding, Requirements, UnsuspendedLoop};
pub use stage::Stage;
pub use twin::Twin;
