//! What the tests share: engines, seeded data, and a float64 reference that owes nothing to gpuslice.

#![allow(dead_code, reason = "each test file uses a part")]

#[cfg(feature = "wgpu30")]
pub mod app;
pub mod audio;
#[cfg(feature = "cli")]
pub mod command;
pub mod mixed;
pub mod primitives;
pub mod raw;
pub mod search;
#[cfg(feature = "server")]
pub mod server;
pub mod sparse;
#[cfg(all(target_os = "linux", feature = "cli"))]
pub mod watchdog;

use std::sync::LazyLock;
use std::time::Duration;

use gpuslice::{Engine, Matrix};

pub const ERROR_BOUND: f64 = 2e-5;

/// A test with no device fails here, and says what to install.
pub fn engine() -> &'static Engine {
    static ENGINE: LazyLock<Engine> = LazyLock::new(|| Engine::new().unwrap());
    &ENGINE
}

/// It has the least memory that an engine may, so that nearly everything streams.
pub fn cramped() -> &'static Engine {
    static ENGINE: LazyLock<Engine> =
        LazyLock::new(|| Engine::builder().memory_limit(4 << 20).build().unwrap());
    &ENGINE
}

#[track_caller]
pub fn assert_refused<T: std::fmt::Debug>(outcome: gpuslice::Result<T>, cause: &str) {
    let error = outcome.unwrap_err();
    assert!(error.kind() == gpuslice::ErrorKind::InvalidInput && error.message().contains(cause), "{error}");
}

pub fn engine_with_slices_of(milliseconds: f64) -> Engine {
    Engine::builder().slice_budget(Duration::from_secs_f64(milliseconds / 1e3)).build().unwrap()
}

/// Uniform in -1 to 1.
pub fn random(rows: usize, columns: usize, seed: u64) -> Matrix {
    let mut rng = fastrand::Rng::with_seed(seed);
    Matrix::from_fn(rows, columns, |_, _| 2.0 * rng.f32() - 1.0)
}

pub fn transposed(matrix: &Matrix) -> Matrix {
    Matrix::from_fn(matrix.columns(), matrix.rows(), |row, column| matrix[(column, row)])
}

pub fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

/// The product in float64, after `convert` is applied to each operand's values.
fn product(a: &Matrix, b: &Matrix, convert: fn(f64) -> f64) -> Vec<f64> {
    let dense = |matrix: &Matrix| {
        let values = matrix.values().iter().map(|&value| convert(value.into())).collect();
        ndarray::Array2::from_shape_vec((matrix.rows(), matrix.columns()), values).unwrap()
    };
    dense(a).dot(&dense(b)).into_iter().collect()
}

/// The largest error of `got` as `alpha A B + beta C`, relative to `|alpha| |A| |B| + |beta| |C|`.
pub fn worst_error(
    got: &Matrix,
    (alpha, a, b): (f32, &Matrix, &Matrix),
    added: Option<(f32, &Matrix)>,
) -> f64 {
    assert_eq!((got.rows(), got.columns()), (a.rows(), b.columns()));
    let (alpha, sums, sizes) = (f64::from(alpha), product(a, b, |value| value), product(a, b, f64::abs));
    let error = |at: usize| {
        let term = added.map_or(0.0, |(beta, c)| f64::from(beta) * f64::from(c.values()[at]));
        match (f64::from(got.values()[at]) - (alpha * sums[at] + term)).abs() {
            0.0 => 0.0,
            error if error.is_nan() => f64::INFINITY,
            error => error / (alpha.abs() * sizes[at] + term.abs()),
        }
    };
    (0..sums.len()).map(error).fold(0.0, f64::max)
}

#[track_caller]
pub fn assert_product(got: &Matrix, a: &Matrix, b: &Matrix) {
    let error = worst_error(got, (1.0, a, b), None);
    println!("{} x {} x {}: worst error {error:.1e}", a.rows(), a.columns(), b.columns());
    assert!(error <= ERROR_BOUND, "error {error} at {} x {} x {}", a.rows(), a.columns(), b.columns());
}

/// Random words.
pub fn words(len: usize) -> Vec<u32> {
    let mut rng = fastrand::Rng::with_seed(len as u64);
    (0..len).map(|_| rng.u32(..)).collect()
}

/// A file in `tests/kernels`.
pub fn kernel_text(name: &str) -> String {
    std::fs::read_to_string(format!("{}/tests/kernels/{name}.wgsl", env!("CARGO_MANIFEST_DIR"))).unwrap()
}

pub fn kernel(name: &str) -> gpuslice::Kernel {
    gpuslice::Kernel::new(&format!("{name}.wgsl"), &kernel_text(name)).unwrap()
}
