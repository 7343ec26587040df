//! What a search gives back.

use std::ops::{Deref, Range};

/// A query, and a train row that is near it.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Match {
    /// The query's row.
    pub query: u32,
    /// Which of the train set's images the train row is in.
    pub image: u32,
    /// The row within that image.
    pub train: u32,
    /// How far apart they are, by the metric.
    pub distance: f32,
}

/// Matches, sorted by query, then best first, then by train row. It dereferences to a slice.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Matches(pub(super) Vec<Match>);

impl Matches {
    /// The matches of one query, best first.
    pub fn of(&self, query: usize) -> &[Match] {
        let before = |query: usize| self.partition_point(|found| (found.query as usize) < query);
        &self[before(query)..before(query.saturating_add(1))]
    }

    /// As a checkpoint holds them: four little-endian words each.
    pub(super) fn to_bytes(&self) -> Vec<u8> {
        let words = self.iter().flat_map(|own| [own.query, own.image, own.train, own.distance.to_bits()]);
        words.flat_map(u32::to_le_bytes).collect()
    }

    pub(super) fn from_bytes(bytes: &[u8]) -> Self {
        let own = |words: &[[u8; 4]; 4]| {
            let [query, image, train, distance] = words.map(u32::from_le_bytes);
            Match { query, image, train, distance: f32::from_bits(distance) }
        };
        Self(bytes.as_chunks().0.as_chunks().0.iter().map(own).collect())
    }
}

impl Deref for Matches {
    type Target = [Match];

    fn deref(&self) -> &[Match] {
        &self.0
    }
}

impl IntoIterator for Matches {
    type Item = Match;
    type IntoIter = std::vec::IntoIter<Match>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Matches {
    type Item = &'a Match;
    type IntoIter = std::slice::Iter<'a, Match>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}

/// A partial result of a search: some queries whose matches are final. Each query is in exactly one part, and
/// parts may come in any order.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct MatchPart {
    /// The index of the pair in [`nearest_pairs`](crate::Engine::nearest_pairs), or 0 for a single search.
    pub pair: usize,
    /// The queries, including any without a match.
    pub queries: Range<usize>,
    /// Their matches.
    pub matches: Matches,
}
