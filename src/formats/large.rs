//! Matrices in .npy files that are never held in memory whole.

use std::io::{self, Read, Seek, SeekFrom, Write};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use memmap2::Mmap;

use super::draft::Draft;
use super::output::unwritable;
use super::{Format, Stamp, matrix_shape, npy, read_matrix, unreadable, with_file};
use crate::data::{Data, Place};
use crate::job::{Output, SavedAs};
use crate::ops::matmul::copy_block;
use crate::plan::{Block, Strided};
use crate::{ErrorKind, Job, Matmul, Matrix, MatrixPart, MatrixView, Result};

/// A smaller file is read, which is as fast and keeps no hold on it.
const LEAST_MAPPED_BYTES: u64 = 1 << 20;

pub(super) struct Mapped {
    pub map: Mmap,
    pub stamp: Stamp,
    values: Range<usize>,
    shape: [usize; 2],
    by_rows: bool,
}

impl AsRef<[f32]> for Mapped {
    fn as_ref(&self) -> &[f32] {
        bytemuck::cast_slice(&self.map[self.values.clone()])
    }
}

impl Mapped {
    /// `None` unless it is a large .npy file of `f32`.
    ///
    /// # Safety
    ///
    /// The values change with the file, and reading past the end of one that has shrunk raises SIGBUS.
    #[allow(unsafe_code)]
    pub unsafe fn new(path: &Path) -> Result<Option<Self>> {
        if Format::of(path) != Ok(Format::Npy)
            || !path.metadata().is_ok_and(|file| file.len() >= LEAST_MAPPED_BYTES)
        {
            return Ok(None);
        }
        with_file(path, |mut file, size| {
            let located = npy::locate_f32(&mut file, size)?.filter(|(.., values)| !values.is_empty());
            let Some((shape, by_rows, values)) = located else { return Ok(None) };
            let (shape, stamp) = (matrix_shape(&shape)?, Stamp::new(file.get_ref(), path)?);
            // SAFETY: that is the caller's to see to.
            let map = unsafe { Mmap::map(file.get_ref()) }.map_err(unreadable)?;
            Ok(Some(Self { map, stamp, values, shape, by_rows }))
        })
    }

    pub fn view(self: Arc<Self>) -> Result<MatrixView<'static>> {
        let [rows, columns] = self.shape;
        let strides = if self.by_rows { [columns, 1] } else { [1, rows] };
        MatrixView::strided(Data(Place::Shared(self)), rows, columns, strides)
    }
}

/// Like [`read_matrix`], but maps a large .npy file of `f32` into memory instead of copying it.
///
/// # Safety
///
/// No program may change or shorten the file while the view, or a job that uses it, is alive. Replacing the
/// file by renaming another, as [`write_array`](super::write_array) does, is harmless.
///
/// # Examples
///
/// ```
/// use gpuslice::formats::{map_matrix, write_array};
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("a.npy");
/// write_array(&path, &[2, 3], &[0.0_f32; 6])?;
/// // SAFETY: no other program knows of this file.
/// let a = unsafe { map_matrix(&path) }?;
/// assert_eq!((a.rows(), a.columns()), (2, 3));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[allow(unsafe_code)]
pub unsafe fn map_matrix(path: impl AsRef<Path>) -> Result<MatrixView<'static>> {
    // SAFETY: the caller promises that the file does not change.
    match unsafe { Mapped::new(path.as_ref()) }? {
        Some(mapped) => Arc::new(mapped).view(),
        None => read_matrix(path).map(MatrixView::from),
    }
}

impl Matmul<'static> {
    /// Starts the multiply in the background, and writes each part of the result to a .npy file as it
    /// finishes, so that the whole result is never in memory. The file appears when the job has succeeded.
    ///
    /// ```
    /// use gpuslice::{Engine, Matrix, formats};
    ///
    /// let (folder, a) = (tempfile::tempdir()?, Matrix::from_fn(8, 8, |_, _| 1.0));
    /// let path = folder.path().join("c.npy");
    /// Engine::new()?.matmul(a.clone(), a).spawn_to_file(&path)?.wait()?;
    /// assert_eq!(formats::read_matrix(&path)?.values(), [8.0; 64]);
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn spawn_to_file(self, path: impl AsRef<Path>) -> Result<Job<(), MatrixPart>> {
        self.spawn_to_checked_file(path, |_| Ok(()))
    }

    /// The same, where `check` sees each block before it is written, and no values before the file appears.
    #[doc(hidden)]
    pub fn spawn_to_checked_file(
        self,
        path: impl AsRef<Path>,
        check: impl FnMut(&[f32]) -> Result<()> + Send + 'static,
    ) -> Result<Job<(), MatrixPart>> {
        self.spawn_to(|shape| MatrixFile::new(path.as_ref(), shape, Box::new(check)))
    }
}

/// A .npy file that is written a block at a time, and appears when it is whole.
struct MatrixFile {
    draft: Draft,
    path: PathBuf,
    start: u64,
    columns: usize,
    check: Check,
}

type Check = Box<dyn FnMut(&[f32]) -> Result<()> + Send>;

impl MatrixFile {
    fn new(path: &Path, [rows, columns]: [usize; 2], check: Check) -> Result<Self> {
        let create = || {
            if Format::of(path) != Ok(Format::Npy) || path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("only a plain .npy file can be written as the result finishes"));
            }
            let mut draft = Draft::new(path)?;
            npy::write_header::<f32>(&mut draft.file, &[rows, columns])?;
            let start = draft.file.stream_position()?;
            let bytes = u64::try_from(rows as u128 * columns as u128 * 4 + u128::from(start));
            draft.file.set_len(bytes.map_err(|_| io::ErrorKind::FileTooLarge)?)?;
            Ok(Self { draft, path: path.into(), start, columns, check })
        };
        create().map_err(|cause| unwritable(path, ErrorKind::Io, &cause))
    }

    /// Calls `each` with the file at the start of each unbroken run of a block, and that run's place in the block.
    fn runs(
        &mut self,
        Block { rows, columns, .. }: &Block,
        mut each: impl FnMut(&mut std::fs::File, Range<usize>) -> io::Result<()>,
    ) -> Result<()> {
        let together = if columns.len() == self.columns { rows.len().max(1) } else { 1 };
        let run = |row: usize| {
            self.draft
                .file
                .seek(SeekFrom::Start(self.start + (row * self.columns + columns.start) as u64 * 4))?;
            let first = (row - rows.start) * columns.len();
            each(&mut self.draft.file, first..first + together * columns.len())
        };
        rows.clone()
            .step_by(together)
            .try_for_each(run)
            .map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }

    fn values_in(&mut self, block: &Block) -> Result<Matrix> {
        let mut values = Matrix::zeros(block.rows.len(), block.columns.len())?;
        self.runs(block, |file, run| {
            file.read_exact(bytemuck::cast_slice_mut(&mut values.values_mut()[run]))
        })?;
        Ok(values)
    }
}

impl Output for MatrixFile {
    type Whole = ();
    type Part = MatrixPart;
    const SAVED_AS: SavedAs = SavedAs::Rectangles;
    const IS_A_FILE: bool = true;

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        let mut packed = Matrix::zeros(block.rows.len(), block.columns.len())?;
        copy_block(values, packed.view_mut());
        (self.check)(packed.values())?;
        self.runs(block, |file, run| file.write_all(bytemuck::cast_slice(&packed.values()[run])))
    }

    fn read(&mut self, block: &Block) -> Result<Vec<u8>> {
        Ok(bytemuck::cast_slice(self.values_in(block)?.values()).to_vec())
    }

    fn part(&mut self, block: Block) -> Result<Option<MatrixPart>> {
        Ok(Some(MatrixPart { values: self.values_in(&block)?, rows: block.rows, columns: block.columns }))
    }

    fn complete(&mut self) -> Result<()> {
        (self.check)(&[])?;
        self.draft.publish().map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }

    fn take(&mut self) {}
}
