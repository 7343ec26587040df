//! A kernel's buffers as files: read and converted to the WGSL type, and written back.

use std::path::{Path, PathBuf};

use gpuslice::formats::{Element, Output, read_array, write_csv};
use gpuslice::{Chain, Declaration, Outputs};
use half::f16;

use crate::failure::{Failure, Outcome, print};
use crate::session::Session;

/// What the command line says about one variable.
pub struct Request {
    pub name: String,
    pub declaration: Declaration,
    pub input: Option<PathBuf>,
    pub output: Option<PathBuf>,
    pub shape: Option<Vec<usize>>,
}

/// Writes one output, once the chain has run.
pub type Saver = Box<dyn FnOnce(&mut Outputs, &Session) -> Outcome>;

type Added = Outcome<(Chain<'static>, Option<Saver>)>;

impl Request {
    pub fn add_to(self, chain: Chain<'static>) -> Added {
        match self.declaration.scalar.as_deref() {
            Some("f16") => self.add_as::<f16>(chain),
            Some("f32") => self.add_as::<f32>(chain),
            Some("f64") => self.add_as::<f64>(chain),
            Some("i32") => self.add_as::<i32>(chain),
            Some("i64") => self.add_as::<i64>(chain),
            Some("u64") => self.add_as::<u64>(chain),
            Some(_) => self.add_as::<u32>(chain),
            None => match self.input.iter().chain(&self.output).find(|path| !is_raw(path)) {
                Some(path) => Err(Failure::input(format!(
                    "{}: `{}` holds structs, which travel as raw .bin files",
                    path.display(),
                    self.name
                ))),
                None => self.add_as::<u32>(chain),
            },
        }
    }

    fn add_as<T: Element>(self, chain: Chain<'static>) -> Added {
        let (name, padded) = (self.name.as_str(), self.declaration.in_threes);
        let mut array = self.input.as_ref().map(read_array::<T>).transpose()?;
        // A raw file has the padding of a vec3 in it, and a shape counts only real scalars.
        if let Some(array) = array.as_mut().filter(|_| padded && self.input.as_deref().is_some_and(is_raw)) {
            if !array.values.len().is_multiple_of(4) {
                return Err(Failure::input(format!(
                    "`{name}` holds vec3s, which take the room of four scalars in a .bin file"
                )));
            }
            array.values = unpad(&array.values);
            array.shape = vec![array.values.len() / 3, 3];
        }
        let shape = self.shape::<T>(array.as_ref().map(|array| &array.shape))?;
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
        let values = array.map(|array| if padded { pad(&array.values) } else { array.values });
        let chain = match (values, &self.output) {
            (Some(values), Some(_)) => chain.in_out(name, values),
            (Some(values), None) => chain.input(name, values),
            (None, Some(_)) => chain.output::<T>(name, len),
            (None, None) => chain.scratch::<T>(name, len),
        };
        let saver =
            self.output.as_ref().map(|path| saver::<T>(name, path, shape, padded && !is_raw(path), padded));
        Ok((chain, saver.transpose()?))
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

/// Checks now that the file can be written.
fn saver<T: Element>(
    name: &str,
    path: &Path,
    mut shape: Vec<usize>,
    unpadded: bool,
    padded: bool,
) -> Outcome<Saver> {
    let output = (path != Path::new("-")).then(|| Output::for_array(path, &shape)).transpose()?;
    let name = name.to_owned();
    Ok(Box::new(move |outputs, session| {
        let mut values = outputs.take::<T>(&name)?;
        if unpadded {
            values = unpad(&values);
        } else if padded {
            shape = vec![values.len()];
        }
        match output {
            Some(output) => session.save(|| output.write_array(&shape, &values)),
            None => print(|out| write_csv(out, &shape, &values)),
        }
    }))
}

fn is_raw(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("bin"))
}

fn pad<T: Element>(values: &[T]) -> Vec<T> {
    values.chunks_exact(3).flat_map(|three| [three[0], three[1], three[2], T::zeroed()]).collect()
}

fn unpad<T: Element>(values: &[T]) -> Vec<T> {
    values.chunks_exact(4).flat_map(|four| [four[0], four[1], four[2]]).collect()
}
