//! WGSL in: parse it, check it, reflect its bindings, and rewrite it to run in slices.

mod build;
mod constants;
mod diagnostics;
mod entry;
mod fault_message;
mod flow;
#[cfg(any(windows, test))]
mod hlsl;
mod limits;
mod loops;
mod mistakes;
mod operands;
mod passes;
mod program;
mod ranges;
mod reflect;
mod screen;
mod sites;
mod source;
mod statements;
mod suspension;
mod text;
mod tokens;
mod value;
mod window;

pub(crate) use entry::Needs;
#[cfg(windows)]
pub(crate) use hlsl::explain_hlsl_error;
#[cfg(all(windows, test))]
pub(crate) use hlsl::to_hlsl;
pub(crate) use loops::Loops;
pub(crate) use program::{Options, Program};
pub(crate) use reflect::{Access, Variable};
pub(crate) use source::{Source, compiler_thread};
pub(crate) use suspension::{Control, QUANTA, RESUMING, Suspension};
pub use value::Value;
#[cfg(feature = "formats")]
pub(crate) use value::{Number, scalar_name};
pub(crate) use window::{COUNTERS, FAULT_RECORDS, MAX_WORKGROUPS, PROOF_WORDS, ROW, Tally, WHOLE, Window};
