//! WESL's conditions on whole blocks, `@if(FLAG) { ... }`, which Bevy uses throughout.
//!
//! The braces make no scope, and may hold declarations of the module. The `wesl` crate has that from version 0.5, which
//! needs Rust 1.97. So they are resolved here, by blanking tokens, which leaves all others at their offsets.

use std::ops::Range;

use wesl::syntax::{BinaryOperator, Expression, LiteralExpression, UnaryOperator};

use super::align::Token;
use super::settings::Settings;
use crate::kernel::tokens;

/// An `@if`, `@elif` or `@else` and what it applies to, as ranges of tokens.
struct Branch {
    attribute: Range<usize>,
    body: Range<usize>,
}

struct Tokens<'t> {
    all: Vec<Token<'t>>,
    /// For a bracket that opens, the token after the one that closes it. For any other token, the next.
    after: Vec<usize>,
}

/// Resolves every chain of conditions that has a block in it. Mistakes are left for the `wesl` crate to report.
pub(super) fn resolve_blocks(text: &str, settings: &Settings) -> String {
    let (tokens, mut resolved) = (Tokens::new(text), text.to_owned());
    let mut is_blank = vec![false; tokens.all.len()];
    for start in 0..tokens.all.len() {
        let Some(first) = tokens.branch(start, &["if"]).filter(|_| !is_blank[start]) else { continue };
        let chain: Vec<_> =
            std::iter::successors(Some(first), |last| tokens.branch(last.body.end, &["elif", "else"]))
                .collect();
        let is_block = |branch: &Branch| tokens.get(branch.body.start) == "{";
        let holds = |branch: &Branch| match &tokens.all[branch.attribute.clone()] {
            [_, _, (open, _), .., (close, _)] => evaluate(&text[*open..=*close].parse().ok()?, settings),
            _ => Some(true),
        };
        if !chain.iter().any(is_block) {
            continue;
        }
        let Some(values) = chain.iter().map(holds).collect::<Option<Vec<_>>>() else { continue };
        let taken = values.iter().position(|&value| value);
        for (index, branch @ Branch { attribute, body }) in chain.iter().enumerate() {
            is_blank[attribute.clone()].fill(true);
            if Some(index) != taken {
                is_blank[body.clone()].fill(true);
            } else if is_block(branch) {
                (is_blank[body.start], is_blank[body.end - 1]) = (true, true);
            }
        }
    }
    for (&(at, token), _) in tokens.all.iter().zip(is_blank).filter(|(_, is_blank)| *is_blank) {
        resolved.replace_range(at..at + token.len(), &" ".repeat(token.len()));
    }
    resolved
}

fn evaluate(condition: &Expression, settings: &Settings) -> Option<bool> {
    let value = |inner| evaluate(inner, settings);
    Some(match condition {
        Expression::Literal(LiteralExpression::Bool(own)) => *own,
        Expression::TypeOrIdentifier(flag) => settings.is_on(&flag.to_string()),
        Expression::Parenthesized(own) => value(&own.expression)?,
        Expression::Unary(own) if own.operator == UnaryOperator::LogicalNegation => !value(&own.operand)?,
        Expression::Binary(own) => match own.operator {
            BinaryOperator::ShortCircuitAnd => value(&own.left)? & value(&own.right)?,
            BinaryOperator::ShortCircuitOr => value(&own.left)? | value(&own.right)?,
            _ => return None,
        },
        _ => return None,
    })
}

impl<'t> Tokens<'t> {
    fn new(text: &'t str) -> Self {
        let all: Vec<_> = tokens(text).collect();
        let (mut after, mut open): (Vec<_>, _) = ((1..=all.len()).collect(), Vec::new());
        for (index, (_, token)) in all.iter().enumerate() {
            match *token {
                "(" | "{" => open.push(index),
                ")" | "}" => open.pop().into_iter().for_each(|start| after[start] = index + 1),
                _ => {}
            }
        }
        Self { all, after }
    }

    fn get(&self, index: usize) -> &'t str {
        self.all.get(index).map_or("", |(_, token)| token)
    }

    /// The branch that starts at a token with one of these attributes, if it applies to a statement or a declaration.
    fn branch(&self, start: usize, attributes: &[&str]) -> Option<Branch> {
        if self.get(start) != "@" || !attributes.contains(&self.get(start + 1)) {
            return None;
        }
        let first = if self.get(start + 1) == "else" { start + 2 } else { *self.after.get(start + 2)? };
        let mut end = first;
        loop {
            let (token, is_first) = (self.get(end), end == first);
            end = *self.after.get(end)?;
            match token {
                ")" | "}" => return None,
                "{" if self.get(end - 1) != "}" => return None,
                "{" if !is_first && matches!(self.get(end), "else" | ";") => {}
                "{" | ";" => return Some(Branch { attribute: start..first, body: first..end }),
                _ => {}
            }
        }
    }
}
