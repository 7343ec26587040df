//! One short job for every kernel, with an exact answer. `.ci/run` also takes it through Vulkan's validation layers.

use std::time::Duration;

use super::{COOPERATIVE, PLAIN, assert_covered};
use crate::plan::Optional;
use crate::util::hash;
use crate::*;

struct Tour {
    engine: Engine,
    kernels: Vec<String>,
}

fn integers(rows: usize, columns: usize) -> Matrix {
    Matrix::from_fn(rows, columns, |row, column| (hash((row, column)) % 7) as f32 - 3.0)
}

impl Tour {
    fn finish<T, P>(&mut self, job: Result<Job<T, P>>) -> Result<T> {
        let job = job?;
        let control = job.control();
        job.wait().inspect(|_| self.kernels.extend(control.report().kernels))
    }

    fn matmul(&mut self) -> Result<()> {
        for ([m, k, n], precision) in
            [([70, 600, 45], Precision::F32), ([70, 33, 45], Precision::F16), ([3, 99, 50], Precision::F32)]
        {
            let (a, b) = (integers(m, k), integers(k, n));
            let exact =
                Matrix::from_fn(m, n, |row, column| (0..k).map(|at| a[(row, at)] * b[(at, column)]).sum());
            assert!(self.finish(self.engine.matmul(a, b).precision(precision).spawn())? == exact);
        }
        Ok(())
    }

    fn matching(&mut self) -> Result<()> {
        let values = integers(300, 20).into_values();
        let (train, rows) = (Descriptors::new(values.clone(), 20)?, |count: usize| {
            Descriptors::new(values[..20 * count].to_vec(), 20)
        });
        let search = |count| Ok::<_, Error>((count as u32, self.engine.nearest(&rows(count)?, &train)));
        let [plain, (count, cosine), (one, thin)] = [search(40)?, search(20)?, search(1)?];
        for (count, search) in [plain, (count, cosine.metric(Metric::Cosine)), (one, thin.radius(0.5))] {
            assert!(self.finish(search.spawn())?.iter().map(|found| found.train).eq(0..count));
        }
        // Points, and rows that are too many alike for a screen.
        let points = Descriptors::new((0..210).map(|at| at as f32).collect::<Vec<_>>(), 3)?;
        assert!(
            self.finish(self.engine.nearest(&points, &points).spawn())?
                .iter()
                .map(|found| found.train)
                .eq(0..70)
        );
        let alike = Descriptors::new(vec![1.0_f32; 20 * 1000], 20)?;
        assert!(
            self.finish(self.engine.nearest(&rows(2)?, &alike).spawn())?.iter().all(|found| found.train == 0)
        );
        Ok(())
    }

    /// Its x is larger than a binding, and its first row longer than a tile.
    fn spmv(&mut self) -> Result<()> {
        let x = integers(1, 70_000).into_values();
        let triplets: Vec<_> = (0..9000).map(|at| (at.max(5000) / 10 - 500, 7 * at, 1.0)).collect();
        let (a, mut exact) = (SparseMatrix::from_triplets([400, x.len()], &triplets)?, vec![0.0; 400]);
        triplets.iter().for_each(|&(row, column, _)| exact[row] += x[column]);
        let x = self.engine.upload(x)?;
        for kernel in [SpmvKernel::Lanes, SpmvKernel::Balanced] {
            assert!(self.finish(self.engine.spmv(&a, &x).kernel(kernel).spawn())? == exact);
        }
        Ok(())
    }

    /// The search has descriptors in a buffer, which need padding.
    fn pipeline(&mut self) -> Result<()> {
        let (engine, len) = (self.engine.clone(), 9000);
        let points =
            Descriptors::new(engine.upload((0..3 * 70).map(|at| at as f32).collect::<Vec<_>>())?, 3)?;
        let (found, distances, x, count) =
            (engine.zeros(70)?, engine.zeros(70)?, engine.upload(vec![1_u32; len])?, engine.zeros(1)?);
        let (floats, order) = (engine.upload(vec![1.0_f32; len])?, engine.zeros(len)?);
        let stages = [
            engine.nearest(&points, &points).stage(&found, &distances),
            engine.scan(&floats).stage(&floats),
            engine.argsort(&floats).descending().stage(&order),
            engine.compact(&order, &order).stage(&x, &count),
        ];
        self.finish(engine.chain().repeat(1, stages).spawn())?;
        assert!(
            engine.download(&found)?.into_iter().eq(0..70)
                && engine.download(&x)?.into_iter().eq((1..len as u32).rev().chain([1]))
        );
        assert_eq!(
            self.finish(engine.top_k(&engine.upload((0..70_000).collect::<Vec<u32>>())?, 2).spawn())?.1,
            [69_999, 69_998]
        );
        assert_eq!(self.finish(engine.sum::<u32>(&[]).spawn())?, 0);
        Ok(())
    }

    /// All these filters delay by a frame.
    fn filters(&mut self) -> Result<()> {
        let signal = integers(1, 700).into_values();
        for delay in [
            Procedure::fir(&[0.0, 1.0], 1, 1)?,
            Procedure::fir_in_blocks(&[0.0, 1.0], 1, 1, 1024)?,
            Procedure::biquads(&[[0.0, 1.0, 0.0, 1.0, 0.0, 0.0]], 1)?,
        ] {
            let (mut instance, mut heard) = (self.engine.instantiate(&delay)?, Vec::new());
            for block in signal.chunks(600) {
                heard.extend(
                    self.finish(instance.call().input("input", block).spawn())?.take::<f32>("output")?,
                );
            }
            assert!(
                heard.len() == 700
                    && heard[1..].iter().zip(&signal).all(|(got, exact)| (got - exact).abs() < 1e-4)
            );
        }
        Ok(())
    }

    /// The first section's poles are so close to Nyquist that it needs pairs of f32s. The second undoes it.
    fn extended_filter(&mut self) -> Result<()> {
        let ([a1, a2], signal) = ([1.999, 0.9990004], integers(1, 700).into_values());
        let sections = [[1.0, 0.0, 0.0, 1.0, a1, a2], [1.0, a1, a2, 1.0, 0.0, 0.0]];
        let mut instance = self.engine.instantiate(&Procedure::biquads(&sections, 1)?)?;
        let heard = self.finish(instance.call().input("input", &signal).spawn())?.take::<f32>("output")?;
        assert!(heard.iter().zip(&signal).all(|(got, exact)| (got - exact).abs() < 1e-4));
        Ok(())
    }

    fn own_kernel(&mut self) -> Result<()> {
        let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
            fn body(index: vec4u, count: vec4u) { x[index.x] += index.x * (steps.end - steps.begin); }";
        let chain =
            self.engine.chain().output::<u32>("x", 999).stage(Kernel::new("x", wgsl)?.loops([999]).steps(3));
        assert!(self.finish(chain.spawn())?.take::<u32>("x")?.into_iter().eq((0..999).map(|at| 3 * at)));
        self.finish(self.engine.burn(Duration::from_millis(1)).spawn())
    }
}

/// Returns the kernels that ran, planned as if for a GPU and for a software device.
fn tour(settings: &EngineBuilder) -> Vec<String> {
    tour_on(settings, |_| ())
}

/// The same on a device whose description is changed first.
pub(super) fn tour_on(settings: &EngineBuilder, describe: impl Fn(&mut DeviceInfo)) -> Vec<String> {
    let on = |kind| {
        let adjust = |device: &mut DeviceInfo| {
            describe(device);
            (device.kind, device.limits.binding_bytes) = (kind, 256 << 10);
            // Some drivers cannot even unpack f16, which only input of that type may need.
            device
                .capabilities
                .set(naga::valid::Capabilities::SHADER_FLOAT16_IN_FLOAT32, device.fragments.is_some());
        };
        let mut tour = Tour { engine: settings.clone().build_with(adjust).unwrap(), kernels: Vec::new() };
        for part in [
            Tour::matmul,
            Tour::matching,
            Tour::spmv,
            Tour::pipeline,
            Tour::filters,
            Tour::extended_filter,
            Tour::own_kernel,
        ] {
            part(&mut tour).unwrap();
        }
        tour.kernels
    };
    [DeviceKind::Integrated, DeviceKind::Software].map(on).concat()
}

#[test]
fn every_kernel_is_right_at_default_limits_with_no_optional_feature_and_no_timestamps() {
    let settings = Engine::builder().baseline(true);
    let device = settings.clone().build().unwrap().device().clone();
    assert!(device.features.is_empty() && device.limits.workgroup_bytes == 16 << 10);
    assert_covered(&PLAIN, &tour(&settings));
}

#[test]
#[ignore = "needs cooperative matrices"]
fn every_cooperative_kernel_is_right() {
    let mut settings = Engine::builder();
    settings.optional = Some(Optional::Always);
    assert_covered(&COOPERATIVE, &tour(&settings));
}
