//! A file as a sparse matrix.

use std::io::BufRead;

use super::banner::Symmetry;
use super::{Header, plain};
use crate::formats::{at_line, check_sparse_shape};
use crate::{Result, SparseMatrix};

pub(in crate::formats) fn read(text: &str) -> Result<SparseMatrix> {
    let (header, _) = Header::parse(text)?;
    let entries = header.entries::<f32>(text)?;
    build(&header, entries.iter().copied().filter(|&(.., value)| header.banner.coordinate || value != 0.0))
}

/// The same, much faster, but only for a file whose every line is the simplest kind. Any other, and above
/// all one with a mistake, is left to `read`, which says what and where that is.
pub(in crate::formats) fn read_plain(file: impl BufRead + Send) -> Option<SparseMatrix> {
    let (header, blocks) = plain::entries(file)?;
    build(
        &header,
        blocks.iter().flatten().map(|&(row, column, value)| (row as usize, column as usize, value)),
    )
    .ok()
}

fn build(
    header: &Header,
    entries: impl Iterator<Item = (usize, usize, f32)> + Clone + Sync,
) -> Result<SparseMatrix> {
    let (shape, symmetry) = ([header.rows, header.columns], header.banner.symmetry);
    check_sparse_shape(shape, header.expected).map_err(|error| at_line(header.size_line, error.message()))?;
    let sign = if symmetry == Symmetry::Skew { -1.0 } else { 1.0 };
    let mirror = entries.clone().filter(|(row, column, _)| row != column);
    let built = match symmetry {
        Symmetry::General => SparseMatrix::collect(shape, entries),
        _ => SparseMatrix::collect(
            shape,
            entries.chain(mirror.map(|(row, column, value)| (column, row, sign * value))),
        ),
    };
    built.map_err(|error| at_line(header.size_line, error.message()))
}
