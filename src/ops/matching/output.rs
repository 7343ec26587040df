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

impl<T> Found<T> {
    pub fn new(pairs: usize, finish: fn(Vec<Matches>) -> T) -> Self {
        Self { runs: BTreeMap::new(), pairs, finish }
    }

    /// A run grows in place, which spares the result a copy.
    pub fn add(&mut self, pair: usize, queries: Range<usize>, matches: &[Match]) {
        match self.runs.range_mut((pair, 0)..(pair, queries.start)).next_back() {
            Some((_, (end, run))) if *end == queries.start => {
                *end = queries.end;
                run.extend_from_slice(matches);
            }
            _ => drop(self.runs.insert((pair, queries.start), (queries.end, matches.to_vec()))),
        }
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
        self.add(block.output, block.rows.clone(), &Matches::from_bytes(values.bytes));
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
