//! Seeded sparse matrices, and their product in float64.

use gpuslice::{SparseMatrix, SpmvKernel};

pub const KERNELS: [SpmvKernel; 3] = [SpmvKernel::Rows, SpmvKernel::Lanes, SpmvKernel::Balanced];

pub type Triplets = Vec<(usize, usize, f32)>;

/// Rows of about the given lengths, with positive values in random columns, a few of them twice.
pub fn triplets(lengths: impl IntoIterator<Item = usize>, columns: usize) -> Triplets {
    let mut rng = fastrand::Rng::with_seed(columns as u64);
    let rows = lengths.into_iter().enumerate().flat_map(|(row, len)| std::iter::repeat_n(row, len));
    rows.map(|row| (row, rng.usize(..columns), rng.f32())).collect()
}

pub fn sparse(lengths: impl IntoIterator<Item = usize>, columns: usize) -> SparseMatrix {
    let lengths: Vec<_> = lengths.into_iter().collect();
    SparseMatrix::from_triplets([lengths.len(), columns], &triplets(lengths, columns)).unwrap()
}

/// The largest error of `got` as `alpha A x + beta y`, relative to `|alpha| |A| |x| + |beta| |y|`.
#[track_caller]
pub fn assert_sparse_product(
    got: &[f32],
    (alpha, a, x): (f32, impl IntoIterator<Item = (usize, usize, f32)>, &[f32]),
    added: Option<(f32, &[f32])>,
) -> f64 {
    let mut exact = vec![[0.0; 2]; got.len()];
    let mut add = |row: usize, term: f64| exact[row] = [exact[row][0] + term, exact[row][1] + term.abs()];
    a.into_iter().for_each(|(row, column, value)| {
        add(row, f64::from(alpha) * f64::from(value) * f64::from(x[column]))
    });
    if let Some((beta, y)) = added {
        y.iter().enumerate().for_each(|(row, &y)| add(row, f64::from(beta) * f64::from(y)));
    }
    let errors = got.iter().zip(exact).enumerate().map(|(row, (&got, [sum, size]))| {
        let error = (f64::from(got) - sum).abs();
        assert!(error <= super::ERROR_BOUND * size, "row {row} is {got}, not {sum}");
        error / size
    });
    errors.fold(0.0, f64::max)
}
