//! Copies one naga module's functions into another. It covers what `shaders/common/slice.wgsl` uses.

use naga::{Block, Expression, Function, GlobalVariable, Handle, Module, Span, Statement, Type, TypeInner};

/// Where a library's items now are in the module that it was linked into, in the library's order.
pub(super) struct Linked {
    types: Vec<Handle<Type>>,
    pub globals: Vec<Handle<GlobalVariable>>,
    pub functions: Vec<Handle<Function>>,
}

/// Spans are dropped, as they point into the library's text and not the module's.
pub(super) fn link(module: &mut Module, library: &Module) -> Linked {
    let mut linked = Linked { types: Vec::new(), globals: Vec::new(), functions: Vec::new() };
    // Every item comes after those that it refers to.
    for (_, ty) in library.types.iter() {
        let mut ty = ty.clone();
        match &mut ty.inner {
            TypeInner::Array { base, .. } => linked.retype(base),
            TypeInner::Struct { members, .. } => {
                members.iter_mut().for_each(|member| linked.retype(&mut member.ty))
            }
            _ => {}
        }
        linked.types.push(module.types.insert(ty, Span::UNDEFINED));
    }
    for (_, global) in library.global_variables.iter() {
        let mut global = global.clone();
        linked.retype(&mut global.ty);
        linked.globals.push(module.global_variables.append(global, Span::UNDEFINED));
    }
    let mut constants = Vec::new();
    for (_, expression) in library.global_expressions.iter() {
        let mut expression = expression.clone();
        match &mut expression {
            Expression::Compose { ty, components } => {
                linked.retype(ty);
                components.iter_mut().for_each(|component| *component = constants[component.index()]);
            }
            Expression::Splat { value, .. } => *value = constants[value.index()],
            _ => {}
        }
        constants.push(module.global_expressions.append(expression, Span::UNDEFINED));
    }
    let constants: Vec<_> = (library.constants.iter())
        .map(|(_, constant)| {
            let (ty, init) = (linked.types[constant.ty.index()], constants[constant.init.index()]);
            module.constants.append(naga::Constant { name: None, ty, init }, Span::UNDEFINED)
        })
        .collect();
    for (_, function) in library.functions.iter() {
        let function = linked.function(function.clone(), &constants);
        linked.functions.push(module.functions.append(function, Span::UNDEFINED));
    }
    linked
}

impl Linked {
    fn retype(&self, ty: &mut Handle<Type>) {
        *ty = self.types[ty.index()];
    }

    fn function(&self, mut function: Function, constants: &[Handle<naga::Constant>]) -> Function {
        function.arguments.iter_mut().for_each(|argument| self.retype(&mut argument.ty));
        function.result.iter_mut().for_each(|result| self.retype(&mut result.ty));
        function.local_variables.iter_mut().for_each(|(_, local)| self.retype(&mut local.ty));
        for (_, mut expression, _) in function.expressions.take().drain() {
            match &mut expression {
                Expression::Compose { ty, .. }
                | Expression::ZeroValue(ty)
                | Expression::WorkGroupUniformLoadResult { ty }
                | Expression::SubgroupOperationResult { ty }
                | Expression::AtomicResult { ty, .. } => self.retype(ty),
                Expression::Constant(constant) => *constant = constants[constant.index()],
                Expression::GlobalVariable(global) => *global = self.globals[global.index()],
                Expression::CallResult(callee) => *callee = self.functions[callee.index()],
                _ => {}
            }
            function.expressions.append(expression, Span::UNDEFINED);
        }
        self.block(&mut function.body);
        function
    }

    fn block(&self, block: &mut Block) {
        for (statement, span) in block.span_iter_mut() {
            span.into_iter().for_each(|span| *span = Span::UNDEFINED);
            match statement {
                Statement::Call { function, .. } => *function = self.functions[function.index()],
                Statement::Block(inner) => self.block(inner),
                Statement::If { accept: one, reject: other, .. }
                | Statement::Loop { body: one, continuing: other, .. } => {
                    self.block(one);
                    self.block(other);
                }
                _ => {}
            }
        }
    }
}
