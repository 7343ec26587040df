//! The results of a primitive on the host, and the arrays between its passes.

use std::ops::Range;

use super::passes::FIRST_INTERMEDIATE;
use crate::Result;
use crate::job::Output;
use crate::plan::{Block, Strided};
use crate::util::{place, zeroed};

/// Gives words the caller's types: all of a job's results, and some rows of them.
pub(crate) struct Typed<R, P> {
    pub whole: fn(Vec<Vec<u32>>) -> R,
    pub part: fn(Range<usize>, Vec<Vec<u32>>) -> P,
}

impl<R, P> Clone for Typed<R, P> {
    fn clone(&self) -> Self {
        Self { whole: self.whole, part: self.part }
    }
}

pub(super) struct Words<R, P> {
    /// By the numbers of the outputs.
    pub arrays: Vec<Vec<u32>>,
    results: usize,
    typed: Typed<R, P>,
}

impl<R, P> Words<R, P> {
    pub fn new(outputs: &[Block], typed: Typed<R, P>) -> Result<Self> {
        let mut arrays = vec![Vec::new(); outputs.last().map_or(0, |last| last.output + 1)];
        for Block { output, rows, .. } in outputs {
            arrays[*output] = zeroed(rows.len())?;
        }
        Ok(Self {
            arrays,
            results: outputs.iter().filter(|own| own.output < FIRST_INTERMEDIATE).count(),
            typed,
        })
    }
}

impl<R, P> Output for Words<R, P> {
    type Whole = R;
    type Part = P;

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        place(bytemuck::cast_slice_mut(&mut self.arrays[block.output][block.rows.clone()]), 0, values.bytes);
        Ok(())
    }

    fn read(&mut self, block: &Block) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self.arrays[block.output][block.rows.clone()]).to_vec())
    }

    /// The rows of a sort's values are finished after those of its keys, and a part has both.
    fn has_parts(&self, output: usize) -> bool {
        output + 1 == self.results
    }

    fn part(&mut self, Block { rows, .. }: Block) -> Result<Option<P>> {
        let values = self.arrays[..self.results].iter().map(|array| array[rows.clone()].to_vec()).collect();
        Ok(Some((self.typed.part)(rows, values)))
    }

    fn take(&mut self) -> R {
        let mut arrays = std::mem::take(&mut self.arrays);
        arrays.truncate(self.results);
        arrays.iter_mut().for_each(Vec::shrink_to_fit);
        (self.typed.whole)(arrays)
    }
}
