//! The files of a search: descriptors and a mask.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gpuslice::formats::{Array, Element, Reader, holds};
use gpuslice::{Component, Descriptors, Metric, f16};

use super::rounding::{Loss, Shift};
use crate::failure::{Failure, Outcome};

pub struct Inputs {
    pub pairs: Vec<[Descriptors<'static>; 2]>,
    pub are_bytes: bool,
    /// For each file that had to be rounded.
    pub losses: HashMap<PathBuf, Loss>,
}

impl Inputs {
    /// Reads each file once. Bytes and halves stay as they are if every file has them, and all else is f32.
    pub fn read(pairs: &[[PathBuf; 2]], metric: Metric, reader: Reader) -> Outcome<Self> {
        let mut paths: Vec<_> = pairs.iter().flatten().map(PathBuf::as_path).collect();
        paths.sort();
        paths.dedup();
        let are_bytes = all_hold::<u8>(&paths)? && !paths.is_empty();
        let may_shift = matches!(metric, Metric::L2 | Metric::SqEuclidean | Metric::L1);
        let read: Option<fn(&Path, Reader) -> _> = match metric.is_binary() {
            true => Some(read_binary),
            false if are_bytes => Some(read_descriptors::<u8>),
            false if all_hold::<f16>(&paths)? => Some(read_descriptors::<f16>),
            false if !may_shift || all_hold::<f32>(&paths)? => Some(read_descriptors::<f32>),
            false => None,
        };
        let mut losses = HashMap::new();
        let sets: HashMap<_, _> = match read {
            Some(read) => {
                paths.into_iter().map(|path| Ok((path, read(path, reader)?))).collect::<Outcome<_>>()?
            }
            None => read_shifted(&paths, metric, reader, &mut losses)?,
        };
        let pair = |paths: &[PathBuf; 2]| {
            let [queries, train] = paths.each_ref().map(|path| sets[path.as_path()].clone());
            if queries.width() != train.width() && !queries.is_empty() && !train.is_empty() {
                let [query_path, train_path] = paths.each_ref().map(|path| path.display());
                let hint =
                    (queries.len() == train.len()).then_some("each descriptor must be a row, not a column");
                return Err(Failure::input(format!(
                    "{query_path} has rows of {} values and {train_path} has rows of {}: the widths must be equal",
                    queries.width(),
                    train.width()
                ))
                .with_hint(hint));
            }
            Ok([queries, train])
        };
        Ok(Self { pairs: pairs.iter().map(pair).collect::<Outcome<_>>()?, are_bytes, losses })
    }
}

fn all_hold<T: Element>(paths: &[&Path]) -> Outcome<bool> {
    paths.iter().try_fold(true, |all, path| Ok(all && holds::<T>(path)?))
}

fn read_shifted<'p>(
    paths: &[&'p Path],
    metric: Metric,
    reader: Reader,
    losses: &mut HashMap<PathBuf, Loss>,
) -> Outcome<HashMap<&'p Path, Descriptors<'static>>> {
    let exact = paths.iter().map(|path| read_exactly(path, reader)).collect::<Outcome<Vec<_>>>();
    let exact = exact.or_else(|failure| read_long_integers(paths, reader).ok_or(failure))?;
    let mut shifts = HashMap::new();
    for &(_, width) in &exact {
        let alike = exact.iter().filter(move |(_, own)| *own == width).map(|(values, _)| &values[..]);
        shifts.entry(width).or_insert_with(|| Shift::of(alike, width));
    }
    let round = |(&path, (values, width)): (&&'p Path, (Vec<f64>, usize))| {
        let (set, loss) = shifts[&width].round(path, &values, metric)?;
        losses.extend(loss.map(|loss| (path.into(), loss)));
        Ok((path, set))
    };
    paths.iter().zip(exact).map(round).collect()
}

/// Integers that f64 would round, such as times in nanoseconds, less the first row. `None` unless f64 holds all of those.
fn read_long_integers(paths: &[&Path], reader: Reader) -> Option<Vec<(Vec<f64>, usize)>> {
    let sets = paths.iter().map(|path| read_rows::<i64>(path, reader).ok()).collect::<Option<Vec<_>>>()?;
    let less_first = |(values, width): &(Vec<i64>, usize)| {
        let first = sets
            .iter()
            .find(|(values, own)| own == width && !values.is_empty())
            .map_or(&[][..], |set| &set.0[..*width]);
        let less = |(value, first): (&i64, &i64)| {
            value.checked_sub(*first).filter(|rest| rest.unsigned_abs() < 1 << 53)
        };
        let values = values.iter().zip(first.iter().cycle()).map(|pair| less(pair).map(|rest| rest as f64));
        Some((values.collect::<Option<_>>()?, *width))
    };
    sets.iter().map(less_first).collect()
}

fn read_exactly(path: &Path, reader: Reader) -> Outcome<(Vec<f64>, usize)> {
    /// Where f64 starts to round integers, and where those of 64 bits end.
    const ROUNDED: std::ops::RangeInclusive<f64> = (1_u64 << 53) as f64..=u64::MAX as f64;
    let (values, width) = read_rows::<f64>(path, reader)?;
    let refuse = |at: usize, cause: &str| {
        let cause = format!("row {} (counting from 0): {:e} is {cause}", at / width, values[at]);
        Err(Failure::input(cause).about(path.display()))
    };
    if let Some(at) = values.iter().position(|&value| value.is_finite() && !(value as f32).is_finite()) {
        return refuse(at, "too large for f32");
    }
    match values.iter().position(|value| ROUNDED.contains(&value.abs())) {
        Some(at) if !holds::<f64>(path)? && !holds::<f32>(path)? => {
            refuse(at, "too large to read exactly; subtract a common offset")
        }
        _ => Ok((values, width)),
    }
}

/// Floats that happen to be whole, as SIFT's are, are no more a string of bits than any others.
fn read_binary(path: &Path, reader: Reader) -> Outcome<Descriptors<'static>> {
    if holds::<f32>(path)? || holds::<f16>(path)? {
        return Err(
            Failure::input("holds floats, and the Hamming metrics compare bytes").about(path.display())
        );
    }
    read_descriptors::<u8>(path, reader)
}

fn read_descriptors<T: Element + Component>(path: &Path, reader: Reader) -> Outcome<Descriptors<'static>> {
    let (values, width) = read_rows::<T>(path, reader)?;
    Descriptors::new(values, width).map_err(|error| Failure::from(error).about(path.display()))
}

/// Also returns their width. An array of one dimension is one descriptor.
fn read_rows<T: Element>(path: &Path, reader: Reader) -> Outcome<(Vec<T>, usize)> {
    let refuse = |cause: &str| Failure::input(cause).about(path.display());
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin")) {
        return Err(refuse("a .bin file does not say how long its rows are"));
    }
    // An image without features, as `numpy.savetxt` writes it.
    let is_npy = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    if !is_npy && path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
        return Ok((Vec::new(), 0));
    }
    let Array { shape, values, .. } = reader.array::<T>(path)?;
    let ([width] | [_, width]) = shape[..] else {
        return Err(refuse(&format!("has shape {shape:?}, and descriptors are the rows of a matrix")));
    };
    Ok((values, width))
}

pub fn read_mask(path: &Path, reader: Reader, [queries, train]: &[Descriptors; 2]) -> Outcome<Vec<u8>> {
    // A mask can be far larger than the descriptors, so the usual kind is not widened.
    let (shape, values) = match reader.array::<u8>(path) {
        Ok(bytes) => (bytes.shape, bytes.values),
        Err(_) => {
            let Array { shape, values, .. } = reader.array::<f64>(path)?;
            if let Some(at) = values.iter().position(|value| value.is_nan()) {
                let row = at / shape.get(1).unwrap_or(&values.len());
                return Err(
                    Failure::input(format!("row {row} (counting from 0) has a NaN")).about(path.display())
                );
            }
            (shape, values.into_iter().map(|value| u8::from(value != 0.0)).collect())
        }
    };
    let wanted = [queries.len(), train.len()];
    let is_flat = shape.len() == 1 && wanted.contains(&1) && shape[0] == wanted[0] * wanted[1];
    if shape != wanted && !is_flat {
        let cause =
            format!("has shape {shape:?}, but there are {} queries and {} train rows", wanted[0], wanted[1]);
        return Err(Failure::input(cause).about(path.display()));
    }
    Ok(values)
}
