//! Copies variables to and from a workgroup's frame.

use naga::BinaryOperator::{Add, Equal, GreaterEqual, Multiply};
use naga::proc::TypeResolution;
use naga::{
    Arena, Block, Expression, Function, GlobalVariable, Handle, LocalVariable, Module, Span, Statement, Type,
    TypeInner,
};

use crate::Result;
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::passes::words::{from_words, parts, to_words, words};

/// A larger array is copied in a loop. Its indices then vary, which would keep a smaller one out of registers.
const UNROLLED_WORDS: u32 = 64;

/// What an invocation or a workgroup is doing, if it is not simply running.
pub(super) const REWINDING: u32 = 1;
pub(super) const UNWINDING: u32 = 2;

/// The items of `suspend.wgsl`.
pub(in crate::kernel::passes) struct Library {
    pub pool: Handle<GlobalVariable>,
    pub frame: Handle<GlobalVariable>,
    pub invocation_index: Handle<GlobalVariable>,
    /// For an invocation, and for the workgroup.
    pub modes: [Handle<GlobalVariable>; 2],
    pub fuels: [Handle<GlobalVariable>; 2],
    pub vote: Handle<Function>,
    pub broadcast: Handle<Function>,
    pub any_in_subgroup: Handle<Function>,
    pub any_in_whole_subgroup: Handle<Function>,
    pub save_variables: Handle<Function>,
    pub restore_variables: Handle<Function>,
}

impl Library {
    pub fn find(
        global: impl Fn(&'static str) -> Result<Handle<GlobalVariable>>,
        function: impl Fn(&'static str) -> Result<Handle<Function>>,
    ) -> Result<Self> {
        Ok(Self {
            pool: global("pool")?,
            frame: global("frame")?,
            invocation_index: global("invocation_index")?,
            modes: [global("mode")?, global("group_mode")?],
            fuels: [global("fuel")?, global("group_fuel")?],
            vote: function("vote")?,
            broadcast: function("broadcast")?,
            any_in_subgroup: function("any_in_subgroup")?,
            any_in_whole_subgroup: function("any_in_whole_subgroup")?,
            save_variables: function("save_variables")?,
            restore_variables: function("restore_variables")?,
        })
    }
}

pub(super) struct Frames<'a> {
    pub module: &'a Module,
    pub library: &'a Library,
    pub invocations: u32,
}

/// One copy between a variable and the pool.
#[derive(Clone, Copy)]
pub(super) struct Transfer {
    pub is_save: bool,
    /// The words of the pool from one of the variable's to the next.
    pub stride: u32,
    /// The invocation's index, if all invocations share the work.
    pub shared_by: Option<Value>,
}

impl Frames<'_> {
    pub fn words(&self, ty: &TypeResolution) -> u32 {
        words(self.module, ty).expect("a variable of a compute kernel is made of scalars")
    }

    pub fn u32(&self) -> Handle<Type> {
        self.module.global_variables[self.library.frame].ty
    }

    /// The index in the pool of one of this invocation's words.
    pub fn own_word(&self, offset: u32, to: &mut Builder) -> Value {
        let [frame, index] = [self.library.frame, self.library.invocation_index].map(|global| {
            let pointer = to.given(Expression::GlobalVariable(global));
            to.load(pointer)
        });
        let first = to.binary(frame, Add, index);
        to.with_constant(first, Add, offset * self.invocations)
    }

    pub fn pointer_to(&self, index: Value, to: &mut Builder) -> Value {
        let pool = to.given(Expression::GlobalVariable(self.library.pool));
        let base = to.member(pool, 1);
        to.emit(Expression::Access { base, index })
    }

    /// Copies what `pointer` leads to, whose first word in the pool has the index `word`.
    pub fn copy(
        &self,
        (pointer, ty): (Value, &TypeResolution),
        word: Value,
        how: Transfer,
        locals: &mut Arena<LocalVariable>,
        to: &mut Builder,
    ) {
        let (parts, is_large) = (parts(self.module, ty), self.words(ty) > UNROLLED_WORDS);
        let alone = Transfer { shared_by: None, ..how };
        match (ty.inner_with(&self.module.types), &parts[..], how.shared_by) {
            (.., Some(index)) if !is_large => {
                let is_first = to.with_constant(index, Equal, 0);
                to.when(is_first, |to| self.copy((pointer, ty), word, alone, locals, to));
            }
            (&TypeInner::Scalar(scalar) | &TypeInner::Atomic(scalar), ..) => {
                let mut offsets = (0..).step_by(how.stride as usize);
                let mut next = |to: &mut Builder| {
                    let index = to.with_constant(word, Add, offsets.next().unwrap_or(0));
                    self.pointer_to(index, to)
                };
                if how.is_save {
                    let value = to.load(pointer);
                    for part in to_words(value, scalar, to) {
                        let place = next(to);
                        to.store(place, part);
                    }
                } else {
                    let value = from_words(scalar, next, to);
                    to.store(pointer, value);
                }
            }
            (_, [(element, length @ 2..)], _) if is_large => {
                let counter =
                    locals.append(LocalVariable { name: None, ty: self.u32(), init: None }, Span::UNDEFINED);
                let (counter, first) = (
                    to.given(Expression::LocalVariable(counter)),
                    how.shared_by.unwrap_or_else(|| to.number(0)),
                );
                to.store(counter, first);
                let body = to.nested(|to| {
                    let index = to.load(counter);
                    let is_done = to.with_constant(index, GreaterEqual, *length);
                    to.when(is_done, |to| to.push(Statement::Break));
                    let offset = to.with_constant(index, Multiply, self.words(element) * how.stride);
                    let (part, word) =
                        (to.emit(Expression::Access { base: pointer, index }), to.binary(word, Add, offset));
                    self.copy((part, element), word, alone, locals, to);
                    let next = to.with_constant(index, Add, how.shared_by.map_or(1, |_| self.invocations));
                    to.store(counter, next);
                });
                to.push(Statement::Loop { body, continuing: Block::new(), break_if: None });
            }
            _ => {
                let mut offset = 0;
                for (at, part) in (0..)
                    .zip(parts.iter().flat_map(|(part, count)| std::iter::repeat_n(part, *count as usize)))
                {
                    let (pointer, word) =
                        (to.member(pointer, at), to.with_constant(word, Add, offset * how.stride));
                    self.copy((pointer, part), word, how, locals, to);
                    offset += self.words(part);
                }
            }
        }
    }
}
