//! A failed access as the shader holds it, and the shadow variables in which it waits until its value is used.

use naga::{BinaryOperator, Expression, GlobalVariable, Handle, LocalVariable};

use crate::kernel::operands::root;
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::statements::all_in;
use naga::{Function, Statement};
use std::collections::HashSet;

#[derive(Clone, Copy)]
pub(super) struct Fault {
    /// A `bool`.
    pub has_failed: Value,
    /// A `vec2u` of the site's code and the index. It means nothing unless the access has failed.
    pub details: Value,
}

/// What a shadow holds the fault of. Functions go by their place in the module.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Shadowed {
    Local(usize, Handle<LocalVariable>),
    Private(Handle<GlobalVariable>),
    Argument(usize, u32),
    /// The indices in an argument that is a pointer.
    Address(usize, u32),
    Result(usize),
    /// The first fault that counts.
    Invocation,
    /// Whether any read has failed, used or not. It has no details.
    AnyRead,
}

impl Fault {
    pub fn load(shadow: [Value; 2], to: &mut Builder) -> Self {
        Self { has_failed: to.load(shadow[0]), details: to.load(shadow[1]) }
    }

    /// The first of several that has failed.
    pub fn first(faults: impl IntoIterator<Item = Option<Self>>, to: &mut Builder) -> Option<Self> {
        faults.into_iter().flatten().reduce(|one, other| match one.includes(other, to) {
            true => one,
            false => Self {
                has_failed: to.binary(one.has_failed, BinaryOperator::LogicalOr, other.has_failed),
                details: to.select(one.has_failed, one.details, other.details),
            },
        })
    }

    /// Whether it has been made from all that another has.
    fn includes(self, other: Self, to: &Builder) -> bool {
        const MOST_TERMS: usize = 16;
        let terms = |fault: Self| {
            let (mut open, mut terms) = (vec![fault.has_failed], Vec::new());
            while let Some(term) = open.pop() {
                match to.expressions[term] {
                    Expression::Binary { op: BinaryOperator::LogicalOr, left, right }
                        if open.len() + terms.len() < MOST_TERMS =>
                    {
                        open.extend([left, right]);
                    }
                    _ => terms.push(term),
                }
            }
            terms
        };
        let own = terms(self);
        terms(other).iter().all(|term| own.contains(term))
    }

    pub fn only_if(self, condition: Value, to: &mut Builder) -> Self {
        Self { has_failed: to.binary(self.has_failed, BinaryOperator::LogicalAnd, condition), ..self }
    }
}

/// Which copy of a loop is being made, where there are two.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Version {
    #[default]
    Only,
    /// For an invocation in which a read has failed.
    Following,
    /// For the others. No value in it has a fault.
    Plain,
}

/// The variables with a store to one of their parts, or from a constructor. For the others, one flag says all.
pub(super) fn set_in_parts<'a>(functions: impl Iterator<Item = &'a Function>) -> HashSet<Shadowed> {
    let mut variables = HashSet::new();
    for (number, Function { body, expressions, .. }) in functions.enumerate() {
        variables.extend(all_in(body).filter_map(|statement| {
            let Statement::Store { pointer, value } = *statement else { return None };
            let variable = root(expressions, pointer);
            match expressions[variable] {
                _ if variable == pointer && !matches!(expressions[value], Expression::Compose { .. }) => None,
                Expression::LocalVariable(local) => Some(Shadowed::Local(number, local)),
                Expression::GlobalVariable(global) => Some(Shadowed::Private(global)),
                _ => None,
            }
        }));
    }
    variables
}
