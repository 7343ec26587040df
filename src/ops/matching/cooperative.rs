//! The screen on cooperative matrices: where it serves, its tiles, and its check.

use super::{Descriptors, Metric};
use crate::device::Fragments;
use crate::plan::DeviceContext;
use crate::{Engine, Result};

/// Train rows are judged in groups of this many.
pub(super) const GROUP: usize = 32;
/// The train rows whose minima are stored together.
pub(super) const BUNDLE: usize = 4 * GROUP;
/// A subgroup's queries must fit its registers.
const WIDTHS: [usize; 4] = [32, 64, 128, 256];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cooperative {
    pub fragments: Fragments,
    /// The values in a packed row.
    pub width: usize,
    subgroups: usize,
    /// The train rows in workgroup memory.
    rows: usize,
}

impl Cooperative {
    /// The one that could screen such descriptors.
    pub fn new(context: &DeviceContext, metric: Metric, train: &Descriptors) -> Option<Self> {
        let fragments =
            context.device.fragments.filter(|_| matches!(metric, Metric::L2 | Metric::SqEuclidean))?;
        let width = WIDTHS.into_iter().find(|&width| width >= train.width())?;
        let subgroups = if fragments.are_emulated { 4 } else { 256 / fragments.lanes };
        let fits = |own: &Self| {
            let spill = subgroups * fragments.side * (fragments.lanes + 8) * 4;
            own.rows * (2 * width + 24) + spill + 16 <= context.device.limits.workgroup_bytes as usize
        };
        [2 * GROUP, GROUP].into_iter().map(|rows| Self { fragments, width, subgroups, rows }).find(fits)
    }

    /// The queries and the train rows of one workgroup.
    pub fn tile(self) -> [usize; 2] {
        [self.subgroups * self.fragments.lanes, if self.fragments.are_emulated { 256 } else { 2048 }]
    }

    /// The rows that one workgroup packs.
    pub fn packed_rows(self) -> usize {
        self.tile()[0] * 8 / self.width
    }

    pub fn name(self) -> String {
        format!("cooperative{}", self.width)
    }

    pub fn constants(self) -> Vec<(&'static str, usize)> {
        let (Fragments { side, lanes, .. }, words) = (self.fragments, self.width / 8);
        vec![
            ("WORDS", words),
            ("TILE", self.rows),
            ("STRETCH", self.tile()[1]),
            ("SUBGROUPS", self.subgroups),
            ("ACROSS", lanes / side),
            ("LAYERS", self.width / side),
            ("FETCHES", self.rows * words / self.tile()[0]),
            ("TILE_GROUPS", self.rows / GROUP),
            ("PARTS", GROUP / side),
            ("PAIRS", side / 2),
        ]
    }

    /// Each query is a train row, a little changed. The screen must find them all without falling back.
    pub fn is_right(self, engine: &Engine) -> Result<bool> {
        const ROWS: usize = 20 * GROUP + 5;
        let value =
            |row: usize, at: usize| (crate::util::hash((row, at)) % 1000) as f32 * (1 + row % 3) as f32;
        let rows = |count: usize, stride: usize, nudge: f32| {
            let values =
                (0..count * self.width).map(|at| value(at / self.width * stride % ROWS, at % self.width));
            Descriptors::new(values.map(|value| value + nudge).collect::<Vec<_>>(), self.width)
        };
        let (queries, train) = (rows(self.tile()[0] + 3, 7, 1.0)?, rows(ROWS, 1, 0.0)?);
        let mut search = engine.nearest(&queries, &train).metric(Metric::SqEuclidean);
        search.problem.forced = Some(self);
        let found = search.run()?;
        Ok(found.len() == queries.len()
            && found
                .iter()
                .all(|own| (own.train, own.distance) == (own.query * 7 % ROWS as u32, self.width as f32)))
    }
}
