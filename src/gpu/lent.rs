//! A device that belongs to the application.

#![cfg_attr(not(feature = "wgpu30"), allow(dead_code))]

use crate::util::unique_id;

#[derive(Clone, Debug)]
pub(crate) struct Lent {
    /// Tells this lending from any other, as wgpu's own handles from two instances can be equal.
    pub id: u64,
    pub(super) instance: wgpu::Instance,
    pub(super) adapter: wgpu::Adapter,
    pub(super) device: wgpu::Device,
    pub(super) queue: wgpu::Queue,
}

impl Lent {
    pub fn new(
        instance: &wgpu::Instance,
        adapter: &wgpu::Adapter,
        device: &wgpu::Device,
        queue: &wgpu::Queue,
    ) -> Self {
        let (instance, adapter, device, queue) =
            (instance.clone(), adapter.clone(), device.clone(), queue.clone());
        Self { id: unique_id(), instance, adapter, device, queue }
    }
}
