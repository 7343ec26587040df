//! What the rewrites of a module's functions share.

use crate::kernel::operands::root;
use crate::kernel::passes::builder::Value;
use crate::kernel::passes::words::{flatten, words};
use naga::proc::TypeResolution;
use naga::{AddressSpace, Expression, Function, GlobalVariable, Handle, LocalVariable, Module};
use std::collections::HashMap;

/// Up to this many scalars, an array takes lavapipe well under a second.
pub(super) const MAX_WORDS: u32 = 96;

/// What a pointer starts from. Functions go by their place in the module, and the entry point comes last.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(super) enum Root {
    Private(Handle<GlobalVariable>),
    Local(usize, Handle<LocalVariable>),
    Argument(usize, u32),
}

/// What the functions share as they are rewritten.
pub(super) struct Moved {
    /// The word in the frame at which each variable starts. An argument has none, as its value says where it leads.
    pub roots: HashMap<Root, u32>,
    pub frame_words: u32,
    pub tables: Vec<u32>,
    pub known_tables: HashMap<Vec<u32>, u32>,
}

impl Moved {
    /// Where a constant starts in the buffer of tables, or `None` if the expression is not a constant.
    pub(super) fn table(
        &mut self,
        module: &Module,
        expressions: &naga::Arena<Expression>,
        value: Value,
    ) -> Option<u32> {
        let mut contents = Vec::new();
        flatten(module, expressions, value, &mut contents)?;
        Some(*self.known_tables.entry(contents).or_insert_with_key(|contents| {
            self.tables.extend(contents);
            (self.tables.len() - contents.len()) as u32
        }))
    }
}

/// The items of the linked WGSL.
pub(super) struct Library {
    pub tables: Handle<GlobalVariable>,
    pub frames: Handle<GlobalVariable>,
    pub frame: Handle<GlobalVariable>,
    pub clear: Handle<Function>,
    pub copy_table: Handle<Function>,
    pub copy_variable: Handle<Function>,
}

pub(super) fn root_of(module: &Module, function: &Function, number: usize, pointer: Value) -> Option<Root> {
    match function.expressions[root(&function.expressions, pointer)] {
        Expression::GlobalVariable(global)
            if module.global_variables[global].space == AddressSpace::Private =>
        {
            Some(Root::Private(global))
        }
        Expression::LocalVariable(local) => Some(Root::Local(number, local)),
        Expression::FunctionArgument(at) => module.types[function.arguments[at as usize].ty]
            .inner
            .pointer_space()
            .map(|_| Root::Argument(number, at)),
        _ => None,
    }
}

pub(super) fn is_large(module: &Module, ty: &TypeResolution) -> bool {
    words(module, ty).is_some_and(|words| words > MAX_WORDS)
}

/// A word in one of the two buffers.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub is_table: bool,
    pub word: Value,
}
