//! Reads and writes arrays and matrices. The extension, in any letter case, picks the format.
//!
//! | Extension | Format |
//! |---|---|
//! | `.npy` | NumPy: float, integer or bool, in either order and either byte order |
//! | `.npz` | NumPy: an archive of one array, or a sparse matrix from SciPy; `a.npz:NAME` picks one array of several |
//! | `.mtx`, `.mtx.gz` | Matrix Market: array or coordinate, with any real symmetry |
//! | `.csv`, `.tsv`, `.txt` | one row on each line, with or without a header and row labels; see [`Reader`] |
//! | `.fvecs`, `.bvecs`, `.ivecs` | rows of `f32`, `u8` or `i32`, each after its length |
//! | `.bin` | raw little-endian values |
//! | `.png`, `.jpg`, `.jpeg` | a picture, with the shape `height,width` or `height,width,channels`; JPEG is only read |
//!
//! Values are converted to the type that you ask for. For a float type they are rounded, and one that is too
//! large is an error. For an integer type, each must be a whole number that the type can hold.

mod array;
mod draft;
mod format;
mod input;
mod large;
mod mtx;
mod npy;
mod npz;
mod number;
mod output;
mod picture;
mod png;
mod reader;
mod stamp;
mod text;
mod vecs;
mod watched;
mod wav;

use std::io::{self, Write};
use std::path::Path;

pub use large::map_matrix;
use number::Convert;
pub use number::Element;
// What is hidden here serves the command line, which is another crate, and may change in any release.
#[doc(hidden)]
pub use output::Output;
#[doc(hidden)]
pub use picture::white;
pub use reader::Reader;
#[doc(hidden)]
pub use reader::{file_of, holds};
use stamp::{Stamp, with_file};
#[doc(hidden)]
pub use watched::Watched;
#[doc(hidden)]
pub use wav::wav_header;
pub use wav::{WavReader, WavWriter};

use crate::{Matrix, Result, SparseMatrix};
pub use array::Array;
#[doc(hidden)]
pub use array::reals;
use array::{check_size, check_sparse_shape, columns, matrix_shape};
use format::Format;
use input::{at_line, numbered_lines, read_raw, unreadable, with_text};

/// Reads an array, and converts its values to `T`. An error names the file, the line and the cause.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("points.csv");
/// std::fs::write(&path, "x,y\n5,2\n3,8\n")?;
/// let array = gpuslice::formats::read_array::<u32>(&path)?;
/// assert_eq!(array.column_names, ["x", "y"]);
/// assert_eq!((array.shape, array.values), (vec![2, 2], vec![5, 2, 3, 8]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_array<T: Element>(path: impl AsRef<Path>) -> Result<Array<T>> {
    Reader::new().array(path)
}

/// Reads a matrix. A one-dimensional array becomes a column. [`write_matrix`] has an example.
pub fn read_matrix(path: impl AsRef<Path>) -> Result<Matrix> {
    Reader::new().matrix(path)
}

/// Reads a sparse matrix: Matrix Market, any kind that `scipy.sparse.save_npz` writes, or the nonzeros of a
/// matrix in any other format.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("a.mtx");
/// std::fs::write(&path, "%%MatrixMarket matrix coordinate real general\n2 3 1\n2 3 0.5\n")?;
/// let a = gpuslice::formats::read_sparse(&path)?;
/// assert!(a.triplets().eq([(1, 2, 0.5)]));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn read_sparse(path: impl AsRef<Path>) -> Result<SparseMatrix> {
    Reader::new().sparse(path)
}

/// Whether a name has the extension of a known format.
#[doc(hidden)]
pub fn has_format(path: &Path) -> bool {
    Format::of(file_of(path).0).is_ok()
}

/// Reads a text file, such as a shader: UTF-8, or what its byte-order mark says.
#[doc(hidden)]
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    with_file(path.as_ref(), |file, _| with_text(file, |text| Ok(text.into())))
}

/// Writes an array to a file. The file appears only once it is complete.
///
/// A picture's shape is its height, its width, and optionally 1, 3 or 4 channels. Floats run from 0 to 1 and
/// integers from 0 to 255, and values outside that range are clamped. For pixels from `pack4x8unorm`, cast
/// them to `u8`s with 4 channels.
///
/// ```
/// use gpuslice::formats::{read_matrix, write_array};
///
/// let folder = tempfile::tempdir()?;
/// write_array(folder.path().join("a.npy"), &[2, 2], &[1_u8, 2, 3, 4])?;
/// assert_eq!(read_matrix(folder.path().join("a.npy"))?[(1, 0)], 3.0);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_array<T: Element>(path: impl AsRef<Path>, shape: &[usize], values: &[T]) -> Result<()> {
    Output::new(path)?.write_array(shape, values)
}

/// Like [`write_array`], for a matrix.
///
/// ```
/// use gpuslice::formats::{read_matrix, write_matrix};
///
/// let folder = tempfile::tempdir()?;
/// let a = gpuslice::Matrix::new(vec![1.5, 2.0, 3.0, 4.0], 2, 2)?;
/// write_matrix(folder.path().join("a.mtx"), &a)?;
/// assert_eq!(read_matrix(folder.path().join("a.mtx"))?.values(), a.values());
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn write_matrix(path: impl AsRef<Path>, matrix: &Matrix) -> Result<()> {
    write_array(path, &[matrix.rows(), matrix.columns()], matrix.values())
}

/// Writes an array as CSV with no header, a line for each run of its last dimension. It reads back exactly.
#[doc(hidden)]
pub fn write_csv<T: Element>(to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let mut to = io::BufWriter::with_capacity(1 << 16, to);
    text::write(&mut to, columns(shape), values, b',', false).and_then(|()| to.flush())
}
