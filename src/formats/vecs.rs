//! TEXMEX's .fvecs, .bvecs and .ivecs: each row is its length as an `i32`, and then its values. All is
//! little-endian.

use std::io::{self, Read, Write};

use super::number::convert;
use super::{Array, Element, unreadable};
use crate::util::zeroed;
use crate::{Error, Result};

/// `S` is the type in the file.
pub(super) fn read<S: Element, T: Element>(mut file: impl Read, size: u64) -> Result<Array<T>> {
    if size == 0 {
        return Ok(Array::new(vec![0, 0], Vec::new()));
    }
    let mut length = [0; 4];
    file.read_exact(&mut length).map_err(|_| Error::input("is cut short before its first row"))?;
    let claimed = i32::from_le_bytes(length);
    let row_bytes = 4 + i64::from(claimed) * size_of::<S>() as i64;
    if claimed <= 0 || row_bytes as u64 > size {
        return Err(Error::input(format!("has {size} bytes, but its first row claims {claimed} values")));
    }
    let (rows, width) = ((size / row_bytes as u64) as usize, claimed as usize);
    let (mut values, mut stored) = (zeroed::<T>(rows * width)?, zeroed::<S>(width)?);
    for (row, values) in values.chunks_mut(width).enumerate() {
        if row > 0 {
            file.read_exact(&mut length).map_err(unreadable)?;
        }
        let own = i32::from_le_bytes(length);
        if own != claimed {
            let cause = format!("row {row} (counting from 0) claims {own} values, but the first has {width}");
            return Err(Error::input(cause).with_hint("check that the extension names the right type"));
        }
        file.read_exact(bytemuck::cast_slice_mut(&mut stored)).map_err(unreadable)?;
        convert_row(row, &stored, values)?;
    }
    match size % row_bytes as u64 {
        0 => Ok(Array::new(vec![rows, width], values)),
        rest => Err(Error::input(format!(
            "is cut short: row {rows} (counting from 0) has {rest} of its {row_bytes} bytes"
        ))),
    }
}

fn convert_row<S: Element, T: Element>(row: usize, from: &[S], to: &mut [T]) -> Result<()> {
    if S::SCALAR == T::SCALAR {
        to.copy_from_slice(bytemuck::cast_slice(from));
        return Ok(());
    }
    from.iter().zip(to).try_for_each(|(value, slot)| {
        let converted = convert(value.number()).map(|value| *slot = value);
        converted.map_err(|refusal| {
            Error::input(format!("row {row} (counting from 0): {}", refusal.of(value.number())))
        })
    })
}

pub(super) fn write<S: Element, T: Element>(
    mut to: impl Write,
    width: usize,
    values: &[T],
) -> io::Result<()> {
    let (length, mut stored) = (i32::try_from(width).map_err(io::Error::other)?, vec![S::zeroed(); width]);
    for (row, values) in values.chunks(width).enumerate() {
        convert_row(row, values, &mut stored).map_err(io::Error::other)?;
        to.write_all(&length.to_le_bytes()).and_then(|()| to.write_all(bytemuck::cast_slice(&stored)))?;
    }
    Ok(())
}
