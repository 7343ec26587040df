//! The matches that have been found so far. Each pair of images is an output, whose rows are its queries.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{Match, MatchPart, Matches};
use crate::Result;
use crate::job::Output;
use crate::plan::{Block, Strided};

pub(super) struct Found<T> {
    /// By the pair and the first query of each run of finished queries: its end, and its matches.
    runs: BTreeMap<(usize, usize), (usize, Vec<Match>)>,
    pairs: usize,
    finish: fn(Vec<Matches>) -> T,
}

/// Adds queries to a pair's runs.
pub(super) struct Runs<'f> {
    all: &'f mut BTreeMap<(usize, usize), (usize, Vec<Match>)>,
    pair: usize,
    expected: usize,
    /// The run that was last added to, which is out of the map meanwhile.
    open: Option<(Range<usize>, Vec<Match>)>,
    added: Vec<Range<usize>>,
    count: usize,
}

impl Runs<'_> {
    #[inline]
    pub fn add(&mut self, query: usize, matches: impl ExactSizeIterator<Item = Match>) {
        if self.open.as_ref().is_none_or(|(queries, _)| queries.end != query) {
            self.open_at(query);
        }
        if let (Some((queries, run)), Some(added)) = (&mut self.open, self.added.last_mut()) {
            (queries.end, added.end, self.count) = (query + 1, query + 1, self.count + matches.len());
            run.extend(matches);
        }
    }

    fn open_at(&mut self, query: usize) {
        self.close();
        let before = self.all.range((self.pair, 0)..(self.pair, query)).next_back();
        let start = before.filter(|(_, (end, _))| *end == query).map_or(query, |(&(_, start), _)| start);
        let mut run = self.all.remove(&(self.pair, start)).map(|(_, run)| run).unwrap_or_default();
        if query == 0 {
            // Without room, the run still grows as it must.
            let _ = run.try_reserve_exact(self.expected);
        }
        self.open = Some((start..query, run));
        self.added.push(query..query);
    }

    fn close(&mut self) {
        if let Some((queries, run)) = self.open.take() {
            self.all.insert((self.pair, queries.start), (queries.end, run));
        }
    }
}

impl<T> Found<T> {
    pub fn new(pairs: usize, finish: fn(Vec<Matches>) -> T) -> Self {
        Self { runs: BTreeMap::new(), pairs, finish }
    }

    /// Has `fill` add finished queries to a pair, and returns those with the number of their matches. The run that starts the pair gets
    /// room for so many `expected` matches, which spares the result a copy.
    pub fn add(
        &mut self,
        pair: usize,
        expected: usize,
        fill: impl FnOnce(&mut Runs),
    ) -> (Vec<Range<usize>>, usize) {
        let mut runs = Runs { all: &mut self.runs, pair, expected, open: None, added: Vec::new(), count: 0 };
        fill(&mut runs);
        runs.close();
        (runs.added, runs.count)
    }

    fn matches_in(&self, Block { output: pair, rows, .. }: &Block) -> Matches {
        let runs = self
            .runs
            .range((*pair, 0)..(*pair, rows.end))
            .rev()
            .take_while(|(_, (end, _))| *end > rows.start);
        let mut within: Vec<_> = runs
            .map(|(_, (_, run))| {
                let [start, end] = [rows.start, rows.end]
                    .map(|query| run.partition_point(|own| (own.query as usize) < query));
                &run[start..end]
            })
            .collect();
        within.reverse();
        Matches(within.concat())
    }
}

impl<T> Output for Found<T> {
    type Whole = T;
    type Part = MatchPart;
    const ELEMENT_BYTES: Option<usize> = None;

    fn write(&mut self, block: &Block, values: Strided) -> Result<()> {
        self.runs
            .insert((block.output, block.rows.start), (block.rows.end, Matches::from_bytes(values.bytes).0));
        Ok(())
    }

    fn read(&mut self, block: &Block) -> Result<Vec<u8>> {
        Ok(self.matches_in(block).to_bytes())
    }

    fn part(&mut self, block: Block) -> Result<Option<MatchPart>> {
        Ok(Some(MatchPart { matches: self.matches_in(&block), pair: block.output, queries: block.rows }))
    }

    fn take(&mut self) -> T {
        let mut pairs = vec![Matches::default(); self.pairs];
        for ((pair, _), (_, run)) in std::mem::take(&mut self.runs) {
            match &mut pairs[pair].0 {
                all if all.is_empty() => *all = run,
                all => all.extend(run),
            }
        }
        (self.finish)(pairs)
    }
}
