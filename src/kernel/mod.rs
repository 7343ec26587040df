//! WGSL in: parse it, check it, reflect its bindings, and rewrite it to run in slices.

mod link;
mod program;
mod reflect;
mod rewrite;
mod source;
mod window;

pub(crate) use program::{Options, Program};
pub(crate) use reflect::{Access, Value, Variable};
pub(crate) use source::{Source, compiler_thread};
pub(crate) use window::{PROOF_WORDS, ROW, Tally, Window};
