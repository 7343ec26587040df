//! Small jobs of every kind, each with a check of its answer.

use std::sync::LazyLock;

use gpuslice::{Engine, Kernel, Metric, Twin};

use super::search::{Kind, Table, assert_nearest, score};
use super::sparse::{assert_sparse_product, sparse};
use super::{ERROR_BOUND, kernel, random, words, worst_error};

pub fn increment_twin(twin: &mut Twin) -> gpuslice::Result<()> {
    twin.output::<u32>("values")?.iter_mut().for_each(|value| *value = value.wrapping_add(1));
    Ok(())
}

/// Runs the job that a seed picks, in the background or not.
pub fn run_checked(engine: &Engine, seed: u64) {
    static INCREMENT: LazyLock<Kernel> = LazyLock::new(|| kernel("increment"));
    let mut rng = fastrand::Rng::with_seed(seed);
    let (spawns, [m, k, n]) = (rng.bool(), [(); 3].map(|()| rng.usize(5..40)));
    match seed % 4 {
        0 => {
            let (a, b) = (random(m, k, seed), random(k, n, !seed));
            let matmul = engine.matmul(a.clone(), b.clone());
            let c = if spawns { matmul.spawn().unwrap().wait() } else { matmul.run() };
            assert!(worst_error(&c.unwrap(), (1.0, &a, &b), None) <= ERROR_BOUND, "seed {seed}");
        }
        1 => {
            let [queries, train] =
                [(m, seed), (4 * n, !seed)].map(|(rows, seed)| Table::random(rows, k, Kind::F32, 999, seed));
            let search = engine.nearest(&queries.descriptors(Kind::F32), &train.descriptors(Kind::F32)).k(2);
            let found = if spawns { search.spawn().unwrap().wait() } else { search.run() }.unwrap();
            for (at, query) in queries.rows().enumerate() {
                let scores: Vec<_> = train.rows().map(|row| Some(score(Metric::L2, query, row))).collect();
                assert_nearest(Metric::L2, found.of(at), &scores, 2, None);
            }
        }
        2 => {
            let (a, x) =
                (sparse((0..10 * m).map(|row| row % k), 10 * n), random(10 * n, 1, seed).into_values());
            let product = engine.spmv(&a, x.clone());
            let y = if spawns { product.spawn().unwrap().wait() } else { product.run() }.unwrap();
            assert_eq!(y.len(), a.rows());
            assert_sparse_product(&y, (1.0, a.triplets(), &x), None);
        }
        _ => {
            let chain = engine
                .chain()
                .in_out("values", words(m * n))
                .stage(INCREMENT.count([m * n]))
                .twin(increment_twin);
            let mut outputs = if spawns { chain.spawn().unwrap().wait() } else { chain.run() }.unwrap();
            assert!(
                outputs
                    .take::<u32>("values")
                    .unwrap()
                    .into_iter()
                    .eq(words(m * n).iter().map(|word| word.wrapping_add(1)))
            );
        }
    }
}
