//! Many jobs and many threads on one engine.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::mpsc::channel;
use std::time::Duration;

use crate::common;
use crate::common::mixed::run_checked;
use crate::common::{assert_product, kernel, random};
use gpuslice::{Engine, ErrorKind, Fault, Priority, WhenFull};

const FOR_EVER: Duration = Duration::from_secs(3600);

#[test]
fn sixteen_threads_with_200_mixed_jobs_each_get_right_answers_across_a_loss() {
    let (engine, started) = (Engine::new().unwrap(), AtomicU64::new(0));
    engine.start_trace();
    std::thread::scope(|scope| {
        for thread in 0..16 {
            let priority = [Priority::Normal, Priority::Background, Priority::RealTime][thread as usize % 3];
            let (engine, started) = (engine.priority(priority), &started);
            scope.spawn(move || {
                for job in 0..200 {
                    match started.fetch_add(1, Ordering::Relaxed) {
                        1000 => engine.inject(Fault::DeviceLoss, 0),
                        2000 => engine.inject(Fault::CutSlice, 0),
                        _ => {}
                    }
                    run_checked(&engine, 201 * thread + job);
                }
            });
        }
    });
    let mut trace = Vec::new();
    engine.stop_trace().write(&mut trace).unwrap();
    let trace = String::from_utf8(trace).unwrap();
    assert!(["the device was lost", "of its", "small jobs"].iter().all(|event| trace.contains(event)));
}

#[test]
fn one_jobs_error_cancel_or_panic_touches_no_other() {
    let (engine, increment) = (Engine::new().unwrap(), kernel("increment"));
    let (a, b) = (random(300, 300, 1), random(300, 300, 2));
    let mut good = Vec::new();
    for round in 0..20 {
        good.push(engine.matmul(a.clone(), b.clone()).spawn().unwrap());
        let chain = engine.chain().output::<u32>("values", 64);
        match round % 4 {
            0 => drop(engine.burn(FOR_EVER).spawn().unwrap()),
            1 => drop(engine.burn(Duration::ZERO).spawn().unwrap().on_done(|_| panic!("a callback"))),
            2 => {
                let job = chain
                    .repeat_until(9, [increment.count([64])], "values", |_: &[u32]| panic!("a test"))
                    .spawn();
                assert!(job.unwrap().wait().unwrap_err().message().contains("panicked"));
            }
            _ => assert!(chain.stage(increment.workgroups([usize::MAX])).spawn().is_err()),
        }
    }
    let first = good.pop().unwrap().wait().unwrap();
    assert_product(&first, &a, &b);
    for job in good {
        assert_eq!(job.report().recoveries, 0);
        assert!(job.wait().unwrap() == first);
    }
}

#[test]
fn a_full_queue_refuses_or_blocks_until_a_job_has_ended() {
    let engine = Engine::builder().queue_limit(2).build().unwrap();
    let [first, _second] = [(); 2].map(|()| engine.burn(FOR_EVER).spawn().unwrap());
    let refused = engine.when_full(WhenFull::Refuse).burn(Duration::ZERO).run().unwrap_err();
    assert!(refused.kind() == ErrorKind::QueueFull && refused.message().contains("2 jobs"), "{refused}");
    let (done, outcome) = channel();
    std::thread::scope(|scope| {
        scope.spawn(|| done.send(engine.burn(Duration::ZERO).run()));
        assert!(outcome.recv_timeout(Duration::from_millis(200)).is_err());
        first.cancel();
        outcome.recv().unwrap().unwrap();
    });
    // A job that is refused for its input gives its place back.
    assert!(engine.chain().stage(kernel("increment").count([1])).run().is_err());
    engine.when_full(WhenFull::Refuse).burn(Duration::ZERO).run().unwrap();
}

#[test]
fn the_load_shows_what_is_in_flight_and_returns_to_nothing() {
    let engine = Engine::builder().memory_limit(64 << 20).build().unwrap();
    let until = |wanted: &dyn Fn(gpuslice::Load) -> bool| {
        let seen = (0..60_000)
            .map(|_| std::thread::sleep(Duration::from_millis(1)))
            .any(|()| wanted(engine.load().remove(0)));
        assert!(seen, "{:?}", engine.load());
    };
    let buffer = engine.zeros::<u8>(1 << 20).unwrap();
    let jobs = [(); 3].map(|()| engine.burn(FOR_EVER).spawn().unwrap());
    jobs[0].pause();
    until(&|load| {
        let is_flying =
            load.invocations > load.workgroups && load.workgroups > 0 && !load.expected_wait.is_zero();
        (load.running, load.queued) == (2, 1) && is_flying && load.busy > 0.5 && load.memory_used >= 1 << 20
    });
    drop((jobs, buffer));
    until(&|load| {
        (load.running, load.queued, load.workgroups, load.memory_used) == (0, 0, 0, 0) && load.busy < 0.3
    });
    assert_eq!(engine.load()[0].memory_limit, Some(64 << 20));
}

#[cfg(feature = "wgpu30")]
#[test]
fn a_paused_job_gives_its_memory_to_one_that_needs_it() {
    let (gpu, increment) = (common::app::paced(Engine::builder().memory_limit(4 << 20)), kernel("increment"));
    let chain = |rounds| {
        gpu.engine().chain().output::<u32>("values", 500_000).repeat(rounds, [increment.count([500_000])])
    };
    let paused = chain(300).spawn().unwrap();
    common::app::advance(&gpu, &paused, 0.0);
    paused.pause();
    assert_eq!(chain(1).run().unwrap().take::<u32>("values").unwrap(), vec![1; 500_000]);
    assert!(!paused.progress().ended);
    paused.resume();
    assert_eq!(paused.wait().unwrap().take::<u32>("values").unwrap(), vec![300; 500_000]);
}

/// Starts 40 products at once, and checks each against one that ran alone.
fn assert_within_the_limit_together(engine: &Engine, a: &gpuslice::SparseMatrix, iterations: u64) {
    let product = || engine.spmv(a, vec![1.0; a.columns()]).iterations(iterations);
    let results = [(); 40].map(|()| product().spawn().unwrap()).map(|job| job.wait().unwrap());
    let alone = product().run().unwrap();
    assert!(alone.iter().any(|&value| value != 0.0) && results.iter().all(|result| *result == alone));
    assert!((1..=4 << 20).contains(&engine.load()[0].peak_memory_used), "{:?}", engine.load());
}

#[test]
fn jobs_of_several_plans_stay_within_the_memory_limit_together() {
    let engine = Engine::builder().memory_limit(4 << 20).build().unwrap();
    assert_within_the_limit_together(&engine, &common::sparse::sparse(vec![1; 30_000], 30_000), 6);
}

#[test]
fn jobs_that_upload_the_same_matrix_stay_within_the_memory_limit_together() {
    let engine = Engine::builder().memory_limit(4 << 20).build().unwrap();
    for columns in [1000, 1001, 1002] {
        assert_within_the_limit_together(&engine, &common::sparse::sparse(vec![150; 1000], columns), 1);
    }
}

#[test]
fn a_burn_goes_on_until_its_slices_add_up_to_its_time() {
    let job = common::engine().burn(Duration::from_millis(300)).spawn().unwrap();
    let control = job.control();
    job.wait().unwrap();
    assert!(control.report().slice_times.iter().sum::<Duration>() >= Duration::from_millis(294));
}

#[cfg(feature = "cli")]
#[test]
fn a_trace_has_a_track_for_the_device_and_the_job_with_slices_and_transfers() {
    // Windows allows no quote in a file's name.
    let name = if cfg!(windows) { "a 1.npy" } else { "a \"1\".npy" };
    let folder = common::command::Folder::new().with_matrix(name, &random(700, 700, 1));
    let mut command = folder.command("matmul -o c.npy --trace t.json --report r.json");
    // Checking an optional kernel would be a second job.
    command.env("GPUSLICE_OPTIONAL_KERNELS", "0");
    assert!(command.args([name; 2]).status().unwrap().success());
    let (trace, report) = (folder.json("t.json"), folder.json("r.json"));
    let events = trace["traceEvents"].as_array().unwrap();
    let named = |name: &str| {
        events
            .iter()
            .find(|event| event["args"]["name"].as_str().is_some_and(|own| own.contains(name)))
            .unwrap()
    };
    assert_eq!(named(report["device"].as_str().unwrap())["name"], "process_name");
    for track in [named("device"), named(": matmul of 700 x 700")] {
        let spans: Vec<_> =
            events.iter().filter(|event| event["ph"] == "X" && event["tid"] == track["tid"]).collect();
        assert_eq!(spans.len(), report["slices"]);
        assert!(
            ["slice", "transfer"].iter().all(|category| spans.iter().any(|span| span["cat"] == *category))
        );
        let number = |span: &serde_json::Value, field| span[field].as_f64().unwrap();
        assert!(
            spans
                .windows(2)
                .all(|pair| number(pair[0], "ts") + number(pair[0], "dur") <= number(pair[1], "ts") + 1e-3)
        );
    }
}
