//! Lets an invocation stop in the middle of a long loop, save its state, and go on in a later dispatch.
//!
//! `sites.rs` decides where, `rewrite/` writes each function's new form, and `shaders/common/suspend.wgsl` is what runs
//! before and after the kernel. The original functions stay, for calls from code that cannot be suspended.

mod costs;
mod divergence;
mod frames;
mod liveness;
mod outline;
mod rewrite;
mod sites;
mod values;

use naga::BinaryOperator::{Add, Subtract};
use naga::proc::TypeResolution;
use naga::valid::ModuleInfo;
use naga::{AddressSpace, Expression, Function, Handle, Module, Span, Type};

use super::builder::Builder;
use crate::kernel::statements::typed_functions;
use crate::kernel::suspension::{QUANTA, RESUMING};
pub(super) use frames::Library;
use frames::{Frames, REWINDING, Transfer, UNWINDING};
pub(in crate::kernel) use outline::{Outline, Target};
use rewrite::{Found, Rewriter};

/// A kernel as it was before it got its new entry point, and where it can be suspended.
pub(in crate::kernel) struct Suspendable<'a> {
    pub module: &'a Module,
    pub info: &'a ModuleInfo,
    pub outline: &'a Outline<'a>,
    pub target: Target,
}

const LIBRARY: &str = include_str!("../../../../shaders/common/suspend.wgsl");

/// The WGSL that runs around a kernel. One that is not `suspendable` only skips its work once its job has stalled.
pub(super) fn library(suspendable: Option<&Suspendable>) -> String {
    let facts = suspendable.map(|own| own.outline.entry().facts).unwrap_or_default();
    let [any, count] = if facts.has_subgroup_operation {
        ["subgroupAny(condition)", "subgroupAdd(1u)"]
    } else {
        ["condition", "1u"]
    };
    format!(
        "{LIBRARY}
        const QUANTA = {QUANTA}u; const RESUMING = {RESUMING}u; const REWINDING = {REWINDING}u; const UNWINDING = {UNWINDING}u;
        const CAN_SUSPEND = {}; const HAS_BARRIERS = {}; const FIXED_COST = {}u;
        fn any_in_subgroup(condition: bool) -> bool {{ return {any}; }}
        fn active_in_subgroup() -> u32 {{ return {count}; }}",
        suspendable.is_some(), facts.has_barrier, facts.cost.min(1 << 24),
    )
}

impl Suspendable<'_> {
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

#[cfg(test)]
mod tests {
    use naga::{BinaryOperator, Expression, Statement};

    use crate::kernel::statements::all_in;
    use crate::kernel::{Loops, Options, Program, Source};
    use crate::{DeviceInfo, DeviceKind};

    #[test]
    fn an_escape_time_loop_gains_no_work_in_its_iterations() {
        let source =
            Source::parse("mandelbrot.wgsl", include_str!("../../../../benches/kernels/mandelbrot.wgsl"))
                .unwrap();
        let loops = Loops::Suspend { fuel: None, follows_suspendable: false };
        let options = Options { entry: "main".into(), loops, ..Options::default() };
        let program = Program::build(&source, &options, &DeviceInfo::baseline(DeviceKind::Discrete)).unwrap();
        let mut functions = program.module.functions.iter().map(|(_, function)| function);
        let main = functions.rfind(|function| function.name.as_deref() == Some("main")).unwrap();
        let Some(Statement::Loop { body, .. }) =
            all_in(&main.body).find(|own| matches!(own, Statement::Loop { .. }))
        else {
            panic!("no loop")
        };
        for statement in all_in(body) {
            match statement {
                Statement::Store { pointer, .. } => {
                    assert!(matches!(main.expressions[*pointer], Expression::LocalVariable(_)))
                }
                Statement::Emit(values) => {
                    let divides = |value| {
                        matches!(
                            main.expressions[value],
                            Expression::Binary { op: BinaryOperator::Divide, .. }
                        )
                    };
                    assert!(!values.clone().any(divides));
                }
                _ => {}
            }
        }
        assert!(program.suspension.is_some());
    }
}
