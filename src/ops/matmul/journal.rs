//! A multiply's checkpoint: the finished blocks of its result. A record holds any number of them, each as
//! its first and end row, its first and end column, and its values.

use std::collections::VecDeque;
use std::io;

use super::destination::{Destination, Rect, Rects, area};
use super::problem::Problem;
use crate::checkpoint::{Fields, Fingerprint, Store, input_on_device};
use crate::{Checkpoint, Result};

pub(super) struct Journal {
    store: Store,
    unsaved: VecDeque<Rect>,
}

fn fingerprint(problem: &Problem) -> u128 {
    let mut print = Fingerprint::default();
    print.bytes(if problem.precision == super::Precision::F16 { "matmul f16" } else { "matmul" });
    print.numbers([problem.alpha.to_bits().into(), problem.beta.to_bits().into()]);
    let [a, b] = &problem.operands;
    for view in if problem.flipped { [b, a] } else { [a, b] }.into_iter().chain(&problem.c) {
        let layout = view.layout;
        print.numbers(
            [layout.rows, layout.columns, layout.row_stride, layout.column_stride].map(|size| size as u64),
        );
        print.bytes(view.data.bytes(layout.offset..layout.offset + layout.span()));
    }
    print.finish()
}

impl Journal {
    /// Puts the blocks that were saved into `destination`, and adds them to `finished`.
    pub fn open(
        checkpoint: Checkpoint,
        problem: &Problem,
        destination: &mut impl Destination,
        finished: &mut Rects,
    ) -> Result<Self> {
        if problem.operands.iter().chain(&problem.c).any(|view| view.data.on_device().is_some()) {
            return Err(input_on_device());
        }
        let shape = problem.result_shape();
        let load = |mut fields: Fields| {
            while !fields.is_empty() {
                let Some((rect, bytes)) = block(&mut fields, shape) else { return Ok(None) };
                let window = destination.window(&rect);
                for (at, value) in bytes.as_chunks().0.iter().enumerate() {
                    window.values[window.layout.at(at / rect[1].len(), at % rect[1].len())] =
                        f32::from_le_bytes(*value);
                }
                destination.commit(&rect)?;
                finished.add(rect);
            }
            Ok(Some(()))
        };
        Ok(Self { store: Store::open(checkpoint, || fingerprint(problem), load)?, unsaved: VecDeque::new() })
    }

    /// Notes a finished block, and saves as many as there is time for.
    pub fn add(&mut self, rect: Rect, problem: &Problem, destination: &mut impl Destination) -> Result<()> {
        self.unsaved.push_back(rect);
        self.save(false, problem, destination)
    }

    pub fn end(&mut self, well: bool, problem: &Problem, destination: &mut impl Destination) -> Result<()> {
        let saved = if well { Ok(()) } else { self.save(true, problem, destination) };
        self.store.close(well);
        saved
    }

    fn save(
        &mut self,
        has_stopped: bool,
        problem: &Problem,
        destination: &mut impl Destination,
    ) -> Result<()> {
        let bytes = |rect: &Rect| 4 * area(rect) as u64;
        self.store.save_parts(
            (&mut self.unsaved, bytes),
            (has_stopped, &mut false),
            || fingerprint(problem),
            |record, rect| {
                record.numbers(rect.iter().flat_map(|side| [side.start as u64, side.end as u64]))?;
                record.bytes(bytemuck::cast_slice(&destination.read(&rect).map_err(io::Error::other)?))
            },
        )
    }
}

fn block<'a>(fields: &mut Fields<'a>, [rows, columns]: [usize; 2]) -> Option<(Rect, &'a [u8])> {
    let [top, bottom, start, end] = fields.numbers()?.map(|number| number as usize);
    let (rect, bytes) = ([top..bottom, start..end], fields.bytes()?);
    (top < bottom && bottom <= rows && start < end && end <= columns && bytes.len() == 4 * area(&rect))
        .then_some((rect, bytes))
}
