//! Gathers what the device sends back for one block, query by query.

use std::ops::Range;
use std::sync::Arc;

use super::kernels::GROUP;
use super::metric::NONE;
use super::problem::Problem;
use super::transfers::{Contents, Hits, Readback, group_rows};

/// A key and a train row, which sort best first.
pub(super) type Entry = [u32; 2];

/// Each query's nearest rows.
pub(super) enum NearestRows<'w> {
    Sorted(Vec<Vec<Entry>>),
    /// As the device has left them: for each query, `lanes` lists of k entries and a floor.
    Lists {
        entries: &'w [Entry],
        lanes: usize,
        k: usize,
        screened: bool,
    },
}

impl NearestRows<'_> {
    /// Gives `visit` each query's place, and its rows best first, or `None` if a screen may have missed one.
    pub fn for_each(&self, mut visit: impl FnMut(usize, Option<&[Entry]>)) {
        let (entries, lanes, k, screened) = match *self {
            Self::Sorted(ref all) => {
                return all.iter().enumerate().for_each(|(at, own)| visit(at, Some(own)));
            }
            Self::Lists { entries, lanes, k, screened } => (entries, lanes, k, screened),
        };
        for (at, lists) in entries.chunks_exact(lanes * (k + 1)).enumerate() {
            let (merged, each) = (lanes > 1, || lists.chunks_exact(k + 1));
            let merged =
                merged.then(|| sorted_best(each().flat_map(|list| &list[..k]).copied().collect(), k));
            let best = merged.as_deref().unwrap_or(&lists[..k]);
            let floor =
                if lanes > 1 { each().fold(NONE, |floor, list| floor.min(list[k][0])) } else { lists[k][0] };
            // A screen's keys are lower bounds, so the answer is proved if it beats every row that was left out.
            let is_proved = !screened || floor == NONE || best[k - 1][0] < floor;
            let found = best.iter().rposition(|[key, _]| *key != NONE).map_or(0, |last| last + 1);
            visit(at, is_proved.then(|| &best[..found]));
        }
    }
}

/// What a block's readbacks add up to.
pub(super) enum Finding<'w> {
    Rows(NearestRows<'w>),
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
    pub fn add<'w>(
        &mut self,
        problem: &Problem,
        readback: &Readback,
        words: &'w [u32],
    ) -> Option<Finding<'w>> {
        let (block, k) = (&readback.block, problem.needed(&readback.block));
        if let Contents::Lists { lanes, screened } = readback.contents {
            return Some(Finding::Rows(NearestRows::Lists {
                entries: words.as_chunks().0,
                lanes,
                k,
                screened,
            }));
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

    fn conclude(self, k: usize) -> Finding<'static> {
        let Self { entries, spans } = self;
        if spans.is_empty() || entries.iter().all(Vec::is_empty) {
            return Finding::Rows(NearestRows::Sorted(
                entries.into_iter().map(|entries| sorted_best(entries, k)).collect(),
            ));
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
