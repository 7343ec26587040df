//! FIR convolution. `fir.wgsl` has the method and the layout of the state, which the CPU version shares.

use std::ops::Range;
use std::sync::LazyLock;

use super::fft::{self, SIZE, Spectrum, TWIDDLES};
use crate::ops::chain::Filter;
use crate::util::{pieces, zeroed};
use crate::{Error, Kernel, Procedure, Result, Stage, Twin};

/// Over 10 s at 192 kHz.
pub(super) const MAX_TAPS: usize = 1 << 21;
/// A call is done in parts of this many frames, as the spectra of one are all kept at once.
const PART: usize = 32 * SIZE;
/// Up to this many frames, a second dispatch would cost more than it gains.
const SHORT: usize = SIZE;
/// The spectra of a group of channels fit one binding on any device. A saved state has an array for each group.
pub(super) const GROUP_BYTES: usize = 128 << 20;

static KERNEL: LazyLock<Result<Kernel>> = LazyLock::new(|| {
    Kernel::built_in(
        "fir.wgsl",
        concat!(
            include_str!("../../../shaders/dsp/fir.wgsl"),
            include_str!("../../../shaders/dsp/convolution.wgsl")
        ),
    )
});

#[derive(Clone, Copy)]
struct Shape {
    channels: usize,
    partitions: usize,
    /// In spectra.
    response_stride: usize,
    slots: usize,
}

/// Some channels, and the names of their arrays.
struct Group {
    channels: Range<usize>,
    spectra: String,
    response: String,
}

impl Shape {
    fn groups(self) -> impl Iterator<Item = Group> {
        let name =
            |array: &str, first| if first == 0 { array.into() } else { format!("{array} from {first}") };
        pieces(0..self.channels, GROUP_BYTES / (self.slots * size_of::<Spectrum>())).map(move |channels| {
            Group {
                spectra: name("spectra", channels.start),
                response: name("response", if self.response_stride == 0 { 0 } else { channels.start }),
                channels,
            }
        })
    }
}

impl Group {
    fn stages(&self, kernel: &Kernel, frames: usize) -> Vec<Stage> {
        let stage = |partitions, part: Range<usize>| {
            let stage = kernel.workgroups([partitions, self.channels.len()]).in_order();
            let stage = stage.set("part", [part.start, part.len(), self.channels.start]);
            match self.channels.start {
                0 => stage,
                _ => stage.bind("spectra", &self.spectra).bind("response", &self.response),
            }
        };
        if frames <= SHORT {
            return vec![stage(1, 0..frames).entry("both")];
        }
        let both = |part: Range<usize>| {
            let stage = stage(part.len().div_ceil(SIZE) + 1, part);
            [stage.clone().entry("analyse"), stage.entry("synthesise")]
        };
        pieces(0..frames, PART).flat_map(both).collect()
    }
}

impl Procedure {
    /// An FIR filter, which convolves each of `channels` channels with an impulse response and adds no
    /// latency. Its id is `fir`.
    ///
    /// The response has up to 2^21 frames. `response_channels` is 1 if all channels share it, or `channels`
    /// if each has its own. The input is called `input` and the output `output`. Channels are interleaved in
    /// both, and in the response.
    ///
    /// This filter suits the short calls of a live stream. [`fir_in_blocks`](Self::fir_in_blocks) is faster
    /// for long calls.
    ///
    /// ```
    /// use gpuslice::{Engine, Procedure};
    ///
    /// let mut echo = Engine::new()?.instantiate(&Procedure::fir(&[1.0, 0.0, 0.5], 1, 1)?)?;
    /// echo.call().input("input", &[4.0_f32, 0.0]).run()?;
    /// let tail: Vec<f32> = echo.call().input("input", &[0.0_f32]).run()?.take("output")?;
    /// assert!((tail[0] - 2.0).abs() < 1e-5);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn fir(response: &[f32], response_channels: usize, channels: usize) -> Result<Self> {
        let (filter, kernel) = (super::filter("fir", channels)?, KERNEL.clone()?);
        let taps = check(response, response_channels, channels)?;
        let partitions = taps.div_ceil(SIZE);
        let response_stride = if response_channels == 1 { 0 } else { partitions };
        let shape = Shape {
            channels,
            partitions,
            response_stride,
            slots: (partitions + PART / SIZE).next_power_of_two(),
        };
        let spectrum = |at: usize| {
            let tap = |frame: usize| {
                response.get((at % partitions * SIZE + frame) * response_channels + at / partitions)
            };
            fft::analyse(|frame| {
                tap(frame).filter(|_| frame < SIZE).map_or(0.0, |&tap| f64::from(tap) / (2 * SIZE) as f64)
            })
        };
        let mut filter = filter.state("recent", zeroed::<f32>(channels * 2 * SIZE)?);
        for group in shape.groups() {
            let Range { start, end } = group.channels;
            filter = filter.state(&group.spectra, zeroed::<[f32; 2]>((end - start) * shape.slots * SIZE)?);
            if start < response_channels {
                let own = start * partitions..end.min(response_channels) * partitions;
                filter = filter.constant(&group.response, own.flat_map(spectrum).collect());
            }
            let kernel = kernel.clone();
            filter = filter.stages_for(move |frames| group.stages(&kernel, frames));
        }
        Ok(filter
            .constant("twiddles", TWIDDLES.map(|twiddle| twiddle.map(|part| part as f32)).into())
            .set("shape", [channels, partitions, response_stride * SIZE / 2, shape.slots])
            .twin(move |arrays, start| twin(shape, arrays, start))
            .made_from(Filter::Fir { response: response.into(), response_channels, channels, block: None }))
    }
}

/// At least the bytes of such a filter's state and constants, for one who must know before it is made.
#[cfg(feature = "server")]
pub(super) fn most_bytes(taps: usize, channels: usize) -> u64 {
    let slots = (taps.min(MAX_TAPS).div_ceil(SIZE) + PART / SIZE).next_power_of_two();
    (((2 * slots + 1) * SIZE * size_of::<[f32; 2]>()) as u64).saturating_mul(channels as u64 + 1)
}

/// Returns the response's frames.
pub(super) fn check(response: &[f32], response_channels: usize, channels: usize) -> Result<usize> {
    let taps = response.len() / response_channels.max(1);
    let cause = match response.iter().position(|tap| !tap.is_finite()) {
        _ if response_channels != 1 && response_channels != channels => {
            format!(
                "the response has {response_channels} channels and the signal {channels}: it needs as many, or one"
            )
        }
        _ if taps * response_channels != response.len() => {
            format!("the response's {} samples are not whole frames of {response_channels}", response.len())
        }
        _ if !(1..=MAX_TAPS).contains(&taps) => format!("a response has 1 to {MAX_TAPS} frames, not {taps}"),
        Some(at) => format!("frame {} of the response is {}", at / response_channels, response[at]),
        None => return Ok(taps),
    };
    Err(Error::input(cause))
}

fn twin(shape: Shape, arrays: &mut Twin, start: u64) -> Result<()> {
    let Shape { channels, partitions, response_stride, slots } = shape;
    let (input, output) = (arrays.input::<f32>("input")?, arrays.output::<f32>("output")?);
    let mut own_arrays = Vec::with_capacity(channels);
    for group in shape.groups() {
        let responses = arrays.input::<[f32; 2]>(&group.response)?.as_chunks::<SIZE>().0;
        let spectra = arrays.output::<[f32; 2]>(&group.spectra)?.as_chunks_mut::<SIZE>().0.chunks_mut(slots);
        own_arrays.extend(spectra.zip((0..).map(|at| &responses[at * response_stride..][..partitions])));
    }
    let all_recent = arrays.output::<f32>("recent")?.chunks_mut(2 * SIZE);
    // As on the device, where it wraps sooner.
    let (start, frames) = (start as usize % (slots * SIZE), input.len() / channels);
    for (channel, ((spectra, response), recent)) in own_arrays.into_iter().zip(all_recent).enumerate() {
        for (number, own) in crate::util::runs(start, frames, SIZE) {
            let places = own.clone().map(|at| (at, (number * SIZE + at - start) * channels + channel));
            places.clone().for_each(|(at, place)| recent[number % 2 * SIZE + at] = input[place]);
            let sample = |at: usize| {
                if at < SIZE + own.end { recent[((number + 1) * SIZE + at) % (2 * SIZE)].into() } else { 0.0 }
            };
            spectra[number % slots] = fft::analyse(sample);
            let mut sum: Spectrum = [[0.0; 2]; SIZE];
            for (age, weights) in response.iter().enumerate().rev() {
                let (signal, first) = (&spectra[(number + slots - age) % slots], sum[0]);
                for (sum, (a, b)) in sum.iter_mut().zip(signal.iter().zip(weights)) {
                    *sum = [sum[0] + (a[0] * b[0] - a[1] * b[1]), sum[1] + (a[0] * b[1] + a[1] * b[0])];
                }
                sum[0] = [0, 1].map(|part| first[part] + signal[0][part] * weights[0][part]);
            }
            let samples = fft::synthesise(&sum);
            places.for_each(|(at, place)| output[place] = samples[at]);
        }
    }
    Ok(())
}
