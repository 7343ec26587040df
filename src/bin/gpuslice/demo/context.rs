//! What the parts of the demo share.

use crate::failure::{Outcome, print};
use crate::session::Session;

pub(super) struct Demo<'a> {
    pub session: &'a Session,
    pub engine: gpuslice::Engine,
    pub quiet: bool,
    /// Whether a loss can be simulated, and the engine would recover.
    pub recovers: bool,
}

impl Demo<'_> {
    pub(super) fn say(&self, line: impl std::fmt::Display) -> Outcome {
        if self.quiet { Ok(()) } else { print(|out| writeln!(out, "{line}")) }
    }
}
