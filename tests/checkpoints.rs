//! Checkpoints: saved by a cancel, resumed to the same bits, and refused when they are not the job's own.
#![cfg(feature = "wgpu30")]

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use crate::common;
use crate::common::app::{advance, interrupt, paced};
use crate::common::{assert_product, engine, kernel, random, words};
use gpuslice::{Chain, Checkpoint, Engine, ErrorKind, Job, Matrix};

fn contents(folder: &Path) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.map(|path| (path.clone(), std::fs::read(path).unwrap())).collect()
}

fn cancel_after<T, P>(fraction: f64, start: impl FnOnce(&Engine) -> Job<T, P>) {
    assert_eq!(interrupt(Engine::builder(), fraction, start).kind(), ErrorKind::Cancelled);
}

fn operands() -> (Arc<Matrix>, Arc<Matrix>) {
    (Arc::new(random(30_000, 200, 1)), Arc::new(random(200, 130, 2)))
}

/// Leaves a part of the product in `folder`, in blocks of another size than the default engine's.
fn interrupted_matmul(folder: &Path) {
    let ((a, b), gpu) = (operands(), paced(Engine::builder().memory_limit(4 << 20)));
    let (job, mut finished) = (gpu.engine().matmul(a, b).checkpoint(folder).spawn().unwrap(), 0);
    // Progress runs ahead of the rows that have been read back, and only those are saved.
    while finished < 12_000 * 130 && !job.progress().ended {
        advance(&gpu, &job, job.progress().fraction);
        finished += job.try_partial().map_or(0, |part| part.rows.len() * part.columns.len());
    }
    job.cancel();
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn a_matmul_resumes_with_other_blocks_and_success_removes_the_checkpoint() {
    let ((a, b), scratch) = (operands(), tempfile::tempdir().unwrap());
    let folder = scratch.path().join("new/folder");
    interrupted_matmul(&folder);
    let baseline = Engine::builder().baseline(true).build().unwrap();
    assert_product(
        &baseline.matmul(&*a, &*b).checkpoint(Checkpoint::new(&folder).keep()).run().unwrap(),
        &a,
        &b,
    );

    // Only whole blocks are skipped, and without a limit a GPU's are larger than all that was saved.
    // The saved rows are the plain kernel's, and an optional one has other last bits.
    let plain = || Engine::builder().optional_kernels(false);
    let limited = plain().memory_limit(8 << 20).build().unwrap();
    let job = limited.matmul(a.clone(), b.clone()).checkpoint(&folder).spawn().unwrap();
    assert!(job.report().resumed_fraction > 0.15);
    assert!(job.wait().unwrap() == plain().build().unwrap().matmul(a, b).run().unwrap());
    assert!(!folder.exists());
}

#[test]
fn another_jobs_checkpoint_or_a_damaged_one_is_refused_by_name_and_left_untouched() {
    let ((a, b), scratch) = (operands(), tempfile::tempdir().unwrap());
    let folder = scratch.path();
    interrupted_matmul(folder);
    let (record, good) = contents(folder).pop_first().unwrap();
    let assert_refused = |start: &dyn Fn() -> gpuslice::Result<()>, cause: &str| {
        let before = contents(folder);
        let error = start().unwrap_err();
        assert!(error.kind() == ErrorKind::InvalidInput && error.message().contains(cause), "{error}");
        assert!(error.message().contains(record.to_str().unwrap()) && contents(folder) == before);
    };
    let mut other = (*b).clone();
    other.values_mut()[777] += 1.0;
    assert_refused(&|| engine().matmul(&*a, &other).checkpoint(folder).run().map(drop), "another job");
    assert_refused(
        &|| engine().matmul(&*a, &*b).alpha(2.0).checkpoint(folder).run().map(drop),
        "another job",
    );
    assert_refused(&|| chain(engine(), 1).checkpoint(folder).run().map(drop), "another job");
    let flipped = |at: usize| [&good[..at], &[good[at] ^ 1], &good[at + 1..]].concat();
    for damaged in
        [flipped(3), flipped(20), flipped(good.len() / 2), good[..good.len() - 1].to_vec(), Vec::new()]
    {
        std::fs::write(&record, damaged).unwrap();
        assert_refused(&|| engine().matmul(&*a, &*b).checkpoint(folder).run().map(drop), "damaged");
    }
}

/// A repeat, and then steps with final rows.
fn chain(engine: &Engine, rounds: u64) -> Chain<'static> {
    // Long enough to be interrupted on a GPU too.
    let steps = if engine.device().kind == gpuslice::DeviceKind::Software { 600 } else { 3_000_000 };
    let stepped = kernel("long_loop").count([4096]).entry("stepped").steps(steps).final_rows("values", 1);
    engine
        .chain()
        .in_out("values", words(4096))
        .repeat(rounds, [kernel("increment").count([4096])])
        .stage(stepped)
}

#[test]
fn a_chain_resumes_again_and_again_to_the_same_bits() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::new().unwrap());
    let clean = chain(&engine, 300).run().unwrap().take::<u32>("values").unwrap();
    let mut reached = 0.0;
    for fraction in [0.05, 0.25, 0.45] {
        cancel_after(fraction, |engine| {
            let job = chain(engine, 300).checkpoint(folder.path()).spawn().unwrap();
            assert!(job.report().resumed_fraction >= reached);
            job
        });
        assert!(!contents(folder.path()).is_empty());
        reached = fraction;
    }
    let error = chain(&engine, 301).checkpoint(folder.path()).run().unwrap_err();
    assert!(error.message().contains("another job"), "{error}");
    let job = chain(common::engine(), 300).checkpoint(folder.path()).spawn().unwrap();
    assert!(job.report().resumed_fraction > 0.45);
    assert!(job.partials().flat_map(|part| part.values::<u32>()).eq(clean.iter().copied()));
    assert!(job.wait().unwrap().take::<u32>("values").unwrap() == clean && !folder.path().exists());
}

#[test]
fn a_checkpoint_that_cannot_be_written_is_an_error_and_leaves_the_last_one_good() {
    let (folder, engine) = (tempfile::tempdir().unwrap(), Engine::new().unwrap());
    let start = |engine: &Engine| chain(engine, 300).checkpoint(folder.path()).spawn().unwrap();
    cancel_after(0.05, start);
    // A folder in the place of the draft makes every write fail.
    let draft = folder.path().join("draft.gpuslice-tmp");
    let error =
        interrupt(Engine::builder(), 0.3, |engine| (start(engine), std::fs::create_dir(&draft).unwrap()).0);
    assert_eq!(error.kind(), ErrorKind::Io);
    // A later job finds that out before it does any work.
    assert!(chain(&engine, 300).checkpoint(folder.path()).spawn().is_err());
    std::fs::remove_dir(draft).unwrap();
    let job = start(&engine);
    assert!(job.report().resumed_fraction > 0.05);
    assert_eq!(job.wait().unwrap().take::<u32>("values"), chain(&engine, 300).run().unwrap().take("values"));
}

#[test]
fn a_folder_that_a_job_is_using_is_refused_to_another_until_that_ends() {
    let (folder, gpu) = (tempfile::tempdir().unwrap(), paced(Engine::builder()));
    let first = chain(gpu.engine(), 300).checkpoint(folder.path()).spawn().unwrap();
    common::assert_refused(chain(engine(), 300).checkpoint(folder.path()).run(), "in use by another job");
    advance(&gpu, &first, 0.05);
    first.cancel();
    assert_eq!(first.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    let second = chain(engine(), 300).checkpoint(folder.path()).spawn().unwrap();
    assert!(second.report().resumed_fraction > 0.05);
    assert_eq!(
        second.wait().unwrap().take::<u32>("values"),
        chain(engine(), 300).run().unwrap().take("values")
    );
}

#[test]
fn a_resumed_matmul_delivers_each_element_once() {
    let ((a, b), folder) = (operands(), tempfile::tempdir().unwrap());
    interrupted_matmul(folder.path());
    let job = engine().matmul(a.clone(), b.clone()).checkpoint(folder.path()).spawn().unwrap();
    let mut times = vec![0; a.rows() * b.columns()];
    for part in job.partials() {
        part.rows.for_each(|row| {
            times[row * b.columns()..][part.columns.clone()].iter_mut().for_each(|count| *count += 1)
        });
    }
    assert!(times.iter().all(|&count| count == 1));
    assert_product(&job.wait().unwrap(), &a, &b);
}

#[test]
fn primitives_resume_to_the_same_bits_in_other_pieces_and_on_the_cpu() {
    use gpuslice::DeviceChoice;

    type Start = fn(&Engine, Vec<u32>, &Path) -> Job<Vec<u32>, gpuslice::VectorPart<u32>>;
    let starts: [Start; 4] = [
        |engine, x, folder| engine.sum(x).each_column([200_000, 5]).checkpoint(folder).spawn().unwrap(),
        |engine, x, folder| engine.scan(x).checkpoint(folder).spawn().unwrap(),
        |engine, x, folder| {
            engine
                .compact(x.clone(), x.iter().map(|x| x % 2).collect::<Vec<_>>())
                .checkpoint(folder)
                .spawn()
                .unwrap()
        },
        |engine, x, folder| engine.argsort(x[..500_000].to_vec()).checkpoint(folder).spawn().unwrap(),
    ];
    let cpu = Engine::builder().device(DeviceChoice::Cpu).build().unwrap();
    for (at, start) in starts.into_iter().enumerate() {
        let (folder, x) = (tempfile::tempdir().unwrap(), || words(1_000_000));
        let clean = start(&cpu, x(), folder.path()).wait().unwrap();
        let error = interrupt(Engine::builder().memory_limit(4 << 20), 0.6, |engine| {
            start(engine, x(), folder.path())
        });
        assert_eq!(error.kind(), ErrorKind::Cancelled);
        let job = start([engine(), &cpu][at % 2], x(), folder.path());
        let control = job.control();
        assert!(
            job.wait().unwrap() == clean && control.report().resumed_fraction > 0.1,
            "{at}: {:?}",
            control.report().resumed_fraction
        );
    }
}
