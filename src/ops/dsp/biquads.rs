//! A cascade of biquads, turned in f64 into the state-variable form that `biquads.wgsl` runs.

use std::f64::consts::FRAC_PI_2;
use std::sync::LazyLock;

use bytemuck::{Pod, Zeroable};

use crate::ops::chain::Filter;
use crate::{Error, Kernel, Procedure, Result, Twin};

const MAX_SECTIONS: usize = 1024;
/// As in the shader.
const RUN: usize = 512;
/// The frequencies at which the cascade's gain is looked at, besides those of its poles.
const PROBES: usize = 64;

static KERNEL: LazyLock<Result<Kernel>> =
    LazyLock::new(|| Kernel::built_in("biquads.wgsl", include_str!("../../../shaders/dsp/biquads.wgsl")));

/// The shader documents the fields.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct Section {
    gain: f32,
    feedback: f32,
    scale: f32,
    mix: [f32; 3],
}

/// A section as the analogue filter `(high s^2 + band s + low) / (s^2 + damping s + 1)`, whose `s` is
/// `i tan(frequency / 2) / gain`.
struct Analogue {
    gain: f64,
    damping: f64,
    mix: [f64; 3],
}

impl Analogue {
    fn of(row: [f64; 6]) -> Result<Self, &'static str> {
        let [b0, b1, b2, _, a1, a2] = row.map(|coefficient| coefficient / row[3]);
        let (at_zero, at_top) = (1.0 + a1 + a2, 1.0 - a1 + a2);
        match row {
            _ if !row.iter().all(|coefficient| coefficient.is_finite()) => {
                return Err("has a coefficient that is not finite");
            }
            [.., 0.0, _, _] => return Err("has an a0 of zero"),
            _ if at_zero <= 0.0 || at_top <= 0.0 || a2 >= 1.0 => {
                return Err("is not stable: a pole is on or outside the unit circle");
            }
            _ => {}
        }
        let middle = (at_zero * at_top).sqrt();
        let mix = [(b0 - b1 + b2) / at_top, 2.0 * (b0 - b2) / middle, (b0 + b1 + b2) / at_zero];
        Ok(Self { gain: (at_zero / at_top).sqrt(), damping: 2.0 * (1.0 - a2) / middle, mix })
    }

    fn magnitude(&self, tangent: f64) -> f64 {
        let (w, [high, band, low]) = (tangent / self.gain, self.mix);
        (low - high * w * w).hypot(band * w) / (1.0 - w * w).hypot(self.damping * w)
    }
}

/// SciPy puts all the gain in the first section, where f32 may not hold it. Here the cascade so far has a peak
/// of about 1 after each section, and the last makes up the rest.
fn levelled(analogues: &[Analogue]) -> Vec<Section> {
    let spread = (0..PROBES).map(|at| (FRAC_PI_2 * at as f64 / PROBES as f64).tan());
    let mut probes: Vec<_> =
        spread.chain(analogues.iter().map(|section| section.gain)).map(|tangent| (tangent, 1.0)).collect();
    let (mut sections, mut owed) = (Vec::new(), 1.0);
    for (at, analogue) in analogues.iter().enumerate() {
        probes.iter_mut().for_each(|(tangent, magnitude)| *magnitude *= analogue.magnitude(*tangent));
        let peak = probes.iter().fold(0.0, |peak, (_, magnitude)| magnitude.max(peak));
        let factor = if at + 1 == analogues.len() {
            owed
        } else if peak > 0.0 {
            peak.recip()
        } else {
            1.0
        };
        probes.iter_mut().for_each(|(_, magnitude)| *magnitude *= factor);
        owed /= factor;
        let Analogue { gain, damping, mix } = *analogue;
        let (feedback, scale) = ((damping + gain) as f32, (1.0 + gain * (damping + gain)).recip() as f32);
        sections.push(Section {
            gain: gain as f32,
            feedback,
            scale,
            mix: mix.map(|share| (share * factor) as f32),
        });
    }
    sections
}

impl Procedure {
    /// The built-in type `biquads`, which takes each of `channels` through up to 1,024 stable sections in turn.
    ///
    /// A section is `b0 b1 b2 a0 a1 a2`, as in SciPy. The input is called `input` and the output `output`, and
    /// channels are interleaved in both.
    pub fn biquads(sections: &[[f64; 6]], channels: usize) -> Result<Self> {
        let (filter, kernel, count) = (super::filter("biquads", channels)?, KERNEL.clone()?, sections.len());
        if !(1..=MAX_SECTIONS).contains(&count) {
            return Err(Error::input(format!("a cascade has 1 to {MAX_SECTIONS} sections, not {count}")));
        }
        let analogue = |(at, &row)| {
            Analogue::of(row).map_err(|cause| Error::input(format!("section {at} (counting from 0) {cause}")))
        };
        let analogues = (0..).zip(sections).map(analogue).collect::<Result<Vec<_>>>()?;
        Ok(filter
            .constant("sections", levelled(&analogues))
            .state("integrators", vec![[0.0_f32; 2]; channels * count])
            .stages_for(move |frames| {
                vec![kernel.count([channels]).steps(frames.div_ceil(RUN) * count).in_order()]
            })
            .twin(move |arrays, _| twin(arrays, channels))
            .made_from(Filter::Biquads { sections: sections.into(), channels }))
    }
}

fn twin(arrays: &mut Twin, channels: usize) -> Result<()> {
    let (sections, output) = (arrays.input::<Section>("sections")?, arrays.output::<f32>("output")?);
    let integrators = arrays.output::<[f32; 2]>("integrators")?;
    output.copy_from_slice(arrays.input("input")?);
    for frame in output.chunks_mut(channels) {
        for (sample, states) in frame.iter_mut().zip(integrators.chunks_mut(sections.len())) {
            for (Section { gain, feedback, scale, mix }, [first, second]) in sections.iter().zip(states) {
                let high = (*sample - feedback * *first - *second) * scale;
                let band = *first + gain * high;
                *sample = mix[0] * high + mix[1] * band + mix[2] * (*second + gain * band);
                // A CPU is very slow on the subnormal numbers that silence would decay through.
                let flushed = |value: f32| if value.abs() < 1e-30 { 0.0 } else { value };
                (*first, *second) =
                    (flushed(*first + 2.0 * gain * high), flushed(*second + 2.0 * gain * band));
            }
        }
    }
    Ok(())
}
