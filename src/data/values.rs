//! What a matrix lies over.

use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use super::Data;
use super::strided::StridedValues;
use crate::f16;
use crate::plan::Resident;

#[derive(Clone, Debug)]
pub(crate) enum Values<'a> {
    F32(Data<'a, f32>),
    F16(Data<'a, f16>),
    #[cfg_attr(not(any(feature = "ndarray", feature = "nalgebra", feature = "faer")), expect(dead_code))]
    Strided(StridedValues<'a>),
}

impl Values<'_> {
    pub fn len(&self) -> usize {
        match self {
            Self::F32(data) => data.len(),
            Self::F16(data) => data.len(),
            Self::Strided(values) => values.len(),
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
            Self::Strided(_) => None,
        }
    }

    /// Empty unless they are one slice of f32 on the host.
    pub fn floats(&self) -> &[f32] {
        if let Self::F32(data) = self { data.on_host() } else { &[] }
    }

    /// Empty unless they are f16 on the host.
    #[cfg(feature = "server")]
    pub fn halves(&self) -> &[f16] {
        if let Self::F16(data) = self { data.on_host() } else { &[] }
    }

    /// Some values on the host, if they are f32 and neighbours in memory.
    pub fn run(&self, values: Range<usize>) -> Option<&[f32]> {
        match self {
            Self::Strided(own) => own.run(values),
            _ => self.floats().get(values),
        }
    }

    /// Appends `count` values on the host as f32, which lie a `stride` apart.
    pub fn append_to(&self, to: &mut Vec<f32>, first: usize, stride: usize, count: usize) {
        let places = (0..count).map(|at| first + at * stride);
        match (self, self.run(first..first + count).filter(|_| stride == 1)) {
            (_, Some(run)) => to.extend_from_slice(run),
            (Self::F32(data), _) => {
                let values = data.on_host();
                to.extend(places.map(|at| values[at]));
            }
            (Self::F16(data), _) => {
                let values = data.on_host();
                to.extend(places.map(|at| values[at].to_f32()));
            }
            (Self::Strided(own), _) => to.extend(places.map(|at| own.get(at))),
        }
    }

    /// Those of some values on the host.
    pub fn bytes(&self, values: Range<usize>) -> Cow<'_, [u8]> {
        match self {
            Self::F32(data) => bytemuck::cast_slice(data.on_host().get(values).unwrap_or_default()).into(),
            Self::F16(data) => bytemuck::cast_slice(data.on_host().get(values).unwrap_or_default()).into(),
            Self::Strided(own) => values.flat_map(|at| own.get(at).to_le_bytes()).collect(),
        }
    }
}
