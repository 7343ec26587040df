//! The self-test's checks. On a real GPU, each is large enough to use the kernels that a long job would.

use std::time::Duration;

use gpuslice::{
    Descriptors, DeviceKind, Engine, Fault, Job, Kernel, Matrix, Metric, Precision, Procedure, Report,
    SpmvKernel,
};

use crate::failure::Outcome;
use crate::samples::{PERIOD, Scene, WIDTH, integers, is_square_of, noise, shifted, shifting};
use crate::session::Session;
use crate::units::time;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Needs {
    Nothing,
    Gpu,
    Slices,
    /// A fault that can be simulated, and an engine that would recover.
    Recovery,
}

/// Says whether the result is right.
type Check = fn(&mut Rig) -> Outcome<bool>;

pub const CHECKS: [(&str, Needs, Check); 18] = [
    ("transfers", Needs::Gpu, transfers),
    ("matmul", Needs::Nothing, |rig| square(rig, Precision::F32)),
    ("matmul f16", Needs::Nothing, |rig| square(rig, Precision::F16)),
    ("matmul thin", Needs::Nothing, thin),
    ("match l2", Needs::Nothing, |rig| search(rig, Metric::L2, (WIDTH as f32).sqrt())),
    ("match hamming", Needs::Nothing, |rig| search(rig, Metric::Hamming, WIDTH as f32)),
    ("spmv", Needs::Nothing, sparse),
    ("reduce", Needs::Nothing, reduce),
    ("scan", Needs::Nothing, scan),
    ("sort", Needs::Nothing, sort),
    ("fir", Needs::Nothing, |rig| delay(rig, &Procedure::fir(&[0.0, 1.0], 1, 1)?)),
    ("fir in blocks", Needs::Nothing, |rig| delay(rig, &Procedure::fir_in_blocks(&[0.0, 1.0], 1, 1, 1024)?)),
    ("biquads", Needs::Nothing, |rig| delay(rig, &Procedure::biquads(&[[0.0, 1.0, 0.0, 1.0, 0.0, 0.0]], 1)?)),
    ("own kernel", Needs::Gpu, own_kernel),
    ("slicing", Needs::Slices, slicing),
    ("cut slice", Needs::Recovery, |rig| recovery(rig, Fault::CutSlice)),
    ("lost transfer", Needs::Recovery, |rig| recovery(rig, Fault::DroppedTransfer)),
    ("lost device", Needs::Recovery, |rig| recovery(rig, Fault::DeviceLoss)),
];

pub struct Rig<'a> {
    pub session: &'a Session,
    pub engine: &'a Engine,
    /// What a bug report should say of the check, such as its kernels.
    pub notes: Vec<String>,
}

impl Rig<'_> {
    fn finish<T, P>(&mut self, job: gpuslice::Result<Job<T, P>>) -> Outcome<(T, Report)> {
        let job = job?;
        let control = job.control();
        let outcome = self.session.watch(job, None, |_, _| ());
        let Report { device, kernels, .. } = control.report();
        let place = self.engine.devices().nth(device).filter(|_| self.engine.devices().len() > 1);
        for note in place.map(|device| format!("on {}", device.name)).into_iter().chain(kernels) {
            self.notes.extend((!self.notes.contains(&note)).then_some(note));
        }
        outcome
    }

    fn size(&self, small: usize, large: usize) -> usize {
        if matches!(self.engine.device().kind, DeviceKind::Software | DeviceKind::Cpu) {
            small
        } else {
            large
        }
    }
}

fn transfers(rig: &mut Rig) -> Outcome<bool> {
    let values: Vec<_> = (0..1_000_003).map(noise).collect();
    Ok(rig.engine.download(&rig.engine.upload(&values)?)? == values)
}

fn square(rig: &mut Rig, precision: Precision) -> Outcome<bool> {
    let a = integers(rig.size(261, 1541));
    let (product, _) = rig.finish(rig.engine.matmul(a.clone(), a.clone()).precision(precision).spawn())?;
    Ok(is_square_of(&a, product.values()))
}

fn thin(rig: &mut Rig) -> Outcome<bool> {
    let (a, ones) = (integers(701), Matrix::from_fn(701, 1, |_, _| 1.0));
    let (product, _) = rig.finish(rig.engine.matmul(a.clone(), ones).spawn())?;
    Ok(a.values().chunks(701).map(|row| row.iter().sum::<f32>()).eq(product.into_values()))
}

fn search(rig: &mut Rig, metric: Metric, distance: f32) -> Outcome<bool> {
    let (count, scene) = (rig.size(70, 515), Scene::new(rig.size(2003, 70_003)));
    let [queries, train] =
        [scene.queries(count), scene.values.clone()].map(|own| Descriptors::new(own, WIDTH));
    let (matches, _) =
        rig.finish(rig.engine.nearest(&queries?, &train?).metric(metric).ratio(0.8).spawn())?;
    Ok(scene.is_solved_at(&matches, count, distance))
}

fn sparse(rig: &mut Rig) -> Outcome<bool> {
    let (a, mut is_right) = (shifting(1000 * PERIOD)?, true);
    for kernel in [SpmvKernel::Rows, SpmvKernel::Lanes, SpmvKernel::Balanced] {
        let power =
            rig.engine.spmv(&a, shifted(a.rows(), 0).collect::<Vec<_>>()).kernel(kernel).iterations(3);
        is_right &= rig.finish(power.spawn())?.0.into_iter().eq(shifted(a.rows(), 3));
    }
    Ok(is_right)
}

fn reduce(rig: &mut Rig) -> Outcome<bool> {
    let values: Vec<_> = (0..rig.size(70_001, 5_000_001)).map(|at| (noise(at) % 3) as f32).collect();
    let (sum, first) = (values.iter().sum::<f32>(), values.iter().position(|&value| value == 2.0));
    Ok(rig.finish(rig.engine.sum(values.clone()).spawn())?.0 == sum
        && Some(rig.finish(rig.engine.argmax(values).spawn())?.0 as usize) == first)
}

/// A GPU scans a buffer in one pass.
fn scan(rig: &mut Rig) -> Outcome<bool> {
    let ones = vec![1_u32; rig.size(70_001, 5_000_001)];
    let len = ones.len() as u32;
    let scan = if rig.engine.device().kind == DeviceKind::Cpu {
        rig.engine.scan(ones)
    } else {
        rig.engine.scan(rig.engine.upload(ones)?)
    };
    Ok(rig.finish(scan.spawn())?.0.into_iter().eq(1..=len))
}

fn sort(rig: &mut Rig) -> Outcome<bool> {
    let keys: Vec<_> = (0..rig.size(20_001, 5_000_001)).map(|at| noise(at) as u32).collect();
    let (order, _) = rig.finish(rig.engine.argsort(keys.clone()).spawn())?;
    Ok(order.len() == keys.len()
        && order.iter().map(|&at| (keys.get(at as usize), at)).is_sorted_by(|a, b| a.0.is_some() && a < b))
}

/// The filter delays by a frame. It gets a long call and then a short one.
fn delay(rig: &mut Rig, filter: &Procedure) -> Outcome<bool> {
    let (mut instance, signal, mut heard) =
        (rig.engine.instantiate(filter)?, integers(30).into_values(), Vec::new());
    for block in signal.chunks(800) {
        heard.extend(rig.finish(instance.call().input("input", block).spawn())?.0.take::<f32>("output")?);
    }
    Ok(heard.len() == signal.len()
        && heard[1..].iter().zip(signal).all(|(got, exact)| (got - exact).abs() < 1e-4))
}

/// More workgroups than one dispatch can have, each of which must take each step once.
fn own_kernel(rig: &mut Rig) -> Outcome<bool> {
    const WGSL: &str = "@group(0) @binding(0) var<storage, read_write> sums: array<u32>;
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
            for (var step = steps.begin; step < steps.end; step++) { sums[id.x] += id.x * step; }
        }";
    let stage = Kernel::new("selftest.wgsl", WGSL)?.workgroups([70_000]).steps(4);
    let (mut outputs, _) =
        rig.finish(rig.engine.chain().output::<u32>("sums", 70_000).stage(stage).spawn())?;
    Ok(outputs.take::<u32>("sums")?.into_iter().eq((0..70_000).map(|at| 6 * at)))
}

fn slicing(rig: &mut Rig) -> Outcome<bool> {
    // The first run compiles the kernel.
    rig.engine.burn(Duration::from_millis(1)).run()?;
    let ((), report) = rig.finish(rig.engine.burn(Duration::from_millis(300)).spawn())?;
    let [median, longest] = [0.5, 1.0].map(|share| report.slice_quantile(share));
    let (count, clock) = (report.slices, report.timing.name());
    rig.notes =
        vec![format!("{count} slices, median {}, longest {}, timing: {clock}", time(median), time(longest))];
    Ok(longest < rig.engine.device().watchdog.limit)
}

fn recovery(rig: &mut Rig, fault: Fault) -> Outcome<bool> {
    let (a, level) = (integers(261), log::max_level());
    // The warning that it recovers would look like a finding.
    log::set_max_level(log::LevelFilter::Error);
    rig.engine.inject(fault, 0);
    let outcome = rig.finish(rig.engine.matmul(a.clone(), a.clone()).spawn());
    log::set_max_level(level);
    rig.notes = vec!["simulated".into()];
    outcome.map(|(product, report)| report.recoveries > 0 && is_square_of(&a, product.values()))
}
