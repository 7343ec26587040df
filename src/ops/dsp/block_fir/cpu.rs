//! The CPU version, which has the same state as the kernels.

use super::shape::Shape;
use super::transform::{Transform, times};
use crate::util::{runs, zeroed};
use crate::{Result, Twin};

pub(super) fn convolve(shape: Shape, transform: &Transform, arrays: &mut Twin, start: u64) -> Result<()> {
    let Shape { channels, size, partitions, response_stride, slots, .. } = shape;
    let (input, output) = (arrays.input::<f32>("input")?, arrays.output::<f32>("output")?);
    let mut own_arrays = Vec::with_capacity(channels);
    for group in shape.groups() {
        let responses = arrays.input::<[f32; 2]>(&group.response)?;
        let responses = (0..).map(|at| &responses[at * response_stride..][..partitions * size]);
        let recent = arrays.output::<f32>(&group.recent)?.chunks_mut(2 * size);
        let spectra = arrays.output::<[f32; 2]>(&group.spectra)?.chunks_mut(slots * size);
        own_arrays.extend(recent.zip(spectra).zip(responses));
    }
    // Both rings repeat after this many frames, as `slots` is even.
    let (start, frames) = ((start % (slots * size) as u64) as usize, input.len() / channels);
    let mut points = zeroed::<[f64; 2]>(size)?;
    for (channel, ((recent, spectra), response)) in own_arrays.into_iter().enumerate() {
        for (number, own) in runs(start, frames, size) {
            let places = own.clone().map(|at| (at, (number * size + at - start) * channels + channel));
            let [current, previous] = [number, number + 1].map(|number| number % 2 * size);
            places.clone().for_each(|(at, place)| recent[current + at] = input[place]);
            for (at, point) in points.iter_mut().enumerate() {
                *point = [recent[previous + at], if at < own.end { recent[current + at] } else { 0.0 }]
                    .map(f64::from);
            }
            transform.forward(&mut points);
            for (kept, point) in spectra[number % slots * size..].iter_mut().zip(&mut points) {
                *kept = std::mem::take(point).map(|part| part as f32);
            }
            for (age, weights) in response.chunks(size).enumerate() {
                let signal = &spectra[(number + slots - age) % slots * size..];
                for (sum, (a, b)) in points.iter_mut().zip(signal.iter().zip(weights)) {
                    let product = times([a[0].into(), a[1].into()], [b[0].into(), b[1].into()]);
                    *sum = [sum[0] + product[0], sum[1] + product[1]];
                }
            }
            transform.backward(&mut points);
            places.for_each(|(at, place)| output[place] = points[at][1] as f32);
        }
    }
    Ok(())
}
