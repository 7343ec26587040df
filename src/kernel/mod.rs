//! WGSL in: parse it, check it, reflect its bindings, and rewrite it to run in slices.

#[cfg(any(windows, test))]
mod hlsl;
mod passes;
mod program;
mod reflect;
mod screen;
mod source;
mod statements;
mod value;
mod window;

#[cfg(windows)]
pub(crate) use hlsl::explain_hlsl_error;
#[cfg(all(windows, test))]
pub(crate) use hlsl::to_hlsl;
pub(crate) use program::{Options, Program};
pub(crate) use reflect::{Access, Variable};
pub(crate) use source::{Source, compiler_thread};
#[cfg(feature = "formats")]
pub(crate) use value::Number;
pub use value::Value;
pub(crate) use value::scalar_name;
pub(crate) use window::{COUNTERS, MAX_WORKGROUPS, PROOF_WORDS, ROW, Tally, WHOLE, Window};
