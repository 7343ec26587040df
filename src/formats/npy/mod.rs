//! NumPy's .npy.

mod header;

use std::io::{self, Read, Write};

use half::f16;
pub(super) use header::read as read_header;
use npyz::{DType, Deserialize, NpyFile, Order, TypeChar, WriterBuilder};

use super::number::convert;
use super::{Array, Element, unreadable};
use crate::kernel::Number::{self, Real, Whole};
use crate::util::zeroed;
use crate::{Error, Result};

pub(super) fn read<T: Element>(mut file: impl Read, size: u64) -> Result<Array<T>> {
    let (header, start) = read_header(&mut file)?;
    let DType::Plain(dtype) = header.dtype() else {
        return Err(Error::input("holds records, and only plain numbers can be used"));
    };
    let read_as = match (dtype.type_char(), dtype.size_field()) {
        (TypeChar::Float, 2) => |npy| values(npy, |value: f16| Real(value.into())),
        (TypeChar::Float, 4) => |npy| values(npy, |value: f32| Real(value.into())),
        (TypeChar::Float, 8) => |npy| values(npy, Real),
        (TypeChar::Bool, 1) => |npy| values(npy, whole::<bool>),
        (TypeChar::Int, 1) => |npy| values(npy, whole::<i8>),
        (TypeChar::Int, 2) => |npy| values(npy, whole::<i16>),
        (TypeChar::Int, 4) => |npy| values(npy, whole::<i32>),
        (TypeChar::Int, 8) => |npy| values(npy, whole::<i64>),
        (TypeChar::Uint, 1) => |npy| values(npy, whole::<u8>),
        (TypeChar::Uint, 2) => |npy| values(npy, whole::<u16>),
        (TypeChar::Uint, 4) => |npy| values(npy, whole::<u32>),
        (TypeChar::Uint, 8) => |npy| values(npy, whole::<u64>),
        (TypeChar::Complex, _) => {
            return Err(Error::input(format!("is complex ({dtype}), and only real values can be used")));
        }
        _ => {
            return Err(Error::input(format!(
                "has type {dtype}, which is not a float of up to 64 bits, an integer or a bool"
            )));
        }
    };
    let shape: Vec<_> = header.shape().iter().map(|&side| side as usize).collect();
    let needed = u128::from(header.len()) * u128::from(dtype.size_field());
    let held = size.saturating_sub(start);
    if needed > held.into() {
        return Err(Error::input(format!(
            "is cut short: shape {shape:?} of {dtype} needs {needed} bytes, and it has {held}"
        )));
    }
    let (strides, order) = (header.strides().to_vec(), header.order());
    let mut values: Vec<T>;
    if header.dtype() == T::default_dtype() {
        values = zeroed(header.len() as usize)?;
        file.read_exact(bytemuck::cast_slice_mut(&mut values)).map_err(unreadable)?;
    } else {
        values = read_as(NpyFile::with_header(header, &mut file as &mut dyn Read))?;
    }
    if order == Order::Fortran {
        let stored_at = |at: usize| {
            let walk = |(rest, place): (usize, usize), (side, stride): (&usize, &u64)| {
                (rest / side, place + rest % side * *stride as usize)
            };
            shape.iter().zip(&strides).rev().fold((at, 0), walk).1
        };
        values = (0..values.len()).map(|at| values[stored_at(at)]).collect();
    }
    Ok(Array::new(shape, values))
}

/// In either byte order.
pub(super) fn holds<T: Element>(file: &mut impl Read) -> Result<bool> {
    let (DType::Plain(stored), DType::Plain(wanted)) = (read_header(file)?.0.dtype(), T::default_dtype())
    else {
        return Ok(false);
    };
    Ok((stored.type_char(), stored.size_field()) == (wanted.type_char(), wanted.size_field()))
}

/// The shape of an array of native `f32`s, whether it is stored by rows, and its bytes in the file.
pub(super) type Location = (Vec<usize>, bool, std::ops::Range<usize>);

/// `None` for any other type, and for a file that `read` would refuse.
pub(super) fn locate_f32(file: &mut impl Read, size: u64) -> Result<Option<Location>> {
    let (header, start) = read_header(file)?;
    let end = header.len().saturating_mul(4).saturating_add(start);
    let usable = header.dtype() == <f32 as npyz::AutoSerialize>::default_dtype()
        && start.is_multiple_of(4)
        && end <= size;
    let shape = header.shape().iter().map(|&side| side as usize).collect();
    Ok(usable.then_some((shape, header.order() == Order::C, start as usize..end as usize)))
}

fn whole<S: Into<i128>>(value: S) -> Number {
    Whole(value.into())
}

fn values<S: Deserialize, T: Element>(
    npy: NpyFile<&mut dyn Read>,
    number: impl Fn(S) -> Number,
) -> Result<Vec<T>> {
    let (shape, strides) = (npy.shape().to_vec(), npy.strides().to_vec());
    let mut values = zeroed(npy.len() as usize)?;
    let stored = npy.data::<S>().map_err(|cause| Error::input(cause.to_string()))?;
    for ((at, slot), value) in (0..).zip(&mut values).zip(stored) {
        let value = number(value.map_err(unreadable)?);
        *slot = convert(value).map_err(|refusal| {
            let index: Vec<u64> =
                shape.iter().zip(&strides).map(|(side, stride)| at / stride % side).collect();
            Error::input(format!("element {index:?}: {}", refusal.of(value)))
        })?;
    }
    Ok(values)
}

pub(super) fn write<T: Element>(mut to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    write_header::<T>(&mut to, shape)?;
    to.write_all(bytemuck::cast_slice(values))
}

/// The values that follow are in the host's byte order.
pub(super) fn write_header<T: Element>(to: impl Write, shape: &[usize]) -> io::Result<()> {
    let shape: Vec<_> = shape.iter().map(|&side| side as u64).collect();
    npyz::WriteOptions::new_header_only()
        .dtype(T::default_dtype())
        .shape(&shape)
        .writer(to)
        .write_header_only()
        .map(drop)
}
