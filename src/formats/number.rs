//! Single values: read from text or another type, and written so that they read back exactly.

use std::fmt;
use std::io::{self, Write};

use bytemuck::Pod;
use half::f16;
use naga::Scalar;

use crate::kernel::{Number, scalar_name};

/// A type that files can be read as and written from: `f16`, `f32`, `f64`, or an integer of 8 to 64 bits.
#[expect(private_bounds, reason = "the set of types is closed")]
pub trait Element: Pod + Send + Sync + Convert {}

pub(super) trait Convert: Pod + npyz::AutoSerialize {
    const SCALAR: Scalar;
    fn number(self) -> Number;
    /// Reads plain decimal text, rounding once.
    fn from_text(word: &str) -> Option<Self>;
    /// Writes the fewest digits that read back as the same value.
    fn write(self, to: &mut impl Write) -> io::Result<()>;
}

macro_rules! elements {
    ($($ty:ty: $scalar:expr, $number:expr;)*) => {$(
        impl Element for $ty {}

        impl Convert for $ty {
            const SCALAR: Scalar = $scalar;

            fn number(self) -> Number {
                $number(self.into())
            }

            fn from_text(word: &str) -> Option<Self> {
                word.parse().ok()
            }

            fn write(self, to: &mut impl Write) -> io::Result<()> {
                match self.number() {
                    Number::Real(value) if value != 0.0 && !(1e-4..1e9).contains(&value.abs()) => write!(to, "{self:e}"),
                    _ => write!(to, "{self}"),
                }
            }
        }
    )*};
}

elements! {
    f16: Scalar::F16, Number::Real;
    f32: Scalar::F32, Number::Real;
    f64: Scalar::F64, Number::Real;
    u8: Scalar { kind: naga::ScalarKind::Uint, width: 1 }, Number::Whole;
    i8: Scalar { kind: naga::ScalarKind::Sint, width: 1 }, Number::Whole;
    u16: Scalar::U16, Number::Whole;
    i16: Scalar::I16, Number::Whole;
    i32: Scalar::I32, Number::Whole;
    u32: Scalar::U32, Number::Whole;
    i64: Scalar::I64, Number::Whole;
    u64: Scalar::U64, Number::Whole;
}

/// Why a word is not a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NotANumber,
    DoesNotFit(Scalar),
    Complex,
}

impl Refusal {
    pub fn of(self, word: impl fmt::Display) -> String {
        const SHOWN: usize = 40;
        let word: String = word.to_string().chars().take(SHOWN).collect();
        match self {
            Self::NotANumber => format!("{word:?} is not a number"),
            Self::DoesNotFit(scalar) if scalar.kind == naga::ScalarKind::Float => {
                format!("{word} is too large for {}", scalar_name(scalar))
            }
            Self::DoesNotFit(scalar) => {
                format!("{word} is not a whole number that {} can hold", scalar_name(scalar))
            }
            Self::Complex => format!("{word} is complex, and only real values can be used"),
        }
    }
}

/// Rounds to a float, and takes an integer only exactly.
pub(super) fn convert<T: Element>(number: Number) -> Result<T, Refusal> {
    let bytes = number.to_scalar(T::SCALAR).ok_or(Refusal::DoesNotFit(T::SCALAR))?;
    Ok(bytemuck::pod_read_unaligned(&bytes[..size_of::<T>()]))
}

/// Also reads Fortran's `1.5D+03`, a typeset minus sign, and `3.0` as an integer.
pub(super) fn parse<T: Element>(word: &str) -> Result<T, Refusal> {
    if let Some(value) = T::from_text(word).filter(|value| value.number().real().is_finite()) {
        return Ok(value);
    }
    match word.replace(['d', 'D'], "e").replace('\u{2212}', "-").parse::<f64>() {
        Ok(value) if value.is_infinite() && word.bytes().any(|byte| byte.is_ascii_digit()) => {
            Err(Refusal::DoesNotFit(T::SCALAR))
        }
        Ok(value) => convert(Number::Real(value)),
        Err(_) => {
            let imaginary = word.trim_matches(['(', ')']).strip_suffix(['i', 'j']);
            let numeric =
                |rest: &str| !rest.is_empty() && rest.bytes().all(|byte| b"0123456789.eE+-".contains(&byte));
            Err(if imaginary.is_some_and(numeric) { Refusal::Complex } else { Refusal::NotANumber })
        }
    }
}
