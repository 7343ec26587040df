//! Lays a kernel's bindings out, so that group 0 has room for those that the other passes add.

use std::num::NonZeroU32;

use naga::valid::{Capabilities, ValidationFlags, Validator};
use naga::{AddressSpace, ArraySize, Module, ResourceBinding, Span, Type, TypeInner};

use crate::kernel::reflect::free_bindings;

/// What a pipeline's layout depends on, of all that a stage binds.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Resources {
    /// The variables whose textures cannot be filtered.
    pub unfilterable: Vec<String>,
    /// The lengths of the binding arrays that the kernel leaves open.
    pub array_lengths: Vec<(String, u32)>,
    /// The groups that the application binds by itself, each with the id of its layout.
    pub app_groups: Vec<(u32, u64)>,
}

/// One of those groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct AppGroup {
    /// Its number in the WGSL, and in the pipeline.
    pub declared: u32,
    pub index: u32,
    pub layout: u64,
}

/// Returns the application's groups that the kernel uses. `ours` is a variable that the kernel itself did not declare.
pub(in crate::kernel) fn lay_out_bindings(
    module: &mut Module,
    resources: &Resources,
    ours: Option<&str>,
) -> Vec<AppGroup> {
    let is_an_apps = |group| resources.app_groups.iter().any(|(own, _)| *own == group);
    let mut own: Vec<_> = (module.global_variables.iter_mut())
        .filter_map(|(_, global)| {
            (global.binding.is_some() && global.name.as_deref() != ours).then_some(global)
        })
        .collect();
    let groups: Vec<_> = own.iter().filter_map(|global| Some(global.binding?.group)).collect();
    let mut must_move = is_an_apps(0);
    for (global, &group) in own.iter_mut().zip(&groups) {
        let TypeInner::BindingArray { base, size } = module.types[global.ty].inner else { continue };
        // wgpu allows no uniform and no dynamic offset in a group with a binding array.
        must_move |= group == 0;
        if size == ArraySize::Dynamic && !is_an_apps(group) {
            let given = resources.array_lengths.iter().find(|(name, _)| Some(name) == global.name.as_ref());
            let size = ArraySize::Constant(
                given.and_then(|(_, length)| NonZeroU32::new(*length)).unwrap_or(NonZeroU32::MIN),
            );
            global.ty = module
                .types
                .insert(Type { name: None, inner: TypeInner::BindingArray { base, size } }, Span::UNDEFINED);
        }
    }
    let free = (1..).find(|group| !groups.contains(group)).unwrap_or_default();
    let index = |group| if group == 0 && must_move { free } else { group };
    own.into_iter().flat_map(|global| &mut global.binding).for_each(|at| at.group = index(at.group));
    bind_immediates(module);
    let used = resources.app_groups.iter().filter(|(group, _)| groups.contains(group));
    used.map(|&(declared, layout)| AppGroup { declared, index: index(declared), layout }).collect()
}

/// Puts immediates in a buffer, which every device has, whatever their size.
fn bind_immediates(module: &mut Module) {
    let Some(handle) = module.global_variables.fetch_if(|own| own.space == AddressSpace::Immediate) else {
        return;
    };
    let binding = Some(ResourceBinding { group: 0, binding: free_bindings::<1>(module)[0] });
    (module.global_variables[handle].space, module.global_variables[handle].binding) =
        (AddressSpace::Uniform, binding);
    // A uniform's arrays and structs must be aligned more strictly.
    if Validator::new(ValidationFlags::all(), Capabilities::all()).validate(module).is_err() {
        module.global_variables[handle].space = AddressSpace::Storage { access: naga::StorageAccess::LOAD };
    }
}
