//! A texture as a run of bytes, so that plans move and save it as they do a buffer.
//!
//! Those bytes are the host's, with each row padded to the pitch that wgpu's copies need. Checkpoints store them so.

use std::borrow::Cow;
use std::ops::Range;

use super::descriptor::TextureDescriptor;
use super::format::{Encoding, TextureFormat};
use crate::{Error, Result};

const ROW_ALIGNMENT: u64 = 256;
/// Each image of a texture that is drawn takes a render pass, and a submission can hold only so many.
pub(crate) const MAX_DRAWN_IMAGES: u64 = 256;

/// One mip level. Its rows are rows of blocks, and its images are layers, depth slices or samples.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Level {
    pub number: u32,
    /// Where it starts with padding, and without.
    pub start: u64,
    host_start: u64,
    pub row_bytes: u64,
    pub pitch: u64,
    pub rows: u64,
    pub images: u64,
}

impl Level {
    /// Where the next level starts, with padding and without. A descriptor that has yet to be checked may overflow.
    fn ends(&self) -> [u64; 2] {
        [(self.start, self.pitch), (self.host_start, self.row_bytes)].map(|(start, row)| {
            start.saturating_add(row.saturating_mul(self.rows.saturating_mul(self.images)))
        })
    }

    /// The part of a padded range that is in this level, from the level's start.
    pub fn part_of(&self, range: &Range<u64>) -> Range<u64> {
        let within = |offset: u64| offset.clamp(self.start, self.ends()[0]) - self.start;
        within(range.start)..within(range.end)
    }
}

impl TextureDescriptor {
    pub(crate) fn levels(self) -> impl Iterator<Item = Level> {
        let [block_width, block_height] = self.format.block_dimensions().map(|side| side.max(1));
        (0..self.mip_level_count.min(u32::BITS)).scan(Level::default(), move |level, number| {
            let ([width, height, depth], [start, host_start]) = (self.mip_level_size(number), level.ends());
            let row_bytes = u64::from(width.div_ceil(block_width)) * u64::from(self.format.block_bytes());
            *level = Level {
                number,
                start,
                host_start,
                row_bytes,
                pitch: row_bytes.next_multiple_of(ROW_ALIGNMENT),
                rows: height.div_ceil(block_height).into(),
                images: u64::from(depth) * u64::from(self.sample_count),
            };
            Some(*level)
        })
    }

    /// The size of all its texels on the host.
    pub fn bytes(&self) -> u64 {
        self.levels().last().unwrap_or_default().ends()[1]
    }

    pub(crate) fn padded_bytes(&self) -> u64 {
        self.levels().last().unwrap_or_default().ends()[0]
    }

    /// The images that are filled by drawing, as wgpu copies into no depth or multisampled texture in pieces.
    pub(crate) fn drawn_images(&self) -> u64 {
        let is_drawn = self.format.encoding() == Encoding::Depth || self.sample_count > 1;
        self.levels().filter(|_| is_drawn).fold(0, |sum, level| sum.saturating_add(level.images))
    }

    /// What it counts against the memory limit. One that is drawn has a second texture, which transfers go through.
    pub(crate) fn device_bytes(&self) -> u64 {
        self.padded_bytes().saturating_mul(if self.drawn_images() > 0 { 2 } else { 1 })
    }

    /// The host's bytes that come before a padded offset.
    pub(crate) fn host_offset(&self, offset: u64) -> u64 {
        let before = |level: Level| {
            let own = level.part_of(&(0..offset)).end;
            own / level.pitch * level.row_bytes + (own % level.pitch).min(level.row_bytes)
        };
        self.levels().map(before).sum()
    }

    /// The last place up to one of the host's bytes at which a transfer can be cut.
    pub(crate) fn padded_offset(&self, host_offset: u64) -> u64 {
        let Some(level) = self.levels().take_while(|level| level.host_start <= host_offset).last() else {
            return 0;
        };
        let own = host_offset - level.host_start;
        level.start
            + own / level.row_bytes * level.pitch
            + own % level.row_bytes / ROW_ALIGNMENT * ROW_ALIGNMENT
    }

    /// For each piece of a row in a padded range: where it is from the start of that range, and its bytes on the host.
    fn pieces(self, range: Range<u64>) -> impl Iterator<Item = (usize, Range<usize>)> {
        self.levels().flat_map(move |level| {
            let (part, first) = (level.part_of(&range), range.start);
            crate::util::runs(part.start as usize, (part.end - part.start) as usize, level.pitch as usize)
                .filter_map(move |(row, columns)| {
                    let (end, host_row) = (
                        columns.end.min(level.row_bytes as usize),
                        (level.host_start + row as u64 * level.row_bytes) as usize,
                    );
                    let at = level.start as usize + row * level.pitch as usize + columns.start;
                    (columns.start < end)
                        .then(|| (at - first as usize, host_row + columns.start..host_row + end))
                })
        })
    }

    /// A range of the padded bytes, from all the host's.
    pub(crate) fn pad<'t>(&self, texels: &'t [u8], range: Range<u64>) -> Cow<'t, [u8]> {
        if self.bytes() == self.padded_bytes() {
            return texels[range.start as usize..range.end as usize].into();
        }
        let mut padded = vec![0; (range.end - range.start) as usize];
        self.pieces(range).for_each(|(at, own)| padded[at..][..own.len()].copy_from_slice(&texels[own]));
        padded.into()
    }

    /// The host's bytes among some padded ones, which start at `offset`.
    pub(crate) fn unpad<'p>(&self, offset: u64, padded: &'p [u8]) -> Cow<'p, [u8]> {
        if self.bytes() == self.padded_bytes() {
            return padded.into();
        }
        let pieces = self.pieces(offset..offset + padded.len() as u64);
        pieces.map(|(at, own)| &padded[at..][..own.len()]).collect::<Vec<_>>().concat().into()
    }

    /// Checks that so many `bytes` of a Rust type are its texels. A `u32` may hold several smaller values.
    pub(crate) fn check_texels(&self, bytes: u64, type_name: &str) -> Result<()> {
        let wanted = self.format.value_type();
        let is_packed =
            |given| given == "u32" && self.format.block_bytes() < 4 * self.format.values_per_block();
        match crate::util::scalar_in(type_name) {
            Some(given) if given != wanted && !is_packed(given) => {
                Err(Error::input(format!("the texels of a {self} are {wanted}, and not {given}")))
            }
            _ if bytes != self.bytes() => {
                Err(Error::input(format!("a {self} has {} bytes, and not {bytes}", self.bytes())))
            }
            _ => Ok(()),
        }
    }

    /// Refuses depths that the device would clamp.
    pub(crate) fn check_depths(&self, texels: &[u8]) -> Result<()> {
        let is_float = matches!(self.format, TextureFormat::Depth32Float | TextureFormat::Depth24Plus);
        let mut depths =
            texels.chunks_exact(4).take_while(|_| is_float).map(bytemuck::pod_read_unaligned::<f32>);
        let outside = depths.find(|depth| !(0.0..=1.0).contains(depth));
        outside
            .map_or(Ok(()), |depth| Err(Error::input(format!("a depth is from 0 to 1, but one is {depth}"))))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn texels_come_back_from_their_padded_bytes_however_those_are_cut() {
        let mut rng = fastrand::Rng::with_seed(1);
        for format in [TextureFormat::R8Unorm, TextureFormat::Rgba32Float, TextureFormat::Bc1RgbaUnorm] {
            for _ in 0..30 {
                let texture = TextureDescriptor::d2(format, 4 * rng.u32(1..80), 4 * rng.u32(1..5));
                let texture = texture.layers(rng.u32(1..4)).mip_levels(rng.u32(1..4));
                let texels: Vec<_> = (0..texture.bytes()).map(|_| rng.u8(..)).collect();
                let (mut back, mut start) = (Vec::<u8>::new(), 0);
                while start < texture.padded_bytes() {
                    let end = texture.padded_bytes().min(start + 256 * rng.u64(1..9));
                    assert_eq!(texture.host_offset(start), back.len() as u64);
                    assert_eq!(texture.padded_offset(back.len() as u64), start);
                    back.extend(&*texture.unpad(start, &texture.pad(&texels, start..end)));
                    start = end;
                }
                assert!(back == texels, "{texture}");
            }
        }
    }
}
