//! Values for a kernel's overrides and uniform fields, and how they become WGSL scalars.

use std::fmt;
use std::str::FromStr;

use half::f16;
use naga::{Scalar, ScalarKind};

use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Number {
    Whole(i128),
    Real(f64),
}

/// A number, or a list of numbers, for an `override` or for a field of a uniform.
///
/// It converts from Rust's numbers, `bool` and arrays of them, and parses from text such as `1,2,3`. A whole
/// number can be given to any WGSL type that can represent it, and a fraction only to a float.
#[derive(Clone, Debug, PartialEq)]
pub struct Value(pub(crate) Vec<Number>);

macro_rules! value_from {
    ($variant:ident as $wide:ty: $($ty:ty),*) => {$(
        impl From<$ty> for Value {
            fn from(value: $ty) -> Self {
                Self(vec![Number::$variant(value as $wide)])
            }
        }
    )*};
}

value_from!(Whole as i128: bool, i32, u32, i64, u64, usize);
value_from!(Real as f64: f32, f64);

impl<T: Into<Value>, const N: usize> From<[T; N]> for Value {
    fn from(values: [T; N]) -> Self {
        Self(values.into_iter().flat_map(|value| value.into().0).collect())
    }
}

impl FromStr for Value {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let number = |word: &str| match word.trim() {
            "true" => Ok(Number::Whole(1)),
            "false" => Ok(Number::Whole(0)),
            word => Number::parse(word).ok_or_else(|| Error::input(format!("{word:?} is not a number"))),
        };
        text.split(',').map(number).collect::<Result<_>>().map(Self)
    }
}

impl Number {
    /// Also takes WGSL's hexadecimal and its suffixes.
    fn parse(word: &str) -> Option<Self> {
        let whole = word.strip_suffix(['u', 'i']).unwrap_or(word);
        let whole =
            whole.strip_prefix("0x").map_or_else(|| whole.parse(), |digits| i128::from_str_radix(digits, 16));
        let real = || word.parse().ok().or_else(|| word.strip_suffix(['f', 'h'])?.parse().ok());
        whole.ok().map(Self::Whole).or_else(|| real().map(Self::Real))
    }

    /// The same for two numbers exactly if they are equal.
    pub fn identity(self) -> [u64; 2] {
        [
            self.real().to_bits(),
            match self {
                Self::Whole(value) => value as u64,
                Self::Real(value) => value as i128 as u64,
            },
        ]
    }

    pub fn real(self) -> f64 {
        match self {
            Self::Whole(value) => value as f64,
            Self::Real(value) => value,
        }
    }

    /// Its little-endian bytes as a WGSL scalar, of which the type's width count. `None` if it does not fit.
    pub fn to_scalar(self, scalar: Scalar) -> Option<[u8; 8]> {
        let (real, bits) = (self.real(), u32::from(scalar.width) * 8);
        let range = match scalar.kind {
            ScalarKind::Float => {
                let (word, rounded) = match scalar.width {
                    2 => (f16::from_f64(real).to_bits().into(), f16::from_f64(real).to_f64()),
                    4 => ((real as f32).to_bits().into(), f64::from(real as f32)),
                    _ => (real.to_bits(), real),
                };
                return (rounded.is_finite() == real.is_finite()).then_some(u64::to_le_bytes(word));
            }
            ScalarKind::Sint => -(1 << (bits - 1))..1 << (bits - 1),
            ScalarKind::Bool => 0..2,
            _ => 0..1 << bits,
        };
        let whole = match self {
            Self::Whole(value) => value,
            Self::Real(value) => Some(value as i128).filter(|_| value.fract() == 0.0)?,
        };
        range.contains(&whole).then(|| (whole as u64).to_le_bytes())
    }

    /// The same, or an error that names `what` it is for.
    pub fn fit(self, scalar: Scalar, what: &str) -> Result<[u8; 8]> {
        let refuse =
            || Error::input(format!("`{what}` has type {}, which cannot hold {self}", scalar_name(scalar)));
        self.to_scalar(scalar).ok_or_else(refuse)
    }
}

impl fmt::Display for Number {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Whole(value) => write!(f, "{value}"),
            Self::Real(value) => write!(f, "{value:?}"),
        }
    }
}

pub(crate) fn scalar_name(scalar: Scalar) -> String {
    let letter = match scalar.kind {
        ScalarKind::Bool => return "bool".into(),
        ScalarKind::Sint => 'i',
        ScalarKind::Uint => 'u',
        _ => 'f',
    };
    format!("{letter}{}", u32::from(scalar.width) * 8)
}
