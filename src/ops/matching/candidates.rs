//! Gathers what the device sends back for one block, query by query.

use std::ops::Range;
use std::sync::Arc;

use super::kernels::GROUP;
use super::metric::NONE;
use super::problem::Problem;
use super::transfers::{Contents, Hits, Readback, group_rows};

/// A key and a train row, which sort best first.
pub(super) type Entry = [u32; 2];

/// Each query's nearest rows, best first.
#[derive(Default)]
pub(super) struct NearestRows {
    entries: Vec<Entry>,
    /// Where each query's entries end, or `None` if a screen may have missed one.
    ends: Vec<Option<usize>>,
}

impl NearestRows {
    pub fn iter(&self) -> impl Iterator<Item = Option<&[Entry]>> {
        let mut start = 0;
        self.ends.iter().map(move |end| end.map(|end| &self.entries[std::mem::replace(&mut start, end)..end]))
    }

    /// Adds a query from its lists. A screen's keys are lower bounds, so the answer is proved if it beats every row that was left out.
    fn merge(&mut self, lists: &[Entry], k: usize, screened: bool) {
        let (start, mut floor) = (self.entries.len(), NONE);
        for list in lists.chunks_exact(k + 1) {
            self.entries.extend(list[..k].iter().take_while(|[key, _]| *key != NONE));
            floor = floor.min(list[k][0]);
        }
        if lists.len() > k + 1 {
            let best = sorted_best(self.entries.split_off(start), k);
            self.entries.extend(best);
        }
        let is_proved = !screened
            || floor == NONE
            || self.entries.get(start + k - 1).is_some_and(|[key, _]| *key < floor);
        if !is_proved {
            self.entries.truncate(start);
        }
        self.ends.push(is_proved.then_some(self.entries.len()));
    }
}

impl FromIterator<Vec<Entry>> for NearestRows {
    fn from_iter<I: IntoIterator<Item = Vec<Entry>>>(queries: I) -> Self {
        let mut all = Self::default();
        for entries in queries {
            all.entries.extend(entries);
            all.ends.push(Some(all.entries.len()));
        }
        all
    }
}

/// What a block's readbacks add up to.
pub(super) enum Finding {
    Rows(NearestRows),
    /// The groups that are left to measure.
    Groups(Vec<Hits>),
}

#[derive(Default)]
pub(super) struct Candidates {
    /// For each query: rows, or the first rows of groups.
    entries: Vec<Vec<Entry>>,
    /// The spans that have been surveyed.
    spans: Vec<Range<usize>>,
}

/// One comparison sorts several times faster than two.
fn rank(&[key, row]: &Entry) -> u64 {
    u64::from(key) << 32 | u64::from(row)
}

pub(super) fn keep_best(entries: &mut Vec<Entry>, k: usize) {
    if entries.len() > k {
        entries.select_nth_unstable_by_key(k, rank);
        entries.truncate(k);
    }
}

pub(super) fn sorted_best(mut entries: Vec<Entry>, k: usize) -> Vec<Entry> {
    keep_best(&mut entries, k);
    entries.sort_unstable_by_key(rank);
    entries
}

impl Candidates {
    /// Takes in the whole of a readback. Returns the finding if it was the block's last.
    pub fn add(&mut self, problem: &Problem, readback: &Readback, words: &[u32]) -> Option<Finding> {
        let (block, k) = (&readback.block, problem.needed(&readback.block));
        if let Contents::Lists { lanes, screened } = readback.contents {
            let queries = block.rows.len();
            let mut nearest =
                NearestRows { entries: Vec::with_capacity(queries * k), ends: Vec::with_capacity(queries) };
            words
                .as_chunks()
                .0
                .chunks_exact(lanes * (k + 1))
                .for_each(|lists| nearest.merge(lists, k, screened));
            return Some(Finding::Rows(nearest));
        }
        let limit = problem.radius.map_or(NONE - 1, |radius| problem.metric.key_within(radius));
        self.entries.resize(block.rows.len(), Vec::new());
        let mut offer = |query: usize, key: u32, row: usize| {
            let entries = &mut self.entries[query];
            entries.extend((key <= limit).then_some([key, row as u32]));
            if entries.len() > 2 * k {
                keep_best(entries, k);
            }
        };
        match &readback.contents {
            Contents::Lists { .. } => {}
            Contents::Minima(span) => {
                for (query, keys) in words.chunks(span.len().div_ceil(GROUP)).enumerate() {
                    keys.iter()
                        .zip(span.clone().step_by(GROUP))
                        .for_each(|(&key, row)| offer(query, key, row));
                }
                self.spans.push(span.clone());
            }
            Contents::Flags(span) => {
                let groups = span.len().div_ceil(GROUP);
                for (at, word) in words.iter().enumerate().filter(|(_, word)| **word != 0) {
                    let places = (0..32).filter(|bit| word >> bit & 1 == 1).map(|bit| 32 * at + bit);
                    places.for_each(|place| offer(place / groups, 0, span.start + place % groups * GROUP));
                }
                self.spans.push(span.clone());
            }
            Contents::Measured(Hits { span, hits }, part) => {
                for (&[query, group], keys) in hits[part.clone()].iter().zip(words.chunks(GROUP)) {
                    let (query, rows) = (query as usize, group_rows(span, group as usize));
                    let allowed = problem.allows(block, block.rows.get(query), rows.clone());
                    let rows = rows.zip(keys).zip(allowed).filter(|(_, allowed)| *allowed);
                    rows.for_each(|((row, &key), _)| offer(query, key, row));
                }
            }
        }
        readback.is_last.then(|| std::mem::take(self).conclude(k))
    }

    /// At most twice the matches that the block will have, give or take a few.
    pub fn count(&self) -> usize {
        self.entries.iter().map(Vec::len).sum()
    }

    fn conclude(self, k: usize) -> Finding {
        let Self { entries, spans } = self;
        if spans.is_empty() || entries.iter().all(Vec::is_empty) {
            return Finding::Rows(entries.into_iter().map(|entries| sorted_best(entries, k)).collect());
        }
        let mut hits = vec![Vec::new(); spans.len()];
        for (query, mut entries) in (0..).zip(entries) {
            keep_best(&mut entries, k);
            for [_, row] in entries {
                let at = spans.partition_point(|span| span.end <= row as usize);
                hits[at].push([query, ((row as usize - spans[at].start) / GROUP) as u32]);
            }
        }
        let spans = spans.into_iter().zip(hits).filter(|(_, hits)| !hits.is_empty());
        Finding::Groups(spans.map(|(span, hits)| Hits { span, hits: Arc::new(hits) }).collect())
    }
}
