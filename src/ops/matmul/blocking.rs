//! How a multiply is cut up: the result into blocks, and K into segments and panels.
//!
//! Segments fix the order of summation, so they depend only on the shape and the device. Blocks and panels
//! only keep buffers within their limits, and change no bit of the result.
//!
//! Each segment is summed into a matrix of partial sums, called a plane. A last pass, the fold, adds the planes and applies
//! alpha and beta.

use super::kernels::{Choice, Variant};
use super::problem::Problem;
use crate::data::Layout;
use crate::plan::BINDING_ALIGNMENT;
use crate::util::even;
use crate::{DeviceInfo, DeviceKind, MatrixView};

/// The most steps that are added to one plane.
const MAX_SEGMENT_STEPS: usize = 64;
/// A block is whole rows of the result, unless they are more tiles wide than this.
const WIDEST_BLOCK_TILES: usize = 128;
/// A shorter K than this is made up for with larger blocks.
const AMPLE_K: usize = 1024;
/// No one buffer takes more than this part of the job's memory.
const BUFFERS_IN_MEMORY: u64 = 8;
/// More would gain nothing, and take long to allocate.
const MAX_PACKED_BYTES: usize = 256 << 20;

#[derive(Clone, Debug)]
pub(super) struct Blocking {
    pub variant: Variant,
    /// The length of K that is summed in one plane: a power of two, and whole steps.
    pub segment: usize,
    pub segments: usize,
    /// Whether the kernel that multiplies can write the result itself, with no fold.
    pub direct: bool,
    /// The rows and columns of a block.
    pub block: [usize; 2],
    /// The length of K in one stage: all of it, or a power of two that is whole steps.
    pub panel: usize,
    /// Whether A and B are on the device with one step of K wider than a binding, and must be copied closer.
    pub gather: [bool; 2],
}

/// A dimension to halve, or an operand to gather.
enum Shrink {
    Block(usize),
    Panel,
    Gather(usize),
}

impl Blocking {
    /// `memory` is the most bytes for the job's own buffers.
    pub fn new(
        problem: &Problem,
        Choice { default, variant }: Choice,
        device: &DeviceInfo,
        memory: u64,
    ) -> Self {
        let [m, n, k] = problem.shape();
        let (tile, saturating) = (default.tile(), device.saturating_workgroups() as usize);
        let tiles = [m.div_ceil(tile[0]), n.div_ceil(tile[1])];

        // Where the tiles cannot fill the device, shorter segments of K run side by side.
        // Folding them has a cost, so very short ones must fill an even emptier device.
        let steps_to_fill = |workgroups: usize| {
            let side_by_side = (workgroups / (tiles[0] * tiles[1])).max(1);
            k.div_ceil(variant.step()).div_ceil(side_by_side).next_power_of_two()
        };
        let segment_steps =
            steps_to_fill(saturating / 4).max(2).min(steps_to_fill(saturating).max(8)).min(MAX_SEGMENT_STEPS);
        let segment = segment_steps * variant.step();
        let segments = k.div_ceil(segment);

        let takes_vec4s = |out: &MatrixView| {
            let Layout { offset, row_stride, column_stride, columns, .. } = out.layout;
            column_stride == 1 && (offset | row_stride | columns).is_multiple_of(4)
        };
        let direct = segments == 1 && problem.beta == 0.0 && problem.out.as_ref().is_none_or(takes_vec4s);

        // Blocks that just fill the device deliver steadily. A result that stays there has no need of that.
        // A software device's tiles are small, and a block should be worth several slices.
        let least = if device.kind == DeviceKind::Software { 6 * saturating } else { saturating };
        let least = least * (AMPLE_K / k.max(1)).clamp(1, 4);
        let target = match problem.out {
            Some(_) if direct => usize::MAX,
            Some(_) => 4 * least,
            None => least,
        };
        let across = even(tiles[1], WIDEST_BLOCK_TILES.max(target / tiles[0]));
        let down = even(tiles[0], target.div_ceil(across));
        let block = [(down * tile[0]).min(m), (across * tile[1]).min(n)];

        let mut blocking = Self { variant, segment, segments, direct, block, panel: k, gather: [false; 2] };
        // A binding may start up to one alignment early, and is padded at its end.
        let max_binding_floats = (device.limits.binding_bytes - 2 * BINDING_ALIGNMENT) as usize / 4;
        let max_scratch_floats =
            max_binding_floats.min((memory / BUFFERS_IN_MEMORY / 4) as usize).max(4 * variant.step());
        while let Some(next_shrink) = blocking.next_shrink(problem, max_binding_floats, max_scratch_floats) {
            match next_shrink {
                Shrink::Block(side) => blocking.block[side] = halve(blocking.block[side], tile[side]),
                Shrink::Panel => blocking.panel = blocking.panel.next_power_of_two() / 2,
                Shrink::Gather(side) => blocking.gather[side] = true,
            }
        }
        blocking
    }

    /// The planes that one panel adds to.
    pub fn planes(&self) -> usize {
        self.panel.div_ceil(self.segment).max(1)
    }

    /// What to do about the first thing that is too large: a view that spans more than `max_binding_floats` values,
    /// or a buffer of the job's own with more than `max_scratch_floats`.
    fn next_shrink(
        &self,
        problem: &Problem,
        max_binding_floats: usize,
        max_scratch_floats: usize,
    ) -> Option<Shrink> {
        let [rows, columns] = self.block;
        let can_cut_k = self.panel > self.variant.step();
        for (side, operand) in problem.operands.iter().enumerate() {
            let (lines, layout) = (self.block[side], operand.layout);
            let panel = layout.block(&(0..lines), &(0..self.panel));
            if operand.data.on_device().is_some() && !self.gather[side] {
                if panel.span() > max_binding_floats * (4 / operand.data.value_bytes()) {
                    return Some(match (longer_side(&panel), can_cut_k) {
                        (0, _) => Shrink::Block(side),
                        (_, true) => Shrink::Panel,
                        (_, false) => Shrink::Gather(side),
                    });
                }
            } else if if self.gather[side] { gathered(&panel).1 } else { packed(&panel).1 }
                > max_scratch_floats
            {
                let cut_k = can_cut_k && self.panel >= lines;
                return Some(if cut_k { Shrink::Panel } else { Shrink::Block(side) });
            }
        }
        if let Variant::Cooperative(kernel) = self.variant {
            let side = usize::from(columns > rows);
            if kernel.packed_bytes(self.block[side], self.panel)
                > (4 * max_scratch_floats).min(MAX_PACKED_BYTES)
            {
                let cut_k = can_cut_k && self.panel >= self.block[side] / 2;
                return Some(if cut_k { Shrink::Panel } else { Shrink::Block(side) });
            }
        }
        for view in problem.c.iter().chain(&problem.out).filter(|view| view.data.on_device().is_some()) {
            let block = view.layout.block(&(0..rows), &(0..columns));
            if block.span() > max_binding_floats {
                return Some(Shrink::Block(longer_side(&block)));
            }
        }
        // The carry takes two planes, and a block of C from the host is padded either way.
        let plane = rows.next_multiple_of(4) * columns.next_multiple_of(4);
        let planes = if self.direct { usize::from(problem.out.is_none()) } else { self.planes().max(2) };
        (planes * plane > max_scratch_floats).then(|| match planes {
            3.. => Shrink::Panel,
            _ => Shrink::Block(usize::from(columns > 4 * rows || rows <= 4)),
        })
    }
}

/// The layout and the size of a copy from the host: its lines run the way that they do there, padded to 4.
pub(super) fn packed(layout: &Layout) -> (Layout, usize) {
    let by_rows = layout.is_by_rows();
    let lines = if by_rows { *layout } else { layout.transposed() };
    let pitch = lines.columns.next_multiple_of(4);
    let copy = Layout { offset: 0, row_stride: pitch, column_stride: 1, ..lines };
    (if by_rows { copy } else { copy.transposed() }, lines.rows * pitch)
}

/// The layout and the size of a copy within the device that leaves out the gaps between columns.
pub(super) fn gathered(layout: &Layout) -> (Layout, usize) {
    let pitch = layout.block(&(0..layout.rows), &(0..1)).span().next_multiple_of(4);
    (Layout { offset: 0, column_stride: pitch, ..*layout }, pitch * layout.columns)
}

/// 0 if the rows reach further through memory than the columns, and otherwise 1.
fn longer_side(layout: &Layout) -> usize {
    usize::from((layout.rows - 1) * layout.row_stride < (layout.columns - 1) * layout.column_stride)
}

fn halve(length: usize, tile: usize) -> usize {
    if length > tile { length.div_ceil(2).next_multiple_of(tile) } else { length.next_power_of_two() / 2 }
}
