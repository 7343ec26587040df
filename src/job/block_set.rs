//! A set of elements of a job's outputs, kept as blocks that do not overlap.

use std::collections::BTreeMap;
use std::ops::Range;

use crate::plan::Block;

/// For each output and each range of columns that a block has had, the start and the end of each run of rows.
#[derive(Default)]
pub(super) struct BlockSet(BTreeMap<(usize, usize, usize), BTreeMap<usize, usize>>);

impl BlockSet {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The block must not overlap the set.
    pub fn insert(&mut self, Block { output, rows, columns }: &Block) {
        let runs = self.0.entry((*output, columns.start, columns.end)).or_default();
        let end = runs.remove(&rows.end).unwrap_or(rows.end);
        let above = runs.range(..rows.start).next_back().filter(|(_, end)| **end == rows.start);
        runs.insert(above.map_or(rows.start, |(start, _)| *start), end);
    }

    /// The parts of a block that are not in the set.
    pub fn missing(&self, block: &Block) -> Vec<Block> {
        let mut left = Vec::from_iter((block.area() > 0).then(|| block.clone()));
        let bands = self.0.range((block.output, 0, 0)..(block.output, block.columns.end, 0));
        for (&(_, start, end), runs) in bands.filter(|((.., end), _)| *end > block.columns.start) {
            left = left.into_iter().flat_map(|piece| without(piece, start..end, runs)).collect();
        }
        left
    }
}

/// What is left of a block without some runs of rows in a range of columns.
fn without(block: Block, columns: Range<usize>, runs: &BTreeMap<usize, usize>) -> Vec<Block> {
    let Block { output, rows, columns: own } = block;
    let [left, right] = [columns.start, columns.end].map(|side| side.clamp(own.start, own.end));
    let first = runs.range(..=rows.start).next_back().map_or(rows.start, |(start, _)| *start);
    let (mut pieces, mut top) = (Vec::new(), rows.start);
    for (&start, &end) in runs.range(first..rows.end).filter(|(_, end)| left < right && **end > rows.start) {
        let covered = start.max(rows.start)..end.min(rows.end);
        pieces.extend([
            (top..covered.start, own.clone()),
            (covered.clone(), own.start..left),
            (covered.clone(), right..own.end),
        ]);
        top = covered.end;
    }
    pieces.push((top..rows.end, own));
    pieces
        .into_iter()
        .map(|(rows, columns)| Block { output, rows, columns })
        .filter(|piece| piece.area() > 0)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_element_is_missing_once_until_it_is_inserted() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..300 {
            let (mut set, mut has) = (BlockSet::default(), std::collections::BTreeSet::new());
            for _ in 0..12 {
                let sides = [(); 2].map(|()| rng.usize(..9)).map(|start| start..start + rng.usize(..5));
                let block = Block { output: rng.usize(..2), ..Block::rectangle(sides) };
                let elements = |Block { output, rows, columns }: Block| {
                    rows.flat_map(move |row| columns.clone().map(move |column| (output, row, column)))
                };
                let missing = set.missing(&block);
                let mut found: Vec<_> = missing.iter().cloned().flat_map(elements).collect();
                found.sort_unstable();
                assert_eq!(found, elements(block).filter(|&element| has.insert(element)).collect::<Vec<_>>());
                missing.iter().for_each(|piece| set.insert(piece));
            }
        }
    }
}
