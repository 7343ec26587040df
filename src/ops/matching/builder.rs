//! The builder with which a caller sets up a search and starts it.

use std::sync::Arc;

use super::on_device::SearchOnDevice;
use super::operation::MatchOperation;
use super::output::Found;
use super::problem::Problem;
use super::{Descriptors, MatchPart, Matches, Metric};
use crate::job::NoOutput;
use crate::{Buffer, Checkpoint, Data, Engine, Job, Result};

/// A search that has not been started. By default it finds each query's one nearest row by L2.
///
/// The answer is that of comparing every pair in `f32`, and a tie goes to the lower train row. `T` is
/// [`Matches`], or one of those for each pair of images.
///
/// ```
/// use gpuslice::{Descriptors, Engine, Metric};
///
/// let left = Descriptors::new(&[0b0000_u8, 0b0110], 1)?;
/// let right = Descriptors::new(&[0b1111_u8, 0b0001, 0b1010], 1)?;
/// let matches = Engine::new()?.nearest(&left, &right).metric(Metric::Hamming).ratio(0.8).run()?;
/// assert_eq!((matches[0].train, matches[0].distance), (1, 1.0));
/// assert!(matches.of(1).is_empty());
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Nearest<'a, T = Matches> {
    engine: Engine,
    pub(super) problem: Problem<'a>,
    checkpoint: Option<Checkpoint>,
    finish: fn(Vec<Matches>) -> T,
}

impl Engine {
    /// Finds the rows of `train` that are nearest to each of `queries`.
    pub fn nearest<'a>(&self, queries: &Descriptors<'a>, train: &Descriptors<'a>) -> Nearest<'a> {
        self.nearest_pairs([(queries, train)]).of_one_pair()
    }

    /// Does that for each pair of queries and train set, in one job. Descriptors that are in several pairs
    /// are uploaded once, as far as the device has room.
    pub fn nearest_pairs<'a: 'p, 'p>(
        &self,
        pairs: impl IntoIterator<Item = (&'p Descriptors<'a>, &'p Descriptors<'a>)>,
    ) -> Nearest<'a, Vec<Matches>> {
        let pairs = pairs.into_iter().map(|(queries, train)| [queries.clone(), train.clone()]).collect();
        let problem = Problem { pairs, ..Problem::default() };
        Nearest { engine: self.clone(), problem, checkpoint: None, finish: |pairs| pairs }
    }
}

impl<'a> Nearest<'a> {
    /// Forbids the pairs at which `mask` is zero. It has a row for each query, and a column for each row of
    /// all the train images.
    pub fn mask(mut self, mask: impl Into<Data<'a, u8>>) -> Self {
        self.problem.mask = Some(mask.into());
        self
    }

    /// Leaves the results on the device: `k` train rows for each query, best first, and their distances.
    ///
    /// A row is counted among those of all the train images. Where a query has fewer matches, the index is `u32::MAX` and the
    /// distance is infinite. `k` is at most 256, and there can be no ratio test, cross-check or mask.
    pub fn run_on_device(self, indices: &Buffer<u32>, distances: &Buffer<f32>) -> Result<()> {
        self.engine.run(
            SearchOnDevice(self.for_buffers(indices, distances)?),
            NoOutput::<()>::default(),
            None,
        )
    }
}

impl Nearest<'static> {
    /// Starts [`run_on_device`](Self::run_on_device) in the background. It delivers no parts.
    pub fn spawn_on_device(
        self,
        indices: &Buffer<u32>,
        distances: &Buffer<f32>,
    ) -> Result<Job<(), MatchPart>> {
        self.engine.spawn(SearchOnDevice(self.for_buffers(indices, distances)?), NoOutput::default(), None)
    }
}

impl<'a, T> Nearest<'a, T> {
    /// The metric, L2 by default.
    pub fn metric(mut self, metric: Metric) -> Self {
        self.problem.metric = metric;
        self
    }

    /// Finds the `k` nearest, or as many as there are. It is fastest up to 256.
    pub fn k(mut self, k: usize) -> Self {
        self.problem.k = Some(k);
        self
    }

    /// Finds every row that is no further than `radius`, or with [`k`](Self::k), the nearest of those.
    pub fn radius(mut self, radius: f32) -> Self {
        self.problem.radius = Some(radius);
        self
    }

    /// Lowe's test: keeps only a query's best match, and only if its distance is below `ratio` times the
    /// second's. A query with one candidate is dropped. It cannot go with a radius, a `k` of 1 or
    /// [`Metric::Dot`].
    pub fn ratio(mut self, ratio: f64) -> Self {
        self.problem.ratio = Some(ratio);
        self
    }

    /// Keeps only a query's best match, and only if the query is also that train row's best.
    pub fn cross_check(mut self) -> Self {
        self.problem.cross_check = true;
        self
    }

    /// Saves finished queries in a folder, and resumes from those that it holds.
    pub fn checkpoint(self, checkpoint: impl Into<Checkpoint>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    /// Compiles the kernels that the search would start with, so that it does not wait for them.
    pub fn prepare(&self) -> Result<()> {
        self.engine.prepare(MatchOperation::new(self.problem.clone())?, self.output())
    }

    /// The same search, which has a single pair, with that pair's matches as its result.
    pub(crate) fn of_one_pair(self) -> Nearest<'a> {
        let Self { engine, problem, checkpoint, .. } = self;
        Nearest { engine, problem, checkpoint, finish: |mut pairs| pairs.pop().unwrap_or_default() }
    }

    /// The problem with its results on the device.
    pub(in crate::ops) fn for_buffers(
        &self,
        indices: &Buffer<u32>,
        distances: &Buffer<f32>,
    ) -> Result<Arc<Problem<'a>>> {
        if self.checkpoint.is_some() {
            return Err(crate::checkpoint::result_not_new());
        }
        let problem = Problem { out: Some([indices.clone(), distances.cast()]), ..self.problem.clone() };
        problem.check().map(|()| Arc::new(problem))
    }

    fn output(&self) -> Found<T> {
        Found::new(self.problem.pairs.len(), self.finish)
    }

    /// Waits for the matches.
    pub fn run(self) -> Result<T> {
        let output = self.output();
        self.engine.run(MatchOperation::new(self.problem)?, output, self.checkpoint)
    }
}

impl<T: 'static> Nearest<'static, T> {
    /// Starts the search in the background. Queries arrive as they finish.
    pub fn spawn(self) -> Result<Job<T, MatchPart>> {
        let output = self.output();
        self.engine.spawn(MatchOperation::new(self.problem)?, output, self.checkpoint)
    }
}

#[cfg(feature = "server")]
impl<'a, T> Nearest<'a, T> {
    /// The search fails once it has found more matches than it has `room` for.
    pub(crate) fn for_a_client(
        mut self,
        mask: Option<Data<'a, u8>>,
        room: Option<Arc<dyn super::Room>>,
    ) -> Result<Self> {
        if mask.is_some() && self.problem.pairs.len() != 1 {
            return Err(crate::Error::input("a mask needs a single pair"));
        }
        (self.problem.mask, self.problem.room) = (mask, room);
        Ok(self)
    }
}
