//! Runs an engine on a wgpu 30 device that your application has opened.
//!
//! The engine leaves your device-lost callback and error handler in place, never blocks in `Device::poll`, and
//! needs only WebGPU's default limits. Jobs can use your [buffers](Embedded::buffer),
//! [textures](Embedded::texture), [samplers](Embedded::sampler) and [bind groups](Embedded::bind_group) without
//! a copy. [`kernel_from_module`] makes a kernel from a naga module.
//!
//! ```
//! use std::time::Duration;
//! use gpuslice::wgpu30::{AppDevice, Embedded, wgpu};
//! use gpuslice::{Engine, MatrixView};
//!
//! let instance = wgpu::Instance::default();
//! let adapter = pollster::block_on(instance.request_adapter(&Default::default()))?;
//! let (device, queue) = pollster::block_on(adapter.request_device(&Default::default()))?;
//! let gpu = Embedded::paced(Engine::builder(), AppDevice::new(&instance, &adapter, &device, &queue))?;
//!
//! let descriptor = wgpu::BufferDescriptor { label: None, size: 16, usage: Embedded::USAGE, mapped_at_creation: false };
//! let own = gpu.buffer::<f32>(&device.create_buffer(&descriptor))?;
//! let a = MatrixView::new(vec![1.0, 2.0, 3.0, 4.0], 2, 2)?;
//! let job = gpu.engine().matmul(&a, &a).spawn_on_device(MatrixView::new(&own, 2, 2)?)?;
//! while !job.progress().ended {
//!     gpu.frame(Duration::from_millis(4));
//! }
//! assert_eq!(gpu.engine().download(&own)?, [7.0, 10.0, 15.0, 22.0]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod embedded;
mod module;
mod objects;

pub use embedded::{AppDevice, Embedded};
pub use module::kernel_from_module;
pub use objects::BindGroup;
pub use {naga, wgpu};
