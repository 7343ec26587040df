//! What a search's plan uploads and reads back, and the packing of the uploads.

use std::ops::Range;
use std::sync::Arc;

use super::Descriptors;
use super::kernels::GROUP;
use super::problem::{Problem, Queries, Rows};
use crate::plan::Upload;
use crate::util::runs;

/// A query by its place in its block, and a group by its place in its span.
pub(super) type Hit = [u32; 2];

/// The groups of a span that may hold matches.
#[derive(Clone)]
pub(super) struct Hits {
    pub span: Range<usize>,
    pub hits: Arc<Vec<Hit>>,
}

pub(super) enum Source<'a> {
    Rows(Descriptors<'a>, Rows),
    /// A word for each query and each group of a span.
    Mask(Queries, Range<usize>),
    Hits(Hits, Range<usize>),
}

pub(super) enum Contents {
    /// For each query, `lanes` lists of k entries and a floor.
    Lists {
        lanes: usize,
        screened: bool,
    },
    /// For each query and each group of a span, the least key, or a bit if it is within the radius.
    Minima(Range<usize>),
    Flags(Range<usize>),
    /// A key for each row of some hits.
    Measured(Hits, Range<usize>),
}

pub(super) struct Readback {
    pub block: Queries,
    pub contents: Contents,
    pub bytes: usize,
    /// Whether nothing more comes for the block.
    pub is_last: bool,
}

/// The rows of one of a span's groups.
pub(super) fn group_rows(span: &Range<usize>, group: usize) -> Range<usize> {
    let first = span.start + group * GROUP;
    first..span.end.min(first + GROUP)
}

impl<'a> Source<'a> {
    pub fn of(self, problem: &Arc<Problem<'a>>) -> impl Fn(Upload) + Send + Sync + use<'a> {
        let problem = Arc::clone(problem);
        move |upload| self.fill(&problem, upload)
    }

    fn fill(&self, problem: &Problem, Upload { offset, len: bytes, staging, .. }: Upload) {
        match self {
            Self::Rows(set, Rows::Run(run)) if set.pitch() == set.row_bytes() => {
                let mut written = 0;
                while written < bytes {
                    let (row, within) = ((offset + written) / set.pitch(), (offset + written) % set.pitch());
                    let onward = &set.onward(run.start + row)[within..];
                    let len = onward.len().min(bytes - written);
                    staging.write(written, &onward[..len]);
                    written += len;
                }
            }
            Self::Rows(set, rows) => {
                let mut padded = Vec::with_capacity(bytes);
                for (at, run) in runs(offset, bytes, set.pitch()) {
                    let real = run.start.min(set.row_bytes())..run.end.min(set.row_bytes());
                    padded.extend_from_slice(&set.onward(rows.get(at))[real.clone()]);
                    padded.resize(padded.len() + run.len() - real.len(), 0);
                }
                staging.write(0, &padded);
            }
            Self::Mask(block, span) => {
                let word = |query: usize, group: usize| {
                    let allowed = problem.allows(block, block.rows.get(query), group_rows(span, group));
                    allowed.zip(0..).fold(0, |word, (allowed, bit)| word | u32::from(allowed) << bit)
                };
                let queries = runs(offset / 4, bytes / 4, span.len().div_ceil(GROUP));
                let words: Vec<u32> =
                    queries.flat_map(|(query, groups)| groups.map(move |group| word(query, group))).collect();
                staging.write(0, bytemuck::cast_slice(&words));
            }
            Self::Hits(Hits { hits, .. }, part) => {
                staging.write(0, &bytemuck::cast_slice(&hits[part.clone()])[offset..][..bytes]);
            }
        }
    }
}
