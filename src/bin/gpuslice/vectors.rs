//! Reads a vector, and picks the type in which to compute on it.

use std::ops::Range;
use std::path::Path;

use gpuslice::f16;
use gpuslice::formats::{Array, Element, Reader, holds, reals};

use crate::failure::{Failure, Outcome};

pub fn read_vector<T: Element>(path: &Path, reader: Reader) -> Outcome<Vec<T>> {
    let Array { shape, values, .. } = reader.array(path)?;
    if shape.iter().filter(|&&side| side > 1).count() > 1 {
        return Err(Failure::input(format!("has shape {shape:?}, and a vector is one row or one column"))
            .about(path.display()));
    }
    Ok(values)
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Type {
    F32,
    I32,
    U32,
}

pub enum Vector {
    F32(Vec<f32>),
    I32(Vec<i32>),
    U32(Vec<u32>),
}

/// Whether the values are whole and within `bounds`, and so are the sums of the first few, for each count in `summed`.
fn fit(values: impl Iterator<Item = f64>, summed: Range<usize>, bounds: Range<f64>) -> bool {
    let mut sum = 0_i128;
    (1..).zip(values).all(|(count, value)| {
        let is_whole =
            value.fract() == 0.0 && value.to_bits() != (-0.0_f64).to_bits() && bounds.contains(&value);
        sum += if is_whole { value as i128 } else { 0 };
        is_whole && (!summed.contains(&count) || bounds.contains(&(sum as f64)))
    })
}

const I32: Range<f64> = i32::MIN as f64..i32::MAX as f64 + 1.0;
const U32: Range<f64> = 0.0..u32::MAX as f64 + 1.0;

impl Vector {
    /// `summed` takes its length, and gives the lengths of the prefixes whose sums are results.
    pub fn read(
        path: &Path,
        reader: Reader,
        stated: Option<Type>,
        summed: impl Fn(usize) -> Range<usize>,
    ) -> Outcome<Self> {
        // A pipe cannot be read twice.
        let is = |holds: fn(&Path) -> gpuslice::Result<bool>| {
            path.metadata().map_or(true, |found| found.is_file()) && holds(path).unwrap_or(false)
        };
        let own = match stated {
            None if is(|path| Ok(holds::<f32>(path)? || holds::<f64>(path)? || holds::<f16>(path)?)) => {
                Some(Type::F32)
            }
            None if is(|path| holds::<i32>(path)) => Some(Type::I32),
            None if is(|path| holds::<u32>(path)) => Some(Type::U32),
            stated => stated,
        };
        let vector = match own {
            Some(Type::F32) => Self::F32(read_vector(path, reader)?),
            Some(Type::I32) => Self::I32(read_vector(path, reader)?),
            Some(Type::U32) => Self::U32(read_vector(path, reader)?),
            None if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin")) => {
                return Err(Failure::input("is raw bytes, which have no type")
                    .about(path.display())
                    .with_hint(Some("give one with --type")));
            }
            None => {
                return Self::of_any(&read_vector(path, reader)?, summed)
                    .map_err(|failure| failure.about(path.display()));
            }
        };
        let wraps = match &vector {
            Self::F32(_) => false,
            Self::I32(values) => !fit(reals(values), summed(values.len()), I32),
            Self::U32(values) => !fit(reals(values), summed(values.len()), U32),
        };
        if wraps {
            log::warn!(
                "a sum is too large for the vector's type, and wraps around; --type f32 would round it instead"
            );
        }
        Ok(vector)
    }

    /// No whole number is rounded and no sum wraps, unless the user has asked for that.
    fn of_any(values: &[f64], summed: impl Fn(usize) -> Range<usize>) -> Outcome<Self> {
        let fits = |bounds| fit(reals(values), summed(values.len()), bounds);
        let is_whole = values.iter().all(|value| value.fract() == 0.0);
        let is_spoilt = |value: &&f64| {
            if is_whole {
                f64::from(**value as f32) != **value
            } else {
                value.is_finite() && (**value as f32).is_infinite()
            }
        };
        match values.iter().find(is_spoilt) {
            _ if fits(I32) => Ok(Self::I32(reals(values).map(|value| value as i32).collect())),
            _ if fits(U32) => Ok(Self::U32(reals(values).map(|value| value as u32).collect())),
            None => Ok(Self::F32(reals(values).map(|value| value as f32).collect())),
            Some(value) if is_whole => {
                let cause = format!(
                    "its values or their sums fit neither i32 nor u32, and f32 cannot hold {value:e} exactly"
                );
                Err(Failure::input(cause).with_hint(Some("--type f32 rounds the values")))
            }
            Some(value) => Err(Failure::input(format!("{value:e} is too large for f32"))),
        }
    }
}
