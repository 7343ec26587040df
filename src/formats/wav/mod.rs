//! WAV files, a block at a time. Samples are `f32`s, interleaved, with integers scaled to -1 to 1.
//!
//! The chunks are walked here, as hound loses its place after one of odd length, which recorders often write, and
//! reads neither RF64 nor a recording whose length was never filled in.

mod read;
mod write;

pub use read::WavReader;
pub use write::{WavWriter, wav_header};

/// The tags of a header's encodings.
const INTEGERS: u16 = 1;
const FLOATS: u16 = 3;
