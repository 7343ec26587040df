//! Brings the parts of one matrix to where a kernel can bind them.

use std::ops::Range;

use super::blocking::{gathered, packed};
use super::operation::{Routes, Source};
use crate::MatrixView;
use crate::data::Layout;
use crate::plan::{BINDING_ALIGNMENT, Plan, Region, Restore, Task};

/// A part of a matrix on the device. The layout counts from the start of the region.
#[derive(Clone, Copy)]
pub(super) struct Bound {
    pub region: Region,
    pub layout: Layout,
    pub is_f16: bool,
}

impl Bound {
    /// The smallest binding of a buffer that holds all of `layout`.
    pub fn within(buffer: Region, layout: Layout, value_bytes: usize) -> Self {
        let start = (layout.offset * value_bytes) as u64 / BINDING_ALIGNMENT * BINDING_ALIGNMENT;
        let end = ((layout.offset + layout.span()).next_multiple_of(4) * value_bytes) as u64;
        Self {
            region: buffer.part(start, end - start),
            layout: Layout { offset: layout.offset - start as usize / value_bytes, ..layout },
            is_f16: value_bytes == 2,
        }
    }

    pub fn of_f32(region: Region, layout: Layout) -> Self {
        Self { region, layout, is_f16: false }
    }
}

/// A buffer for copies of parts, and the part that it holds.
type Slot = Option<(Region, [Range<usize>; 2])>;

pub(super) struct Panels<'a> {
    /// Which of the job's matrices it is.
    matrix: usize,
    view: &'a MatrixView<'a>,
    gather: bool,
    /// The values in the largest copy.
    capacity: usize,
    slots: Vec<Slot>,
}

impl<'a> Panels<'a> {
    /// No part is larger than `largest`. `wanted` of them are kept at once if that takes no more than
    /// `memory` bytes, and otherwise one.
    pub fn new(
        matrix: usize,
        view: &'a MatrixView<'a>,
        gather: bool,
        largest: [usize; 2],
        wanted: usize,
        memory: u64,
    ) -> Self {
        let part = view.layout.block(&(0..largest[0]), &(0..largest[1]));
        let capacity = if gather { gathered(&part).1 } else { packed(&part).1 };
        let slots = if wanted as u128 * capacity as u128 * 4 <= memory.into() { wanted.max(1) } else { 1 };
        Self { matrix, view, gather, capacity, slots: vec![None; slots] }
    }

    /// Part number `index`, copied to the device unless it is there already.
    pub fn get(
        &mut self,
        plan: &mut Plan,
        routes: &mut Routes,
        index: usize,
        ranges: [Range<usize>; 2],
    ) -> Bound {
        let part = self.view.layout.block(&ranges[0], &ranges[1]);
        let resident = self.view.data.on_device().map(|buffer| plan.resident(buffer));
        if let Some(buffer) = resident.filter(|_| !self.gather) {
            return Bound::within(buffer, part, self.view.data.value_bytes());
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
                Some(from) => plan.tasks.extend((0..part.columns).map(|column| {
                    let bytes = part.block(&(0..part.rows), &(0..1)).span() as u64 * 4;
                    let [from, to] = [(from, part), (region, layout)]
                        .map(|(r, l)| r.part(l.at(0, column) as u64 * 4, bytes));
                    Task::Copy { from, to }
                })),
                None => {
                    let lines = if part.is_by_rows() { part } else { part.transposed() };
                    routes.sources.push(Source { matrix: self.matrix, lines });
                    plan.tasks.push(Task::Upload { source: routes.sources.len() - 1, to: region });
                }
            }
        }
        Bound::of_f32(region, layout)
    }
}
