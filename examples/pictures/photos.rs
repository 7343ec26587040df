//! Matches two photographs, and draws the matches between them.
//!
//!     cargo run --release --manifest-path examples/pictures/Cargo.toml --example photos LEFT.jpg RIGHT.jpg [matches.png]

use gpuslice::{Descriptors, Engine, Metric};
use image::imageops::{FilterType, overlay};
use image::{DynamicImage, ImageDecoder, ImageReader, Rgb, RgbImage};
use imageproc::corners::corners_fast9;
use imageproc::drawing::{draw_hollow_circle_mut, draw_line_segment_mut};
use imageproc::filter::gaussian_blur_f32;
use imageproc::suppress::local_maxima;

type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

const LONGEST_SIDE: u32 = 1200;
const MOST_CORNERS: usize = 4000;
const MOST_LINES: usize = 150;
/// A descriptor compares pairs of pixels that are at most this far from its corner, a bit for each.
const REACH: u32 = 15;
const BYTES: usize = 32;

struct Photo {
    picture: RgbImage,
    corners: Vec<(u32, u32)>,
    descriptors: Descriptors<'static>,
}

/// BRIEF descriptors at FAST corners. They suit photographs with about the same scale and tilt.
fn describe(path: &str) -> Outcome<Photo> {
    let mut decoder = ImageReader::open(path)?.with_guessed_format()?.into_decoder()?;
    let orientation = decoder.orientation()?;
    let mut picture = DynamicImage::from_decoder(decoder)?;
    picture.apply_orientation(orientation);
    if picture.width().max(picture.height()) > LONGEST_SIDE {
        picture = picture.resize(LONGEST_SIDE, LONGEST_SIDE, FilterType::Triangle);
    }
    let grey = picture.to_luma8();
    let mut found = local_maxima(&corners_fast9(&grey, 20), 3);
    found.sort_by(|one, other| other.score.total_cmp(&one.score));
    let is_inside =
        |&(x, y): &(u32, u32)| x.min(y) >= REACH && x + REACH < grey.width() && y + REACH < grey.height();
    let corners: Vec<_> =
        found.iter().map(|corner| (corner.x, corner.y)).filter(is_inside).take(MOST_CORNERS).collect();

    let smooth = gaussian_blur_f32(&grey, 2.0);
    let mut bytes = Vec::new();
    for &(x, y) in &corners {
        // The same seed gives every corner the same pairs.
        let mut rng = fastrand::Rng::with_seed(1);
        let mut pixel = || smooth[(rng.u32(x - REACH..=x + REACH), rng.u32(y - REACH..=y + REACH))][0];
        bytes.extend((0..BYTES).map(|_| (0..8).fold(0, |byte, _| byte << 1 | u8::from(pixel() < pixel()))));
    }
    Ok(Photo { picture: picture.to_rgb8(), corners, descriptors: Descriptors::new(bytes, BYTES)? })
}

fn main() -> Outcome {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [left, right, rest @ ..] = &arguments[..] else {
        return Err("name two photographs, each a JPEG or a PNG".into());
    };
    let [left, right] = [left, right].map(|path| describe(path).map_err(|cause| format!("{path}: {cause}")));
    let (left, right) = (left?, right?);

    let search = Engine::new()?.nearest(&left.descriptors, &right.descriptors);
    let matches = search.metric(Metric::Hamming).ratio(0.8).cross_check().run()?;

    let shift = left.picture.width();
    let mut canvas =
        RgbImage::new(shift + right.picture.width(), left.picture.height().max(right.picture.height()));
    overlay(&mut canvas, &left.picture, 0, 0);
    overlay(&mut canvas, &right.picture, shift.into(), 0);
    let mut rng = fastrand::Rng::with_seed(2);
    for found in matches.iter().step_by(matches.len().div_ceil(MOST_LINES).max(1)) {
        let (from, (x, y)) = (left.corners[found.query as usize], right.corners[found.train as usize]);
        let (ends, colour) = ([from, (x + shift, y)], Rgb([(); 3].map(|()| rng.u8(64..))));
        let [from, to] = ends.map(|(x, y)| (x as f32, y as f32));
        draw_line_segment_mut(&mut canvas, from, to, colour);
        ends.into_iter()
            .for_each(|(x, y)| draw_hollow_circle_mut(&mut canvas, (x as i32, y as i32), 3, colour));
    }
    let output = rest.first().map_or("matches.png", String::as_str);
    canvas.save(output)?;
    println!(
        "{} matches of {} and {} corners; see {output}",
        matches.len(),
        left.corners.len(),
        right.corners.len()
    );
    Ok(())
}
