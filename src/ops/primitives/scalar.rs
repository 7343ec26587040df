//! The three types, and the order of their values.

use bytemuck::Pod;

/// A type that can be reduced, scanned and sorted: `f32`, `i32` or `u32`.
#[expect(private_bounds, reason = "the set of types is closed")]
pub trait Scalar: Pod + Send + Sync + HasKind {}

pub(super) trait HasKind {
    const KIND: Kind;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    F32,
    I32,
    U32,
}

crate::util::named!(Kind, "types": F32 "f32", I32 "i32", U32 "u32");

macro_rules! scalars {
    ($($ty:ty: $kind:ident),*) => {$(
        impl Scalar for $ty {}

        impl HasKind for $ty {
            const KIND: Kind = Kind::$kind;
        }
    )*};
}
scalars!(f32: F32, i32: I32, u32: U32);

/// The host's side of `order.wgsl`.
#[derive(Clone, Copy)]
pub(super) struct Order {
    is_float: bool,
    pub flip: u32,
    pub nan_key: u32,
}

impl Order {
    pub fn new(kind: Kind, is_descending: bool, has_nans_first: bool) -> Self {
        let flip = u32::from(kind == Kind::I32) << 31 ^ if is_descending { u32::MAX } else { 0 };
        Self { is_float: kind == Kind::F32, flip, nan_key: if has_nans_first { 0 } else { u32::MAX } }
    }

    /// The bits of a value that no other comes after.
    pub fn last(self) -> u32 {
        if self.is_float { f32::NAN.to_bits() } else { !self.flip }
    }

    #[inline]
    pub fn key(self, bits: u32) -> u32 {
        const SIGN: u32 = 1 << 31;
        match bits & !SIGN {
            _ if !self.is_float => bits ^ self.flip,
            size if size > f32::INFINITY.to_bits() => self.nan_key,
            size => (if size == bits { SIGN + size } else { SIGN - size }) ^ self.flip,
        }
    }
}
