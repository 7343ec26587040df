//! The kernels of a multiply, and which one suits a shape and a device.

use std::sync::Arc;

use super::cooperative::Cooperative;
use super::operand::{COMMON, DeviceOperand, Load};
use crate::data::Layout;
use crate::kernel::Program;
use crate::plan::DeviceContext;
use crate::{DeviceInfo, DeviceKind, Result};

const TILED: &str = include_str!("../../../shaders/matmul/tiled.wgsl");
const THIN: &str = include_str!("../../../shaders/matmul/thin.wgsl");
const SOFTWARE: &str = include_str!("../../../shaders/matmul/software.wgsl");
const FOLD: &str = include_str!("../../../shaders/matmul/fold.wgsl");

/// The most terms in one running sum. Rounding errors grow with it.
const RUN: usize = 256;
/// The workgroup memory of the largest tile, a little over WebGPU's default limit.
const WIDE_TILE_BYTES: u32 = 16_512;
/// Enough for any deep tile.
const DEEP_TILE_BYTES: u32 = 24 << 10;
pub(super) const FOLD_INVOCATIONS: usize = 128;
pub(super) const PLANES_A_STEP: usize = 64;

/// A kernel that multiplies. Each shader describes its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Variant {
    Tiled { rows: usize, columns: usize, depth: usize },
    Thin { invocations: usize, lanes: usize, lanes_adjacent: bool },
    Software { shuffles: bool },
    Cooperative(Cooperative),
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Choice {
    /// It fixes the order of summation, which `variant` keeps.
    pub default: Variant,
    pub variant: Variant,
}

impl Variant {
    /// A result this narrow is computed as its transpose, so that the short side is always the rows.
    pub const NARROW: usize = 32;

    /// The default first, and then others that give the same bits. `b` has a row for each column of the result.
    pub fn plain(m: usize, b: &Layout, device: &DeviceInfo, shuffles: bool) -> Vec<Self> {
        let (n, k) = (b.rows, b.columns);
        let software = device.kind == DeviceKind::Software;
        if m <= 4 {
            let invocations = if software { 16 } else { 128 };
            let lanes_adjacent = b.is_by_rows();
            // Lanes make loads along K adjacent, and give work to invocations that have no columns.
            let for_loads = match lanes_adjacent {
                _ if software => 1,
                true => (k / 128).next_power_of_two().clamp(32, invocations),
                false => 4,
            };
            let for_work = invocations / n.div_ceil(4).next_power_of_two().min(invocations);
            let lanes = for_loads.max(for_work).min(k.div_ceil(16).next_power_of_two());
            return vec![Self::Thin { invocations, lanes, lanes_adjacent }];
        }
        if software {
            return vec![Self::Software { shuffles }];
        }
        let fills_device = m.div_ceil(128) * n.div_ceil(128) >= device.saturating_workgroups() as usize / 8;
        let has_room = device.limits.workgroup_bytes >= WIDE_TILE_BYTES;
        let tiles: &[_] = match m {
            ..=16 => &[[16, 128]],
            17..=32 => &[[32, 128], [16, 128]],
            65.. if n > 64 && fills_device && has_room => &[[128, 128], [64, 64], [32, 128]],
            65.. if n > 64 && has_room => &[[64, 64], [128, 128], [32, 128]],
            _ => &[[64, 64], [32, 128]],
        };
        // Small tiles wait for memory, which gives more in longer pieces.
        let is_roomy = device.kind == DeviceKind::Discrete
            && device.limits.workgroup_bytes >= DEEP_TILE_BYTES
            && device.limits.workgroup_invocations >= 512;
        let depth = |rows| if rows < 128 && is_roomy { 32 } else { 16 };
        tiles.iter().map(|&[rows, columns]| Self::Tiled { rows, columns, depth: depth(rows) }).collect()
    }

    /// The rows and columns that one workgroup computes.
    pub fn tile(self) -> [usize; 2] {
        match self {
            Self::Tiled { rows, columns, .. } => [rows, columns],
            Self::Software { .. } => [32, 64],
            Self::Cooperative(own) => own.tile(),
            Self::Thin { invocations, lanes, .. } => [4, 4 * invocations / lanes],
        }
    }

    /// The length of K in a step, a power of two.
    pub fn step(self) -> usize {
        match self {
            Self::Thin { lanes, .. } => RUN.max(lanes * RUN / 2),
            Self::Cooperative(own) => own.step(),
            _ => RUN,
        }
    }

    pub fn name(self) -> String {
        let family = match self {
            Self::Tiled { .. } => "tiled".into(),
            Self::Software { .. } => "software".into(),
            Self::Cooperative(own) => own.family(),
            Self::Thin { lanes, lanes_adjacent, .. } => {
                format!("thin{lanes}{}", if lanes_adjacent { "k" } else { "l" })
            }
        };
        format!("matmul_{family}_{}x{}", self.tile()[0], self.tile()[1])
    }

    pub fn program(self, context: &DeviceContext, operands: [&DeviceOperand; 2]) -> Result<Arc<Program>> {
        let scalar = matches!(self, Self::Software { .. });
        let [a, b] = operands.map(Load::of).map(|load| if scalar { load.scalar() } else { load });
        context.trusted(format!("{}_{}{}", self.name(), a.name(), b.name()), || self.wgsl([a, b]))
    }

    fn wgsl(self, [a, b]: [Load; 2]) -> String {
        let operands = a.wgsl("a", 1, "m") + &b.wgsl("b", 2, "n");
        let kernel = match self {
            Self::Cooperative(own) => return own.wgsl(&operands),
            Self::Tiled { rows, columns, depth } => {
                format!(
                    "{TILED} const TILE_M = {rows}u; const TILE_N = {columns}u; const WIDE = {}; const DEPTH = {depth}u;",
                    rows == 128
                )
            }
            Self::Software { shuffles } => {
                let rows = if shuffles { "subgroupShuffle(own, lane)" } else { "a_quad(row + 4u * lane, k)" };
                format!(
                    "{SOFTWARE} fn four_rows(own: vec4f, lane: u32, row: u32, k: u32) -> vec4f {{ return {rows}; }}"
                )
            }
            Self::Thin { invocations, lanes, lanes_adjacent } => format!(
                "{THIN}
                const INVOCATIONS = {invocations}u;
                const LANES = {lanes}u;
                const LANES_ADJACENT = {lanes_adjacent};"
            ),
        };
        format!("{COMMON}{operands}{kernel} const STEP = {}u;", self.step())
    }
}

pub(super) fn fold(context: &DeviceContext, in_place: bool) -> Result<Arc<Program>> {
    let name = if in_place { "matmul_fold_in_place" } else { "matmul_fold" };
    context.trusted(name.into(), || {
        format!(
            "{FOLD}
            const INVOCATIONS = {FOLD_INVOCATIONS}u;
            const PLANES_A_STEP = {PLANES_A_STEP}u;
            const IN_PLACE = {in_place};"
        )
    })
}
