//! A cascade of biquads: the order and the precision that it needs, and its CPU version.

mod accuracy;
mod section;

use std::ops::{Add, Mul, Sub};
use std::sync::LazyLock;

use accuracy::{error_in_f32, reordered};
use section::{Section, levelled};

use crate::ops::chain::Filter;
use crate::{Error, Kernel, Procedure, Result, Twin};

const MAX_SECTIONS: usize = 1024;
/// As in the shaders.
const RUN: usize = 512;
const EXTENDED_RUN: usize = 128;
/// Keeps a dispatch of the longest cascade within the loops that old lavapipe allows.
const MAX_EXTENDED_STEPS: usize = 1 << 15;

/// The largest estimated error that is accepted: -100 dB, which leaves a margin to the promised -90.
const MAX_ERROR: f64 = 1e-5;
/// How much smaller the error is with pairs of f32s, which hold at least 44 bits.
const EXTENDED_GAIN: f64 = (1 << 20) as f64;
/// With a larger error, f32 gives only noise.
const ONLY_NOISE: f64 = 10.0;

static SINGLE: LazyLock<Result<Kernel>> =
    LazyLock::new(|| Kernel::built_in("biquads.wgsl", include_str!("../../../../shaders/dsp/biquads.wgsl")));
static EXTENDED: LazyLock<Result<Kernel>> = LazyLock::new(|| {
    Kernel::built_in("extended.wgsl", include_str!("../../../../shaders/dsp/extended.wgsl"))
});

/// How a cascade is computed.
struct Cascade {
    sections: Vec<Section>,
    is_reordered: bool,
    is_extended: bool,
}

impl Cascade {
    /// A saved state holds the integrators of one order. So the caller's order and the plain form are kept, unless f32
    /// gives only noise in them: no state that was saved so is then worth anything.
    fn of(given: &[Section]) -> Result<Self> {
        let mut sections = levelled(given);
        let mut error = error_in_f32(&sections);
        let is_reordered = error > ONLY_NOISE || error.is_nan();
        if is_reordered {
            sections = levelled(&reordered(given));
            error = error_in_f32(&sections);
        }
        let is_extended = error > MAX_ERROR;
        if is_reordered && is_extended {
            sections.iter_mut().for_each(|section| section.is_mirrored = section.gain > 1.0);
            error = error_in_f32(&sections);
        }
        let fits = sections.iter().flat_map(Section::coefficients).all(|value| (value as f32).is_finite());
        if error / EXTENDED_GAIN <= MAX_ERROR && fits {
            return Ok(Self { sections, is_reordered, is_extended });
        }
        let cause = match fits && error.is_finite() {
            true => {
                format!("rounding is expected to reach {:.0} dB", 20.0 * (error / EXTENDED_GAIN).log10())
            }
            false => "its gain is beyond the range of f32".into(),
        };
        Err(Error::input(format!("the cascade cannot be computed to -90 dB: {cause}"))
            .with_hint("use fewer sections, or poles that are further from the unit circle"))
    }
}

impl Procedure {
    /// A cascade of up to 1,024 stable biquad sections, which filters each of `channels` channels. Its id is
    /// `biquads`.
    ///
    /// A section is `b0 b1 b2 a0 a1 a2`, as in SciPy. The input is called `input` and the output `output`,
    /// and channels are interleaved in both. A cascade is refused if its rounding error is expected to exceed
    /// -90 dB.
    ///
    /// ```
    /// use gpuslice::{Engine, Procedure};
    ///
    /// // y[n] = x[n] + 0.5 y[n - 1]
    /// let decay = Procedure::biquads(&[[1.0, 0.0, 0.0, 1.0, -0.5, 0.0]], 1)?;
    /// let mut filter = Engine::new()?.instantiate(&decay)?;
    /// let y: Vec<f32> = filter.call().input("input", &[8.0_f32, 0.0, 0.0]).run()?.take("output")?;
    /// assert!((y[2] - 2.0).abs() < 1e-4);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn biquads(sections: &[[f64; 6]], channels: usize) -> Result<Self> {
        let (filter, count) = (super::filter("biquads", channels)?, sections.len());
        if !(1..=MAX_SECTIONS).contains(&count) {
            return Err(Error::input(format!("a cascade has 1 to {MAX_SECTIONS} sections, not {count}")));
        }
        let section = |(at, &row)| {
            Section::of(row).map_err(|cause| Error::input(format!("section {at} (counting from 0) {cause}")))
        };
        let cascade = Cascade::of(&(0..).zip(sections).map(section).collect::<Result<Vec<_>>>()?)?;
        let (coefficients, zeros) =
            (cascade.sections.iter().map(Section::coefficients), vec![[0.0_f32; 2]; channels * count]);
        let filter = filter.state(INTEGRATORS[usize::from(cascade.is_reordered)], zeros.clone());
        let integrators = INTEGRATORS[usize::from(cascade.is_reordered)];
        let stage =
            move |kernel: &Kernel| kernel.count([channels]).bind("integrators", integrators).in_order();
        let filter = if cascade.is_extended {
            let (kernel, run) = (EXTENDED.clone()?, EXTENDED_RUN.div_ceil(count));
            let most_steps = MAX_EXTENDED_STEPS / (run * (count + 1));
            filter
                .state(REMAINDERS, zeros)
                .constant("sections", coefficients.map(|section| section.map(split)).collect())
                .set("zero", 0)
                .stages_for(move |frames| {
                    vec![stage(&kernel).steps(frames.div_ceil(run)).max_steps(most_steps)]
                })
                .twin(move |arrays, _| extended_on_cpu(arrays, integrators, channels))
        } else {
            let kernel = SINGLE.clone()?;
            filter
                .constant("sections", coefficients.map(|section| section.map(|value| value as f32)).collect())
                .stages_for(move |frames| vec![stage(&kernel).steps(frames.div_ceil(RUN) * count)])
                .twin(move |arrays, _| single_on_cpu(arrays, integrators, channels))
        };
        Ok(filter.made_from(Filter::Biquads { sections: sections.into(), channels }))
    }
}

/// The state's first array, in the caller's order of the sections and in ours.
const INTEGRATORS: [&str; 2] = ["integrators", "reordered integrators"];
/// What each integrator holds beyond an f32, in a cascade that needs it.
const REMAINDERS: &str = "remainders";

/// The bytes of an array that a state lacks because it was saved from a cascade in f32 and in the caller's order, as
/// every state of the first release was. Both kinds start from zeros: the one had no remainders, and the other noise.
pub(in crate::ops) fn added_array(name: &str, saved: impl Fn(&str) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let old = saved(INTEGRATORS[0])?;
    [INTEGRATORS[1], REMAINDERS].contains(&name).then(|| vec![0; old.len()])
}

/// A value as the sum of two f32s.
fn split(value: f64) -> [f32; 2] {
    [value as f32, (value - f64::from(value as f32)) as f32]
}

fn joined([first, second]: [f32; 2]) -> f64 {
    f64::from(first) + f64::from(second)
}

/// Takes interleaved samples through every section, as the shaders do.
fn run<T>(
    samples: &mut [f32],
    sections: &[[T; 6]],
    states: &mut [[T; 2]],
    channels: usize,
    round: fn(T) -> f32,
) where
    T: Copy + From<f32> + Add<Output = T> + Sub<Output = T> + Mul<Output = T>,
{
    // A CPU is very slow on the subnormal numbers that silence would decay through.
    let flushed = |value: T| if round(value).abs() < 1e-30 { T::from(0.0) } else { value };
    for frame in samples.chunks_mut(channels) {
        for (sample, states) in frame.iter_mut().zip(states.chunks_mut(sections.len())) {
            let mut value = T::from(*sample);
            for (&[gain, feedback, scale, of_high, of_band, of_low], [first, second]) in
                sections.iter().zip(states)
            {
                let sign = T::from(round(gain).signum());
                let gain = sign * gain;
                let high = (value - feedback * *first - *second) * scale;
                let band = *first + gain * high;
                value = of_high * high + of_band * band + of_low * (*second + gain * band);
                (*first, *second) = (
                    sign * flushed(*first + (gain + gain) * high),
                    sign * flushed(*second + (gain + gain) * band),
                );
            }
            *sample = round(value);
        }
    }
}

fn single_on_cpu(arrays: &mut Twin, integrators: &str, channels: usize) -> Result<()> {
    let output = arrays.output::<f32>("output")?;
    output.copy_from_slice(arrays.input("input")?);
    run::<f32>(output, arrays.input("sections")?, arrays.output(integrators)?, channels, |value| value);
    Ok(())
}

fn extended_on_cpu(arrays: &mut Twin, integrators: &str, channels: usize) -> Result<()> {
    let sections: Vec<_> =
        arrays.input::<[[f32; 2]; 6]>("sections")?.iter().map(|own| own.map(joined)).collect();
    let (output, firsts) = (arrays.output::<f32>("output")?, arrays.output::<[f32; 2]>(integrators)?);
    let remainders = arrays.output::<[f32; 2]>(REMAINDERS)?;
    let mut states: Vec<_> = firsts
        .iter()
        .zip(&*remainders)
        .map(|(first, rest)| [0, 1].map(|at| joined([first[at], rest[at]])))
        .collect();
    output.copy_from_slice(arrays.input("input")?);
    run(output, &sections, &mut states, channels, |value| value as f32);
    for (state, (first, rest)) in states.into_iter().zip(firsts.iter_mut().zip(remainders)) {
        [[first[0], rest[0]], [first[1], rest[1]]] = state.map(split);
    }
    Ok(())
}
