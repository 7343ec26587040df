//! Estimates what rounding does to a cascade, and finds an order of its sections in which that is small.
//!
//! Each rounding is taken for white noise in proportion to the value that is rounded. It is followed to the output
//! through the rest of its section and all the later ones, at frequencies that crowd around each pole. The input is
//! white noise, or the worst tone.

use std::ops::{Add, Div, Mul, Sub};

use super::section::Section;

/// Finding an order takes time that grows with the cube of the sections.
const MAX_ORDERED: usize = 64;
/// The peak of noise, in standard deviations.
const CREST: f64 = 4.0;

#[derive(Clone, Copy)]
struct Complex(f64, f64);

impl Complex {
    fn size(self) -> f64 {
        (self.0 * self.0 + self.1 * self.1).sqrt()
    }
}

impl From<f64> for Complex {
    fn from(real: f64) -> Self {
        Self(real, 0.0)
    }
}

macro_rules! operators {
    ($($name:ident $method:ident |$a:ident, $b:ident| $value:expr;)*) => {$(
        impl<T: Into<Complex>> $name<T> for Complex {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let ($a, $b) = (self, other.into());
                $value
            }
        }
    )*};
}

operators! {
    Add add |a, b| Complex(a.0 + b.0, a.1 + b.1);
    Sub sub |a, b| Complex(a.0 - b.0, a.1 - b.1);
    Mul mul |a, b| Complex(a.0 * b.0 - a.1 * b.1, a.0 * b.1 + a.1 * b.0);
    Div div |a, b| a * Complex(b.0, -b.1) * (b.0 * b.0 + b.1 * b.1).recip();
}

/// A frequency as `tan(frequency / 2)`, and the share of the spectrum that it stands for.
struct Probe {
    tangent: f64,
    width: f64,
}

fn probes(sections: &[Section]) -> Vec<Probe> {
    let mut tangents: Vec<_> = (-140..=140).map(|tenth| (f64::from(tenth) / 10.0).exp()).collect();
    for section in sections {
        let offsets =
            [0.05, 0.15, 0.3, 0.5, 1.0, 2.0, 5.0, 15.0, 60.0].map(|widths| widths * section.damping);
        tangents.extend(
            offsets
                .iter()
                .flat_map(|offset| [1.0 + offset, (1.0 + offset).recip()])
                .map(|by| section.gain * by),
        );
    }
    tangents.sort_by(f64::total_cmp);
    let share = |at: usize| tangents[at.min(tangents.len() - 1)].atan() / std::f64::consts::PI;
    let probe =
        |at: usize| Probe { tangent: tangents[at], width: share(at + 1) - share(at.saturating_sub(1)) };
    (0..tangents.len()).map(probe).collect()
}

/// What a section does with a tone of size 1.
struct Response {
    output: Complex,
    /// The sizes of what is rounded at the input, in each integrator and at the output.
    rounded: [f64; 4],
    /// The gains from those four places to the output.
    gains: [f64; 4],
}

fn response([gain, feedback, scale, high, band, low]: [f64; 6], tangent: f64) -> Response {
    let (gain, tangent) = if gain < 0.0 { (-gain, tangent.recip()) } else { (gain, tangent) };
    let integral = Complex(0.0, -gain / tangent);
    let held = integral - gain;
    let divisor = held * feedback + integral * held + scale.recip();
    let output = (integral * band + integral * integral * low + high) / divisor;
    let (first, second, size) = (held.size(), (integral * held).size(), divisor.size());
    let mixed = high.abs() + band.abs() * first + low.abs() * (second + gain * first);
    // An integrator keeps an error, which so comes out divided by z - 1.
    let kept = (1.0 + tangent * tangent).sqrt() / (2.0 * tangent);
    let from_first = integral * low + band - (held + feedback) * output;
    Response {
        output,
        rounded: [1.0 + (feedback * first + second) / size, first / size, second / size, mixed / size],
        gains: [output.size(), from_first.size() * kept, (output - low).size() * kept, 1.0],
    }
}

/// The peak and the root mean square of some gains, one for each probe.
#[derive(Clone, Copy, Default)]
struct Level {
    peak: f64,
    power: f64,
}

impl Level {
    fn add(&mut self, gain: f64, probe: &Probe) {
        (self.peak, self.power) = (self.peak.max(gain), self.power + gain * gain * probe.width);
    }

    fn of_tone_and_noise(self) -> [f64; 2] {
        [self.peak, self.power.sqrt()]
    }
}

/// Products of many gains are kept as sums of these.
fn log_gain(section: &Section, probe: &Probe) -> f64 {
    section.magnitude(probe.tangent).max(1e-30).ln()
}

fn log_gains(sections: &[Section], probes: &[Probe]) -> Vec<f64> {
    probes.iter().map(|probe| sections.iter().map(|section| log_gain(section, probe)).sum()).collect()
}

/// The error of a cascade that is computed in f32, as a share of its output's peak.
pub(super) fn error_in_f32(sections: &[Section]) -> f64 {
    let probes = probes(sections);
    let (whole, mut before) = (log_gains(sections, &probes), vec![0.0_f64; probes.len()]);
    let (mut noise, mut detuned) = ([0.0; 2], vec![0.0; probes.len()]);
    for section in sections {
        let exact = section.coefficients();
        let (mut rounded, mut gains) = ([Level::default(); 4], [Level::default(); 4]);
        for (at, probe) in probes.iter().enumerate() {
            let (own, coming) = (response(exact, probe.tangent), before[at].exp());
            before[at] += log_gain(section, probe);
            let after = (whole[at] - before[at]).exp();
            for place in 0..4 {
                rounded[place].add(coming * own.rounded[place], probe);
                gains[place].add(own.gains[place] * after, probe);
            }
            let stored = response(exact.map(|coefficient| (coefficient as f32).into()), probe.tangent);
            detuned[at] += coming * (stored.output - own.output).size() * after;
        }
        for (rounded, gain) in rounded.into_iter().zip(gains) {
            let levels = rounded.of_tone_and_noise();
            (0..2).for_each(|input| noise[input] += levels[input] * levels[input] * gain.power);
        }
    }
    let (mut output, mut shifted) = (Level::default(), Level::default());
    for (at, probe) in probes.iter().enumerate() {
        output.add(whole[at].exp(), probe);
        shifted.add(detuned[at], probe);
    }
    // The standard deviation of a rounding error, as a share of the value.
    let rounding = f64::from(f32::EPSILON) / 4.0;
    let error = |input: usize| {
        (CREST * rounding * noise[input].sqrt() + shifted.of_tone_and_noise()[input])
            / output.of_tone_and_noise()[input]
    };
    [error(0), error(1)].into_iter().max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or_default()
}

/// Noise that is made after some sections is as large as their peak, and grows by the peak of the rest. So the next
/// section is always the one that makes that product least.
pub(super) fn reordered(sections: &[Section]) -> Vec<Section> {
    if sections.len() > MAX_ORDERED {
        return sections.into();
    }
    let probes = probes(sections);
    let (whole, mut before) = (log_gains(sections, &probes), vec![0.0; probes.len()]);
    let mut left: Vec<_> =
        sections.iter().map(|&section| (section, log_gains(&[section], &probes))).collect();
    let mut ordered = Vec::new();
    loop {
        let cost = |own: &[f64]| {
            let peak = |gain: &dyn Fn(usize) -> f64| (0..own.len()).map(gain).fold(f64::MIN, f64::max);
            peak(&|at| before[at] + own[at]) + peak(&|at| whole[at] - before[at] - own[at])
        };
        let costs = left.iter().map(|(_, own)| cost(own)).enumerate();
        let Some((best, _)) = costs.min_by(|a, b| a.1.total_cmp(&b.1)) else { return ordered };
        let (section, own) = left.remove(best);
        before.iter_mut().zip(own).for_each(|(sum, own)| *sum += own);
        ordered.push(section);
    }
}
