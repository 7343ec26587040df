//! Values for an operation, wherever they are: borrowed, owned, shared or on the device.

mod buffer;
#[cfg(any(feature = "ndarray", feature = "nalgebra", feature = "faer"))]
mod conversions;
mod matrix;
mod strided;
mod texture;
mod values;
mod view;

use std::fmt;
use std::sync::Arc;

pub use buffer::Buffer;
use bytemuck::Pod;
pub use matrix::Matrix;
pub(crate) use texture::SamplerSource;
pub use texture::{Sampler, Texture};
pub(crate) use values::Values;
pub(crate) use view::Layout;
pub use view::{MatrixView, MatrixViewMut};

/// The input of an operation, on the host or on the device. It converts from a slice, a `Vec`, an `Arc` of
/// either, or a [`Buffer`], without a copy.
///
/// A job that is spawned in the background needs `Data<'static, _>`, so it cannot take a borrowed slice.
#[derive(Clone)]
pub struct Data<'a, T>(pub(crate) Place<'a, T>);

#[derive(Clone)]
pub(crate) enum Place<'a, T> {
    Borrowed(&'a [T]),
    Shared(Arc<dyn AsRef<[T]> + Send + Sync>),
    Device(Buffer<T>),
}

impl<T> Data<'_, T> {
    pub(crate) fn len(&self) -> usize {
        self.on_device().map_or(self.on_host().len(), Buffer::len)
    }

    /// The values, or none if they are on the device.
    pub(crate) fn on_host(&self) -> &[T] {
        match &self.0 {
            Place::Borrowed(values) => values,
            Place::Shared(values) => (**values).as_ref(),
            Place::Device(_) => &[],
        }
    }

    pub(crate) fn on_device(&self) -> Option<&Buffer<T>> {
        if let Place::Device(buffer) = &self.0 { Some(buffer) } else { None }
    }
}

struct SharedAs<T>(Arc<dyn AsRef<[T]> + Send + Sync>);

impl<T: Pod, U: Pod> AsRef<[U]> for SharedAs<T> {
    fn as_ref(&self) -> &[U] {
        bytemuck::cast_slice((*self.0).as_ref())
    }
}

impl<'a, T: Pod> Data<'a, T> {
    /// The same memory as bytes, or as another type of the same size.
    pub(crate) fn cast<U: Pod>(self) -> Data<'a, U> {
        Data(match self.0 {
            Place::Borrowed(values) => Place::Borrowed(bytemuck::cast_slice(values)),
            Place::Shared(values) => Place::Shared(Arc::new(SharedAs(values))),
            Place::Device(buffer) => Place::Device(buffer.cast()),
        })
    }
}

impl<'a, T> From<&'a [T]> for Data<'a, T> {
    fn from(values: &'a [T]) -> Self {
        Self(Place::Borrowed(values))
    }
}

impl<'a, T, const N: usize> From<&'a [T; N]> for Data<'a, T> {
    fn from(values: &'a [T; N]) -> Self {
        Self(Place::Borrowed(values))
    }
}

impl<'a, T> From<&'a Vec<T>> for Data<'a, T> {
    fn from(values: &'a Vec<T>) -> Self {
        Self(Place::Borrowed(values))
    }
}

impl<T: Pod + Send + Sync> From<Vec<T>> for Data<'_, T> {
    fn from(values: Vec<T>) -> Self {
        Arc::new(values).into()
    }
}

impl<T: Pod + Send + Sync> From<Arc<Vec<T>>> for Data<'_, T> {
    fn from(values: Arc<Vec<T>>) -> Self {
        Self(Place::Shared(values))
    }
}

impl<T: Pod + Send + Sync> From<Arc<[T]>> for Data<'_, T> {
    fn from(values: Arc<[T]>) -> Self {
        Self(Place::Shared(Arc::new(values)))
    }
}

impl<T> From<Buffer<T>> for Data<'_, T> {
    fn from(buffer: Buffer<T>) -> Self {
        Self(Place::Device(buffer))
    }
}

impl<T> From<&Buffer<T>> for Data<'_, T> {
    fn from(buffer: &Buffer<T>) -> Self {
        buffer.clone().into()
    }
}

impl<T> fmt::Debug for Data<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} values on the {}",
            self.len(),
            if self.on_device().is_some() { "device" } else { "host" }
        )
    }
}
