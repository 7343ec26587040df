//! Arrays as pictures.

use std::io::{self, Write};

use ::png::{BitDepth, ColorType, Encoder};

use super::Element;
use crate::kernel::Number;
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

pub(super) fn write<T: Element>(to: impl Write, shape: &[usize], values: &[T]) -> io::Result<()> {
    let (height, width, channels) = dimensions(shape).map_err(io::Error::other)?;
    let is_opaque_pixel = |value: &T| matches!(value.number(), Number::Whole(0xff00_0000..=0xffff_ffff));
    let packed = channels == 1 && size_of::<T>() == 4 && values.iter().all(is_opaque_pixel);
    let pixels = if packed { bytemuck::cast_slice(values).to_vec() } else { levels(values, channels == 1) };
    let mut encoder = Encoder::new(to, width, height);
    encoder.set_depth(BitDepth::Eight);
    encoder.set_color(match channels {
        1 if !packed => ColorType::Grayscale,
        3 => ColorType::Rgb,
        _ => ColorType::Rgba,
    });
    let mut writer = encoder.write_header()?;
    writer.write_image_data(&pixels)?;
    Ok(writer.finish()?)
}

/// Floats run from 0 to 1 and integers from 0 to 255. Grey that goes beyond that is stretched to fit, and
/// colour is clipped.
fn levels<T: Element>(values: &[T], grey: bool) -> Vec<u8> {
    let white = if T::SCALAR.kind == naga::ScalarKind::Float { 1.0 } else { 255.0 };
    let reals = values.iter().map(|value| value.number().real());
    let finite = reals.clone().filter(|value| value.is_finite());
    let (least, most) =
        finite.fold((f64::INFINITY, f64::NEG_INFINITY), |(a, b), value| (a.min(value), b.max(value)));
    let (black, white) =
        if grey && least < most && (least < 0.0 || most > white) { (least, most) } else { (0.0, white) };
    reals.map(|value| (255.0 * (value - black) / (white - black)).round() as u8).collect()
}
