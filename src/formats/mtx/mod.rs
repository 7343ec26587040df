//! Matrix Market. Repeated coordinates are summed.

mod banner;
mod header;
mod inflate;
mod plain;
mod sparse;

use std::io::{self, Write};

use banner::Symmetry;
pub(super) use inflate::inflate;
pub(super) use sparse::{read as read_sparse, read_plain};

use super::number::convert;
use super::{Array, Element, at_line, check_size};
use crate::kernel::Number;
use crate::util::zeroed;
use crate::{Error, Result};
use header::Header;

pub(super) fn read<T: Element>(text: &str) -> Result<Array<T>> {
    let (header, _) = Header::parse(text)?;
    let (entries, size) = (header.entries(text)?, header.rows as u128 * header.columns as u128);
    check_size(size, header.expected, &format!(" densely: it has {size} elements"))
        .map_err(|error| at_line(header.size_line, error.message()))?;
    let Header { banner, size_line, rows, columns, .. } = header;
    let too_large =
        |error: Error| at_line(size_line, format_args!("too large to hold densely: {}", error.message()));
    let mut values: Vec<T> = zeroed(rows.saturating_mul(columns)).map_err(too_large)?;
    let mut add = |row: usize, column: usize, value: T, sign: i8| {
        let slot = &mut values[row * columns + column];
        let sum = match (slot.number(), value.number()) {
            (Number::Whole(old), Number::Whole(new)) => Number::Whole(old + i128::from(sign) * new),
            // Adding would lose the sign of a zero.
            (Number::Real(0.0), new) => Number::Real(f64::from(sign) * new.real()),
            (old, new) => Number::Real(old.real() + f64::from(sign) * new.real()),
        };
        let place = || format!("the sum at ({}, {})", row + 1, column + 1);
        convert(sum).map(|sum| *slot = sum).map_err(|refusal| Error::input(refusal.of(place())))
    };
    for (row, column, value) in entries {
        add(row, column, value, 1)?;
        if banner.symmetry != Symmetry::General && row != column {
            add(column, row, value, if banner.symmetry == Symmetry::Skew { -1 } else { 1 })?;
        }
    }
    Ok(Array::new(vec![rows, columns], values))
}

pub(super) fn write<T: Element>(
    mut to: impl Write,
    [rows, columns]: [usize; 2],
    values: &[T],
) -> io::Result<()> {
    let field = if T::SCALAR.kind == naga::ScalarKind::Float { "real" } else { "integer" };
    writeln!(to, "%%MatrixMarket matrix array {field} general\n{rows} {columns}")?;
    (0..values.len())
        .try_for_each(|at| values[at % rows * columns + at / rows].write(&mut to).and_then(|()| writeln!(to)))
}
