//! Where the finished blocks of a job go.

use std::marker::PhantomData;
use std::ops::Range;

use crate::plan::{Block, Strided};
use crate::util::place;
use crate::{Error, Result};

/// How a checkpoint holds an output's finished blocks.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum SavedAs {
    /// Each as its output's number, its first and end row, and its bytes.
    Rows,
    /// Each as its first and end row, its first and end column, and its bytes.
    Rectangles,
    /// Not at all, as they come from buffers that change in place. The operation saves snapshots of those. Another
    /// device would start again and could give other values, so the job does not move once a block is finished.
    Snapshots,
}

pub(crate) trait Output {
    /// What the caller gets at the end, and what it gets for each finished block.
    type Whole;
    type Part;
    const SAVED_AS: SavedAs = SavedAs::Rows;
    /// `None` if its elements differ in size.
    const ELEMENT_BYTES: Option<usize> = Some(size_of::<f32>());
    const IS_A_FILE: bool = false;

    fn write(&mut self, _block: &Block, _values: Strided) -> Result<()> {
        Err(Error::internal("the output takes no blocks"))
    }

    /// A finished block's values row after row, for a checkpoint.
    fn read(&mut self, _block: &Block) -> Result<Vec<u8>> {
        Err(Error::internal("the output cannot be saved"))
    }

    /// False for an output that only serves the job itself, or that comes in the parts of another.
    fn has_parts(&self, _output: usize) -> bool {
        true
    }

    fn part(&mut self, _block: Block) -> Result<Option<Self::Part>> {
        Ok(None)
    }

    /// What it holds now, if it is the caller's memory, which an operation may update in place.
    fn contents(&self) -> &[f32] {
        &[]
    }

    /// The job has succeeded, unless this fails.
    fn complete(&mut self) -> Result<()> {
        Ok(())
    }

    /// It is called at most once, after `complete`.
    fn take(&mut self) -> Self::Whole;
}

/// For a job whose results stay on the device. Its handle has parts of type `P`, but none ever comes.
pub(crate) struct NoOutput<P = ()>(PhantomData<fn() -> P>);

impl<P> Default for NoOutput<P> {
    fn default() -> Self {
        Self(PhantomData)
    }
}

impl<P> Output for NoOutput<P> {
    type Whole = ();
    type Part = P;

    fn take(&mut self) {}
}

/// A partial result: a finished range of a vector.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct VectorPart<T = f32> {
    /// Its rows in the result.
    pub rows: Range<usize>,
    /// Its values.
    pub values: Vec<T>,
}

impl Output for Vec<f32> {
    type Whole = Self;
    type Part = VectorPart;

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        Output::write(&mut &mut self[..], block, values)
    }

    fn read(&mut self, block: &Block) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(&self[block.rows.clone()]).to_vec())
    }

    fn part(&mut self, Block { rows, .. }: Block) -> Result<Option<VectorPart>> {
        Ok(Some(VectorPart { values: self[rows.clone()].to_vec(), rows }))
    }

    fn take(&mut self) -> Self {
        std::mem::take(self)
    }
}

impl Output for &mut [f32] {
    type Whole = ();
    type Part = ();

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        place(bytemuck::cast_slice_mut(&mut self[block.rows.clone()]), 0, values.bytes);
        Ok(())
    }

    fn contents(&self) -> &[f32] {
        self
    }

    fn take(&mut self) {}
}
