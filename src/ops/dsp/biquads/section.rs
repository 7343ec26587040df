//! One biquad in the state-variable form, in f64, and the spreading of a cascade's gain.

use std::f64::consts::FRAC_PI_2;

/// The frequencies at which the cascade's gain is looked at, besides those of its poles.
const PROBES: usize = 64;

/// The analogue filter `(high s^2 + band s + low) / (s^2 + damping s + 1)`, whose `s` is `i tan(frequency / 2) / gain`.
#[derive(Clone, Copy)]
pub(super) struct Section {
    pub gain: f64,
    pub damping: f64,
    /// `high`, `band` and `low`.
    pub mix: [f64; 3],
    /// Whether it is computed as its mirror image about a quarter of the sample rate, with integrators that change sign at
    /// each frame. That is as accurate near Nyquist as the plain form is near 0 Hz.
    pub is_mirrored: bool,
}

impl Section {
    pub fn of(row: [f64; 6]) -> Result<Self, &'static str> {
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
        Ok(Self {
            gain: (at_zero / at_top).sqrt(),
            damping: 2.0 * (1.0 - a2) / middle,
            mix,
            is_mirrored: false,
        })
    }

    /// Its gain at the frequency with this `tan(frequency / 2)`.
    pub fn magnitude(&self, tangent: f64) -> f64 {
        let (w, [high, band, low]) = (tangent / self.gain, self.mix);
        (low - high * w * w).hypot(band * w) / (1.0 - w * w).hypot(self.damping * w)
    }

    /// The fields of the shader's `Section`, in order. A mirrored section's gain is negative.
    pub fn coefficients(&self) -> [f64; 6] {
        let Self { gain, damping, mix: [high, band, low], is_mirrored } = *self;
        let (sign, gain, high, low) =
            if is_mirrored { (-1.0, gain.recip(), low, high) } else { (1.0, gain, high, low) };
        [sign * gain, damping + gain, (1.0 + gain * (damping + gain)).recip(), high, band, low]
    }
}

/// SciPy puts all the gain in the first section, where f32 may not hold it. Here the cascade so far has a peak
/// of about 1 after each section, and the last makes up the rest. Saved states depend on these scales.
pub(super) fn levelled(sections: &[Section]) -> Vec<Section> {
    let spread = (0..PROBES).map(|at| (FRAC_PI_2 * at as f64 / PROBES as f64).tan());
    let mut probes: Vec<_> =
        spread.chain(sections.iter().map(|section| section.gain)).map(|tangent| (tangent, 1.0)).collect();
    let (mut scaled, mut owed) = (Vec::new(), 1.0);
    for (at, section) in sections.iter().enumerate() {
        probes.iter_mut().for_each(|(tangent, magnitude)| *magnitude *= section.magnitude(*tangent));
        let peak = probes.iter().fold(0.0, |peak, (_, magnitude)| magnitude.max(peak));
        let factor = if at + 1 == sections.len() {
            owed
        } else if peak > 0.0 {
            peak.recip()
        } else {
            1.0
        };
        probes.iter_mut().for_each(|(_, magnitude)| *magnitude *= factor);
        owed /= factor;
        scaled.push(Section { mix: section.mix.map(|share| share * factor), ..*section });
    }
    scaled
}
