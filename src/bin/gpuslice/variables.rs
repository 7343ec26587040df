//! A kernel's buffers as files: read and converted to the WGSL type, and written back.

use std::path::{Path, PathBuf};

use gpuslice::formats::{Element, Reader, write_csv};
use gpuslice::{Chain, Declaration, Outputs, TextureFormat};
use half::f16;

use crate::failure::{Failure, Outcome, print};
use crate::files::array_output;
use crate::picture::{PictureOptions, is_picture};
use crate::session::{Session, count_non_finite};

/// What the command line says about one variable.
pub struct Request {
    pub name: String,
    pub declaration: Declaration,
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub shape: Option<Vec<usize>>,
    pub format: Option<TextureFormat>,
    pub reader: Reader,
    pub pictures: PictureOptions,
}

/// Writes one output, once the chain has run. Returns the number of its infinities and NaNs.
pub type Saver = Box<dyn FnOnce(&mut Outputs, &Session) -> Outcome<usize>>;

/// Writes values of a shape, and returns the number of their infinities and NaNs.
type Writer<T> = Box<dyn FnOnce(&Session, &[usize], &[T]) -> Outcome<usize>>;
pub type Added = Outcome<(Chain<'static>, Option<Saver>)>;

impl Request {
    /// Clears `are_finite` if the input has an infinity or a NaN.
    pub fn add_to(self, chain: Chain<'static>, are_finite: &mut bool) -> Added {
        match self.declaration.scalar.as_deref() {
            Some("f16") => self.add_as::<f16>(chain, are_finite),
            Some("f32") => self.add_as::<f32>(chain, are_finite),
            Some("f64") => self.add_as::<f64>(chain, are_finite),
            Some("i32") => self.add_as::<i32>(chain, are_finite),
            Some("i16") => self.add_as::<i16>(chain, are_finite),
            Some("u16") => self.add_as::<u16>(chain, are_finite),
            Some("i64") => self.add_as::<i64>(chain, are_finite),
            Some("u64") => self.add_as::<u64>(chain, are_finite),
            Some(_) => self.add_as::<u32>(chain, are_finite),
            None => match self.input.iter().chain(&self.output).find(|path| !is_raw(path)) {
                Some(path) => Err(Failure::input(format!(
                    "{}: `{}` holds structs, which travel as raw .bin files",
                    path.display(),
                    self.name
                ))),
                None => self.add_as::<u32>(chain, are_finite),
            },
        }
    }

    fn add_as<T: Element>(self, chain: Chain<'static>, are_finite: &mut bool) -> Added {
        let (name, padded) = (self.name.as_str(), self.declaration.in_threes);
        let mut array = self
            .input
            .as_ref()
            .map(|path| self.pictures.read::<T>(self.reader, path, &self.declaration))
            .transpose()?;
        *are_finite &= array.as_ref().is_none_or(|array| count_non_finite(&array.values) == 0);
        // A raw file has the padding of a vec3 in it, and a shape counts only real scalars.
        let mut raw = None;
        if let Some(array) = array.as_mut().filter(|_| padded && self.input.as_deref().is_some_and(is_raw)) {
            // The library checks its size. The last vec3 of a variable of fixed size needs no padding.
            let mut whole = raw.insert(std::mem::take(&mut array.values)).clone();
            whole.resize(whole.len().next_multiple_of(4), T::zeroed());
            array.values = unpad(&whole);
            array.shape = vec![array.values.len() / 3, 3];
        }
        let shape = self.shape::<T>(array.as_ref().map(|array| &array.shape))?;
        self.check_width(&shape)?;
        let scalars = shape.iter().try_fold(1_usize, |product, &side| product.checked_mul(side));
        let scalars = scalars.ok_or_else(|| Failure::input(format!("the shape of `{name}` is too large")))?;
        if let Some(array) = array.as_ref().filter(|array| array.values.len() != scalars) {
            let held = array.values.len();
            return Err(Failure::input(format!(
                "the shape of `{name}` has {scalars} values, but its file has {held}"
            )));
        }
        if padded && !scalars.is_multiple_of(3) {
            return Err(Failure::input(format!(
                "`{name}` holds vec3s, but {scalars} values are not whole threes"
            )));
        }
        let len = if padded { (scalars / 3).saturating_mul(4) } else { scalars };
        let values =
            raw.or_else(|| array.map(|array| if padded { pad(&array.values) } else { array.values }));
        let chain = match (values, &self.output) {
            (Some(values), Some(_)) => chain.in_out(name, values),
            (Some(values), None) => chain.input(name, values),
            (None, Some(_)) => chain.output::<T>(name, len),
            (None, None) => chain.scratch::<T>(name, len),
        };
        let saver = self.output.as_ref().map(|path| self.saver::<T>(path, shape));
        Ok((chain, saver.transpose()?))
    }

    /// The rows of a file must be the shader's vectors, unless `--shape` regroups them.
    fn check_width(&self, shape: &[usize]) -> Outcome {
        let (Some(path), Some(wanted), None) = (&self.input, self.declaration.vector_width, &self.shape)
        else {
            return Ok(());
        };
        let name = &self.name;
        match *shape {
            [_, .., width] if width != wanted && width != 1 => Err(Failure::input(format!(
                "has rows of {width} values, but `{name}` holds vectors of {wanted}"
            ))
            .with_hint(Some(format!(
                "to take the values in order all the same, add --shape {name}=N,{wanted}"
            )))
            .about(path.display())),
            _ => Ok(()),
        }
    }

    fn saver<T: Element>(&self, path: &Path, mut shape: Vec<usize>) -> Outcome<Saver> {
        let (name, padded, is_raw) = (self.name.clone(), self.declaration.in_threes, is_raw(path));
        let write = self.writer::<T>(path, &shape, self.declaration.scalar.as_deref().unwrap_or_default())?;
        Ok(Box::new(move |outputs, session| {
            let mut values = outputs.take::<T>(&name)?;
            if padded && is_raw {
                shape = vec![values.len()];
            } else if padded {
                values.resize(values.len().next_multiple_of(4), T::zeroed());
                values = unpad(&values);
            }
            write(session, &shape, &values)
        }))
    }

    /// Checks now that the file can be written.
    pub fn writer<T: Element>(&self, path: &Path, shape: &[usize], scalar: &str) -> Outcome<Writer<T>> {
        let (output, scalar, pictures) =
            (array_output(Some(path), shape)?, scalar.to_owned(), is_picture(path).then_some(self.pictures));
        pictures.map_or(Ok(()), |pictures| pictures.check(&self.name, &scalar, shape))?;
        Ok(Box::new(move |session, shape, values| {
            match (output, pictures) {
                (Some(output), Some(pictures)) => {
                    session.save(|| pictures.write(output, &scalar, shape, values))?
                }
                (Some(output), None) => session.save(|| output.write_array(shape, values))?,
                (None, _) => print(|out| write_csv(out, shape, values))?,
            }
            Ok(count_non_finite(values))
        }))
    }

    /// From `--shape`, the input file, or the declaration.
    fn shape<T>(&self, of_file: Option<&Vec<usize>>) -> Outcome<Vec<usize>> {
        let declared = self.declaration.fixed_bytes.map(|bytes| match bytes as usize / size_of::<T>() {
            words if self.declaration.in_threes => vec![words.div_ceil(4), 3],
            words => vec![words],
        });
        self.shape.clone().or(of_file.cloned()).or(declared).ok_or_else(|| {
            Failure::input(format!("the size of `{}` is not known", self.name))
                .with_hint(Some(format!("add --shape {}=N", self.name)))
        })
    }
}

pub fn is_raw(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin"))
}

fn pad<T: Element>(values: &[T]) -> Vec<T> {
    values.chunks_exact(3).flat_map(|three| [three[0], three[1], three[2], T::zeroed()]).collect()
}

fn unpad<T: Element>(values: &[T]) -> Vec<T> {
    values.chunks_exact(4).flat_map(|four| [four[0], four[1], four[2]]).collect()
}
