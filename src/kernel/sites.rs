//! The places in a kernel whose indices are checked, and the error for one that has failed.

use naga::Span;

// From its lowest bit, a fault's code has the kind of access, the number of the site from 1, and the number of the buffer
// from 1 if the length is that buffer's.
pub(super) const SITE_SHIFT: u32 = 2;
pub(super) const BUFFER_SHIFT: u32 = 22;

/// One index in the source.
pub(super) struct Site {
    /// The array with the index, such as `y[id.x]`.
    pub span: Span,
    /// The variable that the array is in, for a module that came without its source.
    pub variable: String,
    pub is_signed: bool,
    pub fixed_length: Option<u32>,
}

impl Site {
    /// The code of a read.
    pub fn code(site: usize, buffer: u32) -> u32 {
        (site as u32 + 1) << SITE_SHIFT | buffer << BUFFER_SHIFT
    }
}
