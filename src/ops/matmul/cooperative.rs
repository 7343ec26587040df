//! The multiply on cooperative matrices: its tiles, and the kernels that pack its operands.

use std::sync::Arc;

use super::operand::{COMMON, Load};
use crate::device::Fragments;
use crate::kernel::Program;
use crate::plan::DeviceContext;
use crate::{Backend, Result};

const KERNEL: &str = include_str!("../../../shaders/matmul/cooperative.wgsl");
const PACK: &str = include_str!("../../../shaders/matmul/pack.wgsl");

const REPAIR: &str = include_str!("../../../shaders/matmul/repair.wgsl");
/// What stands in for that with one part.
const NO_REPAIR: &str = "
    fn begin_step(origin: vec2u, begin: u32, index: u32) -> bool { return true; }
    fn add_quad(flush: Flush, origin: vec2u, at: vec2u, old: vec4f, own: vec4f) -> vec4f { return (old + own) * flush.scale; }
    fn end_step(flush: Flush, origin: vec2u, stretch: Stretch, have_run: bool, index: u32) {}";
/// The flags in a line's notes, and a count for `unrolled`.
const SHARED_CONSTANTS: [(&str, usize); 3] =
    [("IS_OUT_OF_RANGE", 1 << 8), ("IS_MOSTLY_TINY", 1 << 9), ("FOUR", 4)];
/// The bytes of four lines' notes.
pub(super) const NOTES_BYTES: usize = 32;

/// The length of K in workgroup memory.
const DEPTH: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Cooperative {
    fragments: Fragments,
    /// The f16 parts of a value: two for an f32 result.
    pub f16_parts: usize,
    /// Down and across: the subgroups of a workgroup, and the fragments of a subgroup.
    subgroups: [usize; 2],
    held: [usize; 2],
}

impl Cooperative {
    /// The default first, and then others that give the same bits.
    pub fn candidates(context: &DeviceContext, f16_parts: usize, [m, n, k]: [usize; 3]) -> Vec<Self> {
        let Some(fragments) = context.device.fragments else { return Vec::new() };
        // Fragments of 8 run on the units that do plain f32, where three products cannot gain.
        let has_gain = !fragments.are_emulated && (f16_parts == 1 || fragments.side == 16);
        let is_large =
            m.min(n).min(k) >= 128 * f16_parts && m as f64 * n as f64 * k as f64 >= f64::from(1 << 29);
        let (large, small) = ([[2, 2 * f16_parts], [4, 4 / f16_parts]], [[2, 2], [2, 2]]);
        let fills_device =
            m.div_ceil(128) * n.div_ceil(128) >= context.device.saturating_workgroups() as usize / 8;
        let own = if fills_device { [large, small] } else { [small, large] };
        let tilings: &[_] = match (fragments.side, fragments.lanes, f16_parts) {
            // Two parts need a sum of fragments, which Metal does not have.
            (.., 2) if context.device.backend == Backend::Metal => &[],
            _ if !context.validation.wants(has_gain && is_large) => &[],
            _ if fragments.are_emulated => &[[[2, 2], [2, 2]], [[1, 2], [2, 2]]],
            (8, ..) => &[[[2, 2], [4, 4]], [[2, 4], [4, 2]]],
            (_, 64, _) => &[[[2, 2], [4, 4]], [[2, 2], [2, 2]]],
            _ => &own,
        };
        let fits = |own: &Self| own.workgroup_bytes() <= context.device.limits.workgroup_bytes as usize;
        tilings
            .iter()
            .map(|&[subgroups, held]| Self { fragments, f16_parts, subgroups, held })
            .filter(fits)
            .collect()
    }

    pub fn tile(self) -> [usize; 2] {
        [0, 1].map(|side| self.subgroups[side] * self.held[side] * self.fragments.side)
    }

    /// Each step ends with a pass over the tile's sums. One part has no scales to keep local, and half the time.
    pub fn step(self) -> usize {
        match self.f16_parts {
            _ if self.fragments.are_emulated => 256,
            2 => 4096,
            _ => 8192,
        }
    }

    /// The length of K that is summed from zero, and that it is padded to.
    fn run(self) -> usize {
        128 / self.f16_parts
    }

    fn invocations(self) -> usize {
        self.subgroups[0] * self.subgroups[1] * self.fragments.lanes
    }

    /// Room for a fragment of each subgroup, and for the slab of a repair.
    fn spill_quads(self) -> usize {
        let fragments = self.subgroups[0] * self.subgroups[1] * self.fragments.side.pow(2) / 4;
        fragments.max((self.f16_parts - 1) * 2 * self.tile().iter().sum::<usize>())
    }

    fn workgroup_bytes(self) -> usize {
        let [rows, columns] = self.tile();
        let slab = (rows + columns) * 2 * self.f16_parts * DEPTH + 16 * self.fragments.side;
        let repair = (rows + columns) / 4 * NOTES_BYTES + rows * columns / 8 + 8 * self.invocations() + 32;
        slab + 16 * self.spill_quads() + 16 + (self.f16_parts - 1) * repair
    }

    pub fn packed_bytes(self, lines: usize, k: usize) -> usize {
        lines * self.padded(k) * 2 * self.f16_parts
    }

    pub fn padded(self, k: usize) -> usize {
        k.next_multiple_of(self.run())
    }

    /// Whole bindings, so that B's can follow A's.
    pub fn notes_bytes(self, lines: usize, k: usize) -> usize {
        (NOTES_BYTES * lines.div_ceil(4) * k.div_ceil(self.step()))
            .next_multiple_of(crate::plan::BINDING_ALIGNMENT as usize)
    }

    pub fn family(self) -> String {
        format!("{}{}", ["half", "split"][self.f16_parts - 1], self.subgroups[0] * self.subgroups[1])
    }

    /// `operands` declares A and B.
    pub fn wgsl(self, operands: &str) -> String {
        let (Self { fragments: Fragments { side, lanes, .. }, f16_parts, subgroups, held }, [rows, columns]) =
            (self, self.tile());
        let words = |lines: usize| lines * f16_parts * DEPTH / 8 / self.invocations();
        let blocks = (rows * columns / 16).div_ceil(self.invocations());
        let constants = [
            ("PLANES", f16_parts),
            ("DEPTH", DEPTH),
            ("RUN", self.run()),
            ("STEP", self.step()),
            ("SUBGROUPS_DOWN", subgroups[0]),
            ("SUBGROUPS_ACROSS", subgroups[1]),
            ("DOWN", held[0]),
            ("ACROSS", held[1]),
            ("FRAGMENTS", held[0] * held[1]),
            // Metal documents no sum of fragments, so the kernel that it uses must not contain one.
            ("TOTALLED", held[0] * held[1] * (f16_parts - 1)),
            ("LAYERS", DEPTH / side),
            ("SLABS", self.run() / DEPTH),
            ("A_WORDS", words(rows)),
            ("B_WORDS", words(columns)),
            ("LANE_QUADS", (side * side / 4).div_ceil(lanes)),
            ("SPILL_QUADS", self.spill_quads()),
            ("PLAIN_DOWN", blocks.min(2)),
            ("PLAIN_ACROSS", blocks.div_ceil(2)),
            ("PLAIN_ROWS", 4 * blocks),
            ("PLAIN_FETCHES", (rows + columns).div_ceil(self.invocations())),
        ];
        let repair = if f16_parts == 2 { REPAIR } else { NO_REPAIR };
        self.fragments.wgsl(
            &format!("{COMMON}{operands}{KERNEL}{repair}"),
            &[&constants[..], &SHARED_CONSTANTS].concat(),
        )
    }

    /// The kernel that packs an operand, and the lines and the length of K that one workgroup takes.
    pub fn packer(self, context: &DeviceContext, load: Load) -> Result<(Arc<Program>, [usize; 2])> {
        let invocations = if self.fragments.are_emulated { 32 } else { 256 };
        // Neighbours read neighbouring memory. Two parts read a step twice, which must stay in the cache meanwhile.
        let quads = match (load.is_along_k(), self.f16_parts) {
            (true, 2) => 1,
            (true, _) | (false, 2) => 4,
            (false, _) => 16,
        };
        let chunk = if self.f16_parts == 2 { self.step() } else { 8 * invocations / quads };
        let constants = [
            ("PLANES", self.f16_parts),
            ("DEPTH", DEPTH),
            ("RUN", self.run()),
            ("CHUNK", chunk),
            ("QUADS", quads),
            ("INVOCATIONS", invocations),
        ];
        let name = format!("matmul_pack{}_{}", self.f16_parts, load.name());
        let program = context.trusted(name, || {
            self.fragments
                .wgsl(&(load.wgsl("a", 1, "m") + PACK), &[&constants[..], &SHARED_CONSTANTS].concat())
        })?;
        Ok((program, [4 * quads, chunk]))
    }
}
