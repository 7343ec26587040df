//! A matrix in compressed rows: checked, sorted, and without duplicates.

use std::fmt::Display;
use std::ops::Range;

use crate::util::{cores, in_parallel, zeroed};
use crate::{Error, Result};

/// The most rows, columns or entries. Kernels count them in `u32`s, and look a little past the last.
const LIMIT: usize = u32::MAX as usize - (1 << 16);
const MAX_THREADS: usize = 4;
const ENTRIES_A_THREAD: usize = 1 << 18;

pub(super) struct Csr {
    pub shape: [usize; 2],
    pub pointers: Vec<u32>,
    pub columns: Vec<u32>,
    pub values: Vec<f32>,
}

fn check_count(count: usize, what: &str) -> Result<()> {
    if count > LIMIT {
        return Err(Error::input(format!("a sparse matrix has at most {LIMIT} {what}, not {count}")));
    }
    Ok(())
}

fn check_shape([rows, columns]: [usize; 2]) -> Result<()> {
    check_count(rows, "rows").and(check_count(columns, "columns"))
}

/// `index`, if it is in `0..count`.
fn index_below(index: impl TryInto<usize>, count: usize) -> Option<u32> {
    index.try_into().ok().filter(|&index| index < count).map(|index| index as u32)
}

impl Csr {
    pub fn new<P, I>(shape: [usize; 2], pointers: &[P], columns: &[I], values: &[f32]) -> Result<Self>
    where
        P: Copy + Display + TryInto<usize>,
        I: Copy + Display + TryInto<usize>,
    {
        let ([rows, width], entries) = (shape, values.len());
        check_shape(shape).and(check_count(entries, "entries"))?;
        if pointers.len() != rows + 1 {
            return Err(Error::input(format!(
                "{rows} rows need {} row pointers, not {}",
                rows + 1,
                pointers.len()
            )));
        }
        if columns.len() != entries {
            return Err(Error::input(format!(
                "there are {} column indices, but {entries} values",
                columns.len()
            )));
        }
        let mut csr =
            Self { shape, pointers: zeroed(rows + 1)?, columns: zeroed(entries)?, values: zeroed(entries)? };
        let mut before = 0;
        for (at, (slot, &pointer)) in csr.pointers.iter_mut().zip(pointers).enumerate() {
            let cause = match index_below(pointer, entries + 1) {
                own if at == 0 && own != Some(0) => "the first must be 0".into(),
                own if at == rows && own != Some(entries as u32) => {
                    format!("the last must be the number of values, {entries}")
                }
                None => format!("there are {entries} values"),
                Some(own) if own < before => format!("the one before it is {before}"),
                Some(own) => {
                    (*slot, before) = (own, own);
                    continue;
                }
            };
            return Err(Error::input(format!("row pointer {at} is {pointer}, but {cause}")));
        }
        for (at, (slot, &column)) in csr.columns.iter_mut().zip(columns).enumerate() {
            *slot = index_below(column, width).ok_or_else(|| {
                let row = csr.pointers.partition_point(|&pointer| pointer as usize <= at) - 1;
                Error::input(format!(
                    "entry {at}, in row {row}, has column {column}, but there are {width} columns"
                ))
            })?;
        }
        csr.values.copy_from_slice(values);
        Ok(csr.tidied())
    }

    /// `triplets` is gone through several times.
    pub fn from_triplets<I: Copy + Display + TryInto<usize>>(
        shape: [usize; 2],
        triplets: impl Iterator<Item = (I, I, f32)> + Clone + Sync,
    ) -> Result<Self> {
        check_shape(shape)?;
        let [rows, width] = shape;
        let place = |at: usize, row: I, column: I| {
            index_below(row, rows).zip(index_below(column, width)).ok_or_else(|| {
                Error::input(format!(
                    "triplet {at} is at ({row}, {column}), outside a {rows} x {width} matrix"
                ))
            })
        };
        let (mut pointers, mut entries) = (zeroed::<u32>(rows + 1)?, 0);
        triplets.clone().try_for_each(|(row, column, _)| {
            pointers[place(entries, row, column)?.0 as usize + 1] += 1;
            entries += 1;
            check_count(entries, "entries")
        })?;
        (1..=rows).for_each(|at| pointers[at] += pointers[at - 1]);
        let (mut columns, mut values, mut next) = (zeroed(entries)?, zeroed(entries)?, pointers.clone());

        // Each write misses the cache, so threads gain even though all of them go through every triplet.
        let threads = cores().min(MAX_THREADS).min(entries.div_ceil(ENTRIES_A_THREAD));
        let (mut rest, mut first) = ((&mut next[..], &mut columns[..], &mut values[..]), 0);
        let shares = (1..=threads).filter_map(|share| {
            let end = pointers.partition_point(|&pointer| (pointer as usize) < entries * share / threads);
            let start = std::mem::replace(&mut first, end);
            let len = ..(pointers[end] - pointers[start]) as usize;
            Some((
                start,
                rest.0.split_off_mut(..end - start)?,
                rest.1.split_off_mut(len)?,
                rest.2.split_off_mut(len)?,
            ))
        });
        in_parallel(shares, |(start, next, columns, values)| {
            let index = |index: I| index.try_into().unwrap_or(usize::MAX);
            triplets.clone().for_each(|(row, column, value)| {
                if let Some(next) = next.get_mut(index(row).wrapping_sub(start)) {
                    let at = (*next - pointers[start]) as usize;
                    (columns[at], values[at], *next) = (index(column) as u32, value, *next + 1);
                }
            });
        });
        Ok(Self { shape, pointers, columns, values }.tidied())
    }

    pub fn row(&self, row: usize) -> Range<usize> {
        self.pointers[row] as usize..self.pointers[row + 1] as usize
    }

    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, f32)> + Clone {
        (0..self.shape[0]).flat_map(move |row| {
            self.row(row).map(move |at| (row, self.columns[at] as usize, self.values[at]))
        })
    }

    pub fn transposed(&self) -> Result<Self> {
        let turned = self.triplets().map(|(row, column, value)| (column, row, value));
        Self::from_triplets([self.shape[1], self.shape[0]], turned)
    }

    /// Sorts each row, and sums its duplicates in f64.
    fn tidied(mut self) -> Self {
        let (mut start, mut kept, mut sorted) = (0, 0, Vec::new());
        for pointer in &mut self.pointers[1..] {
            let row = std::mem::replace(&mut start, *pointer as usize)..*pointer as usize;
            if kept == row.start && self.columns[row.clone()].is_sorted_by(|column, next| column < next) {
                kept = row.end;
            } else {
                sorted.clear();
                sorted.extend(row.map(|at| (self.columns[at], self.values[at])));
                sorted.sort_by_key(|(column, _)| *column);
                for same in sorted.chunk_by(|one, other| one.0 == other.0) {
                    let sum = same.iter().map(|(_, value)| f64::from(*value)).sum::<f64>();
                    (self.columns[kept], self.values[kept]) = (same[0].0, sum as f32);
                    kept += 1;
                }
            }
            *pointer = kept as u32;
        }
        self.columns.truncate(kept);
        self.values.truncate(kept);
        self
    }
}
