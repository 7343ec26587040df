//! The operation that CONTRIBUTING.md shows. Only the tests build it.

use crate::checkpoint::Fingerprint;
use crate::cpu::Cores;
use crate::engine::{RunsOn, Workload};
use crate::job::{Description, Operation, PlanContext, Results};
use crate::plan::{Block, Launch, PlanBuilder, ReusedBuffer, Strided};
use crate::util::{pieces, zeroed};
use crate::{Checkpoint, Engine, Job, Result, VectorPart};

/// The most elements in a block. Smaller blocks give partial results more often.
const BLOCK: usize = 1 << 20;

struct Double(std::sync::Arc<[f32]>);

impl Engine {
    /// Starts to compute `2 x`.
    pub fn double(&self, x: &[f32], checkpoint: Option<Checkpoint>) -> Result<Job<Vec<f32>, VectorPart>> {
        self.spawn(Double(x.into()), zeroed(x.len())?, checkpoint)
    }
}

impl Operation<'static, Vec<f32>> for Double {
    fn describe(&self) -> Description {
        let workload = Workload::of_bytes("double", 8 * self.0.len(), RunsOn::AnyDevice);
        Description::new("doubling".into(), [Block::rows(0, 0..self.0.len())], workload)
    }

    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder,
        results: &mut Results<Vec<f32>>,
    ) -> Result<()> {
        let program =
            context.built_in("double".into(), || include_str!("../../shaders/example.wgsl").into())?;
        let most = BLOCK.min(context.memory_left(plan)? as usize / 8);
        let (mut inputs, mut outputs) = (ReusedBuffer::default(), ReusedBuffer::default());
        for rows in results.unfinished().flat_map(|block| pieces(block.rows, most)) {
            let (values, start, len) = (self.0.clone(), rows.start, rows.len());
            let x = inputs.upload(plan, 4 * len, move |upload| upload.copy_from(&values[start..]));
            let y = outputs.scratch(plan, 4 * len);
            let (fields, buffers, grid) = (&[("len", len)], &[("x", x), ("y", y)], [len.div_ceil(64), 1, 1]);
            let launch = Launch { program: program.clone(), fields, buffers, grid, steps: 1 };
            // Only the grid decides its cost, so there is nothing more to give. The weight is its share of the progress.
            launch.add_to(plan, &context.device, ())?.weight = len as f64;
            plan.read_block(y, Block::rows(0, rows), 4);
        }
        Ok(())
    }

    fn on_cpu(&mut self, _: &Cores, results: &mut Results<Vec<f32>>) -> Result<()> {
        let Some(rows) = results.unfinished().flat_map(|block| pieces(block.rows, BLOCK)).next() else {
            return Ok(());
        };
        let (y, block): (Vec<_>, _) =
            (self.0[rows.clone()].iter().map(|x| 2.0 * x).collect(), Block::rows(0, rows));
        results.write(&block, Strided::packed(&block, &y))
    }

    fn fingerprint(&self) -> Option<u128> {
        let mut print = Fingerprint::default();
        print.bytes("double");
        print.bytes(bytemuck::cast_slice(&self.0));
        Some(print.finish())
    }
}

#[cfg(test)]
mod tests {
    use crate::{Engine, Fault};

    const LEN: usize = 3_000_001;

    fn values(factor: usize) -> Vec<f32> {
        (0..LEN).map(|at| (factor * at) as f32).collect()
    }

    fn cramped() -> Engine {
        Engine::builder().memory_limit(4 << 20).build().unwrap()
    }

    /// Fails the job with a loss at every try, from the 40th slice on.
    fn failing(engine: Engine) -> Engine {
        (0..5).for_each(|_| engine.inject(Fault::DeviceLoss, 40));
        engine
    }

    #[test]
    fn the_guide_shows_this_code() {
        let code = include_str!("example.rs")
            .split_once("\n/// The most")
            .unwrap()
            .1
            .split_once("\n#[cfg(test)]")
            .unwrap()
            .0;
        let guide = include_str!("../../CONTRIBUTING.md");
        assert!(guide.contains(code) && guide.contains(include_str!("../../shaders/example.wgsl")));
    }

    #[test]
    fn it_delivers_each_part_once_in_less_memory_and_through_a_loss() {
        let engine = cramped();
        engine.inject(Fault::OutOfMemory, 0);
        engine.inject(Fault::DeviceLoss, 20);
        let job = engine.double(&values(1), None).unwrap();
        assert!(job.partials().flat_map(|part| part.values).eq(values(2)));
        assert!(
            job.report().recoveries == 1 && job.report().partials > 10 && job.wait().unwrap() == values(2)
        );
    }

    #[test]
    fn it_resumes_from_a_checkpoint() {
        let folder = tempfile::tempdir().unwrap();
        let start = |engine: Engine| engine.double(&values(1), Some(folder.path().into())).unwrap();
        start(failing(cramped())).wait().unwrap_err();
        let job = start(cramped());
        assert!(job.report().resumed_fraction > 0.0 && job.wait().unwrap() == values(2));
    }

    #[cfg(feature = "cpu")]
    #[test]
    fn it_runs_on_the_cpu() {
        let engine = Engine::builder().device(crate::DeviceChoice::Cpu).build().unwrap();
        assert!(engine.double(&values(1), None).unwrap().wait().unwrap() == values(2));
    }
}
