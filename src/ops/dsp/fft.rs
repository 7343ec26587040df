//! The transform of `fir.wgsl` on the host, in f64.

use std::f64::consts::PI;
use std::sync::LazyLock;

/// The frames in a partition, and the bins in a spectrum.
pub(super) const SIZE: usize = 256;

pub(super) type Spectrum = [[f32; 2]; SIZE];
type Points = [[f64; 2]; 2 * SIZE];

pub(super) static TWIDDLES: LazyLock<[[f64; 2]; SIZE]> = LazyLock::new(|| {
    std::array::from_fn(|k| (-PI * k as f64 / SIZE as f64).sin_cos()).map(|(sin, cos)| [cos, sin])
});

fn transform(point: impl Fn(usize) -> [f64; 2]) -> Points {
    let mut points: Points =
        std::array::from_fn(|at| point(at.reverse_bits() >> (usize::BITS - (2 * SIZE).ilog2())));
    for half in (0..=SIZE.ilog2()).map(|level| 1 << level) {
        for (first, second) in points.chunks_mut(2 * half).map(|pair| pair.split_at_mut(half)) {
            for ((a, b), w) in first.iter_mut().zip(second).zip(TWIDDLES.iter().step_by(SIZE / half)) {
                let turned = [b[0] * w[0] - b[1] * w[1], b[0] * w[1] + b[1] * w[0]];
                (*a, *b) = ([a[0] + turned[0], a[1] + turned[1]], [a[0] - turned[0], a[1] - turned[1]]);
            }
        }
    }
    points
}

/// The spectrum of two partitions of samples.
pub(super) fn analyse(sample: impl Fn(usize) -> f64) -> Spectrum {
    let mut points = transform(|at| [sample(at), 0.0]);
    points[0][1] = points[SIZE][0];
    std::array::from_fn(|bin| points[bin].map(|part| part as f32))
}

/// The second of a spectrum's two partitions, times 2 * `SIZE`.
pub(super) fn synthesise(spectrum: &Spectrum) -> [f32; SIZE] {
    let points = transform(|at| match at {
        0 | SIZE => [spectrum[0][at / SIZE].into(), 0.0],
        1..SIZE => [spectrum[at][0], -spectrum[at][1]].map(f64::from),
        _ => spectrum[2 * SIZE - at].map(f64::from),
    });
    std::array::from_fn(|at| points[SIZE + at][0] as f32)
}
