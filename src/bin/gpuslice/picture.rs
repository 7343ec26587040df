//! How a variable's values become a picture's pixels, and the other way round.

use std::path::Path;

use gpuslice::Declaration;
use gpuslice::formats::{Array, Element, Output, Reader, reals, white};

use crate::failure::{Failure, Outcome};

#[derive(clap::Args, Clone, Copy)]
#[command(next_help_heading = "Pictures")]
pub struct PictureOptions {
    /// Make a picture's least value black and its greatest white
    #[arg(long, conflicts_with = "packed_pixels")]
    stretch: bool,
    /// Take each u32 of a picture for a pixel from pack4x8unorm
    #[arg(long)]
    packed_pixels: bool,
}

pub fn is_picture(path: &Path) -> bool {
    path.extension()
        .is_some_and(|extension| ["png", "jpg", "jpeg"].iter().any(|own| extension.eq_ignore_ascii_case(own)))
}

/// Colours with alpha, from pixels with 1, 3 or 4 channels.
pub fn with_alpha<T: Copy>(values: &[T], channels: usize, opaque: T) -> Vec<T> {
    let colour = |pixel: &[T]| match *pixel {
        [red, green, blue, alpha] => [red, green, blue, alpha],
        [red, green, blue] => [red, green, blue, opaque],
        _ => [pixel[0], pixel[0], pixel[0], opaque],
    };
    values.chunks_exact(channels).flat_map(colour).collect()
}

impl PictureOptions {
    /// The array that a file gives a buffer. A picture's pixels are packed if that has been asked for, and get an alpha
    /// if the buffer holds vectors of four.
    pub fn read<T: Element>(
        self,
        reader: Reader,
        path: &Path,
        declaration: &Declaration,
    ) -> Outcome<Array<T>> {
        let mut array = reader.array::<T>(path)?;
        let packs = self.packed_pixels && declaration.scalar.as_deref() == Some("u32");
        if !is_picture(path) || !packs && declaration.vector_width != Some(4) {
            return Ok(array);
        }
        let channels = array.shape.get(2).copied().unwrap_or(1);
        array.shape.truncate(2);
        if packs {
            array.values = bytemuck::pod_collect_to_vec(&with_alpha(
                &reader.array::<u8>(path)?.values,
                channels,
                u8::MAX,
            ));
        } else {
            array.values = with_alpha(&array.values, channels, white(path)?);
            array.shape.push(4);
        }
        Ok(array)
    }

    pub fn check(self, name: &str, scalar: &str, shape: &[usize]) -> Outcome {
        if self.packed_pixels && (scalar != "u32" || !matches!(shape, [_, _] | [_, _, 1])) {
            return Err(Failure::input(format!(
                "--packed-pixels needs a u32 for each pixel, but `{name}` holds {scalar} in the shape {shape:?}"
            )));
        }
        Ok(())
    }

    pub fn write<T: Element>(
        self,
        output: Output,
        scalar: &str,
        shape: &[usize],
        values: &[T],
    ) -> gpuslice::Result<()> {
        if self.packed_pixels {
            return output.write_array::<u8>(&[shape[0], shape[1], 4], bytemuck::cast_slice(values));
        }
        let finite = reals(values).filter(|value| value.is_finite());
        let [least, most] =
            [finite.clone().fold(f64::INFINITY, f64::min), finite.fold(f64::NEG_INFINITY, f64::max)];
        if self.stretch && least < most {
            let levels: Vec<_> = reals(values).map(|value| (value - least) / (most - least)).collect();
            return output.write_array(shape, &levels);
        }
        let white = if scalar.starts_with('f') { 1.0 } else { 255.0 };
        if least < 0.0 || most > white {
            let packed = if scalar == "u32" { ", and --packed-pixels takes them for colours" } else { "" };
            log::warn!(
                "the picture's values beyond 0 to {white} are clipped; --stretch makes them fit{packed}"
            );
        }
        output.write_array(shape, values)
    }
}
