//! The host's side of `shaders/common/slice.wgsl`: what a dispatch is told, and what it reports.

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result};

/// A dispatch is rows of this many workgroups, which keeps it within 65,535 a dimension.
pub(crate) const ROW: u32 = 1 << 15;
/// In place of a dispatch's first workgroup, says that it has the shape of its whole window.
pub(crate) const WHOLE: u32 = u32::MAX;
/// The most workgroups in a window.
pub(crate) const MAX_WORKGROUPS: u32 = 1 << 30;
/// Workgroups count themselves in this many counters, as they would all queue for a single one.
pub(crate) const COUNTERS: usize = 64;
/// Words from one counter to the next: each has a cache line.
pub(super) const COUNTER_STRIDE: usize = 32;
/// The counters, and the flag for loops cut short.
pub(crate) const PROOF_WORDS: usize = COUNTERS * COUNTER_STRIDE + 1;
/// Scattered order keeps workgroups together in blocks, but has at least 2^this of them if it can.
const MIN_BLOCK_COUNT_BITS: u32 = 16;

/// One dispatch's part of a stage. The shader documents the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Window {
    pub origin: [u32; 3],
    pub first: u32,
    pub extent: [u32; 3],
    pub step_begin: u32,
    pub grid: [u32; 3],
    pub step_end: u32,
    pub count: [u32; 3],
    two: u32,
    blocks: u32,
    block_bits: u32,
    column_bits: u32,
    rows: u32,
}

impl Window {
    /// The whole of `grid`, in plain order.
    pub fn whole(grid: [u32; 3]) -> Self {
        Self { extent: grid, grid, count: [u32::MAX; 3], two: 2, ..Self::default() }
    }

    /// The workgroups of `size` that cover `count` invocations.
    pub fn counted(count: [u32; 3], size: [u32; 3]) -> Result<Self> {
        if let Some(axis) = (0..3).find(|&axis| count[axis].checked_next_multiple_of(size[axis]).is_none()) {
            let (count, limit) = (count[axis], u32::MAX / size[axis] * size[axis]);
            return Err(Error::input(format!("a count of {count} is more than the limit of {limit}")));
        }
        Ok(Self { count, ..Self::whole(std::array::from_fn(|axis| count[axis].div_ceil(size[axis]))) })
    }

    pub fn is_scattered(&self) -> bool {
        self.blocks > 0
    }

    /// The number of workgroups that it covers, or `u32::MAX` for more.
    pub fn workgroups(&self) -> u32 {
        self.extent.iter().fold(1, |product, &side| product.saturating_mul(side))
    }

    /// The same workgroups, in plain order.
    pub fn plain(self) -> Self {
        Self { blocks: 0, ..self }
    }

    /// The same workgroups, in an order of which every stretch is a fair sample.
    pub fn scattered(self) -> Self {
        let workgroups = self.workgroups().max(1);
        let block_bits = workgroups.ilog2().saturating_sub(MIN_BLOCK_COUNT_BITS);
        let blocks = workgroups >> block_bits;
        let column_bits = blocks.ilog2().div_ceil(2);
        Self { blocks, block_bits, column_bits, rows: blocks.div_ceil(1 << column_bits), ..self }
    }
}

/// What the kernels of one slice reported.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// The workgroups that ran to their end.
    pub workgroups: u64,
    pub loops_cut_short: bool,
}

impl Tally {
    pub fn read(proof: &[u32]) -> Self {
        let counters = proof.iter().step_by(COUNTER_STRIDE).take(COUNTERS);
        Self {
            workgroups: counters.map(|&count| u64::from(count)).sum(),
            loops_cut_short: proof[PROOF_WORDS - 1] != 0,
        }
    }
}
