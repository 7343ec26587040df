//! An operand on the device, and the WGSL with which a kernel loads it.

use crate::data::Layout;
use crate::plan::{BINDING_ALIGNMENT, Region};

/// What every kernel that multiplies starts with.
pub(super) const COMMON: &str = include_str!("../../../shaders/matmul/common.wgsl");
const OPERAND: &str = include_str!("../../../shaders/matmul/operand.wgsl");

/// A part of a matrix on the device. The layout counts from the start of the region.
#[derive(Clone, Copy)]
pub(super) struct DeviceOperand {
    pub region: Region,
    pub layout: Layout,
    pub is_f16: bool,
}

impl DeviceOperand {
    /// The smallest binding of a buffer that holds all of `layout`.
    pub fn within(buffer: Region, layout: Layout, value_bytes: usize) -> Self {
        let start = (layout.offset * value_bytes) as u64 / BINDING_ALIGNMENT * BINDING_ALIGNMENT;
        let end = ((layout.offset + layout.span()).next_multiple_of(4) * value_bytes) as u64;
        Self {
            region: buffer.part(start, end - start),
            layout: Layout { offset: layout.offset - start as usize / value_bytes, ..layout },
            is_f16: value_bytes == 2,
        }
    }

    pub fn of_f32(region: Region, layout: Layout) -> Self {
        Self { region, layout, is_f16: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Direction {
    AlongK,
    AlongLines,
    Scalar,
}

/// How a kernel loads an operand, whose layout has a row for each line and a column for each k.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Load {
    direction: Direction,
    is_f16: bool,
}

impl Load {
    pub fn of(&DeviceOperand { layout, is_f16, .. }: &DeviceOperand) -> Self {
        let in_vec4s = |layout: Layout| {
            layout.column_stride == 1
                && layout.offset.is_multiple_of(4)
                && (layout.rows == 1 || layout.row_stride.is_multiple_of(4))
        };
        let direction = match (in_vec4s(layout), in_vec4s(layout.transposed())) {
            (true, _) => Direction::AlongK,
            (_, true) => Direction::AlongLines,
            _ => Direction::Scalar,
        };
        Self { direction, is_f16 }
    }

    /// The same operand, loaded a value at a time.
    pub fn scalar(self) -> Self {
        Self { direction: Direction::Scalar, ..self }
    }

    pub fn is_along_k(self) -> bool {
        self.direction == Direction::AlongK
    }

    pub fn name(self) -> String {
        format!("{}{}", ['k', 'l', 's'][self.direction as usize], if self.is_f16 { "16" } else { "" })
    }

    pub fn wgsl(self, name: &str, binding: u32, lines: &str) -> String {
        let (word, values) = match (self.direction, self.is_f16) {
            (Direction::Scalar, false) => ("f32", "OPERAND[at]"),
            (Direction::Scalar, true) => ("u32", "unpack2x16float(OPERAND[at / 2u] >> (at % 2u * 16u)).x"),
            (_, false) => ("vec4f", "OPERAND[at / 4u]"),
            (_, true) => {
                ("vec2u", "unpack2x16float(OPERAND[at / 4u].x), unpack2x16float(OPERAND[at / 4u].y)")
            }
        };
        let text = format!(
            "{OPERAND}
            alias OPERAND_word = {word};
            const OPERAND_BINDING = {binding};
            const OPERAND_ALONG_K = {};
            const OPERAND_ALONG_LINES = {};
            fn OPERAND_load(at: u32) -> vec4f {{ return vec4f({values}); }}
            fn OPERAND_lines() -> u32 {{ return shape.{lines}; }}\n",
            self.direction == Direction::AlongK,
            self.direction == Direction::AlongLines,
        );
        text.replace("OPERAND", name)
    }
}
