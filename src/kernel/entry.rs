//! One entry point on its own, with the checks that need no device.

use std::collections::BTreeMap;

use naga::back::pipeline_constants::{PipelineConstantError, process_overrides};
use naga::compact::{KeepUnused, compact};
use naga::valid::Capabilities;
use naga::{AddressSpace, Module, ShaderStage, TypeInner};

use super::Access;
use super::handles::{HandleVariable, handles};
use super::limits::{check_binding_numbers, check_device, check_size};
use super::loops::{Means, Unsuspended};
use super::passes::{Resources, lay_out_bindings};
use super::reflect::{Variable, variables};
use super::source::{Source, on_large_stack};
use crate::texture::TextureSupport;
use crate::{DeviceInfo, DeviceKind, Error, ErrorKind, Limits, Result};

/// The optional features that gpuslice opens a device with, by wgpu's names, and what each lets a kernel use.
const FEATURES: [(&str, Capabilities); 18] = [
    ("MEMORY_DECORATION_COHERENT", Capabilities::MEMORY_DECORATION_COHERENT),
    ("MEMORY_DECORATION_VOLATILE", Capabilities::MEMORY_DECORATION_VOLATILE),
    (
        "SAMPLED_TEXTURE_AND_STORAGE_BUFFER_ARRAY_NON_UNIFORM_INDEXING",
        Capabilities::TEXTURE_AND_SAMPLER_BINDING_ARRAY_NON_UNIFORM_INDEXING,
    ),
    ("SHADER_F16", Capabilities::SHADER_FLOAT16),
    ("SHADER_F64", Capabilities::FLOAT64),
    ("SHADER_FLOAT32_ATOMIC", Capabilities::SHADER_FLOAT32_ATOMIC),
    ("SHADER_I16", Capabilities::SHADER_INT16),
    ("SHADER_INT64", Capabilities::SHADER_INT64),
    ("SHADER_INT64_ATOMIC_ALL_OPS", Capabilities::SHADER_INT64_ATOMIC_ALL_OPS),
    ("SHADER_INT64_ATOMIC_MIN_MAX", Capabilities::SHADER_INT64_ATOMIC_MIN_MAX),
    ("STORAGE_RESOURCE_BINDING_ARRAY", Capabilities::STORAGE_TEXTURE_BINDING_ARRAY),
    (
        "STORAGE_TEXTURE_ARRAY_NON_UNIFORM_INDEXING",
        Capabilities::STORAGE_TEXTURE_BINDING_ARRAY_NON_UNIFORM_INDEXING,
    ),
    ("SUBGROUP", Capabilities::SUBGROUP),
    ("SUBGROUP_BARRIER", Capabilities::SUBGROUP_BARRIER),
    ("TEXTURE_ATOMIC", Capabilities::TEXTURE_ATOMIC),
    ("TEXTURE_BINDING_ARRAY", Capabilities::TEXTURE_AND_SAMPLER_BINDING_ARRAY),
    ("TEXTURE_FORMAT_16BIT_NORM", Capabilities::STORAGE_TEXTURE_16BIT_NORM_FORMATS),
    ("TEXTURE_INT64_ATOMIC", Capabilities::TEXTURE_INT64_ATOMIC),
];

/// What an entry point needs in order to run.
pub(crate) struct Needs {
    /// `None` along an axis that waits for an override to be set.
    pub workgroup_size: [Option<u32>; 3],
    pub variables: Vec<Variable>,
    pub handles: Vec<HandleVariable>,
    pub features: Vec<&'static str>,
    pub unsuspended: Vec<Unsuspended>,
}

/// The highest limits that are common among desktop GPUs.
fn most_capable() -> DeviceInfo {
    let baseline = DeviceInfo::baseline(DeviceKind::Discrete);
    let limits = Limits {
        uniform_bytes: 1 << 31,
        storage_bindings: u32::MAX,
        uniform_bindings: u32::MAX,
        bind_groups: 8,
        workgroup_bytes: 64 << 10,
        workgroup_invocations: 1024,
        workgroup_size: [1024; 3],
        ..baseline.limits
    };
    let [sampled_bindings, storage_bindings, sampler_bindings, array_elements] = [u32::MAX; 4];
    let textures = TextureSupport {
        sampled_bindings,
        storage_bindings,
        sampler_bindings,
        array_elements,
        ..baseline.textures.clone()
    };
    DeviceInfo {
        name: "even a capable device".into(),
        limits,
        textures,
        buffer_bindings: u32::MAX,
        ..baseline
    }
}

impl Source {
    /// What an entry point uses, with its overrides still open. Nothing has been expanded yet, so this is where a user's
    /// kernel is held to the limits.
    pub(super) fn checked_entry(&self, entry: &str) -> Result<Module> {
        let mut module = self.module.clone();
        module.entry_points.retain(|own| own.name == entry);
        compact(&mut module, KeepUnused::No);
        self.refuse_other_resources(&module)?;
        check_size(self, &module)?;
        check_binding_numbers(&module).map_err(|error| error.about(&self.name))?;
        Ok(module)
    }

    /// What an entry point uses, with values in place of its overrides.
    pub(super) fn specialised(&self, entry: &str, overrides: &BTreeMap<String, f64>) -> Result<Module> {
        let overrides = overrides.iter().map(|(name, &value)| (name.clone(), value)).collect();
        let (module, _) =
            process_overrides(&self.module, &self.info, Some((ShaderStage::Compute, entry)), &overrides)
                .map_err(|error| self.override_error(error))?;
        let mut module = module.into_owned();
        compact(&mut module, KeepUnused::No);
        Ok(module)
    }

    /// Fails if no device could run the entry point.
    pub fn needs(&self, entry: &str) -> Result<Needs> {
        on_large_stack(|| {
            let module = self.checked_entry(entry)?;
            let always =
                Capabilities::default() | Capabilities::SHADER_FLOAT16_IN_FLOAT32 | Capabilities::IMMEDIATES;
            let most = FEATURES.iter().fold(always, |all, (_, own)| all | *own);
            let unknown = |error: Error| {
                error.about(format_args!("{} needs a feature that gpuslice does not offer", self.name))
            };
            let info = self.validate(&module, most).map_err(unknown)?;
            let features = FEATURES.iter().filter(|(_, own)| self.validate(&module, most - *own).is_err());
            let features: Vec<_> = features.map(|(name, _)| *name).collect();
            let lacks_integers = features.contains(&"SHADER_F64") && !features.contains(&"SHADER_INT64");
            let storage = variables(&module).iter().filter(|own| own.access != Access::Uniform).count();
            let unsuspended_in = |module: &Module, info| {
                Means::at_worst(module, storage, lacks_integers).judge(&self.text, module, &info).1
            };
            let mut unsuspended = unsuspended_in(&module, info);
            let open = &module.entry_points[0];
            let is_open =
                |axis: usize| open.workgroup_size_overrides.is_some_and(|sides| sides[axis].is_some());
            let mut workgroup_size =
                std::array::from_fn(|axis| (!is_open(axis)).then_some(open.workgroup_size[axis]));
            if module.overrides.iter().all(|(_, own)| own.init.is_some()) {
                let mut module = self.specialised(entry, &BTreeMap::new())?;
                lay_out_bindings(&mut module, &Resources::default(), None);
                check_device(&module, &most_capable()).map_err(|error| error.about(&self.name))?;
                workgroup_size = module.entry_points[0].workgroup_size.map(Some);
                unsuspended = unsuspended_in(&module, self.validate(&module, most)?);
            }
            Ok(Needs {
                workgroup_size,
                variables: variables(&module),
                handles: handles(&module),
                features,
                unsuspended,
            })
        })
    }

    fn override_error(&self, error: PipelineConstantError) -> Error {
        match error {
            PipelineConstantError::MissingValue(key) => {
                let name =
                    self.overrides().find(|(_, own, _)| *own == key).map_or(key.as_str(), |(name, ..)| name);
                Error::input(format!("the override `{name}` has no default, and is not set"))
                    .about(&self.name)
            }
            PipelineConstantError::ValidationError(invalid) => {
                super::diagnostics::invalid(&self.text, &invalid)
            }
            other => self.error(format!("with these overrides: {other}")),
        }
    }

    fn refuse_other_resources(&self, module: &Module) -> Result<()> {
        for (handle, global) in module.global_variables.iter() {
            let what = match (global.space, &module.types[global.ty].inner) {
                (AddressSpace::Private | AddressSpace::WorkGroup, _) => continue,
                _ if Variable::of(module, global).is_some()
                    || HandleVariable::of(module, global).is_some() =>
                {
                    continue;
                }
                (_, TypeInner::Image { .. }) => "an external texture",
                (_, TypeInner::AccelerationStructure { .. }) => "an acceleration structure",
                _ => "not a buffer, a texture, a sampler, or an array of textures or of samplers",
            };
            let message =
                format!("`{}` is {what}, which gpuslice cannot bind", global.name.as_deref().unwrap_or("_"));
            return Err(self.text.error(
                ErrorKind::Kernel,
                module.global_variables.get_span(handle),
                message,
            ));
        }
        Ok(())
    }
}
