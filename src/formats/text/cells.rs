//! Lines as cells, and what kind of thing each cell holds.

use crate::formats::number::{Refusal, parse};

/// In the order in which a tie is settled. A space stands for any run of white space.
const SEPARATORS: [u8; 5] = *b"\t;|, ";
/// What programs write where a value is missing.
const MISSING: [&str; 14] = [
    "na",
    "n/a",
    "n.a.",
    "n.d.",
    "<na>",
    "nat",
    "null",
    "none",
    "nil",
    "missing",
    "error",
    "failed",
    "unknown",
    "undefined",
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Empty,
    Value,
    /// It stands where a value should, as `NA`, `#DIV/0!`, `<0.01` and `5 kg` do. It is never a name or a label.
    Spoiled,
    /// A name, a label, or a date.
    Word,
}

impl Kind {
    pub fn of(cell: &str) -> Self {
        let is_number = parse::<f64>(&cell.replace(',', ".")) != Err(Refusal::NotANumber);
        let number = cell.trim_start_matches(|c: char| !c.is_alphanumeric());
        let digits = number.split(|c: char| !c.is_ascii_digit() && c != '.').next().unwrap_or_default();
        let letters = cell.chars().filter(|c| c.is_alphabetic()).count();
        let is_date = cell.starts_with(|c: char| c.is_ascii_digit())
            && (cell.contains(':')
                || cell.matches(['-', '/']).count() == 2
                || cell.split('.').map(str::len).eq([2, 2, 4]));
        match cell {
            "" => Self::Empty,
            _ if is_number || truth(cell).is_some() => Self::Value,
            _ if is_date => Self::Word,
            _ if !digits.is_empty() && (letters <= 3 || digits.contains('.')) => Self::Spoiled,
            _ if number.is_empty() || starts_with_error(cell) => Self::Spoiled,
            _ if MISSING.iter().any(|word| cell.eq_ignore_ascii_case(word)) => Self::Spoiled,
            _ => Self::Word,
        }
    }
}

/// The number that `True` or `FALSE` stands for.
pub(super) fn truth(cell: &str) -> Option<&'static str> {
    [("false", "0"), ("true", "1")]
        .into_iter()
        .find(|(word, _)| cell.eq_ignore_ascii_case(word))
        .map(|found| found.1)
}

/// Whether text starts with a spreadsheet's `#DIV/0!` or the like, which looks like a comment and is data.
fn starts_with_error(text: &str) -> bool {
    let cell = text.split([',', ';', '\t', '|']).next().unwrap_or_default();
    let too_narrow = cell.len() > 2 && cell.len() < text.len() && cell.bytes().all(|byte| byte == b'#');
    let shouted = cell.ends_with(['!', '?']) && !cell.contains(|c: char| c.is_lowercase() || c == ' ');
    too_narrow || cell.starts_with('#') && (shouted || cell.starts_with("#N/") || cell == "#NV")
}

/// The text of a line that is a comment.
pub(super) fn comment(line: &str) -> Option<&str> {
    let line = line.trim_start();
    line.strip_prefix(['#', '%']).filter(|_| !starts_with_error(line))
}

#[derive(Clone)]
pub(super) struct Row {
    pub line: usize,
    /// Without the empty cells at its end.
    pub cells: csv::StringRecord,
    /// The number of cells with those.
    pub written: usize,
    /// Whether its first cell is in quotes, and whether its last one is.
    pub quoted: [bool; 2],
}

impl Row {
    pub fn len(&self) -> usize {
        self.cells.len()
    }

    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).unwrap_or_default()
    }

    pub fn kinds(&self) -> impl DoubleEndedIterator<Item = Kind> {
        self.cells.iter().map(Kind::of)
    }

    pub fn is_words(&self) -> bool {
        self.kinds().all(|kind| matches!(kind, Kind::Word | Kind::Empty))
    }

    /// Whether the line has nothing on it, not even a separator.
    pub fn is_blank(&self) -> bool {
        self.len() == 0 && self.written <= 1 && !self.quoted[0]
    }
}

/// Splits lines into cells.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Separator(pub u8);

impl Separator {
    /// The one that gives the most values at the ends of rows. A title, a label or a footer may hold any punctuation.
    pub fn for_lines(lines: &[(usize, &str)]) -> Self {
        let values = |separator: &Self| {
            let (mut values, mut spoiled) = (0, 0);
            for &line in lines {
                for kind in separator.row(line).kinds().rev().take_while(|&kind| kind != Kind::Word) {
                    values += usize::from(kind == Kind::Value);
                    spoiled += usize::from(kind == Kind::Spoiled);
                }
            }
            // One that no line has would give the same cells as any other such.
            let is_used = || lines.iter().any(|(_, line)| line.trim().contains(char::from(separator.0)));
            (values, std::cmp::Reverse(spoiled), separator.0 != b' ' && is_used())
        };
        SEPARATORS.map(Self).into_iter().rev().max_by_key(values).unwrap_or(Self(b','))
    }

    pub fn row(self, (line, text): (usize, &str)) -> Row {
        let mut cells: csv::StringRecord = match self.0 {
            b' ' => (text.split('"').enumerate())
                .flat_map(|(at, part)| {
                    let is_quoted = at % 2 == 1;
                    part.split(move |c: char| c.is_ascii_whitespace() && !is_quoted)
                        .filter(move |cell| is_quoted || !cell.is_empty())
                })
                .collect(),
            separator if !text.contains('"') => text.split(char::from(separator)).collect(),
            separator => {
                let mut reader = csv::ReaderBuilder::new()
                    .has_headers(false)
                    .delimiter(separator)
                    .from_reader(text.as_bytes());
                reader.records().next().and_then(|record| record.ok()).unwrap_or_default()
            }
        };
        cells.trim();
        if text.contains(['#', '%']) {
            cells = without_comment(cells, self.0 == b' ');
        }
        let written = cells.len();
        while cells.iter().next_back() == Some("") {
            cells.truncate(cells.len() - 1);
        }
        Row {
            line,
            cells,
            written,
            quoted: [text.trim_start().starts_with('"'), text.trim_end().ends_with('"')],
        }
    }
}

/// A comment starts after a value. `5%` and `5 %` are percentages, so one that starts with `%` must have words.
fn without_comment(cells: csv::StringRecord, is_spaced: bool) -> csv::StringRecord {
    let is_comment = |text: &str, next: &str| {
        let has_words =
            |rest: &str| rest.contains(char::is_alphabetic) || is_spaced && Kind::of(next) == Kind::Word;
        comment(text).is_some_and(|rest| text.starts_with('#') || has_words(rest))
    };
    for (column, cell) in cells.iter().enumerate() {
        let Some(at) = cell
            .find(['#', '%'])
            .filter(|&at| is_comment(&cell[at..], cells.get(column + 1).unwrap_or_default()))
        else {
            continue;
        };
        let own = cell[..at].trim_end();
        let value = if own.is_empty() { cells.get(column.wrapping_sub(1)) } else { Some(own) };
        let is_percentage = !own.is_empty() && cell[own.len()..].starts_with('%');
        if value.is_some_and(|value| Kind::of(value) == Kind::Value) && !is_percentage {
            return cells.iter().take(column).chain((!own.is_empty()).then_some(own)).collect();
        }
    }
    cells
}
