//! The host's side of a sparse product: its vectors, and the plans that lead to its result.
//!
//! A power of the matrix takes several plans. Each but the last multiplies a few times on the device and
//! brings the vector back, which is then what a recovery or a checkpoint goes on from.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use super::planner::{Planner, Product, SparseSources, Vector};
use super::problem::Problem;
use crate::channel::{Delivery, Staging};
use crate::checkpoint::{Ledger, input_on_device};
use crate::job::{Demand, Operation};
use crate::ops::allowance::Allowance;
use crate::plan::Plan;
use crate::plan::PlanContext;
use crate::util::zeroed;
use crate::{Checkpoint, Data, Result};

/// Keeps a plan quick to make, however high the power.
const PLAN_TASKS: usize = 1024;

/// A finished range of a vector.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct VectorPart {
    /// Its rows in the result.
    pub rows: Range<usize>,
    /// Its values.
    pub values: Vec<f32>,
}

/// A power of the matrix times x, on its way to the result.
#[derive(Default)]
struct Power {
    exponent: u64,
    /// Empty while the exponent is 0.
    values: Vec<f32>,
}

/// `D` holds a result for the host, and is empty for one on the device.
pub(super) struct SpmvOperation<'a, D, T> {
    pub problem: Arc<Problem<'a>>,
    allowance: Allowance,
    sparse_sources: SparseSources,
    known: Power,
    /// What the current plan brings back, unless that is the result.
    coming: Option<Power>,
    pub destination: D,
    /// The rows of the result that are final, and those that a part has been taken for.
    pub finished: usize,
    taken: usize,
    ledger: Option<Ledger<'a>>,
    finish: fn(&mut D) -> T,
}

impl<'a, D: AsRef<[f32]> + AsMut<[f32]>, T> SpmvOperation<'a, D, T> {
    pub fn new(
        problem: Problem<'a>,
        checkpoint: Option<Checkpoint>,
        (destination, finish): (D, fn(&mut D) -> T),
    ) -> Result<Self> {
        let problem = Arc::new(problem);
        let (allowance, sparse_sources, known, coming, ledger) = Default::default();
        let mut operation = Self {
            problem,
            allowance,
            sparse_sources,
            known,
            coming,
            destination,
            finished: 0,
            taken: 0,
            ledger,
            finish,
        };
        operation.ledger = checkpoint.map(|checkpoint| operation.resume(checkpoint)).transpose()?;
        if operation.problem.iterations == 0 {
            operation.scale_x();
        }
        Ok(operation)
    }

    /// A part is saved as its exponent, its first and end row, and its values.
    fn resume(&mut self, checkpoint: Checkpoint) -> Result<Ledger<'a>> {
        let problem = Arc::clone(&self.problem);
        if problem.has_device_vector() {
            return Err(input_on_device());
        }
        let (rows, iterations) = (problem.matrix.rows(), problem.iterations);
        Ledger::open(
            checkpoint,
            move || problem.fingerprint(),
            |[exponent, start, end], bytes| {
                let (exponent, values) = (exponent as u64, bytemuck::pod_collect_to_vec::<_, f32>(bytes));
                if end > rows || end.checked_sub(start) != Some(values.len()) {
                    return None;
                }
                if exponent < iterations {
                    return (values.len() == rows).then(|| self.known = Power { exponent, values });
                }
                if start <= self.finished {
                    self.destination.as_mut()[start..end].copy_from_slice(&values);
                    self.finished = self.finished.max(end);
                }
                Some(())
            },
        )
    }

    /// The power that the current plan or turn multiplies.
    fn x(&self) -> &[f32] {
        if self.known.exponent > 0 { &self.known.values } else { self.problem.x.on_host() }
    }

    /// Takes in rows of the result. A device that takes over may start before the first that is not final.
    pub fn finish_rows(&mut self, start: usize, values: &[f32]) -> Result<()> {
        let values = values.get(self.finished - start..).unwrap_or_default();
        let rows = self.finished..self.finished + values.len();
        self.destination.as_mut()[rows.clone()].copy_from_slice(values);
        self.finished = rows.end;
        let name = [self.problem.iterations as usize, rows.start, rows.end];
        self.ledger.as_mut().map_or(Ok(()), |ledger| ledger.add(name, bytemuck::cast_slice(values).to_vec()))
    }

    /// The power that was coming is whole.
    fn advance(&mut self) -> Result<()> {
        self.known = self.coming.take().unwrap_or_default();
        let Power { exponent, values } = &self.known;
        let name = [*exponent as usize, 0, values.len()];
        self.ledger
            .as_mut()
            .map_or(Ok(()), |ledger| ledger.replace(name, bytemuck::cast_slice(values).to_vec()))
    }

    /// Applies alpha and beta to rows of a product, from `start` on.
    fn scaled(&self, start: usize, sums: &[f32]) -> Vec<f32> {
        let Problem { y, alpha, beta, .. } = &*self.problem;
        let y = &y.as_ref().map_or(self.destination.as_ref(), Data::on_host)[start..];
        sums.iter()
            .zip(y)
            .map(|(sum, y)| if *beta == 0.0 { alpha * sum } else { beta * y + alpha * sum })
            .collect()
    }

    /// The power 0 leaves nothing for the device to do.
    fn scale_x(&mut self) {
        let values = self.scaled(0, self.problem.x.on_host());
        self.destination.as_mut().copy_from_slice(&values);
        self.finished = values.len();
    }
}

/// Plans up to `most` plain products of x, and returns how many.
fn plan_powers(planner: &mut Planner, rows: usize, most: u64) -> Result<u64> {
    let mut product = Product {
        x: Vector::Operation,
        y: None,
        out: Vector::Operation,
        alpha: 1.0,
        beta: 0.0,
        first_row: 0,
    };
    if 2 * rows > planner.own_values {
        return planner.product(product).map(|()| 1);
    }
    let (most, mut count) = (most.min(planner.products_a_trip()), 0);
    loop {
        let out = planner.sparse_sources.powers[count as usize % 2].working(planner.plan, 4 * rows);
        product.out = Vector::Device(out);
        planner.product(product)?;
        (product.x, count) = (product.out, count + 1);
        if count == most || planner.plan.tasks.len() >= PLAN_TASKS {
            planner.read(out, 0..rows);
            return Ok(count);
        }
    }
}

impl<D: AsRef<[f32]> + AsMut<[f32]>, T> Operation for SpmvOperation<'_, D, T> {
    type Output = T;
    type Part = VectorPart;

    fn name(&self) -> String {
        self.problem.name()
    }

    fn may_block(&self) -> bool {
        self.ledger.is_some()
    }

    fn demand(&self) -> Demand {
        self.problem.demand()
    }

    fn plan(&mut self, context: &Arc<PlanContext>) -> Result<Plan> {
        let problem = Arc::clone(&self.problem);
        let (mut plan, rows) = (Plan::new(problem.name()), problem.matrix.rows());
        (self.sparse_sources, self.coming) = Default::default();
        if self.finished == rows {
            plan.skipped = rows as f64;
            return Ok(plan);
        }
        let matrix = (&problem.matrix, problem.kernel);
        let planner = Planner::new(context, matrix, self.allowance, &mut plan, &mut self.sparse_sources);
        let mut planner = planner.map_err(|error| error.about(problem.name()))?;
        let (each, before) = (planner.weight(&(0..rows)), self.known.exponent);
        let mut skipped = each * before as f64;
        if before + 1 < problem.iterations {
            let exponent = before + plan_powers(&mut planner, rows, problem.iterations - 1 - before)?;
            self.coming = Some(Power { exponent, values: zeroed(rows)? });
            (plan.continues, plan.later) = (true, each * (problem.iterations - exponent) as f64);
        } else {
            skipped += planner.weight(&(0..self.finished));
            let product = Product { first_row: self.finished, ..problem.product(planner.plan) };
            planner.product(product)?;
        }
        plan.skipped = skipped;
        Ok(plan)
    }

    #[cfg(feature = "cpu")]
    fn compute(&mut self, cores: &crate::cpu::Cores) -> Result<crate::job::Turn> {
        let (rows, iterations, exponent) =
            (self.problem.matrix.rows(), self.problem.iterations, self.known.exponent);
        if self.finished == rows {
            return Ok(crate::job::Turn::DONE);
        }
        // The twin's own power grows as it is computed, but what a device was to bring has its full length.
        let power = self.coming.take().filter(|power| power.values.len() < rows);
        let is_last = exponent + 1 == iterations;
        let start =
            if is_last { self.finished } else { power.as_ref().map_or(0, |power| power.values.len()) };
        let sums = super::twin::multiply(self.problem.matrix.csr(), self.x(), start, cores);
        let end = start + sums.len();
        if is_last {
            self.finish_rows(start, &self.scaled(start, &sums))?;
        } else {
            self.coming
                .insert(power.unwrap_or(Power { exponent: exponent + 1, values: Vec::new() }))
                .values
                .extend(sums);
            (end == rows).then(|| self.advance()).transpose()?;
        }
        let fractions =
            [start, end].map(|row| (exponent as f64 + row as f64 / rows as f64) / iterations as f64);
        Ok(crate::job::Turn { fractions, has_part: is_last })
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Result<Option<&mut dyn crate::client::Remote>> {
        match &self.ledger {
            Some(_) => Err(crate::checkpoint::on_a_server()),
            None => Ok((self.problem.iterations > 0).then_some(self as _)),
        }
    }

    fn fill(&self, source: usize, offset: u64, bytes: u64, staging: &mut dyn Staging) {
        let y = self.problem.y.as_ref().map_or(self.destination.as_ref(), Data::on_host);
        self.sparse_sources.sources[source].fill([self.x(), y], offset, bytes, staging);
    }

    fn accept(&mut self, Delivery { sink, offset, .. }: Delivery, data: &[u8]) -> Result<bool> {
        let start = self.sparse_sources.sinks[sink].start + offset as usize / 4;
        let (rows, values) = (start..start + data.len() / 4, bytemuck::cast_slice(data));
        if let Some(coming) = &mut self.coming {
            coming.values[rows].copy_from_slice(values);
            return Ok(false);
        }
        self.finish_rows(start, values).map(|()| true)
    }

    fn smaller_plan(&mut self, context: &Arc<PlanContext>) -> Option<Plan> {
        self.allowance.shrink(context, &self.problem.name())?;
        self.plan(context).ok()
    }

    fn next_plan(&mut self, context: &Arc<PlanContext>, _: Duration) -> Result<Option<Plan>> {
        self.advance()?;
        self.plan(context).map(Some)
    }

    fn end(&mut self, well: bool) -> Result<()> {
        self.ledger.as_mut().map_or(Ok(()), |ledger| ledger.end(well))
    }

    fn take_part(&mut self) -> Option<VectorPart> {
        let rows = std::mem::replace(&mut self.taken, self.finished)..self.finished;
        let values = self.destination.as_ref().get(rows.clone()).filter(|values| !values.is_empty())?;
        Some(VectorPart { rows, values: values.to_vec() })
    }

    fn take_output(&mut self) -> T {
        (self.finish)(&mut self.destination)
    }
}
