//! A matrix cut into tiles of like cost, and the tiles into the shards that a device keeps.
//!
//! Tiles fix the order of summation, so they depend only on the matrix and the kernel. Shards only keep
//! buffers within their limits, and change no bit of the result.

use std::ops::Range;
use std::sync::Arc;

use bytemuck::{Pod, Zeroable, cast_slice};

use super::csr::Csr;
use super::diagonals::Diagonals;
use super::kernels::Variant;
use crate::plan::Cached;
use crate::plan::Staging;
use crate::plan::{BINDING_ALIGNMENT, Region};

/// In place of a partial sum's index.
const WHOLE_ROWS: u32 = u32::MAX;
/// Where a tile's count of rows and its flags start.
const ROWS_SHIFT: u32 = 14;
const TREE_SHIFT: u32 = 28;
const DENSE_SHIFT: u32 = 29;
/// A row longer than this is worth the balanced kernel's tree.
const TREE_ROW: usize = 64;

/// The work of one workgroup. `tile.wgsl` documents the fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct Tile {
    row: u32,
    entry: u32,
    counts: u32,
    partial: u32,
}

impl Tile {
    fn new(rows: Range<usize>, entries: Range<usize>, longest: usize, partial: u32) -> Self {
        let counts = entries.len() | rows.len() << ROWS_SHIFT | usize::from(longest > TREE_ROW) << TREE_SHIFT;
        Self { row: rows.start as u32, entry: entries.start as u32, counts: counts as u32, partial }
    }

    fn count(self, shift: u32) -> usize {
        (self.counts >> shift) as usize % (1 << ROWS_SHIFT)
    }
}

/// A row of several tiles, whose sums `fold.wgsl` adds up.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub(super) struct LongRow {
    pub row: u32,
    pub first_partial: u32,
    pub partials: u32,
}

/// Tiles that share a buffer on a device. It holds `SECTIONS`, each a run of the host's array of that name.
pub(super) struct Shard {
    pub tiles: Range<usize>,
    pub copy: Arc<Cached>,
}

pub(super) const SECTIONS: [&str; 6] = ["tiles", "pointers", "diagonals", "columns", "values", "long_rows"];

pub(crate) struct Tiling {
    pub(super) csr: Arc<Csr>,
    pub(super) variant: Variant,
    pub(super) diagonals: Option<Diagonals>,
    pub(super) tiles: Vec<Tile>,
    pub(super) long_rows: Vec<LongRow>,
    pub(super) shards: Vec<Shard>,
}

impl Tiling {
    pub(super) fn new(csr: Arc<Csr>, variant: Variant, shard_bytes: usize) -> Self {
        let (tiles, long_rows, shards) = Default::default();
        let diagonals = variant.takes_diagonals.then(|| Diagonals::of(&csr)).flatten();
        let mut tiling = Self { csr, variant, diagonals, tiles, long_rows, shards };
        let mut row = 0;
        while row < tiling.csr.shape[0] {
            row = tiling.add_tiles(row);
        }
        let mut start = 0;
        while start < tiling.tiles.len() {
            let tiles = tiling.longest_run(start, |tiles| tiling.bytes(tiles) <= shard_bytes);
            start = tiles.end;
            tiling.shards.push(Shard { tiles, copy: Arc::default() });
        }
        tiling
    }

    /// Adds the tile that starts at `first`, or all those of a long row. Returns the next row.
    fn add_tiles(&mut self, first: usize) -> usize {
        let (csr, size) = (&self.csr, self.variant.tile);
        let start = csr.row(first).start;
        // The balanced kernel loads whole vec4s.
        let limit = |start: usize| start / 4 * 4 + size;
        let ends = &csr.pointers[first + 1..csr.pointers.len().min(first + 1 + size)];
        let fitting = ends.partition_point(|&end| end as usize <= limit(start));
        if fitting > 0 {
            let whole_rounds = fitting / self.variant.round() * self.variant.round();
            let rows = first..first + if whole_rounds > 0 { whole_rounds } else { fitting };
            let longest = rows.clone().map(|row| csr.row(row).len()).max().unwrap_or(0);
            self.tiles.push(Tile::new(
                rows.clone(),
                start..csr.pointers[rows.end] as usize,
                longest,
                WHOLE_ROWS,
            ));
            return rows.end;
        }
        let first_partial = self.long_rows.last().map_or(0, |last| last.first_partial + last.partials);
        let (mut long, mut rest) =
            (LongRow { row: first as u32, first_partial, partials: 0 }, csr.row(first));
        while !rest.is_empty() {
            let part = rest.start..rest.end.min(limit(rest.start));
            let mut tile =
                Tile::new(first..first + 1, part.clone(), part.len(), first_partial + long.partials);
            let is_dense = csr.columns[part.clone()].windows(2).all(|pair| pair[0] + 1 == pair[1]);
            tile.counts |= u32::from(is_dense) << DENSE_SHIFT;
            self.tiles.push(tile);
            (rest.start, long.partials) = (part.end, long.partials + 1);
        }
        self.long_rows.push(long);
        first + 1
    }

    /// The most tiles from `start` that `fit`, and at least one.
    pub fn longest_run(&self, start: usize, fit: impl Fn(&Range<usize>) -> bool) -> Range<usize> {
        let longer = |end: usize, bit: u32| {
            Some(end + (1 << bit)).filter(|&end| end <= self.tiles.len() && fit(&(start..end)))
        };
        start
            ..(0..=self.tiles.len().ilog2()).rev().fold(start + 1, |end, bit| longer(end, bit).unwrap_or(end))
    }

    /// The first tile that has any of `row` or a later one.
    pub fn first_with(&self, row: usize) -> usize {
        self.tiles.partition_point(|tile| tile.row as usize + tile.count(ROWS_SHIFT) <= row)
    }

    /// The rows that some tiles have any of.
    pub fn rows(&self, tiles: &Range<usize>) -> Range<usize> {
        let last = self.tiles[tiles.end - 1];
        self.tiles[tiles.start].row as usize..last.row as usize + last.count(ROWS_SHIFT)
    }

    /// Their entries, from the start of the first vec4.
    pub fn entries(&self, tiles: &Range<usize>) -> Range<usize> {
        let last = self.tiles[tiles.end - 1];
        self.tiles[tiles.start].entry as usize / 4 * 4..last.entry as usize + last.count(0)
    }

    /// The long rows among some rows, by their places in the list.
    pub fn long_among(&self, rows: &Range<usize>) -> Range<usize> {
        let before = |row: usize| self.long_rows.partition_point(|long| (long.row as usize) < row);
        before(rows.start)..before(rows.end)
    }

    /// Each section's contents, and its place in the shard's buffer. None is empty there, and a tile of empty
    /// rows at the end finds a vec4 to load.
    fn sections(&self, tiles: &Range<usize>) -> [(&[u8], Range<usize>); 6] {
        let (rows, entries, mut end) = (self.rows(tiles), self.entries(tiles), 0);
        let contents = [
            cast_slice(&self.tiles[tiles.clone()]),
            cast_slice(&self.csr.pointers[rows.start..=rows.end]),
            self.diagonals.as_ref().map_or(&[][..], |own| cast_slice(&own.table)),
            self.diagonals
                .as_ref()
                .map_or(cast_slice(&self.csr.columns[entries.clone()]), |own| &own.codes[entries.clone()]),
            cast_slice(&self.csr.values[entries]),
            cast_slice(&self.long_rows[self.long_among(&rows)]),
        ];
        contents.map(|bytes: &[u8]| {
            let start = end;
            end = (start + bytes.len() + 1).next_multiple_of(BINDING_ALIGNMENT as usize);
            (bytes, start..end)
        })
    }

    pub fn bytes(&self, tiles: &Range<usize>) -> usize {
        let [.., (_, last)] = self.sections(tiles);
        last.end
    }

    /// The bindings of a shard that is in `buffer`.
    pub fn bindings(&self, shard: usize, buffer: Region) -> [(&'static str, Region); 6] {
        let mut sections = self.sections(&self.shards[shard].tiles);
        // No binding is left for the table, so it leads the codes.
        if self.diagonals.is_some() {
            sections[3].1.start = sections[2].1.start;
        }
        std::array::from_fn(|at| {
            (SECTIONS[at], buffer.part(sections[at].1.start as u64, sections[at].1.len() as u64))
        })
    }

    /// Writes some bytes of a shard's buffer.
    pub fn fill(&self, shard: usize, wanted: Range<usize>, staging: &mut dyn Staging) {
        const ZEROS: &[u8] = &[0; BINDING_ALIGNMENT as usize];
        for (contents, place) in self.sections(&self.shards[shard].tiles) {
            let padding = place.start + contents.len();
            for (bytes, start) in [(contents, place.start), (&ZEROS[..place.end - padding], padding)] {
                let part = wanted.start.max(start)..wanted.end.min(start + bytes.len());
                if !part.is_empty() {
                    staging.write(part.start - wanted.start, &bytes[part.start - start..part.end - start]);
                }
            }
        }
    }
}
