//! Arrays as pictures.

use std::io::{self, Write};

use ::png::{BitDepth, ColorType, Encoder};

use super::{Element, reals};
use crate::{Error, Result};

/// The height, the width and the channels.
pub(super) fn dimensions(shape: &[usize]) -> Result<(u32, u32, usize)> {
    let side = |side: usize| u32::try_from(side).ok().filter(|&side| side > 0);
    let found = match *shape {
        [height, width] => side(height).zip(side(width)).map(|(height, width)| (height, width, 1)),
        [height, width, channels @ (1 | 3 | 4)] => {
            side(height).zip(side(width)).map(|(h, w)| (h, w, channels))
        }
        _ => None,
    };
    found.ok_or_else(|| {
        Error::input(format!(
            "a picture has the shape height,width or height,width,channels with 1, 3 or 4, not {shape:?}"
        ))
    })
}

/// Floats run from 0 to 1 and integers from 0 to 255. A value beyond that is clipped.
pub(super) fn write<T: Element>(to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let (height, width, channels) = dimensions(shape).map_err(io::Error::other)?;
    let white = if T::SCALAR.kind == naga::ScalarKind::Float { 1.0 } else { 255.0 };
    let pixels: Vec<_> = reals(values).map(|value| (255.0 * value / white).round() as u8).collect();
    let mut encoder = Encoder::new(to, width, height);
    encoder.set_depth(BitDepth::Eight);
    encoder.set_color(match channels {
        1 => ColorType::Grayscale,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}
