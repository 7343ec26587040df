//! WGSL in: parse it, check it, reflect its bindings, and rewrite it to run in slices.

mod link;
mod program;
mod reflect;
mod rewrite;
mod screen;
mod source;
mod statements;
mod value;
mod window;

pub(crate) use program::{Options, Program};
pub(crate) use reflect::{Access, Variable};
pub(crate) use source::{Source, compiler_thread};
#[cfg(feature = "formats")]
pub(crate) use value::Number;
pub use value::Value;
pub(crate) use value::scalar_name;
pub(crate) use window::{COUNTERS, MAX_WORKGROUPS, PROOF_WORDS, ROW, Tally, WHOLE, Window};
