use std::io::{self, Write};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::{Element, Format, png};
use super::{columns, matrix_shape, mtx, npy, npz, text, vecs};
use crate::{Error, ErrorKind, Result};

use flate2::Compression;
use flate2::write::GzEncoder;

/// An output file that appears only once it is complete.
///
/// Create it before a long job, so that a path which cannot be written fails at once.
#[derive(Debug)]
pub struct Output {
    path: PathBuf,
}

impl Output {
    /// Checks that a file can be created at `path`. An existing file is not changed yet.
    pub fn new(path: impl AsRef<Path>) -> Result<Self> {
        let output = Self { path: path.as_ref().into() };
        let checked = match output.path.is_dir() {
            true => Err(io::ErrorKind::IsADirectory.into()),
            false if output.is_stream() => Ok(()),
            false => Draft::new(&output.path).map(drop),
        };
        checked.map_err(|cause| unwritable(&output.path, ErrorKind::InvalidInput, &cause))?;
        Ok(output)
    }

    /// Like [`new`](Self::new), and also checks that the extension names a format which can hold an array of
    /// `shape`.
    pub fn for_array(path: impl AsRef<Path>, shape: &[usize]) -> Result<Self> {
        format(path.as_ref(), shape)?;
        Self::new(path)
    }

    /// Writes an array in the format that the extension names.
    pub fn write_array<T: Element>(self, shape: &[usize], values: &[T]) -> Result<()> {
        let format = format(&self.path, shape)?;
        if shape.iter().try_fold(1_usize, |product, &side| product.checked_mul(side)) != Some(values.len()) {
            return Err(Error::input(format!("{} values do not have the shape {shape:?}", values.len())));
        }
        self.write(|file| encode(format, file, shape, values))
    }

    /// Calls `contents` to write a temporary file in the same folder, and then renames that to the path.
    pub fn write(self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let write = || {
            if self.is_stream() {
                return contents(&mut std::fs::File::options().append(true).open(&self.path)?);
            }
            let mut draft = Draft::new(&self.path)?;
            contents(&mut draft.file).and_then(|()| draft.publish())
        };
        write().map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }

    /// A pipe or a device must be written to, not replaced.
    fn is_stream(&self) -> bool {
        self.path.metadata().is_ok_and(|found| !found.is_file())
    }
}

pub(super) fn unwritable(path: &Path, kind: ErrorKind, cause: &io::Error) -> Error {
    Error::new(kind, format!("cannot be written: {cause}")).about(path.display())
}

fn format(path: &Path, shape: &[usize]) -> Result<Format> {
    let fits = |format| match format {
        Format::Png => png::dimensions(shape).map(|_| format),
        Format::Jpeg => {
            Err(Error::input("JPEG is only read, as it would change the values").with_hint("write a .png"))
        }
        _ => Ok(format),
    };
    Format::of(path).and_then(fits).map_err(|error| error.about(path.display()))
}

pub(super) fn encode<T: Element>(
    format: Format,
    to: impl Write,
    shape: &[usize],
    values: &[T],
) -> io::Result<()> {
    let mut to = io::BufWriter::with_capacity(1 << 16, to);
    let columns = columns(shape);
    let table = matrix_shape(shape).unwrap_or([values.len() / columns, columns]);
    match format {
        Format::Npy => npy::write(&mut to, shape, values)?,
        Format::Npz => npz::write(&mut to, shape, values)?,
        Format::Mtx => mtx::write(&mut to, table, values)?,
        Format::MtxGz => {
            let mut packed = io::BufWriter::new(GzEncoder::new(&mut to, Compression::default()));
            mtx::write(&mut packed, table, values)?;
            packed.into_inner()?.finish()?;
        }
        Format::Text(separator) => text::write(&mut to, columns, values, separator, true)?,
        Format::Fvecs => vecs::write::<f32, T>(&mut to, columns, values)?,
        Format::Bvecs => vecs::write::<u8, T>(&mut to, columns, values)?,
        Format::Ivecs => vecs::write::<i32, T>(&mut to, columns, values)?,
        Format::Raw => to.write_all(bytemuck::cast_slice(values))?,
        Format::Jpeg => return Err(io::ErrorKind::Unsupported.into()),
        Format::Png => png::write(&mut to, shape, values)?,
    }
    to.flush()
}
