//! Descriptors with more precision than f32, for L2 and L1. Those distances do not change when every row is shifted
//! alike, so columns far from zero are moved there before they are rounded. What rounding still loses is held against the
//! distances that are found.

use std::collections::HashMap;
use std::hash::{DefaultHasher, Hasher};
use std::path::{Path, PathBuf};

use gpuslice::{Descriptors, Matches, Metric};

use crate::failure::{Failure, Outcome};

/// The share of a distance that rounding may be worth.
const TOLERANCE: f64 = 0.01;

#[derive(Clone, Copy)]
struct Column {
    least: f64,
    most: f64,
    is_whole: bool,
    is_exact: bool,
}

fn is_exact(value: f64) -> bool {
    f64::from(value as f32) == value || !value.is_finite()
}

/// What is subtracted from each column of some sets of one width.
pub struct Shift {
    by: Vec<f64>,
    /// Whether a column is rounded even so.
    is_rounded: Vec<bool>,
}

impl Shift {
    pub fn of<'a>(sets: impl Iterator<Item = &'a [f64]> + Clone, width: usize) -> Self {
        let cells =
            || sets.clone().flat_map(|set| set.chunks(width.max(1))).flat_map(|row| row.iter().enumerate());
        let none = Column { least: f64::INFINITY, most: f64::NEG_INFINITY, is_whole: true, is_exact: true };
        let mut columns = vec![none; width];
        for (at, &value) in cells().filter(|(_, value)| value.is_finite()) {
            let column = &mut columns[at];
            (column.least, column.most) = (column.least.min(value), column.most.max(value));
            column.is_whole &= value.fract() == 0.0;
            column.is_exact &= is_exact(value);
        }
        let shift = |&Column { least, most, is_whole, is_exact }: &Column| match least.midpoint(most) {
            _ if is_exact => 0.0,
            middle if is_whole => middle.round(),
            middle if middle.abs() > 4.0 * (most - least) => middle,
            _ => 0.0,
        };
        let (by, mut is_rounded) = (columns.iter().map(shift).collect::<Vec<_>>(), vec![false; width]);
        cells().for_each(|(at, value)| is_rounded[at] |= !is_exact(value - by[at]));
        Self { by, is_rounded }
    }

    /// Also returns what was lost, if anything may have been.
    pub fn round(
        &self,
        path: &Path,
        values: &[f64],
        metric: Metric,
    ) -> Outcome<(Descriptors<'static>, Option<Loss>)> {
        let (width, power) = (self.by.len(), if metric == Metric::L1 { 1 } else { 2 });
        let rounded: Vec<_> =
            values.iter().zip(self.by.iter().cycle()).map(|(value, by)| (value - by) as f32).collect();
        let row = |(exact, rounded): (&[f64], &[f32])| {
            let lossy = rounded
                .iter()
                .zip(&self.is_rounded)
                .filter(|(value, is_rounded)| **is_rounded && value.is_finite());
            let size = lossy
                .map(|(value, _)| f64::from(value.abs()).powi(power))
                .sum::<f64>()
                .powf(1.0 / f64::from(power));
            // Both this row and its neighbour move, each by up to half of f32's epsilon.
            Row { blur: size * f64::from(f32::EPSILON), exact: hash(exact), rounded: hash(rounded) }
        };
        let loss = self.is_rounded.contains(&true).then(|| Loss {
            path: path.into(),
            rows: values.chunks(width).zip(rounded.chunks(width)).map(row).collect(),
        });
        Ok((
            Descriptors::new(rounded, width).map_err(|error| Failure::from(error).about(path.display()))?,
            loss,
        ))
    }
}

/// Adding zero makes both zeros alike.
fn hash<T: Copy + Into<f64>>(row: &[T]) -> u64 {
    let mut hasher = DefaultHasher::new();
    row.iter().for_each(|&value| hasher.write_u64((value.into() + 0.0).to_bits()));
    hasher.finish()
}

struct Row {
    /// The most that rounding changes a distance to a row near this one.
    blur: f64,
    /// Hashes of its values before and after.
    exact: u64,
    rounded: u64,
}

pub struct Loss {
    path: PathBuf,
    rows: Vec<Row>,
}

impl Loss {
    /// Checks the distances that these queries found.
    pub fn check_matches(&self, train: &Self, found: &Matches, metric: Metric) -> Outcome {
        for found in found {
            let (query, neighbour) = (&self.rows[found.query as usize], &train.rows[found.train as usize]);
            if query.exact != neighbour.exact && query.blur >= TOLERANCE * length(found.distance, metric) {
                return Err(self.refuse(format!(
                    "row {} is too near to row {} of {} for f32 to give their distance",
                    found.query,
                    found.train,
                    train.path.display()
                )));
            }
        }
        Ok(())
    }

    /// A row that rounding moves out of the radius would not be found at all.
    pub fn check_radius(&self, radius: f32, metric: Metric) -> Outcome {
        match self.rows.iter().position(|row| radius > 0.0 && row.blur > TOLERANCE * length(radius, metric)) {
            Some(at) => {
                Err(self.refuse(format!("row {at} is too large for f32 to resolve a radius of {radius}")))
            }
            None => Ok(()),
        }
    }

    /// A ratio test or a cross-check drops matches unseen where two rows have become one.
    pub fn check_distinct(&self) -> Outcome {
        let mut firsts = HashMap::new();
        for (at, row) in self.rows.iter().enumerate() {
            let first = *firsts.entry(row.rounded).or_insert(at);
            if self.rows[first].exact != row.exact {
                return Err(self.refuse(format!("rows {first} and {at} differ, but are equal in f32")));
            }
        }
        Ok(())
    }

    fn refuse(&self, cause: String) -> Failure {
        Failure::input(format!("{cause}, even after a shift (rows count from 0)"))
            .with_hint(Some(
                "search a smaller region at a time, or save the files as float32 to accept the rounding",
            ))
            .about(self.path.display())
    }
}

fn length(distance: f32, metric: Metric) -> f64 {
    f64::from(if metric == Metric::SqEuclidean { distance.sqrt() } else { distance })
}
