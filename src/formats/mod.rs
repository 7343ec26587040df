//! Matrices in files. The extension, in any letter case, picks the format.
//!
//! | Extension | Format |
//! |---|---|
//! | `.npy` | NumPy: float, integer or bool, in either order and either byte order |
//! | `.mtx`, `.mtx.gz` | Matrix Market: array or coordinate, with any real symmetry |
//! | `.csv`, `.tsv`, `.txt` | a row a line, with or without a header row |
//!
//! Values are rounded to `f32`. One too large for it is refused.

mod mtx;
mod npy;
mod number;
mod output;
mod text;

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::Path;

use flate2::{Compression, bufread::MultiGzDecoder, write::GzEncoder};
pub use output::Output;

use crate::{Error, Matrix, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Format {
    Npy,
    Mtx,
    MtxGz,
    /// With the separator that is written.
    Text(char),
}

impl Format {
    fn of(path: &Path) -> Result<Self> {
        const KNOWN: [(&str, Format); 6] = [
            (".npy", Format::Npy),
            (".mtx", Format::Mtx),
            (".mtx.gz", Format::MtxGz),
            (".csv", Format::Text(',')),
            (".tsv", Format::Text('\t')),
            (".txt", Format::Text(' ')),
        ];
        let name = path.to_string_lossy().to_lowercase();
        let found = KNOWN.iter().find(|(extension, _)| name.ends_with(extension));
        found.map(|(_, format)| *format).ok_or_else(|| {
            Error::input("the extension names no known format")
                .with_hint(format!("use one of {}", KNOWN.map(|(extension, _)| extension).join(", ")))
        })
    }
}

/// Reads a matrix. A one-dimensional array is a column. An error names the file, the line and the cause.
pub fn read_matrix(path: impl AsRef<Path>) -> Result<Matrix> {
    let path = path.as_ref();
    let read = || {
        let file = File::open(path).map_err(unreadable)?;
        let format = Format::of(path)?;
        let size = file.metadata().map_err(unreadable)?.len();
        let file = BufReader::with_capacity(1 << 16, file);
        match format {
            Format::Npy => npy::read(file, size),
            Format::Mtx => mtx::read(&decode(file)?),
            Format::MtxGz => mtx::read(&decode(BufReader::new(MultiGzDecoder::new(file)))?),
            Format::Text(_) => text::read(&decode(file)?),
        }
    };
    read().map_err(|error| error.about(path.display()))
}

/// Writes a matrix to a file, which appears whole or not at all.
pub fn write_matrix(path: impl AsRef<Path>, matrix: &Matrix) -> Result<()> {
    Output::for_matrix(path)?.write_matrix(matrix)
}

/// Writes a matrix as CSV with no header. It reads back exactly.
pub fn write_csv(to: impl Write, matrix: &Matrix) -> io::Result<()> {
    encode(Format::Text(','), to, matrix)
}

fn encode(format: Format, to: impl Write, matrix: &Matrix) -> io::Result<()> {
    let mut to = io::BufWriter::with_capacity(1 << 16, to);
    match format {
        Format::Npy => npy::write(&mut to, matrix)?,
        Format::Mtx => mtx::write(&mut to, matrix)?,
        Format::MtxGz => {
            let mut packed = io::BufWriter::new(GzEncoder::new(&mut to, Compression::default()));
            mtx::write(&mut packed, matrix)?;
            packed.into_inner()?.finish()?;
        }
        Format::Text(separator) => text::write(&mut to, matrix, separator)?,
    }
    to.flush()
}

/// UTF-8, or what a byte-order mark says. Only headers and comments can hold anything but ASCII.
fn decode(mut from: impl BufRead) -> Result<String> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(encoding_rs::UTF_8.decode(&bytes).0.into_owned())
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
