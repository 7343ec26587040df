//! Pairs the tokens that a preprocessor has written with those that it read.
//!
//! It changes names and numbers, and drops conditions, but keeps brackets. So those are paired first, and then the tokens
//! before each, from the last to the first. That puts every array with its index in the right place.

use std::ops::Range;

use crate::kernel::{SourceMap, tokens};

pub(super) type Token<'t> = (usize, &'t str);

/// The tokens in a range of a user's text, with a path such as `a::b` as one, and without conditions.
fn written(text: &str, range: Range<usize>) -> Vec<Range<usize>> {
    let all: Vec<_> = tokens(text.get(range.clone()).unwrap_or_default()).collect();
    let (mut kept, mut rest) = (Vec::<Range<usize>>::new(), &all[..]);
    let bytes = |(at, token): Token| range.start + at..range.start + at + token.len();
    loop {
        rest = match *rest {
            [] => return kept,
            [(_, "@"), (_, "else"), ref rest @ ..] => rest,
            [(_, "@"), (_, "if" | "elif"), ref rest @ ..] => {
                let mut depth = 0;
                let is_last = |&(_, token): &Token| {
                    depth += i32::from(token == "(") - i32::from(token == ")");
                    depth == 0
                };
                &rest[rest.iter().position(is_last).map_or(rest.len(), |at| at + 1)..]
            }
            [(_, ":"), (_, ":"), name, ref rest @ ..] => {
                kept.last_mut().into_iter().for_each(|path| path.end = bytes(name).end);
                rest
            }
            [(_, "#"), (_, "{"), name, (_, "}"), ref rest @ ..] | [name, ref rest @ ..] => {
                kept.push(bytes(name));
                rest
            }
        }
    }
}

/// Maps some `composed` tokens to a `range` of one of the map's files.
pub(super) fn align(map: &mut SourceMap, composed: &[Token], file: usize, range: Range<usize>) {
    let text = &map.files[file].1;
    let (original, is_mark) = (written(text, range), |token: &str| "[](){};".contains(token));
    let mut runs = original.split_inclusive(|token| is_mark(&text[token.clone()]));
    for own in composed.split_inclusive(|(_, token)| is_mark(token)) {
        let Some(run) = runs.next().or(original.last().map(std::slice::from_ref)) else { return };
        for (back, &(at, _)) in own.iter().rev().enumerate() {
            map.tokens.insert(at, (file, run[run.len().saturating_sub(back + 1)].clone()));
        }
    }
}
