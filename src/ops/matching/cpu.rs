//! The search on the CPU. A thread takes some queries through some train rows, a cacheful at a time.

use std::ops::Range;

use super::candidates::{Entry, NearestRows, keep_best, sorted_best};
use super::metric::{NONE, key_of};
use super::problem::{Problem, Queries};
use super::{Descriptors, Metric};
use crate::cpu::Cores;
use crate::util::{cores, pieces};

/// Sums that run side by side, and the values after which they are added to a total.
const LANES: usize = 16;
const RUN: usize = 256 * LANES;
const QUERIES_A_SHARE: usize = 32;
const CACHED_VALUES: usize = 1 << 13;
/// The values that a thread compares in a turn, and the least that is worth a thread.
const TURN_WORK: usize = 1 << 28;
const SHARE_WORK: usize = 1 << 20;

/// How many of `rest` to search in one turn.
pub(super) fn queries_a_turn(problem: &Problem, rest: &Queries) -> usize {
    let train = problem.sides(rest)[1];
    (cores() * TURN_WORK / (train.len() * (train.width() + LANES))).clamp(1, rest.rows.len())
}

/// Each query's nearest, best first.
pub(super) fn search(problem: &Problem, block: &Queries, cores_to_use: &Cores) -> NearestRows<'static> {
    let (train, queries) = (problem.sides(block)[1], block.rows.len());
    let work = queries.min(QUERIES_A_SHARE) * train.len() * train.width();
    let spans = (2 * cores()).div_ceil(queries.div_ceil(QUERIES_A_SHARE)).min(work.div_ceil(SHARE_WORK));
    let spans = || pieces(0..train.len(), train.len().div_ceil(spans));
    let shares = pieces(0..queries, QUERIES_A_SHARE)
        .flat_map(|queries| spans().map(move |span| [queries.clone(), span]));
    let searched = cores_to_use.map(shares.collect(), |[queries, span]| {
        let share = Share { problem, block, queries: queries.clone(), span };
        (queries, pulp::Arch::new().dispatch(share))
    });
    let mut found = vec![Vec::new(); queries];
    for (queries, lists) in searched {
        found[queries].iter_mut().zip(lists).for_each(|(all, list)| all.extend(list));
    }
    NearestRows::Sorted(
        found.into_iter().map(|entries| sorted_best(entries, problem.needed(block))).collect(),
    )
}

struct Share<'s> {
    problem: &'s Problem<'s>,
    block: &'s Queries,
    queries: Range<usize>,
    span: Range<usize>,
}

// All that this calls for a pair is inlined, so that it is compiled for the vector instructions at hand.
impl pulp::WithSimd for Share<'_> {
    type Output = Vec<Vec<Entry>>;

    #[inline(always)]
    fn with_simd<S: pulp::Simd>(self, _: S) -> Self::Output {
        let Self { problem, block, queries, span } = self;
        let ([from, train], metric, k) = (problem.sides(block), problem.metric, problem.needed(block));
        let limit = problem.radius.map_or(NONE - 1, |radius| metric.key_within(radius));
        let (mut own, mut rows) = (Unpacked::default(), Unpacked::default());
        own.load(from, queries.clone().map(|at| block.rows.get(at)), metric);
        let mut lists = vec![(Vec::new(), limit); queries.len()];
        for cached in pieces(span, CACHED_VALUES.div_ceil(train.width())) {
            rows.load(train, cached.clone(), metric);
            for (at, (list, limit)) in lists.iter_mut().enumerate() {
                let allowed = problem.allows(block, block.rows.get(queries.start + at), cached.clone());
                for (place, _) in allowed.enumerate().filter(|(_, allowed)| *allowed) {
                    let key = key_of(score(metric, (&own, at), (&rows, place)));
                    if key <= *limit {
                        list.push([key, (cached.start + place) as u32]);
                    }
                }
                if list.len() > 2 * k {
                    keep_best(list, k);
                    *limit = list.iter().map(|[key, _]| *key).max().unwrap_or(*limit);
                }
            }
        }
        lists.into_iter().map(|(list, _)| list).collect()
    }
}

/// Rows padded with zeros: as numbers, or as words of bits.
#[derive(Default)]
struct Unpacked {
    numbers: Vec<[f32; LANES]>,
    words: Vec<u64>,
    pitch: usize,
    /// For the cosine: each row's sum of squares, and 1 over its length, or 0.
    scales: Vec<[f32; 2]>,
}

impl Unpacked {
    #[inline(always)]
    fn load(&mut self, set: &Descriptors, rows: impl ExactSizeIterator<Item = usize>, metric: Metric) {
        self.pitch = set.width().div_ceil(if metric.is_binary() { 8 } else { LANES });
        match metric.is_binary() {
            true => self.words.resize(rows.len() * self.pitch, 0),
            false => self.numbers.resize(rows.len() * self.pitch, [0.0; LANES]),
        }
        self.scales.clear();
        for (at, row) in rows.enumerate() {
            let (bytes, place) =
                (&set.onward(row)[..set.row_bytes()], at * self.pitch..(at + 1) * self.pitch);
            if metric.is_binary() {
                bytemuck::cast_slice_mut(&mut self.words[place])[..bytes.len()].copy_from_slice(bytes);
                continue;
            }
            let numbers = &mut self.numbers[place];
            set.kind.widen(bytes, &mut numbers.as_flattened_mut()[..set.width()]);
            if metric == Metric::Cosine {
                let squares = sum(numbers, numbers, |a, b| a * b);
                self.scales.push([squares, if squares > 0.0 { squares.sqrt().recip() } else { 0.0 }]);
            }
        }
    }
}

#[inline(always)]
fn score(metric: Metric, (a, a_row): (&Unpacked, usize), (b, b_row): (&Unpacked, usize)) -> f32 {
    let [of_a, of_b] = [a_row * a.pitch..(a_row + 1) * a.pitch, b_row * a.pitch..(b_row + 1) * a.pitch];
    if metric.is_binary() {
        let mut bits = 0;
        for (a, b) in a.words[of_a].iter().zip(&b.words[of_b]) {
            let pairs = ((a ^ b) | (a ^ b) >> 1) & 0x5555_5555_5555_5555;
            bits += if metric == Metric::Hamming { a ^ b } else { pairs }.count_ones();
        }
        return bits as f32;
    }
    let (one, other) = (&a.numbers[of_a], &b.numbers[of_b]);
    match metric {
        Metric::L1 => sum(one, other, |a, b| (a - b).abs()),
        Metric::Dot => -sum(one, other, |a, b| a * b),
        Metric::Cosine => {
            let (product, [a_squares, a_scale], [b_squares, b_scale]) =
                (sum(one, other, |a, b| a * b), a.scales[a_row], b.scales[b_row]);
            // Against itself, a row has the same three sums, but its roots are rounded.
            let is_same = product == a_squares && product == b_squares && product > 0.0;
            if is_same { 0.0 } else { (1.0 - product * (a_scale * b_scale)).clamp(0.0, 2.0) }
        }
        Metric::L2 => sum(one, other, |a, b| (a - b) * (a - b)).sqrt(),
        _ => sum(one, other, |a, b| (a - b) * (a - b)),
    }
}

#[inline(always)]
fn sum(a: &[[f32; LANES]], b: &[[f32; LANES]], term: impl Fn(f32, f32) -> f32) -> f32 {
    let mut totals = [0.0; LANES];
    for (a, b) in a.chunks(RUN / LANES).zip(b.chunks(RUN / LANES)) {
        let mut sums = [0.0; LANES];
        for (a, b) in a.iter().zip(b) {
            for lane in 0..LANES {
                sums[lane] += term(a[lane], b[lane]);
            }
        }
        for lane in 0..LANES {
            totals[lane] += sums[lane];
        }
    }
    for half in [8, 4, 2, 1] {
        for lane in 0..half {
            totals[lane] += totals[lane + half];
        }
    }
    totals[0]
}
