//! Reductions and scans beside a copy within the device (`reduce`, `scan`), sorts beside torch (`sort`), and conjugate gradients
//! beside CuPy (`cg`, which also takes the paths of Matrix Market files).
//!
//! It needs a large GPU, and a `python3` with numpy, torch and cupy.

mod common;
#[path = "../examples/conjugate_gradients/solver.rs"]
mod solver;

use bytemuck::cast_slice;
use common::peer::{Peer, row};
use common::{Outcome, generate, normal, race_timed, selected, timed};
use gpuslice::{Engine, SparseMatrix, Stage};
use solver::{ITERATIONS_A_ROUND, Solver};

const LEN: usize = 1 << 28;
/// A stage and a copy are each timed in a chain of this many, as a pipeline would run them.
const CHAIN: u64 = 20;

fn engine() -> Outcome<Engine> {
    // Snapshots of results this large would fall in some runs and not in others.
    Ok(Engine::new()?.durable_buffers(false))
}

/// Times a stage that moves so many arrays of `LEN` words, beside a copy that moves as many bytes.
fn beside_a_copy(engine: &Engine, name: &str, arrays: f64, stage: &Stage) -> Outcome {
    let mut copy = Peer::start("torch_copy", &[(arrays * 2.0 * LEN as f64) as usize, CHAIN as usize], &[])?;
    let run = |rounds| timed(|| engine.chain().repeat(rounds, [stage.clone()]).run());
    let times =
        race_timed(9, [&mut || run(CHAIN), &mut || copy.run()])?.map(|seconds| seconds / CHAIN as f64);
    let ([alone], rate) = (race_timed(21, [&mut || run(1)])?, arrays * 4e-12 * LEN as f64 / times[0]);
    row(
        name,
        "a copy of as many bytes",
        times,
        &format!("{rate:.2} TB/s; {:.2} ms as a job of its own", 1e3 * alone),
    );
    Ok(())
}

fn assert_sum(got: f32, terms: impl Iterator<Item = f64>) {
    let (sum, size) = terms.fold((0.0, 0.0), |(sum, size), term: f64| (sum + term, size + term.abs()));
    assert!((f64::from(got) - sum).abs() <= 1e-6 * size, "{got} is not {sum}");
}

fn reduce() -> Outcome {
    const SIDE: usize = 1 << 14;
    let (engine, values) = (engine()?, generate(LEN, 1, |rng| (8.0 * rng.f32()).exp()));
    let (x, y, one, index) =
        (engine.upload(&values)?, engine.upload(&values)?, engine.zeros(1)?, engine.zeros(1)?);
    let exact = || values.iter().copied().map(f64::from);

    beside_a_copy(&engine, "sum, 2^28 f32", 1.0, &engine.sum(&x).stage(&one))?;
    assert_sum(engine.download(&one)?[0], exact());
    beside_a_copy(&engine, "dot, 2^28 f32", 2.0, &engine.dot(&x, &y).stage(&one))?;
    assert_sum(engine.download(&one)?[0], exact().map(|value| value * value));
    beside_a_copy(&engine, "argmax, 2^28 f32", 1.0, &engine.argmax(&x).stage(&index))?;
    let greatest = values.iter().copied().fold(0.0, f32::max);
    assert_eq!(
        values.iter().position(|&value| value == greatest),
        Some(engine.download(&index)?[0] as usize)
    );

    for [rows, columns] in [[SIDE; 2], [LEN / 128, 128]] {
        let sums = engine.zeros(rows)?;
        beside_a_copy(
            &engine,
            &format!("sum of each row, {rows} x {columns}"),
            1.0,
            &engine.sum(&x).each_row([rows, columns]).stage(&sums),
        )?;
        engine
            .download(&sums)?
            .into_iter()
            .zip(values.chunks(columns))
            .for_each(|(sum, row)| assert_sum(sum, row.iter().copied().map(f64::from)));
        let sums = engine.zeros(columns)?;
        beside_a_copy(
            &engine,
            &format!("sum of each column, {rows} x {columns}"),
            1.0,
            &engine.sum(&x).each_column([rows, columns]).stage(&sums),
        )?;
        let mut exact = vec![0.0; columns];
        values
            .chunks(columns)
            .for_each(|row| exact.iter_mut().zip(row).for_each(|(sum, &value)| *sum += f64::from(value)));
        engine
            .download(&sums)?
            .into_iter()
            .zip(exact)
            .for_each(|(sum, exact)| assert_sum(sum, [exact].into_iter()));
    }
    Ok(())
}

fn scan() -> Outcome {
    let (engine, values) = (engine()?, generate(LEN, 2, |rng| rng.f32()));
    let (x, out) = (engine.upload(&values)?, engine.zeros(LEN)?);
    beside_a_copy(&engine, "scan, 2^28 f32", 2.0, &engine.scan(&x).stage(&out))?;
    let mut sum = 0.0;
    for (got, &value) in engine.download(&out)?.into_iter().zip(&values) {
        sum += f64::from(value);
        assert!((f64::from(got) - sum).abs() <= 1e-6 * sum);
    }

    let words: &[u32] = cast_slice(&values);
    let (x, out, count) = (engine.upload(words)?, engine.zeros(LEN)?, engine.zeros(1)?);
    beside_a_copy(&engine, "scan, 2^28 u32", 2.0, &engine.scan(&x).stage(&out))?;
    let running = |sum: &mut u32, word: &u32| {
        *sum = sum.wrapping_add(*word);
        Some(*sum)
    };
    assert!(engine.download(&out)?.into_iter().eq(words.iter().scan(0, running)));

    for (name, share) in [("half", 0.5), ("1%", 0.01), ("all", 1.0)] {
        let flags =
            engine.upload(values.iter().map(|&value| u32::from(value < share)).collect::<Vec<_>>())?;
        let stage = engine.compact(&x, &flags).stage(&out, &count);
        beside_a_copy(&engine, &format!("compaction, 2^28, {name} kept"), 2.0 + f64::from(share), &stage)?;
        let kept = &engine.download(&out)?[..engine.download(&count)?[0] as usize];
        assert!(
            kept.iter()
                .copied()
                .eq(values.iter().filter(|&&value| value < share).map(|value| value.to_bits()))
        );
    }
    Ok(())
}

fn sort() -> Outcome {
    const K: usize = 100;
    let engine = engine()?;
    type Keys = fn() -> Vec<f32>;
    let cases: [(_, Keys); 3] = [
        ("normal", || normal(LEN, 3)),
        ("16 distinct", || generate(LEN, 4, |rng| rng.u8(..16).into())),
        ("sorted", || (0..LEN).map(|at| at as f32).collect()),
    ];
    let (indices, sorted, order) =
        (engine.upload((0..LEN as u32).collect::<Vec<_>>())?, engine.zeros(LEN)?, engine.zeros(LEN)?);
    for (name, make) in cases {
        let keys = make();
        let inputs = [("keys", cast_slice(&keys))];
        let (x, mut torch) = (engine.upload(&keys)?, Peer::start("torch_sort", &[0], &inputs)?);
        let sort = || engine.sort_pairs(&x, &indices).run_on_device(&sorted, &order);
        sort()?;
        let exact = torch.result::<u32>()?;
        assert!(
            engine.download(&order)? == exact
                && engine
                    .download(&sorted)?
                    .iter()
                    .step_by(97)
                    .eq(exact.iter().step_by(97).map(|&at| &keys[at as usize]))
        );
        row(
            &format!("sort, 2^28 pairs, {name}"),
            "torch",
            race_timed(5, [&mut || timed(sort), &mut || torch.run()])?,
            "",
        );
        if name == "normal" {
            let (mut torch, top_k) =
                (Peer::start("torch_sort", &[K], &inputs)?, || engine.top_k(&x, K).run());
            assert!(top_k()?.0.iter().eq(torch.result::<u32>()?.iter().map(|&at| &keys[at as usize])));
            row(
                &format!("top {K} of 2^28"),
                "torch",
                race_timed(5, [&mut || timed(top_k), &mut || torch.run()])?,
                "",
            );
        }
    }
    Ok(())
}

/// Seven points on a cube.
fn poisson(side: usize) -> Outcome<SparseMatrix> {
    let mut triplets: Vec<_> = (0..side.pow(3)).map(|at| (at, at, 6.0)).collect();
    for stride in [1, side, side * side] {
        for at in (0..side.pow(3)).filter(|at| at / stride % side > 0) {
            triplets.extend([(at, at - stride, -1.0), (at - stride, at, -1.0)]);
        }
    }
    Ok(SparseMatrix::from_triplets([side.pow(3); 2], &triplets)?)
}

/// Both take the same number of iterations, and must then have about the same residual.
fn cg() -> Outcome {
    const ROUNDS: u64 = 20;
    let engine = Engine::new()?;
    let files = std::env::args().filter(|path| path.ends_with(".mtx")).map(|path| {
        let name = std::path::Path::new(&path).file_stem().unwrap_or_default().display().to_string();
        Ok((name, gpuslice::formats::read_sparse(&path)?))
    });
    for case in
        files.chain([64, 200].into_iter().map(|side| poisson(side).map(|a| (format!("Poisson {side}^3"), a))))
    {
        let (name, a): (String, SparseMatrix) = case?;
        let b = engine.spmv(&a, normal(a.rows(), 5)).run()?;
        // A stiffness matrix would otherwise take the dot products past the largest f32.
        let largest = b.iter().fold(0.0, |largest, value| value.abs().max(largest));
        let b: Vec<_> = b.into_iter().map(|value| value / largest).collect();
        let (rows, (columns, values)): (Vec<_>, (Vec<_>, Vec<_>)) =
            a.triplets().map(|(row, column, value)| (row as u32, (column as u32, value))).unzip();
        let inputs = [
            ("rows", cast_slice(&rows)),
            ("columns", cast_slice(&columns)),
            ("values", cast_slice(&values)),
            ("b", cast_slice(&b)),
        ];
        let mut cupy = Peer::start("cupy_cg", &[(ROUNDS * ITERATIONS_A_ROUND) as usize], &inputs)?;
        let (solver, on_device) = (Solver::new(&engine, &a)?, engine.upload(&b)?);
        let solve = || solver.chain(&on_device, -1.0, ROUNDS)?.run();
        solve()?;
        let residual = |x: &[f32]| {
            let mut residual: Vec<_> = b.iter().copied().map(f64::from).collect();
            a.triplets()
                .for_each(|(row, column, value)| residual[row] -= f64::from(value) * f64::from(x[column]));
            residual.iter().map(|value| value * value).sum::<f64>().sqrt()
        };
        let [ours, theirs, first] =
            [engine.download(&solver.x)?, cupy.result()?, vec![0.0; b.len()]].map(|x| residual(&x));
        assert!(
            ours <= 10.0 * theirs.max(1e-7 * first) && ours < 0.1 * first,
            "{ours} against {theirs}, from {first}"
        );
        let times = race_timed(7, [&mut || timed(solve), &mut || cupy.run()])?;
        row(
            &format!("conjugate gradients, {name}"),
            "CuPy",
            times,
            &format!("{} iterations", ROUNDS * ITERATIONS_A_ROUND),
        );
    }
    Ok(())
}

fn main() -> Outcome {
    let parts = [("reduce", reduce as fn() -> Outcome), ("scan", scan), ("sort", sort), ("cg", cg)];
    parts.iter().filter(|(name, _)| selected(name)).try_for_each(|(_, part)| part())
}
