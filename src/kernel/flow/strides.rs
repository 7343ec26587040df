//! Finds a kernel that divides its data among all the invocations of its grid, which it counts by `num_workgroups`.
//!
//! Either each invocation strides by that number, or it takes a run of the data's length divided by that number.

use naga::{BinaryOperator, Expression, ScalarKind, Span};

use super::facts::{GRID, ID, SHARE, STRIDED, STRIDED_SHIFT, settled};
use super::{Fact, Flow, Labels, Slot};

impl Flow<'_> {
    fn note_stride(&mut self, labels: Labels, span: Span) {
        for (axis, found) in self.findings.grid_strides.iter_mut().enumerate() {
            if labels >> STRIDED_SHIFT >> axis & 1 == 1 {
                found.get_or_insert(span);
            }
        }
    }

    pub(super) fn note_write(&mut self, Fact(indices, slot): Fact, span: Span) {
        if let Some(Slot::Storage(_)) = slot {
            self.note_stride(indices, span);
        }
    }

    /// The labels of an operator's or a built-in function's result.
    pub(super) fn operate(&mut self, expression: &Expression, operands: &[Fact], span: Span) -> Labels {
        use BinaryOperator::*;
        let all = operands.iter().fold(0, |all, operand| all | operand.0);
        let strided = if all & ID != 0 { (all & GRID) << STRIDED_SHIFT } else { 0 };
        settled(match *expression {
            Expression::Binary { op: Add, .. } => all | strided,
            Expression::Binary { op: Multiply, .. } if all & SHARE != 0 => all | strided,
            Expression::Binary { op: Divide, .. } if operands[1].0 & GRID != 0 => all | SHARE,
            Expression::Binary { op: Less | LessEqual | Greater | GreaterEqual, .. } => {
                self.note_stride(all, span);
                all
            }
            // The seed of a random number may take in the grid's size too.
            Expression::Binary { op: ExclusiveOr | Modulo | ShiftRight, .. }
            | Expression::As { kind: ScalarKind::Float, .. } => all & !STRIDED,
            _ => all,
        })
    }
}
