//! Lets an invocation stop in the middle of a long loop, save its state, and go on in a later dispatch.
//!
//! `outline.rs` decides where, `rewrite.rs` writes each function's new form, and `shaders/common/suspend.wgsl` is what runs
//! before and after the kernel. The original functions stay, for calls from code that cannot be suspended.

mod costs;
mod divergence;
mod frames;
mod liveness;
mod outline;
mod rewrite;
mod values;

use naga::BinaryOperator::{Add, Subtract};
use naga::proc::TypeResolution;
use naga::valid::ModuleInfo;
use naga::{AddressSpace, Expression, Function, Handle, Module, Span, Type};

use super::builder::Builder;
use crate::kernel::statements::typed_functions;
pub(super) use frames::Library;
use frames::{Frames, Transfer};
pub(in crate::kernel) use outline::{Outline, Target};
use rewrite::{Found, Rewriter};

/// A kernel as it was before it got its new entry point, and where it can be suspended.
pub(in crate::kernel) struct Suspendable<'a> {
    pub module: &'a Module,
    pub info: &'a ModuleInfo,
    pub outline: &'a Outline<'a>,
    pub target: Target,
}

impl Suspendable<'_> {
    /// The cost of an invocation outside its long loops.
    pub(super) fn fixed_cost(&self) -> u64 {
        self.outline.entry().facts.cost.min(1 << 24)
    }

    /// Adds the rewritten functions to `module`. Returns that of the entry point, and the words in a workgroup's frame.
    pub(super) fn add_to(&self, module: &mut Module, library: &Library) -> (Handle<Function>, u64) {
        let invocations = module.entry_points[0].workgroup_size.iter().product();
        // The first word says whether the invocation has finished.
        let (mut rewritten, mut words) = (Vec::new(), 1);
        for ((original, info), outline) in
            typed_functions(self.module, self.info).zip(&self.outline.functions)
        {
            if !(outline.has_sites || self.target.needs_uniform_conditions && outline.facts.has_barrier) {
                rewritten.push(None);
                continue;
            }
            for (value, _) in original.expressions.iter() {
                if let TypeResolution::Value(inner) = &info[value].ty
                    && inner.pointer_space().is_none()
                {
                    module.types.insert(Type { name: None, inner: inner.clone() }, Span::UNDEFINED);
                }
            }
            let frames = Frames { module, library, invocations };
            let pass = |found| {
                Rewriter::rewrite((&frames, self.target, &rewritten), (original, info, outline), found, words)
            };
            // The first pass finds the values that go through variables, and the second finds when those are needed.
            let (function, _, own_words) = pass(pass(pass(Found::default()).1).1);
            rewritten.push(Some(module.functions.append(function, Span::UNDEFINED)));
            words += own_words;
        }
        let mut frame_words = 0;
        for (function, is_save) in [(library.save_variables, true), (library.restore_variables, false)] {
            let mut written =
                Function { arguments: module.functions[function].arguments.clone(), ..Function::default() };
            frame_words =
                self.copy_variables(&Frames { module, library, invocations }, words, is_save, &mut written);
            module.functions[function] = written;
        }
        (rewritten.pop().flatten().expect("the entry point has a site"), frame_words)
    }

    /// Writes the body that copies private variables from `word` on, and then workgroup memory. Returns the frame's words.
    fn copy_variables(&self, frames: &Frames, mut word: u32, is_save: bool, function: &mut Function) -> u64 {
        let to = &mut Builder::new(&mut function.expressions);
        let (index, mut shared_words) = (to.given(Expression::FunctionArgument(0)), 0);
        for space in [AddressSpace::Private, AddressSpace::WorkGroup] {
            for (global, variable) in
                self.module.global_variables.iter().filter(|(_, global)| global.space == space)
            {
                let (pointer, ty) =
                    (to.given(Expression::GlobalVariable(global)), TypeResolution::Handle(variable.ty));
                let (mut first, mut how) = (
                    frames.own_word(word, to),
                    Transfer { is_save, stride: frames.invocations, shared_by: None },
                );
                if space == AddressSpace::Private {
                    word += frames.words(&ty);
                } else {
                    first = to.binary(first, Subtract, index);
                    first = to.with_constant(first, Add, shared_words);
                    (how, shared_words) = (
                        Transfer { stride: 1, shared_by: Some(index), ..how },
                        shared_words + frames.words(&ty),
                    );
                }
                frames.copy((pointer, &ty), first, how, &mut function.local_variables, to);
            }
        }
        function.body = std::mem::take(&mut to.block);
        u64::from(word) * u64::from(frames.invocations) + u64::from(shared_words)
    }
}
