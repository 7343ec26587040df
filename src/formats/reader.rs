use std::path::Path;

use super::{
    Array, Convert, Element, Format, matrix_shape, mtx, npy, npz, picture, read_raw, text, vecs, with_file,
    with_text,
};
use crate::{Error, Matrix, Result, SparseMatrix};

/// No bytes account for the sides of an array that has no values.
const MAX_EMPTY_SIDE: usize = 1 << 20;

/// Reads files, with options for text files whose layout is ambiguous.
///
/// A header row and a column of row labels are detected where the file makes them clear. Otherwise the file
/// is refused, and the error names the command-line flags that would settle it. `--header` and `--no-header`
/// correspond to [`header`](Self::header), and `--row-labels` and `--no-row-labels` to
/// [`row_labels`](Self::row_labels).
///
/// ```
/// use gpuslice::formats::Reader;
///
/// let file = tempfile::Builder::new().suffix(".csv").tempfile()?;
/// std::fs::write(&file, "id,x\n0,1.5\n1,2.5\n")?;
/// assert!(Reader::new().matrix(&file).is_err());
/// assert_eq!(Reader::new().row_labels(true).matrix(&file)?.values(), [1.5, 2.5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Copy, Debug, Default)]
#[must_use]
pub struct Reader {
    stated: text::Stated,
}

impl Reader {
    /// Creates a reader that detects headers and row labels by itself.
    pub fn new() -> Self {
        Self::default()
    }

    /// Says whether the first row of a text file is a header. Errors call this `--header` and `--no-header`.
    pub fn header(self, is_header: bool) -> Self {
        Self { stated: text::Stated { header: Some(is_header), ..self.stated } }
    }

    /// Says whether the first column of a text file holds labels. Errors call this `--row-labels` and `--no-row-labels`.
    pub fn row_labels(self, are_labels: bool) -> Self {
        Self { stated: text::Stated { row_labels: Some(are_labels), ..self.stated } }
    }

    /// Like [`read_array`](super::read_array).
    pub fn array<T: Element>(self, path: impl AsRef<Path>) -> Result<Array<T>> {
        let (path, member) = file_of(path.as_ref());
        with_file(path, |file, size| {
            let array: Array<T> = match Format::of(path)? {
                Format::Npy => npy::read(file, size),
                Format::Npz => npz::read(file, member),
                Format::Mtx => with_text(file, mtx::read),
                Format::MtxGz => with_text(mtx::inflate(file)?, mtx::read),
                Format::Text(_) => with_text(file, |text| text::read(text, self.stated)),
                Format::Fvecs => vecs::read::<f32, T>(file, size),
                Format::Bvecs => vecs::read::<u8, T>(file, size),
                Format::Ivecs => vecs::read::<i32, T>(file, size),
                Format::Raw => read_raw(file),
                Format::Png | Format::Jpeg => picture::read(file),
            }?;
            if array.values.is_empty() && array.shape.iter().any(|&side| side > MAX_EMPTY_SIDE) {
                return Err(Error::input(format!(
                    "has shape {:?}, and a side of an array without values may be at most {MAX_EMPTY_SIDE}",
                    array.shape
                )));
            }
            Ok(array)
        })
    }

    /// Like [`read_matrix`](super::read_matrix).
    pub fn matrix(self, path: impl AsRef<Path>) -> Result<Matrix> {
        let Array { shape, values, .. } = self.array(&path)?;
        let [rows, columns] = matrix_shape(&shape).map_err(|error| error.about(path.as_ref().display()))?;
        Matrix::new(values, rows, columns)
    }

    /// Like [`read_sparse`](super::read_sparse).
    pub fn sparse(self, path: impl AsRef<Path>) -> Result<SparseMatrix> {
        let path = path.as_ref();
        let format = Format::of(path).ok();
        // A pipe could not be read a second time.
        let quickly = match format.filter(|_| path.is_file()) {
            Some(Format::Mtx) => with_file(path, |file, _| Ok(mtx::read_plain(file)))?,
            Some(Format::MtxGz) => with_file(path, |file, _| mtx::inflate(file).map(mtx::read_plain))?,
            Some(Format::Npz) => with_file(path, |file, _| npz::read_sparse(file))?,
            _ => None,
        };
        match (quickly, format) {
            (Some(matrix), _) => Ok(matrix),
            (_, Some(Format::Mtx)) => with_file(path, |file, _| with_text(file, mtx::read_sparse)),
            (_, Some(Format::MtxGz)) => {
                with_file(path, |file, _| with_text(mtx::inflate(file)?, mtx::read_sparse))
            }
            _ => {
                let dense = self.matrix(path)?;
                let entries = dense.values().iter().enumerate().filter(|(_, value)| **value != 0.0);
                let triplets =
                    entries.map(|(at, &value)| (at / dense.columns(), at % dense.columns(), value));
                SparseMatrix::collect([dense.rows(), dense.columns()], triplets)
                    .map_err(|error| error.about(path.display()))
            }
        }
    }
}

/// Parts `a.npz:NAME` into the file and the array's name.
pub fn file_of(path: &Path) -> (&Path, Option<&str>) {
    let parts = path.to_str().and_then(|text| {
        let end = text.to_ascii_lowercase().find(".npz:")? + ".npz".len();
        Some((Path::new(&text[..end]), Some(&text[end + 1..])))
    });
    parts.filter(|(file, _)| file.is_file()).unwrap_or((path, None))
}

/// Whether a file's values are stored as `T`, so that reading them as that changes nothing. Text has no type.
pub fn holds<T: Element>(path: impl AsRef<Path>) -> Result<bool> {
    let (path, member) = file_of(path.as_ref());
    with_file(path, |mut file, _| match Format::of(path)? {
        Format::Npy => npy::holds::<T>(&mut file),
        Format::Npz => npz::holds::<T>(file, member),
        Format::Fvecs => Ok(T::SCALAR == f32::SCALAR),
        Format::Bvecs => Ok(T::SCALAR == u8::SCALAR),
        Format::Ivecs => Ok(T::SCALAR == i32::SCALAR),
        Format::Png | Format::Jpeg => {
            Ok(T::SCALAR == if picture::has_bytes(file)? { u8::SCALAR } else { u16::SCALAR })
        }
        _ => Ok(false),
    })
}
