//! A sparse product as a job.
//!
//! A power of the matrix takes several plans. Each but the last multiplies a few times on the device and
//! brings the vector back, which is then what a recovery or a checkpoint goes on from.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::planner::{Planner, Product, SparseBuffers, Vector};
use super::problem::Problem;
use crate::channel::Delivery;
use crate::checkpoint::{Field, Fields};
use crate::job::{Description, Operation, Output, PlanContext, PlanReason, Results};
use crate::plan::{Block, PlanBuilder, ReadbackId, Strided};
use crate::util::{place, zeroed};
use crate::{Data, Result};

pub(super) struct SpmvOperation<'a> {
    problem: Problem<'a>,
    /// The power of the matrix that x has been multiplied by so far, and that product.
    exponent: u64,
    x: Data<'a, f32>,
    /// The next such product, while it is being computed.
    coming: Option<(u64, Vec<f32>)>,
    /// The row of that at which each readback starts.
    first_rows: FxHashMap<ReadbackId, usize>,
}

impl<'a> SpmvOperation<'a> {
    pub fn new(problem: Problem<'a>) -> Self {
        Self { exponent: 0, x: problem.x.clone(), coming: None, first_rows: FxHashMap::default(), problem }
    }

    /// Goes on from a power of the matrix times x. A checkpoint holds it as its exponent, 0, its length and its values.
    fn advance<O: Output>(&mut self, (exponent, values): (u64, Vec<f32>), results: &mut Results<O>) {
        results.advance_to(exponent as f64 / self.problem.iterations as f64);
        results.save_state(|| {
            let bytes = Field::Bytes(Arc::new(bytemuck::cast_slice::<_, u8>(&values).to_vec()));
            Field::numbers([exponent, 0, values.len() as u64]).chain([bytes]).collect()
        });
        (self.exponent, self.x) = (exponent, values.into());
    }

    /// Applies alpha and beta to rows of the last product from `start` on, which finishes them.
    fn finish_rows<O: Output>(&self, start: usize, sums: &[f32], results: &mut Results<O>) -> Result<()> {
        let Problem { y, alpha, beta, .. } = &self.problem;
        let y = y.as_ref().map_or(results.output.contents(), Data::on_host);
        let value =
            |(row, sum): (usize, _)| if *beta == 0.0 { alpha * sum } else { beta * y[row] + alpha * sum };
        let (values, block) = (
            (start..).zip(sums).map(value).collect::<Vec<f32>>(),
            self.problem.block(start..start + sums.len()),
        );
        results.write(&block, Strided::packed(&block, &values))
    }
}

impl<'a, O: Output> Operation<'a, O> for SpmvOperation<'a> {
    fn describe(&self) -> Description {
        let on_host = self.problem.out.is_none().then(|| self.problem.block(0..self.problem.matrix.rows()));
        Description::new(self.problem.name(), on_host, self.problem.workload())
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        results: &mut Results<O>,
    ) -> Result<()> {
        if let Some(power) = self.coming.take().filter(|_| context.reason == PlanReason::Continue) {
            self.advance(power, results);
        }
        let (problem, mut buffers) = (&self.problem, SparseBuffers::default());
        if problem.iterations == 0 {
            return self.finish_rows(0, problem.x.on_host(), results);
        }
        let (rows, unfinished) = (problem.matrix.rows(), results.unfinished().next());
        if rows == 0 || unfinished.is_none() && results.has_finished_any() {
            return Ok(());
        }
        let planner = Planner::new(context, (&problem.matrix, problem.kernel), plan, &mut buffers);
        let mut planner = planner.map_err(|error| error.about(problem.name()))?;
        if self.exponent + 1 == problem.iterations {
            let mut product = Product::of(problem, planner.plan);
            product.first_row = unfinished.map_or(0, |Block { rows, .. }| rows.start);
            product.x = if self.exponent > 0 { Vector::Host(self.x.clone()) } else { product.x };
            return planner.product(&product);
        }
        let exponent =
            self.exponent + planner.powers(self.x.clone(), problem.iterations - 1 - self.exponent)?;
        (self.coming, self.first_rows) = (Some((exponent, zeroed(rows)?)), planner.first_rows);
        plan.continue_at(exponent as f64 / problem.iterations as f64);
        Ok(())
    }

    fn receive(
        &mut self,
        Delivery { readback, offset, .. }: Delivery,
        bytes: &[u8],
        _: &mut Results<O>,
    ) -> Result<()> {
        if let Some((_, values)) = &mut self.coming {
            place(bytemuck::cast_slice_mut(&mut values[self.first_rows[&readback]..]), offset, bytes);
        }
        Ok(())
    }

    #[cfg(feature = "cpu")]
    fn on_cpu(&mut self, cores: &crate::cpu::Cores, results: &mut Results<O>) -> Result<()> {
        let (matrix, iterations) = (&self.problem.matrix, self.problem.iterations);
        let multiply = |start| super::cpu::multiply(matrix.csr(), self.x.on_host(), start, cores);
        if self.exponent + 1 >= iterations {
            let start = results.unfinished().next().map_or(0, |block| block.rows.start);
            let sums = if iterations == 0 { self.x.on_host()[start..].to_vec() } else { multiply(start) };
            return self.finish_rows(start, &sums, results);
        }
        // A power grows as it is computed here, but one that a device was to bring has its full length.
        let begun =
            self.coming.take().map(|(_, values)| values).filter(|values| values.len() < matrix.rows());
        let mut values = begun.unwrap_or_default();
        values.extend(multiply(values.len()));
        results.advance_to(
            (self.exponent as f64 + values.len() as f64 / matrix.rows() as f64) / iterations as f64,
        );
        match (self.exponent + 1, values) {
            power if power.1.len() == matrix.rows() => self.advance(power, results),
            power => self.coming = Some(power),
        }
        Ok(())
    }

    fn fingerprint(&self) -> Option<u128> {
        Some(self.problem.fingerprint())
    }

    fn resume(&mut self, fields: &mut Fields, results: &mut Results<O>) -> Option<()> {
        let [exponent] = fields.clone().numbers()?;
        if exponent < self.problem.iterations {
            let values: Vec<f32> = bytemuck::pod_collect_to_vec(fields.numbers::<3>().and(fields.bytes())?);
            (values.len() == self.problem.matrix.rows())
                .then(|| self.advance((exponent, values), results))?;
        }
        Some(())
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn crate::job::Remote<O>> {
        Some(&mut self.problem)
    }
}
