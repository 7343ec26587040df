//! Turns each query's nearest rows into its matches, by the radius, the ratio test and the cross-check.

use std::collections::HashMap;

use super::Match;
use super::candidates::Entry;
use super::metric::NONE;
use super::problem::{Problem, Queries};

/// In place of a train row's best query, until that is proved.
const PENDING: u32 = NONE - 1;

#[derive(Default)]
pub(super) struct MatchFilter {
    /// For the pairs in hand: each train row's best query.
    best_queries: HashMap<usize, Vec<u32>>,
}

impl MatchFilter {
    /// Gives `finish` each query that is final with its matches, and returns the rows of the block that must be searched again.
    pub fn apply(
        &mut self,
        problem: &Problem,
        block: &Queries,
        found: Vec<Option<Vec<Entry>>>,
        mut finish: impl FnMut(usize, &[Match]),
    ) -> Vec<u32> {
        let (mut again, mut matches) = (Vec::new(), Vec::new());
        for (at, entries) in found.into_iter().enumerate() {
            let row = block.rows.get(at);
            let is_final = entries.is_some_and(|entries| match block.reverse {
                true => self.note_best(problem, block.pair, row, &entries),
                false => self.matches(problem, block.pair, row, &entries, &mut matches),
            });
            if !is_final {
                again.push(row as u32);
            } else if !block.reverse {
                finish(row, &matches);
            }
        }
        again
    }

    /// All of a pair's queries are final.
    pub fn forget(&mut self, pair: usize) {
        self.best_queries.remove(&pair);
    }

    fn note_best(&mut self, problem: &Problem, pair: usize, row: usize, entries: &[Entry]) -> bool {
        let best =
            self.best_queries.entry(pair).or_insert_with(|| vec![PENDING; problem.pairs[pair][1].len()]);
        best[row] = entries.first().map_or(NONE, |[_, query]| *query);
        true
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
