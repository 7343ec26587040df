//! The builder with which a caller sets up a search and starts it.

use std::sync::Arc;

use super::on_device::SearchOnDevice;
use super::operation::MatchOperation;
use super::output::Found;
use super::problem::Problem;
use super::{Descriptors, MatchPart, Matches, Metric};
use crate::job::NoOutput;
use crate::{Buffer, Checkpoint, Data, Engine, Job, Result};

/// A nearest-neighbour search. By default it finds the one train row that is nearest to each query, by L2
/// distance. Nothing runs until `run` or `spawn`.
///
/// The search is exact: the answer is that of comparing every pair in `f32`, and a tie goes to the lower
/// train row. The result `T` is [`Matches`], or a `Vec` of them for [`Engine::nearest_pairs`].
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
    /// Finds the rows of `train` that are nearest to each of `queries`. [`Nearest`] has the options and an
    /// example.
    pub fn nearest<'a>(&self, queries: &Descriptors<'a>, train: &Descriptors<'a>) -> Nearest<'a> {
        self.nearest_pairs([(queries, train)]).of_one_pair()
    }

    /// Like [`nearest`](Self::nearest) for each pair of queries and train set, in one job. Descriptors that
    /// are in several pairs are uploaded only once, if the device has room.
    ///
    /// ```
    /// use gpuslice::{Descriptors, Engine};
    ///
    /// let a = Descriptors::new(&[0.0_f32, 10.0], 1)?;
    /// let b = Descriptors::new(&[9.0_f32, 2.0], 1)?;
    /// let matches = Engine::new()?.nearest_pairs([(&a, &b), (&b, &a)]).run()?;
    /// assert_eq!((matches[0][0].train, matches[0][0].distance), (1, 2.0));
    /// assert_eq!((matches[1][0].train, matches[1][0].distance), (1, 1.0));
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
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
    /// Excludes the pairs of query and train row at which `mask` is zero. The mask has a row for each query,
    /// and a column for each train row, counted across all the train images.
    pub fn mask(mut self, mask: impl Into<Data<'a, u8>>) -> Self {
        self.problem.mask = Some(mask.into());
        self
    }

    /// Writes the results to buffers on the device: the `k` nearest train rows for each query, best first,
    /// and their distances.
    ///
    /// Train rows are numbered across all the train images. Where a query has fewer than `k` matches, the
    /// remaining indices are `u32::MAX` and their distances are infinite. `k` is at most 256, and there can
    /// be no ratio test, cross-check or mask.
    pub fn run_on_device(self, indices: &Buffer<u32>, distances: &Buffer<f32>) -> Result<()> {
        self.engine.run(
            SearchOnDevice(self.for_buffers(indices, distances)?),
            NoOutput::<()>::default(),
            None,
        )
    }
}

impl Nearest<'static> {
    /// Starts [`run_on_device`](Self::run_on_device) in the background. The job has no partial results.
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

    /// Finds the `k` nearest rows, or all of them if there are fewer. The search is fastest for a `k` of up
    /// to 256.
    pub fn k(mut self, k: usize) -> Self {
        self.problem.k = Some(k);
        self
    }

    /// Finds every row that is no further than `radius`, or with [`k`](Self::k), the nearest of those.
    pub fn radius(mut self, radius: f32) -> Self {
        self.problem.radius = Some(radius);
        self
    }

    /// Lowe's ratio test: keeps only a query's best match, and only if its distance is below `ratio` times
    /// that of the second best. A query with only one candidate is dropped. The test cannot be combined with
    /// a radius, a `k` of 1 or [`Metric::Dot`].
    pub fn ratio(mut self, ratio: f64) -> Self {
        self.problem.ratio = Some(ratio);
        self
    }

    /// Keeps only a query's best match, and only if the query is also that train row's best.
    pub fn cross_check(mut self) -> Self {
        self.problem.cross_check = true;
        self
    }

    /// Saves finished queries in a folder, and resumes from it if the folder already has a checkpoint.
    pub fn checkpoint(self, checkpoint: impl Into<Checkpoint>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    /// Compiles the search's first kernels now, so that `run` or `spawn` does not wait for the compiler.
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

    /// Runs the search, and blocks until the matches are ready.
    pub fn run(self) -> Result<T> {
        let output = self.output();
        self.engine.run(MatchOperation::new(self.problem)?, output, self.checkpoint)
    }
}

impl<T: 'static> Nearest<'static, T> {
    /// Starts the search in the background. The matches of finished queries are delivered as partial results.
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
