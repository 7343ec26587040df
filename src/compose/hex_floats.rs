//! Takes hexadecimal floats past the `wesl` crate, which reads them with the wrong value or drops them.
//!
//! Each becomes a name of the same length, which the crate leaves as it is.

use crate::kernel::tokens;

/// A letter of two bytes, in place of `0x`.
const PREFIX: &str = "ǂ";
/// Each mark of a number, and the letter that stands for it.
const MARKS: [(&str, &str); 3] = [(".", "_"), ("-", "m"), ("+", "q")];

pub(super) fn hide(text: &str) -> String {
    let mut hidden = text.to_owned();
    for (at, _) in tokens(text).filter(|(_, token)| token.starts_with("0x") || token.starts_with("0X")) {
        let digits = |text| str::trim_start_matches(text, |mark: char| mark.is_ascii_hexdigit());
        let after_integer = digits(&text[at + 2..]);
        let mut rest = after_integer.strip_prefix('.').map_or(after_integer, digits);
        if let Some(exponent) = rest.strip_prefix(['p', 'P']) {
            rest = exponent.strip_prefix(['+', '-']).unwrap_or(exponent);
        }
        if rest.len() < after_integer.len() {
            let end = text.len() - rest.len();
            let name = MARKS
                .iter()
                .fold(text[at + 2..end].to_owned(), |name, (mark, letter)| name.replace(mark, letter));
            hidden.replace_range(at..end, &format!("{PREFIX}{name}"));
        }
    }
    hidden
}

pub(super) fn reveal(text: &str) -> String {
    let mut revealed = text.to_owned();
    for (at, token) in tokens(text) {
        if let Some(name) = token.strip_prefix(PREFIX) {
            let number =
                MARKS.iter().fold(name.to_owned(), |number, (mark, letter)| number.replace(letter, mark));
            revealed.replace_range(at..at + token.len(), &format!("0x{number}"));
        }
    }
    revealed
}
