//! A plan's buffers on the device, with the bind groups that have been made of them.

use rustc_hash::FxHashMap;

use super::device::{Device, Span};
use crate::plan::{BufferId, Mapping, Plan, Region, Resource, Stage};
use crate::{Result, TextureDescriptor};

/// A buffer's size, what texture it is, and if it stays on the device, its id.
type Shape = (u64, Option<TextureDescriptor>, Option<u64>);
/// One kernel's bind groups by their buffers, each with its other resources.
type Groups<D> = FxHashMap<Vec<Region>, Vec<(Vec<Resource<BufferId>>, <D as Device>::Bound)>>;

pub(super) struct Bindings<D: Device> {
    shape: Vec<Shape>,
    pub buffers: Vec<Option<D::Buffer>>,
    groups: FxHashMap<u64, Groups<D>>,
    /// For each buffer, or empty if none is mappable.
    pub mappings: Vec<Mapping>,
}

impl<D: Device> Bindings<D> {
    /// Those of an earlier plan are `reused` if its buffers had the same shape.
    pub fn new(plan: &Plan, reused: Option<Self>) -> Self {
        let specs = plan.buffers.iter();
        let shape: Vec<_> = specs
            .map(|spec| (spec.bytes, spec.texture, spec.resident.as_ref().map(|used| used.id)))
            .collect();
        reused.filter(|reused| reused.shape == shape).unwrap_or_else(|| Self {
            buffers: vec![None; shape.len()],
            shape,
            groups: FxHashMap::default(),
            mappings: Vec::new(),
        })
    }

    fn memory(&self, buffer: BufferId) -> D::Buffer {
        self.buffers[buffer.index()].clone().expect("an empty buffer has no region in use")
    }

    pub fn mapping(&self, buffer: BufferId) -> Mapping {
        self.mappings.get(buffer.index()).copied().unwrap_or_default()
    }

    pub fn span(&self, region: Region) -> Span<D::Buffer> {
        Span { buffer: self.memory(region.buffer), offset: region.offset, bytes: region.bytes }
    }

    pub fn bind(&mut self, stage: &Stage, device: &mut D) -> Result<D::Bound> {
        let known = self.groups.get(&stage.program.id).and_then(|known| known.get(&stage.bindings));
        if let Some((_, bound)) =
            known.into_iter().flatten().find(|(resources, _)| *resources == stage.resources)
        {
            return Ok(bound.clone());
        }
        let spans: Vec<_> = stage.bindings.iter().map(|&region| self.span(region)).collect();
        let resources: Vec<_> =
            stage.resources.iter().map(|own| own.on_device(|buffer| self.memory(buffer))).collect();
        let bound = device.bind(&stage.program, &spans, &resources)?;
        let known =
            self.groups.entry(stage.program.id).or_default().entry(stage.bindings.clone()).or_default();
        known.push((stage.resources.clone(), bound.clone()));
        Ok(bound)
    }
}
