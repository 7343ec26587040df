//! An application's own device, and what only an engine that is paced by its frames can do without a race.

use std::time::Duration;

use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
use gpuslice::{Engine, EngineBuilder, Job};

/// Nothing runs on it but in a frame or a blocking call.
pub fn paced(settings: EngineBuilder) -> Embedded {
    let instance = wgpu::Instance::new(wgpu::InstanceDescriptor::new_without_display_handle().with_env());
    let adapter = pollster::block_on(instance.request_adapter(&Default::default())).unwrap();
    let (device, queue) = pollster::block_on(adapter.request_device(&Default::default())).unwrap();
    Embedded::paced(settings, AppDevice::new(&instance, &adapter, &device, &queue)).unwrap()
}

/// Runs a job a short frame at a time until it has passed `fraction`.
pub fn advance<T, P>(gpu: &Embedded, job: &Job<T, P>, fraction: f64) {
    while job.progress().fraction <= fraction && !job.progress().ended {
        gpu.frame(Duration::from_millis(2));
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Cancels a job once it has passed `fraction`, and returns its error.
pub fn interrupt<T, P>(
    settings: EngineBuilder,
    fraction: f64,
    start: impl FnOnce(&Engine) -> Job<T, P>,
) -> gpuslice::Error {
    let gpu = paced(settings);
    let job = start(gpu.engine());
    advance(&gpu, &job, fraction);
    job.cancel();
    job.wait().err().expect("the job ended before its cancel")
}
