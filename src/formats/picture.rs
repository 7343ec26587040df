//! Reads PNG and JPEG files.

use std::io::{BufRead, Cursor};
use std::path::Path;

use image::{DynamicImage, ImageDecoder, ImageReader};

use super::number::{Refusal, convert};
use super::{Array, Element, unreadable, with_file};
use crate::kernel::Number;
use crate::{Error, Result};

fn undecodable(cause: image::ImageError) -> Error {
    Error::input(format!("cannot be read as a PNG or JPEG picture: {cause}"))
}

/// The contents say which of the two it is, as the extension often does not.
fn open(mut from: impl BufRead) -> Result<impl ImageDecoder> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map_err(unreadable)?;
    let decoder = ImageReader::new(Cursor::new(bytes))
        .with_guessed_format()
        .map_err(unreadable)?
        .into_decoder()
        .map_err(undecodable)?;
    image::Limits::default()
        .reserve(decoder.total_bytes())
        .map_err(|_| Error::input("has more than 512 MiB of pixels, which is the limit for a picture"))?;
    Ok(decoder)
}

pub(super) fn has_bytes(from: impl BufRead) -> Result<bool> {
    open(from).map(|decoder| decoder.color_type().bytes_per_pixel() == decoder.color_type().channel_count())
}

fn value_of<T: Element>(level: u32, white: u32) -> Result<T, Refusal> {
    convert(match T::SCALAR.kind {
        naga::ScalarKind::Float => Number::Real(f64::from(level) / f64::from(white)),
        _ => Number::Whole(level.into()),
    })
}

/// What a picture's full intensity is read as.
pub fn white<T: Element>(path: &Path) -> Result<T> {
    with_file(path, |file, _| {
        let white = if has_bytes(file)? { u8::MAX.into() } else { u16::MAX.into() };
        value_of(white, white).map_err(|refusal| Error::input(refusal.of(white)))
    })
}

/// The picture is turned as its EXIF data says. Floats run from 0 to 1, and integers are as the file has them.
pub(super) fn read<T: Element>(from: impl BufRead) -> Result<Array<T>> {
    let mut decoder = open(from)?;
    let orientation = decoder.orientation().map_err(undecodable)?;
    let mut picture = DynamicImage::from_decoder(decoder).map_err(undecodable)?;
    picture.apply_orientation(orientation);
    let picture = match picture {
        DynamicImage::ImageLumaA8(_) => picture.into_rgba8().into(),
        DynamicImage::ImageLumaA16(_) => picture.into_rgba16().into(),
        other => other,
    };
    let channels = usize::from(picture.color().channel_count());
    let width = usize::from(picture.color().bytes_per_pixel()) / channels;
    let white = (1 << (8 * width)) - 1;
    let levels: Vec<_> = (0..=white).map(|level| value_of::<T>(level, white)).collect();
    let value = |bytes: &[u8]| {
        let level =
            if let &[one, other] = bytes { u16::from_ne_bytes([one, other]) } else { bytes[0].into() };
        levels[usize::from(level)].map_err(|refusal| Error::input(refusal.of(level)))
    };
    let shape = [picture.height() as usize, picture.width() as usize]
        .into_iter()
        .chain((channels > 1).then_some(channels));
    Ok(Array::new(shape.collect(), picture.as_bytes().chunks_exact(width).map(value).collect::<Result<_>>()?))
}
