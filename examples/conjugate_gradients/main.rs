//! Solves `A x = b` by conjugate gradients on the device, checks that against float64 on the CPU, and does it again through a
//! simulated device loss.
//!
//!     cargo run --release --example conjugate_gradients [A.mtx]
//!
//! The matrix must be symmetric and positive definite. Without one, it solves Poisson's equation on a grid.

mod solver;

use std::error::Error;

use gpuslice::{Engine, Fault, SparseMatrix};
use solver::{ITERATIONS_A_ROUND, Solver};

const TOLERANCE: f64 = 1e-6;
const MOST_ROUNDS: u64 = 2000;

fn laplacian(side: usize) -> gpuslice::Result<SparseMatrix> {
    let mut triplets: Vec<_> = (0..side * side).map(|at| (at, at, 4.0)).collect();
    for stride in [1, side] {
        for at in (0..side * side).filter(|at| at / stride % side > 0) {
            triplets.extend([(at, at - stride, -1.0), (at - stride, at, -1.0)]);
        }
    }
    SparseMatrix::from_triplets([side * side; 2], &triplets)
}

/// Scales the rows and the columns so that the diagonal is all ones, which is Jacobi's preconditioner.
fn scaled(a: &SparseMatrix) -> Result<SparseMatrix, Box<dyn Error>> {
    let diagonal = a.triplets().filter(|&(row, column, value)| row == column && value > 0.0);
    let scales: Vec<_> = diagonal.map(|(.., value)| value.sqrt().recip()).collect();
    if [a.rows(), a.columns()] != [scales.len(); 2] {
        return Err(
            "the matrix is not square with a positive diagonal, so it is not positive definite".into()
        );
    }
    let triplets: Vec<_> = a
        .triplets()
        .map(|(row, column, value)| (row, column, value * (scales[row] * scales[column])))
        .collect();
    Ok(SparseMatrix::from_triplets([a.rows(); 2], &triplets)?)
}

fn times(a: &SparseMatrix, x: &[f64]) -> Vec<f64> {
    let mut product = vec![0.0; x.len()];
    a.triplets().for_each(|(row, column, value)| product[row] += f64::from(value) * x[column]);
    product
}

fn dot(x: &[f64], y: &[f64]) -> f64 {
    x.iter().zip(y).map(|(x, y)| x * y).sum()
}

/// `x + factor y`
fn plus(x: &[f64], factor: f64, y: &[f64]) -> Vec<f64> {
    x.iter().zip(y).map(|(x, y)| x + factor * y).collect()
}

fn solve_in_f64(a: &SparseMatrix, b: &[f64]) -> Vec<f64> {
    let (mut x, mut r, mut p) = (vec![0.0; b.len()], b.to_vec(), b.to_vec());
    for _ in 0..MOST_ROUNDS * ITERATIONS_A_ROUND {
        let (ap, squared) = (times(a, &p), dot(&r, &r));
        if squared <= 1e-20 * dot(b, b) {
            break;
        }
        let step = squared / dot(&p, &ap);
        (x, r) = (plus(&x, step, &p), plus(&r, -step, &ap));
        p = plus(&r, dot(&r, &r) / squared, &p);
    }
    x
}

fn main() -> Result<(), Box<dyn Error>> {
    let a = scaled(&std::env::args().nth(1).map_or_else(|| laplacian(128), gpuslice::formats::read_sparse)?)?;
    let wanted: Vec<_> = (0..a.rows()).map(|at| (at as f64).sin()).collect();
    let b: Vec<_> = times(&a, &wanted).into_iter().map(|value| value as f32).collect();
    let exact_b: Vec<_> = b.iter().copied().map(f64::from).collect();

    let engine = Engine::new()?;
    let (solver, on_device) = (Solver::new(&engine, &a)?, engine.upload(b)?);
    let chain = || solver.chain(&on_device, (TOLERANCE * dot(&exact_b, &exact_b).sqrt()) as f32, MOST_ROUNDS);
    let rounds = chain()?
        .run()?
        .stopped_after()
        .ok_or("it has not converged; is the matrix symmetric and positive definite?")?;
    let x = engine.download(&solver.x)?;
    println!(
        "{} unknowns in {} iterations on {}",
        a.rows(),
        rounds * ITERATIONS_A_ROUND,
        engine.device().name
    );

    // Conjugate gradients minimise the error in the norm that A defines.
    let exact = solve_in_f64(&a, &exact_b);
    let energy = |x: &[f64]| dot(x, &times(&a, x)).sqrt();
    let error =
        energy(&plus(&exact, -1.0, &x.iter().copied().map(f64::from).collect::<Vec<_>>())) / energy(&exact);
    println!("the error against float64 is {error:.1e}");
    assert!(error < 1e-3);

    let again = chain()?;
    engine.inject(Fault::DeviceLoss, rounds / 2);
    let job = again.spawn()?;
    let control = job.control();
    job.wait()?;
    assert!(
        control.report().recoveries == 1
            && engine
                .download(&solver.x)?
                .iter()
                .map(|value| value.to_bits())
                .eq(x.iter().map(|value| value.to_bits()))
    );
    println!("after a simulated device loss, the solution has the same bits");
    Ok(())
}
