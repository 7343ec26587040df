//! Users' own kernels, alone or in chains with built-in operations.

mod binding;
mod buffers;
mod builder;
mod built_in;
mod built_in_planner;
mod built_in_stages;
mod checkpoint;
mod declaration;
mod definition;
mod grid;
mod handles;
mod identity;
mod kernel;
mod names;
mod operation;
mod outputs;
mod planner;
mod procedure;
#[cfg(feature = "server")]
mod remote;
mod requirements;
mod stage;
mod textures;
mod twin;

pub use builder::Chain;
pub use declaration::{Declaration, TextureDeclaration};
pub use kernel::{EntryPoint, Kernel};
pub use outputs::{BufferPart, Outputs};
pub(super) use procedure::Filter;
pub use procedure::{Call, Instance, Procedure, SavedState};
pub use requirements::{Binding, Requirements, UnsuspendedLoop};
#[cfg(feature = "server")]
pub(crate) use stage::Part as BoundPart;
pub use stage::Stage;
pub use twin::Twin;
