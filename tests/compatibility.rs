//! What format version 1 stored must open in every release. The files in `data/v1` are never written again.
//!
//! Each checkpoint is of one of these jobs, cancelled part of the way through.

use std::path::{Path, PathBuf};

use gpuslice::{Descriptors, Engine, Job, Kernel, Matrix, Procedure, Result, SavedState, SparseMatrix};

use crate::common::engine;

fn fixture(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/data/v1").join(name)
}

/// Small whole numbers that depend on no other crate.
fn value(at: usize) -> f32 {
    (at as u32).wrapping_mul(2_654_435_761).swap_bytes() as u8 as f32 % 7.0 - 3.0
}

fn resumed<T, P>(name: &str, start: impl Fn(&Engine, &Path) -> Result<Job<T, P>>) -> T {
    let folder = tempfile::tempdir().unwrap();
    for entry in fixture(name).read_dir().unwrap().map(std::result::Result::unwrap) {
        std::fs::copy(entry.path(), folder.path().join(entry.file_name())).unwrap();
    }
    let job = start(&Engine::builder().memory_limit(4 << 20).build().unwrap(), folder.path()).unwrap();
    let control = job.control();
    let (result, report) = (job.wait().unwrap(), control.report());
    assert!((0.01..1.0).contains(&report.resumed_fraction), "{report:?}");
    result
}

#[test]
fn a_multiply_resumes() {
    let a = Matrix::from_fn(2000, 700, |row, at| value(700 * row + at));
    let b = Matrix::from_fn(700, 8, |at, column| value(8 * at + column));
    let exact =
        Matrix::from_fn(2000, 8, |row, column| (0..700).map(|at| a[(row, at)] * b[(at, column)]).sum());
    assert!(
        resumed("matmul", |engine, folder| engine.matmul(a.clone(), b.clone()).checkpoint(folder).spawn())
            == exact
    );
}

#[test]
fn a_search_resumes() {
    let rows =
        |count, offset: f32| Descriptors::new((0..count).map(|at| at as f32 + offset).collect::<Vec<_>>(), 1);
    let (queries, train) = (rows(1500, 0.25).unwrap(), rows(9000, 0.0).unwrap());
    let matches =
        resumed("match", |engine, folder| engine.nearest(&queries, &train).checkpoint(folder).spawn());
    let found = matches.iter().map(|found| (found.query, found.image, found.train, found.distance));
    assert!(found.eq((0..1500).map(|query| (query, 0, query, 0.25))));
}

/// The matrix moves each value one place on.
#[test]
fn a_sparse_power_resumes() {
    let triplets: Vec<_> = (0..500).map(|row| (row, (row + 1) % 500, 1.0)).collect();
    let (a, x) =
        (SparseMatrix::from_triplets([500; 2], &triplets).unwrap(), (0..500).map(value).collect::<Vec<_>>());
    let power = resumed("spmv", |engine, folder| {
        engine.spmv(&a, x.clone()).iterations(3100).checkpoint(folder).spawn()
    });
    assert!(power.into_iter().eq((0..500).map(|row| value((row + 3100) % 500))));
}

/// It stopped within a stage, so any change to the order of workgroups or of steps would show.
#[test]
fn a_chain_resumes() {
    let wgsl = "@group(0) @binding(0) var<storage, read_write> x: array<u32>;
        @compute @workgroup_size(1) fn main(@builtin(workgroup_id) id: vec3u) {
            for (var step = steps.begin; step < steps.end; step++) { x[id.x] = 3u * x[id.x] + id.x + step; }
        }";
    let stage = Kernel::new("steps.wgsl", wgsl).unwrap().workgroups([3001]).steps(500);
    let mut outputs = resumed("chain", |engine, folder| {
        engine.chain().output::<u32>("x", 3001).repeat(2, [stage.clone()]).checkpoint(folder).spawn()
    });
    let exact =
        |id: u32| (0..500).chain(0..500).fold(0_u32, |x, step| x.wrapping_mul(3).wrapping_add(id + step));
    assert!(outputs.take::<u32>("x").unwrap().into_iter().eq((0..3001).map(exact)));
}

/// Each state was saved after the first 300 frames of the signal.
#[test]
fn the_filters_go_on_from_saved_states() {
    let signal: Vec<_> = (0..600).map(value).collect();
    let echo: Vec<_> = (0..281).map(|at| f32::from(at % 280 == 0)).collect();
    let echoed: Vec<_> = (300..600).map(|at| signal[at] + signal[at - 280]).collect();
    let leak = |sum: &mut f32, sample: &f32| Some(0.9 * *sum + sample).inspect(|next| *sum = *next);
    let leaked: Vec<_> = signal.iter().scan(0.0, leak).skip(300).collect();
    for (name, filter, exact) in [
        ("fir.state", Procedure::fir(&echo, 1, 1), echoed),
        ("biquads.state", Procedure::biquads(&[[1.0, 0.0, 0.0, 1.0, -0.9, 0.0]], 1), leaked),
    ] {
        let mut instance = engine().instantiate(&filter.unwrap()).unwrap();
        instance.restore(&SavedState::from_bytes(&std::fs::read(fixture(name)).unwrap()).unwrap()).unwrap();
        let heard =
            instance.call().input("input", &signal[300..]).run().unwrap().take::<f32>("output").unwrap();
        assert!(
            heard.len() == 300 && heard.iter().zip(exact).all(|(got, exact)| (got - exact).abs() < 1e-4),
            "{name}"
        );
    }
}

/// The first release computed this filter in f32. Its state was saved after the first 300 frames.
#[test]
fn a_filter_that_now_has_more_precision_goes_on_from_its_saved_state() {
    let (sections, signal) =
        ([[1.0, 2.0, 1.0, 1.0, 1.998, 0.998002]], (0..600).map(value).collect::<Vec<_>>());
    let mut instance = engine().instantiate(&Procedure::biquads(&sections, 1).unwrap()).unwrap();
    assert!(instance.save().unwrap().get::<f32>("remainders").is_ok());
    instance
        .restore(&SavedState::from_bytes(&std::fs::read(fixture("nyquist.state")).unwrap()).unwrap())
        .unwrap();
    let heard = instance.call().input("input", &signal[300..]).run().unwrap().take::<f32>("output").unwrap();
    let exact = crate::common::audio::cascaded(&signal, 1, &sections);
    assert!(heard.iter().zip(&exact[300..]).all(|(&got, exact)| (f64::from(got) - exact).abs() < 1e-3));
}
