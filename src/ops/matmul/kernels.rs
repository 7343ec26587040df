//! The kernels of a multiply, and which one suits a shape and a device.

use std::sync::Arc;

use crate::data::Layout;
use crate::kernel::Program;
use crate::plan::Workshop;
use crate::{DeviceInfo, DeviceKind, Result};

const COMMON: &str = include_str!("../../../shaders/matmul/common.wgsl");
const OPERAND: &str = include_str!("../../../shaders/matmul/operand.wgsl");
const TILED: &str = include_str!("../../../shaders/matmul/tiled.wgsl");
const THIN: &str = include_str!("../../../shaders/matmul/thin.wgsl");
const SOFTWARE: &str = include_str!("../../../shaders/matmul/software.wgsl");
const FOLD: &str = include_str!("../../../shaders/matmul/fold.wgsl");

/// The most terms in one running sum. Rounding errors grow with it.
const RUN: usize = 256;
/// The workgroup memory of the largest tile, a little over WebGPU's default limit.
const WIDE_TILE_BYTES: u32 = 16_512;
pub(super) const FOLD_INVOCATIONS: usize = 128;
pub(super) const PLANES_A_STEP: usize = 64;

/// How a kernel loads an operand, whose layout has a row for each line and a column for each k.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Load {
    AlongK,
    AlongLines,
    Scalar,
}

impl Load {
    fn of(layout: &Layout) -> Self {
        let in_vec4s = |layout: &Layout| {
            layout.column_stride == 1
                && layout.offset.is_multiple_of(4)
                && (layout.rows == 1 || layout.row_stride.is_multiple_of(4))
        };
        match (in_vec4s(layout), in_vec4s(&layout.transposed())) {
            (true, _) => Self::AlongK,
            (_, true) => Self::AlongLines,
            _ => Self::Scalar,
        }
    }

    fn letter(self) -> char {
        match self {
            Self::AlongK => 'k',
            Self::AlongLines => 'l',
            Self::Scalar => 's',
        }
    }

    fn wgsl(self, name: &str, binding: u32, lines: &str) -> String {
        let word = if self == Self::Scalar { "f32" } else { "vec4f" };
        let text = format!(
            "{OPERAND}
            alias OPERAND_word = {word};
            const OPERAND_BINDING = {binding};
            const OPERAND_ALONG_K = {};
            const OPERAND_ALONG_LINES = {};
            fn OPERAND_lines() -> u32 {{ return shape.{lines}; }}\n",
            self == Self::AlongK,
            self == Self::AlongLines,
        );
        text.replace("OPERAND", name)
    }
}

/// A kernel that multiplies. Each shader describes its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Variant {
    Tiled { rows: usize, columns: usize },
    Thin { invocations: usize, lanes: usize, lanes_adjacent: bool },
    Software { shuffles: bool },
}

impl Variant {
    /// A result this narrow is computed as its transpose, so that the short side is always the rows.
    pub const NARROW: usize = 32;

    /// `b` has a row for each column of the result.
    pub fn choose(m: usize, b: &Layout, device: &DeviceInfo) -> Self {
        let (n, k) = (b.rows, b.columns);
        let software = device.kind == DeviceKind::Software;
        if m <= 4 {
            let invocations = if software { 16 } else { 128 };
            let lanes_adjacent = b.is_by_rows();
            // Lanes make loads along K adjacent, and give work to invocations that have no columns.
            let for_loads = if lanes_adjacent && !software { 32 } else { 1 };
            let for_work = invocations / n.div_ceil(4).next_power_of_two().min(invocations);
            let lanes = for_loads.max(for_work).min(k.div_ceil(16).next_power_of_two());
            return Self::Thin { invocations, lanes, lanes_adjacent };
        }
        if software {
            return Self::Software { shuffles: device.has_subgroups_of(8) };
        }
        let fills_device = m.div_ceil(128) * n.div_ceil(128) >= device.fill() as usize / 8;
        let [rows, columns] = match m {
            ..=16 => [16, 128],
            17..=32 => [32, 128],
            65.. if n > 64 && fills_device && device.limits.workgroup_bytes >= WIDE_TILE_BYTES => [128, 128],
            _ => [64, 64],
        };
        Self::Tiled { rows, columns }
    }

    /// The rows and columns that one workgroup computes.
    pub fn tile(self) -> [usize; 2] {
        match self {
            Self::Tiled { rows, columns } => [rows, columns],
            Self::Software { .. } => [32, 64],
            Self::Thin { invocations, lanes, .. } => [4, 4 * invocations / lanes],
        }
    }

    /// The length of K in a step, a power of two.
    pub fn step(self) -> usize {
        match self {
            Self::Thin { lanes, .. } => RUN.max(lanes * RUN / 2),
            _ => RUN,
        }
    }

    pub fn program(self, workshop: &Workshop, layouts: [Layout; 2]) -> Result<Arc<Program>> {
        let scalar = matches!(self, Self::Software { .. });
        let [a, b] = layouts.map(|layout| if scalar { Load::Scalar } else { Load::of(&layout) });
        let [rows, columns] = self.tile();
        let family = match self {
            Self::Tiled { .. } => "tiled".into(),
            Self::Software { .. } => "software".into(),
            Self::Thin { lanes, lanes_adjacent, .. } => {
                format!("thin{lanes}{}", if lanes_adjacent { "k" } else { "l" })
            }
        };
        let name = format!("matmul_{family}_{rows}x{columns}_{}{}", a.letter(), b.letter());
        workshop.built_in(name, || self.wgsl([a, b]))
    }

    fn wgsl(self, [a, b]: [Load; 2]) -> String {
        let kernel = match self {
            Self::Tiled { rows, columns } => {
                format!(
                    "{TILED} const TILE_M = {rows}u; const TILE_N = {columns}u; const WIDE = {};",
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
        format!(
            "{COMMON}{}{}{kernel} const STEP = {}u;",
            a.wgsl("a", 1, "m"),
            b.wgsl("b", 2, "n"),
            self.step()
        )
    }
}

pub(super) fn fold(workshop: &Workshop, in_place: bool) -> Result<Arc<Program>> {
    let name = if in_place { "matmul_fold_in_place" } else { "matmul_fold" };
    workshop.built_in(name.into(), || {
        format!(
            "{FOLD}
            const INVOCATIONS = {FOLD_INVOCATIONS}u;
            const PLANES_A_STEP = {PLANES_A_STEP}u;
            const IN_PLACE = {in_place};"
        )
    })
}
