//! The files of a search: descriptors, a list of pairs, and a mask.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gpuslice::formats::{Array, Element, holds, read_array, read_text};
use gpuslice::{Component, Descriptors, Metric, f16};

use crate::failure::{Failure, Outcome};

pub struct Inputs {
    pub pairs: Vec<[Descriptors<'static>; 2]>,
    pub are_bytes: bool,
}

impl Inputs {
    /// Reads each file once. Bytes and halves stay as they are if every file has them, and all else is f32.
    pub fn read(pairs: &[[PathBuf; 2]], metric: Metric) -> Outcome<Self> {
        let mut paths: Vec<_> = pairs.iter().flatten().map(PathBuf::as_path).collect();
        paths.sort();
        paths.dedup();
        let are_bytes = all_hold::<u8>(&paths)? && !paths.is_empty();
        let read = match metric.is_binary() {
            true => read_binary,
            false if are_bytes => read_descriptors::<u8>,
            false if all_hold::<f16>(&paths)? => read_descriptors::<f16>,
            false => read_descriptors::<f32>,
        };
        let sets =
            paths.into_iter().map(|path| Ok((path, read(path)?))).collect::<Outcome<HashMap<_, _>>>()?;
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
        Ok(Self { pairs: pairs.iter().map(pair).collect::<Outcome<_>>()?, are_bytes })
    }
}

fn all_hold<T: Element>(paths: &[&Path]) -> Outcome<bool> {
    paths.iter().try_fold(true, |all, path| Ok(all && holds::<T>(path)?))
}

/// Floats that happen to be whole, as SIFT's are, are no more a string of bits than any others.
fn read_binary(path: &Path) -> Outcome<Descriptors<'static>> {
    if holds::<f32>(path)? || holds::<f16>(path)? {
        return Err(
            Failure::input("holds floats, and the Hamming metrics compare bytes").about(path.display())
        );
    }
    read_descriptors::<u8>(path)
}

/// An array of one dimension is one descriptor.
fn read_descriptors<T: Element + Component>(path: &Path) -> Outcome<Descriptors<'static>> {
    let refuse = |cause: &str| Failure::input(cause).about(path.display());
    if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin")) {
        return Err(refuse("a .bin file does not say how long its rows are"));
    }
    // An image without features, as `numpy.savetxt` writes it.
    let is_npy = path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    if !is_npy && path.metadata().is_ok_and(|file| file.is_file() && file.len() == 0) {
        return Ok(Descriptors::default());
    }
    let Array { shape, values, .. } = read_array::<T>(path)?;
    let ([width] | [_, width]) = shape[..] else {
        return Err(refuse(&format!("has shape {shape:?}, and descriptors are the rows of a matrix")));
    };
    Descriptors::new(values, width).map_err(|error| Failure::from(error).about(path.display()))
}

/// The names on a line are apart by a tab, a comma, a semicolon or spaces. One with any of those in it is in
/// double quotes. A name is taken from the list's own folder if it is there, and otherwise from the current one.
pub fn read_list(list: &Path) -> Outcome<Vec<[PathBuf; 2]>> {
    let text = read_text(list)?;
    let lines = (1..).zip(text.lines().flat_map(|line| line.split('\r')).map(str::trim));
    let (mut pairs, mut is_turned) = (Vec::new(), false);
    for (number, line) in lines.filter(|(_, line)| !line.starts_with('#')) {
        let refuse = |cause: String| Failure::input(format!("line {number}: {cause}")).about(list.display());
        let find = |name: &str| {
            let places = [list.with_file_name(name), name.into()];
            places
                .into_iter()
                .find(|path| path.exists())
                .ok_or_else(|| refuse(format!("there is no file {name:?}")))
        };
        match names(line)[..] {
            [] => {}
            // A file's name has an extension, so this is a title or a header.
            [first, ..] if pairs.is_empty() && !line.contains('.') => {
                is_turned = first.eq_ignore_ascii_case("train")
            }
            [train, query] if is_turned => pairs.push([find(query)?, find(train)?]),
            [query, train] => pairs.push([find(query)?, find(train)?]),
            ref other => {
                let failure = refuse(format!("a pair is two file names, but there are {}", other.len()));
                return Err(
                    failure.with_hint((other.len() > 2).then_some("put a name with spaces in double quotes"))
                );
            }
        }
    }
    if pairs.is_empty() { Err(Failure::input("names no pairs").about(list.display())) } else { Ok(pairs) }
}

fn names(line: &str) -> Vec<&str> {
    let unquoted = || line.split('"').step_by(2);
    let separator =
        ['\t', ';', ','].into_iter().find(|&separator| unquoted().any(|text| text.contains(separator)));
    let mut names = Vec::new();
    for (at, text) in line.split('"').enumerate() {
        match separator {
            _ if at % 2 == 1 => names.push(text),
            Some(separator) => names.extend(text.split(separator).map(str::trim)),
            None => names.extend(text.split_whitespace()),
        }
    }
    names.retain(|name| !name.is_empty());
    names
}

pub fn read_mask(path: &Path, [queries, train]: &[Descriptors; 2]) -> Outcome<Vec<u8>> {
    // A mask can be far larger than the descriptors, so the usual kind is not widened.
    let (shape, values) = match read_array::<u8>(path) {
        Ok(bytes) => (bytes.shape, bytes.values),
        Err(_) => {
            let Array { shape, values, .. } = read_array::<f64>(path)?;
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
