//! What a matrix lies over.

use std::ops::Range;
use std::sync::Arc;

use super::Data;
use crate::f16;
use crate::plan::Resident;

#[derive(Clone, Debug)]
pub(crate) enum Values<'a> {
    F32(Data<'a, f32>),
    F16(Data<'a, f16>),
}

impl Values<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::F32(data) => data.len(),
            Self::F16(data) => data.len(),
        }
    }

    pub fn is_f16(&self) -> bool {
        matches!(self, Self::F16(_))
    }

    pub fn value_bytes(&self) -> usize {
        if self.is_f16() { 2 } else { 4 }
    }

    pub fn on_device(&self) -> Option<&Arc<Resident>> {
        match self {
            Self::F32(data) => data.on_device().map(|buffer| &buffer.resident),
            Self::F16(data) => data.on_device().map(|buffer| &buffer.resident),
        }
    }

    /// Empty unless they are f32 on the host.
    pub fn floats(&self) -> &[f32] {
        if let Self::F32(data) = self { data.on_host() } else { &[] }
    }

    /// Empty unless they are f16 on the host.
    pub fn halves(&self) -> &[f16] {
        if let Self::F16(data) = self { data.on_host() } else { &[] }
    }

    /// Those of some values on the host.
    pub fn bytes(&self, values: Range<usize>) -> &[u8] {
        match self {
            Self::F32(data) => bytemuck::cast_slice(data.on_host().get(values).unwrap_or_default()),
            Self::F16(data) => bytemuck::cast_slice(data.on_host().get(values).unwrap_or_default()),
        }
    }
}
