//! Turns each query's nearest rows into its matches, by the radius, the ratio test and the cross-check.

use rustc_hash::FxHashMap;

use super::Match;
use super::candidates::{Entry, NearestRows};
use super::metric::NONE;
use super::output::Runs;
use super::problem::{Problem, Queries};

/// In place of a train row's best query, until that is proved.
const PENDING: u32 = NONE - 1;

/// A query, and its nearest rows.
type Nearest = (usize, Vec<Entry>);

#[derive(Default)]
pub(super) struct MatchFilter {
    /// For the pairs in hand: each train row's best query.
    best_queries: FxHashMap<usize, Vec<u32>>,
    /// The queries that wait for that, by their pair and the train row.
    waiting: FxHashMap<(usize, u32), Vec<Nearest>>,
}

/// The searches that a block has called for.
#[derive(Default)]
pub(super) struct FollowUps {
    /// Its own rows that a screen has not settled.
    pub again: Vec<u32>,
    /// The train rows that its queries are the first to wait for.
    pub awaited: Vec<u32>,
}

impl MatchFilter {
    /// Adds each query that is final to `runs`, with its matches.
    pub fn apply(
        &mut self,
        problem: &Problem,
        block: &Queries,
        found: &NearestRows,
        runs: &mut Runs,
    ) -> FollowUps {
        let mut follow_ups = FollowUps::default();
        found.for_each(|at, entries| {
            let row = block.rows.get(at);
            let mut settle = |filter: &mut Self, query: usize, entries: &[Entry]| {
                let Some(count) = filter.count(problem, block.pair, query, entries) else {
                    let [_, train] = entries[0];
                    let waiting = filter.waiting.entry((block.pair, train)).or_default();
                    follow_ups.awaited.extend(waiting.is_empty().then_some(train));
                    return waiting.push((query, entries.into()));
                };
                let (train, metric) = (&problem.pairs[block.pair][1], problem.metric);
                runs.add(
                    query,
                    entries[..count].iter().map(|&[key, row]| {
                        let (image, row) = train.locate(row as usize);
                        Match {
                            query: query as u32,
                            image: image as u32,
                            train: row as u32,
                            distance: metric.distance(key),
                        }
                    }),
                );
            };
            match entries {
                None => follow_ups.again.push(row as u32),
                Some(entries) if block.reverse => {
                    for (query, entries) in self.note_best(problem, block.pair, row, entries) {
                        settle(self, query, &entries);
                    }
                }
                Some(entries) => settle(self, row, entries),
            }
        });
        follow_ups
    }

    /// All of a pair's queries are final.
    pub fn forget(&mut self, pair: usize) {
        self.best_queries.remove(&pair);
    }

    /// Returns the queries that have been waiting for this.
    fn note_best(&mut self, problem: &Problem, pair: usize, row: usize, entries: &[Entry]) -> Vec<Nearest> {
        let best =
            self.best_queries.entry(pair).or_insert_with(|| vec![PENDING; problem.pairs[pair][1].len()]);
        best[row] = entries.first().map_or(NONE, |[_, query]| *query);
        self.waiting.remove(&(pair, row as u32)).unwrap_or_default()
    }

    /// How many of a query's entries are matches, or `None` if its cross-check cannot be done yet.
    #[inline]
    fn count(&self, problem: &Problem, pair: usize, query: usize, entries: &[Entry]) -> Option<usize> {
        let (metric, mut count) = (problem.metric, entries.len());
        let distance = |&[key, _]: &Entry| metric.distance(key);
        if let Some(radius) = problem.radius {
            count = entries.partition_point(|entry| metric.rank(distance(entry)) <= metric.rank(radius));
        }
        if let Some(ratio) = problem.ratio {
            count = matches!(&entries[..count], [best, second] if f64::from(distance(best)) < ratio * f64::from(distance(second))).into();
        }
        if problem.cross_check && count > 0 {
            let best =
                self.best_queries.get(&pair).map_or(PENDING, |queries| queries[entries[0][1] as usize]);
            return (best != PENDING).then_some((best == query as u32).into());
        }
        Some(count)
    }
}
