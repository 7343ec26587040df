//! Which rows of a table are its titles and its header, and which columns hold labels. A table with one sensible
//! reading gets it. Any other is refused, unless the reader has been told which is meant.

use super::cells::{Kind, Row, Separator};
use crate::formats::at_line;
use crate::{Error, Result};

/// What the caller has said about a file, where it has said anything.
#[derive(Clone, Copy, Debug, Default)]
pub(in crate::formats) struct Stated {
    pub header: Option<bool>,
    pub row_labels: Option<bool>,
}

pub(super) struct Layout {
    /// The line of the first row of values.
    pub first_line: usize,
    /// The cells in each such row, and how many of those are labels.
    pub width: usize,
    pub labels: usize,
    /// The header's names for the columns of values, if it has any.
    pub names: Vec<String>,
    /// Whether each line is one number, which may have a decimal comma.
    pub is_one_column: bool,
}

/// The first rows of a table, parted into what may be titles or a header, and the rest.
struct Top<'a> {
    above: &'a [Row],
    body: &'a [Row],
    width: usize,
}

impl Layout {
    /// `rows` are the first that are not blank. `comment` is the last comment above them, where NumPy puts a header.
    pub fn of(rows: &[Row], comment: Option<Row>, separator: Separator, stated: Stated) -> Result<Self> {
        let mut top = Top::of(rows, separator)?;
        let header = top.header(separator, stated)?;
        let (first, is_in_body) = (&top.body[0], header.is_some_and(|header| !header.is_words()));
        let width = first.len();
        top.width = width;
        top.check_gap(header, stated)?;
        let mut layout =
            Self { first_line: first.line, width, labels: 0, names: Vec::new(), is_one_column: false };
        if separator.0 == b',' && top.is_column_with_decimal_commas(header, stated)? {
            return Ok(Self { width: 1, is_one_column: true, ..layout });
        }
        if let Some(header) =
            header.filter(|header| header.len() > width && (is_in_body || stated.header.is_none()))
        {
            let cause =
                format!("{width} values, but the header in line {} has {} names", header.line, header.len());
            return Err(at_line(first.line, cause));
        }
        let comment = comment.filter(|comment| comment.len() == width && comment.is_words());
        let header = header.or(comment.as_ref());
        layout.labels = top.labels(header, stated.row_labels)?;
        if let Some(header) =
            header.filter(|header| header.len() + layout.labels >= width && header.len() <= width)
        {
            layout.names =
                header.cells.iter().skip(header.len() + layout.labels - width).map(Into::into).collect();
        }
        Ok(layout)
    }
}

impl<'a> Top<'a> {
    fn of(rows: &'a [Row], separator: Separator) -> Result<Self> {
        let full: Vec<_> = rows.iter().filter(|row| !row.is_words()).collect();
        let usual = full.get(full.len() / 2).ok_or_else(|| Error::input("holds no numbers"))?;
        let has_labels = Kind::of(usual.cell(0)) == Kind::Word;
        // A title may have a number in it, as `Samples,3` and `2024 results` do.
        let is_title = |at: usize| {
            let row = &rows[at];
            let is_year = separator.0 == b' ' && is_year(row.cell(0)) && Kind::of(row.cell(1)) == Kind::Word;
            let is_above_header = || rows[at..].iter().any(|row| row.len() == usual.len() && row.is_words());
            (Kind::of(row.cell(0)) == Kind::Word || is_year)
                && row.len() != usual.len()
                && (!has_labels || is_above_header())
        };
        let first = (0..rows.len()).find(|&at| !rows[at].is_words() && !is_title(at));
        let (above, body) = rows.split_at(first.unwrap_or_default());
        Ok(Self { above, body, width: usual.len() })
    }

    /// Finds the header, and takes it out of the body if it is there.
    fn header(&mut self, separator: Separator, stated: Stated) -> Result<Option<&'a Row>> {
        let words = self.header_in_words(separator);
        let whole = words.filter(|header| header.len() == self.width);
        let is_numbered = self.has_numbered_header(whole);
        // The upper level of a header of several levels repeats its names, and the next may be numbers.
        let has_levels = whole.is_some_and(|header| {
            (1..header.len()).any(|at| !header.cell(at).is_empty() && header.cell(at) == header.cell(at - 1))
        }) && self.above.iter().filter(|row| row.len() == self.width).count() == 1;
        let is_title = words.is_none_or(|row| row.len() == 1 && self.width > 1 && !row.quoted[0]);
        let is_taken = match (stated.header, whole) {
            (Some(false), Some(header)) if !has_levels => {
                return Err(at_line(
                    header.line,
                    "this row has names and no numbers, but --no-header was given",
                ));
            }
            (Some(false), _) => return Ok(whole),
            (None, _) if !is_numbered && (has_levels || is_title && self.may_have_header()) => {
                let cause =
                    "this row could be a header of numbers, as pandas writes one, or the first row of values";
                return Err(at_line(self.body[0].line, cause)
                    .with_hint("add --header to skip it, or --no-header to read it as values"));
            }
            (None, _) => is_numbered,
            (Some(true), _) => {
                let is_column = separator.0 == b',' && self.is_column_with_decimal_commas(words, stated)?;
                let is_gap = !self.above.is_empty() && self.above.iter().all(|row| row.len() == 0);
                is_numbered || has_levels || is_title && !is_column && !is_gap
            }
        };
        if is_taken { self.take_first().map(Some) } else { Ok(words) }
    }

    fn header_in_words(&self, separator: Separator) -> Option<&'a Row> {
        let mut rows = self.above.iter().rev().filter(|row| row.len() > 0 && row.is_words());
        // A spreadsheet pads a title with empty cells.
        let is_padded = |row: &Row| {
            row.kinds().filter(|&kind| kind == Kind::Word).count() == 1
                && row.written > row.len()
                && (row.len() < self.width || row.written > self.body[0].written)
        };
        let may_be_header = |row: &&Row| {
            let is_next = row.line + 1 == self.body[0].line;
            let is_long = row.len() > self.width && (separator.0 != b' ' || row.quoted[0]);
            !is_padded(row) && is_next && (row.len() + 1 == self.width || is_long)
        };
        rows.clone()
            .find(|row| row.len() == self.width && !is_padded(row))
            .or(rows.next().filter(may_be_header))
    }

    fn take_first(&mut self) -> Result<&'a Row> {
        let (first, rest) = (&self.body[0], &self.body[1..]);
        // pandas puts the names of a named index on a row of their own, below a header of several levels.
        let is_below_level = self.above.iter().any(|row| row.len() == first.len());
        self.body = &rest
            [usize::from(is_below_level && rest.first().is_some_and(|row| names_index(row, first.len())))..];
        match self.body.first() {
            None => Err(Error::input("holds no numbers")),
            Some(row) if row.len() == 0 => Err(missing_row(row.line)),
            Some(_) => Ok(first),
        }
    }

    /// Whether the first row can only be numbers that name columns, because of what stands above the labels.
    fn has_numbered_header(&self, words: Option<&Row>) -> bool {
        let (first, rest) = (&self.body[0], &self.body[1..]);
        let corner = first.kinds().take_while(|&kind| matches!(kind, Kind::Empty | Kind::Word)).count();
        let names = || first.cells.iter().skip(corner);
        let below = || rest.iter().map(|row| row.cell(0));
        // R quotes names and no values.
        let is_quoted = first.quoted == [true; 2] && !first.cell(first.len() - 1).contains(',');
        match (Kind::of(first.cell(0)), words) {
            _ if rest.is_empty() || below().any(str::is_empty) => false,
            (_, None) if is_quoted && rest.iter().all(|row| !row.quoted[1]) => true,
            (Kind::Empty, Some(words)) => words.cell(0).is_empty(),
            (Kind::Empty, None) => {
                counts(names(), 0) || rest.len() > 1 && is_index(below()) || below().all(is_word)
            }
            (Kind::Word, _) => {
                let is_over_numbers =
                    (0..corner).any(|column| !rest.iter().all(|row| is_word(row.cell(column))));
                is_over_numbers && counts(names(), 0) && first.len() > 2 || is_unnamed(first.cell(0))
            }
            _ => false,
        }
    }

    fn may_have_header(&self) -> bool {
        let (first, rest) = (&self.body[0], &self.body[1..]);
        let labels = self.word_columns();
        let names = || first.cells.iter().skip(labels);
        let is_whole = |row: &Row| row.cells.iter().skip(labels).all(|cell| cell.parse::<i128>().is_ok());
        let is_alone =
            is_whole(first) && !rest.is_empty() && rest.iter().all(|row| row.len() == 0 || !is_whole(row));
        let years =
            first.cell(labels).parse().is_ok_and(|from| counts(names(), from)) && names().all(is_year);
        // A pivot table has sorted numbers for names, beside the name of its labels.
        let is_sorted = names()
            .map(|cell| cell.replace(',', ".").parse::<f64>().ok())
            .is_sorted_by(|a, b| a.is_some() && a < b);
        let is_pivot = labels > 0 && !rest.is_empty() && (is_alone || is_sorted && names().count() >= 2);
        counts(names(), 0) && (names().count() >= 3 || is_alone) || years && names().count() >= 2 || is_pivot
    }

    /// Refuses a row without values that may be the first row of the table. One of empty cells below a title is only a gap.
    fn check_gap(&self, header: Option<&Row>, stated: Stated) -> Result<()> {
        let after = header.map_or(0, |header| header.line);
        let has_levels = self.above.iter().filter(|row| row.len() == self.width).count() > 1;
        let is_titled = self.above.iter().any(|row| row.len() > 0) || stated.header == Some(true);
        let is_missing = |row: &&Row| match header {
            _ if row.line <= after => false,
            _ if row.len() == 0 => header.is_some() || !is_titled,
            Some(_) => {
                row.written >= self.width
                    && !(has_levels && row.line == after + 1 && names_index(row, self.width))
            }
            None => {
                row.written >= self.width
                    && row.line + 1 == self.body[0].line
                    && row.len() <= self.word_columns()
            }
        };
        self.above.iter().find(is_missing).map_or(Ok(()), |row| Err(missing_row(row.line)))
    }

    fn is_column_with_decimal_commas(&self, header: Option<&Row>, stated: Stated) -> Result<bool> {
        let is_number = |row: &Row| {
            let is_digits = |cell: &str| cell.bytes().all(|byte| byte.is_ascii_digit());
            let fraction = row.cell(1).split(['e', 'E']).next().unwrap_or_default();
            row.len() <= 2
                && !row.quoted[0]
                && is_digits(row.cell(0).trim_start_matches('-'))
                && is_digits(fraction)
        };
        let Some(header) = header.filter(|header| header.written == 1) else { return Ok(false) };
        if stated.row_labels.is_some()
            || !self.body.iter().all(is_number)
            || self.body.iter().all(|row| row.len() < 2)
        {
            return Ok(false);
        }
        let may_be_title = header.cell(0).contains(' ') && !header.quoted[0];
        if may_be_title && stated.header.is_none() && self.body.iter().all(|row| row.len() == 2) {
            let cause =
                "this could be the header of one column with decimal commas, or a title above two columns";
            return Err(
                at_line(header.line, cause).with_hint("add --header for one column, or --no-header for two")
            );
        }
        Ok(true)
    }

    fn column(&self, column: usize) -> impl Iterator<Item = &str> + Clone {
        self.body.iter().filter(|row| row.len() == self.width).map(move |row| row.cell(column))
    }

    fn word_columns(&self) -> usize {
        (0..self.width.saturating_sub(1)).take_while(|&column| self.column(column).all(is_word)).count()
    }

    fn labels(&self, header: Option<&Row>, given: Option<bool>) -> Result<usize> {
        let (first, most) = (&self.body[0], self.width - 1);
        let whole = header.filter(|header| header.len() == self.width);
        let short = header.filter(|header| header.len() == most && most > 0);
        let name = |column: usize| whole.map(|header| header.cell(column));
        let is_whole_numbers = |column: usize| self.column(column).all(|cell| cell.parse::<i64>().is_ok());
        // A title in the second column looks like the one name of a header.
        let is_level = |row: &&Row| {
            row.len() == self.width && row.kinds().filter(|&kind| kind == Kind::Word).count() > 1
        };
        let levels =
            || whole.into_iter().chain(self.above.iter().filter(is_level).filter(|_| whole.is_some()));
        let unnamed = |column| {
            levels().any(|level| is_unnamed(level.cell(column))) && (most > 1 || !first.cell(0).contains('.'))
        };
        let is_quoted = self
            .body
            .iter()
            .all(|row| row.len() == 0 || row.quoted == [true, false] && !row.cell(0).contains(','));
        let from_r =
            is_quoted || short.is_some() && most > 1 && self.body.len() > 1 && counts(self.column(0), 1);
        let is_certain =
            |column: usize| unnamed(column) || column == 0 && from_r || self.column(column).all(is_word);
        let certain = (0..most).take_while(|&column| is_certain(column)).count();

        let counting = self.body.len() > 1 && is_index(self.column(certain));
        let suspects = match name(certain) {
            _ if certain == most || certain > 0 && (whole.is_none() || unnamed(certain - 1)) => 0,
            Some(_) if certain + 2 <= most && name(certain + 1).is_some_and(is_unnamed) => 2,
            Some(_) if certain + 2 <= most && self.is_nested_index(certain) => 2,
            Some(name) => {
                usize::from(is_unnamed(name) || counting || is_index_name(name) && is_whole_numbers(certain))
            }
            None if short.is_some() && most > 1 => usize::from(is_whole_numbers(0)),
            None => {
                let has_decimals =
                    (1..self.width).any(|column| self.column(column).all(|cell| cell.contains('.')));
                usize::from(self.body.len() >= 3 && counts(self.column(0), 0) && has_decimals)
            }
        };
        match given {
            Some(true) if most == 0 => Err(Error::input("has only one column, but --row-labels was given")),
            Some(true) => Ok((certain + suspects).max(1)),
            Some(false) if suspects == 0 => Ok(0),
            None if suspects > 0 => {
                let named = name(certain).map(|name| format!(" ({name:?})")).unwrap_or_default();
                Err(Error::input(format!(
                    "column {}{named} could hold row labels, such as an index, or values",
                    certain + 1
                ))
                .with_hint("add --row-labels to skip it, or --no-row-labels to read it as values"))
            }
            _ => Ok(certain),
        }
    }

    /// Whether two columns count as the levels of an index do: 0 0, 0 1, 1 0, 1 1.
    fn is_nested_index(&self, outer: usize) -> bool {
        let pairs = self.column(outer).zip(self.column(outer + 1));
        let pairs: Option<Vec<(u32, u32)>> = pairs.map(|(a, b)| a.parse().ok().zip(b.parse().ok())).collect();
        pairs.is_some_and(|pairs| {
            let follows = |[(a, b), next]: [(u32, u32); 2]| {
                next == (a, b.wrapping_add(1)) || next.0 > a && next.1 == pairs[0].1
            };
            pairs.len() >= 3
                && pairs[0].0 == pairs[1].0
                && pairs[0].0 < pairs[pairs.len() - 1].0
                && pairs.windows(2).all(|two| follows([two[0], two[1]]))
        })
    }
}

pub(super) fn missing_row(line: usize) -> Error {
    at_line(line, "the row's values are missing")
        .with_hint("remove the line if it is not a row, or write NaN for each value")
}

/// Whether a row could be the one on which pandas puts the names of the index, below a header of several levels.
fn names_index(row: &Row, width: usize) -> bool {
    (1..width).contains(&row.len())
        && row.is_words()
        && !row.cell(0).starts_with(|c: char| c.is_ascii_digit())
}

fn counts<'a>(cells: impl Iterator<Item = &'a str>, from: u64) -> bool {
    let mut cells = cells.peekable();
    cells.peek().is_some() && cells.zip(from..).all(|(cell, number)| cell == number.to_string())
}

/// pandas counts rows from 0, and R from 1.
fn is_index<'a>(cells: impl Iterator<Item = &'a str> + Clone) -> bool {
    counts(cells.clone(), 0) || counts(cells, 1)
}

fn is_word(cell: &str) -> bool {
    Kind::of(cell) == Kind::Word
}

fn is_year(cell: &str) -> bool {
    cell.parse::<u32>().is_ok_and(|year| (1900..2100).contains(&year))
}

/// pandas calls an unnamed column this when it reads a file back, and readr calls it `...1`.
fn is_unnamed(name: &str) -> bool {
    name.is_empty() || name.starts_with("Unnamed: ") || name.starts_with("...")
}

fn is_index_name(name: &str) -> bool {
    const NAMES: [&str; 13] = [
        "id", "idx", "index", "key", "label", "name", "no", "nr", "row", "rowid", "rowname", "sample",
        "level_0",
    ];
    let lower = name.to_lowercase();
    let last = lower.rsplit(|c: char| !c.is_alphanumeric()).find(|word| !word.is_empty()).unwrap_or_default();
    NAMES.contains(&lower.as_str()) || NAMES.contains(&last) || name.ends_with("ID") || name.ends_with("Id")
}
