//! NumPy's .npz: a zip archive of .npy files. SciPy keeps a sparse matrix in one.

use std::io::{self, Read, Seek, Write};

use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use super::{Array, Element, check_sparse_shape, npy, unreadable};
use crate::util::list;
use crate::{Error, Result, SparseMatrix};

struct Archive<F> {
    zip: ZipArchive<F>,
    /// Those of its arrays.
    names: Vec<String>,
}

impl<F: Read + Seek> Archive<F> {
    fn open(file: F) -> Result<Self> {
        let zip =
            ZipArchive::new(file).map_err(|cause| Error::input(format!("is not a .npz file: {cause}")))?;
        let names =
            zip.file_names().filter_map(|name| Some(name.ok()?.strip_suffix(".npy")?.to_owned())).collect();
        Ok(Self { zip, names })
    }

    fn has(&self, name: &str) -> bool {
        self.names.iter().any(|own| own == name)
    }

    fn is_sparse(&self) -> bool {
        ["format", "shape", "data"].into_iter().all(|name| self.has(name))
    }

    /// Lets `read` inflate a member, of which it is given the size.
    fn member<T>(&mut self, name: &str, read: impl FnOnce(&mut dyn Read, u64) -> Result<T>) -> Result<T> {
        let member = self.zip.by_name(&format!("{name}.npy")).map_err(|cause| unreadable(cause.into()));
        let read = member.and_then(|member| {
            let size = member.size();
            read(&mut io::BufReader::new(member), size)
        });
        read.map_err(|error| error.about(format_args!("`{name}`")))
    }

    fn array<T: Element>(&mut self, name: &str) -> Result<Array<T>> {
        self.member(name, |member, size| {
            let array = npy::read(&mut *member, size)?;
            // The checksum is compared at the member's end.
            match member.read(&mut [0]).map_err(unreadable)? {
                0 => Ok(array),
                _ => Err(Error::input("has more bytes than its header accounts for")),
            }
        })
    }

    /// The values that a member's header claims.
    fn len(&mut self, name: &str) -> Result<u64> {
        self.member(name, |mut member, _| Ok(npy::read_header(&mut member)?.0.len()))
    }

    /// Compares the lengths of a sparse matrix's arrays before any of them is inflated.
    fn check_lengths(&mut self, shape: [usize; 2]) -> Result<()> {
        let entries = self.len("data")?;
        check_sparse_shape(shape, entries.into())?;
        let sides = shape[0] as u64 + shape[1] as u64;
        for (name, most) in [
            ("indices", entries),
            ("row", entries),
            ("col", entries),
            ("indptr", sides + 1),
            ("offsets", sides),
        ] {
            let len = if self.has(name) { self.len(name)? } else { 0 };
            if len > most {
                return Err(Error::input(format!(
                    "`{name}` has {len} values, which is too many for {entries} entries in the shape {shape:?}"
                )));
            }
        }
        Ok(())
    }

    fn indices(&mut self, name: &str) -> Result<Vec<u32>> {
        Ok(self.array(name)?.values)
    }

    fn pick(&self, name: Option<&str>) -> Result<String> {
        match (name, &self.names[..]) {
            (Some(name), _) if self.has(name) => Ok(name.into()),
            (Some(name), names) => {
                Err(Error::input(format!("has no array `{name}`, and holds {}", list(names))))
            }
            (_, [only]) => Ok(only.clone()),
            _ if self.is_sparse() => {
                Err(Error::input("holds a sparse matrix, and a dense array is needed here"))
            }
            (_, []) => Err(Error::input("holds no arrays")),
            (_, names) => Err(Error::input(format!("holds several arrays: {}", list(names)))
                .with_hint(format!("pick one after the file's name, as in a.npz:{}", names[0]))),
        }
    }
}

pub(super) fn read<T: Element>(file: impl Read + Seek, name: Option<&str>) -> Result<Array<T>> {
    let mut archive = Archive::open(file)?;
    archive.array(&archive.pick(name)?)
}

pub(super) fn holds<T: Element>(file: impl Read + Seek, name: Option<&str>) -> Result<bool> {
    let mut archive = Archive::open(file)?;
    archive.member(&archive.pick(name)?, |mut member, _| npy::holds::<T>(&mut member))
}

/// `None` if the archive is not SciPy's.
pub(super) fn read_sparse(file: impl Read + Seek) -> Result<Option<SparseMatrix>> {
    let mut archive = Archive::open(file)?;
    if !archive.is_sparse() {
        return Ok(None);
    }
    // It is three letters, as bytes or as UTF-32, after the newline that ends the header.
    let mut format = Vec::new();
    archive.member("format", |member, _| member.take(1024).read_to_end(&mut format).map_err(unreadable))?;
    let letters = format.rsplit(|&byte| byte == b'\n').next().unwrap_or_default().iter();
    let format: String =
        letters.filter(|byte| byte.is_ascii_graphic()).take(8).map(|&byte| char::from(byte)).collect();
    let sides = archive.len("shape")?;
    let shape = if sides == 2 { archive.array::<u64>("shape")?.values } else { Vec::new() };
    let &[rows, columns] = &shape[..] else {
        return Err(Error::input(format!("has a shape of {sides} sides, and a matrix has two")));
    };
    let shape = [rows as usize, columns as usize];
    archive.check_lengths(shape)?;
    let data = archive.array::<f32>("data")?;
    let mut compressed = |shape, values: &[f32]| {
        SparseMatrix::from_csr(shape, &archive.indices("indptr")?, &archive.indices("indices")?, values)
    };
    match (format.as_str(), &data.shape[..]) {
        ("csr", _) => compressed(shape, &data.values),
        ("csc", _) => compressed([shape[1], shape[0]], &data.values)
            .map_err(|error| error.about("in its transpose"))?
            .transposed(),
        ("coo", _) => {
            from_coordinates(shape, &archive.indices("row")?, &archive.indices("col")?, &data.values)
        }
        ("dia", &[_, length]) => {
            from_diagonals(shape, &archive.array("offsets")?.values, length, &data.values)
        }
        ("bsr", &[_, height, width]) if height.min(width) > 0 => from_blocks(
            shape,
            [&archive.indices("indptr")?, &archive.indices("indices")?],
            [height, width],
            &data.values,
        ),
        (_, data) => Err(Error::input(format!(
            "has format {format:?} with data of shape {data:?}, which SciPy does not save"
        ))),
    }
    .map(Some)
}

fn from_coordinates(
    shape: [usize; 2],
    rows: &[u32],
    columns: &[u32],
    values: &[f32],
) -> Result<SparseMatrix> {
    let lengths = [rows.len(), columns.len(), values.len()];
    if lengths != [values.len(); 3] {
        return Err(Error::input(format!(
            "`row`, `col` and `data` have the lengths {lengths:?}, which must be equal"
        )));
    }
    SparseMatrix::collect(shape, (0..values.len()).map(|at| (rows[at], columns[at], values[at])))
}

/// Each diagonal has `length` values, one for each column. Its zeros are only padding.
fn from_diagonals(shape: [usize; 2], offsets: &[i64], length: usize, values: &[f32]) -> Result<SparseMatrix> {
    if offsets.len().checked_mul(length) != Some(values.len()) {
        return Err(Error::input("`offsets` and `data` differ in their number of diagonals"));
    }
    let entry = |(at, &value): (usize, &f32)| {
        let row = usize::try_from(((at % length) as i64).checked_sub(offsets[at / length])?).ok()?;
        (row < shape[0] && at % length < shape[1] && value != 0.0).then_some((row, at % length, value))
    };
    SparseMatrix::collect(shape, values.iter().enumerate().filter_map(entry))
}

/// Compressed rows whose entries are blocks.
fn from_blocks(
    shape: [usize; 2],
    [pointers, columns]: [&[u32]; 2],
    [height, width]: [usize; 2],
    values: &[f32],
) -> Result<SparseMatrix> {
    // This is made only for its check of the indices.
    let blocks = vec![0.0; values.len() / height / width];
    SparseMatrix::from_csr([shape[0] / height, shape[1] / width], pointers, columns, &blocks)?;
    let entry = |(at, &value): (usize, &f32)| {
        let block = at / width / height;
        let block_row = pointers.partition_point(|&pointer| pointer as usize <= block) - 1;
        (block_row * height + at / width % height, columns[block] as usize * width + at % width, value)
    };
    SparseMatrix::collect(shape, values.iter().enumerate().map(entry))
}

pub(super) fn write<T: Element>(to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let mut zip = ZipWriter::new_stream(to);
    let options = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
    zip.start_file("arr_0.npy", options.large_file(size_of_val(values) >= 1 << 31))?;
    npy::write(&mut zip, shape, values)?;
    Ok(zip.finish().map(drop)?)
}
