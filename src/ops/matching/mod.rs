//! Descriptor matching: exact nearest neighbours, and the tests that feature matching puts them to.

mod blocking;
mod candidates;
mod cooperative;
mod descriptors;
mod kernels;
mod matches;
mod metric;
mod operation;
mod optional_kernels;
mod planner;
mod problem;
#[cfg(feature = "server")]
mod remote;
mod routes;
#[cfg(test)]
mod tests;
#[cfg(feature = "cpu")]
mod twin;
mod values;
#[cfg(test)]
pub(crate) mod variants;
mod verdicts;

pub use descriptors::Descriptors;
pub use matches::{Match, MatchPart, Matches};
pub use metric::Metric;
use operation::MatchOperation;
use problem::Problem;
#[cfg(feature = "server")]
pub(crate) use problem::Room;
pub use values::Component;

use crate::{Checkpoint, Data, Engine, Job, Result};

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
    problem: Problem<'a>,
    checkpoint: Option<Checkpoint>,
    finish: fn(Vec<Matches>) -> T,
}

impl Engine {
    /// Finds the rows of `train` that are nearest to each of `queries`.
    pub fn nearest<'a>(&self, queries: &Descriptors<'a>, train: &Descriptors<'a>) -> Nearest<'a> {
        let Nearest { engine, problem, checkpoint, .. } = self.nearest_pairs([(queries, train)]);
        Nearest { engine, problem, checkpoint, finish: |mut pairs| pairs.pop().unwrap_or_default() }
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
}

impl<T> Nearest<'_, T> {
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
        self.engine.prepare(MatchOperation::new(self.problem.clone(), None, self.finish)?)
    }

    /// Waits for the matches.
    pub fn run(self) -> Result<T> {
        self.engine.run(MatchOperation::new(self.problem, self.checkpoint, self.finish)?)
    }
}

impl<T: 'static> Nearest<'static, T> {
    /// Starts the search in the background. Queries arrive as they finish.
    pub fn spawn(self) -> Result<Job<T, MatchPart>> {
        self.engine.spawn(MatchOperation::new(self.problem, self.checkpoint, self.finish)?)
    }
}
