//! The methods that turn a built-in operation into a stage.

use super::Stage;
use super::built_in::BuiltIn;
use crate::{Buffer, Compact, Matmul, MatrixView, Nearest, Reduce, Scalar, Scan, Sort, SortPairs, Spmv};

impl Matmul<'static> {
    /// The multiply as a stage of a chain. Its matrices and `destination` must be on the device.
    pub fn stage(self, destination: impl Into<MatrixView<'static>>) -> Stage {
        Stage::built_in(self.in_chain(destination.into()).map(BuiltIn::Matmul))
    }
}

impl Spmv<'static> {
    /// The product as a stage of a chain. Its vectors must be on the device.
    pub fn stage(self, destination: &Buffer<f32>) -> Stage {
        Stage::built_in(self.in_chain(destination).map(BuiltIn::Spmv))
    }
}

impl Nearest<'static> {
    /// The search as a stage of a chain, with the results of [`run_on_device`](Self::run_on_device).
    ///
    /// If descriptors in a buffer have an invalid value, such as a NaN, the chain fails when it reaches its
    /// end.
    pub fn stage(self, indices: &Buffer<u32>, distances: &Buffer<f32>) -> Stage {
        Stage::built_in(self.for_buffers(indices, distances).map(BuiltIn::Nearest))
    }
}

macro_rules! primitive_stages {
    ($($name:ident<$($generic:ident),* $(; $extra:ident)?>($($to:ident: $element:ty),*)),*) => {$(
        impl<$($generic: Scalar),* $(, $extra)?> $name<'static, $($generic),* $(, $extra)?> {
            /// [`run_on_device`](Self::run_on_device) as a stage of a chain. The input must be on the device too.
            pub fn stage(self, $($to: &Buffer<$element>),*) -> Stage {
                Stage::built_in(self.0.in_chain(vec![$($to.cast()),*]).map(BuiltIn::Primitive))
            }
        }
    )*};
}

primitive_stages! {
    Reduce<T; R>(destination: T),
    Scan<T>(destination: T),
    Compact<T>(destination: T, count: u32),
    Sort<T>(destination: T),
    SortPairs<K, V>(keys: K, values: V)
}

#[cfg(feature = "server")]
impl Stage {
    pub(crate) fn of_primitive(problem: crate::ops::primitives::Problem<'static>) -> Self {
        Self::built_in(problem.for_a_chain().map(BuiltIn::Primitive))
    }
}
