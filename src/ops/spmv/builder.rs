//! The builder with which a caller sets up a sparse product and starts it.

use super::operation::SpmvOperation;
use super::{Problem, SparseMatrix, SpmvKernel};
use crate::job::NoOutput;
use crate::util::zeroed;
use crate::{Buffer, Checkpoint, Data, Engine, Error, Job, Result, VectorPart};

/// A product of a sparse matrix and a vector, `alpha * A * x + beta * y`. Nothing runs until `run` or
/// `spawn`.
///
/// Each element is within 2e-5 of the exact answer, relative to that element of `|alpha| |A| |x| + |beta|
/// |y|`. On one device and with one kernel, every run gives the same result bit for bit.
///
/// ```
/// use gpuslice::{Engine, SparseMatrix};
///
/// let a = SparseMatrix::from_triplets([2, 3], &[(0, 0, 2.0), (0, 2, 3.0)])?;
/// let mut y = [10.0, 20.0];
/// Engine::new()?.spmv(&a, &[1.0, 5.0, 1.0]).beta(1.0).run_into(&mut y)?;
/// assert_eq!(y, [15.0, 20.0]);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Spmv<'a> {
    engine: Engine,
    problem: Problem<'a>,
    transpose: bool,
    checkpoint: Option<Checkpoint>,
}

impl Engine {
    /// Multiplies a sparse matrix by a vector, which is on the host or on the device. [`Spmv`] has the
    /// options and an example.
    pub fn spmv<'a>(&self, a: &SparseMatrix, x: impl Into<Data<'a, f32>>) -> Spmv<'a> {
        let (matrix, x) = (a.clone(), x.into());
        let problem =
            Problem { matrix, x, y: None, out: None, alpha: 1.0, beta: 0.0, iterations: 1, kernel: None };
        Spmv { engine: self.clone(), problem, transpose: false, checkpoint: None }
    }
}

impl<'a> Spmv<'a> {
    /// Uses the transpose of A, which is computed once and cached in the [`SparseMatrix`].
    pub fn transpose(self) -> Self {
        Self { transpose: !self.transpose, ..self }
    }

    /// The factor of the product, 1 by default.
    pub fn alpha(mut self, alpha: f32) -> Self {
        self.problem.alpha = alpha;
        self
    }

    /// The factor of y, 0 by default. With 0, y is not read, so NaNs in it are ignored.
    pub fn beta(mut self, beta: f32) -> Self {
        self.problem.beta = beta;
        self
    }

    /// The vector that `beta` multiplies. By default it is the current contents of the destination.
    pub fn y(mut self, y: impl Into<Data<'a, f32>>) -> Self {
        self.problem.y = Some(y.into());
        self
    }

    /// Multiplies by A `count` times, and then applies alpha and beta once. The vectors must be on the host.
    pub fn iterations(mut self, count: u64) -> Self {
        self.problem.iterations = count;
        self
    }

    /// Forces a kernel. By default one is chosen from the lengths of the rows.
    pub fn kernel(mut self, kernel: SpmvKernel) -> Self {
        self.problem.kernel = Some(kernel);
        self
    }

    /// Saves progress in a folder, and resumes from it if the folder already has a checkpoint. It works only
    /// with `run` and `spawn`, and the vectors must be on the host.
    pub fn checkpoint(self, checkpoint: impl Into<Checkpoint>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    /// Runs the product, and blocks until the result is ready.
    pub fn run(self) -> Result<Vec<f32>> {
        let (operation, output) = self.operation_for_new_vector()?;
        self.engine.run(operation, output, self.checkpoint)
    }

    /// Writes the result into the caller's memory. After a failure, each element is final or untouched.
    pub fn run_into(self, destination: &mut [f32]) -> Result<()> {
        let problem = self.problem_for_destination(None, destination.len())?;
        self.engine.run(SpmvOperation::new(problem), destination, None)
    }

    /// Writes the result into a buffer, which must not be x.
    pub fn run_on_device(self, destination: &Buffer<f32>) -> Result<()> {
        self.engine.run(self.operation_for_buffer(destination)?, NoOutput::<()>::default(), None)
    }

    /// Compiles the kernels now, so that `run` or `spawn` does not wait for the compiler.
    pub fn prepare(&self) -> Result<()> {
        self.operation_for_new_vector().and_then(|(operation, output)| self.engine.prepare(operation, output))
    }

    /// The product as a chain keeps it.
    pub(in crate::ops) fn in_chain(&self, out: &Buffer<f32>) -> Result<Problem<'a>> {
        let problem = self.problem_for_destination(Some(out), out.len())?;
        if problem.y.iter().chain([&problem.x]).any(|vector| vector.on_device().is_none()) {
            return Err(Error::input("a sparse product in a chain needs its vectors on the device")
                .with_hint("`upload` them"));
        }
        Ok(problem)
    }

    /// For a result that is written over something that is there already.
    fn problem_for_destination(&self, out: Option<&Buffer<f32>>, len: usize) -> Result<Problem<'a>> {
        if self.checkpoint.is_some() {
            return Err(crate::checkpoint::result_not_new());
        }
        Problem { out: out.cloned(), ..self.problem.clone() }.checked(self.transpose, Some(len))
    }

    fn operation_for_new_vector(&self) -> Result<(SpmvOperation<'a>, Vec<f32>)> {
        let problem = self.problem.clone().checked(self.transpose, None)?;
        let output = zeroed(problem.matrix.rows())?;
        Ok((SpmvOperation::new(problem), output))
    }

    fn operation_for_buffer(&self, out: &Buffer<f32>) -> Result<SpmvOperation<'a>> {
        self.problem_for_destination(Some(out), out.len()).map(SpmvOperation::new)
    }
}

impl Spmv<'static> {
    /// Starts the product in the background. Finished ranges are delivered in order, as partial results.
    pub fn spawn(self) -> Result<Job<Vec<f32>, VectorPart>> {
        let (operation, output) = self.operation_for_new_vector()?;
        self.engine.spawn(operation, output, self.checkpoint)
    }

    /// Starts [`run_on_device`](Self::run_on_device) in the background. The job has no partial results.
    pub fn spawn_on_device(self, destination: &Buffer<f32>) -> Result<Job<(), VectorPart>> {
        self.engine.spawn(self.operation_for_buffer(destination)?, NoOutput::default(), None)
    }
}
