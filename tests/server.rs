//! An engine that is connected to a server does what a local one does.
#![cfg(feature = "server")]

use std::sync::LazyLock;
use std::time::Duration;

use gpuslice::{
    Descriptors, Engine, ErrorKind, Fault, Kernel, Matrix, MatrixView, MatrixViewMut, Metric, Procedure,
};

use crate::common::audio::{NOTCH, assert_filtered, cascaded, convolved, decaying, noise};
use crate::common::server::{Served, eventually, status};
use crate::common::sparse::sparse;
use crate::common::{assert_refused, bits, engine, kernel, mixed, random, words};

const AMPLE: u64 = 1 << 30;

/// The server's own engine, and a client.
fn both() -> [&'static Engine; 2] {
    static CLIENT: LazyLock<(Engine, Served)> = LazyLock::new(|| {
        let served = Served::new(engine(), AMPLE);
        (served.client(), served)
    });
    [engine(), &CLIENT.0]
}

#[track_caller]
fn assert_same<T: PartialEq>(work: impl Fn(&Engine) -> gpuslice::Result<T>) {
    let [local, remote] = both().map(|engine| work(engine).unwrap());
    assert!(local == remote);
}

#[test]
fn threads_share_one_connection_for_jobs_of_every_kind() {
    std::thread::scope(|scope| {
        for thread in 0..4 {
            scope.spawn(move || (0..12).for_each(|job| mixed::run_checked(both()[1], 12 * thread + job)));
        }
    });
    assert_same(|engine| {
        Ok((engine.device().name.clone(), engine.device().limits.clone(), engine.load().len()))
    });
}

#[test]
fn a_multiply_has_the_same_bits_whatever_its_layout_and_its_destination() {
    let (a, b, c) = (random(70, 300, 1), random(300, 400, 2), random(70, 9, 3));
    let narrow = || b.view().block(0..300, 20..29).unwrap();
    assert_same(|engine| engine.matmul(&a, &b).run());
    assert_same(|engine| engine.matmul(&a, narrow()).alpha(0.1).beta(-2.0).c(&c).run());
    assert_same(|engine| {
        engine.matmul(&a, &a).transpose_b().alpha(f32::INFINITY).run().map(|c| bits(c.values()).to_vec())
    });
    assert_same(|engine| engine.matmul(&Matrix::zeros(3, 0)?, &Matrix::zeros(0, 5)?).run());
    assert_same(|engine| {
        let mut values = random(9, 80, 4).into_values();
        let out = MatrixViewMut::strided(&mut values, 70, 9, [1, 80])?;
        engine.matmul(&a, narrow()).beta(1.0).run_into(out).map(|()| values)
    });
    assert_same(|engine| {
        let (own, out) = (MatrixView::new(engine.upload(b.values())?, 300, 400)?, engine.upload(c.values())?);
        engine
            .matmul(&a, own.block(0..300, 7..16)?)
            .beta(1.0)
            .run_on_device(MatrixView::new(&out, 70, 9)?)?;
        engine.download(&out)
    });
}

#[test]
fn searches_and_sparse_products_take_all_their_options() {
    let set = |rows, seed| Descriptors::new(random(rows, 24, seed).into_values(), 24).unwrap();
    let (queries, mut train, empty) = (set(50, 1), set(200, 2), Descriptors::default());
    assert_same(|engine| engine.nearest(&queries, &train).radius(f32::INFINITY).run());
    train.add(&set(100, 3)).unwrap();
    let mask: Vec<_> = words(50 * 300).iter().map(|word| (word % 2) as u8).collect();
    assert_same(|engine| engine.nearest(&queries, &train).metric(Metric::Cosine).k(5).mask(&mask).run());
    let pairs = [(&queries, &train), (&queries, &empty), (&train, &queries)];
    assert_same(|engine| engine.nearest_pairs(pairs).ratio(0.95).cross_check().run());

    let (a, x) = (sparse((0..500).map(|row| row % 30), 500), noise(500, 1));
    for iterations in [0, 1, 3] {
        assert_same(|engine| engine.spmv(&a, &x).transpose().iterations(iterations).beta(2.0).y(&x).run());
    }
    assert_same(|engine| {
        let mut y = x.clone();
        engine.spmv(&a, &x).kernel(gpuslice::SpmvKernel::Balanced).beta(0.5).run_into(&mut y).map(|()| y)
    });
    assert_same(|engine| {
        let (x, y) = (engine.upload(&x)?, engine.zeros(500)?);
        engine.chain().repeat(2, [engine.spmv(&a, &x).stage(&y), engine.spmv(&a, &y).stage(&x)]).run()?;
        engine.write(&y, &x).and_then(|()| engine.download(&y))
    });
}

#[test]
fn a_chain_delivers_rows_of_its_own_elements_and_is_checked_as_at_home() {
    let source = "@group(0) @binding(0) var<storage, read_write> cells: array<vec2f>;
        @group(0) @binding(1) var<uniform> scale: vec2f;
        fn body(index: vec4u, count: vec4u) { cells[index[0] * count[1] + index[1]] = scale * vec2f(index.xy); }";
    let (grid, client) = (Kernel::new("grid.wgsl", source).unwrap(), both()[1]);
    let chain = || client.chain().set("scale", [0.1, -3.0]);
    let stage = grid.loops([600, 50]).final_rows("cells", 50);
    let job = chain().output::<[f32; 2]>("cells", 30_000).stage(stage).spawn().unwrap();
    let mut cells = Vec::new();
    for part in job.partials() {
        assert!(part.is_final && part.range.start == cells.len() && part.range.len() % 50 == 0);
        cells.extend(part.values::<[f32; 2]>());
    }
    assert!(
        cells.iter().copied().eq((0..30_000).map(|at| [0.1 * (at / 50) as f32, -3.0 * (at % 50) as f32]))
    );
    assert!(job.report().kernels == ["body"] && !job.report().slice_times.is_empty());
    assert_eq!(job.wait().unwrap().take::<[f32; 2]>("cells").unwrap(), cells);

    assert_refused(
        chain().output::<[f32; 3]>("cells", 4).stage(grid.loops([1, 1])).run(),
        "whole elements of 8 bytes",
    );
    assert_refused(chain().output::<u32>("cells", 4).stage(grid.loops([1, 1])).run(), "`cells` holds f32");
    assert_refused(chain().repeat_until(2, [], "cells", |_: &[f32]| true).run(), "cannot run on a server");
    assert_refused(chain().checkpoint("nowhere").run(), "cannot have a checkpoint");
    assert_refused(client.download(&engine().zeros::<u32>(1).unwrap()), "another engine");
}

#[test]
fn a_job_shows_its_progress_and_can_be_paused_and_cancelled() {
    let served = Served::new(engine(), AMPLE);
    let job = served.client().burn(Duration::from_secs(600)).spawn().unwrap();
    eventually(|| job.progress().fraction > 0.0);
    job.pause();
    eventually(|| status(&served.path())["clients"][0]["jobs"][0]["paused"] == true);
    job.cancel();
    assert_eq!(job.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    eventually(|| status(&served.path())["clients"] == serde_json::json!([]));
}

#[test]
fn filters_keep_their_state_across_a_loss_and_a_switch() {
    let own = Engine::new().unwrap();
    let served = Served::new(&own, AMPLE);
    let (client, response, signal) = (served.client(), decaying(3000, 1), noise(2 * 256 * 24, 1));
    for (procedure, exact) in [
        (Procedure::fir(&response, 1, 2), convolved(&signal, 2, &response, 1)),
        (Procedure::fir_in_blocks(&response, 1, 2, 1024), convolved(&signal, 2, &response, 1)),
        (Procedure::biquads(&NOTCH, 2), cascaded(&signal, 2, &NOTCH)),
    ] {
        let (mut instance, mut calls) = (client.instantiate(&procedure.unwrap()).unwrap(), Vec::new());
        for (at, block) in signal.chunks(2 * 256).enumerate() {
            if at == 8 {
                let saved = instance.save().unwrap();
                assert!(format!("{saved:?}").contains(&format!("`{}`", instance.procedure().id())));
                instance.reset().and_then(|()| instance.call().input("input", &[9.0_f32; 2]).run()).unwrap();
                instance.restore(&saved).unwrap();
                own.inject(Fault::DeviceLoss, 6);
            }
            calls.push(instance.call().input("input", block).spawn().unwrap());
        }
        let controls: Vec<_> = calls.iter().map(|call| call.control()).collect();
        let output: Vec<f32> =
            calls.into_iter().flat_map(|call| call.wait().unwrap().take("output").unwrap()).collect();
        assert_filtered(&output, &exact);
        assert!(controls.iter().any(|call| call.report().recoveries > 0));
    }
}

#[cfg(feature = "stream")]
#[test]
fn a_stream_runs_through_the_server() {
    let instance = both()[1].instantiate(&Procedure::fir(&[0.5], 1, 1).unwrap()).unwrap();
    let (mut stream, mut output) =
        (gpuslice::Stream::builder(48_000).block(64).open(instance).unwrap(), [0.0; 64]);
    eventually(|| {
        let is_on_time = stream.process(&[4.0; 64], &mut output);
        // A slow machine needs time to catch up.
        std::thread::sleep(Duration::from_millis(if is_on_time { 0 } else { 100 }));
        is_on_time && (output[63] - 2.0).abs() < 1e-5
    });
    assert!(stream.close().unwrap().save().unwrap().frames() >= 128);
}

#[cfg(feature = "stream")]
#[test]
fn a_stream_goes_on_while_other_jobs_fill_the_queue() {
    let own = Engine::builder().queue_limit(256).build().unwrap();
    let served = Served::new(&own, AMPLE);
    for engine in [served.client(), Engine::builder().queue_limit(256).build().unwrap()] {
        let engine = engine.when_full(gpuslice::WhenFull::Refuse);
        let instance = engine.instantiate(&Procedure::fir(&[0.5], 1, 1).unwrap()).unwrap();
        let mut stream = gpuslice::Stream::builder(48_000).block(64).open(instance).unwrap();
        let paused = || engine.burn(Duration::from_secs(600)).spawn().inspect(|job| job.pause()).ok();
        let others: Vec<_> = std::iter::from_fn(paused).collect();
        stream.process(&[4.0; 640], &mut [0.0; 640]);
        let mut instance = stream.close().unwrap();
        assert_eq!(others.len(), 256);
        others.iter().for_each(|job| job.cancel());
        assert!(
            others.into_iter().all(|job| job.wait().is_err()) && instance.save().unwrap().frames() == 640
        );
    }
}

#[test]
fn a_procedure_may_make_a_kernel_for_each_call() {
    let stages = |frames: usize| {
        let source = format!(
            "@group(0) @binding(0) var<storage, read_write> y: array<u32>;
            @compute @workgroup_size(1) fn main() {{ y[0] = {frames}u; }}"
        );
        vec![Kernel::new("frames.wgsl", &source).unwrap().workgroups([1])]
    };
    let mut instance =
        both()[1].instantiate(&Procedure::new("frames").output::<u32>("y", 1).stages_for(stages)).unwrap();
    for frames in 1..4 {
        assert_eq!(instance.call().frames(frames).run().unwrap().take::<u32>("y").unwrap()[0], frames as u32);
    }
}

#[test]
fn a_kernel_is_barred_at_its_second_loss_and_others_go_on() {
    let own = Engine::new().unwrap();
    let served = Served::new(&own, AMPLE);
    let run = |kernel: &Kernel| {
        served
            .client()
            .chain()
            .in_out("values", vec![1_u32])
            .stage(kernel.count([1]))
            .run()?
            .take::<u32>("values")
    };
    let guilty = kernel("increment");
    own.inject(Fault::DeviceLoss, 0);
    assert_eq!(run(&guilty).unwrap(), [2]);
    own.inject(Fault::DeviceLoss, 0);
    for _ in 0..2 {
        let error = run(&guilty).unwrap_err();
        assert!(error.kind() == ErrorKind::Kernel && error.message().contains("barred"), "{error}");
    }
    let other =
        Kernel::new("other.wgsl", &crate::common::kernel_text("increment").replace("1u", "2u")).unwrap();
    assert_eq!(run(&other).unwrap(), [3]);
}

#[test]
fn a_server_that_stops_fails_its_clients_jobs_and_later_ones() {
    let served = Served::new(engine(), AMPLE);
    let client = served.client();
    let job = client.burn(Duration::from_secs(600)).spawn().unwrap();
    drop(served);
    for error in [job.wait().unwrap_err(), client.zeros::<u8>(4).unwrap_err()] {
        assert!(error.kind() == ErrorKind::Server && error.message().contains("shutting down"), "{error}");
    }
}
