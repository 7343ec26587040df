//! naga's validation errors, in the terms of the user's WGSL. Its own text numbers the items of its module.

use naga::WithSpan;
use naga::valid::ValidationError;

use super::text::Text;
use crate::{Error, ErrorKind};

/// A part of one of naga's sentences, and what to say in its place.
const PLAINER: [(&str, &str); 6] = [
    ("conflict with other resource", "another variable has the same @group and @binding"),
    ("valid destination for a store", "this is read-only, and cannot be assigned to"),
    ("`return` expression", "the function must return a value of its result type, on every path"),
    ("Accessing with index", "an index must be an integer"),
    ("is a pointer of space", "only `function` and `private` pointers can be passed to a function"),
    ("doesn't match the type", "an argument does not have the type of its parameter"),
];

pub(super) fn invalid(text: &Text, error: &WithSpan<ValidationError>) -> Error {
    let causes =
        std::iter::successors(Some(error.as_inner() as &dyn std::error::Error), |cause| cause.source());
    let mut causes: Vec<_> = causes.map(|cause| plainer(&cause.to_string())).collect();
    // The outer causes only say which item has the fault, and the excerpt shows that.
    let last = causes.pop();
    causes.retain(|cause| !cause.ends_with("is invalid"));
    causes.extend(last);
    match error.spans().last() {
        Some(&(span, _)) => text.error(ErrorKind::Kernel, span, causes.join(": ")),
        None => Error::new(ErrorKind::Kernel, causes.join(": ")).about(&text.file),
    }
}

fn plainer(cause: &str) -> String {
    if let Some((_, ours)) = PLAINER.iter().find(|(theirs, _)| cause.contains(theirs)) {
        return (*ours).into();
    }
    let is_handle = |word: &str| {
        let number =
            word.trim_end_matches([',', '.', ':']).strip_prefix('[').and_then(|rest| rest.strip_suffix(']'));
        number.is_some_and(|number| number.parse::<u32>().is_ok())
    };
    cause
        .split(' ')
        .filter(|word| !is_handle(word))
        .collect::<Vec<_>>()
        .join(" ")
        .trim_end_matches(" by")
        .into()
}
