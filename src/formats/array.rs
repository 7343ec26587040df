//! An array as a file holds it, and the limits on its shape.

use super::Element;
use crate::{Error, Result};

/// An n-dimensional array in row-major order: the last dimension varies fastest.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Array<T> {
    /// The length of each dimension.
    pub shape: Vec<usize>,
    /// The values. Their number is the product of `shape`.
    pub values: Vec<T>,
    /// The names of the columns, if the array was read from a text file with a header.
    pub column_names: Vec<String>,
}

impl<T> Array<T> {
    pub(super) fn new(shape: Vec<usize>, values: Vec<T>) -> Self {
        Self { shape, values, column_names: Vec::new() }
    }
}

/// Values as `f64`s, whatever their type.
#[doc(hidden)]
pub fn reals<T: Element>(values: &[T]) -> impl Iterator<Item = f64> + Clone {
    values.iter().map(|value| value.number().real())
}

pub(super) fn columns(shape: &[usize]) -> usize {
    if shape.len() > 1 { shape[shape.len() - 1].max(1) } else { 1 }
}

/// Refuses a size that a file has too few entries to account for, so that a few bytes cannot claim all memory.
pub(super) fn check_size(size: u128, entries: u128, what: &str) -> Result<()> {
    /// A size is believed up to this. Beyond it there must be an entry for every `SPARSEST`.
    const TRUSTED: u128 = 1 << 26;
    const SPARSEST: u128 = 1 << 16;
    let most = TRUSTED.max(entries.saturating_mul(SPARSEST));
    if size > most {
        return Err(Error::input(format!(
            "too large to hold{what}, and a file of {entries} entries may declare {most}"
        )));
    }
    Ok(())
}

pub(super) fn check_sparse_shape(shape: [usize; 2], entries: u128) -> Result<()> {
    let mut sides = shape.into_iter().zip(["rows", "columns"]);
    sides.try_for_each(|(side, name)| check_size(side as u128, entries, &format!(": it has {side} {name}")))
}

pub(super) fn matrix_shape(shape: &[usize]) -> Result<[usize; 2]> {
    match *shape {
        [] => Ok([1, 1]),
        [rows] => Ok([rows, 1]),
        [rows, columns] => Ok([rows, columns]),
        _ => Err(Error::input(format!("has shape {shape:?}, and a matrix has at most two dimensions"))),
    }
}
