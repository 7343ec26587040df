//! An engine on an application's own device, with WebGPU's default limits and no optional feature.
#![cfg(feature = "wgpu30")]

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use crate::common::mixed::run_checked;
use crate::common::{assert_product, assert_refused, kernel, random};
use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
use gpuslice::{Engine, ErrorKind, Job};

const FRAME: Duration = Duration::from_millis(8);

struct App {
    handles: AppDevice,
    device: wgpu::Device,
    queue: wgpu::Queue,
    /// The calls of its own error handler and its own lost callback.
    errors: Arc<AtomicUsize>,
    losses: Arc<AtomicUsize>,
}

impl App {
    fn open() -> Self {
        let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
        let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
        let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
        let [errors, losses] = [(); 2].map(|()| Arc::new(AtomicUsize::new(0)));
        let [on_error, on_loss] = [&errors, &losses].map(Arc::clone);
        device.on_uncaptured_error(Arc::new(move |_| _ = on_error.fetch_add(1, Ordering::Relaxed)));
        device.set_device_lost_callback(move |_, _| _ = on_loss.fetch_add(1, Ordering::Relaxed));
        Self { handles: AppDevice::new(&instance, &adapter, &device, &queue), device, queue, errors, losses }
    }

    fn buffer(&self, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        self.device.create_buffer(&wgpu::BufferDescriptor {
            label: None,
            size,
            usage,
            mapped_at_creation: false,
        })
    }

    /// Reads a buffer without gpuslice.
    fn read(&self, buffer: &wgpu::Buffer) -> Vec<u32> {
        let copy = self.buffer(buffer.size(), wgpu::BufferUsages::MAP_READ | wgpu::BufferUsages::COPY_DST);
        let mut encoder = self.device.create_command_encoder(&Default::default());
        encoder.copy_buffer_to_buffer(buffer, 0, &copy, 0, None);
        self.queue.submit([encoder.finish()]);
        let (mapped, answer) = std::sync::mpsc::channel();
        copy.map_async(wgpu::MapMode::Read, .., move |outcome| mapped.send(outcome).unwrap());
        self.device.poll(wgpu::PollType::wait_indefinitely()).unwrap();
        answer.recv().unwrap().unwrap();
        bytemuck::pod_collect_to_vec(&copy.get_mapped_range(..).unwrap())
    }
}

fn frames_until<T, P>(gpu: &Embedded, job: &Job<T, P>, fraction: f64) {
    while job.progress().fraction < fraction && !job.progress().ended {
        gpu.frame(FRAME);
        std::thread::sleep(Duration::from_millis(1));
    }
}

#[test]
fn every_operation_runs_and_the_applications_handler_stays_its_own() {
    let app = App::open();
    let gpu = Embedded::new(Engine::builder(), app.handles.clone()).unwrap();
    (0..40).for_each(|seed| run_checked(gpu.engine(), seed));
    assert_eq!(app.errors.load(Ordering::Relaxed), 0);
    app.buffer(u64::MAX, wgpu::BufferUsages::STORAGE);
    assert_eq!(app.errors.load(Ordering::Relaxed), 1);
}

#[test]
fn a_job_changes_the_applications_buffer_in_place_and_only_during_frames() {
    let app = App::open();
    let gpu = Embedded::paced(Engine::builder(), app.handles.clone()).unwrap();
    let (own, increment) = (app.buffer(4000, Embedded::USAGE), kernel("increment"));
    app.queue.write_buffer(&own, 0, bytemuck::cast_slice(&[7_u32; 1000]));
    let values = gpu.buffer::<u32>(&own).unwrap();
    let chain = || gpu.engine().chain().input("values", &values).repeat(5, [increment.count([1000])]);
    chain().prepare().unwrap();
    let job = chain().spawn().unwrap();
    std::thread::sleep(Duration::from_millis(200));
    assert!(app.read(&own) == [7; 1000] && job.report().slice_times.is_empty());
    gpu.frame(FRAME);
    frames_until(&gpu, &job, 2.0);
    job.wait().unwrap();
    assert_eq!(app.read(&own), [12; 1000]);

    assert_refused(gpu.buffer::<u32>(&app.buffer(16, wgpu::BufferUsages::STORAGE)), "COPY_SRC");
    assert_refused(gpu.buffer::<u32>(&app.buffer(20, Embedded::USAGE)), "20 bytes");
}

#[test]
fn a_blocking_call_drives_the_engine_on_the_frames_thread_and_on_any_other() {
    let gpu = Embedded::paced(Engine::builder().queue_limit(1), App::open().handles).unwrap();
    gpu.frame(FRAME);
    (0..8).for_each(|seed| run_checked(gpu.engine(), seed));
    std::thread::scope(|scope| {
        scope.spawn(|| (0..8).for_each(|seed| run_checked(gpu.engine(), seed))).join().unwrap()
    });
    let jobs = [(); 2].map(|()| gpu.engine().burn(Duration::from_millis(5)).spawn().unwrap());
    assert!(!jobs[0].report().slice_times.is_empty());
}

#[test]
fn after_a_loss_jobs_go_on_with_a_new_device_unless_they_used_the_old_ones_buffers() {
    for noticed_first in [true, false] {
        let old = App::open();
        let gpu = Embedded::paced(Engine::builder(), old.handles.clone()).unwrap();
        let (engine, values) = (gpu.engine(), gpu.buffer::<u32>(&old.buffer(4000, Embedded::USAGE)).unwrap());
        let painter = engine
            .chain()
            .input("values", &values)
            .repeat(u64::MAX, [kernel("increment").count([1000])])
            .spawn()
            .unwrap();
        let (a, b) = (random(900, 700, 1), random(700, 800, 2));
        let matmul = engine.matmul(a.clone(), b.clone()).spawn().unwrap();
        frames_until(&gpu, &matmul, 0.2);

        old.device.destroy();
        if noticed_first {
            frames_until(&gpu, &painter, 2.0);
        }
        let new = App::open();
        gpu.replace_device(new.handles.clone()).unwrap();
        frames_until(&gpu, &matmul, 2.0);
        assert!(matmul.report().recoveries > 0);
        assert_product(&matmul.wait().unwrap(), &a, &b);
        assert_eq!(painter.wait().unwrap_err().kind(), ErrorKind::ContentsLost);
        assert_eq!(engine.download(&values).unwrap_err().kind(), ErrorKind::ContentsLost);
        assert_eq!(
            engine.download(&gpu.buffer::<u32>(&new.buffer(16, Embedded::USAGE)).unwrap()).unwrap(),
            [0; 4]
        );
        let _ = old.device.poll(wgpu::PollType::Poll);
        assert_eq!(
            [&old.errors, &old.losses, &new.errors].map(|calls| calls.load(Ordering::Relaxed)),
            [0, 1, 0]
        );
    }
}

#[test]
fn jobs_on_two_wrappings_of_one_buffer_run_in_order() {
    let app = App::open();
    let (gpu, own) =
        (Embedded::paced(Engine::builder(), app.handles.clone()).unwrap(), app.buffer(4000, Embedded::USAGE));
    let chain = gpu.engine().chain().input("values", gpu.buffer::<u32>(&own).unwrap());
    let job = chain.repeat(2000, [kernel("increment").count([1000])]).spawn().unwrap();
    assert_eq!(gpu.engine().download(&gpu.buffer::<u32>(&own).unwrap()).unwrap(), [2000; 1000]);
    job.wait().unwrap();
}

#[test]
fn cancelling_a_job_that_never_ran_leaves_its_buffer_whole() {
    let gpu = crate::common::app::paced(Engine::builder());
    let values = gpu.engine().upload(vec![5_u32; 1000]).unwrap();
    let add = || {
        gpu.engine()
            .chain()
            .input("values", &values)
            .stage(kernel("increment").count([1000]))
            .spawn()
            .unwrap()
    };
    let (first, second) = (add(), add());
    second.cancel();
    assert_eq!(second.wait().unwrap_err().kind(), ErrorKind::Cancelled);
    first.wait().unwrap();
    assert_eq!(gpu.engine().download(&values).unwrap(), [6; 1000]);
}

#[test]
fn an_applications_buffer_that_cannot_be_bound_is_refused_by_name() {
    let app = App::open();
    let gpu = Embedded::new(Engine::builder(), app.handles.clone()).unwrap();
    let wgsl = "@group(0) @binding(0) var<uniform> params: vec4u;
        @group(0) @binding(1) var<storage, read_write> y: u32;
        @compute @workgroup_size(1) fn main() { y = params.x + 1; }";
    let stage = gpuslice::Kernel::new("k.wgsl", wgsl).unwrap().workgroups([1]);
    let run = |own: &gpuslice::Buffer<u32>| {
        gpu.engine()
            .chain()
            .input("params", own)
            .output::<u32>("y", 1)
            .stage(stage.clone())
            .run()?
            .take::<u32>("y")
    };
    let plain = app.buffer(16, Embedded::USAGE - wgpu::BufferUsages::UNIFORM);
    assert_refused(
        run(&gpu.buffer(&plain).unwrap()),
        "`params` is a uniform, but its buffer was made without",
    );

    let (usage, label) = (Embedded::USAGE, Some("settings"));
    let mapped = app.device.create_buffer(&wgpu::BufferDescriptor {
        label,
        size: 16,
        usage,
        mapped_at_creation: true,
    });
    let own = gpu.buffer(&mapped).unwrap();
    assert_refused(run(&own), "the application's buffer `settings` is still mapped");
    mapped.unmap();
    assert_eq!(run(&own), Ok(vec![1]));
    mapped.destroy();
    assert_refused(run(&own), "the application's buffer `settings` has been destroyed");
    assert_eq!(app.errors.load(Ordering::Relaxed), 0);
}
