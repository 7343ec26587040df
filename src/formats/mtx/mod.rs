//! Matrix Market. Repeated coordinates are summed.

mod banner;
mod inflate;
mod plain;
mod sparse;

use std::io::{self, Write};

use banner::{Banner, Symmetry, value};
pub(super) use inflate::inflate;
pub(super) use sparse::{read as read_sparse, read_plain};

use super::number::convert;
use super::{Array, Element, at_line, check_size, numbered_lines};
use crate::kernel::Number;
use crate::util::zeroed;
use crate::{Error, Result};

/// A file's banner and its size line.
struct Header {
    banner: Banner,
    size_line: usize,
    rows: usize,
    columns: usize,
    /// The entries that it declares.
    expected: u128,
}

/// The lines that are not blank, trimmed.
fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    numbered_lines(text).map(|(number, line)| (number, line.trim())).filter(|(_, line)| !line.is_empty())
}

fn at_end(text: &str, cause: impl std::fmt::Display) -> Error {
    at_line(numbered_lines(text).count(), cause)
}

impl Header {
    /// Also returns the text after it.
    fn parse(text: &str) -> Result<(Self, &str)> {
        let mut lines = lines(text);
        let (number, first) = lines.next().ok_or_else(|| at_line(1, "the file is empty"))?;
        let banner = Banner::parse(first).map_err(|cause| at_line(number, cause))?;
        let sizes = lines.find(|(_, line)| !line.starts_with('%'));
        let (size_line, sizes) = sizes.ok_or_else(|| at_end(text, "the file ends before its size line"))?;
        let (rows, columns, expected) = banner.sizes(sizes).map_err(|cause| at_line(size_line, cause))?;
        let body = &text[sizes.as_ptr().addr() - text.as_ptr().addr() + sizes.len()..];
        Ok((Self { banner, size_line, rows, columns, expected }, body))
    }

    /// The entries as they are written, checked and counted, so that nothing need be allocated on trust.
    fn entries<T: Element>(&self, text: &str) -> Result<Vec<(usize, usize, T)>> {
        let &Self { ref banner, size_line, rows, columns, expected } = self;
        let mut entries: Vec<(usize, usize, T)> = Vec::new();
        let first_row = |column: usize| match banner.symmetry {
            Symmetry::General => 0,
            Symmetry::Symmetric => column,
            Symmetry::Skew => column + 1,
        };
        let mut places = (0..if rows == 0 { 0 } else { columns })
            .flat_map(|column| (first_row(column)..rows).map(move |row| (row, column)));
        for (number, line) in
            lines(text).filter(|(number, line)| *number > size_line && !line.starts_with('%'))
        {
            let too_many = || format!("more entries than the {expected} that line {size_line} declares");
            let mut read_line = || {
                if !banner.coordinate {
                    return line.split_whitespace().try_for_each(|word| {
                        let (row, column) = places.next().ok_or_else(too_many)?;
                        value(word).map(|value| entries.push((row, column, value)))
                    });
                }
                if entries.len() as u128 == expected {
                    return Err(too_many());
                }
                banner.entry(line, rows, columns).map(|entry| entries.push(entry))
            };
            read_line().map_err(|cause| at_line(number, cause))?;
        }
        if (entries.len() as u128) < expected {
            return Err(at_end(
                text,
                format!(
                    "the file ends after {} of the {expected} entries that line {size_line} declares",
                    entries.len()
                ),
            ));
        }
        Ok(entries)
    }
}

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
