//! Finds, reads and writes values in the buffers of frames and of tables.

use naga::BinaryOperator::{Add, Equal, Multiply};
use naga::proc::TypeResolution;
use naga::{Arena, Binding, BuiltIn, Expression, LocalVariable, Scalar, Span, Statement, TypeInner};

use super::function::{Context, Rewriter};
use super::moved::Place;
use super::{Library, Root, is_large};
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::passes::words::{from_words, parts, to_words, words};

impl<'a> Rewriter<'a> {
    /// The type of a value, or of what a pointer leads to.
    fn type_of(&self, value: Value) -> TypeResolution {
        let own = &self.context.info[value].ty;
        own.inner_with(&self.context.module.types).pointer_base_type().unwrap_or_else(|| own.clone())
    }

    fn words(&self, ty: &TypeResolution) -> u32 {
        words(self.context.module, ty).expect("only what is made of words is moved")
    }

    pub(super) fn find_frame(&mut self, to: &mut Builder) {
        let mut built_in = |wanted| {
            let arguments = &self.context.original.arguments;
            let at = arguments.iter().position(|argument| argument.binding == Some(Binding::BuiltIn(wanted)));
            to.given(Expression::FunctionArgument(at.expect("the slice's entry point takes it") as u32))
        };
        let (slot, index) = (built_in(BuiltIn::WorkGroupId), built_in(BuiltIn::LocalInvocationIndex));
        let (slot, size) = (to.member(slot, 0), self.context.module.entry_points[0].workgroup_size);
        let first = to.with_constant(slot, Multiply, size.iter().product());
        let invocation = to.binary(first, Add, index);
        let start = to.with_constant(invocation, Multiply, self.moved.frame_words);
        let frame = to.given(Expression::GlobalVariable(self.context.library.frame));
        to.store(frame, start);
    }

    pub(super) fn word_in_frame(&self, offset: u32, to: &mut Builder) -> Value {
        let frame = to.given(Expression::GlobalVariable(self.context.library.frame));
        let frame = to.load(frame);
        to.with_constant(frame, Add, offset)
    }

    /// Gives a variable its first value, if it is moved.
    pub(super) fn start(
        &mut self,
        root: Root,
        ty: &TypeResolution,
        init: Option<(&Arena<Expression>, Value)>,
        to: &mut Builder,
    ) {
        if self.moved.roots.contains_key(&root) {
            let source = init.and_then(|(expressions, init)| self.table(expressions, init, to));
            self.fill(self.word_in_frame(self.moved.roots[&root], to), ty, source, to);
        }
    }

    fn table(&mut self, expressions: &Arena<Expression>, value: Value, to: &mut Builder) -> Option<Place> {
        let start = self.moved.table(self.context.module, expressions, value)?;
        Some(Place { is_table: true, word: to.number(start) })
    }

    /// Where a large value can be read from.
    pub(super) fn source(&mut self, value: Value, to: &mut Builder) -> Option<Place> {
        let Context { module, original, info, .. } = self.context;
        is_large(module, &info[value].ty).then(|| {
            self.sources.get(&value).copied().or_else(|| self.table(&original.expressions, value, to))
        })?
    }

    /// Copies a whole value in a loop. Without a source, it is zero.
    fn fill(&self, word: Value, ty: &TypeResolution, source: Option<Place>, to: &mut Builder) {
        let library = self.context.library;
        let function = source.map_or(library.clear, |from| {
            if from.is_table { library.copy_table } else { library.copy_variable }
        });
        let arguments =
            [word, to.number(self.words(ty))].into_iter().chain(source.map(|from| from.word)).collect();
        to.push(Statement::Call { function, arguments, result: None });
    }

    /// Where a large value is in the frame. It is put in a place of its own if it is in none.
    pub(super) fn in_frame(&mut self, value: Value, to: &mut Builder) -> Value {
        match self.sources.get(&value) {
            Some(place) if !place.is_table => place.word,
            _ => {
                let word = self.room_for(value, to);
                self.store(word, value, to);
                word
            }
        }
    }

    pub(super) fn room_for(&mut self, value: Value, to: &mut Builder) -> Value {
        let word = self.word_in_frame(self.moved.frame_words, to);
        self.moved.frame_words = self.moved.frame_words.saturating_add(self.words(&self.type_of(value)));
        word
    }

    /// Reads a value from words that a later statement may change.
    pub(super) fn load(&mut self, original: Value, word: Value, to: &mut Builder) {
        let mut place = Place { is_table: false, word };
        if self.used_whole.contains(&original) {
            let word = self.room_for(original, to);
            self.fill(word, &self.type_of(original), Some(place), to);
            place.word = word;
        }
        self.found_at(original, place, to);
    }

    pub(super) fn found_at(&mut self, original: Value, place: Place, to: &mut Builder) {
        // If the value is only indexed or copied, these loads go unused, and the driver drops them.
        let value = self.read(place, &mut 0, &self.type_of(original), to);
        self.copies.insert(original, value);
        self.sources.extend(self.used_whole.contains(&original).then_some((original, place)));
    }

    /// Copies a value between the frame and memory that has not moved, with a loop for each large array.
    pub(super) fn exchange(
        &mut self,
        pointer: Value,
        word: Value,
        ty: &TypeResolution,
        is_inward: bool,
        to: &mut Builder,
    ) {
        let (module, place) = (self.context.module, Place { is_table: false, word });
        match &parts(module, ty)[..] {
            _ if !is_large(module, ty) && is_inward => {
                let value = to.load(pointer);
                self.write(place, &mut 0, ty, value, to);
            }
            _ if !is_large(module, ty) => {
                let value = self.read(place, &mut 0, ty, to);
                to.store(pointer, value);
            }
            [(element, length @ 2..)] => {
                let counter = LocalVariable {
                    name: None,
                    ty: module.global_variables[self.context.library.frame].ty,
                    init: None,
                };
                let (counter, zero) = (
                    to.given(Expression::LocalVariable(self.locals.append(counter, Span::UNDEFINED))),
                    to.number(0),
                );
                to.store(counter, zero);
                let body = to.nested(|body| {
                    let index = body.load(counter);
                    let is_done = body.with_constant(index, Equal, *length);
                    body.when(is_done, |inner| inner.push(Statement::Break));
                    let offset = body.with_constant(index, Multiply, self.words(element));
                    let (pointer, word) = (
                        body.emit(Expression::Access { base: pointer, index }),
                        body.binary(word, Add, offset),
                    );
                    self.exchange(pointer, word, element, is_inward, body);
                    let next = body.with_constant(index, Add, 1);
                    body.store(counter, next);
                });
                to.push(Statement::Loop { body, continuing: naga::Block::new(), break_if: None });
            }
            members => {
                let mut offset = 0;
                for (at, (member, _)) in (0..).zip(members) {
                    let (pointer, word) = (to.member(pointer, at), to.with_constant(word, Add, offset));
                    self.exchange(pointer, word, member, is_inward, to);
                    offset += self.words(member);
                }
            }
        }
    }

    /// The word that an access leads to, from the word at which its base starts.
    pub(super) fn step(&mut self, start: Value, access: Value, to: &mut Builder) -> Value {
        let stride = self.words(&self.type_of(access));
        let offset = match self.context.original.expressions[access] {
            Expression::Access { index, .. } => {
                let expr = self.copied(index, to);
                let index = to.convert(expr, Scalar::U32);
                to.with_constant(index, Multiply, stride)
            }
            Expression::AccessIndex { base, index } => {
                to.number(match &parts(self.context.module, &self.type_of(base))[..] {
                    [_] => index * stride,
                    members => members[..index as usize].iter().map(|(member, _)| self.words(member)).sum(),
                })
            }
            _ => unreachable!("it is an access"),
        };
        to.binary(start, Add, offset)
    }

    /// The pointer to the word at `offset` from a place. The offset moves on.
    fn next_word(&self, place: Place, offset: &mut u32, to: &mut Builder) -> Value {
        let Library { tables, frames, .. } = *self.context.library;
        let base = to.given(Expression::GlobalVariable(if place.is_table { tables } else { frames }));
        let index = to.with_constant(place.word, Add, std::mem::replace(offset, *offset + 1));
        to.emit(Expression::Access { base, index })
    }

    fn each_part(&self, ty: &TypeResolution) -> impl Iterator<Item = TypeResolution> + use<'a> {
        parts(self.context.module, ty)
            .into_iter()
            .flat_map(|(part, count)| std::iter::repeat_n(part, count as usize))
    }

    fn read(&self, place: Place, offset: &mut u32, ty: &TypeResolution, to: &mut Builder) -> Value {
        let TypeInner::Scalar(scalar) = *ty.inner_with(&self.context.module.types) else {
            let components = self.each_part(ty).map(|part| self.read(place, offset, &part, to)).collect();
            let types = &self.context.module.types;
            let unnamed = || types.get(&naga::Type { name: None, inner: ty.inner_with(types).clone() });
            let ty = ty
                .handle()
                .or_else(unnamed)
                .expect("only a matrix's column has no handle, and that has been added");
            return to.emit(Expression::Compose { ty, components });
        };
        from_words(scalar, |to| self.next_word(place, offset, to), to)
    }

    pub(super) fn store(&mut self, word: Value, value: Value, to: &mut Builder) {
        let ty = self.type_of(value);
        if matches!(self.context.original.expressions[value], Expression::ZeroValue(_))
            && is_large(self.context.module, &ty)
        {
            return self.fill(word, &ty, None, to);
        }
        match self.source(value, to) {
            Some(source) => self.fill(word, &ty, Some(source), to),
            None => {
                let value = self.copied(value, to);
                self.write(Place { is_table: false, word }, &mut 0, &ty, value, to);
            }
        }
    }

    fn write(&self, place: Place, offset: &mut u32, ty: &TypeResolution, value: Value, to: &mut Builder) {
        let TypeInner::Scalar(scalar) = *ty.inner_with(&self.context.module.types) else {
            for (at, part) in (0..).zip(self.each_part(ty)) {
                let component = to.member(value, at);
                self.write(place, offset, &part, component, to);
            }
            return;
        };
        for word in to_words(value, scalar, to) {
            let pointer = self.next_word(place, offset, to);
            to.store(pointer, word);
        }
    }
}
