//! A process that exits while one of its threads is in the driver can crash. So once the last handle has gone, the
//! driver must have too. Only a process with no other engine shows that, which is why this is a single test.
#![cfg(target_os = "linux")]

#[allow(dead_code, reason = "other tests use the rest")]
#[path = "common/server.rs"]
mod server;

use std::sync::mpsc::channel;
use std::time::Duration;

use gpuslice::{Engine, Fault, Job, Matrix, Priority, Procedure, Stream};
use server::{Raw, Served};

fn has_driver() -> bool {
    std::fs::read_to_string("/proc/self/maps").unwrap().contains("/libvulkan.so")
}

fn endless(engine: &Engine) -> Job<()> {
    engine.burn(Duration::from_secs(3600)).spawn().unwrap()
}

fn a_job_that_has_just_begun(engine: Engine) {
    let job = endless(&engine);
    drop(engine);
    // So that its kernel is with the compiler.
    std::thread::sleep(Duration::from_millis(1));
    drop(job);
}

fn a_job_whose_parts_are_arriving(engine: Engine) {
    let job = engine.matmul(Matrix::from_fn(3000, 4, |_, _| 1.0), Matrix::from_fn(4, 3000, |_, _| 1.0));
    assert!(job.spawn().unwrap().partials().next().is_some());
}

fn a_job_that_loses_its_device(engine: Engine) {
    engine.inject(Fault::DeviceLoss, 1);
    a_job_whose_parts_are_arriving(engine);
}

fn a_call_that_outlives_its_instance(engine: Engine) {
    let procedure = Procedure::fir(&[0.5; 48_000], 1, 2).unwrap();
    let mut instance = engine.priority(Priority::RealTime).instantiate(&procedure).unwrap();
    let call = instance.call().input("input", &[1.0_f32; 512]).spawn().unwrap();
    drop((engine, instance, call));
}

fn a_detached_job_that_is_cancelled(engine: Engine) {
    endless(&engine).detach().cancel();
}

fn a_callback_after_the_engine(engine: Engine) {
    let (send, called) = channel();
    let job = endless(&engine).on_done(move |_| send.send(has_driver()).unwrap());
    drop(engine);
    assert!(has_driver());
    job.cancel();
    assert!(!called.recv().unwrap());
}

fn a_detached_job_that_outlives_dropped_ones(engine: Engine) {
    let (send, called) = channel();
    let job = endless(&engine).on_done(move |_| send.send(()).unwrap());
    let others: Vec<_> = (0..20).map(|_| endless(&engine)).collect();
    drop((others, engine));
    job.cancel();
    called.recv().unwrap();
}

fn a_stream_that_is_behind(engine: Engine) {
    let instance = engine.instantiate(&Procedure::fir(&[0.5], 1, 1).unwrap()).unwrap();
    let mut stream = Stream::builder(48_000).block(16).open(instance).unwrap();
    drop(engine);
    stream.process(&vec![1.0; 160_000], &mut vec![0.0; 160_000]);
}

fn a_server_after_its_client(engine: Engine) {
    let served = Served::new(&engine, 1 << 28);
    drop(engine);
    drop(endless(&served.client()));
}

fn a_server_whose_client_does_not_read(engine: Engine) {
    let served = Served::new(&engine, 1 << 28);
    let _client = Raw::behind(&served.path());
    drop((engine, served));
    assert!(!has_driver());
}

fn a_server_before_its_client_and_without_its_socket(engine: Engine) {
    let served = Served::new(&engine, 1 << 28);
    let job = endless(&served.client());
    std::fs::remove_file(served.path()).unwrap();
    drop((engine, served));
    assert!(!has_driver() && job.wait().is_err());
}

#[test]
fn whatever_is_dropped_last_closes_the_driver_before_it_returns() {
    macro_rules! named {
        ($($case:ident),*) => { [$((stringify!($case), $case as fn(Engine))),*] };
    }
    let cases = named![
        drop,
        a_job_that_has_just_begun,
        a_job_whose_parts_are_arriving,
        a_job_that_loses_its_device,
        a_call_that_outlives_its_instance,
        a_detached_job_that_is_cancelled,
        a_callback_after_the_engine,
        a_detached_job_that_outlives_dropped_ones,
        a_stream_that_is_behind,
        a_server_after_its_client,
        a_server_whose_client_does_not_read,
        a_server_before_its_client_and_without_its_socket
    ];
    for (name, case) in cases {
        let engine = Engine::new().unwrap();
        assert!(has_driver());
        case(engine);
        assert!(!has_driver(), "{name}");
    }
}
