//! The limits on a kernel: the device's, and ours, which keep a kernel from exhausting the memory of a compiler.

use std::collections::HashMap;

use naga::{AddressSpace, Expression, Function, Handle, Module, Span, Statement, Type};

use super::handles::{HandleVariable, handles};
use super::reflect::{Access, Variable, variables};
use super::source::Source;
use super::statements::{all_in, typed_functions};
use crate::{DeviceInfo, Error, ErrorKind, Result};

/// One invocation's private and local variables. A GPU sets this much aside for each of thousands of invocations.
const MAX_VARIABLE_BYTES: u64 = 128 << 10;
/// All the constants of an entry point. No single value of any other kind may be larger either.
const MAX_CONSTANT_BYTES: u64 = 1 << 20;
/// Expressions and statements, once every call is replaced by the function that it calls, as drivers do.
const MAX_INLINED_SIZE: u64 = 1 << 18;
/// wgpu's `max_bindings_per_bind_group`, which every device allows.
const MAX_BINDINGS: u32 = 1000;

/// `module` has only what one entry point uses.
pub(super) fn check_size(source: &Source, module: &Module) -> Result<()> {
    let bytes = |ty: Handle<Type>| u64::from(module.types[ty].inner.size(module.to_ctx()));
    let functions: Vec<_> =
        module.functions.iter().map(|(_, own)| own).chain([&module.entry_points[0].function]).collect();

    let privates = module.global_variables.iter().filter(|(_, global)| global.space == AddressSpace::Private);
    let mut variables: Vec<_> = privates
        .map(|(at, own)| (bytes(own.ty), own.name.as_deref(), module.global_variables.get_span(at)))
        .collect();
    for locals in functions.iter().map(|function| &function.local_variables) {
        variables
            .extend(locals.iter().map(|(at, own)| (bytes(own.ty), own.name.as_deref(), locals.get_span(at))));
    }
    check_total(source, &variables, "private and local variables", MAX_VARIABLE_BYTES)?;

    let constants = module.constants.iter();
    let constants: Vec<_> = constants
        .map(|(at, own)| (bytes(own.ty), own.name.as_deref(), module.constants.get_span(at)))
        .collect();
    check_total(source, &constants, "constants", MAX_CONSTANT_BYTES)?;

    // A value needs no variable: `array<f32, 100000000>()[i]`, or a whole buffer in a `let`.
    let info = source.validate(module, naga::valid::Capabilities::all())?;
    for (function, info) in typed_functions(module, &info) {
        for (at, expression) in function.expressions.iter() {
            let Some(ty) =
                info[at].ty.handle().filter(|_| !matches!(expression, Expression::GlobalVariable(_)))
            else {
                continue;
            };
            check_total(
                source,
                &[(bytes(ty), None, function.expressions.get_span(at))],
                "values",
                MAX_CONSTANT_BYTES,
            )?;
        }
    }
    check_inlined_size(source, module)
}

/// Each item has its size, its name and its place.
fn check_total(source: &Source, items: &[(u64, Option<&str>, Span)], what: &str, limit: u64) -> Result<()> {
    let total: u64 = items.iter().map(|(bytes, ..)| bytes).sum();
    let Some(&(bytes, name, span)) = items.iter().max_by_key(|(bytes, ..)| bytes).filter(|_| total > limit)
    else {
        return Ok(());
    };
    let name = name.map_or("a value".into(), |name| format!("`{name}`"));
    let others =
        if total > bytes { format!(", all the kernel's {what} take {total}") } else { String::new() };
    let message = format!("{name} takes {bytes} bytes{others}, and the limit for {what} is {limit}");
    Err(source.text.error(ErrorKind::Kernel, span, message).with_hint("keep large data in a storage buffer"))
}

fn check_inlined_size(source: &Source, module: &Module) -> Result<()> {
    let size_of = |function: &Function, known: &HashMap<_, u64>| {
        let own = |statement: &Statement| match statement {
            Statement::Call { function, .. } => known[function].saturating_add(1),
            Statement::Emit(values) => values.index_range().len() as u64,
            _ => 1,
        };
        all_in(&function.body).map(own).fold(0, u64::saturating_add)
    };
    // A function comes after those that it calls.
    let mut sizes = HashMap::new();
    for (handle, function) in module.functions.iter() {
        sizes.insert(handle, size_of(function, &sizes));
    }
    let entry = &module.entry_points[0];
    match size_of(&entry.function, &sizes) {
        ..=MAX_INLINED_SIZE => Ok(()),
        size => Err(source
            .error(format!(
                "with its calls inlined, `{}` has {size} expressions and statements, and the limit is {MAX_INLINED_SIZE}",
                entry.name
            ))
            .with_hint("call a large function from one place, in a loop")),
    }
}

/// wgpu's own refusal would not name the variable.
pub(super) fn check_binding_numbers(module: &Module) -> Result<()> {
    let mut bindings = module
        .global_variables
        .iter()
        .filter_map(|(_, own)| Some((own.name.as_ref()?, own.binding?.binding)));
    let Some((name, binding)) = bindings.find(|(_, binding)| *binding >= MAX_BINDINGS) else { return Ok(()) };
    let message = format!(
        "`{name}` is at @binding({binding}), and the highest that wgpu allows is {}",
        MAX_BINDINGS - 1
    );
    Err(Error::new(ErrorKind::Kernel, message))
}

/// wgpu lets some of these pass when they come from an override.
pub(super) fn check_device(module: &Module, device: &DeviceInfo) -> Result<()> {
    let (limits, textures, variables, handles) =
        (&device.limits, &device.textures, variables(module), handles(module));
    let single = |is_storage: Option<bool>| {
        let is_of_kind =
            |own: &&HandleVariable| own.texture().map(|texture| texture.storage().is_some()) == is_storage;
        handles.iter().filter(is_of_kind).filter(|own| own.count.is_none()).count() as u64
    };
    let size = module.entry_points[0].workgroup_size.map(u64::from);
    let uniforms = variables.iter().filter(|variable| variable.access == Access::Uniform).count() as u64;
    let groups = module
        .global_variables
        .iter()
        .filter_map(|(_, own)| Some(u64::from(own.binding?.group) + 1))
        .max()
        .unwrap_or(0);
    let checks = [
        (size[0], limits.workgroup_size[0], "invocations a workgroup in x"),
        (size[1], limits.workgroup_size[1], "invocations a workgroup in y"),
        (size[2], limits.workgroup_size[2], "invocations a workgroup in z"),
        (size.iter().product(), limits.workgroup_invocations, "invocations a workgroup"),
        (workgroup_bytes(module), limits.workgroup_bytes, "bytes of workgroup memory"),
        (groups, limits.bind_groups, "bind groups"),
        (single(Some(false)), textures.sampled_bindings, "sampled textures"),
        (single(Some(true)), textures.storage_bindings, "storage textures"),
        (single(None), textures.sampler_bindings, "samplers"),
        (
            handles.iter().filter_map(|own| own.count).map(u64::from).sum(),
            textures.array_elements,
            "elements of binding arrays",
        ),
        (
            variables.len() as u64 - uniforms + 1,
            limits.storage_bindings,
            "storage bindings, including one that gpuslice adds",
        ),
        (uniforms + 1, limits.uniform_bindings, "uniform bindings, including one that gpuslice adds"),
        (
            variables.len() as u64 + 2,
            device.buffer_bindings,
            "storage and uniform bindings together, including two that gpuslice adds",
        ),
    ];
    let is_too_large =
        |own: &&Variable| own.access == Access::Uniform && own.least_bytes > limits.uniform_bytes;
    if let Some(Variable { name, least_bytes, .. }) = variables.iter().find(is_too_large) {
        let message = format!(
            "`{name}` is {least_bytes} bytes, and a uniform on {} holds {}",
            device.name, limits.uniform_bytes
        );
        return Err(Error::new(ErrorKind::Kernel, message).with_hint("declare it as `var<storage, read>`"));
    }
    match checks.into_iter().find(|&(needed, limit, _)| needed > limit.into()) {
        Some((needed, limit, what)) => Err(Error::new(
            ErrorKind::Kernel,
            format!("the kernel needs {needed} {what}, and {} allows {limit}", device.name),
        )),
        None => Ok(()),
    }
}

pub(super) fn workgroup_bytes(module: &Module) -> u64 {
    bytes(module, globals_in(module, AddressSpace::WorkGroup))
}

pub(super) fn globals_in(module: &Module, space: AddressSpace) -> impl Iterator<Item = Handle<Type>> {
    module
        .global_variables
        .iter()
        .filter(move |(_, global)| global.space == space)
        .map(|(_, global)| global.ty)
}

/// Each variable is counted as if it were padded to 16 bytes.
pub(super) fn bytes(module: &Module, types: impl Iterator<Item = Handle<Type>>) -> u64 {
    types.map(|ty| u64::from(module.types[ty].inner.size(module.to_ctx())).next_multiple_of(16)).sum()
}
