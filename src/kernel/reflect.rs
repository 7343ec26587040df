//! A module's buffers: their names, sizes and fields.

use naga::{AddressSpace, ArraySize, Handle, Module, Scalar, ScalarKind, StorageAccess, Type, TypeInner};

use crate::{Error, ErrorKind, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Access {
    Uniform,
    Read,
    ReadWrite,
}

/// A scalar inside a buffer, named by its path, such as `params.size.x`.
#[derive(Clone, Debug)]
pub(crate) struct Field {
    pub path: String,
    pub offset: usize,
    pub scalar: Scalar,
}

/// A value for a [`Field`].
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Value(f64);

impl<T: Into<f64>> From<T> for Value {
    fn from(value: T) -> Self {
        Self(value.into())
    }
}

/// A `var<uniform>` or a `var<storage>`.
#[derive(Clone, Debug)]
pub(crate) struct Variable {
    pub name: String,
    pub group: u32,
    pub binding: u32,
    pub access: Access,
    /// Its size, with one element in a runtime-sized array.
    pub least_bytes: u64,
    /// A uniform's scalars.
    pub fields: Vec<Field>,
}

/// The buffers that `module` declares. Any other resource is refused.
pub(super) fn variables(module: &Module) -> Result<Vec<Variable>> {
    let mut found = Vec::new();
    for (_, global) in module.global_variables.iter() {
        let name = global.name.clone().unwrap_or_default();
        let access = match global.space {
            AddressSpace::Function | AddressSpace::Private | AddressSpace::WorkGroup => continue,
            AddressSpace::Uniform => Some(Access::Uniform),
            AddressSpace::Storage { access } if access.contains(StorageAccess::STORE) => {
                Some(Access::ReadWrite)
            }
            AddressSpace::Storage { .. } => Some(Access::Read),
            _ => None,
        };
        let inner = &module.types[global.ty].inner;
        let (Some(access), Some(at), false) =
            (access, &global.binding, matches!(inner, TypeInner::BindingArray { .. }))
        else {
            return Err(Error::new(ErrorKind::Kernel, format!("`{name}` is not a buffer")));
        };
        let mut fields = Vec::new();
        if access == Access::Uniform {
            flatten(module, global.ty, name.clone(), 0, &mut fields);
        }
        let least_bytes = inner.size(module.to_ctx()).into();
        found.push(Variable { name, group: at.group, binding: at.binding, access, least_bytes, fields });
    }
    Ok(found)
}

fn flatten(module: &Module, ty: Handle<Type>, path: String, offset: usize, fields: &mut Vec<Field>) {
    match module.types[ty].inner {
        TypeInner::Scalar(scalar) => fields.push(Field { path, offset, scalar }),
        TypeInner::Struct { ref members, .. } => {
            for member in members {
                let path = format!("{path}.{}", member.name.as_deref().unwrap_or_default());
                flatten(module, member.ty, path, offset + member.offset as usize, fields);
            }
        }
        TypeInner::Array { size: ArraySize::Constant(_), .. } => {}
        _ => {}
    }
}

impl Variable {
    /// The bytes of a uniform, from a value for each of its fields.
    pub fn pack(&self, values: &[(&str, Value)]) -> Result<Vec<u8>> {
        let mut bytes = vec![0; self.least_bytes as usize];
        for field in &self.fields {
            let Some((_, Value(value))) = values
                .iter()
                .find(|(path, _)| field.path.split_once('.').is_some_and(|(_, own)| own == *path))
            else {
                return Err(Error::input(format!("`{}` is not set", field.path)));
            };
            let word = if field.scalar.kind == ScalarKind::Float {
                (*value as f32).to_bits()
            } else {
                *value as u32
            };
            bytes[field.offset..][..4].copy_from_slice(&word.to_le_bytes());
        }
        Ok(bytes)
    }
}
