//! Brings pieces of arrays to kernels and back, wherever the arrays are.

use std::ops::Range;

use crate::Data;
use crate::plan::{BINDING_ALIGNMENT, Block, PlanBuilder, Region, ReusedBuffer, Upload};
use crate::util::runs;

/// The words from one place where a binding may start to the next.
pub(super) const ALIGNED_WORDS: usize = BINDING_ALIGNMENT as usize / 4;

#[derive(Clone)]
pub(super) enum Input<'a> {
    Host(Data<'a, u32>),
    /// With any padding.
    Device(Region),
}

#[derive(Clone, Copy)]
pub(super) enum Target {
    /// One of the job's outputs on the host.
    Host(usize),
    Device(Region),
}

/// Words that a kernel can bind.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub region: Region,
    /// Where they start in that, and the words from one of their rows to the next.
    pub start: usize,
    pub pitch: usize,
}

impl Bound {
    pub fn within(buffer: Region, words: Range<usize>) -> Self {
        let (region, start) = buffer.window(4 * words.start..4 * words.end);
        Self { region, start: start / 4, pitch: 0 }
    }

    /// Whether a kernel can load it in `vec4`s.
    pub fn is_wide(self) -> bool {
        (self.start | self.pitch).is_multiple_of(4) && self.region.bytes.is_multiple_of(16)
    }
}

/// The buffers that the primitives of one plan share.
#[derive(Default)]
pub(crate) struct PrimitiveBuffers {
    /// Each of these is for `x`, for `y` or for what the last pass wrote.
    uploads: [ReusedBuffer; 3],
    gathered: [ReusedBuffer; 3],
    pub(super) copies: [ReusedBuffer; 2],
    staged: ReusedBuffer,
    pub(super) intermediates: [ReusedBuffer; 2],
    pub(super) state: ReusedBuffer,
    /// For an output that a kernel has, and does not write.
    pub(super) unused: ReusedBuffer,
    /// A sort's keys and values between its passes, and its counts: before their scan, after it, and for each tile.
    pub(super) sorted: [[ReusedBuffer; 2]; 2],
    pub(super) counts: [ReusedBuffer; 3],
    /// A top-k's best key of each group, its chosen groups, and its candidates with their indices.
    pub(super) selected: [ReusedBuffer; 4],
}

/// Room for so many words, in whole `vec4`s.
pub(super) fn scratch(buffer: &mut ReusedBuffer, plan: &mut PlanBuilder, words: usize) -> Region {
    buffer.scratch(plan, 4 * words.max(1).next_multiple_of(4))
}

impl PrimitiveBuffers {
    /// Some words of an input. Those on the host are uploaded to one of three `slot`s.
    pub(super) fn read<'a>(
        &mut self,
        plan: &mut PlanBuilder<'a>,
        input: &Input<'a>,
        slot: usize,
        words: Range<usize>,
    ) -> Bound {
        match input.clone() {
            Input::Device(buffer) => Bound::within(buffer, words),
            Input::Host(data) => {
                let bytes = 4 * words.len().next_multiple_of(4);
                let source = move |upload: Upload| upload.copy_from(&data.on_host()[words.clone()]);
                Bound { region: self.uploads[slot].upload(plan, bytes, source), start: 0, pitch: 0 }
            }
        }
    }

    /// The same for a rectangle of a matrix whose rows have `pitch` words. One that spans more than `most` is gathered.
    pub(super) fn read_rectangle<'a>(
        &mut self,
        plan: &mut PlanBuilder<'a>,
        (input, slot): (&Input<'a>, usize),
        [rows, columns]: [Range<usize>; 2],
        [pitch, most]: [usize; 2],
    ) -> Bound {
        let (first, width) = (rows.start * pitch + columns.start, columns.len());
        let span = (rows.len() - 1) * pitch + width;
        let is_gathered = if let Input::Host(_) = input { span > rows.len() * width } else { span > most };
        if !is_gathered {
            return Bound {
                pitch: if rows.len() > 1 { pitch } else { 0 },
                ..self.read(plan, input, slot, first..first + span)
            };
        }
        let region = match input.clone() {
            Input::Device(buffer) => {
                let to = scratch(&mut self.gathered[slot], plan, rows.len() * width);
                let row = |buffer: Region, start: usize| buffer.part(4 * start as u64, 4 * width as u64);
                (0..rows.len())
                    .for_each(|at| plan.copy(row(buffer, first + at * pitch), row(to, at * width)));
                to
            }
            Input::Host(data) => self.uploads[slot].upload(plan, 4 * rows.len() * width, move |upload| {
                let piece = |(row, run): (usize, Range<usize>)| {
                    bytemuck::cast_slice(&data.on_host()[first + row * pitch..][run])
                };
                upload.staging.gather(
                    0,
                    &runs(upload.offset / 4, upload.len / 4, width).map(piece).collect::<Vec<_>>(),
                );
            }),
        };
        Bound { region, start: 0, pitch: width }
    }

    /// Where a kernel writes some words of a target. They reach the host through [`Target::finish`].
    pub(super) fn write(&mut self, plan: &mut PlanBuilder, target: Target, words: Range<usize>) -> Bound {
        match target {
            Target::Device(buffer) => Bound::within(buffer, words),
            Target::Host(_) => {
                Bound { region: scratch(&mut self.staged, plan, words.len()), start: 0, pitch: 0 }
            }
        }
    }
}

impl Target {
    /// These words have been written to the start of `written`.
    pub fn finish(self, plan: &mut PlanBuilder, written: Region, words: Range<usize>) {
        if let Self::Host(output) = self {
            plan.read_block(written.part(0, 4 * words.len() as u64), Block::rows(output, words), 4);
        }
    }
}
