//! A kernel's textures as files, and its samplers as text.

use std::path::Path;

use gpuslice::formats::{Element, holds, reals, white};
use gpuslice::{
    AddressMode, Chain, CompareFunction, FilterMode, SamplerDescriptor, TextureDeclaration,
    TextureDescriptor, TextureDimension, TextureFormat,
};
use half::f16;

use crate::failure::{Failure, Outcome};
use crate::picture::{is_picture, with_alpha};
use crate::session::count_non_finite;
use crate::variables::{Added, Request, Saver, is_raw};

/// Parses `nearest` or `linear`, and then an address mode and a function to compare with, if there are any.
pub fn sampler(text: &str) -> Result<SamplerDescriptor, String> {
    use CompareFunction::*;
    let mut words = text.split(',').map(str::trim);
    let filter = match words.next() {
        Some("nearest") => FilterMode::Nearest,
        Some("linear") => FilterMode::Linear,
        _ => return Err("a sampler starts with `nearest` or `linear`".into()),
    };
    words.try_fold(SamplerDescriptor::new(filter), |sampler, word| {
        let functions = [Never, Less, Equal, LessEqual, Greater, NotEqual, GreaterEqual, Always];
        let function =
            functions.into_iter().find(|own| format!("{own:?}").eq_ignore_ascii_case(&word.replace('-', "")));
        match (word, function) {
            ("clamp", _) => Ok(sampler.address_mode(AddressMode::ClampToEdge)),
            ("repeat", _) => Ok(sampler.address_mode(AddressMode::Repeat)),
            ("mirror", _) => Ok(sampler.address_mode(AddressMode::MirrorRepeat)),
            (_, Some(function)) => Ok(sampler.compare(function)),
            _ => Err(format!(
                "{word:?} is not `clamp`, `repeat`, `mirror`, or a comparison such as `less-equal`"
            )),
        }
    })
}

/// A type of the values in a texel.
trait Channel: Element {
    /// The integer that stands for 1 in a normalized format.
    const FULL: f64;
    fn from_real(value: f64) -> Self;
}

macro_rules! channels {
    ($($ty:ty),*) => {$(
        impl Channel for $ty {
            const FULL: f64 = <$ty>::MAX as f64;
            fn from_real(value: f64) -> Self {
                value as Self
            }
        }
    )*};
}
channels!(u8, i8, u16, i16, u32, i32, u64, f32);

impl Channel for f16 {
    const FULL: f64 = 1.0;
    fn from_real(value: f64) -> Self {
        Self::from_f64(value)
    }
}

/// Whether each of its values is one channel of one texel.
fn has_plain_channels(format: TextureFormat) -> bool {
    use TextureFormat::{Rg11b10Ufloat, Rgb9e5Ufloat, Rgb10a2Uint, Rgb10a2Unorm};
    format.block_dimensions() == [1, 1]
        && ![Rg11b10Ufloat, Rgb9e5Ufloat, Rgb10a2Uint, Rgb10a2Unorm].contains(&format)
}

/// Files have red first, unless they are raw.
fn swap_red_and_blue<T>(format: TextureFormat, path: &Path, values: &mut [T]) {
    if matches!(format, TextureFormat::Bgra8Unorm | TextureFormat::Bgra8UnormSrgb) && !is_raw(path) {
        values.chunks_exact_mut(4).for_each(|texel| texel.swap(0, 2));
    }
}

/// A variable that is a texture.
pub struct TextureRequest {
    pub request: Request,
    pub ty: TextureDeclaration,
}

impl TextureRequest {
    pub fn add_to(self, chain: Chain<'static>, are_finite: &mut bool) -> Added {
        let request = &self.request;
        if let Some(path) = request.input.iter().chain(&request.output).find(|path| is_picture(path))
            && let Some(format) = self.stated_format().filter(|&format| !has_plain_channels(format))
        {
            return Err(Failure::input(format!(
                "`{}` is {format}, which is packed and makes no picture",
                request.name
            ))
            .about(path.display()));
        }
        let format = self.stated_format().map_or_else(|| self.format_of_file(), Ok)?;
        let add = match format.value_type() {
            "u8" => Self::add_as::<u8>,
            "i8" => Self::add_as::<i8>,
            "u16" => Self::add_as::<u16>,
            "i16" => Self::add_as::<i16>,
            "f16" => Self::add_as::<f16>,
            "u32" => Self::add_as::<u32>,
            "i32" => Self::add_as::<i32>,
            "u64" => Self::add_as::<u64>,
            _ => Self::add_as::<f32>,
        };
        add(&self, chain, format, are_finite)
    }

    fn stated_format(&self) -> Option<TextureFormat> {
        self.request.format.or(self.ty.format).or(self.ty.is_depth.then_some(TextureFormat::Depth32Float))
    }

    /// The format with four channels that holds the file's values as they are.
    fn format_of_file(&self) -> Outcome<TextureFormat> {
        let path = self.request.input.as_deref().unwrap_or(Path::new(""));
        Ok(match self.request.declaration.scalar.as_deref() {
            Some("u32") => TextureFormat::Rgba32Uint,
            Some("i32") => TextureFormat::Rgba32Sint,
            _ if holds::<u8>(path)? => TextureFormat::Rgba8Unorm,
            _ if holds::<f16>(path)? => TextureFormat::Rgba16Float,
            _ => TextureFormat::Rgba32Float,
        })
    }

    /// The names of the sides in a shape, before its channels.
    fn sides(&self) -> &'static [&'static str] {
        match self.ty.dimension {
            TextureDimension::D1 => &["width"],
            TextureDimension::D3 => &["depth", "height", "width"],
            _ if self.ty.is_multisampled => &["samples", "height", "width"],
            _ if self.ty.has_layers => &["layers", "height", "width"],
            _ => &["height", "width"],
        }
    }

    fn add_as<T: Channel>(
        &self,
        chain: Chain<'static>,
        mut format: TextureFormat,
        are_finite: &mut bool,
    ) -> Added {
        let (Request { name, input, output, .. }, rank) = (&self.request, self.sides().len());
        let (of_file, own) = input.as_deref().map(|path| self.read::<T>(path, format)).transpose()?.unzip();
        let hint = Some(format!("add --shape {name}={}", self.sides().join(",")));
        let Some(shape) = self.request.shape.as_ref().or(of_file.as_ref()) else {
            return Err(Failure::input(format!("the size of `{name}` is not known")).with_hint(hint));
        };
        let sides: Option<Vec<u32>> = shape.iter().take(rank).map(|&side| side.try_into().ok()).collect();
        let Some(sides) = sides.filter(|_| (rank..=rank + 1).contains(&shape.len())) else {
            let message =
                format!("`{name}` has the shape {}[,channels], and not {shape:?}", self.sides().join(","));
            return Err(Failure::input(message).with_hint(hint));
        };
        let texels = sides.iter().fold(1_usize, |product, &side| product.saturating_mul(side as usize));

        let mut values = None;
        if let Some((own, path)) = own.zip(input.as_deref()) {
            let channels =
                shape.get(rank).copied().unwrap_or(own.len().checked_div(texels).unwrap_or(0).max(1));
            if has_plain_channels(format) && texels.checked_mul(channels) != Some(own.len()) {
                return Err(Failure::input(format!(
                    "has {} values, which is not the shape {shape:?} of `{name}`",
                    own.len()
                ))
                .about(path.display()));
            }
            if self.stated_format().is_none() && !is_picture(path) && channels <= 2 {
                format = format.to_string().replace("rgba", &"rg"[..channels.max(1)]).parse()?;
            }
            *are_finite &= count_non_finite(&own) == 0;
            values = Some(self.fit_channels(own, channels, format, path)?);
        } else if shape.get(rank).is_some_and(|&channels| channels != format.values_per_block() as usize) {
            return Err(Failure::input(format!(
                "`{name}` is {format}, which has {} values a texel, and not {}",
                format.values_per_block(),
                shape[rank]
            )));
        }

        let texture = match sides[..] {
            [width] => TextureDescriptor::d1(format, width),
            [depth, height, width] if self.ty.dimension == TextureDimension::D3 => {
                TextureDescriptor::d3(format, width, height, depth)
            }
            [samples, height, width] if self.ty.is_multisampled => {
                TextureDescriptor::d2(format, width, height).samples(samples)
            }
            [layers, height, width] => TextureDescriptor::d2(format, width, height).layers(layers),
            _ => TextureDescriptor::d2(format, sides[1], sides[0]),
        };
        let chain = match (values, output) {
            (Some(values), Some(_)) => chain.in_out_texture(name, texture, values),
            (Some(values), None) => chain.input_texture(name, texture, values),
            (None, Some(_)) => chain.output_texture::<T>(name, texture),
            (None, None) => chain.scratch_texture(name, texture),
        };
        let channels =
            Some(format.values_per_block() as usize).filter(|&channels| channels > 1 || shape.len() > rank);
        let shape = shape[..rank].iter().copied().chain(channels).collect();
        Ok((chain, output.as_deref().map(|path| self.saver::<T>(path, shape, format)).transpose()?))
    }

    /// The shape and the values of a file. For a normalized format, pictures and floats are fractions, and other files
    /// hold the integers themselves.
    fn read<T: Channel>(&self, path: &Path, format: TextureFormat) -> Outcome<(Vec<usize>, Vec<T>)> {
        let (reader, has_floats) = (self.request.reader, || {
            Ok::<_, Failure>(holds::<f16>(path)? || holds::<f32>(path)? || holds::<f64>(path)?)
        });
        let is_exact = format.value_type() == "u8" && holds::<u8>(path)?;
        let (mut shape, values) = if format.is_normalized()
            && !is_exact
            && (is_picture(path) || has_floats()?)
        {
            let (array, least) =
                (reader.array::<f32>(path)?, if format.value_type().starts_with('i') { -1.0 } else { 0.0 });
            if let Some(value) = array.values.iter().find(|value| !(least..=1.0).contains(*value)) {
                return Err(Failure::input(format!(
                    "has {value}, but a value of {format} is from {least} to 1"
                ))
                .about(path.display()));
            }
            (array.shape, reals(&array.values).map(|value| T::from_real((value * T::FULL).round())).collect())
        } else {
            reader.array::<T>(path).map(|array| (array.shape, array.values))?
        };
        // A picture is one layer, or one line.
        match self.sides().len() {
            3 if is_picture(path) => shape.insert(0, 1),
            1 if is_picture(path) && shape[0] == 1 => _ = shape.remove(0),
            _ => {}
        }
        Ok((shape, values))
    }

    /// Makes colours without alpha opaque, and a picture's grey a colour, if the format needs that.
    fn fit_channels<T: Channel>(
        &self,
        mut values: Vec<T>,
        channels: usize,
        format: TextureFormat,
        path: &Path,
    ) -> Outcome<Vec<T>> {
        let opaque = match format.is_normalized() {
            true => T::from_real(T::FULL),
            false if is_picture(path) => white(path)?,
            false => T::from_real(1.0),
        };
        values = match (channels, format.values_per_block() as usize) {
            (given, wanted) if given == wanted || !has_plain_channels(format) => values,
            (3, 4) => with_alpha(&values, 3, opaque),
            (1, 4) if is_picture(path) => with_alpha(&values, 1, opaque),
            (given, wanted) => {
                let message = format!(
                    "has {given} values a texel, but `{}` is {format}, which has {wanted}",
                    self.request.name
                );
                return Err(Failure::input(message).about(path.display()));
            }
        };
        swap_red_and_blue(format, path, &mut values);
        Ok(values)
    }

    fn saver<T: Channel>(&self, path: &Path, shape: Vec<usize>, format: TextureFormat) -> Outcome<Saver> {
        let (name, own) = (self.request.name.clone(), path.to_owned());
        let take = move |outputs: &mut gpuslice::Outputs| -> Outcome<Vec<T>> {
            let mut values = outputs.take::<T>(&name)?;
            swap_red_and_blue(format, &own, &mut values);
            Ok(values)
        };
        if format.is_normalized() && format.value_type() != "u8" && is_picture(path) {
            let write = self.request.writer::<f32>(path, &shape, "f32")?;
            let fractions =
                |values: Vec<T>| reals(&values).map(|value| (value / T::FULL) as f32).collect::<Vec<_>>();
            return Ok(Box::new(move |outputs, session| {
                write(session, &shape, &take(outputs).map(fractions)?)
            }));
        }
        let write = self.request.writer::<T>(path, &shape, format.value_type())?;
        Ok(Box::new(move |outputs, session| write(session, &shape, &take(outputs)?)))
    }
}
