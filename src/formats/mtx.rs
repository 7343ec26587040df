//! Matrix Market.

use std::io::{self, Write};

use super::number::{convert, parse};
use super::{Array, Element, at_line, numbered_lines};
use crate::kernel::Number;
use crate::util::zeroed;
use crate::{Error, Result};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Symmetry {
    General,
    Symmetric,
    Skew,
}

struct Banner {
    vector: bool,
    coordinate: bool,
    pattern: bool,
    symmetry: Symmetry,
}

impl Banner {
    fn parse(line: &str) -> Result<Self, String> {
        let line = line.to_lowercase();
        let mut words = line.split_whitespace();
        if !matches!(words.next(), Some("%%matrixmarket" | "%matrixmarket")) {
            return Err("the banner must start with %%MatrixMarket".into());
        }
        let mut one_of = |what: &str, known: &[&str]| match words.next() {
            Some("complex") => Err("the matrix is complex, and only real values can be used".into()),
            Some(word) if known.contains(&word) => Ok(word),
            Some(word) => {
                Err(format!("the banner's {what} is {word:?}, and must be one of {}", known.join(", ")))
            }
            None => Err(format!("the banner ends before its {what}")),
        };
        let vector = one_of("object", &["matrix", "vector"])? == "vector";
        let coordinate = one_of("format", &["coordinate", "array"])? == "coordinate";
        let pattern =
            one_of("field", &["real", "double", "integer", "unsigned-integer", "pattern"])? == "pattern";
        let symmetry = match one_of("symmetry", &["general", "symmetric", "skew-symmetric", "hermitian"])? {
            "general" => Symmetry::General,
            "skew-symmetric" => Symmetry::Skew,
            _ => Symmetry::Symmetric,
        };
        if pattern && !coordinate {
            return Err("an array has values, so its field cannot be pattern".into());
        }
        Ok(Self { vector, coordinate, pattern, symmetry })
    }

    /// The rows, the columns and the number of entries that follow.
    fn sizes(&self, line: &str) -> Result<(usize, usize, u128), String> {
        let names = ["rows", "columns", "entries"];
        let names: Vec<_> = names
            .into_iter()
            .zip([true, !self.vector, self.coordinate])
            .filter_map(|(n, is)| is.then_some(n))
            .collect();
        let words: Vec<_> = line.split_whitespace().collect();
        if words.len() != names.len() {
            return Err(format!(
                "the size line must give {}, but has {} words",
                names.join(", "),
                words.len()
            ));
        }
        let count = |(word, name): (&&str, &&str)| {
            word.parse::<usize>()
                .map_err(|_| format!("the number of {name} is {word:?}, which is not a count"))
        };
        let counts = words.iter().zip(&names).map(count).collect::<Result<Vec<_>, _>>()?;
        let (rows, columns) = (counts[0], if self.vector { 1 } else { counts[1] });
        if self.symmetry != Symmetry::General && rows != columns {
            return Err(format!("a matrix with a symmetry must be square, but this is {rows} x {columns}"));
        }
        let all = rows as u128 * columns as u128;
        let entries = match self.symmetry {
            _ if self.coordinate => counts[counts.len() - 1] as u128,
            Symmetry::General => all,
            Symmetry::Symmetric => (all + rows as u128) / 2,
            Symmetry::Skew => (all - rows as u128) / 2,
        };
        Ok((rows, columns, entries))
    }

    /// A line of a coordinate file, with indices from 0.
    fn entry<T: Element>(
        &self,
        line: &str,
        rows: usize,
        columns: usize,
    ) -> Result<(usize, usize, T), String> {
        let mut words = line.split_whitespace();
        let mut index = |what: &str, count: usize| {
            let word = words.next().ok_or_else(|| format!("the entry ends before its {what}"))?;
            match word.parse::<i128>() {
                Ok(index) if (1..=count as i128).contains(&index) => Ok(index as usize - 1),
                Ok(index) => Err(format!("{what} {index} is outside 1 to {count}")),
                Err(_) => Err(format!("the {what} is {word:?}, which is not a whole number")),
            }
        };
        let (row, column) = (index("row", rows)?, if self.vector { 0 } else { index("column", columns)? });
        let value: T =
            value(if self.pattern { "1" } else { words.next().ok_or("the entry ends before its value")? })?;
        if let Some(extra) = words.next().filter(|word| !word.starts_with('%')) {
            return Err(format!("{extra:?} follows a complete entry"));
        }
        if self.symmetry == Symmetry::Skew && row == column && value.number().real() != 0.0 {
            return Err("a skew-symmetric matrix has only zeros on its diagonal".into());
        }
        Ok((row, column, value))
    }
}

fn value<T: Element>(word: &str) -> Result<T, String> {
    parse(word).map_err(|refusal| refusal.of(word))
}

/// Repeated coordinates are summed.
pub(super) fn read<T: Element>(text: &str) -> Result<Array<T>> {
    let mut lines =
        numbered_lines(text).map(|(number, line)| (number, line.trim())).filter(|(_, line)| !line.is_empty());
    let (number, first) = lines.next().ok_or_else(|| at_line(1, "the file is empty"))?;
    let banner = Banner::parse(first).map_err(|cause| at_line(number, cause))?;
    let mut lines = lines.filter(|(_, line)| !line.starts_with('%'));
    let at_end = |cause: String| at_line(numbered_lines(text).count(), cause);
    let (size_line, sizes) =
        lines.next().ok_or_else(|| at_end("the file ends before its size line".into()))?;
    let (rows, columns, expected) = banner.sizes(sizes).map_err(|cause| at_line(size_line, cause))?;

    // The entries are checked and counted before the size that the header claims is allocated.
    let mut entries: Vec<(usize, usize, T)> = Vec::new();
    let first_row = |column: usize| match banner.symmetry {
        Symmetry::General => 0,
        Symmetry::Symmetric => column,
        Symmetry::Skew => column + 1,
    };
    let mut places = (0..if rows == 0 { 0 } else { columns })
        .flat_map(|column| (first_row(column)..rows).map(move |row| (row, column)));
    for (number, line) in lines {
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
        return Err(at_end(format!(
            "the file ends after {} of the {expected} entries that line {size_line} declares",
            entries.len()
        )));
    }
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
    Ok(Array { shape: vec![rows, columns], values })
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
