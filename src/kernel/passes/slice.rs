//! Gives a kernel a new entry point, which runs the original on a part of the grid and counts itself.

use naga::{
    Binding, BuiltIn, Expression, Function, FunctionArgument, Handle, Module, ResourceBinding, Span,
    Statement, Type, TypeInner,
};

use super::builder::{Builder, Value};
use super::link::link;
use super::suspend::{self, Library, Suspendable};
use crate::kernel::window::{COUNTER_STRIDE, COUNTERS, RECORD_WORDS, ROW, WHOLE};
use crate::{Error, Result};

const LIBRARY: &str = include_str!("../../../shaders/common/slice.wgsl");

/// The name of every rewritten entry point.
pub(crate) const ENTRY: &str = "gpuslice_main";

// The members of the library's `Place`.
const WORKGROUP: u32 = 0;
const INVOCATION: u32 = 1;
const GRID: u32 = 2;
const MAY_RUN: u32 = 3;
const STEP_BEGIN: u32 = 4;
const STEP_END: u32 = 5;
const ROUND: u32 = 6;

/// For a kernel that binds its job's pool of frames.
pub(in crate::kernel) struct Pooled<'a> {
    pub binding: u32,
    /// Without this, it only skips its work if an earlier kernel has stalled the job.
    pub suspendable: Option<Suspendable<'a>>,
}

pub(in crate::kernel) struct Rewrite<'a> {
    pub pooled: Option<Pooled<'a>>,
    /// Free binding numbers in group 0, for the window and the proof.
    pub bindings: [u32; 2],
    pub window_in_storage: bool,
    /// Whether invocations past the window's count are kept from running.
    pub counts: bool,
    /// Whether old lavapipe's SIMD lanes past the end of a workgroup are too. The window must be in storage.
    pub skips_idle_lanes: bool,
    pub check_loops: bool,
    /// The private variables that are told the range of steps, and the round.
    pub steps: Option<Handle<naga::GlobalVariable>>,
    pub round_index: Option<Handle<naga::GlobalVariable>>,
    /// The function that gives the invocation's first out-of-bounds access.
    pub first_fault: Option<Handle<Function>>,
}

impl Rewrite<'_> {
    /// `module` has one entry point and no overrides. Returns the words in a workgroup's frame, if it can be suspended.
    pub fn apply(&self, module: &mut Module) -> Result<Option<u64>> {
        let steps = self.steps.map(|global| (global, module.global_variables[global].ty));
        let library = self.library(module.entry_points[0].workgroup_size)?;
        let linked = link(module, &library);
        let global = |name| {
            library
                .global_variables
                .fetch_if(|own| own.name.as_deref() == Some(name))
                .map(|own| linked.globals[own.index()])
        };
        let function = |name| {
            library
                .functions
                .fetch_if(|own| own.name.as_deref() == Some(name))
                .map(|own| linked.functions[own.index()])
        };
        let missing = || Error::internal("the linked WGSL lacks an item that its pass expects");
        let (global, named) =
            (|name| global(name).ok_or_else(missing), |name| function(name).ok_or_else(missing));
        if self.window_in_storage {
            module.global_variables[global("window")?].space =
                naga::AddressSpace::Storage { access: naga::StorageAccess::LOAD };
        }
        let pool = self.pooled.as_ref().map(|pooled| ("pool", pooled.binding));
        for (name, binding) in ["window", "proof"].into_iter().zip(self.bindings).chain(pool) {
            module.global_variables[global(name)?].binding = Some(ResourceBinding { group: 0, binding });
        }
        let (enter, report, leave) = (named("enter")?, named("report")?, named("leave")?);

        let mut original = std::mem::take(&mut module.entry_points[0].function);
        let wanted = original.arguments.clone();
        original.arguments.iter_mut().for_each(|argument| argument.binding = None);
        let (original, frame_words) =
            match self.pooled.as_ref().and_then(|pooled| pooled.suspendable.as_ref()) {
                None => (module.functions.append(original, Span::UNDEFINED), None),
                Some(suspendable) => {
                    let library = Library::find(global, named)?;
                    let (rewritten, frame_words) = suspendable.add_to(module, &library);
                    (rewritten, Some(frame_words))
                }
            };

        let mut function = Function::default();
        let mut entry =
            Entry { arguments: &mut function.arguments, body: Builder::new(&mut function.expressions) };
        let [vec3u, u32] = [0, 1].map(|at| module.functions[leave].arguments[at].ty);
        let slot = entry.built_in(BuiltIn::WorkGroupId, vec3u);
        let local = entry.built_in(BuiltIn::LocalInvocationId, vec3u);
        let index = entry.built_in(BuiltIn::LocalInvocationIndex, u32);
        let body = &mut entry.body;
        let place = body.call(enter, vec![slot, local]);
        if let Some((global, ty)) = steps {
            let pointer = body.given(Expression::GlobalVariable(global));
            let components = vec![body.member(place, STEP_BEGIN), body.member(place, STEP_END)];
            let value = body.emit(Expression::Compose { ty, components });
            body.store(pointer, value);
        }
        if let Some(global) = self.round_index {
            let (pointer, round) =
                (body.given(Expression::GlobalVariable(global)), body.member(place, ROUND));
            body.store(pointer, round);
        }
        let arguments = wanted
            .iter()
            .map(|argument| entry.argument(module, place, argument.ty, &argument.binding))
            .collect();
        let (call, mut body) = (Statement::Call { function: original, arguments, result: None }, entry.body);
        let mut runs = (self.counts || self.skips_idle_lanes).then(|| body.member(place, MAY_RUN));
        let mut calls = vec![call];
        if self.pooled.is_some() {
            let has_work = body.call(named("begin")?, vec![slot, index]);
            runs = Some(runs.map_or(has_work, |may_run| {
                body.binary(may_run, naga::BinaryOperator::LogicalAnd, has_work)
            }));
            calls.insert(
                0,
                Statement::Call { function: named("count_subgroup")?, arguments: Vec::new(), result: None },
            );
        }
        let run = |body: &mut Builder| calls.into_iter().for_each(|call| body.push(call));
        match runs {
            Some(runs) => body.when(runs, run),
            None => run(&mut body),
        }
        if self.pooled.is_some() {
            body.push(Statement::Call {
                function: named("end")?,
                arguments: vec![slot, index],
                result: None,
            });
        }
        if let Some(function) = self.first_fault {
            let fault = body.call(function, Vec::new());
            body.push(Statement::Call {
                function: report,
                arguments: vec![slot, local, fault],
                result: None,
            });
        }
        body.push(Statement::Call { function: leave, arguments: vec![slot, index], result: None });
        function.body = body.block;

        module.entry_points[0].name = ENTRY.into();
        module.entry_points[0].function = function;
        Ok(frame_words)
    }

    fn library(&self, [x, y, z]: [u32; 3]) -> Result<Module> {
        let pooled =
            self.pooled.as_ref().map_or(String::new(), |own| suspend::library(own.suspendable.as_ref()));
        let text = format!(
            "{LIBRARY}{pooled}
            const WORKGROUP_SIZE = vec3u({x}, {y}, {z});
            const ROW = {ROW}u;
            const WHOLE = {WHOLE}u;
            const COUNTERS = {COUNTERS}u;
            const COUNTER_STRIDE = {COUNTER_STRIDE}u;
            const RECORD_WORDS = {RECORD_WORDS}u;
            const COUNTS = {};
            const SKIPS_IDLE_LANES = {};
            const CHECK_LOOPS = {};",
            self.counts, self.skips_idle_lanes, self.check_loops
        );
        naga::front::wgsl::parse_str(&text).map_err(|error| Error::internal(error.emit_to_string(&text)))
    }
}

/// The new entry point, as it is built.
struct Entry<'a> {
    arguments: &'a mut Vec<FunctionArgument>,
    body: Builder<'a>,
}

impl Entry<'_> {
    /// A built-in as the hardware gives it. Each may be declared only once.
    fn built_in(&mut self, which: BuiltIn, ty: Handle<Type>) -> Value {
        let binding = Some(Binding::BuiltIn(which));
        let at =
            self.arguments.iter().position(|argument| argument.binding == binding).unwrap_or_else(|| {
                self.arguments.push(FunctionArgument { name: None, ty, binding });
                self.arguments.len() - 1
            });
        self.body.expressions.fetch_or_append(Expression::FunctionArgument(at as u32), Span::UNDEFINED)
    }

    /// One of the original's arguments, as a dispatch of the whole grid would give it.
    fn argument(
        &mut self,
        module: &Module,
        place: Value,
        ty: Handle<Type>,
        binding: &Option<Binding>,
    ) -> Value {
        match (binding, &module.types[ty].inner) {
            (Some(Binding::BuiltIn(BuiltIn::WorkGroupId)), _) => self.body.member(place, WORKGROUP),
            (Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId)), _) => self.body.member(place, INVOCATION),
            (Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)), _) => self.body.member(place, GRID),
            (Some(Binding::BuiltIn(other)), _) => self.built_in(*other, ty),
            (_, TypeInner::Struct { members, .. }) => {
                let components = members
                    .iter()
                    .map(|member| self.argument(module, place, member.ty, &member.binding))
                    .collect();
                self.body.emit(Expression::Compose { ty, components })
            }
            // Validation lets a compute entry point have nothing else.
            _ => self.body.given(Expression::ZeroValue(ty)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::*;
    use crate::kernel::Window;

    #[test]
    fn the_window_is_laid_out_as_the_shader_reads_it() {
        let rewrite = Rewrite {
            pooled: None,
            bindings: [0, 1],
            window_in_storage: false,
            counts: false,
            skips_idle_lanes: false,
            check_loops: true,
            steps: None,
            round_index: None,
            first_fault: None,
        };
        let library = rewrite.library([1, 1, 1]).unwrap();
        let (_, window) = library.types.iter().find(|(_, ty)| ty.name.as_deref() == Some("Window")).unwrap();
        let TypeInner::Struct { members, span } = &window.inner else { panic!("{window:?}") };
        assert_eq!(*span as usize, size_of::<Window>());
        for (name, offset) in [
            ("first", offset_of!(Window, first)),
            ("extent", offset_of!(Window, extent)),
            ("step_begin", offset_of!(Window, step_begin)),
            ("step_end", offset_of!(Window, step_end)),
            ("count", offset_of!(Window, count)),
            ("kernel", offset_of!(Window, kernel)),
            ("tallies", offset_of!(Window, tallies)),
            ("round", offset_of!(Window, round)),
        ] {
            let member = members.iter().find(|member| member.name.as_deref() == Some(name)).unwrap();
            assert_eq!(member.offset as usize, offset, "{name}");
        }
    }
}
