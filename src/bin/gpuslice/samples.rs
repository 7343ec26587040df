//! Input of any size whose exact answer is known without computing it.

use gpuslice::{Matches, Matrix, SparseMatrix};

use crate::failure::Outcome;

pub const WIDTH: usize = 128;
/// A vector repeats after this many values, which is why entries a multiple of it apart cancel.
pub const PERIOD: usize = 7;

/// Well-mixed bits, the same for the same number.
pub fn noise(number: usize) -> u64 {
    xxhash_rust::xxh3::xxh3_64(&(number as u64).to_le_bytes())
}

/// Train rows, and queries that are noisy copies of some.
pub struct Scene {
    pub values: Vec<u8>,
}

impl Scene {
    pub fn new(rows: usize) -> Self {
        Self { values: (0..rows * WIDTH / 8).flat_map(|at| noise(at).to_le_bytes()).collect() }
    }

    fn origin(&self, query: usize) -> usize {
        noise(!query) as usize % (self.values.len() / WIDTH)
    }

    /// Each value is off by one, so a query is at the root of `WIDTH` from its origin.
    pub fn queries(&self, count: usize) -> Vec<u8> {
        let row = |query| &self.values[self.origin(query) * WIDTH..][..WIDTH];
        (0..count).flat_map(row).map(|value| value ^ 1).collect()
    }

    pub fn is_solved_by(&self, matches: &Matches, count: usize) -> bool {
        self.is_solved_at(matches, count, (WIDTH as f32).sqrt())
    }

    /// The same by another metric.
    pub fn is_solved_at(&self, matches: &Matches, count: usize, distance: f32) -> bool {
        let expected = (0..count).map(|query| (query as u32, self.origin(query) as u32, distance));
        matches.iter().map(|found| (found.query, found.train, found.distance)).eq(expected)
    }
}

/// Moves each value of a `shifted` vector one place on. Each row also has entries that cancel exactly, a few in most
/// rows and thousands in some, so one entry that is missed changes the result. `rows` is a multiple of `PERIOD`.
pub fn shifting(rows: usize) -> Outcome<SparseMatrix> {
    let mut triplets = Vec::new();
    for row in 0..rows {
        triplets.push((row, (row + 1) % rows, 1.0));
        let pairs = 3 + 5000 / (1 + row % 50_000).pow(2);
        for pair in 0..pairs {
            let column = noise(row << 13 | pair) as usize % rows;
            triplets.extend([(row, column, 1.0), (row, (column + 3 * PERIOD) % rows, -1.0)]);
        }
    }
    Ok(SparseMatrix::from_triplets([rows; 2], &triplets)?)
}

pub fn shifted(rows: usize, by: u64) -> impl Iterator<Item = f32> {
    (0..rows as u64).map(move |row| ((row + by) % PERIOD as u64 + 1) as f32)
}

/// Small whole numbers, whose sums are exact in any order and either precision.
pub fn integers(side: usize) -> Matrix {
    Matrix::from_fn(side, side, |row, column| (noise(row * side + column) % 7) as f32 - 3.0)
}

/// A wrong element would change the product with a vector of ones.
pub fn is_square_of(a: &Matrix, square: &[f32]) -> bool {
    let times = |matrix: &[f32], x: &[f64]| -> Vec<f64> {
        matrix
            .chunks(a.rows())
            .map(|row| row.iter().zip(x).map(|(&value, x)| f64::from(value) * x).sum())
            .collect()
    };
    let ones = vec![1.0; a.rows()];
    times(square, &ones) == times(a.values(), &times(a.values(), &ones))
}
