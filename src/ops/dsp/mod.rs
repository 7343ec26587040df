//! The built-in procedures: audio filters. Each has the input `input` and the output `output`, with one
//! `f32` for each channel in a frame.

mod biquads;
mod block_fir;
mod fft;
mod fir;

pub(in crate::ops) use biquads::added_array;
#[cfg(feature = "server")]
pub(crate) use block_fir::most_fir_bytes;

use crate::{Error, Procedure, Result};

/// As many as a WAV file can have.
const MAX_CHANNELS: usize = u16::MAX as usize;

fn filter(id: &str, channels: usize) -> Result<Procedure> {
    if !(1..=MAX_CHANNELS).contains(&channels) {
        return Err(Error::input(format!("a filter has 1 to {MAX_CHANNELS} channels, not {channels}")));
    }
    Ok(Procedure::new(id).input::<f32>("input", channels).output::<f32>("output", channels))
}
