//! Matches a chain's textures and samplers, and a stage's bind groups, with what a kernel declares.

use std::ops::Range;

use naga::{ImageClass, ImageDimension, ScalarKind};

use super::binding::Bindings;
use super::definition::Definition;
use super::stage::{Part, StageOptions};
use crate::data::SamplerSource;
use crate::kernel::{HandleType, HandleVariable, Program, Resources, Source, TextureType};
use crate::plan::{BufferId, PlanBuilder, Region, Resource};
use crate::texture::{Encoding, Subresources};
use crate::util::{hash, list};
use crate::{DeviceInfo, Error, FilterMode, Result, TextureDescriptor, TextureFormat};

type StageOf<'s> = (&'s Source, &'s StageOptions);

/// The name of what a variable is given, and the part of that if it is not the whole.
type Given<'s> = (&'s str, Option<Part>);

impl Definition<'_> {
    /// What each element of a handle is given. What is given to a whole binding array fills the elements that have
    /// nothing of their own. If the array's length is open, its elements end with the last that has.
    fn elements<'s>(&'s self, stage: StageOf<'s>, handle: &HandleVariable) -> Result<Vec<Option<Given<'s>>>> {
        let whole = self.given(stage, &handle.name, None)?;
        let Some(count) = handle.count else { return Ok(vec![whole]) };
        let names = self.names().chain(stage.1.aliases.iter().map(|alias| alias.variable.as_str()));
        let index = |name: &str| {
            let (array, index) = name.strip_suffix(']')?.split_once('[')?;
            index.parse::<u16>().ok().filter(|_| stage.0.is_called(&handle.name, array)).map(u32::from)
        };
        let given = names.filter_map(index).max().map_or(1, |last| last + 1);
        if count > 0 && given > count {
            return Err(Error::input(format!(
                "`{}` has {count} elements, but number {} is given",
                handle.name,
                given - 1
            )));
        }
        let own = (0..given).map(|at| Ok(self.given(stage, &handle.name, Some(at))?.or(whole)));
        own.chain((given..count.min(1 << 20)).map(|_| Ok(whole))).collect()
    }

    /// What the layout of a stage's pipeline depends on.
    pub(super) fn resources(
        &self,
        stage @ (source, options): StageOf,
        device: &DeviceInfo,
    ) -> Result<Resources> {
        let app_groups = options.app_groups.iter().map(|own| (own.index, own.layout.id)).collect();
        let mut resources = Resources { app_groups, ..Resources::default() };
        for (name, group, _) in
            source.slots().filter(|(_, group, _)| options.app_groups.iter().any(|own| own.index == *group))
        {
            let is_set = self.settings(options).any(|(path, _)| path.split(['.', '[']).next() == Some(name));
            if is_set || self.given(stage, name, None)?.is_some() {
                return Err(Error::input(format!(
                    "`{name}` is given, but the application's bind group {group} already binds it"
                )));
            }
        }
        for handle in &source.handles {
            let elements = self.elements(stage, handle)?;
            let mut textures =
                elements.iter().flatten().filter_map(|(name, _)| self.buffers[self.find(name).ok()?].texture);
            let is_filterable =
                |format| device.textures.formats.get(&format).is_some_and(|own| own.is_filterable);
            if matches!(handle.texture(), Some(TextureType { class: ImageClass::Sampled { .. }, .. }))
                && textures.any(|own| !is_filterable(own.format))
            {
                resources.unfilterable.push(handle.name.clone());
            }
            resources
                .array_lengths
                .extend((handle.count == Some(0)).then(|| (handle.name.clone(), elements.len() as u32)));
        }
        Ok(resources)
    }

    /// `regions` are where the chain's buffers and textures are in `plan`.
    pub(super) fn bind_handles(
        &self,
        (stage, program): (StageOf, &Program),
        regions: &[Region],
        (plan, device): (&mut PlanBuilder, &DeviceInfo),
        bindings: &mut Bindings,
    ) -> Result<()> {
        let mut views: Vec<(&HandleVariable, BufferId, Subresources)> = Vec::new();
        for handle in &program.handles {
            for (index, given) in self.elements(stage, handle)?.into_iter().enumerate() {
                let (name, part) = given.ok_or_else(|| self.missing_handle(handle, index))?;
                let Some(ty) = handle.texture() else {
                    bindings.resources.push(self.sampler(handle, name, plan)?);
                    continue;
                };
                let found = self.buffers.iter().zip(regions).find(|(own, _)| own.name == name);
                let Some((named, &region, texture)) =
                    found.and_then(|(own, region)| Some((own, region, own.texture?)))
                else {
                    return Err(Error::input(format!(
                        "`{}` is a {}, but `{name}` is not a texture",
                        handle.name, handle.type_name
                    )));
                };
                bindings.parameters = hash((bindings.parameters, texture));
                bindings.written_resources.extend(ty.is_written().then_some(region));
                if let Some(view) = named.view.as_ref().filter(|_| part.is_none()) {
                    bindings.resources.push(Resource::Lent(plan.resident(view).buffer, Vec::new()));
                    continue;
                }
                let view = check_format(ty, texture.format, device)
                    .and_then(|()| view_of(ty, &texture, part))
                    .map_err(|cause| {
                        Error::input(format!(
                            "`{}` is a {}, and `{name}` is a {texture}: {cause}",
                            handle.name, handle.type_name
                        ))
                    })?;
                // Elements of one array are all used in the same way, which wgpu allows.
                let clashes = |(other, buffer, own): &&(&HandleVariable, _, _)| {
                    let is_exclusive =
                        |handle: &HandleVariable| handle.texture().is_some_and(|ty| ty.is_written());
                    *buffer == region.buffer
                        && view.overlaps(own)
                        && other.name != handle.name
                        && (is_exclusive(other) || is_exclusive(handle))
                };
                if let Some((other, ..)) = views.iter().find(clashes) {
                    return Err(Error::input(format!(
                        "`{}` and `{}` are the same texture, and one is written",
                        other.name, handle.name
                    ))
                    .with_hint(
                        "give them other mip levels or layers with `bind_view`, or use a second texture",
                    ));
                }
                bindings.resources.push(Resource::Texture(region.buffer, view.clone()));
                views.push((handle, region.buffer, view));
            }
        }
        for (group, is_written) in &program.app_groups {
            let given = stage.1.app_groups.iter().find(|own| own.index == group.declared);
            let given = given
                .ok_or_else(|| Error::internal("a kernel was built for a bind group that it is not given"))?;
            let (region, _) = (plan.resident(&given.group), plan.resident(&given.layout));
            bindings.parameters = hash((bindings.parameters, given.group.id, &given.offsets));
            bindings.resources.push(Resource::Lent(region.buffer, given.offsets.clone()));
            bindings.written_resources.extend(is_written.then_some(region));
        }
        Ok(())
    }

    fn sampler(
        &self,
        handle: &HandleVariable,
        name: &str,
        plan: &mut PlanBuilder,
    ) -> Result<Resource<BufferId>> {
        let variable = &handle.name;
        let sampler = match self.samplers.iter().find(|(own, _)| own == name) {
            Some((_, SamplerSource::Described(sampler))) => sampler,
            Some((_, SamplerSource::Lent(sampler))) => {
                return Ok(Resource::Lent(plan.resident(sampler).buffer, Vec::new()));
            }
            None => return Err(Error::input(format!("`{variable}` is a sampler, but `{name}` is not"))),
        };
        sampler.check().map_err(|error| error.about(format_args!("sampler `{name}`")))?;
        let compares = handle.ty == HandleType::Sampler { compares: true };
        match &handle.unfilterable {
            _ if compares != sampler.compare.is_some() => {
                let has = if compares { "no" } else { "a" };
                Err(Error::input(format!(
                    "`{variable}` is a {}, but its sampler has {has} `compare` function",
                    handle.type_name
                )))
            }
            Some(texture) if !compares && sampler.filters().contains(&FilterMode::Linear) => {
                Err(Error::input(format!(
                    "`{variable}` is linear, and this device cannot filter the format of `{texture}`"
                ))
                .with_hint("use a nearest sampler, or a format such as rgba16float"))
            }
            _ => Ok(Resource::Sampler(*sampler)),
        }
    }

    fn missing_handle(&self, handle: &HandleVariable, index: usize) -> Error {
        let what = if handle.texture().is_some() { "texture" } else { "sampler" };
        let index = handle.count.map_or(String::new(), |_| format!("[{index}]"));
        Error::input(format!(
            "no {what} was given for `{}{index}`; the chain has {}",
            handle.name,
            list(self.names())
        ))
    }
}

fn check_format(ty: TextureType, format: TextureFormat, device: &DeviceInfo) -> Result<(), String> {
    if let Some((wanted, access)) = ty.storage() {
        let is_allowed =
            device.textures.formats.get(&format).is_some_and(|own| own.storage.contains(&access));
        return match (wanted == format, is_allowed) {
            (false, _) => Err("the formats differ".into()),
            (_, false) => Err(format!("{} has no `{access}` access to that format", device.name)),
            _ => Ok(()),
        };
    }
    let fits = match (ty.class, format.encoding()) {
        (_, Encoding::Stencil) | (ImageClass::Depth { .. }, Encoding::Depth) => true,
        (ImageClass::Sampled { kind, .. }, Encoding::Uint) => {
            kind == ScalarKind::Uint && format != TextureFormat::R64Uint
        }
        (ImageClass::Sampled { kind, .. }, Encoding::Sint) => kind == ScalarKind::Sint,
        (ImageClass::Sampled { kind, .. }, _) => kind == ScalarKind::Float,
        _ => false,
    };
    fits.then_some(()).ok_or_else(|| "the texture's format does not match the variable's type".into())
}

fn view_of(ty: TextureType, texture: &TextureDescriptor, part: Option<Part>) -> Result<Subresources, String> {
    let (mip_levels, layers) = match part {
        None => ((0, ty.storage().map(|_| 1)), (0, None)),
        Some(Part::View { mip_levels, layers }) => (mip_levels, layers),
        Some(Part::Bytes(_)) => return Err("a texture has no range of bytes, so use `bind_view`".into()),
    };
    let within = |(start, end): (u64, Option<u64>), count: u32, what| -> Result<Range<u32>, String> {
        let end = end.unwrap_or(count.into());
        (start < end && end <= count.into())
            .then_some(start as u32..end as u32)
            .ok_or_else(|| format!("it has no {what} {start}..{end}"))
    };
    let view = Subresources {
        mip_levels: within(mip_levels, texture.mip_level_count, "mip levels")?,
        layers: within(layers, texture.layer_count(), "layers")?,
    };
    let (is_cube, layers) = (ty.dimension == ImageDimension::Cube, view.layers.len());
    let cause = match (is_cube, ty.is_array) {
        _ if ty.texture_dimension() != texture.dimension => "the dimensions differ",
        _ if ty.class.is_multisampled() != (texture.sample_count > 1) => "only one of them is multisampled",
        _ if ty.storage().is_some() && view.mip_levels.len() > 1 => "a storage texture is one mip level",
        (true, _) if texture.size[0] != texture.size[1] => "the faces of a cube are square",
        (true, is_array) if layers != 6 && !(is_array && layers.is_multiple_of(6)) => "a cube has 6 layers",
        (false, false) if layers > 1 => "it takes one layer, which `bind_view` can pick",
        _ => return Ok(view),
    };
    Err(cause.into())
}
