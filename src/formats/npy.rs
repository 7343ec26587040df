//! NumPy's .npy.

use std::io::{self, Read, Seek, Write};

use npyz::half::f16;
use npyz::{DType, Deserialize, NpyFile, NpyHeader, Order, TypeChar, WriterBuilder};

use super::number::{Refusal, round};
use super::unreadable;
use crate::{Error, Matrix, Result};

const MAGIC: &[u8] = b"\x93NUMPY";
/// NumPy itself refuses a longer header.
const MAX_HEADER_BYTES: u32 = 10_000;

pub(super) fn read(mut file: impl Read + Seek, size: u64) -> Result<Matrix> {
    let header = header(&mut file)?;
    let DType::Plain(dtype) = header.dtype() else {
        return Err(Error::input("holds records, and only plain numbers can be used"));
    };
    let (rows, columns) = match *header.shape() {
        [] => (1, 1),
        [rows] => (rows, 1),
        [rows, columns] => (rows, columns),
        ref shape => {
            return Err(Error::input(format!(
                "has shape {shape:?}, and a matrix has at most two dimensions"
            )));
        }
    };
    let convert = match (dtype.type_char(), dtype.size_field()) {
        (TypeChar::Float, 2) => |npy| values(npy, |value: f16| Ok(value.to_f32())),
        (TypeChar::Float, 4) => |npy| values(npy, |value: f32| Ok(value)),
        (TypeChar::Float, 8) => |npy| values(npy, |value: f64| round(value).map_err(|_| value)),
        (TypeChar::Bool, 1) => |npy| values(npy, |value: bool| Ok(value.into())),
        (TypeChar::Int, 1) => |npy| values(npy, |value: i8| Ok(value.into())),
        (TypeChar::Int, 2) => |npy| values(npy, |value: i16| Ok(value.into())),
        (TypeChar::Int, 4) => |npy| values(npy, |value: i32| Ok(value as f32)),
        (TypeChar::Int, 8) => |npy| values(npy, |value: i64| Ok(value as f32)),
        (TypeChar::Uint, 1) => |npy| values(npy, |value: u8| Ok(value.into())),
        (TypeChar::Uint, 2) => |npy| values(npy, |value: u16| Ok(value.into())),
        (TypeChar::Uint, 4) => |npy| values(npy, |value: u32| Ok(value as f32)),
        (TypeChar::Uint, 8) => |npy| values(npy, |value: u64| Ok(value as f32)),
        (TypeChar::Complex, _) => {
            return Err(Error::input(format!("is complex ({dtype}), and only real values can be used")));
        }
        _ => {
            return Err(Error::input(format!(
                "has type {dtype}, which is not a float of up to 64 bits, an integer or a bool"
            )));
        }
    };
    let needed = u128::from(rows) * u128::from(columns) * u128::from(dtype.size_field());
    let held = size.saturating_sub(file.stream_position().map_err(unreadable)?);
    if needed > held.into() {
        return Err(Error::input(format!(
            "is cut short: {rows} x {columns} of {dtype} needs {needed} bytes, and it has {held}"
        )));
    }
    let (rows, columns, order) = (rows as usize, columns as usize, header.order());
    let stored: Vec<f32> = convert(NpyFile::with_header(header, &mut file as &mut dyn Read))?;
    match order {
        Order::C => Matrix::new(stored, rows, columns),
        Order::Fortran => Ok(Matrix::from_fn(rows, columns, |row, column| stored[column * rows + row])),
    }
}

/// npyz allocates and multiplies whatever a header claims, so the claims are checked first.
fn header(file: &mut (impl Read + Seek)) -> Result<NpyHeader> {
    let mut start = Vec::new();
    file.take(u64::from(MAX_HEADER_BYTES) + 12)
        .read_to_end(&mut start)
        .and_then(|_| file.rewind())
        .map_err(unreadable)?;
    let (length, text) = match start.strip_prefix(MAGIC) {
        Some(&[1, _, low, high, ref text @ ..]) => (u32::from_le_bytes([low, high, 0, 0]), text),
        Some(&[_, _, a, b, c, d, ref text @ ..]) => (u32::from_le_bytes([a, b, c, d]), text),
        _ => return Err(Error::input("is not a .npy file: it does not start with NumPy's signature")),
    };
    let Some(text) = text.get(..length as usize) else {
        return Err(Error::input(format!("has a damaged header, which claims to be {length} bytes long")));
    };
    let text = String::from_utf8_lossy(text);
    let shape = text.split_once("shape").and_then(|(_, rest)| rest.split(')').next()).unwrap_or_default();
    let sides = shape.split(|c: char| !c.is_ascii_digit()).filter_map(|digits| digits.parse::<f64>().ok());
    if sides.map(|side| side.max(1.0)).product::<f64>() > i64::MAX as f64 {
        return Err(Error::input("has a damaged header, which claims more values than any file holds"));
    }
    NpyHeader::from_reader(file).map_err(|cause| Error::input(format!("has a damaged header: {cause}")))
}

/// `convert` gives back a value that is too large.
fn values<T: Deserialize>(
    npy: NpyFile<&mut dyn Read>,
    convert: impl Fn(T) -> Result<f32, f64>,
) -> Result<Vec<f32>> {
    let (shape, strides) = (npy.shape().to_vec(), npy.strides().to_vec());
    let mut values = crate::util::zeroed(npy.len() as usize)?;
    let stored = npy.data::<T>().map_err(|cause| Error::input(cause.to_string()))?;
    for ((at, slot), value) in (0..).zip(&mut values).zip(stored) {
        *slot = convert(value.map_err(unreadable)?).map_err(|value| {
            let index: Vec<u64> =
                shape.iter().zip(&strides).map(|(side, stride)| at / stride % side).collect();
            Error::input(format!("element {index:?}: {}", Refusal::TooLarge.of(format_args!("{value:e}"))))
        })?;
    }
    Ok(values)
}

pub(super) fn write(to: impl Write, matrix: &Matrix) -> io::Result<()> {
    let shape = [matrix.rows() as u64, matrix.columns() as u64];
    let mut writer = npyz::WriteOptions::new().default_dtype().shape(&shape).writer(to).begin_nd()?;
    writer.extend(matrix.values().iter().copied())?;
    writer.finish()
}
