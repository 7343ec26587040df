//! Single values: read from text, rounded to `f32`, and written so that they read back exactly.

use std::fmt;

/// Why a word is not a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Refusal {
    NotANumber,
    TooLarge,
    Complex,
}

impl Refusal {
    pub fn of(self, word: impl fmt::Display) -> String {
        const SHOWN: usize = 40;
        let word: String = word.to_string().chars().take(SHOWN).collect();
        match self {
            Self::NotANumber => format!("{word:?} is not a number"),
            Self::TooLarge => format!("{word} is too large for f32, whose largest value is {:e}", f32::MAX),
            Self::Complex => format!("{word} is complex, and only real values can be used"),
        }
    }
}

pub(super) fn round(value: f64) -> Result<f32, Refusal> {
    Some(value as f32).filter(|rounded| rounded.is_finite() || !value.is_finite()).ok_or(Refusal::TooLarge)
}

/// Also reads Fortran's `1.5D+03` and a typeset minus sign.
pub(super) fn parse(word: &str) -> Result<f32, Refusal> {
    match word.parse().or_else(|_| word.replace(['d', 'D'], "e").replace('\u{2212}', "-").parse::<f32>()) {
        Ok(value) if value.is_infinite() && word.bytes().any(|byte| byte.is_ascii_digit()) => {
            Err(Refusal::TooLarge)
        }
        Ok(value) => Ok(value),
        Err(_) => {
            let imaginary = word.trim_matches(['(', ')']).strip_suffix(['i', 'j']);
            let numeric =
                |rest: &str| !rest.is_empty() && rest.bytes().all(|byte| b"0123456789.eE+-".contains(&byte));
            Err(if imaginary.is_some_and(numeric) { Refusal::Complex } else { Refusal::NotANumber })
        }
    }
}

/// Displays the fewest digits that read back as the same value.
pub(super) struct Shortest(pub f32);

impl fmt::Display for Shortest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.abs() {
            0.0 | 1e-4..1e9 => write!(f, "{}", self.0),
            _ => write!(f, "{:e}", self.0),
        }
    }
}
