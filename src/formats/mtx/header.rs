//! The lines before a file's entries.

use super::banner::{Banner, Symmetry, value};
use crate::formats::Element;
use crate::formats::{at_line, numbered_lines};
use crate::{Error, Result};

/// A file's banner and its size line.
pub(super) struct Header {
    pub banner: Banner,
    pub size_line: usize,
    pub rows: usize,
    pub columns: usize,
    /// The entries that it declares.
    pub expected: u128,
}

/// The lines that are not blank, trimmed.
pub(super) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    numbered_lines(text).map(|(number, line)| (number, line.trim())).filter(|(_, line)| !line.is_empty())
}

pub(super) fn at_end(text: &str, cause: impl std::fmt::Display) -> Error {
    at_line(numbered_lines(text).count(), cause)
}

impl Header {
    /// Also returns the text after it.
    pub(super) fn parse(text: &str) -> Result<(Self, &str)> {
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
    pub(super) fn entries<T: Element>(&self, text: &str) -> Result<Vec<(usize, usize, T)>> {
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
