//! C = alpha A B + beta C, in f32, at any size.

mod blocking;
mod choice;
mod cooperative;
mod destination;
mod journal;
mod kernels;
mod operation;
mod panels;
mod planner;
mod problem;
#[cfg(feature = "server")]
mod remote;
#[cfg(test)]
mod tests;
#[cfg(feature = "cpu")]
mod twin;
#[cfg(test)]
pub(crate) mod variants;

pub(crate) use destination::Destination;
use destination::Rects;
use operation::MatmulOperation;
pub use operation::MatrixPart;
pub(super) use problem::Problem;
use problem::check_shape;

use crate::data::Values;
use crate::plan::{Plan, PlanContext};
use crate::{Checkpoint, Data, Engine, Error, Job, Matrix, MatrixView, MatrixViewMut, Result};

/// How exactly a multiply treats its operands. Sums and results are f32 either way. It parses from, and displays
/// as, its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Within 2e-5.
    F32,
    /// Operands may be rounded to f16, which is several times faster on cooperative matrices. The result is within
    /// 1.2e-3, or 2e-4 if they were f16 already. A value below 6.2e-5 may err by 6e-8, and one above 65,504 may
    /// become infinite.
    F16,
}

crate::util::named!(Precision, "precisions": F32 "f32", F16 "f16");

/// A multiply that has not been started: `alpha * A * B + beta * C`.
///
/// Each element is within 2e-5 of the exact answer, relative to that element of
/// `|alpha| |A| |B| + |beta| |C|`. On one device its bits do not depend on how the job was sliced.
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
    forced: Option<kernels::Variant>,
    checkpoint: Option<Checkpoint>,
}

impl Engine {
    /// Multiplies two matrices, each on the host or on the device.
    pub fn matmul<'a>(&self, a: impl Into<MatrixView<'a>>, b: impl Into<MatrixView<'a>>) -> Matmul<'a> {
        Matmul {
            engine: self.clone(),
            a: a.into(),
            b: b.into(),
            c: None,
            alpha: 1.0,
            beta: 0.0,
            precision: None,
            forced: None,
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

    /// The matrix that `beta` multiplies. Without one, it is what the destination holds.
    pub fn c(self, c: impl Into<MatrixView<'a>>) -> Self {
        Self { c: Some(c.into()), ..self }
    }

    /// The default is [`Precision::F16`] if both operands are f16, and otherwise [`Precision::F32`].
    pub fn precision(self, precision: Precision) -> Self {
        Self { precision: Some(precision), ..self }
    }

    /// Saves finished parts of a new result in a folder, and resumes from those that it holds. The matrices
    /// must be on the host.
    pub fn checkpoint(self, checkpoint: impl Into<Checkpoint>) -> Self {
        Self { checkpoint: Some(checkpoint.into()), ..self }
    }

    /// Waits for the result.
    pub fn run(self) -> Result<Matrix> {
        self.engine.run(self.for_new(|[rows, columns]| Matrix::zeros(rows, columns))?)
    }

    /// Compiles the kernels that `run` or `spawn` would use, so that neither waits for them.
    pub fn prepare(&self) -> Result<()> {
        let problem = self.problem(None)?;
        self.engine.prepare(MatmulOperation::new(problem, Matrix::default(), None)?)
    }

    /// Writes the result into the caller's memory. After a failure, each element is final or untouched.
    pub fn run_into<'d>(mut self, destination: impl Into<MatrixViewMut<'d>>) -> Result<()> {
        let destination = destination.into();
        let layout = destination.layout;
        check_shape("the destination", [layout.rows, layout.columns], [self.a.rows(), self.b.columns()])?;
        self.c.get_or_insert(MatrixView { data: Values::F32(Data::from(&[])), layout });
        self.engine.run(MatmulOperation::new(self.for_existing(None)?, destination, None)?)
    }

    /// Writes the result into a view of a [`Buffer`](crate::Buffer), which must not hold A or B.
    pub fn run_on_device(self, destination: impl Into<MatrixView<'a>>) -> Result<()> {
        self.engine.run(self.for_device(destination.into())?)
    }

    /// The multiply as a chain keeps it.
    pub(super) fn in_chain(&self, out: MatrixView<'a>) -> Result<Problem<'a>> {
        if [&self.a, &self.b].into_iter().chain(&self.c).any(|view| view.data.on_device().is_none()) {
            return Err(Error::input("a matmul in a chain needs its matrices on the device")
                .with_hint("`upload` them"));
        }
        self.for_existing(Some(out))
    }

    fn problem(&self, out: Option<MatrixView<'a>>) -> Result<Problem<'a>> {
        let problem =
            Problem::new([self.a.clone(), self.b.clone()], (self.alpha, self.beta), self.c.clone(), out)?;
        Ok(Problem { precision: self.precision.unwrap_or(problem.precision), forced: self.forced, ..problem })
    }

    /// For a result that is written over something that is there already.
    fn for_existing(&self, out: Option<MatrixView<'a>>) -> Result<Problem<'a>> {
        if self.checkpoint.is_some() {
            return Err(crate::checkpoint::result_not_new());
        }
        self.problem(out)
    }

    fn for_new<D: Destination>(
        &self,
        create: impl FnOnce([usize; 2]) -> Result<D>,
    ) -> Result<MatmulOperation<'a, D>> {
        if self.beta != 0.0 && self.c.is_none() {
            return Err(Error::input(format!("beta is {}, but there is no C", self.beta))
                .with_hint("give one with `c`, or update a matrix with `run_into`"));
        }
        let problem = self.problem(None)?;
        let destination = create(problem.result_shape())?;
        MatmulOperation::new(problem, destination, self.checkpoint.clone())
    }

    fn for_device(&self, out: MatrixView<'a>) -> Result<MatmulOperation<'a, MatrixViewMut<'static>>> {
        MatmulOperation::new(self.for_existing(Some(out))?, MatrixViewMut::new(&mut [], 0, 0)?, None)
    }
}

impl Matmul<'static> {
    /// Starts the multiply in the background. Rectangles of the result arrive as they finish.
    pub fn spawn(self) -> Result<Job<Matrix, MatrixPart>> {
        self.spawn_to(|[rows, columns]| Matrix::zeros(rows, columns))
    }

    /// Starts [`run_on_device`](Self::run_on_device) in the background. It delivers no parts.
    pub fn spawn_on_device(self, destination: impl Into<MatrixView<'static>>) -> Result<Job<(), MatrixPart>> {
        self.engine.spawn(self.for_device(destination.into())?)
    }

    /// Starts it with a new result, which `create` makes for its shape.
    pub(crate) fn spawn_to<D: Destination + Send + 'static>(
        self,
        create: impl FnOnce([usize; 2]) -> Result<D>,
    ) -> Result<Job<D::Output, MatrixPart>> {
        self.engine.spawn(self.for_new(create)?)
    }
}

impl Problem<'_> {
    /// Adds the multiply to a chain's plan.
    pub(super) fn add_to(&self, context: &PlanContext, plan: &mut Plan) -> Result<()> {
        let memory = context.free_memory().saturating_sub(plan.own_bytes()).max(planner::LEAST_MEMORY);
        let (choice, _) = choice::choose(context, self, false)?;
        planner::plan(context, self, choice, memory, &Rects::default(), plan).map(drop)
    }
}
