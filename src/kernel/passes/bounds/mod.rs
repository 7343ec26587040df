//! Checks every index against the length of its array.
//!
//! A write past the end is dropped. If such accesses are errors, each invocation also remembers its first, and the entry
//! point reports that at its end. A read counts only once its value is used, so a `Fault` travels beside each value that
//! may come from one: through expressions, and through variables, arguments and results by way of shadow variables.
//!
//! naga's own clamps stay, and keep memory safe whatever this pass concludes. So nothing here branches around a read,
//! which would keep the driver's compiler from issuing several reads at once.

mod arithmetic;
mod expressions;
mod fault;
mod loops;
mod statements;
mod textures;
mod tracking;
mod variables;

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{
    AddressSpace, Arena, BinaryOperator, Expression, Function, FunctionResult, GlobalVariable, Handle,
    LocalVariable, Module, Scalar, Span, Statement, Type, TypeInner, VectorSize,
};

use super::builder::{Builder, Value};
use crate::kernel::ranges::Ranges;
use crate::kernel::sites::{BUFFER_SHIFT, Site};
use crate::kernel::statements::typed_functions;
use fault::{Fault, Shadowed};

/// Each round finds the shadows that the last one's made necessary. After this many, everything gets one.
const MAX_ROUNDS: usize = 6;

pub(in crate::kernel) struct BoundsChecks {
    /// Whether a failed access is reported. If not, a failed read gives zero.
    pub reports: bool,
    pub has_barriers: bool,
    /// Whether a loop may get two copies. FXC would take all that they compute for non-uniform, and naga would refuse
    /// cooperative matrices in them.
    pub splits_loops: bool,
    /// Whether the back end itself drops a store past a texture's last layer. Vulkan does, and naga writes invalid SPIR-V
    /// for the number of a storage texture's layers.
    pub drops_stores_past_layers: bool,
}

#[derive(Default)]
pub(in crate::kernel) struct Checked {
    pub sites: Vec<Site>,
    /// Returns the invocation's first fault as a `vec3u` of its code, its index and its buffer's length, or zeros.
    pub first_fault: Option<Handle<Function>>,
}

#[derive(Clone, Copy)]
struct Types {
    bool: Handle<Type>,
    u32: Handle<Type>,
    vec2u: Handle<Type>,
    vec3u: Handle<Type>,
}

/// What the functions of one round share.
struct Round {
    types: Types,
    /// The module's variables, and then the shadows.
    globals: Arena<GlobalVariable>,
    global_shadows: HashMap<Shadowed, [Handle<GlobalVariable>; 2]>,
    /// What has been found to need a shadow. `None` stands for everything.
    shadowed: Option<HashSet<Shadowed>>,
    sites: Vec<Site>,
    /// The buffers with runtime-sized arrays, each with its number in a fault's code.
    buffers: BTreeMap<Handle<GlobalVariable>, u32>,
    /// For each function so far, whether it or one that it calls may report a fault.
    may_report: Vec<bool>,
    /// For each function so far, whether a loop that calls it may get two copies.
    is_self_contained: Vec<bool>,
    /// The variables that are set part by part.
    set_in_parts: HashSet<Shadowed>,
}

/// An expression of the original function, as it is in the new one.
#[derive(Clone, Copy)]
struct Copied {
    value: Value,
    /// A failed read that it, or an index in it, was computed from.
    read: Option<Fault>,
    /// For a pointer or an element of a binding array, an index in it that is out of bounds.
    address: Option<Fault>,
}

/// One function, as it is copied with checks.
struct Copier<'a> {
    settings: &'a BoundsChecks,
    round: &'a mut Round,
    module: &'a Module,
    original: &'a Function,
    info: &'a FunctionInfo,
    ranges: &'a Ranges<'a>,
    /// For each function that only computes, the arguments that its result depends on.
    arithmetic: &'a [Option<BTreeSet<u32>>],
    /// The function's place in the module. The entry point comes last.
    number: usize,
    copies: HashMap<Value, Copied>,
    locals: Arena<LocalVariable>,
    local_shadows: HashMap<Shadowed, [Handle<LocalVariable>; 2]>,
    /// How many places so far may report a fault.
    reports: usize,
    loop_depth: usize,
    version: fault::Version,
    /// How many places so far set a shadow.
    shadow_stores: usize,
}

impl BoundsChecks {
    /// `module` has one entry point and no overrides.
    pub fn apply(&self, module: &mut Module, info: &ModuleInfo) -> Checked {
        let types = add_types(module, info);
        let functions: Vec<_> = typed_functions(module, info)
            .map(|(function, info)| (function, info, Ranges::new(module, function, info)))
            .collect();
        let mut arithmetic = Vec::new();
        for (function, info, _) in &functions {
            arithmetic.push(arithmetic::arguments_of_result(module, function, info, &arithmetic));
        }
        let (mut shadowed, mut rounds) = (Some(HashSet::new()), 0);
        let (mut round, copies) = loop {
            let before = shadowed.as_ref().map(HashSet::len);
            let (global_shadows, sites, buffers, may_report, is_self_contained) = Default::default();
            let (globals, set_in_parts) =
                (module.global_variables.clone(), fault::set_in_parts(functions.iter().map(|own| own.0)));
            let mut round = Round {
                types,
                globals,
                global_shadows,
                shadowed,
                sites,
                buffers,
                may_report,
                is_self_contained,
                set_in_parts,
            };
            let copy = |(number, &(original, info, ref ranges)): (_, &(&Function, _, _))| {
                let (copies, local_shadows, reports, loop_depth, version, shadow_stores) = Default::default();
                let (settings, round, module) = (self, &mut round, &*module);
                let locals = original.local_variables.clone();
                #[rustfmt::skip]
                let copier = Copier {
                    settings, round, module, original, info, ranges, number, copies, locals, local_shadows, reports,
                    loop_depth, version, shadow_stores, arithmetic: &arithmetic,
                };
                copier.function()
            };
            let copies: Vec<_> = functions.iter().enumerate().map(copy).collect();
            if round.shadowed.as_ref().map(HashSet::len) == before {
                break (round, copies);
            }
            rounds += 1;
            shadowed = round.shadowed.filter(|_| rounds < MAX_ROUNDS);
        };
        if round.sites.is_empty()
            && module.global_variables.iter().all(|(_, own)| own.space != AddressSpace::Handle)
        {
            return Checked::default();
        }
        crate::kernel::statements::functions(module)
            .zip(copies)
            .for_each(|(function, copy)| *function = copy);
        let first_fault = round.may_report.last().is_some_and(|&may| may).then(|| round.first_fault(module));
        module.global_variables = round.globals;
        let first_fault = first_fault.map(|function| module.functions.append(function, Span::UNDEFINED));
        Checked { sites: round.sites, first_fault }
    }
}

/// Adds the types of faults, and those of all values, as a zero or a variable may be needed for any of them.
fn add_types(module: &mut Module, info: &ModuleInfo) -> Types {
    let functions = typed_functions(module, info);
    let resolved =
        functions.flat_map(|(function, info)| function.expressions.iter().map(|(value, _)| &info[value].ty));
    let unnamed: HashSet<_> =
        resolved.filter(|ty| ty.handle().is_none()).map(|ty| ty.inner_with(&module.types)).collect();
    let mut unnamed: Vec<_> =
        unnamed.into_iter().filter(|inner| inner.pointer_space().is_none()).cloned().collect();
    // The same source must give the same shader, or the driver's cache would miss.
    unnamed.sort_by_cached_key(|inner| format!("{inner:?}"));
    let mut add = |inner| module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
    unnamed.into_iter().for_each(|inner| _ = add(inner));
    let vector = |size| TypeInner::Vector { size, scalar: Scalar::U32 };
    Types {
        bool: add(TypeInner::Scalar(Scalar::BOOL)),
        u32: add(TypeInner::Scalar(Scalar::U32)),
        vec2u: add(vector(VectorSize::Bi)),
        vec3u: add(vector(VectorSize::Tri)),
    }
}

impl Round {
    fn global_shadow(&mut self, of: Shadowed, flags: Handle<Type>, to: &mut Builder) -> [Value; 2] {
        let variables = *self.global_shadows.entry(of).or_insert_with(|| {
            [("has_failed", flags), ("fault", self.types.vec2u)].map(|(name, ty)| {
                let (name, space, memory_decorations) =
                    (Some(name.into()), AddressSpace::Private, Default::default());
                let variable =
                    GlobalVariable { name, space, binding: None, ty, init: None, memory_decorations };
                self.globals.append(variable, Span::UNDEFINED)
            })
        });
        variables.map(|variable| to.given(Expression::GlobalVariable(variable)))
    }

    /// The length of a buffer is looked up only here, so that it need not travel with every fault.
    fn first_fault(&mut self, module: &Module) -> Function {
        let ty = self.types.vec3u;
        let mut function =
            Function { result: Some(FunctionResult { ty, binding: None }), ..Function::default() };
        let mut body = Builder::new(&mut function.expressions);
        let Fault { has_failed, details } =
            Fault::load(self.global_shadow(Shadowed::Invocation, self.types.bool, &mut body), &mut body);
        let [code, index] = [0, 1].map(|at| body.member(details, at));
        let (zero, buffer) =
            (body.number(0), body.with_constant(code, BinaryOperator::ShiftRight, BUFFER_SHIFT));
        let mut length = zero;
        for (&global, &number) in &self.buffers {
            let mut array = body.given(Expression::GlobalVariable(global));
            if let TypeInner::Struct { members, .. } = &module.types[self.globals[global].ty].inner {
                array = body.member(array, members.len() as u32 - 1);
            }
            let (own, is_it) = (
                body.emit(Expression::ArrayLength(array)),
                body.with_constant(buffer, BinaryOperator::Equal, number),
            );
            length = body.select(is_it, own, length);
        }
        let components = vec![body.select(has_failed, code, zero), index, length];
        let value = Some(body.emit(Expression::Compose { ty, components }));
        body.push(Statement::Return { value });
        function.body = body.block;
        function
    }
}

impl Copier<'_> {
    fn function(mut self) -> Function {
        let (original, mut expressions) = (self.original, Arena::new());
        let mut body = Builder::new(&mut expressions);
        for (handle, expression) in original.expressions.iter() {
            if let Expression::FunctionArgument(at) = *expression {
                let value = body.given(expression.clone());
                let read = self.recall(Shadowed::Argument(self.number, at), &mut body);
                let address = self.recall(Shadowed::Address(self.number, at), &mut body);
                self.copies.insert(handle, Copied { value, read, address });
            }
        }
        self.block(&original.body, &mut body);
        for (local, variable) in original.local_variables.iter() {
            self.locals[local].init = variable.init.map(|init| self.copied(init, &mut body).value);
        }
        self.round.may_report.push(self.reports > 0);
        let is_self_contained =
            self.is_self_contained(&original.body) && !self.checks_an_index(&original.body);
        self.round.is_self_contained.push(is_self_contained);
        let names = original.named_expressions.iter();
        Function {
            name: original.name.clone(),
            arguments: original.arguments.clone(),
            result: original.result.clone(),
            named_expressions: names
                .filter_map(|(value, name)| Some((self.copies.get(value)?.value, name.clone())))
                .collect(),
            body: body.block,
            local_variables: self.locals,
            expressions,
            diagnostic_filter_leaf: original.diagnostic_filter_leaf,
        }
    }
}
