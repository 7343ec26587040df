//! Filters in float64, which owe nothing to gpuslice. Channels are interleaved.

/// From SciPy, at 48 kHz: `butter(2, 20, "high")`, `iirnotch(50, 30)` and `butter(8, 80)`.
pub const HIGH_PASS: [[f64; 6]; 1] = [[
    0.9981505111904518,
    -1.9963010223809037,
    0.9981505111904518,
    1.0,
    -1.996297601769122,
    0.9963044429926857,
]];
pub const NOTCH: [[f64; 6]; 1] = [[
    0.9998909288191379,
    -1.9997390256387806,
    0.9998909288191379,
    1.0,
    -1.9997390256387806,
    0.9997818576382758,
]];
pub const LOW_PASS: [[f64; 6]; 4] = [
    [
        5.5000257478319625e-19,
        1.1000051495663925e-18,
        5.5000257478319625e-19,
        1.0,
        -1.9795591346629549,
        0.9796676810979846,
    ],
    [1.0, 2.0, 1.0, 1.0, -1.9826276586324902, 0.982736373325862],
    [1.0, 2.0, 1.0, 1.0, -1.9883226522563153, 0.9884316792269231],
    [1.0, 2.0, 1.0, 1.0, -1.995813005055473, 0.9959224427493975],
];

pub fn noise(len: usize, seed: u64) -> Vec<f32> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..len).map(|_| 2.0 * rng.f32() - 1.0).collect()
}

/// Noise that falls by 60 dB.
pub fn decaying(frames: usize, channels: usize) -> Vec<f32> {
    let level = |at: usize| 1e-3_f32.powf((at / channels) as f32 / frames as f32);
    noise(frames * channels, 9).into_iter().enumerate().map(|(at, sample)| sample * level(at)).collect()
}

pub fn convolved(signal: &[f32], channels: usize, response: &[f32], response_channels: usize) -> Vec<f64> {
    let channel = |samples: &[f32], own: usize, of: usize| {
        samples
            .iter()
            .skip(own % of)
            .step_by(of)
            .map(|&sample| f64::from(sample))
            .collect::<ndarray::Array1<_>>()
    };
    let mut result = vec![0.0; signal.len()];
    for own in 0..channels {
        let (x, h) = (channel(signal, own, channels), channel(response, own, response_channels));
        let reversed: ndarray::Array1<_> = h.iter().rev().copied().collect();
        for frame in 0..x.len() {
            let len = h.len().min(frame + 1);
            result[frame * channels + own] = x
                .slice(ndarray::s![frame + 1 - len..=frame])
                .dot(&reversed.slice(ndarray::s![h.len() - len..]));
        }
    }
    result
}

/// In the transposed direct form.
pub fn cascaded(signal: &[f32], channels: usize, sections: &[[f64; 6]]) -> Vec<f64> {
    let mut result: Vec<_> = signal.iter().map(|&sample| f64::from(sample)).collect();
    for section in sections {
        let ([b0, b1, b2, _, a1, a2], mut states) =
            (section.map(|coefficient| coefficient / section[3]), vec![[0.0; 2]; channels]);
        for (at, sample) in result.iter_mut().enumerate() {
            let (x, state) = (*sample, &mut states[at % channels]);
            *sample = b0 * x + state[0];
            *state = [b1 * x - a1 * *sample + state[1], b2 * x - a2 * *sample];
        }
    }
    result
}

/// The same for one channel, with each value as the sum of two f64s. In SciPy's order of the sections, a wide
/// band-stop is too much even for f64.
pub fn cascaded_exactly(signal: &[f32], sections: &[[f64; 6]]) -> Vec<f64> {
    fn add([a, a_rest]: [f64; 2], [b, b_rest]: [f64; 2]) -> [f64; 2] {
        let sum = a + b;
        let rest = (a - (sum - (sum - a))) + (b - (sum - a)) + a_rest + b_rest;
        [sum + rest, rest - (sum + rest - sum)]
    }
    fn times([a, rest]: [f64; 2], by: f64) -> [f64; 2] {
        // MinGW's `mul_add` rounds twice, so the product's error comes from halves whose products are exact.
        let halves = |value: f64| {
            let scaled = value * 134_217_729.0;
            let upper = scaled - (scaled - value);
            [upper, value - upper]
        };
        let ([a1, a2], [b1, b2]) = (halves(a), halves(by));
        [a * by, (a1 * b1 - a * by + a1 * b2 + a2 * b1 + a2 * b2) + rest * by]
    }
    let mut result: Vec<_> = signal.iter().map(|&sample| [f64::from(sample), 0.0]).collect();
    for &[b0, b1, b2, a0, a1, a2] in sections {
        assert_eq!(a0, 1.0);
        let mut state = [[0.0; 2]; 2];
        for sample in &mut result {
            let (x, y) = (*sample, add(times(*sample, b0), state[0]));
            (*sample, state) =
                (y, [add(add(times(x, b1), times(y, -a1)), state[1]), add(times(x, b2), times(y, -a2))]);
        }
    }
    result.into_iter().map(|[value, _]| value).collect()
}

/// Returns the worst error in dB of the peak, which must be -90 or less.
#[track_caller]
pub fn assert_filtered(got: &[f32], exact: &[f64]) -> f64 {
    assert!(got.len() == exact.len() && got.iter().all(|sample| sample.is_finite()));
    let error =
        got.iter().zip(exact).fold(0.0, |worst, (&got, exact)| (f64::from(got) - exact).abs().max(worst));
    let decibels = 20.0 * (error / exact.iter().fold(0.0, |peak, sample| sample.abs().max(peak))).log10();
    assert!(decibels <= -90.0, "the error is {decibels:.1} dB");
    decibels
}
