//! Handles, partial results, and buffers that stay on the device.

use std::sync::Arc;
use std::sync::mpsc::channel;
use std::time::Duration;

use crate::common::{assert_product, engine, random};
use gpuslice::{Engine, ErrorKind, Job, Matmul, Matrix, MatrixPart, MatrixView};

fn small(engine: &Engine) -> Matmul<'static> {
    let a = Matrix::new(vec![1.0, 2.0, 3.0, 4.0], 2, 2).unwrap();
    engine.matmul(a.clone(), a)
}

const SMALL: [f32; 4] = [7.0, 10.0, 15.0, 22.0];

/// A multiply of ones, in little memory, that runs for seconds on the fastest GPU and for hours on lavapipe.
fn endless(engine: &Engine) -> Matmul<'static> {
    let ones = MatrixView::strided(engine.upload(&[1.0]).unwrap(), 4096, 1 << 22, [0, 0]).unwrap();
    engine.matmul(&ones, &ones).transpose_b()
}

/// A result of 90 MB.
fn operands() -> (Arc<Matrix>, Arc<Matrix>) {
    (Arc::new(random(2500, 3, 1)), Arc::new(random(3, 9000, 2)))
}

fn paste(whole: &mut Matrix, part: &MatrixPart) {
    let columns = whole.columns();
    for (row, values) in part.rows.clone().zip(part.values.values().chunks(part.columns.len())) {
        let place = &mut whole.values_mut()[row * columns..][part.columns.clone()];
        assert!(place.iter().all(|value| value.is_nan()), "row {row} came twice");
        place.copy_from_slice(values);
    }
}

fn wait_for_a_slice<T, P>(job: &Job<T, P>) {
    while job.progress().fraction == 0.0 {
        assert!(!job.ends_within(Duration::from_millis(1)));
    }
}

#[test]
fn the_parts_cover_the_result_once_and_progress_only_grows() {
    let (a, b) = operands();
    // A GPU with more memory would take all of the result as one block.
    let engine = Engine::builder().memory_limit(64 << 20).build().unwrap();
    let job = engine.matmul(a.clone(), b.clone()).spawn().unwrap();
    let (mut pasted, mut fraction) = (Matrix::from_fn(a.rows(), b.columns(), |_, _| f32::NAN), 0.0);
    for part in job.partials() {
        paste(&mut pasted, &part);
        assert!(job.progress().fraction >= fraction);
        fraction = job.progress().fraction;
    }
    let (progress, report) = (job.progress(), job.report());
    assert_eq!((progress.fraction, progress.time_left, progress.ended), (1.0, Some(Duration::ZERO), true));
    assert!(
        report.partials > 1 && report.first_partial.unwrap() < report.wall && report.compute <= report.wall
    );
    assert!(job.wait().unwrap() == pasted);
    assert_product(&pasted, &a, &b);
}

#[test]
fn unread_parts_merge_and_do_not_stall_the_job() {
    let (a, b) = operands();
    for job in
        [engine().matmul(a.clone(), b.clone()), engine().matmul(random(600_000, 3, 3), random(3, 5, 4))]
            .map(|m| m.spawn().unwrap())
    {
        assert!(job.ends_within(Duration::MAX));
        let part = job.try_partial().unwrap();
        assert_eq!(job.try_partial(), None);
        assert!(part.values == job.wait().unwrap());
    }
}

#[test]
fn finished_parts_survive_a_cancel() {
    let ones = MatrixView::strided(engine().upload(&[1.0]).unwrap(), 1 << 16, 8192, [0, 0]).unwrap();
    let job =
        engine().matmul(&ones, ones.clone().block(0..2048, 0..8192).unwrap()).transpose_b().spawn().unwrap();
    while job.report().partials == 0 {
        assert!(!job.ends_within(Duration::from_millis(1)));
    }
    job.cancel();
    let parts: Vec<_> = job.partials().collect();
    assert!(
        !parts.is_empty()
            && parts.iter().all(|part| part.values.values().iter().all(|&value| value == 8192.0))
    );
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn waiting_with_a_timeout_leaves_the_job_running_and_a_result_is_taken_once() {
    let mut long = endless(engine()).spawn().unwrap();
    assert!(
        long.try_wait().is_none()
            && long.wait_timeout(Duration::from_millis(5)).is_none()
            && long.try_partial().is_none()
    );
    // A small job gets its turn between the slices of the long one.
    let mut job = small(engine()).spawn().unwrap();
    assert_eq!(job.wait_timeout(Duration::MAX).unwrap().unwrap().values(), SMALL);
    assert!(job.try_wait().unwrap().unwrap_err().message().contains("taken already"));
    assert!(!long.progress().ended);
}

#[test]
fn a_job_is_a_future() {
    assert_eq!(pollster::block_on(small(engine()).spawn().unwrap()).unwrap().values(), SMALL);
}

#[test]
fn a_paused_job_submits_nothing_until_it_is_resumed() {
    let job = endless(engine()).spawn().unwrap();
    wait_for_a_slice(&job);
    job.pause();
    // Slices retire in order, so the paused job has none in flight after this one.
    small(engine()).run().unwrap();
    let paused_at = job.progress();
    (0..5).for_each(|_| drop(small(engine()).run().unwrap()));
    assert!(paused_at.paused && job.progress().fraction == paused_at.fraction);
    job.resume();
    while job.progress().fraction == paused_at.fraction {
        assert!(!job.ends_within(Duration::from_millis(1)));
    }
}

#[test]
fn dropping_a_handle_cancels_and_what_it_was_writing_cannot_be_read() {
    let out = engine().zeros::<f32>(4096 * 4096).unwrap();
    let job = endless(engine()).spawn_on_device(MatrixView::new(&out, 4096, 4096).unwrap()).unwrap();
    wait_for_a_slice(&job);
    drop(job);
    assert_eq!(engine().download(&out).unwrap_err().kind(), ErrorKind::ContentsLost);
    engine().write(&out, vec![2.0; out.len()]).unwrap();
    assert!(engine().download(&out).unwrap().iter().all(|&value| value == 2.0));
}

#[test]
fn jobs_that_share_a_buffer_run_in_order_even_when_detached() {
    let (a, b) = (random(200, 600, 1), random(600, 200, 2));
    let sum = engine().zeros::<f32>(200 * 200).unwrap();
    let view = MatrixView::new(&sum, 200, 200).unwrap();
    let mut expected = Matrix::zeros(200, 200).unwrap();
    for alpha in [1.0, -2.0, 3.0] {
        engine().matmul(&a, &b).alpha(alpha).beta(0.5).run_into(&mut expected).unwrap();
    }
    for alpha in [1.0, -2.0, 3.0] {
        engine().matmul(a.clone(), b.clone()).alpha(alpha).beta(0.5).spawn_on_device(&view).unwrap().detach();
    }
    assert!(engine().download(&sum).unwrap() == expected.values());
}

#[test]
fn a_callback_runs_after_its_engine_is_dropped_and_after_another_has_panicked() {
    let (engine, (send, results)) = (Engine::new().unwrap(), channel());
    let ended = small(&engine).spawn().unwrap();
    assert!(ended.ends_within(Duration::MAX));
    ended.on_done(|_| std::panic::resume_unwind(Box::new(())));
    let for_cancelled = send.clone();
    let long = endless(&engine).spawn().unwrap().on_done(move |result| for_cancelled.send(result).unwrap());
    small(&engine).spawn().unwrap().on_done(move |result| send.send(result).unwrap());
    drop(engine);
    assert_eq!(results.recv().unwrap().unwrap().values(), SMALL);
    long.cancel();
    assert_eq!(results.recv().unwrap().unwrap_err().kind(), ErrorKind::Cancelled);
}

#[test]
fn buffers_of_any_length_come_back_as_they_went() {
    for len in [0, 1, 5, 16, 9_000_001] {
        let values: Vec<u8> = (0..len).map(|at| (at % 251) as u8).collect();
        let (buffer, copy) = (engine().upload(&values).unwrap(), engine().zeros::<u8>(len).unwrap());
        assert!(engine().download(&copy).unwrap() == vec![0; len]);
        engine().write(&copy, &buffer).unwrap();
        assert!(engine().download(&copy).unwrap() == values);
    }
}

#[test]
fn a_buffer_past_the_limit_or_a_write_of_the_wrong_length_is_refused() {
    let limit = engine().device().limits.buffer_bytes.to_string();
    assert!(engine().zeros::<u64>(usize::MAX).unwrap_err().message().contains(&limit));
    let error = engine().write(&engine().zeros::<u32>(3).unwrap(), &[1, 2]).unwrap_err();
    assert_eq!(error.message(), "cannot write 2 values to a buffer of 3");
}
