//! Makes an aliased type the same type as the one that it names.
//!
//! naga keeps a type of its own for each WGSL `alias`. Its HLSL has a helper function for each type, named after what
//! the type is made of, so an alias makes it define one helper twice. FXC and DXC both refuse that.

use std::num::NonZeroU32;

use naga::proc::IndexableLength;
use naga::{ArraySize, Expression, Handle, Module, Type, TypeInner};

use crate::kernel::statements::functions;

/// The module's overrides must have been given their values.
pub(in crate::kernel) fn merge_aliases(module: &mut Module) {
    let (old, mut merged) = (std::mem::take(&mut module.types), Vec::<Handle<Type>>::new());
    // A type comes after those that it is made of.
    for (handle, ty) in old.iter() {
        let mut ty = ty.clone();
        // An array whose length was an override is the same type as one with that length as a constant.
        if let TypeInner::Array { size, .. } = &mut ty.inner
            && let Ok(IndexableLength::Known(len)) = size.resolve(module.to_ctx())
        {
            *size = NonZeroU32::new(len).map_or(*size, ArraySize::Constant);
        }
        match &mut ty.inner {
            TypeInner::Struct { members, .. } => {
                members.iter_mut().for_each(|member| member.ty = merged[member.ty.index()]);
            }
            TypeInner::Array { base, .. }
            | TypeInner::BindingArray { base, .. }
            | TypeInner::Pointer { base, .. } => (*base, ty.name) = (merged[base.index()], None),
            _ => ty.name = None,
        }
        merged.push(module.types.insert(ty, old.get_span(handle)));
    }
    module.overrides.clear();
    for_each_use(module, |ty| *ty = merged[ty.index()]);
}

/// Visits each mention of a type outside the types themselves, in a module without ray queries.
fn for_each_use(module: &mut Module, visit: impl Fn(&mut Handle<Type>) + Copy) {
    let in_expression = |(_, expression): (_, &mut Expression)| match expression {
        Expression::ZeroValue(ty)
        | Expression::Compose { ty, .. }
        | Expression::AtomicResult { ty, .. }
        | Expression::WorkGroupUniformLoadResult { ty }
        | Expression::SubgroupOperationResult { ty } => visit(ty),
        _ => {}
    };
    module.special_types.predeclared_types.values_mut().for_each(visit);
    module.constants.iter_mut().for_each(|(_, constant)| visit(&mut constant.ty));
    module.global_variables.iter_mut().for_each(|(_, global)| visit(&mut global.ty));
    module.global_expressions.iter_mut().for_each(in_expression);
    for function in functions(module) {
        function.arguments.iter_mut().for_each(|argument| visit(&mut argument.ty));
        function.result.iter_mut().for_each(|result| visit(&mut result.ty));
        function.local_variables.iter_mut().for_each(|(_, local)| visit(&mut local.ty));
        function.expressions.iter_mut().for_each(in_expression);
    }
}
