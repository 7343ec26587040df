//! A request's stages, as the library's.

use super::operands::Operands;
use crate::ops::BoundPart;
use crate::protocol::{self, Bound, Grid, Size};
use crate::{Engine, Error, Kernel, Result, Stage};

/// A plan has a piece for every 2^30 workgroups, so a request's grids are bounded together.
const MAX_GRIDS: f64 = (1_u64 << 46) as f64;

/// A stage whose handles have been looked up, and which lacks only the frames of a call.
#[derive(Clone)]
pub(super) enum PendingStage {
    Kernel(Kernel, Grid, Box<protocol::Stage>, Vec<(String, crate::Value)>),
    BuiltIn(Stage),
}

impl Operands {
    pub fn pending_stage(
        &mut self,
        engine: &Engine,
        stages: Vec<protocol::Stage>,
    ) -> Result<Vec<PendingStage>> {
        let no_destination = || Error::input("a built-in operation in a stage needs `to`");
        let mut pending_stage = |mut stage: protocol::Stage| {
            let kinds = [
                stage.kernel.is_some(),
                stage.matmul.is_some(),
                stage.spmv.is_some(),
                stage.nearest.is_some(),
                stage.primitive.is_some(),
            ];
            if kinds.into_iter().filter(|&is| is).count() != 1
                || stage.kernel.is_some() != stage.grid.is_some()
            {
                return Err(Error::input(
                    "a stage has a `kernel` and a `grid`, or one of `matmul`, `spmv`, `nearest` and `primitive`",
                ));
            }
            if let Some((kernel, grid)) = stage.kernel.zip(stage.grid.take()) {
                let (kernel, settings) =
                    (self.resource::<Kernel>(kernel, "a kernel")?.value.clone(), stage.set.get()?);
                return Ok(PendingStage::Kernel(kernel, grid, Box::new(stage), settings));
            }
            let built_in = if let Some(matmul) = &stage.matmul {
                let to = self.matrix(matmul.to.as_ref().ok_or_else(no_destination)?)?;
                self.matmul(engine, matmul)?.stage(to)
            } else if let Some(spmv) = &stage.spmv {
                let to = self.buffer(spmv.to.ok_or_else(no_destination)?)?;
                self.spmv(engine, spmv)?.0.stage(&to)
            } else if let Some(nearest) = &stage.nearest {
                let [indices, distances] = nearest.to.ok_or_else(no_destination)?;
                let mask = nearest.mask.map(|mask| self.array(mask)?.data()).transpose()?;
                let search = self.nearest(engine, nearest)?.0.for_a_client(mask, None)?.of_one_pair();
                search.stage(&self.buffer(indices)?, &self.buffer(distances)?)
            } else {
                let primitive = stage
                    .primitive
                    .filter(|primitive| !primitive.to.is_empty())
                    .ok_or_else(no_destination)?;
                Stage::of_primitive(self.primitive(&primitive)?.0)
            };
            Ok(PendingStage::BuiltIn(built_in))
        };
        stages.into_iter().map(&mut pending_stage).collect()
    }
}

/// `frames` are those of the call, in a procedure. `total` adds up the grids of a request.
pub(super) fn stages(
    pending_stages: &[PendingStage],
    frames: Option<usize>,
    total: &mut f64,
) -> Result<Vec<Stage>> {
    let size = |size: &Size| match *size {
        Size::Fixed(size) => Ok(size),
        Size::Frames => frames.ok_or_else(|| Error::input("only a procedure has `frames`")),
    };
    let mut sides = |sizes: &[Size]| {
        let sides = sizes.iter().map(size).collect::<Result<Vec<_>>>()?;
        *total += sides.iter().map(|&side| side as f64).product::<f64>();
        (*total <= MAX_GRIDS).then_some(sides).ok_or_else(|| {
            Error::input("the sizes of the stages' grids add up to more than the server's limit of 2^46")
        })
    };
    let stage = |pending_stage: &PendingStage| {
        let (kernel, grid, options, settings) = match pending_stage {
            PendingStage::Kernel(kernel, grid, options, settings) => (kernel, grid, options, settings),
            PendingStage::BuiltIn(stage) => return Ok(stage.clone()),
        };
        let mut stage = match grid {
            Grid::Workgroups(sizes) => kernel.workgroups(sides(sizes)?),
            Grid::Count(sizes) => kernel.count(sides(sizes)?),
            Grid::Loops(sizes) => kernel.loops(sides(sizes)?),
            Grid::WorkgroupsFrom(buffer) => kernel.workgroups_from(buffer),
            Grid::CountFrom(buffer) => kernel.count_from(buffer),
        };
        stage = options.entry.as_deref().into_iter().fold(stage, Stage::entry);
        stage = options.bind.iter().fold(stage, |stage, (variable, bound)| match *bound {
            Bound::Whole(ref slot) => stage.bind(variable, slot),
            Bound::Range { ref slot, bytes } => {
                stage.bind_part(variable, slot, Some(BoundPart::Bytes(bytes)))
            }
            Bound::View { ref slot, mip_levels, layers } => {
                stage.bind_part(variable, slot, Some(BoundPart::View { mip_levels, layers }))
            }
        });
        stage = settings.iter().fold(stage, |stage, (name, value)| stage.set(name, value.clone()));
        stage = options.steps.as_ref().map(size).transpose()?.into_iter().fold(stage, Stage::steps);
        stage = options.max_steps.into_iter().fold(stage, Stage::max_steps);
        stage = options.final_rows.iter().fold(stage, |stage, (buffer, len)| stage.final_rows(buffer, *len));
        stage = stage.out_of_bounds(options.out_of_bounds);
        Ok(if options.in_order { stage.in_order() } else { stage })
    };
    pending_stages.iter().map(stage).collect()
}
