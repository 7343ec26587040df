//! The first line of a file, and what it makes of the others.

use crate::formats::Element;
use crate::formats::number::parse;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Symmetry {
    General,
    Symmetric,
    Skew,
}

pub(super) struct Banner {
    pub vector: bool,
    pub coordinate: bool,
    pub pattern: bool,
    pub symmetry: Symmetry,
}

impl Banner {
    pub fn parse(line: &str) -> Result<Self, String> {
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
    pub fn sizes(&self, line: &str) -> Result<(usize, usize, u128), String> {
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
    pub fn entry<T: Element>(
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

pub(super) fn value<T: Element>(word: &str) -> Result<T, String> {
    parse(word).map_err(|refusal| refusal.of(word))
}
