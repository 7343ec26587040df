//! The plan of a multiply: for each block of the result, a stage for each panel of K, then a readback.

use std::ops::Range;

use super::blocking::Blocking;
use super::cooperative::{Cooperative, NOTES_BYTES};
use super::kernels::{self, Choice, FOLD_INVOCATIONS, PLANES_A_STEP, Variant};
use super::operand::{DeviceOperand, Load};
use super::panels::Panels;
use super::problem::Problem;
use crate::data::Layout;
use crate::plan::{self, DeviceContext, Launch, PlanBuilder, Region, ReusedBuffer, float};
use crate::util::pieces;
use crate::{Error, Result};

/// Keeps a fold under old lavapipe's cap on loop iterations.
const MAX_FOLD_STEPS: u32 = 256;
/// A binding that a kernel declares and never touches still needs a buffer.
const UNUSED_BYTES: u64 = 16;

/// A block of the result, and its place among the blocks.
struct Block {
    rows: Range<usize>,
    columns: Range<usize>,
    down: usize,
}

struct Planner<'p, 'a> {
    context: &'p DeviceContext,
    problem: &'p Problem<'a>,
    blocking: Blocking,
    plan: &'p mut PlanBuilder<'a>,
    operands: [Panels<'a>; 2],
    c: Option<Panels<'a>>,
    /// The job's own buffers, where it needs them.
    sums: Option<Region>,
    carry: Option<Region>,
    out: Option<Region>,
    /// For cooperative matrices: the two operands as f16, and the notes, which hold the scale of each line in each step.
    packed: [ReusedBuffer; 3],
}

/// Adds the multiply to `plan`, in at most `memory` bytes of its own, without the blocks that are finished.
pub(super) fn plan<'a>(
    context: &DeviceContext,
    problem: &Problem<'a>,
    choice: Choice,
    memory: u64,
    is_finished: &dyn Fn(&plan::Block) -> bool,
    plan: &mut PlanBuilder<'a>,
) -> Result<()> {
    let [m, n, k] = problem.shape();
    if m == 0 || n == 0 {
        return Ok(());
    }
    if let Some((out, buffer)) = problem.out.as_ref().and_then(|out| Some((out, out.data.on_device()?))) {
        let ignores_contents = problem.beta == 0.0 || problem.c.is_some();
        plan.resident_result(buffer, ignores_contents && m * n == out.data.len());
    }
    let blocking = Blocking::new(problem, choice, &context.device, memory);
    let Blocking { block: [rows, columns], panel, gather, direct, segments, .. } = blocking;
    if problem.operands.iter().zip(gather).any(|(operand, gather)| gather && operand.data.is_f16()) {
        return Err(Error::input(
            "an f16 operand on the device has a stride along K that is too long for a binding",
        )
        .with_hint("store it transposed, or leave it on the host"));
    }
    let panels = k.div_ceil(panel.max(1));
    // Columns of blocks are outermost, so B's panels serve a whole column, and A's serve again in the next.
    let a_wanted = if columns < n { m.div_ceil(rows) * panels } else { 1 };
    let [a, b] = &problem.operands;
    let plane_bytes = (rows * columns.next_multiple_of(4)) as u64 * 4;
    let mut scratch = |needed: bool, bytes: u64| needed.then(|| plan.scratch(bytes));
    let carries = segments > blocking.planes().min(PLANES_A_STEP);
    let mut planner = Planner {
        sums: scratch(!direct || problem.out.is_none(), blocking.planes() as u64 * plane_bytes),
        carry: scratch(!direct, if carries { 2 * plane_bytes } else { UNUSED_BYTES }),
        out: scratch(!direct && problem.out.is_none(), plane_bytes),
        operands: [
            Panels::new(a, gather[0], [rows, panel], a_wanted, memory / 8),
            Panels::new(b, gather[1], [columns, panel], panels, memory / 4),
        ],
        c: problem.c.as_ref().map(|c| Panels::new(c, false, [rows, columns], 1, 0)),
        packed: Default::default(),
        context,
        problem,
        blocking,
        plan,
    };
    for columns in pieces(0..n, columns) {
        for (down, rows) in pieces(0..m, rows).enumerate() {
            if !is_finished(&problem.output_block([rows.clone(), columns.clone()])) {
                planner.block(&Block { rows, columns: columns.clone(), down })?;
            }
        }
    }
    Ok(())
}

impl Planner<'_, '_> {
    fn block(&mut self, block: &Block) -> Result<()> {
        let Blocking { panel, segment, direct, .. } = self.blocking;
        let (rows, columns, k) = (block.rows.len(), block.columns.len(), self.problem.shape()[2]);
        let padded = Layout { row_stride: columns.next_multiple_of(4), ..Layout::row_major(rows, columns) };
        let resident = self.problem.out.as_ref().and_then(|out| {
            let buffer = self.plan.resident(out.data.on_device()?);
            Some(DeviceOperand::within(buffer, out.layout.block(&block.rows, &block.columns), 4))
        });
        let own = |region: Option<Region>| region.map(|region| DeviceOperand::of_f32(region, padded));
        let sums = own(self.sums).or(resident).expect("the sums are the job's own or the result");
        let out = resident.or(own(self.out)).unwrap_or(sums);

        let mut folded = 0;
        for (index, ks) in pieces(0..k, panel).enumerate() {
            self.multiply(block, index, &ks, sums)?;
            if !direct && (ks.end == k || ks.end.is_multiple_of(segment)) {
                let reached = ks.end.div_ceil(segment);
                self.fold(block, folded..reached, sums, out)?;
                folded = reached;
            }
        }
        if k == 0 {
            self.fold(block, 0..0, sums, out)?;
        }
        if resident.is_none() {
            let (to, pitch) = (
                self.problem.output_block([block.rows.clone(), block.columns.clone()]),
                4 * padded.row_stride,
            );
            self.plan.read_lines(
                out.region.part(0, (rows * pitch) as u64),
                to,
                [4, pitch],
                self.problem.flipped,
            );
        }
        Ok(())
    }

    fn multiply(
        &mut self,
        block: &Block,
        panel: usize,
        ks: &Range<usize>,
        sums: DeviceOperand,
    ) -> Result<()> {
        let Blocking { variant, segment, direct, .. } = self.blocking;
        let (m, n, k) = (block.rows.len(), block.columns.len(), ks.len());
        let whole_k = self.problem.shape()[2];
        let a_index = block.down * whole_k.div_ceil(self.blocking.panel) + panel;
        let a = self.operands[0].get(self.plan, a_index, [block.rows.clone(), ks.clone()]);
        let b = self.operands[1].get(self.plan, panel, [block.columns.clone(), ks.clone()]);
        let program = variant.program(self.context, [&a, &b])?;
        let ([packed_a, packed_b, notes], b_notes) = match variant {
            Variant::Cooperative(kernel) => self.pack(kernel, [a, b])?,
            _ => ([sums.region; 3], 0),
        };
        let alpha = if direct && ks.end == whole_k { self.problem.alpha } else { 1.0 };
        let sizes = [
            ("m", m),
            ("n", n),
            ("k", k),
            ("segment", segment),
            ("a_offset", a.layout.offset),
            ("a_line_stride", a.layout.row_stride),
            ("a_k_stride", a.layout.column_stride),
            ("b_offset", b.layout.offset),
            ("b_line_stride", b.layout.row_stride),
            ("b_k_stride", b.layout.column_stride),
            ("sums_offset", sums.layout.offset / 4),
            ("sums_pitch", sums.layout.row_stride / 4),
            ("sums_plane", m * sums.layout.row_stride / 4),
            ("resume", usize::from(!ks.start.is_multiple_of(segment))),
            ("alpha", float(alpha)),
            ("b_notes", b_notes / NOTES_BYTES),
            ("is_check", usize::from(self.problem.is_check)),
        ];
        let buffers = [
            ("a", a.region),
            ("b", b.region),
            ("sums", sums.region),
            ("packed_a", packed_a),
            ("packed_b", packed_b),
            ("notes", notes),
        ];

        let [tile_rows, tile_columns] = variant.tile();
        let grid = [n.div_ceil(tile_columns), m.div_ceil(tile_rows), k.div_ceil(segment)];
        let steps = k.min(segment).div_ceil(variant.step());
        let launch = Launch { program, fields: &sizes, buffers: &buffers, grid, steps };
        let stage =
            launch.add_to(self.plan, &self.context.device, k.min(variant.step()).next_power_of_two())?;
        stage.weight = m as f64 * n as f64 * k as f64;
        Ok(())
    }

    /// Returns both packed operands and their notes, and where B's notes start. Every block packs anew, as nothing
    /// that a stage has written is brought back after a loss.
    fn pack(&mut self, kernel: Cooperative, operands: [DeviceOperand; 2]) -> Result<([Region; 3], usize)> {
        let sizes =
            operands.map(|DeviceOperand { layout, .. }| kernel.notes_bytes(layout.rows, layout.columns));
        let mut regions = [self.packed[2].scratch(self.plan, sizes[0] + sizes[1]); 3];
        for (side, operand) in operands.iter().enumerate() {
            let Layout { rows, columns: k, offset, row_stride, column_stride } = operand.layout;
            regions[side] = self.packed[side].scratch(self.plan, kernel.packed_bytes(rows, k));
            let (program, [lines, chunk]) = kernel.packer(self.context, Load::of(operand))?;
            let fields = [
                ("m", rows),
                ("k", k),
                ("a_offset", offset),
                ("a_line_stride", row_stride),
                ("a_k_stride", column_stride),
            ];
            let notes = regions[2].part((side * sizes[0]) as u64, sizes[side] as u64);
            let buffers = [("a", operand.region), ("packed", regions[side]), ("notes", notes)];
            let grid = [rows.div_ceil(lines), kernel.padded(k).div_ceil(chunk), 1];
            let launch = Launch { program, fields: &fields, buffers: &buffers, grid, steps: 1 };
            launch.add_to(self.plan, &self.context.device, k.min(chunk).next_power_of_two())?;
        }
        Ok((regions, sizes[0]))
    }

    fn fold(
        &mut self,
        block: &Block,
        segments: Range<usize>,
        sums: DeviceOperand,
        out: DeviceOperand,
    ) -> Result<()> {
        let (m, n) = (block.rows.len(), block.columns.len());
        let Problem { alpha, beta, .. } = *self.problem;
        let last = segments.end == self.blocking.segments;
        let ranges = [block.rows.clone(), block.columns.clone()];
        let c = self.c.as_mut().filter(|_| last).map_or(sums, |c| c.get(self.plan, 0, ranges));
        let program = kernels::fold(self.context, beta != 0.0 && self.c.is_none())?;
        let sizes = [
            ("m", m),
            ("n", n),
            ("sums_pitch", sums.layout.row_stride),
            ("sums_plane", m * sums.layout.row_stride),
            ("first", segments.start),
            ("planes", segments.len()),
            ("segments", self.blocking.segments),
            ("group", self.blocking.segments.isqrt().max(1)),
            ("c_offset", c.layout.offset),
            ("c_row_stride", c.layout.row_stride),
            ("c_column_stride", c.layout.column_stride),
            ("out_offset", out.layout.offset),
            ("out_row_stride", out.layout.row_stride),
            ("out_column_stride", out.layout.column_stride),
            ("alpha", float(alpha)),
            ("beta", float(beta)),
        ];
        let carry = self.carry.expect("a plan that folds has a carry");
        let buffers = [("sums", sums.region), ("c", c.region), ("carry", carry), ("out", out.region)];

        let (grid, steps) =
            ([(m * n).div_ceil(FOLD_INVOCATIONS), 1, 1], segments.len().div_ceil(PLANES_A_STEP).max(1));
        let launch = Launch { program, fields: &sizes, buffers: &buffers, grid, steps };
        let stage = launch.add_to(
            self.plan,
            &self.context.device,
            segments.len().min(PLANES_A_STEP).next_power_of_two(),
        )?;
        (stage.weight, stage.max_steps) = ((m * n * segments.len().max(1)) as f64, MAX_FOLD_STEPS);
        Ok(())
    }
}
