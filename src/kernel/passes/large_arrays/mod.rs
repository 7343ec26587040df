//! Moves large private, local and constant arrays into arrays of words, and copies them in loops.
//!
//! lavapipe turns each variable index into a tree of branches over the whole array, and its time to compile that grows
//! with the square of the length: half a minute at 1,025 elements. It compiles inside the first submission, for which
//! every other job waits. So there the words are in a buffer.
//!
//! NVIDIA's driver miscompiles a large value that is loaded or passed whole. There the words are private.
//!
//! A pointer into a moved variable becomes the number of a word.

mod function;
mod moved;
mod places;

use std::collections::{BTreeSet, HashMap};
use std::num::NonZeroU32;

use naga::proc::TypeResolution;
use naga::valid::ModuleInfo;
use naga::{AddressSpace, ArraySize, Function, Module, ResourceBinding, Span, Statement, Type, TypeInner};

use super::link::link;
use super::words::{flatten, words};
use crate::kernel::COUNTERS;
use crate::kernel::statements::{all_in, typed_functions};
use crate::{Error, Result};
use moved::{Library, MAX_WORDS, Moved, Root, is_large, root_of};

const LIBRARY: &str = include_str!("../../../../shaders/common/large_arrays.wgsl");

/// A variable no larger than a matrix always stays.
const SMALL_WORDS: u32 = 16;
/// The frames of a dispatch take no more than this, unless those of one workgroup do.
const FRAMES_BYTES: u64 = 16 << 20;

/// NVIDIA's driver copies the first 240 words of a longer value correctly.
const MAX_COPIED_WORDS: u32 = 192;

/// What a kernel needs in the bindings that this pass adds.
pub(crate) struct LargeArrays {
    pub tables: Vec<u32>,
    /// Set if the frames are in a buffer.
    pub frames: Option<Frames>,
}

#[derive(Clone, Copy)]
pub(crate) struct Frames {
    /// The most workgroups in a dispatch, each of which needs its own frames.
    pub max_workgroups: u32,
    /// The size of the frames of one workgroup.
    pub workgroup_bytes: u64,
}

fn all_functions(module: &Module) -> Vec<&Function> {
    module.functions.iter().map(|(_, function)| function).chain([&module.entry_points[0].function]).collect()
}

/// The large variables, and whatever shares a pointer argument with one of them.
fn choose(module: &Module) -> Option<Moved> {
    let functions = all_functions(module);
    let privates = module.global_variables.iter().filter(|(_, global)| global.space == AddressSpace::Private);
    let mut variables: Vec<_> = privates.map(|(global, own)| (Root::Private(global), own.ty)).collect();
    let mut links: HashMap<Root, Vec<Root>> = HashMap::new();
    for (number, function) in functions.iter().enumerate() {
        variables
            .extend(function.local_variables.iter().map(|(local, own)| (Root::Local(number, local), own.ty)));
        for statement in all_in(&function.body) {
            let Statement::Call { function: callee, arguments, .. } = statement else { continue };
            for (at, &argument) in (0..).zip(arguments) {
                let Some(given) = root_of(module, function, number, argument) else { continue };
                let taken = Root::Argument(callee.index(), at);
                [(given, taken), (taken, given)]
                    .into_iter()
                    .for_each(|(from, to)| links.entry(from).or_default().push(to));
            }
        }
    }
    let size = |ty| words(module, &TypeResolution::Handle(ty)).filter(|&words| words > SMALL_WORDS);
    // Several arrays of a middling size slow the compiler as much as one of their total size.
    let total: u32 = variables.iter().filter_map(|(_, ty)| size(*ty)).sum();
    let large = variables
        .iter()
        .filter(|(_, ty)| size(*ty).is_some_and(|words| words > MAX_WORDS || total > 2 * MAX_WORDS));
    let (mut waiting, mut chosen): (Vec<_>, _) = (large.map(|(root, _)| *root).collect(), BTreeSet::new());
    while let Some(root) = waiting.pop() {
        if chosen.insert(root) {
            waiting.extend(links.remove(&root).unwrap_or_default());
        }
    }
    let (mut roots, mut frame_words): (HashMap<_, _>, _) =
        (chosen.iter().map(|&root| (root, 0)).collect(), 0);
    for (root, ty) in variables.into_iter().filter(|(root, _)| chosen.contains(root)) {
        roots.insert(root, frame_words);
        frame_words += words(module, &TypeResolution::Handle(ty))?;
    }
    Some(Moved { roots, frame_words, tables: Vec::new(), known_tables: HashMap::new() })
}

/// Whether there is anything to move. The kernel then has loops, which fill and copy its arrays.
pub(in crate::kernel) fn has_large_arrays(module: &Module, info: &ModuleInfo) -> bool {
    let mut functions = typed_functions(module, info);
    choose(module).is_some_and(|moved| {
        moved.frame_words > 0
            || functions.any(|(function, info)| !function::used_whole(module, function, info).is_empty())
    })
}

/// Whether a value that NVIDIA's driver could miscompile is loaded or passed whole.
pub(in crate::kernel) fn copies_large_values(module: &Module, info: &ModuleInfo) -> bool {
    typed_functions(module, info).any(|(function, info)| {
        function::used_whole(module, function, info).into_iter().any(|value| {
            words(module, &info[value].ty).is_some_and(|words| words > MAX_COPIED_WORDS)
                && flatten(module, &function.expressions, value, &mut Vec::new()).is_none()
        })
    })
}

/// It runs after the slice's rewrite, whose entry point tells an invocation where it is in the dispatch. Without a
/// binding for `frames`, they are private. `validate` gives the types of a module's expressions.
pub(in crate::kernel) fn move_large_arrays(
    module: &mut Module,
    (tables, frames): (u32, Option<u32>),
    validate: impl Fn(&Module) -> Result<ModuleInfo>,
) -> Result<Option<LargeArrays>> {
    let Some(mut moved) = choose(module) else { return Ok(None) };
    let info = validate(module)?;
    // A function can call only those before it, so the library's take the first places.
    let (own_functions, library) = (module.functions.take(), add_library(module)?);
    // A matrix is put together from its columns, whose type the kernel may never name.
    let column = |(_, ty): (_, &Type)| match ty.inner {
        TypeInner::Matrix { rows, scalar, .. } => Some(TypeInner::Vector { size: rows, scalar }),
        _ => None,
    };
    for inner in module.types.iter().filter_map(column).collect::<Vec<_>>() {
        module.types.insert(Type { name: None, inner }, Span::UNDEFINED);
    }
    let entry = std::mem::take(&mut module.entry_points[0].function);
    let originals = own_functions.iter().map(|(handle, function)| (function, &info[handle]));
    let mut handles = Vec::new();
    for (number, (original, info)) in originals.chain([(&entry, info.get_entry_point(0))]).enumerate() {
        let is_entry = number == own_functions.len();
        let context =
            function::Context { module, library: &library, handles: &handles, original, info, number };
        let function = context.rewrite(&mut moved, is_entry, frames.is_some());
        match is_entry {
            true => module.entry_points[0].function = function,
            false => handles.push(module.functions.append(function, Span::UNDEFINED)),
        }
    }
    module.global_variables[library.tables].binding = Some(ResourceBinding { group: 0, binding: tables });
    let frames = place_frames(module, &library, moved.frame_words, frames);
    Ok(Some(LargeArrays { tables: moved.tables, frames }))
}

fn place_frames(module: &mut Module, library: &Library, words: u32, binding: Option<u32>) -> Option<Frames> {
    let base = module.global_variables[library.frame].ty;
    let global = &mut module.global_variables[library.frames];
    let Some(binding) = binding.filter(|_| words > 0) else {
        let size = ArraySize::Constant(NonZeroU32::new(words).unwrap_or(NonZeroU32::MIN));
        let ty = module
            .types
            .insert(Type { name: None, inner: TypeInner::Array { base, size, stride: 4 } }, Span::UNDEFINED);
        (global.space, global.binding, global.ty) = (AddressSpace::Private, None, ty);
        return None;
    };
    global.binding = Some(ResourceBinding { group: 0, binding });
    let invocations: u32 = module.entry_points[0].workgroup_size.iter().product();
    let workgroup_bytes = u64::from(words) * 4 * u64::from(invocations);
    // A frame is found from `workgroup_id.x` alone, and up to `COUNTERS` workgroups a dispatch is always one row.
    Some(Frames {
        max_workgroups: (FRAMES_BYTES / workgroup_bytes).clamp(1, COUNTERS as u64) as u32,
        workgroup_bytes,
    })
}

fn add_library(module: &mut Module) -> Result<Library> {
    let parsed = naga::front::wgsl::parse_str(LIBRARY)
        .map_err(|error| Error::internal(error.emit_to_string(LIBRARY)))?;
    let linked = link(module, &parsed);
    let (&[tables, frames, frame], &[_, clear, copy_table, copy_variable]) =
        (&linked.globals[..], &linked.functions[..])
    else {
        return Err(Error::internal("large_arrays.wgsl does not have the items that its pass expects"));
    };
    Ok(Library { tables, frames, frame, clear, copy_table, copy_variable })
}
