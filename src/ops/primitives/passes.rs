//! The passes that make up a reduction, a scan or a compaction. Only the shape decides them, and so the order of every sum.

use std::ops::Range;

use super::problem::{Each, Function, Spec};

/// The elements that a workgroup scans, and the most that it reduces.
pub(super) const TILE: usize = 8192;
const INVOCATIONS: usize = 256;
/// A workgroup reads at least this many neighbouring columns, if there are as many.
const NEIGHBOURS: usize = 32;
/// The words in a partial result.
pub(super) const PARTIAL: usize = 2;
/// A job's results are its first outputs. The arrays between its passes are numbered from here.
pub(super) const FIRST_INTERMEDIATE: usize = 2;

/// One level of a reduction. It reads a matrix row after row, and writes one with an element for each segment of a line.
#[derive(Clone, Copy, Debug, Hash)]
pub(super) struct Level {
    pub rows: usize,
    pub columns: usize,
    /// Whether the lines are columns.
    pub is_across: bool,
    /// The invocations that share a segment.
    pub lanes: usize,
    pub reads_partials: bool,
    pub is_last: bool,
}

impl Level {
    fn new([lines, len]: [usize; 2], is_across: bool, reads_partials: bool) -> Self {
        let is_across = is_across && lines > 1;
        let most = INVOCATIONS / if is_across { lines.min(NEIGHBOURS).next_power_of_two() } else { 1 };
        let lanes = len.div_ceil(TILE / INVOCATIONS).next_power_of_two().min(most);
        let [rows, columns] = if is_across { [len, lines] } else { [lines, len] };
        let level = Self { rows, columns, is_across, lanes, reads_partials, is_last: false };
        Self { is_last: len <= level.segment(), ..level }
    }

    /// A level that finds one value for each group of a vector, whose size is a power of two from 32 to a tile.
    pub fn of_groups(len: usize, group: usize) -> Self {
        Self {
            rows: 1,
            columns: len,
            is_across: false,
            lanes: group * INVOCATIONS / TILE,
            reads_partials: false,
            is_last: true,
        }
    }

    pub fn segment(self) -> usize {
        self.lanes * (TILE / INVOCATIONS)
    }

    pub fn lines_in_workgroup(self) -> usize {
        INVOCATIONS / self.lanes
    }

    /// The rows and the columns that go into one element of its output.
    pub fn tile(self) -> [usize; 2] {
        if self.is_across { [self.segment(), 1] } else { [1, self.segment()] }
    }

    pub fn output_shape(self) -> [usize; 2] {
        [self.rows.div_ceil(self.tile()[0]), self.columns.div_ceil(self.tile()[1])]
    }

    /// The words in an element of its input, and of its output.
    pub fn element_words(self) -> [usize; 2] {
        [self.reads_partials, !self.is_last].map(|is_partial| if is_partial { PARTIAL } else { 1 })
    }

    /// The rows and the columns that go into a rectangle of its output.
    pub fn inputs_of(self, [rows, columns]: [Range<usize>; 2]) -> [Range<usize>; 2] {
        let scaled =
            |range: Range<usize>, side: usize, end: usize| range.start * side..end.min(range.end * side);
        [scaled(rows, self.tile()[0], self.rows), scaled(columns, self.tile()[1], self.columns)]
    }
}

#[derive(Clone, Copy, Debug)]
pub(super) enum Work {
    /// Writes zeros: the sums of lines without elements.
    Clear,
    Reduce(Level),
    /// Turns the totals of tiles into running totals.
    Carry,
    /// Scans or compacts each tile, from its running total.
    Tiles,
}

/// Each pass may read the job's inputs, and what the pass before it has written.
#[derive(Clone, Copy, Debug)]
pub(super) struct Pass {
    pub work: Work,
    /// The number of its output, and the most words in that.
    pub output: usize,
    pub words: usize,
}

/// A compaction that `needs_count` has running totals even for one tile, so that the host can tell the length of its result.
pub(super) fn passes(spec: Spec, needs_count: bool) -> Vec<Pass> {
    let mut passes = Vec::new();
    let mut add = |work, words, is_last| {
        passes.push(Pass {
            work,
            words,
            output: if is_last { 0 } else { FIRST_INTERMEDIATE + passes.len() },
        });
    };
    let (mut shape, is_across) = (spec.lines(), matches!(spec.each, Some(Each::Column(_))));
    match spec.function {
        function if function.is_sort() || spec.result_len() == 0 => {}
        Function::Scan | Function::Compact => {
            if spec.len > TILE || needs_count {
                let words = PARTIAL * spec.len.div_ceil(TILE);
                add(Work::Reduce(Level { is_last: false, ..Level::new(shape, false, false) }), words, false);
                add(Work::Carry, words, false);
            }
            add(Work::Tiles, spec.len, true);
        }
        _ if spec.len == 0 => add(Work::Clear, shape[0], true),
        _ => {
            for depth in 0.. {
                let level = Level::new(shape, is_across, depth > 0);
                shape[1] = shape[1].div_ceil(level.segment());
                add(Work::Reduce(level), shape[0] * shape[1] * level.element_words()[1], level.is_last);
                if level.is_last {
                    break;
                }
            }
        }
    }
    passes
}
