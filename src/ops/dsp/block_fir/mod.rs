//! FIR convolution of long blocks. `block_fir.wgsl` has the method and the layout of the state.

mod cpu;
mod shape;
mod transform;

use std::ops::Range;
use std::sync::LazyLock;

use shape::{Group, LEAST_SIZE, Shape};
use transform::Transform;

use super::fir::check;
use crate::ops::chain::Filter;
use crate::util::{pieces, zeroed};
use crate::{Kernel, Procedure, Result, Stage};

/// For the kernels that take one point an invocation.
const POINTS_A_WORKGROUP: usize = 256;

static KERNEL: LazyLock<Result<Kernel>> = LazyLock::new(|| {
    Kernel::built_in(
        "block_fir.wgsl",
        concat!(
            include_str!("../../../../shaders/dsp/block_fir.wgsl"),
            include_str!("../../../../shaders/dsp/convolution.wgsl")
        ),
    )
});

impl Procedure {
    /// Like [`fir`](Self::fir), for calls of about `block` frames, such as the blocks of a file. It is much
    /// faster with a long impulse response.
    ///
    /// Calls may still have any length, and the filter adds no latency, but a short call can cost as much as
    /// a whole block. `block` is best a power of two. If it is at least half the length of the response, the
    /// cost of a frame hardly depends on that length.
    ///
    /// The procedure's id is `fir_in_blocks`. For a `block` under 1,024, this returns `fir` itself.
    ///
    /// ```
    /// use gpuslice::{Engine, Procedure};
    ///
    /// let mut response = vec![0.0; 48_000];
    /// response[47_999] = 0.5;
    /// let mut echo = Engine::new()?.instantiate(&Procedure::fir_in_blocks(&response, 1, 1, 1 << 16)?)?;
    /// let heard: Vec<f32> = echo.call().input("input", &vec![4.0_f32; 1 << 16]).run()?.take("output")?;
    /// assert!(heard[47_998].abs() < 1e-4 && (heard[47_999] - 2.0).abs() < 1e-4);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn fir_in_blocks(
        response: &[f32],
        response_channels: usize,
        channels: usize,
        block: usize,
    ) -> Result<Self> {
        let (filter, kernel) = (super::filter("fir_in_blocks", channels)?, KERNEL.clone()?);
        let taps = check(response, response_channels, channels)?;
        let Some(shape) = Shape::new(taps, response_channels, channels, block) else {
            return Self::fir(response, response_channels, channels);
        };
        let Shape { size, partitions, response_stride, slots, .. } = shape;
        let (transform, touched) = (Transform::new(size), shape.touched_by(shape.part));
        let mut filter = filter.state("sums", zeroed::<[f32; 2]>(shape.group_len() * touched * size)?);
        for group in shape.groups() {
            let Range { start, end } = group.channels;
            filter = filter
                .state(&group.recent, zeroed::<f32>((end - start) * 2 * size)?)
                .state(&group.spectra, zeroed::<[f32; 2]>((end - start) * slots * size)?);
            if start < response_channels {
                let own = start..end.min(response_channels);
                filter = filter
                    .constant(&group.response, spectra(shape, &transform, response, response_channels, own)?);
            }
            let kernel = kernel.clone();
            filter = filter.stages_for(move |frames| {
                pieces(0..frames, shape.part).flat_map(|part| stages(&kernel, shape, &group, part)).collect()
            });
        }
        Ok(filter
            .constant("roots", transform.roots.iter().map(|root| root.map(|part| part as f32)).collect())
            .set("shape", [channels, size, partitions, response_stride, slots, touched])
            .twin(move |arrays, start| cpu::convolve(shape, &transform, arrays, start))
            .made_from(Filter::Fir {
                response: response.into(),
                response_channels,
                channels,
                block: Some(block),
            }))
    }
}

/// At least the bytes of such a filter's state and constants, or with no `block` those of [`Procedure::fir`]'s, for one who
/// must know before it is made.
#[cfg(feature = "server")]
pub(crate) fn most_fir_bytes(taps: usize, channels: usize, block: Option<usize>) -> u64 {
    let shape = block.and_then(|block| Shape::new(taps.min(super::fir::MAX_TAPS), 1, channels, block));
    let Some(shape) = shape else { return super::fir::most_bytes(taps, channels) };
    let spectra = shape.slots + shape.partitions + shape.touched_by(shape.part) + 1;
    ((spectra * shape.size * size_of::<[f32; 2]>()) as u64).saturating_mul(channels as u64 + 1)
}

/// The spectra of the partitions of some of a response's channels.
fn spectra(
    Shape { size, partitions, .. }: Shape,
    transform: &Transform,
    response: &[f32],
    response_channels: usize,
    own: Range<usize>,
) -> Result<Vec<[f32; 2]>> {
    let (mut spectra, mut points) =
        (zeroed::<[f32; 2]>(own.len() * partitions * size)?, zeroed::<[f64; 2]>(size)?);
    for (at, spectrum) in spectra.chunks_mut(size).enumerate() {
        let (channel, first) = (own.start + at / partitions, at % partitions * size);
        for (frame, point) in (first..).zip(&mut points) {
            let tap = response.get(frame * response_channels + channel);
            *point = [tap.map_or(0.0, |&tap| f64::from(tap) / size as f64), 0.0];
        }
        transform.forward(&mut points);
        spectrum.iter_mut().zip(&points).for_each(|(kept, point)| *kept = point.map(|part| part as f32));
    }
    Ok(spectra)
}

fn stages(kernel: &Kernel, shape: Shape, group: &Group, part: Range<usize>) -> Vec<Stage> {
    let stage = |entry, points: usize, [level, levels]: [usize; 2]| {
        let grid = [shape.size / points, shape.touched_by(part.len()), group.channels.len()];
        let fields = [part.start, part.len(), group.channels.start, level, levels];
        let stage = kernel.workgroups(grid).entry(entry).set("part", fields);
        stage.bind("recent", &group.recent).bind("spectra", &group.spectra).bind("response", &group.response)
    };
    let by_point = |entry| stage(entry, POINTS_A_WORKGROUP, [0; 2]);
    // A pass does two levels of the tree. If their number is odd, the first does one.
    let depth = shape.size.ilog(4) as usize;
    let pairs = (depth % 2..depth).step_by(2).map(|level| [level, 2]);
    let passes = (depth % 2 == 1).then_some([0, 1]).into_iter().chain(pairs);
    let mut stages = vec![by_point("load_windows")];
    stages.extend(passes.clone().map(|pass| stage("split_nodes", LEAST_SIZE, pass)));
    stages.push(by_point("sum_products"));
    stages.extend(passes.rev().map(|pass| stage("join_nodes", LEAST_SIZE, pass)));
    stages.push(by_point("store_samples"));
    stages
}
