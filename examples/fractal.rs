//! A deep fractal that sharpens as snapshots arrive. Keep the picture open in a viewer that reloads.
//!
//!     cargo run --release --example fractal [PICTURE.png]

use std::time::Duration;

use gpuslice::formats::write_array;
use gpuslice::{Engine, Kernel, Result};

const SHAPE: [usize; 2] = [480, 640];
const CENTRE: (f64, f64) = (-0.743_643_887_037_158_7, 0.131_825_904_205_311_97);
const VIEW_WIDTH: f64 = 2e-9;
const ROUNDS: u64 = 50;
const OPAQUE: u32 = 0xff00_0000;

fn orbit_of_the_centre() -> Vec<[f32; 2]> {
    let next = |&(x, y): &(f64, f64)| {
        (x * x + y * y < 256.0).then_some((x * x - y * y + CENTRE.0, 2.0 * x * y + CENTRE.1))
    };
    std::iter::successors(Some((0.0, 0.0)), next).take(10_000).map(|(x, y)| [x as f32, y as f32]).collect()
}

fn main() -> Result<()> {
    let path = std::env::args().nth(1).unwrap_or("fractal.png".into());
    let draw = |colours: Vec<u32>, fraction: f64| {
        let escaped = colours.iter().filter(|&&colour| colour != 0).count();
        println!("{:3.0}% done, {escaped} pixels have escaped: {path}", 100.0 * fraction);
        let pixels: Vec<u8> = colours.iter().flat_map(|colour| (colour | OPAQUE).to_le_bytes()).collect();
        write_array(&path, &[SHAPE[0], SHAPE[1], 4], &pixels)
    };
    let kernel = Kernel::new("fractal.wgsl", include_str!("fractal.wgsl"))?;
    let job = Engine::new()?
        .chain()
        .input("orbit", orbit_of_the_centre())
        .scratch::<[u8; 16]>("pixels", SHAPE[0] * SHAPE[1])
        .output::<u32>("colours", SHAPE[0] * SHAPE[1])
        .set("view.width", SHAPE[1])
        .set("view.pixel_size", VIEW_WIDTH / SHAPE[1] as f64)
        .repeat(ROUNDS, [kernel.loops(SHAPE)])
        .snapshots(Duration::from_millis(500), &["colours"])
        .spawn()?;
    for snapshot in job.partials() {
        draw(snapshot.values(), snapshot.fraction)?;
    }
    draw(job.wait()?.take("colours")?, 1.0)
}
