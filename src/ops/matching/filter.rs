//! Turns each query's nearest rows into its matches, by the radius, the ratio test and the cross-check.

use rustc_hash::FxHashMap;

use super::Match;
use super::candidates::{Entry, NearestRows};
use super::metric::NONE;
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
    /// Gives `finish` each query that is final with its matches.
    pub fn apply(
        &mut self,
        problem: &Problem,
        block: &Queries,
        found: &NearestRows,
        mut finish: impl FnMut(usize, &[Match]),
    ) -> FollowUps {
        let (mut follow_ups, mut matches) = (FollowUps::default(), Vec::new());
        for (at, entries) in found.iter().enumerate() {
            let row = block.rows.get(at);
            let mut settle = |filter: &mut Self, query: usize, entries: &[Entry]| {
                if filter.matches(problem, block.pair, query, entries, &mut matches) {
                    return finish(query, &matches);
                }
                let [_, train] = entries[0];
                let waiting = filter.waiting.entry((block.pair, train)).or_default();
                follow_ups.awaited.extend(waiting.is_empty().then_some(train));
                waiting.push((query, entries.into()));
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
        }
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

    /// Replaces `matches` with a query's. Returns false if its cross-check cannot be done yet.
    fn matches(
        &self,
        problem: &Problem,
        pair: usize,
        query: usize,
        entries: &[Entry],
        matches: &mut Vec<Match>,
    ) -> bool {
        let (metric, query) = (problem.metric, query as u32);
        let found = entries.iter().map(|&[key, train]| Match {
            query,
            image: 0,
            train,
            distance: metric.distance(key),
        });
        matches.clear();
        matches.extend(found.filter(|found| {
            problem.radius.is_none_or(|radius| metric.rank(found.distance) <= metric.rank(radius))
        }));
        if let Some(ratio) = problem.ratio {
            let passes = matches!(matches[..], [best, second] if f64::from(best.distance) < ratio * f64::from(second.distance));
            matches.truncate(passes.into());
        }
        if let Some(best) = matches.first().filter(|_| problem.cross_check) {
            match self.best_queries.get(&pair).map_or(PENDING, |queries| queries[best.train as usize]) {
                PENDING => return false,
                other => matches.truncate((other == query).into()),
            }
        }
        for found in matches {
            let (image, row) = problem.pairs[pair][1].locate(found.train as usize);
            (found.image, found.train) = (image as u32, row as u32);
        }
        true
    }
}
