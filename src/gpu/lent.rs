//! A device, and objects on it, that belong to the application.

#![cfg_attr(not(feature = "wgpu30"), allow(dead_code))]

use std::collections::HashMap;

use super::object::Object;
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

/// What the application and the scheduler's device share.
#[derive(Debug, Default)]
pub(crate) struct Lending {
    /// A new device that the application has handed over, until the scheduler takes it.
    pub replacement: Option<Lent>,
    /// The application's objects that are in use, by their ids as residents. Each has the id of its device's `Lent`.
    pub objects: HashMap<u64, (Object, u64)>,
}
