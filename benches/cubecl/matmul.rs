//! Matmul beside Burn's, whose kernels are CubeCL's, on the same adapter through wgpu.
//!
//!     cargo run --release --manifest-path benches/cubecl/Cargo.toml --target-dir target/cubecl --example cubecl [-- PART...]
//!
//! Parts: `f32`, `skinny` and `f16`. Burn has autotuning and its SPIR-V compiler. Both libraries have their operands on
//! the device and leave the product there, and a run ends when the device has finished it. From f16 operands, Burn's product is
//! f16 and ours is f32.
//!
//! Burn's shaders crash Mesa 22's lavapipe. Mesa 26's runs them.

#[path = "../common/mod.rs"]
mod common;

use std::time::{Duration, Instant};

use burn_tensor::{DType, Device, Tensor, TensorData};
use common::peer::row;
use common::{Outcome, race, random, selected, timed};
use gpuslice::{DeviceKind, Engine, MatrixView, f16};

/// The bounds that gpuslice promises for f32 and for f16, as shares of the sum of the products' sizes.
const BOUNDS: [f64; 2] = [2e-5, 1.2e-3];
/// Burn promises no bound. An error past this is not from rounding.
const WRONG: f64 = 1e-2;
/// The elements of a product that are compared with float64.
const SAMPLES: usize = 500;
/// gpuslice tries its tilings on the first jobs of a shape, and Burn tries all of its own in the first.
const TUNING_RUNS: usize = 10;
/// A GPU lowers its clock while the libraries compile, so both run for this long before they are timed.
const WARM_UP: Duration = Duration::from_secs(1);

/// Random operands of one shape. For f16 they are rounded first, so that both libraries get the same numbers.
struct Case {
    shape: [usize; 3],
    is_f16: bool,
    a: Vec<f32>,
    b: Vec<f32>,
}

fn halves(values: &[f32]) -> Vec<f16> {
    values.iter().map(|&value| f16::from_f32(value)).collect()
}

impl Case {
    fn new(shape @ [m, k, n]: [usize; 3], is_f16: bool) -> Self {
        let [a, b] = [random(m * k, 1), random(k * n, 2)]
            .map(|values| if is_f16 { halves(&values).into_iter().map(f32::from).collect() } else { values });
        Self { shape, is_f16, a, b }
    }

    fn name(&self) -> String {
        let ([m, k, n], element) = (self.shape, if self.is_f16 { "f16" } else { "f32" });
        match m == k && k == n {
            true => format!("{element} matmul, {m}^3"),
            false => format!("{element} matmul, {m} x {k} x {n}"),
        }
    }

    /// The worst error in the corners and a sample of the rest, beside float64. It is infinite if any is not a number.
    fn error(&self, c: &[f32]) -> f64 {
        let ([m, k, n], mut rng) = (self.shape, fastrand::Rng::with_seed(3));
        let sample = std::iter::repeat_with(|| rng.usize(..m * n)).take(SAMPLES);
        let error = |at: usize| {
            let products =
                (0..k).map(|i| f64::from(self.a[at / n * k + i]) * f64::from(self.b[i * n + at % n]));
            let (sum, size) =
                products.fold((0.0, 0.0), |(sum, size), product| (sum + product, size + product.abs()));
            if c[at].is_nan() { f64::INFINITY } else { (f64::from(c[at]) - sum).abs() / size }
        };
        [0, n - 1, (m - 1) * n, m * n - 1].into_iter().chain(sample).map(error).fold(0.0, f64::max)
    }

    fn race(&self, engine: &Engine, device: &Device, rounds: usize) -> Outcome {
        let ([m, k, n], name) = (self.shape, self.name());
        let view = |values: &[f32], rows, columns| match self.is_f16 {
            true => MatrixView::strided_f16(engine.upload(halves(values))?, rows, columns, [columns, 1]),
            false => MatrixView::new(engine.upload(values)?, rows, columns),
        };
        let (a, b, c) = (view(&self.a, m, k)?, view(&self.b, k, n)?, engine.zeros::<f32>(m * n)?);
        let out = MatrixView::new(&c, m, n)?;
        let mut ours = || -> Outcome { Ok(engine.matmul(&a, &b).run_on_device(&out)?) };

        let element = if self.is_f16 { DType::F16 } else { DType::F32 };
        let tensor = |values: &[f32], shape: [usize; 2]| {
            let data = TensorData::new(values.to_vec(), shape).convert_dtype(element);
            Tensor::<2>::from_data(data, (device, element))
        };
        let (left, right) = (tensor(&self.a, [m, k]), tensor(&self.b, [k, n]));
        device.sync()?;
        let product = || -> Outcome<Tensor<2>> {
            let product = left.clone().matmul(right.clone());
            device.sync()?;
            Ok(product)
        };

        let first = [timed(ours)?, timed(product)?];
        (1..TUNING_RUNS).try_for_each(|_| ours())?;
        let own = self.error(&engine.download(&c)?);
        let other = self.error(&product()?.into_data().try_into_vec_as::<f32>()?);
        println!(
            "{name}: errors of {own:.1e} and, for Burn, {other:.1e}; first calls of {:.2} s and {:.2} s",
            first[0], first[1]
        );
        if own > BOUNDS[usize::from(self.is_f16)] {
            return Err(format!("{name} is outside its bound").into());
        }
        if other > WRONG {
            println!("{name}: Burn's product is wrong, so it is not timed");
            return Ok(());
        }
        let started = Instant::now();
        while started.elapsed() < WARM_UP {
            ours()?;
            product()?;
        }
        let times = race(rounds, [&mut ours, &mut || product().map(drop)])?;
        let [rate, rival] = times.map(|seconds| 2e-9 * (m * k * n) as f64 / seconds);
        let note = format!("{rate:.1} GFLOP/s against {rival:.1}; error {own:.0e} against {other:.0e}");
        row(&name, "Burn", times, &note);
        Ok(())
    }
}

fn main() -> Outcome {
    let engine = Engine::new()?;
    let kind = match engine.device().kind {
        DeviceKind::Discrete => burn_tensor::DeviceKind::DiscreteGpu(0),
        DeviceKind::Integrated => burn_tensor::DeviceKind::IntegratedGpu(0),
        DeviceKind::Software => burn_tensor::DeviceKind::Cpu,
        _ => burn_tensor::DeviceKind::DefaultDevice,
    };
    let device = Device::vulkan(kind);
    println!("gpuslice is on {}, and Burn on {:?}", engine.device().name, device.identity());
    let (sides, skinny, rounds) = match engine.device().kind {
        DeviceKind::Software => (&[256, 512, 1024][..], [2048, 2048, 16], 5),
        _ => (&[1024, 4096, 8192][..], [16_384, 16_384, 16], 15),
    };
    let mut cases = Vec::new();
    if selected("f32") {
        cases.extend(sides.iter().map(|&side| ([side; 3], false)));
    }
    if selected("skinny") {
        cases.push((skinny, false));
    }
    if selected("f16") {
        match device.supports_dtype(DType::F16) {
            true => cases.extend(sides[1..].iter().map(|&side| ([side; 3], true))),
            false => println!("Burn has no f16 on this device"),
        }
    }
    cases.into_iter().try_for_each(|(shape, is_f16)| Case::new(shape, is_f16).race(&engine, &device, rounds))
}
