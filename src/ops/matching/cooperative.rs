//! The screen on cooperative matrices: where it serves, its tiles, and its check.

use super::method::Method;
use super::{Descriptors, Match, Metric};
use crate::device::Fragments;
use crate::plan::DeviceContext;
use crate::{Engine, Result};

/// Train rows are judged in groups of this many.
pub(super) const GROUP: usize = 32;
/// The train rows whose minima are stored together.
pub(super) const BUNDLE: usize = 4 * GROUP;
/// A subgroup's queries must fit its registers.
const WIDTHS: [usize; 4] = [32, 64, 128, 256];
/// A longer row is multiplied in pieces of this many values.
const PIECE: usize = 64;
/// Beyond this, the sums could err by more than the margin allows.
const MAX_WIDTH: usize = 2048;
/// Rounding two rows to f16 changes their product by 2^-10 of the product of their lengths. The rest is for sums that round toward zero.
const MARGIN: &str = "0x1.2p-10f";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cooperative {
    pub fragments: Fragments,
    /// The values in a packed row.
    pub width: usize,
    /// The same for both forms of L2.
    pub metric: Metric,
    subgroups: usize,
    /// The train rows in workgroup memory.
    rows: usize,
}

impl Cooperative {
    /// The one that could screen such descriptors.
    pub fn new(context: &DeviceContext, metric: Metric, train: &Descriptors) -> Option<Self> {
        let metric = if metric == Metric::L2 { Metric::SqEuclidean } else { metric };
        let can_screen = matches!(metric, Metric::SqEuclidean | Metric::Cosine | Metric::Dot)
            && train.width() <= MAX_WIDTH;
        let fragments = context.device.fragments.filter(|_| can_screen)?;
        let short = WIDTHS.into_iter().find(|&width| width >= train.width());
        let width = short.unwrap_or(train.width().next_multiple_of(PIECE));
        let subgroups = if fragments.are_emulated { 4 } else { 256 / fragments.lanes };
        let fits = |own: &Self| {
            let spill = subgroups * fragments.side * (fragments.lanes + 8) * 4;
            own.rows * (2 * own.piece() + 24) + spill + 16 <= context.device.limits.workgroup_bytes as usize
        };
        let most_rows = match short {
            Some(_) => 2 * GROUP,
            None if fragments.are_emulated => GROUP,
            None => 8 * fragments.side,
        };
        let rows = [BUNDLE, 2 * GROUP, GROUP].into_iter().filter(|&rows| rows <= most_rows);
        rows.map(|rows| Self { fragments, metric, width, subgroups, rows }).find(fits)
    }

    pub fn is_long(self) -> bool {
        !WIDTHS.contains(&self.width)
    }

    /// The values of a row that are in workgroup memory together.
    pub fn piece(self) -> usize {
        if self.is_long() { PIECE } else { self.width }
    }

    /// The queries and the train rows of one workgroup.
    pub fn tile(self) -> [usize; 2] {
        [
            self.subgroups * self.fragments.lanes,
            if self.fragments.are_emulated { 256 } else { 2048 >> usize::from(self.is_long()) },
        ]
    }

    /// The rows that one workgroup packs.
    pub fn packed_rows(self) -> usize {
        self.tile()[0] * 8 / self.piece()
    }

    pub fn name(self) -> String {
        let width = if self.is_long() { "_long".into() } else { self.width.to_string() };
        format!("cooperative{width}_{}", self.metric)
    }

    /// The constants that are not counts.
    pub fn definitions(self) -> String {
        let metric =
            if self.metric == Metric::SqEuclidean { "squares".into() } else { self.metric.to_string() };
        format!(
            "const SCREENED = {}; const MARGIN = {MARGIN}; const IS_LONG = {};",
            metric.to_uppercase(),
            self.is_long()
        )
    }

    pub fn constants(self) -> Vec<(&'static str, usize)> {
        let (Fragments { side, lanes, .. }, words) = (self.fragments, self.piece() / 8);
        vec![
            ("WORDS", words),
            ("TILE", self.rows),
            ("STRETCH", self.tile()[1]),
            ("SUBGROUPS", self.subgroups),
            ("ACROSS", lanes / side),
            ("LAYERS", self.piece() / side),
            ("FETCHES", self.rows * words / self.tile()[0]),
            ("TILE_GROUPS", self.rows / GROUP),
            ("PARTS", GROUP / side),
            ("TILE_PARTS", self.rows / side),
            ("PAIRS", side / 2),
        ]
    }

    /// Each query is a train row, a little changed. The screen must find them all without falling back.
    pub fn is_right(self, engine: &Engine) -> Result<bool> {
        const ROWS: usize = 40 * GROUP + 5;
        let value = |row: usize, at: usize| {
            let (hash, scale) =
                (crate::util::hash((row, at)), if self.metric == Metric::Dot { 1 } else { 1 + row % 3 });
            (900 + hash % 100) as f32 * scale as f32 * if hash >> 32 & 1 == 0 { 1.0 } else { -1.0 }
        };
        let rows = |count: usize, stride: usize, nudge: f32| {
            let values =
                (0..count * self.width).map(|at| value(at / self.width * stride % ROWS, at % self.width));
            Descriptors::new(values.map(|value| value + nudge).collect::<Vec<_>>(), self.width)
        };
        let (queries, train) = (rows(self.tile()[0] + 3, 7, 1.0)?, rows(ROWS, 1, 0.0)?);
        // Only a sum of squares is exact: each of a query's values is off by one.
        let is_exact = |distance: f32| self.metric != Metric::SqEuclidean || distance == self.width as f32;
        for method in [Method::Screen, Method::Sieve] {
            let mut search = engine.nearest(&queries, &train).metric(self.metric);
            search.problem.forced = Some((self, method));
            let found = search.run()?;
            let is_own = |own: &Match| own.train == own.query * 7 % ROWS as u32 && is_exact(own.distance);
            if found.len() != queries.len() || !found.iter().all(is_own) {
                return Ok(false);
            }
        }
        Ok(true)
    }
}
