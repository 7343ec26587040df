//! The length of a filter's partitions, and the arrays that follow from it.

use std::ops::Range;

use crate::ops::dsp::fir::GROUP_BYTES;
use crate::util::pieces;

/// The points of one workgroup of a transform.
pub(super) const LEAST_SIZE: usize = 1 << 10;
/// With about this many partitions, their products cost less than the transforms do.
const AIMED_PARTITIONS: usize = 8;
/// A part is no longer than this unless a partition is, as the spectra of one are all kept at once.
const AMPLE_PART: usize = 1 << 17;

#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub channels: usize,
    /// The frames in a partition, and the points in a spectrum. It is a power of 4.
    pub size: usize,
    pub partitions: usize,
    /// From one channel's response to the next, in points: 0 if they share it.
    pub response_stride: usize,
    /// A call is done in parts of this many frames, which are whole partitions.
    pub part: usize,
    /// The spectra that are kept for a channel.
    pub slots: usize,
}

/// Some channels, and the names of their arrays.
pub(super) struct Group {
    pub channels: Range<usize>,
    pub recent: String,
    pub spectra: String,
    pub response: String,
}

impl Shape {
    /// `None` if blocks are too short for it.
    pub fn new(taps: usize, response_channels: usize, channels: usize, block: usize) -> Option<Self> {
        let sizes = std::iter::successors(Some(LEAST_SIZE), |size| size.checked_mul(4));
        let is_needed = |size: usize| size == LEAST_SIZE || taps.div_ceil(size / 4) > AIMED_PARTITIONS;
        let size = sizes.take_while(|&size| size <= block && is_needed(size)).last()?;
        let (partitions, part) = (taps.div_ceil(size), block.min(AMPLE_PART).next_multiple_of(size));
        let response_stride = if response_channels == 1 { 0 } else { partitions * size };
        let slots = (partitions + part / size).next_power_of_two();
        Some(Self { channels, size, partitions, response_stride, part, slots })
    }

    /// The most partitions that so many frames touch.
    pub fn touched_by(self, frames: usize) -> usize {
        (frames - 1).div_ceil(self.size) + 1
    }

    /// The channels of every group but the last.
    pub fn group_len(self) -> usize {
        self.channels.min(GROUP_BYTES / (self.slots * self.size * size_of::<[f32; 2]>()))
    }

    pub fn groups(self) -> impl Iterator<Item = Group> {
        pieces(0..self.channels, self.group_len()).map(move |channels| Group {
            recent: format!("recent from {}", channels.start),
            spectra: format!("spectra from {}", channels.start),
            response: format!("response from {}", if self.response_stride == 0 { 0 } else { channels.start }),
            channels,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn partitions_grow_with_the_response_as_far_as_the_block_allows() {
        let cut = |taps, block| Shape::new(taps, 1, 2, block).map(|shape| (shape.size, shape.partitions));
        assert_eq!(cut(1, usize::MAX), Some((1024, 1)));
        assert_eq!(cut(48_000, usize::MAX), Some((16_384, 3)));
        assert_eq!(cut(480_000, usize::MAX), Some((65_536, 8)));
        assert_eq!(cut(1 << 21, usize::MAX), Some((262_144, 8)));
        assert_eq!(cut(1 << 21, 16_383), Some((4096, 512)));
        assert_eq!(cut(1 << 21, 1023), None);
    }
}
