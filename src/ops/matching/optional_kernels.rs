//! The kernels with optional features that a search may use. They are checked before its first plan, as a check
//! would wait for ever for the memory that a job holds between plans.

use super::cooperative::Cooperative;
use super::kernels::{GROUP, MAX_LISTED, is_point};
use super::method::Method;
use super::problem::{Problem, Queries, Rows};
use crate::job::PlanContext;
use crate::ops::optional::has_shuffles;
use crate::plan::DeviceContext;
use crate::{DeviceKind, Result};

/// Below these, packing and the exact pass are too large a share of the work.
const LEAST_QUERIES: usize = 128;
const LEAST_PAIRS: usize = 1 << 25;
const LEAST_GROUPS_FOR_EACH_MEASURED: usize = 16;

#[derive(Clone, Default)]
pub(super) struct OptionalKernels {
    pub shuffles: bool,
    screens: Vec<Cooperative>,
}

impl OptionalKernels {
    pub fn new(context: &PlanContext, problem: &Problem) -> Result<Self> {
        if let Some((screen, _)) = problem.forced {
            return Ok(Self { shuffles: false, screens: vec![screen] });
        }
        let shuffles = context.device.kind == DeviceKind::Software && has_shuffles(context)?;
        let mut screens = Vec::new();
        for (pair, sides) in problem.pairs.iter().enumerate() {
            for reverse in [false, true].into_iter().filter(|reverse| problem.cross_check || !reverse) {
                let rows = Rows::Run(0..sides[usize::from(reverse)].len());
                let block = Queries { pair, reverse, rows, method: Method::Screen };
                if let Some(own) = suited(context, problem, &block).filter(|own| !screens.contains(own))
                    && context
                        .validate_kernel(&format!("match_{}", own.name()), |engine| own.is_right(engine))?
                {
                    screens.push(own);
                }
            }
        }
        Ok(Self { shuffles, screens })
    }

    pub fn screen(&self, context: &DeviceContext, problem: &Problem, block: &Queries) -> Option<Cooperative> {
        problem
            .forced
            .map(|(own, _)| own)
            .or_else(|| suited(context, problem, block).filter(|own| self.screens.contains(own)))
    }
}

fn suited(context: &DeviceContext, problem: &Problem, block: &Queries) -> Option<Cooperative> {
    let ([queries, train], k) = (problem.sides(block), problem.needed(block));
    let own = Cooperative::new(context, problem.metric, train)?;
    let can =
        k <= MAX_LISTED && problem.mask.is_none() && problem.out.is_none() && block.method != Method::Direct;
    let count = if let Rows::Listed(list) = &block.rows { list.len() } else { queries.len() };
    // A screen seldom measures all of its spare groups.
    let measured_groups = k + k / 4 + 6;
    let is_faster = || {
        !own.fragments.are_emulated
            && !is_point(problem.metric, train)
            && count >= LEAST_QUERIES
            && count.saturating_mul(train.len()) >= LEAST_PAIRS
            && train.len() / GROUP >= LEAST_GROUPS_FOR_EACH_MEASURED * measured_groups
    };
    (can && context.validation.wants(is_faster())).then_some(own)
}
