//! How a search is cut up: the queries into blocks, and the train rows into spans. No cut changes a result.

use std::ops::Range;

use super::cooperative::Cooperative;
use super::descriptors::Piece;
use super::kernels::{GROUP, LIST_INVOCATIONS, MAX_LISTED, is_point, screened_groups};
use super::method::Method;
use super::problem::{Problem, Queries};
use super::{Descriptors, Metric};
use crate::plan::DeviceContext;
use crate::util::{even, pieces};
use crate::{DeviceInfo, DeviceKind};

/// A binding can start at every so many padded rows.
pub(super) const ALIGNED_ROWS: usize = 16;
const MAX_PIECE_BYTES: u64 = 1 << 30;
/// More would gain nothing, and would not be kept for the next job. A cooperative screen is so fast that only
/// large blocks and spans pay for their packing and their exact passes.
const MAX_SCRATCH_BYTES: u64 = 64 << 20;
const MAX_COOPERATIVE_SCRATCH_BYTES: u64 = 512 << 20;
/// No one buffer takes more than this part of the job's memory.
const BUFFERS_IN_MEMORY: u64 = 4;
const COOPERATIVE_GAIN: usize = 8;
const MAX_BLOCK: usize = 1 << 16;
/// Cuts are at multiples of this where they can be, which suits every tile.
const GRAIN: usize = 256;
/// Below these, the exact pass is too large a share of the work for a screen to pay.
const LEAST_SCREENED_ROWS: usize = 1 << 15;
const LEAST_SCREENED_QUERIES: usize = 17;
const LEAST_POINT_QUERIES: usize = 65;
/// A lane has at least this many groups for each row that it keeps, and this many in all.
const LANE_SURPLUS: usize = 32;
const LEAST_LANE_GROUPS: usize = 2048;

/// The pieces in which a device keeps descriptors.
pub(super) fn pieces_of(set: &Descriptors, context: &DeviceContext) -> Vec<Piece> {
    let most =
        (context.working_memory() / 2).min(context.device.limits.binding_bytes).min(MAX_PIECE_BYTES) as usize;
    // A binding of a buffer may start some rows before its piece.
    set.pieces(if set.buffer().is_some() { most.saturating_sub(ALIGNED_ROWS * set.pitch()) } else { most })
}

/// The sizes of the cuts, for a job with some memory of its own.
#[derive(Clone, Copy)]
pub(super) struct Blocking<'a> {
    device: &'a DeviceInfo,
    /// The most bytes in any one of the job's own buffers.
    pub buffer_bytes: usize,
    screen: Option<Cooperative>,
}

impl<'a> Blocking<'a> {
    pub fn new(device: &'a DeviceInfo, memory: u64, screen: Option<Cooperative>) -> Self {
        let most = if screen.is_some() { MAX_COOPERATIVE_SCRATCH_BYTES } else { MAX_SCRATCH_BYTES };
        let bytes = (memory / BUFFERS_IN_MEMORY / 2).min(most).min(device.limits.binding_bytes);
        Self { device, buffer_bytes: bytes as usize, screen }
    }

    /// How many of `rest` go into the next block. Finished blocks should come steadily, but each costs a
    /// pass over the train set, and an upload of it if it `streams`.
    pub fn queries(self, problem: &Problem, rest: &Queries, streams: bool) -> usize {
        let (train, fill) = (problem.sides(rest)[1], self.device.saturating_workgroups() as usize);
        let worthwhile = fill << if self.device.kind == DeviceKind::Software { 23 } else { 26 };
        let wanted =
            (worthwhile / (train.len() * (train.width() + 8))).max(fill * if streams { 16 } else { 2 });
        let in_one_span = |_| self.buffer_bytes / 4 / train.len().div_ceil(GROUP);
        let wanted = self.screen.map_or(0, in_one_span).min(COOPERATIVE_GAIN * wanted).max(wanted);
        let listed = Some(problem.needed(rest)).filter(|&k| k <= MAX_LISTED).unwrap_or(0);
        // A sieve has a cursor for each invocation.
        let list_bytes = (8 * (screened_groups(listed) + 1)).max(4 * LIST_INVOCATIONS);
        let most = (self.buffer_bytes / train.pitch().max(self.packed_bytes()).max(list_bytes))
            .min(wanted)
            .clamp(1, MAX_BLOCK);
        size(rest.rows.len(), most)
    }

    /// A piece of the train set in spans, which must each fit a buffer if it `streams`.
    pub fn spans(self, piece: &Piece, queries: usize, pitch: usize, streams: bool) -> Vec<Range<usize>> {
        // A norm takes as much room as 32 queries' minima.
        let most = self.buffer_bytes / 4 / queries.max(GROUP) * GROUP;
        let most = most.min(self.buffer_bytes / self.packed_bytes().max(if streams { pitch } else { 1 }));
        pieces(piece.rows.clone(), size(piece.rows.len(), most.max(1))).collect()
    }

    fn packed_bytes(self) -> usize {
        self.screen.map_or(0, |screen| 2 * screen.width)
    }

    /// How many lists each query has. With few queries, one each would leave the device idle.
    pub fn lanes(self, queries: usize, span_rows: usize, k: usize) -> usize {
        let room = self.buffer_bytes / (queries * 8 * (screened_groups(k) + 1));
        let worthwhile = span_rows / GROUP / (LANE_SURPLUS * k).max(LEAST_LANE_GROUPS);
        (self.device.saturating_workgroups() as usize / queries).min(room).min(worthwhile).max(1)
    }

    /// Whether the scan for points suits a block.
    pub fn scans_points(self, problem: &Problem, block: &Queries) -> bool {
        is_point(problem.metric, problem.sides(block)[1])
            && problem.mask.is_none()
            && self.device.kind != DeviceKind::Software
            && block.rows.len() >= LEAST_POINT_QUERIES
    }

    /// Whether to find candidates by dot products, which take half the arithmetic of differences.
    pub fn screens(self, problem: &Problem, block: &Queries) -> bool {
        matches!(problem.metric, Metric::L2 | Metric::SqEuclidean)
            && self.device.kind != DeviceKind::Software
            && block.method == Method::Screen
            && block.rows.len() >= LEAST_SCREENED_QUERIES
            && !is_point(problem.metric, problem.sides(block)[1])
            && problem.sides(block)[1].len() >= LEAST_SCREENED_ROWS
    }
}

/// The size of nearly equal parts of `total`, none larger than `most`.
fn size(total: usize, most: usize) -> usize {
    let grain = [GRAIN, GRAIN / 2, GROUP].into_iter().find(|&grain| grain <= most).unwrap_or(1);
    even(total, most / grain * grain).next_multiple_of(grain).min(total)
}
