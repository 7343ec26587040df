//! CSV and plain text: a row a line, perhaps below titles and a header, and perhaps after labels.

mod cells;
mod layout;

use std::io::{self, Write};

use cells::{Kind, Row, Separator, comment, truth};
use layout::{Layout, missing_row};

use super::number::{Refusal, parse};
use super::{Array, Element, at_line, numbered_lines};
use crate::{Error, Result};
pub(super) use layout::Stated;

/// The rows that show a table's layout, unless they take more than `SAMPLE_BYTES`.
const SAMPLE_ROWS: usize = 1000;
const SAMPLE_BYTES: usize = 1 << 18;

/// Reads cells, and keeps to one decimal mark.
struct Numbers {
    /// Whether a comma inside a cell can only be a decimal mark.
    decimal_comma: bool,
}

impl Numbers {
    /// `1,234` could be either a fraction or a thousand, so some other cell must show which.
    fn for_rows(rows: impl Iterator<Item = Row>, labels: usize) -> Self {
        let (mut shown, mut points) = (false, false);
        for row in rows {
            for cell in row.cells.iter().skip(labels) {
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
        parsed.or_else(|refusal| truth(cell).map_or(Err(refusal), parse)).map_err(|refusal| {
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

pub(super) fn read<T: Element>(text: &str, stated: Stated) -> Result<Array<T>> {
    let lines = numbered_lines(text).filter(|(_, line)| comment(line).is_none());
    let mut bytes = 0;
    let sample: Vec<_> = (lines.clone().filter(|(_, line)| !line.trim_matches(' ').is_empty()).enumerate())
        .take_while(|(count, (_, line))| {
            bytes += line.len();
            *count < SAMPLE_ROWS && (*count < 10 || bytes < SAMPLE_BYTES)
        })
        .map(|(_, line)| line)
        .collect();
    let mut separator = Separator::for_lines(&sample);
    let top = sample.first().map_or(0, |(number, _)| *number);
    let comments = numbered_lines(text).take_while(|(number, _)| *number < top);
    let comment = comments.filter_map(|(number, line)| Some((number, comment(line)?))).last();
    let mut rows: Vec<_> =
        sample.iter().map(|&line| separator.row(line)).filter(|row| !row.is_blank()).collect();
    while rows.pop_if(|row| row.len() == 0).is_some() {}
    let Layout { first_line, width, labels, names, is_one_column } =
        Layout::of(&rows, comment.map(|line| separator.row(line)), separator, stated)?;
    if is_one_column {
        separator = Separator(b';');
    }

    if width == 1 || labels > 0 {
        check_comments(text, top, separator, width)?;
    }
    if separator.0 == b';'
        && width == 1
        && first_line == top
        && rows[0].written > 1
        && rows[0].cell(0).contains(',')
    {
        return Err(at_line(top, "the comma could separate values or mark decimals")
            .with_hint("remove the `;` that ends each line"));
    }

    let header_line = rows.iter().map(|row| row.line).take_while(|&line| line < first_line).last();
    // A blank line is all that a missing value leaves of a row of one column.
    let is_gap = |row: &Row| !row.is_blank() || width == 1;
    let under_header = header_line.filter(|_| !names.is_empty() || is_one_column);
    let rows = lines.skip_while(|(number, _)| *number <= under_header.unwrap_or(first_line - 1));
    let rows = rows.map(|line| separator.row(line));
    let has_commas = separator.0 != b',' && text.contains(',') || text.contains('"');
    let numbers = Numbers::for_rows(rows.clone().take(if has_commas { usize::MAX } else { 0 }), labels);
    let (mut values, mut count, mut gap) = (Vec::new(), 0, None);
    for row in rows {
        let line = row.line;
        if row.len() == 0 {
            // Spreadsheets leave empty rows at the end. pandas writes a missing value in one column as `""`.
            if row.quoted[0] && width == 1 {
                return Err(missing_row(line));
            }
            gap = gap.or(is_gap(&row).then_some(line));
            continue;
        }
        if line < first_line {
            continue;
        }
        if let Some(gap) = gap {
            return Err(missing_row(gap));
        }
        for (column, cell) in (1..).zip(&row.cells).skip(labels) {
            let is_first_word = || {
                count == 0
                    && (names.is_empty() || column == labels + 1)
                    && stated.header.is_none()
                    && Kind::of(cell) != Kind::Value
            };
            values.push(numbers.read(line, column, cell).map_err(|error| match error.hint() {
                None if is_first_word() => error.with_hint(
                    "if this row is a header, add --header; if this column holds labels, add --row-labels",
                ),
                _ => error,
            })?);
        }
        if row.len() != width {
            return Err(at_line(
                line,
                format_args!("{} values, but line {first_line} has {width}", row.len()),
            ));
        }
        count += 1;
    }
    Ok(Array { column_names: names, ..Array::new(vec![count, width - labels], values) })
}

/// Refuses a line below `top` that starts as a comment does and may be a row: one with a label such as `#1`, or a
/// spreadsheet's `####`.
fn check_comments(text: &str, top: usize, separator: Separator, width: usize) -> Result<()> {
    let may_be_row = |&(number, line): &(usize, &str)| {
        let Some(rest) = comment(line).filter(|rest| number > top && !rest.starts_with(' ')) else {
            return false;
        };
        let row = separator.row((number, rest));
        match width {
            1 => !rest.is_empty() && rest.trim_end().bytes().all(|byte| byte == b'#'),
            _ => row.len() == width && row.kinds().next_back() == Some(Kind::Value),
        }
    };
    numbered_lines(text).find(may_be_row).map_or(Ok(()), |(number, _)| {
        Err(at_line(number, "this could be a comment or a row")
            .with_hint("put a space after a comment's mark, or double quotes around a label"))
    })
}

/// With `is_file`, a first value of zero is written as `0.0` where `0` could begin a header or an index.
pub(super) fn write<T: Element>(
    mut to: impl Write,
    columns: usize,
    values: &[T],
    separator: u8,
    is_file: bool,
) -> io::Result<()> {
    let is = |at: usize, number: f64| values.get(at).is_some_and(|value| value.number().real() == number);
    let may_count = is_file && is(0, 0.0) && (columns == 1 || is(1, 1.0) || is(columns, 1.0));
    for (at, value) in (1..).zip(values) {
        value.write(&mut to)?;
        if at == 1 && may_count && T::SCALAR.kind == naga::ScalarKind::Float {
            to.write_all(b".0")?;
        }
        to.write_all(&[if at % columns == 0 { b'\n' } else { separator }])?;
    }
    Ok(())
}
