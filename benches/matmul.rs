//! Matmul: sliced, in one submission, and beside a naive kernel and cuBLAS.
//!
//! Parts: `square`, `naive`, `shapes`, and `cublas` and `data`, which need a large GPU and a `python3` with torch for CUDA.
//! Every result is checked before it is timed.

mod common;

use std::time::Instant;

use bytemuck::cast_slice;
use common::peer::{Peer, row};
use common::raw::Raw;
use common::{Outcome, race, race_timed, random, selected, timed};
use gpuslice::{DeviceKind, Engine, MatrixView, f16};

const BOUND: f64 = 2e-5;
const HALF_BOUND: f64 = 1.2e-3;

/// Random operands of one shape.
struct Case {
    shape: [usize; 3],
    a: Vec<f32>,
    b: Vec<f32>,
}

impl Case {
    fn new(m: usize, k: usize, n: usize) -> Self {
        Self { shape: [m, k, n], a: random(m * k, 1), b: random(k * n, 2) }
    }

    fn gflops(&self, seconds: f64) -> f64 {
        2e-9 * self.shape.iter().product::<usize>() as f64 / seconds
    }

    /// The worst error in the corners and a sample of the rest, beside float64. It must be within `bound`.
    fn error(&self, c: &[f32], bound: f64) -> Outcome<f64> {
        let [m, k, n] = self.shape;
        let (mut rng, mut worst) = (fastrand::Rng::with_seed(3), 0.0);
        let sample = std::iter::repeat_with(|| rng.usize(..m * n)).take((1 << 25) / k.max(1 << 15));
        for at in [0, n - 1, (m - 1) * n, m * n - 1].into_iter().chain(sample) {
            let products =
                (0..k).map(|i| f64::from(self.a[at / n * k + i]) * f64::from(self.b[i * n + at % n]));
            let (sum, size) =
                products.fold((0.0, 0.0), |(sum, size), product| (sum + product, size + product.abs()));
            let error = (f64::from(c[at]) - sum).abs() / size;
            if !(0.0..=bound).contains(&error) {
                return Err(format!("element {at} of {:?} is {}, not {sum}", self.shape, c[at]).into());
            }
            worst = error.max(worst);
        }
        Ok(worst)
    }

    /// Puts the case on an engine's device. Returns a way to run it again, and its error.
    fn on(&self, engine: &Engine, is_f16: bool) -> Outcome<(impl FnMut() -> Outcome + use<>, f64)> {
        let ([m, k, n], engine) = (self.shape, engine.clone());
        let view = |values: &[f32], rows, columns| {
            let halves = || values.iter().map(|&value| f16::from_f32(value)).collect::<Vec<_>>();
            match is_f16 {
                true => MatrixView::strided_f16(engine.upload(halves())?, rows, columns, [columns, 1]),
                false => MatrixView::new(engine.upload(values)?, rows, columns),
            }
        };
        let (a, b, c) = (view(&self.a, m, k)?, view(&self.b, k, n)?, engine.zeros::<f32>(m * n)?);
        let out = MatrixView::new(&c, m, n)?;
        engine.matmul(&a, &b).run_on_device(&out)?;
        let error = self.error(&engine.download(&c)?, if is_f16 { HALF_BOUND } else { BOUND })?;
        Ok((move || Ok(engine.matmul(&a, &b).run_on_device(&out)?), error))
    }

    fn race_cublas(
        &self,
        work: &str,
        (mut run, error): (impl FnMut() -> Outcome, f64),
        [is_f16, on_host]: [bool; 2],
    ) -> Outcome {
        let ([m, k, n], inputs) = (self.shape, [("a", cast_slice(&self.a)), ("b", cast_slice(&self.b))]);
        let mut peer = Peer::start("torch_matmul", &[m, k, n, is_f16.into(), on_host.into()], &inputs)?;
        let other = self.error(&peer.result()?, HALF_BOUND)?;
        let times = race_timed(if on_host { 7 } else { 31 }, [&mut || timed(&mut run), &mut || peer.run()])?;
        let note =
            format!("{:.1} TFLOP/s; error {error:.0e} against {other:.0e}", self.gflops(times[0]) / 1e3);
        row(work, if on_host { "torch" } else { "cuBLAS" }, times, &note);
        Ok(())
    }
}

fn cublas(engine: &Engine) -> Outcome {
    for side in [8192, 4096, 3000, 2048, 1024] {
        let case = Case::new(side, side, side);
        case.race_cublas(&format!("f32 matmul, {side}^3"), case.on(engine, false)?, [false; 2])?;
    }
    for [m, k, n] in [[16_384, 16_384, 1], [16_384, 16_384, 16], [64, 1 << 20, 64]] {
        let case = Case::new(m, k, n);
        case.race_cublas(&format!("f32 matmul, {m} x {k} x {n}"), case.on(engine, false)?, [false; 2])?;
    }
    let (case, plain) = (Case::new(8192, 8192, 8192), Engine::builder().optional_kernels(false).build()?);
    case.race_cublas("plain f32 kernel, 8192^3", case.on(&plain, false)?, [false; 2])?;
    case.race_cublas("f16 matmul, 8192^3", case.on(engine, true)?, [true, false])?;
    let (a, b) = (MatrixView::new(&case.a, 8192, 8192)?, MatrixView::new(&case.b, 8192, 8192)?);
    let error = case.error(engine.matmul(&a, &b).run()?.values(), BOUND)?;
    let run = || Ok(engine.matmul(&a, &b).run().map(drop)?);
    case.race_cublas("f32 matmul, 8192^3, host to host", (run, error), [false, true])
}

/// Data whose rows have tiny values beside large ones.
fn real_data(engine: &Engine, n: usize) -> Outcome {
    let [normal, other] = [1, 2].map(|seed| common::normal(n * n, seed));
    let map = |values: &[f32], value: &dyn Fn(usize, f32) -> f32| {
        values.iter().enumerate().map(|(at, &own)| value(at, own)).collect::<Vec<_>>()
    };
    let mut softmax = map(&normal, &|_, logit| (4.0 * logit).exp());
    for row in softmax.chunks_mut(n) {
        let sum: f32 = row.iter().sum();
        row.iter_mut().for_each(|value| *value /= sum);
    }
    let squares = |at: usize| {
        (0..8).map(|axis| (normal[at / n * 8 + axis] - normal[at % n * 8 + axis]).powi(2)).sum::<f32>()
    };
    let unit = |k: usize| 2_f32.powi((k * 11 % 49) as i32 - 24);
    for (name, a, b) in [
        ("softmax rows", softmax, other.clone()),
        ("a Gaussian kernel matrix", map(&normal, &|at, _| (-squares(at)).exp()), other.clone()),
        (
            "log-normal values",
            map(&normal, &|_, own| (3.0 * own).exp()),
            map(&other, &|_, own| (3.0 * own).exp()),
        ),
        ("an identity", map(&normal, &|at, _| f32::from(at / n == at % n)), other.clone()),
        (
            "mixed units",
            map(&normal, &|at, own| own * unit(at % n)),
            map(&other, &|at, own| own / unit(at / n)),
        ),
    ] {
        let case = Case { shape: [n; 3], a, b };
        case.race_cublas(&format!("f32 matmul, {n}^3, {name}"), case.on(engine, false)?, [false; 2])?;
    }
    Ok(())
}

fn square(engine: &Engine, n: usize, rounds: usize) -> Outcome {
    let case = Case::new(n, n, n);
    let (mut sliced, mut whole) =
        (case.on(engine, false)?.0, case.on(&Engine::builder().no_split(true).build()?, false)?.0);
    let [sliced_time, whole_time] = race(rounds, [&mut sliced, &mut whole])?;
    println!("{n}^3 sliced          {:9.1} GFLOP/s", case.gflops(sliced_time));
    println!("{n}^3 one submission  {:9.1} GFLOP/s", case.gflops(whole_time));
    println!("cost of slicing        {:+9.1} %", 100.0 * (sliced_time / whole_time - 1.0));
    let (cpu, wall) = (cpu_time::ProcessTime::now(), Instant::now());
    while wall.elapsed().as_secs() < 1 {
        sliced()?;
    }
    println!(
        "CPU use of the process {:9.1} % of a core",
        100.0 * cpu.elapsed().div_duration_f64(wall.elapsed())
    );
    Ok(())
}

fn naive(engine: &Engine, n: usize) -> Outcome {
    let (case, raw) = (Case::new(n, n, n), Raw::open(engine.device())?);
    let c = raw.upload(&vec![0.0_f32; n * n]);
    let wgsl = format!("{} const N = {n}u;", include_str!("naive_matmul.wgsl"));
    let dispatch = raw.prepare(
        &wgsl,
        "main",
        &[&[&raw.upload(&case.a), &raw.upload(&case.b), &c]],
        [n as u32 / 16, n as u32 / 16, 1],
    );
    raw.run(&[&dispatch], 1)?;
    case.error(&raw.download(&c)?, BOUND)?;
    let [ours, theirs] = race(3, [&mut case.on(engine, false)?.0, &mut || raw.run(&[&dispatch], 1)])?;
    let (ratio, ours, theirs) = (theirs / ours, case.gflops(ours), case.gflops(theirs));
    println!("{n}^3 {ours:.1} GFLOP/s; one invocation an element {theirs:.2}; {ratio:.1} times faster");
    Ok(())
}

fn shapes(engine: &Engine, shapes: &[[usize; 3]]) -> Outcome {
    for &[m, k, n] in shapes {
        let case = Case::new(m, k, n);
        let [time] = race(9, [&mut case.on(engine, false)?.0])?;
        let gigabytes = 4e-9 * (m * k + k * n + m * n) as f64;
        println!(
            "{m:>6} x {k:>7} x {n:>6} {:9.3} ms {:9.1} GFLOP/s {:7.1} GB/s",
            time * 1e3,
            case.gflops(time),
            gigabytes / time
        );
    }
    Ok(())
}

fn main() -> Outcome {
    env_logger::init();
    let engine = Engine::new()?;
    println!("{} ({})", engine.device().name, engine.device().driver);
    let software = engine.device().kind == DeviceKind::Software;
    let (n, long) = if software { (1024, 1 << 16) } else { (8192, 1 << 20) };
    if selected("square") {
        square(&engine, n, if software { 3 } else { 31 })?;
    }
    if selected("cublas") && !software {
        cublas(&engine)?;
    }
    if selected("data") && !software {
        real_data(&engine, 4096)?;
    }
    if selected("naive") {
        naive(&engine, n.min(4096))?;
    }
    if selected("shapes") {
        let ragged = n * 3000 / 8192;
        let squares = [n / 2, ragged, ragged + 1, n / 8].map(|side| [side; 3]);
        let skinny =
            [[2 * n, 2 * n, 1], [1, 2 * n, 2 * n], [2 * n, 2 * n, 16], [64, long, 64], [1, 4 * long, 1]];
        shapes(&engine, &[&squares[..], &skinny].concat())?;
    }
    Ok(())
}
