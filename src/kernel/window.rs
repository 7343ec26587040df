//! The host's side of `shaders/common/slice.wgsl`: what a dispatch is told, and what it reports.

use bytemuck::{Pod, Zeroable};

use crate::{Error, Result};

/// A dispatch is rows of this many workgroups, which keeps it within 65,535 a dimension.
pub(crate) const ROW: u32 = 1 << 15;
/// In place of a dispatch's first workgroup, says that it has the shape of its whole window.
pub(crate) const WHOLE: u32 = u32::MAX;
/// The most workgroups in a window.
pub(crate) const MAX_WORKGROUPS: u32 = 1 << 30;
/// Workgroups count themselves in this many counters, as they would all queue for a single one.
pub(crate) const COUNTERS: usize = 64;
/// Words from one counter to the next: each has a cache line.
pub(crate) const COUNTER_STRIDE: usize = 32;
/// The out-of-bounds accesses that a submission can report. They fill the room between the counters.
pub(crate) const FAULT_RECORDS: usize = 2 * COUNTERS;
pub(super) const RECORD_WORDS: usize = size_of::<FaultRecord>() / 4;
/// The counters, and the flag for loops cut short.
pub(crate) const PROOF_WORDS: usize = COUNTERS * COUNTER_STRIDE + 1;
/// Scattered order keeps workgroups together in blocks, but has at least 2^this of them if it can.
const MIN_BLOCK_COUNT_BITS: u32 = 16;

/// One dispatch's part of a stage. The shader documents the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct Window {
    pub origin: [u32; 3],
    pub first: u32,
    pub extent: [u32; 3],
    pub step_begin: u32,
    pub grid: [u32; 3],
    pub step_end: u32,
    pub count: [u32; 3],
    pub two: u32,
    pub blocks: u32,
    pub block_bits: u32,
    pub column_bits: u32,
    pub rows: u32,
    pub first_record: u32,
    pub record_mask: u32,
    pub kernel: u32,
    pub one: u32,
    pub ticket: u32,
    pub fuel: u32,
    pub quantum: u32,
    pub slot_mask: u32,
    pub frames_at: u32,
    pub frame_words: u32,
    pub started_below: u32,
    pub tallies: u32,
    pub round: u32,
    pub padding: [u32; 3],
}

/// Every dispatch looks its window up, so this takes only the fields that differ among those of one slice.
impl std::hash::Hash for Window {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        (
            self.origin,
            self.extent,
            self.count[0],
            self.first,
            self.step_begin,
            self.kernel,
            self.ticket,
            self.round,
        )
            .hash(state);
    }
}

/// The fault records of each of the jobs that share a submission. No job's faults can crowd out another's.
fn records_each(jobs: usize) -> usize {
    FAULT_RECORDS / jobs.next_power_of_two()
}

impl Window {
    /// The whole of `grid`, in plain order.
    pub fn whole(grid: [u32; 3]) -> Self {
        Self { extent: grid, grid, count: [u32::MAX; 3], one: 1, two: 2, ..Self::default() }
    }

    /// The workgroups of `size` that cover `count` invocations.
    pub fn counted(count: [u32; 3], size: [u32; 3]) -> Result<Self> {
        if let Some(axis) = (0..3).find(|&axis| count[axis].checked_next_multiple_of(size[axis]).is_none()) {
            let (count, limit) = (count[axis], u32::MAX / size[axis] * size[axis]);
            return Err(Error::input(format!("a count of {count} is more than the limit of {limit}")));
        }
        Ok(Self { count, ..Self::whole(std::array::from_fn(|axis| count[axis].div_ceil(size[axis]))) })
    }

    /// The same for one of the `jobs` in a submission.
    pub fn of_job(self, job: usize, jobs: usize) -> Self {
        let records = records_each(jobs);
        Self { first_record: (job * records) as u32, record_mask: records as u32 - 1, ..self }
    }

    pub fn is_scattered(&self) -> bool {
        self.blocks > 0
    }

    /// The number of workgroups that it covers, or `u32::MAX` for more.
    pub fn workgroups(&self) -> u32 {
        self.extent.iter().fold(1, |product, &side| product.saturating_mul(side))
    }

    /// The same workgroups, in plain order.
    pub fn plain(self) -> Self {
        Self { blocks: 0, ..self }
    }

    /// The same workgroups, in an order of which every stretch is a fair sample.
    pub fn scattered(self) -> Self {
        let workgroups = self.workgroups().max(1);
        let block_bits = workgroups.ilog2().saturating_sub(MIN_BLOCK_COUNT_BITS);
        let blocks = workgroups >> block_bits;
        let column_bits = blocks.ilog2().div_ceil(2);
        Self { blocks, block_bits, column_bits, rows: blocks.div_ceil(1 << column_bits), ..self }
    }
}

/// An out-of-bounds access, as `report` writes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
#[repr(C)]
pub(crate) struct FaultRecord {
    is_taken: u32,
    pub kernel: u32,
    pub code: u32,
    pub index: u32,
    pub length: u32,
    pub invocation: [u32; 3],
}

/// What the kernels of one slice reported.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Tally {
    /// The workgroups that ran to their end.
    pub workgroups: u64,
    pub loops_cut_short: bool,
    /// Each with the number of its record.
    pub faults: Vec<(usize, FaultRecord)>,
}

impl Tally {
    pub fn read(proof: &[u32]) -> Self {
        let counters = proof.iter().step_by(COUNTER_STRIDE).take(COUNTERS);
        let record = |number: usize| {
            let words =
                &proof[number / 2 * COUNTER_STRIDE + (number % 2 + 1) * RECORD_WORDS..][..RECORD_WORDS];
            (words[0] != 0).then(|| (number, *bytemuck::from_bytes(bytemuck::cast_slice(words))))
        };
        Self {
            faults: (0..FAULT_RECORDS).filter_map(record).collect(),
            workgroups: counters.map(|&count| u64::from(count)).sum(),
            loops_cut_short: proof[PROOF_WORDS - 1] != 0,
        }
    }

    /// The fault of one of the `jobs` in the submission: that of its earliest kernel, with the lowest invocation id.
    pub fn fault_of(&self, job: usize, jobs: usize) -> Option<&FaultRecord> {
        let own = self.faults.iter().filter(|(number, _)| number / records_each(jobs) == job);
        own.map(|(_, fault)| fault)
            .min_by_key(|FaultRecord { kernel, invocation: [x, y, z], .. }| (kernel, z, y, x))
    }
}
