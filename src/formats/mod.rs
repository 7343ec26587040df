//! Arrays and matrices in files. The extension, in any letter case, picks the format.
//!
//! | Extension | Format |
//! |---|---|
//! | `.npy` | NumPy: float, integer or bool, in either order and either byte order |
//! | `.npz` | NumPy: an archive of one array, or a sparse matrix from SciPy; `a.npz:NAME` picks one array of several |
//! | `.mtx`, `.mtx.gz` | Matrix Market: array or coordinate, with any real symmetry |
//! | `.csv`, `.tsv`, `.txt` | a row a line, with or without a header and row labels; see [`Reader`] |
//! | `.fvecs`, `.bvecs`, `.ivecs` | rows of `f32`, `u8` or `i32`, each after its length |
//! | `.bin` | raw little-endian values |
//! | `.png` | a picture; only written |
//!
//! A value is rounded to a float type unless it is too large, and must fit an integer type exactly.

mod draft;
mod large;
mod mtx;
mod npy;
mod npz;
mod number;
mod output;
mod png;
mod reader;
mod stamp;
mod text;
mod vecs;
mod watched;
mod wav;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::Path;

use flate2::{Compression, write::GzEncoder};

pub use large::map_matrix;
use number::Convert;
pub use number::Element;
// What is hidden here serves the command line, which is another crate, and may change in any release.
#[doc(hidden)]
pub use output::Output;
pub use reader::Reader;
#[doc(hidden)]
pub use reader::{file_of, holds};
use stamp::Stamp;
#[doc(hidden)]
pub use watched::Watched;
#[doc(hidden)]
pub use wav::wav_header;
pub use wav::{WavReader, WavWriter};

use crate::{Error, Matrix, Result, SparseMatrix};

/// Values with a shape, the last dimension varying fastest.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Array<T> {
    /// The length of each dimension.
    pub shape: Vec<usize>,
    /// As many as the product of those.
    pub values: Vec<T>,
    /// The names of the columns, if it is a text file with a header.
    pub column_names: Vec<String>,
}

impl<T> Array<T> {
    fn new(shape: Vec<usize>, values: Vec<T>) -> Self {
        Self { shape, values, column_names: Vec::new() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Npy,
    Npz,
    Mtx,
    MtxGz,
    /// With the separator that is written.
    Text(u8),
    Fvecs,
    Bvecs,
    Ivecs,
    Raw,
    Png,
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        const KNOWN: [(&str, Format); 12] = [
            (".npy", Format::Npy),
            (".npz", Format::Npz),
            (".mtx", Format::Mtx),
            (".mtx.gz", Format::MtxGz),
            (".csv", Format::Text(b',')),
            (".tsv", Format::Text(b'\t')),
            (".txt", Format::Text(b' ')),
            (".fvecs", Format::Fvecs),
            (".bvecs", Format::Bvecs),
            (".ivecs", Format::Ivecs),
            (".bin", Format::Raw),
            (".png", Format::Png),
        ];
        let name = path.to_string_lossy().to_lowercase();
        let found = KNOWN.iter().find(|(extension, _)| name.ends_with(extension));
        found.map(|(_, format)| *format).ok_or_else(|| {
            Error::input("the extension names no known format")
                .with_hint(format!("use one of {}", KNOWN.map(|(extension, _)| extension).join(", ")))
        })
    }
}

/// Reads an array as `T`. An error names the file, the line and the cause.
pub fn read_array<T: Element>(path: impl AsRef<Path>) -> Result<Array<T>> {
    Reader::new().array(path)
}

/// Reads a matrix. A one-dimensional array is a column.
pub fn read_matrix(path: impl AsRef<Path>) -> Result<Matrix> {
    Reader::new().matrix(path)
}

/// Reads a sparse matrix: Matrix Market, any kind that `scipy.sparse.save_npz` writes, or the nonzeros of a
/// matrix in any other format.
pub fn read_sparse(path: impl AsRef<Path>) -> Result<SparseMatrix> {
    Reader::new().sparse(path)
}

/// Whether a name has the extension of a known format.
#[doc(hidden)]
pub fn has_format(path: &Path) -> bool {
    Format::of(file_of(path).0).is_ok()
}

/// Values as `f64`s, whatever their type.
#[doc(hidden)]
pub fn reals<T: Element>(values: &[T]) -> impl Iterator<Item = f64> + Clone {
    values.iter().map(|value| value.number().real())
}

/// Reads a text file, such as a shader: UTF-8, or what its byte-order mark says.
#[doc(hidden)]
pub fn read_text(path: impl AsRef<Path>) -> Result<String> {
    with_file(path.as_ref(), |file, _| with_text(file, |text| Ok(text.into())))
}

/// Writes an array to a file, which appears whole or not at all.
///
/// A picture's shape is its height, its width, and perhaps 1, 3 or 4 channels. Floats run from 0 to 1 and integers
/// from 0 to 255, and a value beyond that is clipped. For pixels from `pack4x8unorm`, cast them to `u8`s with 4 channels.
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

/// The same for a matrix.
pub fn write_matrix(path: impl AsRef<Path>, matrix: &Matrix) -> Result<()> {
    write_array(path, &[matrix.rows(), matrix.columns()], matrix.values())
}

/// Writes an array as CSV with no header, a line for each run of its last dimension. It reads back exactly.
#[doc(hidden)]
pub fn write_csv<T: Element>(to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let mut to = io::BufWriter::with_capacity(1 << 16, to);
    text::write(&mut to, columns(shape), values, b',', false).and_then(|()| to.flush())
}

fn columns(shape: &[usize]) -> usize {
    if shape.len() > 1 { shape[shape.len() - 1].max(1) } else { 1 }
}

/// Refuses a size that a file has too few entries to account for, so that a few bytes cannot claim all memory.
fn check_size(size: u128, entries: u128, what: &str) -> Result<()> {
    /// A size is believed up to this. Beyond it there must be an entry for every `SPARSEST`.
    const TRUSTED: u128 = 1 << 26;
    const SPARSEST: u128 = 1 << 16;
    let most = TRUSTED.max(entries.saturating_mul(SPARSEST));
    if size > most {
        return Err(Error::input(format!(
            "too large to hold{what}, and a file of {entries} entries may declare {most}"
        )));
    }
    Ok(())
}

fn check_sparse_shape(shape: [usize; 2], entries: u128) -> Result<()> {
    let mut sides = shape.into_iter().zip(["rows", "columns"]);
    sides.try_for_each(|(side, name)| check_size(side as u128, entries, &format!(": it has {side} {name}")))
}

fn matrix_shape(shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        [] => Ok([1, 1]),
        [rows] => Ok([rows, 1]),
        [rows, columns] => Ok([rows, columns]),
        _ => Err(Error::input(format!("has shape {shape:?}, and a matrix has at most two dimensions"))),
    }
}

/// Fails if another program changes the file meanwhile.
fn with_file<T>(path: &Path, read: impl FnOnce(BufReader<File>, u64) -> Result<T>) -> Result<T> {
    let file = File::open(path).map_err(|cause| unreadable(cause).about(path.display()))?;
    let stamp = Stamp::new(&file, path)?;
    let result = read(BufReader::with_capacity(1 << 16, file), stamp.size());
    stamp.check()?;
    result.map_err(|error| error.about(path.display()))
}

fn read_raw<T: Element>(mut from: impl Read) -> Result<Array<T>> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map_err(unreadable)?;
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return Err(Error::input(format!(
            "has {} bytes, which is not whole values of {}",
            bytes.len(),
            size_of::<T>()
        )));
    }
    Ok(Array::new(vec![bytes.len() / size_of::<T>()], bytemuck::pod_collect_to_vec(&bytes)))
}

fn encode<T: Element>(format: Format, to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let mut to = io::BufWriter::with_capacity(1 << 16, to);
    let columns = columns(shape);
    let table = matrix_shape(shape).unwrap_or([values.len() / columns, columns]);
    match format {
        Format::Npy => npy::write(&mut to, shape, values)?,
        Format::Npz => npz::write(&mut to, shape, values)?,
        Format::Mtx => mtx::write(&mut to, table, values)?,
        Format::MtxGz => {
            let mut packed = io::BufWriter::new(GzEncoder::new(&mut to, Compression::default()));
            mtx::write(&mut packed, table, values)?;
            packed.into_inner()?.finish()?;
        }
        Format::Text(separator) => text::write(&mut to, columns, values, separator, true)?,
        Format::Fvecs => vecs::write::<f32, T>(&mut to, columns, values)?,
        Format::Bvecs => vecs::write::<u8, T>(&mut to, columns, values)?,
        Format::Ivecs => vecs::write::<i32, T>(&mut to, columns, values)?,
        Format::Raw => to.write_all(bytemuck::cast_slice(values))?,
        Format::Png => png::write(&mut to, shape, values)?,
    }
    to.flush()
}

fn with_text<T>(mut from: impl BufRead, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map_err(unreadable)?;
    read(&encoding_rs::UTF_8.decode(&bytes).0)
}

fn unreadable(cause: io::Error) -> Error {
    Error::input(format!("cannot be read: {cause}"))
}

/// The lines of a text, numbered from 1, whichever system ended them.
fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

fn at_line(line: usize, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("line {line}: {cause}"))
}
