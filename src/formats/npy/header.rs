//! A .npy file's header, which is a Python dictionary. npyz reads only the spelling that NumPy writes today, takes
//! exponential time over nested lists, and multiplies whatever sides it is given. So it gets a checked, plain copy.

use std::ffi::c_long;
use std::io::Read;

use npyz::NpyHeader;

use crate::formats::unreadable;
use crate::{Error, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses a longer header.
const MAX_BYTES: u32 = 10_000;

/// Also returns where the values start.
pub(in crate::formats) fn read(file: &mut impl Read) -> Result<(NpyHeader, u64)> {
    let mut next = |count: u32| {
        let mut bytes = Vec::new();
        (&mut *file).take(count.into()).read_to_end(&mut bytes).map(|_| bytes).map_err(unreadable)
    };
    let length_bytes = match next(8)?.strip_prefix(MAGIC) {
        Some([1, _]) => 2,
        Some([_, _]) => 4,
        _ => return Err(Error::input("is not a .npy file: it does not start with NumPy's signature")),
    };
    let length = next(length_bytes)?.iter().rev().fold(0, |length, &byte| length << 8 | u32::from(byte));
    let text = next(length.min(MAX_BYTES))?;
    if text.len() != length as usize {
        return Err(damaged(format_args!("it claims to be {length} bytes long")));
    }
    let plain = plain(&tokens(&String::from_utf8_lossy(&text)))?;
    let plain = [MAGIC, &[2, 0], &(plain.len() as u32).to_le_bytes(), plain.as_bytes()].concat();
    Ok((NpyHeader::from_reader(&plain[..]).map_err(damaged)?, (8 + length_bytes + length).into()))
}

fn damaged(cause: impl std::fmt::Display) -> Error {
    Error::input(format!("has a damaged header: {cause}"))
}

/// Strings without their quotes, words, and marks of punctuation.
fn tokens(mut text: &str) -> Vec<&str> {
    let mut tokens = Vec::new();
    while let Some(first) = text.chars().next() {
        let word = text.find(|c: char| !c.is_alphanumeric() && !"_+-".contains(c)).unwrap_or(text.len());
        let (token, rest) = match first {
            '\'' | '"' => text[1..].split_once(first).unwrap_or((text, "")),
            '#' => ("", text.split_once('\n').unwrap_or_default().1),
            // Python 2 puts a letter before some strings.
            'u' | 'b' | 'r' if text[1..].starts_with(['\'', '"']) => ("", &text[1..]),
            _ => text.split_at(word.max(first.len_utf8())),
        };
        tokens.extend(Some(token).filter(|token| !token.trim_matches('\0').trim().is_empty()));
        text = rest;
    }
    tokens
}

fn plain(tokens: &[&str]) -> Result<String> {
    let value = |key: &str| {
        let at = tokens.windows(2).rposition(|two| two == [key, ":"]);
        at.map(|at| &tokens[at + 2..]).ok_or_else(|| damaged(format_args!("it has no `{key}`")))
    };
    let descr = match value("descr")? {
        ["[" | "(" | "{", ..] => {
            return Err(Error::input("holds records, and only plain numbers can be used"));
        }
        rest => descr(rest.first().unwrap_or(&"")),
    };
    let [order @ ("True" | "False"), ..] = value("fortran_order")? else {
        return Err(damaged("`fortran_order` is neither True nor False"));
    };
    let sides = value("shape")?.strip_prefix(&["("]).filter(|rest| rest.contains(&")"));
    let sides =
        sides.ok_or_else(|| damaged("`shape` is not a tuple"))?.iter().take_while(|&&token| token != ")");
    let side = |word: &&str| {
        let digits = word.trim_end_matches(['L', 'l']).replace('_', "");
        let mut radix = [("0x", 16), ("0o", 8), ("0b", 2), ("", 10)].into_iter();
        let side =
            radix.find_map(|(prefix, radix)| u64::from_str_radix(digits.strip_prefix(prefix)?, radix).ok());
        side.ok_or_else(|| damaged(format_args!("`shape` has {word:?}, which is not a count")))
    };
    let sides = sides.filter(|&&token| token != ",").map(side).collect::<Result<Vec<_>>>()?;
    if sides.iter().map(|&side| side.max(1) as f64).product::<f64>() >= i64::MAX as f64 || sides.len() > 64 {
        return Err(damaged("it claims more values than any file holds"));
    }
    let shape: String = sides.iter().map(|side| format!("{side}, ")).collect();
    Ok(format!("{{'descr': '{descr}', 'fortran_order': {order}, 'shape': ({shape}), }}\n"))
}

/// A type's byte order, kind and size, from any of NumPy's names for it.
fn descr(text: &str) -> String {
    let name = text.trim_start_matches(['<', '>', '=', '|']);
    let sized = [("float", 'f'), ("int", 'i'), ("uint", 'u'), ("complex", 'c')].into_iter().find_map(
        |(word, kind)| Some(format!("{kind}{}", name.strip_prefix(word)?.parse::<u32>().ok()? / 8)),
    );
    let long = size_of::<c_long>();
    let code = sized.unwrap_or_else(|| match name {
        "?" | "bool" | "bool_" => "b1".into(),
        "e" | "half" => "f2".into(),
        "f" | "single" => "f4".into(),
        "d" | "double" | "float" => "f8".into(),
        "b" | "byte" => "i1".into(),
        "B" | "ubyte" => "u1".into(),
        "h" | "short" => "i2".into(),
        "H" | "ushort" => "u2".into(),
        "i" | "intc" => "i4".into(),
        "I" | "uintc" => "u4".into(),
        "l" | "long" => format!("i{long}"),
        "L" | "ulong" => format!("u{long}"),
        "q" | "p" | "n" | "int" | "int_" | "intp" | "longlong" => "i8".into(),
        "Q" | "P" | "N" | "uint" | "uintp" | "ulonglong" => "u8".into(),
        _ => name.chars().filter(|c| c.is_ascii_alphanumeric() || "[]".contains(*c)).take(20).collect(),
    });
    let order = match code.as_str() {
        "b1" | "i1" | "u1" => '|',
        _ if text.starts_with('>') => '>',
        _ => '<',
    };
    format!("{order}{code}")
}
