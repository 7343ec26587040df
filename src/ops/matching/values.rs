//! The three types that descriptors are made of, and the check of their values.

use bytemuck::Pod;
use half::f16;
use half::slice::HalfFloatSliceExt;

use crate::{Data, Error, Result};

/// The sum of 16,384 squared differences of such values still fits an `f32`.
pub(super) const LARGEST: f32 = 1e16;
/// The squares of a row with nothing larger than this are lost to underflow.
pub(super) const FAINTEST: f32 = 1e-15;

/// A type that descriptors can be made of: `f32`, [`f16`](struct@f16) or `u8`.
#[expect(private_bounds, reason = "the set of types is closed")]
pub trait Component: Pod + Send + Sync + Erase {}

pub(super) trait Erase: Sized {
    fn erase(data: Data<'_, Self>) -> Values<'_>;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    #[default]
    F32,
    F16,
    U8,
}

#[derive(Clone)]
pub(super) enum Values<'a> {
    F32(Data<'a, f32>),
    F16(Data<'a, f16>),
    U8(Data<'a, u8>),
}

macro_rules! components {
    ($($ty:ty: $variant:ident),*) => {$(
        impl Component for $ty {}

        impl Erase for $ty {
            fn erase(data: Data<'_, Self>) -> Values<'_> {
                Values::$variant(data)
            }
        }
    )*};
}
components!(f32: F32, f16: F16, u8: U8);

impl Kind {
    pub fn bytes(self) -> usize {
        match self {
            Self::F32 => 4,
            Self::F16 => 2,
            Self::U8 => 1,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::F32 => "f32",
            Self::F16 => "f16",
            Self::U8 => "u8",
        }
    }

    /// Converts a row of this kind.
    #[inline]
    pub fn widen(self, bytes: &[u8], values: &mut [f32]) {
        match self {
            Self::F32 => values.copy_from_slice(bytemuck::cast_slice(bytes)),
            Self::F16 => bytemuck::cast_slice::<_, f16>(bytes).convert_to_f32_slice(values),
            Self::U8 => values.iter_mut().zip(bytes).for_each(|(value, &byte)| *value = byte.into()),
        }
    }
}

impl Values<'_> {
    pub fn kind(&self) -> Kind {
        match self {
            Self::F32(_) => Kind::F32,
            Self::F16(_) => Kind::F16,
            Self::U8(_) => Kind::U8,
        }
    }

    pub fn on_device(&self) -> Option<&std::sync::Arc<crate::plan::Resident>> {
        match self {
            Self::F32(data) => data.on_device().map(|buffer| &buffer.resident),
            Self::F16(data) => data.on_device().map(|buffer| &buffer.resident),
            Self::U8(data) => data.on_device().map(|buffer| &buffer.resident),
        }
    }

    /// Empty if they are on the device.
    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::F32(data) => bytemuck::cast_slice(data.on_host()),
            Self::F16(data) => bytemuck::cast_slice(data.on_host()),
            Self::U8(data) => data.on_host(),
        }
    }

    /// Refuses a value that would spoil a distance. Returns the first row that is faint but not zero.
    pub fn check(&self, width: usize) -> Result<Option<usize>> {
        // The bits of magnitudes sort as the magnitudes do, with NaNs last, and integers compare in bulk.
        match self {
            Self::F32(data) => check_rows(data.on_host(), width, |row| {
                f32::from_bits(row.iter().fold(0, |most, value| value.abs().to_bits().max(most)))
            }),
            Self::F16(data) => check_rows(data.on_host(), width, |row| {
                f16::from_bits(row.iter().fold(0, |most, value| (value.to_bits() & 0x7fff).max(most))).into()
            }),
            Self::U8(_) => Ok(None),
        }
    }
}

fn check_rows<T: Copy>(values: &[T], width: usize, largest: impl Fn(&[T]) -> f32) -> Result<Option<usize>> {
    let mut faint = None;
    for (at, row) in values.chunks(width.max(1)).enumerate() {
        let what = match largest(row) {
            0.0 | FAINTEST..=LARGEST => continue,
            ..FAINTEST => {
                faint.get_or_insert(at);
                continue;
            }
            f32::INFINITY => "an infinity".into(),
            value if value.is_nan() => "a NaN".into(),
            value => format!("a value of size {value:e}, and the limit is {LARGEST:e}"),
        };
        return Err(Error::input(format!("row {at} (counting from 0) has {what}")));
    }
    Ok(faint)
}
