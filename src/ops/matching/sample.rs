//! What a few rows on the host say of a search. It changes how fast the search is, and never its answer.

use super::method::Method;
use super::problem::{Problem, Queries};
use super::values::FAINTEST;
use super::{Descriptors, Metric};

const CENTRE_ROWS: usize = 64;
/// Clusters are looked for among so many queries and train rows, by their first few values.
const PROBE_QUERIES: usize = 8;
const PROBE_ROWS: usize = 1024;
const PROBE_WIDTH: usize = 32;
/// A smaller search is over too soon to pay for that.
const LEAST_PROBED_WEIGHT: f64 = 1e11;
/// A screen errs by a share of a query's squared distance from the centre. It cannot order rows whose own is smaller by this much.
const TIGHT: f32 = 1.0 / 16.0;

/// The first `width` values of `count` rows from all over a set, or their directions.
fn sample(set: &Descriptors, count: usize, width: usize, of_directions: bool) -> Vec<f32> {
    let mut values = vec![0.0; count * width];
    for (at, row) in values.chunks_mut(width).enumerate() {
        let place = crate::util::hash((count, at)) as usize % set.len();
        set.kind.widen(&set.onward(place)[..width * set.kind.bytes()], row);
        if of_directions {
            let length = row.iter().map(|value| value * value).sum::<f32>().sqrt().max(FAINTEST);
            row.iter_mut().for_each(|value| *value /= length);
        }
    }
    values
}

fn mean(values: &[f32], width: usize) -> Vec<f32> {
    let (mut mean, share) = (vec![0.0; width], width as f32 / values.len() as f32);
    for row in values.chunks(width) {
        mean.iter_mut().zip(row).for_each(|(mean, value)| *mean += value * share);
    }
    mean
}

/// About the mean of the rows, or of their directions, padded with zeros as a row is. Rows in a buffer get the origin.
pub(super) fn centre<'s>(set: &'s Descriptors, metric: Metric) -> &'s [f32] {
    let is_cosine = metric == Metric::Cosine;
    set.samples.centres[usize::from(is_cosine)].get_or_init(|| {
        let mut centre = match set.buffer() {
            Some(_) => Vec::new(),
            None => mean(&sample(set, CENTRE_ROWS, set.width(), is_cosine), set.width()),
        };
        centre.resize(set.pitch() / set.kind.bytes(), 0.0);
        centre
    })
}

/// Queries that lie in tight clusters of train rows skip the screen, which would fail.
pub(super) fn first_method(problem: &Problem, block: &Queries) -> Method {
    let is_probed = matches!(problem.metric, Metric::L2 | Metric::SqEuclidean | Metric::Cosine)
        && problem.weight(block) >= LEAST_PROBED_WEIGHT
        && problem.sides(block).iter().all(|set| set.buffer().is_none());
    match problem.forced {
        Some((_, method)) => method,
        None if is_probed && are_clustered(problem.sides(block), problem.metric) => Method::Sieve,
        None => Method::Screen,
    }
}

fn are_clustered([queries, train]: [&Descriptors; 2], metric: Metric) -> bool {
    let (width, is_cosine) = (train.width().min(PROBE_WIDTH), metric == Metric::Cosine);
    let queries = sample(queries, PROBE_QUERIES, width, is_cosine);
    let rows = train.samples.probed[usize::from(is_cosine)]
        .get_or_init(|| sample(train, PROBE_ROWS, width, is_cosine));
    // The queries lie side by side, so that they are measured together.
    let columns: Vec<[f32; PROBE_QUERIES]> =
        (0..width).map(|at| std::array::from_fn(|query| queries[query * width + at])).collect();
    let squares = |row: &[f32]| {
        let add = |sums: [f32; PROBE_QUERIES], (column, value): (&[f32; PROBE_QUERIES], &f32)| {
            std::array::from_fn(|query| sums[query] + (column[query] - value).powi(2))
        };
        columns.iter().zip(row).fold([0.0; PROBE_QUERIES], add)
    };
    let (from_centre, mut is_close) = (squares(&mean(rows, width)), [false; PROBE_QUERIES]);
    for own in rows.chunks(width).map(squares) {
        (0..PROBE_QUERIES).for_each(|query| is_close[query] |= own[query] < TIGHT * from_centre[query]);
    }
    2 * is_close.into_iter().filter(|&is| is).count() > PROBE_QUERIES
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tight_clusters_are_told_from_loose_ones_in_any_order() {
        let mut rng = fastrand::Rng::with_seed(1);
        let centres: Vec<f32> = (0..100 * 40).map(|_| 50.0 + rng.f32()).collect();
        for (spread, expected) in [(0.001, true), (0.1, true), (1.0, false)] {
            for cluster_of in [|row: usize| row % 100, |row: usize| row / 200] {
                let [queries, train] = [(); 2].map(|()| {
                    let value = |at: usize| centres[cluster_of(at / 40) * 40 + at % 40] + spread * rng.f32();
                    Descriptors::new((0..20_000 * 40).map(value).collect::<Vec<_>>(), 40).unwrap()
                });
                assert_eq!(are_clustered([&queries, &train], Metric::L2), expected, "{spread}");
            }
        }
    }
}
