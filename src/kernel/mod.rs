//! WGSL in: parse it, check it, reflect its bindings, and rewrite it to run in slices.

mod build;
mod constants;
mod diagnostics;
mod entry;
mod fault_message;
mod flow;
mod handles;
#[cfg(any(windows, test))]
mod hlsl;
mod limits;
mod loops;
mod mistakes;
mod names;
mod operands;
mod passes;
mod program;
mod ranges;
mod reflect;
mod screen;
mod sites;
mod source;
mod source_map;
mod statements;
mod suspension;
mod text;
mod tokens;
mod value;
mod window;

pub(crate) use entry::Needs;
pub(crate) use handles::{HandleType, HandleVariable, TextureType};
#[cfg(windows)]
pub(crate) use hlsl::explain_hlsl_error;
#[cfg(all(windows, test))]
pub(crate) use hlsl::to_hlsl;
pub(crate) use loops::{Loops, Unsuspended};
#[cfg(feature = "wesl")]
pub(crate) use names::MARKERS;
pub(crate) use passes::Resources;
#[cfg(any(feature = "wgpu30", feature = "wesl", feature = "naga-oil"))]
pub(crate) use text::Text;
#[cfg(feature = "formats")]
pub(crate) use tokens::tokens;
#[cfg(any(feature = "wesl", feature = "naga-oil"))]
pub(crate) use {screen::screen, source::on_large_stack, source_map::SourceMap};

pub(crate) use program::{Options, Program, checks_built_in_kernels};
pub(crate) use reflect::{Access, Variable};
pub(crate) use source::{Source, compiler_thread};
pub(crate) use suspension::{Control, QUANTA, RESUMING, Suspension};
pub use value::Value;
#[cfg(feature = "formats")]
pub(crate) use value::{Number, scalar_name};
pub(crate) use window::{
    COUNTER_STRIDE, COUNTERS, FAULT_RECORDS, MAX_WORKGROUPS, PROOF_WORDS, ROW, Tally, WHOLE, Window,
};
