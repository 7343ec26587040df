//! Which kernel a multiply gets: by its shape and the device, then by tuning, and only once it has been validated.

use super::cooperative::Cooperative;
use super::kernels::{Choice, Variant};
use super::planner;
use super::problem::{Precision, Problem};
use crate::job::{Description, Operation, PlanContext, Results};
use crate::ops::optional::has_shuffles;
use crate::plan::{PlanBuilder, Trial};
use crate::{DeviceKind, Engine, Matrix, Result};

/// The time of a smaller job says more of the round trip than of its kernel.
const LEAST_TUNED_OPERATIONS: f64 = 4e9;
/// Beyond this, the length of a side no longer decides which kernel is fastest.
const AMPLE_SIDE: usize = 4096;

fn operations(problem: &Problem) -> f64 {
    2.0 * problem.shape().map(|side| side as f64).iter().product::<f64>()
}

fn is_valid(context: &PlanContext, variant: Variant) -> Result<bool> {
    match variant {
        Variant::Cooperative(own) => context.validate_kernel(&variant.name(), |engine| is_right(engine, own)),
        _ => Ok(true),
    }
}

/// The kernels that tuning chooses among. The first is the default, and has been validated.
fn candidates(context: &PlanContext, problem: &Problem) -> Result<Vec<Variant>> {
    let (shape, device) = (problem.shape(), &context.device);
    let cooperative =
        Cooperative::candidates(context, if problem.precision == Precision::F32 { 2 } else { 1 }, shape);
    let mut candidates: Vec<_> = cooperative.into_iter().map(Variant::Cooperative).collect();
    if !candidates.first().map_or(Ok(false), |&first| is_valid(context, first))? {
        let shuffles = device.kind == DeviceKind::Software && has_shuffles(context)?;
        candidates = Variant::plain(shape[0], &problem.operands[1].layout, device, shuffles);
    }
    if operations(problem) < LEAST_TUNED_OPERATIONS {
        candidates.truncate(1);
    }
    Ok(candidates)
}

/// Only a job that `may_try` can get a kernel whose speed is not yet known.
pub(super) fn choose(
    context: &PlanContext,
    problem: &Problem,
    may_try: bool,
) -> Result<(Choice, Option<Trial>)> {
    let candidates = candidates(context, problem)?;
    let default = candidates[0];
    if candidates.len() == 1 {
        return Ok((Choice { default, variant: default }, None));
    }
    let class = format!("matmul {:?}", problem.shape().map(|side| side.min(AMPLE_SIDE).next_power_of_two()));
    let names: Vec<_> = candidates.iter().map(|variant| variant.name()).collect();
    let (at, trial) = context.tuning.choose(&class, &names, operations(problem), may_try);
    let is_fit = is_valid(context, candidates[at])?;
    Ok((Choice { default, variant: if is_fit { candidates[at] } else { default } }, trial.filter(|_| is_fit)))
}

/// Everything that [`choose`] can return for this problem, now or later.
pub(super) fn every_choice(context: &PlanContext, problem: &Problem) -> Result<Vec<Choice>> {
    let (candidates, mut choices) = (candidates(context, problem)?, Vec::new());
    for &variant in &candidates {
        choices.extend(is_valid(context, variant)?.then_some(Choice { default: candidates[0], variant }));
    }
    Ok(choices)
}

/// A multiply with a given kernel.
struct Check<'a>(Problem<'a>, Variant);

impl<'a> Operation<'a, Matrix> for Check<'a> {
    fn describe(&self) -> Description {
        self.0.describe()
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        _: &mut Results<Matrix>,
    ) -> Result<()> {
        let (choice, memory) = (Choice { default: self.1, variant: self.1 }, context.memory_left(plan)?);
        planner::plan(context, &self.0, choice, memory, &|_| false, plan)
    }
}

/// Whether a kernel gets a known answer right. The shape is ragged. The odd rows of A lead with a value that meets a zero, and leaves the others so small that
/// their low parts are subnormal in f16.
fn is_right(engine: &Engine, own: Cooperative) -> Result<bool> {
    let [m, n, k] = [own.tile()[0] - 3, own.tile()[1] + 5, 70];
    let value =
        |row: usize, column: usize| (1 + (row * 7919 + column * 104_729) % 8191) as f32 / 8191.0 + 0.5;
    let lead = if own.f16_parts == 2 { 131_072.0 } else { 1.0 };
    let a = Matrix::from_fn(m, k, |row, at| if at == 0 && row % 2 == 1 { lead } else { value(row, at) });
    let b = Matrix::from_fn(k, n, |at, column| if at == 0 { 0.0 } else { value(column + m, at) });
    let problem = Problem::new([a.view(), b.view()], (1.0, 0.0), None, None)?;
    let check = Check(Problem { is_check: true, ..problem }, Variant::Cooperative(own));
    let (got, tolerance) =
        (engine.run(check, Matrix::zeros(m, n)?, None)?, if own.f16_parts == 2 { 5e-6 } else { 1e-3 });
    Ok((0..m * n).all(|at| {
        let exact: f64 = (0..k).map(|i| f64::from(a[(at / n, i)]) * f64::from(b[(i, at % n)])).sum();
        (f64::from(got.values()[at]) - exact).abs() <= tolerance * exact
    }))
}
