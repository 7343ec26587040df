//! A module's textures and samplers, which WGSL keeps in the `handle` address space.

use naga::common::wgsl::TypeContext;
use naga::proc::IndexableLength;
use naga::valid::{FunctionInfo, ModuleInfo};

use naga::{
    Expression, GlobalVariable, ImageClass, ImageDimension, Module, ScalarKind, Span, Statement,
    StorageAccess, TypeInner,
};

use super::statements::{all_in, typed_functions};
use crate::{TextureDimension, TextureFormat};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct TextureType {
    pub dimension: ImageDimension,
    pub is_array: bool,
    pub class: ImageClass,
}

impl TextureType {
    /// That of the textures which it can be given.
    pub fn texture_dimension(&self) -> TextureDimension {
        match self.dimension {
            ImageDimension::D1 => TextureDimension::D1,
            ImageDimension::D2 | ImageDimension::Cube => TextureDimension::D2,
            ImageDimension::D3 => TextureDimension::D3,
        }
    }

    /// The format and the access of a storage texture, the latter in WGSL's word.
    pub fn storage(&self) -> Option<(TextureFormat, &'static str)> {
        let ImageClass::Storage { format, access } = self.class else { return None };
        let access = match access {
            _ if access.contains(StorageAccess::ATOMIC) => "atomic",
            StorageAccess::LOAD => "read",
            StorageAccess::STORE => "write",
            _ => "read_write",
        };
        Some((format!("{format:?}").parse().ok()?, access))
    }

    pub fn is_written(&self) -> bool {
        matches!(self.class, ImageClass::Storage { access, .. } if access != StorageAccess::LOAD)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum HandleType {
    Texture(TextureType),
    Sampler { compares: bool },
}

/// A texture, a sampler, or a `binding_array` of those.
#[derive(Clone, Debug)]
pub(crate) struct HandleVariable {
    pub name: String,
    pub group: u32,
    pub binding: u32,
    pub ty: HandleType,
    /// Its type as WGSL spells it.
    pub type_name: String,
    /// The length of a `binding_array`, which is 0 if the kernel leaves it open.
    pub count: Option<u32>,
    /// A texture that cannot be filtered: this one, or one that this sampler reads.
    pub unfilterable: Option<String>,
}

impl HandleVariable {
    pub(super) fn of(module: &Module, global: &GlobalVariable) -> Option<Self> {
        let (element, count) = match module.types[global.ty].inner {
            TypeInner::BindingArray { base, size } => match size.resolve(module.to_ctx()) {
                Ok(IndexableLength::Known(length)) => (base, Some(length)),
                _ => (base, Some(0)),
            },
            _ => (global.ty, None),
        };
        let ty = match module.types[element].inner {
            TypeInner::Image { dim, arrayed, class } if class != ImageClass::External => {
                HandleType::Texture(TextureType { dimension: dim, is_array: arrayed, class })
            }
            TypeInner::Sampler { comparison } => HandleType::Sampler { compares: comparison },
            _ => return None,
        };
        let (name, at, type_name) =
            (global.name.clone()?, global.binding?, module.to_ctx().type_to_string(global.ty));
        Some(Self { name, group: at.group, binding: at.binding, ty, type_name, count, unfilterable: None })
    }

    pub fn texture(&self) -> Option<TextureType> {
        if let HandleType::Texture(texture) = self.ty { Some(texture) } else { None }
    }

    pub fn is_written(&self) -> bool {
        self.texture().is_some_and(|texture| texture.is_written())
    }
}

pub(super) fn handles(module: &Module) -> Vec<HandleVariable> {
    module.global_variables.iter().filter_map(|(_, global)| HandleVariable::of(module, global)).collect()
}

/// The same for a module with one `entry` point, whose `unfilterable` variables are given such textures.
pub(super) fn handles_with_filters(
    module: &Module,
    entry: &FunctionInfo,
    unfilterable: &[String],
) -> Vec<HandleVariable> {
    let mut handles = handles(module);
    for own in &mut handles {
        let class = own.texture().map(|texture| texture.class);
        let has_integers =
            matches!(class, Some(ImageClass::Sampled { kind, .. }) if kind != ScalarKind::Float);
        own.unfilterable = (has_integers || unfilterable.contains(&own.name)).then(|| own.name.clone());
    }
    for pair in &entry.sampling_set {
        let place = |global: naga::Handle<GlobalVariable>| {
            handles.iter().position(|own| Some(&own.name) == module.global_variables[global].name.as_ref())
        };
        if let Some((texture, sampler)) = place(pair.image).zip(place(pair.sampler)) {
            handles[sampler].unfilterable =
                handles[sampler].unfilterable.take().max(handles[texture].unfilterable.clone());
        }
    }
    handles
}

/// Whether a value is a texture, a sampler or an array of those, which no variable can hold.
pub(super) fn is_handle(ty: &TypeInner) -> bool {
    matches!(ty, TypeInner::Image { .. } | TypeInner::Sampler { .. } | TypeInner::BindingArray { .. })
}

/// A call that passes an element of a binding array. naga writes invalid SPIR-V for that, and a driver may then crash.
pub(super) fn call_with_an_element(module: &Module, info: &ModuleInfo) -> Option<Span> {
    typed_functions(module, info).find_map(|(function, info)| {
        let arguments = all_in(&function.body).filter_map(|own| {
            if let Statement::Call { arguments, .. } = own { Some(arguments) } else { None }
        });
        let is_element = |&&value: &&naga::Handle<Expression>| {
            matches!(function.expressions[value], Expression::Access { .. } | Expression::AccessIndex { .. })
                && is_handle(info[value].ty.inner_with(&module.types))
        };
        arguments.flatten().find(is_element).map(|&value| function.expressions.get_span(value))
    })
}
