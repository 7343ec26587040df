//! The kernels of a sparse product, and which one suits a matrix and a device.

use std::sync::Arc;

use super::csr::Csr;
use crate::job::PlanContext;
use crate::kernel::Program;
use crate::ops::optional::has_butterflies;
use crate::plan::DeviceContext;
use crate::{DeviceInfo, DeviceKind, Result};

macro_rules! shader {
    ($name:literal) => {
        include_str!(concat!("../../../shaders/spmv/", $name, ".wgsl"))
    };
}

const ENTRIES_A_LANE: usize = 8;
const MAX_LANES: usize = 32;
/// A tile holds too few rows longer than this to keep its lanes busy.
const LONGEST_FOR_LANES: usize = 256;
/// Columns this close share a cache line of x.
const NEAR_COLUMNS: u32 = 32;

/// How a sparse product divides its work among invocations. Every choice is correct for any matrix. It parses
/// from, and displays as, its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum SpmvKernel {
    /// One invocation for each row. It suits short rows of similar length.
    Rows,
    /// Several invocations for each row. It suits longer rows of similar length.
    Lanes,
    /// The same number of entries for each invocation. It suits uneven rows.
    Balanced,
}

crate::util::named!(SpmvKernel, "kernels": Rows "rows", Lanes "lanes", Balanced "balanced");

/// What the choice of a kernel goes by.
#[derive(Clone, Copy)]
pub(super) struct Profile {
    /// Of the rows' lengths.
    pub mean: usize,
    longest: usize,
    /// Whether most rows read x close to where the row before did.
    is_local: bool,
}

impl Profile {
    pub fn of(csr: &Csr) -> Self {
        let rows = csr.shape[0];
        let longest = (0..rows).map(|row| csr.row(row).len()).max().unwrap_or(0);
        let last_column = |row: usize| csr.columns[csr.row(row)].last();
        let is_near = |row: &usize| {
            last_column(*row).zip(last_column(row - 1)).is_none_or(|(a, b)| a.abs_diff(*b) <= NEAR_COLUMNS)
        };
        let is_local = 2 * (1..rows).filter(is_near).count() + 1 >= rows;
        Self { mean: csr.values.len().div_ceil(rows.max(1)), longest, is_local }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct Variant {
    /// `None` for the balanced kernel.
    lanes: Option<usize>,
    pub invocations: usize,
    /// The most entries in a tile, and the most rows.
    pub tile: usize,
    /// Whether it reads diagonals in place of columns, if the matrix has few.
    pub takes_diagonals: bool,
}

impl Variant {
    pub fn choose(forced: Option<SpmvKernel>, profile: Profile, device: &DeviceInfo, binds_x: bool) -> Self {
        let (Profile { mean, longest, is_local }, software) = (profile, device.kind == DeviceKind::Software);
        let kernel = forced.unwrap_or(match mean {
            _ if longest > 4 * mean + 16 || longest > LONGEST_FOR_LANES => SpmvKernel::Balanced,
            // It keeps the most loads in flight, which is all that counts when each misses the cache.
            _ if !is_local && !software => SpmvKernel::Balanced,
            ..=ENTRIES_A_LANE => SpmvKernel::Rows,
            ..=32 if software => SpmvKernel::Rows,
            _ => SpmvKernel::Lanes,
        });
        let most_lanes = if software { 8 } else { MAX_LANES };
        let lanes = match kernel {
            SpmvKernel::Rows => Some(1),
            SpmvKernel::Lanes => Some(mean.div_ceil(ENTRIES_A_LANE).next_power_of_two().clamp(2, most_lanes)),
            SpmvKernel::Balanced => None,
        };
        let [invocations, tile] = match lanes {
            _ if software => [64, 1024],
            Some(_) => [128, 2048],
            None => [256, 1024],
        };
        Self { lanes, invocations, tile, takes_diagonals: lanes.is_some() && binds_x && !software }
    }

    /// The rows that a workgroup does at once. A tile of whole rounds leaves no invocation idle.
    pub fn round(self) -> usize {
        self.lanes.map_or(1, |lanes| self.invocations / lanes)
    }

    pub fn multiply(self, context: &PlanContext, gathered: bool, coded: bool) -> Result<Arc<Program>> {
        let lanes = self.lanes.unwrap_or(1);
        self.program(context, [lanes > 1 && has_butterflies(context, lanes)?, gathered, coded])
    }

    pub fn program(
        self,
        context: &DeviceContext,
        [shuffles, gathered, coded]: [bool; 3],
    ) -> Result<Arc<Program>> {
        let lanes = self.lanes.unwrap_or(1);
        let name = match self.lanes {
            None => "balanced".into(),
            Some(1) => "rows".into(),
            Some(_) => format!("lanes{lanes}{}", if shuffles { "_subgroups" } else { "" }),
        };
        let options =
            [(gathered, "_gathered"), (coded, "_diagonals")].map(|(is, word)| if is { word } else { "" });
        context.built_in(format!("spmv_{name}{}", options.concat()), || {
            let partner = |value| {
                format!("fn from_partner(value: f32, index: u32, gap: u32) -> f32 {{ return {value}; }}")
            };
            let kernel = match self.lanes {
                None => shader!("balanced").into(),
                Some(1) => partner("0.0") + shader!("lanes"),
                Some(_) if shuffles => partner("subgroupShuffleXor(value, gap)") + shader!("lanes"),
                Some(_) => concat!(shader!("exchange"), shader!("lanes")).into(),
            };
            let (shared, tile) = (concat!(shader!("result"), shader!("tile")), self.tile);
            self.sized(&format!(
                "{shared}{kernel} const TILE = {tile}u; const LANES = {lanes}u; const GATHERED = {gathered};
                const CODED = {coded};"
            ))
        })
    }

    pub fn fold(self, context: &DeviceContext) -> Result<Arc<Program>> {
        let wgsl = concat!(shader!("result"), shader!("exchange"), shader!("fold"));
        context.built_in(format!("spmv_fold{}", self.invocations), || self.sized(wgsl))
    }

    pub fn gather(self, context: &DeviceContext) -> Result<Arc<Program>> {
        context.built_in(format!("spmv_gather{}", self.invocations), || self.sized(shader!("gather")))
    }

    fn sized(self, wgsl: &str) -> String {
        format!("{wgsl} const INVOCATIONS = {}u;", self.invocations)
    }
}
