//! The primitives on the CPU. They make the same passes as a GPU, so that either can go on from the other. Floats are summed in f64.

use std::ops::Range;

use super::partition::{Partition, Run};
use super::passes::{Level, PARTIAL, Pass, TILE, Work};
use super::problem::{Function, Problem, Spec};
use super::scalar::Kind;
use crate::cpu::Cores;
use crate::util::{cores, pieces};
use crate::{Data, Result};

/// The keys that a thread sorts at once, and the elements that it reads in a turn of any other pass.
pub(super) const BUCKET: usize = 1 << 16;
const SHARE: usize = 1 << 20;

/// The number of an output, a place in it, and the words from there on.
type Computed = (usize, usize, Vec<u32>);

/// A `Total` of `sums.wgsl`.
#[derive(Clone, Copy)]
enum Total {
    Float(f64),
    Integer(u32),
}

impl Total {
    fn of(kind: Kind, words: &[u32]) -> Self {
        let zero = if kind == Kind::F32 { Self::Float(0.0) } else { Self::Integer(0) };
        words.iter().fold(zero, |total, &word| total.plus(word))
    }

    #[inline]
    fn plus(self, bits: u32) -> Self {
        match self {
            Self::Float(sum) => Self::Float(sum + f64::from(f32::from_bits(bits))),
            Self::Integer(sum) => Self::Integer(sum.wrapping_add(bits)),
        }
    }

    #[inline]
    fn plus_product(self, x: u32, y: u32) -> Self {
        match self {
            Self::Float(sum) => {
                Self::Float(sum + f64::from(f32::from_bits(x)) * f64::from(f32::from_bits(y)))
            }
            Self::Integer(_) => self.plus(x.wrapping_mul(y)),
        }
    }

    /// The value, and what rounding has taken off it.
    #[inline]
    fn words(self) -> [u32; PARTIAL] {
        match self {
            Self::Float(sum) => {
                let rest = (sum - f64::from(sum as f32)) as f32;
                [sum as f32, if rest.is_finite() { rest } else { 0.0 }].map(f32::to_bits)
            }
            Self::Integer(sum) => [sum, 0],
        }
    }
}

/// A turn's worth of a pass, from the first of its unfinished `words` on.
pub(super) fn pass(
    problem: &Problem,
    pass: Pass,
    previous: &[u32],
    words: Range<usize>,
    threads: &Cores,
) -> Vec<Computed> {
    let (spec, x) = (problem.spec.summed(), problem.x.on_host());
    let y = problem.y.as_ref().map_or(&[][..], Data::on_host);
    let shares = |range: Range<usize>, each: usize| pieces(range, SHARE / each).take(cores()).collect();
    match pass.work {
        _ if words.is_empty() => Vec::new(),
        Work::Clear => vec![(pass.output, words.start, vec![0; words.len()])],
        Work::Reduce(level) => {
            let (each, arrays) =
                (level.element_words()[1], if level.reads_partials { [previous; 2] } else { [x, y] });
            threads.map(
                shares(words.start / each..words.end.div_ceil(each), level.segment()),
                |elements: Range<usize>| {
                    let start = elements.start * each;
                    let skipped = usize::from(level.is_last && spec.function.gives_indices());
                    let words = elements
                        .flat_map(|at| reduce(spec, level, arrays, at).into_iter().skip(skipped).take(each));
                    (pass.output, start, words.collect())
                },
            )
        }
        Work::Carry => {
            let mut running = Total::of(spec.kind, &[]);
            let add = |total: &[u32]| {
                running = running.plus(total[0]).plus(total[1]);
                running.words()
            };
            vec![(pass.output, 0, previous.chunks(PARTIAL).flat_map(add).collect())]
        }
        Work::Tiles => {
            let carries = previous.as_chunks::<PARTIAL>().0;
            let first = match spec.function {
                Function::Scan => words.start / TILE,
                _ => carries.partition_point(|[count, _]| *count as usize <= words.start),
            };
            threads.map(shares(first..spec.len.div_ceil(TILE), TILE), |tiles: Range<usize>| {
                let before = tiles.start.checked_sub(1).map_or([0; PARTIAL], |last| carries[last]);
                let own = tiles.start * TILE..spec.len.min(tiles.end * TILE);
                if spec.function == Function::Compact {
                    return (0, before[0] as usize, own.filter(|&at| y[at] != 0).map(|at| x[at]).collect());
                }
                let mut running = Total::of(spec.kind, &before);
                let add = |&bits: &u32| {
                    let after = running.plus(bits);
                    let before = std::mem::replace(&mut running, after);
                    if spec.is_exclusive { before } else { after }.words()[0]
                };
                (0, own.start, x[own].iter().map(add).collect())
            })
        }
    }
}

/// The partial result for one element of a level's output.
fn reduce(spec: Spec, level: Level, [x, y]: [&[u32]; 2], element: usize) -> [u32; PARTIAL] {
    let place = [element / level.output_shape()[1], element % level.output_shape()[1]];
    let [rows, columns] = level.inputs_of(place.map(|at| at..at + 1));
    let (first, stride) =
        (rows.start * level.columns + columns.start, if level.is_across { level.columns } else { 1 });
    let indices = if level.is_across { rows } else { columns };
    let places = (first..).step_by(stride).take(indices.len());
    let (zero, order) = (Total::of(spec.kind, &[]), spec.order());
    match spec.function {
        function if function.is_extreme() => {
            let entry = |(at, index): (usize, usize)| match level.reads_partials {
                true => [x[PARTIAL * at], x[PARTIAL * at + 1]],
                false => [x[at], index.min(u32::MAX as usize - 1) as u32],
            };
            places.zip(indices).map(entry).min_by_key(|[bits, _]| order.key(*bits)).unwrap_or_default()
        }
        _ if level.reads_partials => {
            places.fold(zero, |sum, at| sum.plus(x[PARTIAL * at]).plus(x[PARTIAL * at + 1])).words()
        }
        Function::Dot => places.fold(zero, |sum, at| sum.plus_product(x[at], y[at])).words(),
        Function::Compact => places.fold(zero, |sum, at| sum.plus(y[at].min(1))).words(),
        _ => places.fold(zero, |sum, at| sum.plus(x[at])).words(),
    }
}

/// Takes a turn at making buckets, and sorts one on each thread.
pub(super) fn sort(
    spec: Spec,
    partition: &mut Partition,
    is_wanted: impl Fn(Range<usize>) -> bool + Copy,
    threads: &Cores,
) -> Result<Vec<Computed>> {
    partition.advance(BUCKET, is_wanted)?;
    let buckets = std::iter::from_fn(|| partition.next_bucket(BUCKET, is_wanted)).take(cores()).collect();
    let sorted = threads.map(buckets, |bucket: Run| {
        let (keys, values, order) =
            (bucket.keys.on_host(), bucket.values.as_ref().map(Data::on_host), spec.order());
        let mut entries: Vec<_> =
            (0..).zip(keys).map(|(at, &bits)| u64::from(order.key(bits)) << 32 | at).collect();
        entries.sort_unstable();
        entries.truncate(spec.kept - bucket.rank);
        let gather = |from: Option<&[u32]>| {
            entries
                .iter()
                .map(|&entry| from.map_or(entry as u32, |from| from[entry as u32 as usize]))
                .collect()
        };
        let keys = (spec.function != Function::ArgSort).then(|| gather(Some(keys)));
        let values = (values.is_some() || spec.function.gives_indices()).then(|| gather(values));
        keys.into_iter()
            .chain(values)
            .enumerate()
            .map(|(output, words)| (output, bucket.rank, words))
            .collect::<Vec<_>>()
    });
    Ok(sorted.concat())
}
