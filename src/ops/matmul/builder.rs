//! The builder with which a caller sets up a multiply and starts it.

use super::operation::MatmulOperation;
use super::output::MatrixPart;
use super::problem::{Precision, Problem, check_shape};
use crate::data::Values;
use crate::job::{NoOutput, Output};
use crate::{Checkpoint, Data, Engine, Error, Job, Matrix, MatrixView, MatrixViewMut, Result};

/// A matrix multiply, `alpha * A * B + beta * C`. Nothing runs until `run` or `spawn`.
///
/// Each element is within 2e-5 of the exact answer, relative to that element of `|alpha| |A| |B| + |beta|
/// |C|`. On one device the result is the same bit for bit, however the job was sliced.
///
/// ```
/// use gpuslice::{Engine, Matrix};
///
/// let engine = Engine::new()?;
/// let a = Matrix::new(vec![1.0, 2.0, 3.0, 4.0], 2, 2)?;
/// let mut c = Matrix::new(vec![1.0; 4], 2, 2)?;
/// engine.matmul(&a, &a).transpose_b().alpha(2.0).beta(-1.0).run_into(&mut c)?;
/// assert_eq!(c.values(), [9.0, 21.0, 21.0, 49.0]);
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone, Debug)]
#[must_use = "nothing runs until `run` or `spawn`"]
pub struct Matmul<'a> {
    engine: Engine,
    a: MatrixView<'a>,
    b: MatrixView<'a>,
    c: Option<MatrixView<'a>>,
    alpha: f32,
    beta: f32,
    precision: Option<Precision>,
    checkpoint: Option<Checkpoint>,
}

impl Engine {
    /// Multiplies two matrices, each on the host or on the device. [`Matmul`] has the options and an example.
    pub fn matmul<'a>(&self, a: impl Into<MatrixView<'a>>, b: impl Into<MatrixView<'a>>) -> Matmul<'a> {
        Matmul {
            engine: self.clone(),
            a: a.into(),
            b: b.into(),
            c: None,
            alpha: 1.0,
            beta: 0.0,
            precision: None,
            checkpoint: None,
        }
    }
}

impl<'a> Matmul<'a> {
    /// Uses the transpose of A.
    pub fn transpose_a(self) -> Self {
        Self { a: self.a.transposed(), ..self }
    }

    /// Uses the transpose of B.
    pub fn transpose_b(self) -> Self {
        Self { b: self.b.transposed(), ..self }
    }

    /// The factor of the product, 1 by default. A NaN in A or B reaches the result even if it is 0.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// The factor of C, 0 by default. With 0, C is not read, so NaNs in it are ignored.
    pub fn beta(self, beta: f32) -> Self {
        Self { beta, ..self }
    }

    /// The matrix that `beta` multiplies. By default it is the current contents of the destination.
    pub fn c(self, c: impl Into<MatrixView<'a>>) -> Self {
        Self { c: Some(c.into()), ..self }
    }

    /// The default is [`Precision::F16`] if both operands are f16, and otherwise [`Precision::F32`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Saves finished parts of the result in a folder, and resumes from it if the folder already has a
    /// checkpoint. It works only with `run` and `spawn`, and the matrices must be on the host.
    pub fn checkpoint(self, checkpoint: impl Into<Checkpoint>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    /// Runs the multiply, and blocks until the result is ready.
    pub fn run(self) -> Result<Matrix> {
        let (operation, [rows, columns]) = self.operation_for_new_matrix()?;
        self.engine.run(operation, Matrix::zeros(rows, columns)?, self.checkpoint)
    }

    /// Compiles the kernels now, so that `run` or `spawn` does not wait for the compiler.
    pub fn prepare(&self) -> Result<()> {
        self.engine.prepare(MatmulOperation::new(self.problem(None)?), Matrix::default())
    }

    /// Writes the result into the caller's memory. After a failure, each element is final or untouched.
    pub fn run_into<'d>(mut self, destination: impl Into<MatrixViewMut<'d>>) -> Result<()> {
        let destination = destination.into();
        let layout = destination.layout;
        check_shape("the destination", [layout.rows, layout.columns], [self.a.rows(), self.b.columns()])?;
        self.c.get_or_insert(MatrixView { data: Values::F32(Data::from(&[])), layout });
        self.engine.run(MatmulOperation::new(self.problem_for_destination(None)?), destination, None)
    }

    /// Writes the result into a view of a [`Buffer`](crate::Buffer), which must not hold A or B.
    pub fn run_on_device(self, destination: impl Into<MatrixView<'a>>) -> Result<()> {
        self.engine.run(self.operation_for_buffer(destination.into())?, NoOutput::<()>::default(), None)
    }

    /// The multiply as a chain keeps it.
    pub(in crate::ops) fn in_chain(&self, out: MatrixView<'a>) -> Result<Problem<'a>> {
        if [&self.a, &self.b].into_iter().chain(&self.c).any(|view| view.data.on_device().is_none()) {
            return Err(Error::input("a matmul in a chain needs its matrices on the device")
                .with_hint("`upload` them"));
        }
        self.problem_for_destination(Some(out))
    }

    pub(super) fn problem(&self, out: Option<MatrixView<'a>>) -> Result<Problem<'a>> {
        let problem =
            Problem::new([self.a.clone(), self.b.clone()], (self.alpha, self.beta), self.c.clone(), out)?;
        Ok(Problem { precision: self.precision.unwrap_or(problem.precision), ..problem })
    }

    /// For a result that is written over something that is there already.
    fn problem_for_destination(&self, out: Option<MatrixView<'a>>) -> Result<Problem<'a>> {
        if self.checkpoint.is_some() {
            return Err(crate::checkpoint::result_not_new());
        }
        self.problem(out)
    }

    /// For a new result, whose shape this also returns.
    fn operation_for_new_matrix(&self) -> Result<(MatmulOperation<'a>, [usize; 2])> {
        if self.beta != 0.0 && self.c.is_none() {
            return Err(Error::input(format!("beta is {}, but there is no C", self.beta))
                .with_hint("give one with `c`, or update a matrix with `run_into`"));
        }
        let problem = self.problem(None)?;
        let shape = problem.result_shape();
        Ok((MatmulOperation::new(problem), shape))
    }

    fn operation_for_buffer(&self, out: MatrixView<'a>) -> Result<MatmulOperation<'a>> {
        self.problem_for_destination(Some(out)).map(MatmulOperation::new)
    }
}

impl Matmul<'static> {
    /// Starts the multiply in the background. Finished rectangles of the product are delivered as partial
    /// results.
    pub fn spawn(self) -> Result<Job<Matrix, MatrixPart>> {
        self.spawn_to(|[rows, columns]| Matrix::zeros(rows, columns))
    }

    /// Starts [`run_on_device`](Self::run_on_device) in the background. The job has no partial results.
    pub fn spawn_on_device(self, destination: impl Into<MatrixView<'static>>) -> Result<Job<(), MatrixPart>> {
        self.engine.spawn(self.operation_for_buffer(destination.into())?, NoOutput::default(), None)
    }

    /// Starts it with a new result, which `create` makes for its shape.
    pub(crate) fn spawn_to<D: Output + Send + 'static>(
        self,
        create: impl FnOnce([usize; 2]) -> Result<D>,
    ) -> Result<Job<D::Whole, D::Part>> {
        let (operation, shape) = self.operation_for_new_matrix()?;
        self.engine.spawn(operation, create(shape)?, self.checkpoint)
    }
}
