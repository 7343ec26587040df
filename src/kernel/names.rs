//! The names of a composed module's items.
//!
//! A composer keeps the items of different files apart by adding a marker and more to each name. Users know them without that.

use std::collections::HashSet;

use naga::{Module, Type, TypeInner};

/// Our marker, and naga_oil's.
pub(crate) const MARKERS: [&str; 2] = ["X_gpuslice_mod_X", "X_naga_oil_mod_X"];

/// A text without the markers, and without what follows them in a word.
pub(super) fn demangled(text: &str) -> String {
    MARKERS.iter().fold(text.into(), |text, marker| {
        let parts = text.split(marker).enumerate();
        parts
            .map(|(at, part)| part.trim_start_matches(|mark: char| at > 0 && mark.is_alphanumeric()))
            .collect()
    })
}

/// Gives its plain name to all that users can bind or set. Of several with one name, the main file's keeps that, and
/// the others get a number. A variable without a name goes by its group and binding.
pub(super) fn demangle(module: &mut Module) {
    for (_, global) in module.global_variables.iter_mut().filter(|(_, global)| global.name.is_none()) {
        let is_immediate = global.space == naga::AddressSpace::Immediate;
        let slot = global.binding.map(|at| format!("binding_{}_{}", at.group, at.binding));
        global.name = slot.or(is_immediate.then(|| "immediates".into()));
    }
    let mut taken: HashSet<_> = names(module).map(|name| name.clone()).collect();
    for name in names(module).filter(|name| demangled(name) != **name) {
        let plain = demangled(name);
        let mut choices =
            std::iter::once(plain.clone()).chain((2..).map(|number| format!("{plain}_{number}")));
        *name = choices.find(|choice| taken.insert(choice.clone())).unwrap_or_default();
    }
    rename_members_and_entry_points(module, demangled);
}

/// WGSL for a server, which parses it into a module with the same names. naga would change some that had no marker.
#[cfg(feature = "server")]
pub(super) fn to_wgsl(
    module: &Module,
    info: &naga::valid::ModuleInfo,
) -> Result<String, naga::back::wgsl::Error> {
    let (mut module, mangled) = (module.clone(), |name: &str| format!("{name}{}", MARKERS[0]));
    names(&mut module).for_each(|name| *name = mangled(name));
    rename_members_and_entry_points(&mut module, mangled);
    naga::back::wgsl::write_string(&module, info, naga::back::wgsl::WriterFlags::EXPLICIT_TYPES)
}

fn names(module: &mut Module) -> impl Iterator<Item = &mut String> {
    let overrides = module.overrides.iter_mut().map(|(_, own)| &mut own.name);
    module.global_variables.iter_mut().map(|(_, own)| &mut own.name).chain(overrides).flatten()
}

fn rename_members_and_entry_points(module: &mut Module, rename: impl Fn(&str) -> String) {
    module.entry_points.iter_mut().for_each(|entry| entry.name = rename(&entry.name));
    let built_in: Vec<_> = module.special_types.predeclared_types.values().copied().collect();
    let renamed = |(handle, ty): (_, &Type)| {
        let mut ty = ty.clone();
        let TypeInner::Struct { members, .. } = &mut ty.inner else { return None };
        members.iter_mut().flat_map(|member| &mut member.name).for_each(|name| *name = rename(name));
        (!built_in.contains(&handle)).then_some((handle, ty))
    };
    for (handle, ty) in module.types.iter().filter_map(renamed).collect::<Vec<_>>() {
        if module.types.get(&ty).is_none() {
            module.types.replace(handle, ty);
        }
    }
}
