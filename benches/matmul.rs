//! Matmul with its operands on the device: sliced, in one submission, and beside a naive kernel.
//!
//! Parts: `square`, `naive`, `shapes`. Every result is checked before it is timed.

mod common;

use std::time::Instant;

use common::raw::Raw;
use common::{Outcome, race, random, selected};
use gpuslice::{Buffer, DeviceKind, Engine, MatrixView};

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

    /// Compares the corners and a sample of the rest with float64.
    fn check(&self, c: &[f32]) -> Outcome {
        let [m, k, n] = self.shape;
        let mut rng = fastrand::Rng::with_seed(3);
        let sample = std::iter::repeat_with(|| rng.usize(..m * n)).take(200);
        for at in [0, n - 1, (m - 1) * n, m * n - 1].into_iter().chain(sample) {
            let products =
                (0..k).map(|i| f64::from(self.a[at / n * k + i]) * f64::from(self.b[i * n + at % n]));
            let (sum, size) =
                products.fold((0.0, 0.0), |(sum, size), product| (sum + product, size + product.abs()));
            if !(0.0..=2e-5 * size).contains(&(f64::from(c[at]) - sum).abs()) {
                return Err(format!("element {at} of {:?} is {}, not {sum}", self.shape, c[at]).into());
            }
        }
        Ok(())
    }

    /// Puts the case on an engine's device, checks the product, and returns a way to run it again.
    fn on(&self, engine: &Engine) -> Outcome<impl FnMut() -> Outcome + use<>> {
        let ([m, k, n], engine) = (self.shape, engine.clone());
        let c: Buffer<f32> = engine.zeros(m * n)?;
        let a = MatrixView::new(engine.upload(&self.a)?, m, k)?;
        let b = MatrixView::new(engine.upload(&self.b)?, k, n)?;
        let out = MatrixView::new(&c, m, n)?;
        engine.matmul(&a, &b).run_on_device(&out)?;
        self.check(&engine.download(&c)?)?;
        Ok(move || Ok(engine.matmul(&a, &b).run_on_device(&out)?))
    }
}

fn square(engine: &Engine, n: usize, rounds: usize) -> Outcome {
    let case = Case::new(n, n, n);
    let (mut sliced, mut whole) = (case.on(engine)?, case.on(&Engine::builder().no_split(true).build()?)?);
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
    case.check(&raw.download(&c)?)?;
    let [ours, theirs] = race(3, [&mut case.on(engine)?, &mut || raw.run(&[&dispatch], 1)])?;
    let (ratio, ours, theirs) = (theirs / ours, case.gflops(ours), case.gflops(theirs));
    println!("{n}^3 {ours:.1} GFLOP/s; one invocation an element {theirs:.2}; {ratio:.1} times faster");
    Ok(())
}

fn shapes(engine: &Engine, shapes: &[[usize; 3]]) -> Outcome {
    for &[m, k, n] in shapes {
        let case = Case::new(m, k, n);
        let [time] = race(9, [&mut case.on(engine)?])?;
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
