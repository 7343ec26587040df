//! A module's buffers: their names, sizes, types and fields.

use naga::common::wgsl::TypeContext;
use naga::{
    AddressSpace, ArraySize, GlobalVariable, Handle, Module, Scalar, StorageAccess, Type, TypeInner,
    VectorSize,
};

use super::names::demangled;
use super::value::{Value, scalar_name};
use crate::{Error, Result};

/// No device binds a larger uniform whose fields anyone would set one by one.
const MAX_FIELD_BYTES: u64 = 64 << 10;
const MAX_FIELD_PATH: usize = 1024;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Uniform,
    Read,
    ReadWrite,
}

/// A scalar in a uniform, named by its path, such as `params.size.x` or `params.weights[3].y`.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub path: String,
    offset: usize,
    scalar: Scalar,
}

impl Field {
    /// Whether `path` names this field, or something that it is a part of.
    pub fn is_in(&self, path: &str) -> bool {
        self.path.strip_prefix(path).is_some_and(|rest| rest.is_empty() || rest.starts_with(['.', '[']))
    }
}

/// A `var<uniform>`, a `var<storage>` or a `var<immediate>`.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub group: u32,
    pub binding: u32,
    pub access: Access,
    /// Whether it is a `var<immediate>`, which has no group and no binding.
    pub is_immediate: bool,
    /// The least that wgpu binds: its size, with one element in a runtime-sized array.
    pub least_bytes: u64,
    /// Where such an array starts.
    pub header_bytes: u64,
    /// Whether it is an array, and not a struct or a single value.
    pub is_array: bool,
    /// Its type as WGSL spells it.
    pub type_name: String,
    /// The stride of the runtime-sized array that it is or ends with.
    pub stride: Option<u64>,
    /// The type of its scalars, if it is made of one kind of scalar, vector or matrix.
    pub scalar: Option<String>,
    /// Whether those are in threes, each with the room of four.
    pub in_threes: bool,
    /// The scalars in each of its vectors, if it is made of vectors.
    pub vector_width: Option<usize>,
    /// A uniform's scalars.
    pub fields: Vec<Field>,
}

/// The buffers that `module` declares.
pub(super) fn variables(module: &Module) -> Vec<Variable> {
    module.global_variables.iter().filter_map(|(_, global)| Variable::of(module, global)).collect()
}

/// The lowest binding numbers in group 0 that a module does not use.
pub(super) fn free_bindings<const N: usize>(module: &Module) -> [u32; N] {
    let taken = |binding| {
        let at = Some(naga::ResourceBinding { group: 0, binding });
        module.global_variables.iter().any(|(_, global)| global.binding == at)
    };
    let mut free = (0..).filter(|&binding| !taken(binding));
    [(); N].map(|()| free.next().unwrap_or_default())
}

impl Variable {
    /// The path and the offset of a uniform's first scalar that has padding before it.
    pub fn first_after_padding(&self) -> Option<(&str, usize)> {
        let is_padded = |pair: &&[Field]| pair[0].offset + usize::from(pair[0].scalar.width) < pair[1].offset;
        self.fields.windows(2).find(is_padded).map(|pair| (&pair[1].path[..], pair[1].offset))
    }

    /// `None` if `global` is not a buffer.
    pub(super) fn of(module: &Module, global: &GlobalVariable) -> Option<Self> {
        let access = match global.space {
            AddressSpace::Uniform | AddressSpace::Immediate => Access::Uniform,
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => Access::ReadWrite,
            AddressSpace::Storage { .. } => Access::Read,
            _ => return None,
        };
        let (name, inner) = (global.name.clone()?, &module.types[global.ty].inner);
        let at = global.binding.unwrap_or(naga::ResourceBinding { group: 0, binding: 0 });
        let last = match inner {
            TypeInner::BindingArray { .. } => return None,
            TypeInner::Struct { members, .. } => &module.types[members.last()?.ty].inner,
            whole => whole,
        };
        let stride = match *last {
            TypeInner::Array { size: ArraySize::Dynamic, stride, .. } => Some(stride.into()),
            _ => None,
        };
        let header_bytes =
            if let TypeInner::Struct { members, .. } = inner { members.last()?.offset.into() } else { 0 };
        let least_bytes = inner.size(module.to_ctx()).into();
        let mut fields = Vec::new();
        if access == Access::Uniform && least_bytes <= MAX_FIELD_BYTES {
            flatten(module, global.ty, name.clone(), 0, &mut fields);
        }
        let (group, binding, element) = (at.group, at.binding, element(module, global.ty));
        let (scalar, in_threes, vector_width) = match element {
            Some(&TypeInner::Vector { size, scalar }) => {
                (Some(scalar), size == VectorSize::Tri, Some(size as usize))
            }
            Some(&TypeInner::Matrix { rows, scalar, .. }) => (Some(scalar), rows == VectorSize::Tri, None),
            Some(&(TypeInner::Scalar(scalar) | TypeInner::Atomic(scalar))) => (Some(scalar), false, None),
            _ => (None, false, None),
        };
        Some(Self {
            name,
            group,
            binding,
            access,
            is_immediate: global.binding.is_none(),
            least_bytes,
            header_bytes,
            is_array: matches!(inner, TypeInner::Array { .. }),
            type_name: demangled(&module.to_ctx().type_to_string(global.ty)),
            stride,
            scalar: scalar.map(scalar_name),
            in_threes,
            vector_width,
            fields,
        })
    }

    /// How much to bind of a buffer that it is given. A large buffer can so hold a small uniform.
    pub fn bound_bytes(&self, given: u64) -> u64 {
        if self.stride.is_some() { given } else { given.min(self.least_bytes.next_multiple_of(16)) }
    }

    /// The bytes of a uniform, from settings that between them cover every field. A later setting wins.
    pub fn pack<'a>(&self, settings: impl Iterator<Item = (&'a str, &'a Value)>) -> Result<Vec<u8>> {
        let (mut bytes, mut set) = (vec![0; self.least_bytes as usize], vec![false; self.fields.len()]);
        for (path, Value(numbers)) in settings {
            let named: Vec<_> =
                self.fields.iter().zip(&mut set).filter(|(field, _)| field.is_in(path)).collect();
            if !named.is_empty() && named.len() != numbers.len() {
                return Err(Error::input(format!(
                    "`{path}` holds {} values, but {} were given",
                    named.len(),
                    numbers.len()
                )));
            }
            for ((field, set), number) in named.into_iter().zip(numbers) {
                let width = usize::from(field.scalar.width);
                bytes[field.offset..][..width]
                    .copy_from_slice(&number.fit(field.scalar, &field.path)?[..width]);
                *set = true;
            }
        }
        let unset: Vec<_> = self
            .fields
            .iter()
            .zip(set)
            .filter(|(_, set)| !set)
            .map(|(field, _)| field.path.as_str())
            .collect();
        match unset.len() {
            0 => Ok(bytes),
            count => Err(Error::input(format!(
                "{} {} not set",
                crate::util::list(unset),
                if count == 1 { "is" } else { "are" }
            ))),
        }
    }
}

/// The one scalar, vector or matrix that a type is made of.
fn element(module: &Module, mut ty: Handle<Type>) -> Option<&TypeInner> {
    loop {
        ty = match module.types[ty].inner {
            TypeInner::Array { base, .. } => base,
            // A struct around one member is only a wrapper, unless an attribute pads it.
            TypeInner::Struct { ref members, span } => match &members[..] {
                [only] if module.types[only.ty].inner.size(module.to_ctx()) == span => only.ty,
                _ => return None,
            },
            ref innermost => return Some(innermost),
        };
    }
}

fn flatten(module: &Module, ty: Handle<Type>, path: String, offset: usize, fields: &mut Vec<Field>) {
    let mut vector = |path: &str, offset: usize, size: VectorSize, scalar: Scalar| {
        let lanes = "xyzw".chars().take(size as usize).enumerate();
        let width = usize::from(scalar.width);
        fields.extend(lanes.map(|(at, lane)| Field {
            path: format!("{path}.{lane}"),
            offset: offset + at * width,
            scalar,
        }));
    };
    match module.types[ty].inner {
        _ if path.len() > MAX_FIELD_PATH => {}
        TypeInner::Scalar(scalar) => fields.push(Field { path, offset, scalar }),
        TypeInner::Vector { size, scalar } => vector(&path, offset, size, scalar),
        TypeInner::Matrix { columns, rows, scalar } => {
            let stride = (rows as usize).next_power_of_two() * usize::from(scalar.width);
            (0..columns as usize)
                .for_each(|at| vector(&format!("{path}[{at}]"), offset + at * stride, rows, scalar));
        }
        TypeInner::Array { base, size: ArraySize::Constant(len), stride } => {
            for at in 0..len.get() as usize {
                flatten(module, base, format!("{path}[{at}]"), offset + at * stride as usize, fields);
            }
        }
        TypeInner::Struct { ref members, .. } => {
            for member in members {
                let path = format!("{path}.{}", member.name.as_deref().unwrap_or_default());
                flatten(module, member.ty, path, offset + member.offset as usize, fields);
            }
        }
        _ => {}
    }
}
