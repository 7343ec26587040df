//! A stage's grid as its user gave it, and as windows that the scheduler can sweep.

use crate::kernel::{MAX_WORKGROUPS, Window};
use crate::{Error, Result, Value};

/// The most workgroups in a stage. They are split into windows of `MAX_WORKGROUPS`.
const MAX_TOTAL: u128 = 1 << 44;
/// The most turns of a loop nest that are packed into one axis.
const MAX_AXIS: usize = 1 << 31;
/// The most bands that final rows are delivered in.
const MAX_BANDS: u32 = 16;

#[derive(Clone, Debug)]
pub(super) enum Grid {
    Workgroups(Vec<usize>),
    Count(Vec<usize>),
    Loops(Vec<usize>),
    From { buffer: String, invocations: bool },
}

/// A grid of known size.
pub(super) struct Shape {
    pub window: Window,
    /// The axis of the outermost dimension, and its length in the grid's own unit.
    pub outer: (usize, usize),
    /// What a workgroup and an index of the outermost dimension each measure along that axis.
    units: (usize, usize),
    /// The fields of a loop nest's uniform.
    pub nest: Option<Value>,
}

impl Grid {
    /// The buffer that it comes from.
    pub fn source(&self) -> Option<&str> {
        if let Self::From { buffer, .. } = self { Some(buffer) } else { None }
    }

    pub fn counts_invocations(&self) -> bool {
        !matches!(self, Self::Workgroups(_) | Self::From { invocations: false, .. })
    }

    /// `size` is the workgroup's. A grid that comes from a buffer stands as one workgroup.
    pub fn shape(&self, size: [u32; 3]) -> Result<Shape> {
        let (what, sides, most) = match self {
            Self::Workgroups(sides) => ("a grid", &sides[..], 3),
            Self::Count(sides) => ("a count", &sides[..], 3),
            Self::Loops(sides) => ("a loop nest", &sides[..], 4),
            Self::From { .. } => ("", &[1][..], 1),
        };
        if !(1..=most).contains(&sides.len()) {
            return Err(Error::input(format!(
                "{what} has 1 to {most} dimensions, but {} were given",
                sides.len()
            )));
        }
        if let Some(side) = sides.iter().find(|&&side| side > u32::MAX as usize) {
            return Err(Error::input(format!("a side of {what} is {side}, and the limit is {}", u32::MAX)));
        }
        let last = sides.len() - 1;
        let padded = std::array::from_fn(|axis| sides.get(axis).map_or(1, |&side| side as u32));
        let shape = match self {
            Self::Loops(_) => nest(sides, size)?,
            Self::Count(_) => Shape {
                window: Window::counted(padded, size)?,
                outer: (last, sides[last]),
                units: (size[last] as usize, 1),
                nest: None,
            },
            _ => {
                Shape { window: Window::whole(padded), outer: (last, sides[last]), units: (1, 1), nest: None }
            }
        };
        let total: u128 = shape.window.grid.iter().map(|&side| u128::from(side)).product();
        if total > MAX_TOTAL {
            return Err(Error::input(format!(
                "the grid has {total} workgroups, and the limit is {MAX_TOTAL}"
            )));
        }
        Ok(shape)
    }
}

/// Packs loops into axes, the innermost first, so that short loops leave no invocation idle.
fn nest(loops: &[usize], size: [u32; 3]) -> Result<Shape> {
    let (mut count, mut axes, mut strides, mut lengths, mut axis) = ([1; 4], [0; 4], [1; 4], [1_usize; 3], 0);
    for (at, &turns) in loops.iter().enumerate().rev() {
        if lengths[axis] > 1 && lengths[axis].saturating_mul(turns) > MAX_AXIS {
            axis += 1;
        }
        let length = lengths
            .get_mut(axis)
            .ok_or_else(|| Error::input(format!("loops of {loops:?} have too many iterations")))?;
        (count[at], axes[at], strides[at]) = (turns, axis, (*length).max(1));
        *length *= turns;
    }
    Ok(Shape {
        window: Window::counted(lengths.map(|length| length as u32), size)?,
        outer: (axes[0], loops[0]),
        units: (size[axes[0]] as usize, strides[0]),
        nest: Some([count, axes, strides].into()),
    })
}

impl Shape {
    /// Bands across the outermost dimension that each fill the device, with the indices finished after each.
    pub fn bands(&self, fill: u32) -> Vec<(Window, usize)> {
        let (axis, length) = self.outer;
        let count = (self.window.workgroups() / fill).clamp(1, MAX_BANDS);
        let band = |window: Window| {
            let end = (window.origin[axis] + window.extent[axis]) as usize;
            (window, (end * self.units.0 / self.units.1).min(length))
        };
        split(self.window, axis, self.window.extent[axis].div_ceil(count)).map(band).collect()
    }
}

fn split(window: Window, axis: usize, most: u32) -> impl Iterator<Item = Window> {
    (0..window.extent[axis]).step_by(most.max(1) as usize).map(move |start| {
        let mut part = window;
        part.origin[axis] += start;
        part.extent[axis] = most.min(window.extent[axis] - start);
        part
    })
}

/// A window in pieces that are small enough for a stage, in plain order.
pub(super) fn pieces(window: Window) -> Vec<Window> {
    match window.workgroups() {
        0 => Vec::new(),
        1..=MAX_WORKGROUPS => vec![window],
        _ => {
            let axis = window.extent.iter().rposition(|&side| side > 1).unwrap_or(0);
            split(window, axis, window.extent[axis].div_ceil(2)).flat_map(pieces).collect()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_grid_of_over_four_billion_workgroups_is_tiled_by_its_pieces() {
        let window = Grid::Workgroups(vec![3_000_000_001, 3, 5]).shape([1; 3]).unwrap().window;
        let pieces = pieces(window);
        assert_eq!(pieces.iter().map(|piece| u64::from(piece.workgroups())).sum::<u64>(), 45_000_000_015);
        let apart =
            |a: &Window, b: &Window| (0..3).any(|axis| a.origin[axis] + a.extent[axis] <= b.origin[axis]);
        for (at, piece) in pieces.iter().enumerate() {
            assert!(piece.grid == window.grid && piece.workgroups() <= MAX_WORKGROUPS);
            assert!(pieces[..at].iter().all(|earlier| apart(earlier, piece)));
        }
    }

    #[test]
    fn loops_that_overflow_an_axis_go_on_in_the_next() {
        let shape = Grid::Loops(vec![7, 1_000_000, 1_000_000, 3]).shape([64, 1, 1]).unwrap();
        assert_eq!(shape.window.count, [3_000_000, 7_000_000, 1]);
        assert_eq!(
            shape.nest,
            Some([[7, 1_000_000, 1_000_000, 3], [1, 1, 0, 0], [1_000_000, 1, 3, 1]].into())
        );
    }
}
