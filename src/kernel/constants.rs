//! Bounds what naga's parser will make of a text's constants, before it runs.
//!
//! The parser copies a constant whole into each place that uses it. So a few lines in which each constant is an array of
//! two of the last ask for billions of values.

use std::collections::{HashMap, HashSet};

use super::tokens::tokens;
use crate::{Error, ErrorKind, Result};

/// The values in all the copies together. naga takes about 100 bytes for each.
const MAX_VALUES: u64 = 1 << 22;

/// A constant that is an array or a struct: the commas in it, and the names that it mentions.
#[derive(Default)]
struct Composite<'a> {
    commas: u64,
    names: Vec<&'a str>,
}

pub(super) fn check_expansion(text: &str) -> Result<()> {
    let words: Vec<_> = tokens(text).map(|(_, token)| token).collect();
    let declared = |keywords: &[&str]| -> HashSet<_> {
        words.windows(2).filter(|pair| keywords.contains(&pair[0])).map(|pair| pair[1]).collect()
    };
    let (types, constants) = (declared(&["struct", "alias"]), declared(&["const"]));
    let mut composites: HashMap<&str, Composite> = HashMap::new();
    for statement in words.split(|&word| word == ";") {
        let Some(at) = statement.iter().position(|&word| word == "const") else { continue };
        let mut halves = statement[at + 1..].splitn(2, |&word| word == "=");
        let (Some([name, ..]), Some(value)) = (halves.next(), halves.next()) else { continue };
        let value: Vec<_> = value.iter().copied().skip_while(|&word| word == "(").collect();
        // What is indexed yields only a part of itself, and other operators take only scalars, vectors and matrices.
        let is_whole =
            |at: usize| constants.contains(value[at]) && !matches!(value.get(at + 1), Some(&("[" | ".")));
        let is_composite = value.first().is_some_and(|&first| first == "array" || types.contains(first));
        if is_composite || value.iter().skip(1).all(|&word| word == ")") {
            let own = composites.entry(name).or_default();
            own.commas = own.commas.max(value.iter().filter(|&&word| word == ",").count() as u64);
            own.names.extend((0..value.len()).filter(|&at| is_whole(at)).map(|at| value[at]));
        }
    }
    let sizes = sizes(&composites);
    let copies = words.iter().filter_map(|word| sizes.get(word));
    let total = copies.fold(0_u64, |total, &size| total.saturating_add(size));
    let Some((name, _)) =
        sizes.iter().max_by_key(|&(name, size)| (size, name)).filter(|_| total > MAX_VALUES)
    else {
        return Ok(());
    };
    let message = format!(
        "written out wherever they are used, `{name}` and the other constants hold {total} values, and the limit is {MAX_VALUES}"
    );
    Err(Error::new(ErrorKind::Kernel, message).with_hint("keep large data in a storage buffer"))
}

/// How many values each constant holds. Declarations come in any order. naga refuses those in a cycle, which get no size.
fn sizes<'a>(composites: &HashMap<&'a str, Composite<'a>>) -> HashMap<&'a str, u64> {
    let (mut users, mut unknown): (HashMap<_, Vec<_>>, HashMap<_, _>) = Default::default();
    for (&name, composite) in composites {
        let parts: Vec<_> =
            composite.names.iter().filter(|&&part| part != name && composites.contains_key(part)).collect();
        parts.iter().for_each(|&&part| users.entry(part).or_default().push(name));
        unknown.insert(name, parts.len());
    }
    let (mut ready, mut sizes): (Vec<_>, HashMap<_, u64>) =
        (unknown.iter().filter(|(_, left)| **left == 0).map(|(name, _)| *name).collect(), HashMap::new());
    while let Some(name) = ready.pop() {
        let parts = composites[name].names.iter().filter_map(|part| sizes.get(part));
        sizes.insert(name, parts.fold(composites[name].commas, |sum, &size| sum.saturating_add(size)));
        for user in users.remove(name).unwrap_or_default() {
            if *unknown.entry(user).and_modify(|left| *left -= 1).or_default() == 0 {
                ready.push(user);
            }
        }
    }
    sizes
}
