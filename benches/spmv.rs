//! Sparse products beside cuSPARSE (`products`), and reading Matrix Market beside SciPy (`reading`).
//!
//! It needs a `python3` with numpy and scipy, and for the products a large GPU and cupy.

mod common;

use std::io::{BufWriter, Write};

use bytemuck::cast_slice;
use common::peer::{Peer, row};
use common::{Outcome, race_timed, random, selected, timed};
use fastrand::Rng;
use gpuslice::{Engine, SparseMatrix};

const CHAIN: u64 = 100;

/// `columns_of` adds a row's columns to a list.
fn matrix(
    shape: [usize; 2],
    mut columns_of: impl FnMut(usize, &mut Rng, &mut Vec<usize>),
) -> Outcome<SparseMatrix> {
    let (mut rng, mut pointers, mut columns) = (Rng::with_seed(1), vec![0], Vec::new());
    for row in 0..shape[0] {
        columns_of(row, &mut rng, &mut columns);
        pointers.push(columns.len());
    }
    Ok(SparseMatrix::from_csr(shape, &pointers, &columns, &random(columns.len(), 2))?)
}

fn scattered() -> Outcome<SparseMatrix> {
    matrix([480_000, 171_000], |_, rng, columns| {
        columns.extend((0..rng.usize(6..20)).map(|_| rng.usize(..171_000)))
    })
}

fn banded() -> Outcome<SparseMatrix> {
    const ROWS: usize = 8_000_000;
    matrix([ROWS; 2], |row, _, columns| columns.extend((0..16).map(|at| row.clamp(8, ROWS - 8) - 8 + at)))
}

/// Seven points on a cube.
fn stencil() -> Outcome<SparseMatrix> {
    const SIDE: usize = 200;
    matrix([SIDE.pow(3); 2], |row, _, columns| {
        let strides = [1, SIDE, SIDE * SIDE];
        columns.extend(
            strides.iter().rev().filter(|&stride| row / stride % SIDE > 0).map(|stride| row - stride),
        );
        columns.push(row);
        columns.extend(
            strides.iter().filter(|&stride| row / stride % SIDE < SIDE - 1).map(|stride| row + stride),
        );
    })
}

/// Degrees from a Pareto distribution, and edges that favour the first nodes.
fn power_law() -> Outcome<SparseMatrix> {
    const NODES: usize = 2_000_000;
    matrix([NODES; 2], |_, rng, columns| {
        let degree = (3.0 * (1.0 - rng.f64()).powf(-1.0 / 1.2)).min(500_000.0) as usize;
        columns.extend((0..degree).map(|_| (NODES as f64 * rng.f64().powi(3)) as usize));
    })
}

fn one_long_row() -> Outcome<SparseMatrix> {
    const COLUMNS: usize = 8_000_000;
    matrix([1_000_001, COLUMNS], |row, rng, columns| match row {
        500_000 => columns.extend(0..COLUMNS),
        _ => columns.extend((0..8).map(|_| rng.usize(..COLUMNS))),
    })
}

fn check(a: &SparseMatrix, x: &[f32], y: &[f32], bound: f64) {
    let mut exact = vec![[0.0; 2]; a.rows()];
    for (row, column, value) in a.triplets() {
        let term = f64::from(value) * f64::from(x[column]);
        exact[row] = [exact[row][0] + term, exact[row][1] + term.abs()];
    }
    assert!(
        y.len() == a.rows()
            && y.iter().zip(exact).all(|(&y, [sum, size])| (f64::from(y) - sum).abs() <= bound * size)
    );
}

fn cusparse(a: &SparseMatrix, x: &[f32]) -> Outcome<Peer> {
    let (rows, (columns, values)): (Vec<_>, (Vec<_>, Vec<_>)) =
        a.triplets().map(|(row, column, value)| (row as u32, (column as u32, value))).unzip();
    let pointers: Vec<_> =
        (0..=a.rows() as u32).map(|row| rows.partition_point(|&own| own < row) as u32).collect();
    let inputs = [
        ("pointers", cast_slice(&pointers)),
        ("columns", cast_slice(&columns)),
        ("values", cast_slice(&values)),
        ("x", cast_slice(x)),
    ];
    Peer::start("cusparse_chain", &[CHAIN as usize], &inputs)
}

fn products() -> Outcome {
    let engine = Engine::new()?;
    println!("{}", engine.device().name);
    type Case = fn() -> Outcome<SparseMatrix>;
    let cases: [(_, Case); 5] = [
        ("scattered", scattered),
        ("banded", banded),
        ("stencil", stencil),
        ("power law", power_law),
        ("one long row", one_long_row),
    ];
    let mut means = [1.0; 2];
    for (name, make) in cases {
        let a = make()?;
        let x = random(a.columns(), 3);
        let (on_device, y) = (engine.upload(&x)?, engine.zeros(a.rows())?);
        let chain = || engine.chain().repeat(CHAIN, [engine.spmv(&a, &on_device).stage(&y)]);
        let mut peer = cusparse(&a, &x)?;
        chain().run()?;
        check(&a, &x, &engine.download(&y)?, 2e-5);
        check(&a, &x, &peer.result()?, 1e-3);
        let times = race_timed(7, [&mut || timed(|| chain().run()), &mut || peer.run()])?;
        let times = times.map(|seconds| seconds / CHAIN as f64);
        row(
            &format!("SpMV, {name}"),
            "cuSPARSE",
            times,
            &format!("{:.0}M entries", a.entries() as f64 / 1e6),
        );
        means = [0, 1].map(|at| means[at] * times[at].powf(1.0 / cases.len() as f64));
    }
    row("SpMV, geometric mean", "cuSPARSE", means, "");
    Ok(())
}

/// The entries go by columns with 16 digits, as in the SuiteSparse collection.
fn reading() -> Outcome {
    let (folder, a) = (tempfile::tempdir()?, scattered()?);
    let (path, mut entries) = (folder.path().join("a.mtx"), a.triplets().collect::<Vec<_>>());
    entries.sort_by_key(|&(_, column, _)| column);
    let mut file = BufWriter::new(std::fs::File::create(&path)?);
    writeln!(
        file,
        "%%MatrixMarket matrix coordinate real general\n{} {} {}",
        a.rows(),
        a.columns(),
        a.entries()
    )?;
    entries.iter().try_for_each(|(row, column, value)| {
        writeln!(file, "{} {} {:.15e}", row + 1, column + 1, f64::from(*value))
    })?;
    file.flush()?;
    let read = || gpuslice::formats::read_sparse(&path);
    assert!(read()?.triplets().eq(a.triplets()));
    let text = std::fs::read(&path)?;
    let mut scipy = Peer::start("scipy_read", &[a.entries()], &[("a.mtx", &text)])?;
    let [ours, theirs] = race_timed(5, [&mut || timed(read), &mut || scipy.run()])?;
    println!(
        "reading {} MB: {ours:.2} s; SciPy {theirs:.2} s; {:.2} times as long",
        text.len() / 1_000_000,
        ours / theirs
    );
    Ok(())
}

fn main() -> Outcome {
    let parts = [("products", products as fn() -> Outcome), ("reading", reading)];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part())
}
