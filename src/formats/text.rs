//! CSV and plain text: a row a line, with or without a header row.

use std::io::{self, Write};

use super::number::{Refusal, parse};
use super::{Array, Element, at_line, numbered_lines};
use crate::{Error, Result};

/// In the order in which they are looked for: a comma beside a semicolon or a tab is a decimal mark.
const SEPARATORS: [u8; 4] = *b"\t;|,";
/// What programs write where a value is missing. A row with one of these is data, not a header.
const MISSING: [&str; 5] = ["na", "n/a", "null", "none", "-"];

/// Whether text starts with a spreadsheet's `#DIV/0!` or the like, which looks like a comment and is data.
fn starts_with_error(text: &str) -> bool {
    let cell = text.split([',', ';', '\t', '|']).next().unwrap_or_default();
    let too_narrow = cell.len() > 2 && cell.len() < text.len() && cell.bytes().all(|byte| byte == b'#');
    let shouted = cell.ends_with(['!', '?']) && !cell.contains(|c: char| c.is_lowercase() || c == ' ');
    too_narrow || cell.starts_with('#') && (shouted || cell.starts_with("#N/"))
}

#[derive(Clone)]
struct Row {
    line: usize,
    cells: csv::StringRecord,
}

/// Splits lines into cells.
struct Splitter {
    /// `None` for runs of spaces.
    separator: Option<u8>,
}

impl Splitter {
    /// Goes by the last line, as a title or a header may hold any punctuation.
    fn for_line(line: &str) -> Self {
        let unquoted: String = line.trim().split('"').step_by(2).collect();
        let found = SEPARATORS.into_iter().find(|&separator| unquoted.contains(char::from(separator)));
        // A tab after a comma is only padding.
        Self { separator: if found == Some(b'\t') && unquoted.contains(",\t") { Some(b',') } else { found } }
    }

    fn row(&self, (line, text): (usize, &str)) -> Row {
        let mut cells: csv::StringRecord = match self.separator {
            None => text.split_ascii_whitespace().map(|cell| cell.trim_matches('"')).collect(),
            Some(separator) if !text.contains('"') => text.split(char::from(separator)).collect(),
            Some(separator) => {
                let mut reader = csv::ReaderBuilder::new()
                    .has_headers(false)
                    .delimiter(separator)
                    .from_reader(text.as_bytes());
                reader.records().next().and_then(|record| record.ok()).unwrap_or_default()
            }
        };
        cells.trim();
        while cells.iter().next_back() == Some("") {
            cells.truncate(cells.len() - 1);
        }
        Row { line, cells }
    }
}

impl Row {
    fn is_words(&self) -> bool {
        let is_word = |cell: &str| {
            let numeric = cell.trim_start_matches(['-', '+', '.']).starts_with(|c: char| c.is_ascii_digit());
            parse::<f64>(cell) == Err(Refusal::NotANumber)
                && !numeric
                && !MISSING.contains(&cell.to_lowercase().as_str())
                && !starts_with_error(cell)
        };
        self.cells.iter().all(is_word)
    }

    /// pandas numbers the columns when they have no names, after an empty cell if it writes the index.
    fn counts_columns(&self, skip: usize) -> bool {
        self.cells.iter().skip(skip).enumerate().all(|(index, cell)| cell == index.to_string())
    }
}

/// Reads cells, and keeps to one decimal mark.
struct Numbers {
    /// Whether a comma inside a cell can only be a decimal mark.
    decimal_comma: bool,
}

impl Numbers {
    /// `1,234` could be either a fraction or a thousand, so some other cell must show which.
    fn for_rows(rows: impl Iterator<Item = Row>) -> Self {
        let (mut shown, mut points) = (false, false);
        for row in rows {
            for cell in &row.cells {
                points |= cell.contains('.');
                shown |= cell.split_once(',').is_some_and(|(whole, fraction)| {
                    let whole = whole.trim_start_matches(['-', '+']);
                    fraction.len() != 3 || whole.len() > 3 || whole.starts_with('0')
                });
            }
        }
        Self { decimal_comma: shown && !points }
    }

    fn read<T: Element>(&self, line: usize, column: usize, cell: &str) -> Result<T> {
        let parsed = if self.decimal_comma { parse(&cell.replace(',', ".")) } else { parse(cell) };
        parsed.map_err(|refusal| {
            let cause = if cell.is_empty() { "the value is missing".into() } else { refusal.of(cell) };
            let error = Error::input(format!("line {line}, column {column}: {cause}"));
            if refusal == Refusal::NotANumber
                && cell.contains(',')
                && parse::<f64>(&cell.replace([',', '.'], "")).is_ok()
            {
                return error
                    .with_hint("the comma could mark decimals or thousands; write numbers such as 1234.5");
            }
            error
        })
    }
}

pub(super) fn read<T: Element>(text: &str) -> Result<Array<T>> {
    let has_content = |line: &str| line.contains(|c: char| !c.is_whitespace() && !",;|\"".contains(c));
    let is_comment =
        |line: &str| line.trim_start().starts_with(['#', '%']) && !starts_with_error(line.trim_start());
    let lines = numbered_lines(text).filter(|(_, line)| has_content(line) && !is_comment(line));
    let splitter = Splitter::for_line(lines.clone().last().map_or("", |(_, line)| line));
    let mut rows = lines.map(|line| splitter.row(line)).peekable();

    let mut header = None;
    while let Some(row) =
        rows.next_if(|row| row.is_words() || row.cells.get(0) == Some("") && row.counts_columns(1))
    {
        header = Some(row);
    }
    let Some(first) = rows.peek() else {
        return Err(Error::input("holds no numbers"));
    };
    let (first_line, width) = (first.line, first.cells.len());
    if let Some(header) = header.as_ref().filter(|header| header.cells.len() > width) {
        let (line, names) = (header.line, header.cells.len());
        return Err(at_line(
            first_line,
            format_args!("{width} values, but the header in line {line} has {names} names"),
        ));
    }
    // pandas and R put row labels under an empty header cell.
    let labels = usize::from(
        header.as_ref().is_some_and(|header| header.cells.get(0) == Some("") && header.cells.len() == width),
    );
    if header.is_none()
        && width > 2
        && first.counts_columns(0)
        && rows.clone().any(|row| row.cells.iter().any(|c| c.contains('.')))
    {
        log::warn!(
            "line {first_line} counts 0, 1, 2 and so on, as a header from pandas does, and is read as values"
        );
    }

    let has_commas = splitter.separator != Some(b',') && text.contains(',') || text.contains('"');
    let numbers = Numbers::for_rows(rows.clone().take(if has_commas { usize::MAX } else { 0 }));
    let (mut values, mut count) = (Vec::new(), 0);
    for Row { line, cells } in rows {
        for (column, cell) in (1..).zip(&cells).skip(labels) {
            values.push(numbers.read(line, column, cell)?);
        }
        if cells.len() != width {
            return Err(at_line(
                line,
                format_args!("{} values, but line {first_line} has {width}", cells.len()),
            ));
        }
        count += 1;
    }
    Ok(Array { shape: vec![count, width - labels], values })
}

pub(super) fn write<T: Element>(
    mut to: impl Write,
    columns: usize,
    values: &[T],
    separator: u8,
) -> io::Result<()> {
    for (at, value) in (1..).zip(values) {
        value.write(&mut to)?;
        to.write_all(&[if at % columns == 0 { b'\n' } else { separator }])?;
    }
    Ok(())
}
