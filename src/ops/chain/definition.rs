//! All that a caller has said about a chain.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use super::buffers::{NamedBuffer, Start};
use super::built_in::BuiltIn;
use super::stage::{Stage, StageWork};
use super::twin::TwinFn;
use crate::data::SamplerSource;
use crate::engine::{RunsOn, Workload};
use crate::plan::{Resident, StopTest};
use crate::util::hash;
use crate::{Checkpoint, Value};

/// Stages that run together, once or again and again.
pub(super) struct Section<'a> {
    pub stages: Vec<Stage>,
    pub rounds: u64,
    /// The test for stopping, and an empty buffer with the name and the type of the one that it reads.
    pub until: Option<(NamedBuffer<'a>, StopTest<'a>)>,
}

/// A chain without its engine, which a job must not keep open.
#[derive(Default)]
pub(super) struct Definition<'a> {
    /// Without one, it goes by its first kernel's.
    pub name: Option<String>,
    pub buffers: Vec<NamedBuffer<'a>>,
    pub samplers: Vec<(String, SamplerSource)>,
    pub settings: Vec<(String, Value)>,
    pub sections: Vec<Section<'a>>,
    /// The rounds after which the last test said to stop, or 0 if it did not.
    pub stopped_after: Arc<AtomicU64>,
    pub snapshots: Option<(Duration, Vec<String>)>,
    pub checkpoint: Option<Checkpoint>,
    /// For a checkpoint, a hash of what each of its `device_buffers` holds at the start.
    pub digests: Vec<u128>,
    pub twin: Option<TwinFn<'a>>,
    /// Whether it is a procedure's call, whose inputs are a signal and say nothing of its cost.
    pub is_call: bool,
}

impl Definition<'_> {
    pub fn built_ins(&self) -> impl Iterator<Item = &BuiltIn> {
        let stages = self.sections.iter().flat_map(|section| &section.stages);
        stages.filter_map(
            |stage| if let StageWork::BuiltIn(own) = &stage.work { own.as_deref().ok() } else { None },
        )
    }

    /// The buffers and textures that it finds on the device, each once.
    pub fn device_buffers(&self) -> Vec<&Arc<Resident>> {
        let named = self
            .buffers
            .iter()
            .filter_map(|buffer| if let Start::Device(own) = &buffer.start { Some(own) } else { None });
        let mut seen = HashSet::new();
        named
            .chain(self.built_ins().flat_map(|own| own.buffers().concat()))
            .filter(|own| seen.insert(own.id))
            .collect()
    }

    pub fn workload(&self) -> Workload {
        let Self { buffers, sections, .. } = self;
        let (mut class, mut is_pinned) =
            (0_u64, buffers.iter().any(|buffer| matches!(buffer.start, Start::Device(_))));
        is_pinned |= self.samplers.iter().any(|(_, sampler)| matches!(sampler, SamplerSource::Lent(_)));
        for section in sections {
            for Stage { work, options } in &section.stages {
                let StageWork::Kernel(kernel, _) = work else {
                    is_pinned = true;
                    continue;
                };
                is_pinned |= !options.app_groups.is_empty();
                let size =
                    options.steps.unwrap_or(0) as u64 ^ u64::from(section.rounds.leading_zeros()) << 32;
                class = class.wrapping_mul(31).wrapping_add(kernel.digest() as u64 ^ size);
            }
        }
        let runs_on = match self.twin {
            _ if is_pinned => RunsOn::BufferDevice,
            Some(_) if self.checkpoint.is_none() => RunsOn::AnyDevice,
            _ => RunsOn::AnyGpu,
        };
        Workload {
            class: hash(class),
            work: None,
            bytes: buffers.iter().map(|buffer| buffer.bytes() as f64).sum(),
            runs_on,
        }
    }
}
