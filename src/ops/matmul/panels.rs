//! Brings the parts of one matrix to where a kernel can bind them.

use std::ops::Range;

use super::blocking::{gathered, packed};
use super::operand::DeviceOperand;
use crate::MatrixView;
use crate::data::{Layout, Values};
use crate::plan::{PlanBuilder, Region, Restore, Upload};
use crate::util::runs;

/// Short lines are gathered up to this many values before they are written to staging memory.
const BATCH: usize = 8 << 10;
const LONG_LINE: usize = 256;

/// A buffer for copies of parts, and the part that it holds.
type Slot = Option<(Region, [Range<usize>; 2])>;

pub(super) struct Panels<'a> {
    view: MatrixView<'a>,
    gather: bool,
    /// The values in the largest copy.
    capacity: usize,
    slots: Vec<Slot>,
}

impl<'a> Panels<'a> {
    /// No part is larger than `largest`. `wanted` of them are kept at once if that takes no more than
    /// `memory` bytes, and otherwise one.
    pub fn new(view: &MatrixView<'a>, gather: bool, largest: [usize; 2], wanted: usize, memory: u64) -> Self {
        let part = view.layout.block(&(0..largest[0]), &(0..largest[1]));
        let capacity = if gather { gathered(&part).1 } else { packed(&part).1 };
        let slots = if wanted as u128 * capacity as u128 * 4 <= memory.into() { wanted.max(1) } else { 1 };
        Self { view: view.clone(), gather, capacity, slots: vec![None; slots] }
    }

    /// Part number `index`, copied to the device unless it is there already.
    pub fn get(
        &mut self,
        plan: &mut PlanBuilder<'a>,
        index: usize,
        ranges: [Range<usize>; 2],
    ) -> DeviceOperand {
        let part = self.view.layout.block(&ranges[0], &ranges[1]);
        let resident = self.view.data.on_device().map(|buffer| plan.resident(buffer));
        if let Some(buffer) = resident.filter(|_| !self.gather) {
            return DeviceOperand::within(buffer, part, self.view.data.value_bytes());
        }
        let count = self.slots.len();
        let slot = &mut self.slots[index % count];
        let bytes = self.capacity as u64 * 4;
        let buffer = match slot {
            Some((buffer, _)) => *buffer,
            // Gathering leaves gaps, and reads a buffer that earlier stages of a chain may have written.
            None if self.gather => plan.zeros(bytes, Restore::Recompute),
            None => plan.buffer(bytes, Restore::Source),
        };
        let (layout, len) = if self.gather { gathered(&part) } else { packed(&part) };
        let region = buffer.part(0, len as u64 * 4);
        if slot.replace((buffer, ranges.clone())).is_none_or(|(_, held)| held != ranges || self.gather) {
            match resident {
                Some(from) => (0..part.columns).for_each(|column| {
                    let bytes = part.block(&(0..part.rows), &(0..1)).span() as u64 * 4;
                    let [from, to] = [(from, part), (region, layout)]
                        .map(|(r, l)| r.part(l.at(0, column) as u64 * 4, bytes));
                    plan.copy(from, to);
                }),
                None => {
                    let lines = if part.is_by_rows() { part } else { part.transposed() };
                    let values = self.view.data.clone();
                    plan.upload(region, move |upload| pack_lines(&values, lines, upload));
                }
            }
        }
        DeviceOperand::of_f32(region, layout)
    }
}

/// Uploads the rows of `lines` as f32, each padded with zeros to a multiple of 4.
fn pack_lines(data: &Values, lines: Layout, Upload { offset, len, staging, output }: Upload) {
    let data = if data.len() == 0 { &Values::F32(output.into()) } else { data };
    let runs = runs(offset / 4, len / 4, lines.columns.next_multiple_of(4));
    let runs = runs.map(|(line, run)| {
        (lines.at(line, run.start), run.end.min(lines.columns).saturating_sub(run.start), run.len())
    });
    if lines.column_stride == 1
        && lines.columns >= LONG_LINE
        && data.run(lines.offset..lines.offset + lines.columns).is_some()
    {
        let pieces = runs.flat_map(|(first, real, len)| {
            [data.run(first..first + real).unwrap_or_default(), &[0.0; 3][..len - real]]
        });
        return staging.gather(0, &pieces.map(bytemuck::cast_slice).collect::<Vec<_>>());
    }
    let mut written = 0;
    let mut write = |values: &[f32]| {
        staging.write(written, bytemuck::cast_slice(values));
        written += size_of_val(values);
    };
    let mut batch = Vec::new();
    for (first, real, len) in runs {
        data.append_to(&mut batch, first, lines.column_stride, real);
        batch.resize(batch.len() + len - real, 0.0);
        if batch.len() >= BATCH {
            write(&batch);
            batch.clear();
        }
    }
    write(&batch);
}
