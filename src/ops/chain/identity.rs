//! The hash by which a checkpoint knows its chain.

use super::buffers::Start;
use super::definition::{Definition, Section};
use super::grid::Grid;
use super::stage::{Part, StageWork};
use crate::checkpoint::Fingerprint;
use crate::data::SamplerSource;
use crate::plan::{Resident, ResidentKind};
use crate::{Buffer, Engine, Error, Result, TextureDescriptor, Value};

/// Downloads what the chain finds on the device, and returns a hash of each.
pub(super) fn digests(chain: &Definition, engine: &Engine) -> Result<Vec<u128>> {
    let has_lent_sampler =
        chain.samplers.iter().any(|(_, sampler)| matches!(sampler, SamplerSource::Lent(_)));
    let mut stages = chain.sections.iter().flat_map(|section| &section.stages);
    let buffers = chain.device_buffers();
    if has_lent_sampler
        || stages.any(|stage| !stage.options.app_groups.is_empty())
        || buffers.iter().any(|own| own.kind == ResidentKind::Application)
    {
        return Err(Error::input(
            "a chain with the application's own buffers, textures, samplers or bind groups cannot have a checkpoint",
        ));
    }
    let digest = |own: &std::sync::Arc<Resident>| {
        let (mut print, bytes) =
            (Fingerprint::default(), own.texture.map_or(own.bytes, |texture| texture.bytes()));
        print.bytes(engine.download(&Buffer::<u8>::new(own.clone(), bytes as usize))?);
        Ok(print.finish())
    };
    buffers.into_iter().map(digest).collect()
}

pub(super) fn fingerprint(chain: &Definition) -> Option<u128> {
    let mut print = Fingerprint::default();
    let settings = |print: &mut Fingerprint, settings: &[(String, Value)]| {
        print.numbers([settings.len() as u64]);
        for (name, value) in settings {
            print.bytes(name);
            print.numbers(value.0.iter().flat_map(|number| number.identity()));
        }
    };
    let device_buffers = chain.device_buffers();
    let number =
        |buffer: &Resident| device_buffers.iter().position(|own| own.id == buffer.id).map(|at| at as u64);
    print.bytes("chain");
    settings(&mut print, &chain.settings);
    for buffer in &chain.buffers {
        print.bytes(&buffer.name);
        print.numbers([buffer.bytes()]);
        if let Start::Device(own) = &buffer.start {
            print.numbers(number(own));
        }
        if let Some(TextureDescriptor { format, dimension, size, mip_level_count, sample_count }) =
            buffer.texture
        {
            print.bytes(format.to_string());
            print.numbers(
                size.into_iter().chain([dimension as u32, mip_level_count, sample_count]).map(u64::from),
            );
        }
    }
    for (name, sampler) in &chain.samplers {
        let SamplerSource::Described(own) = sampler else { return None };
        let modes = own
            .address_modes
            .map(|mode| mode as u32)
            .into_iter()
            .chain(own.filters().map(|filter| filter as u32));
        let compare = own.compare.map_or(0, |function| function as u32 + 1);
        print.bytes(name);
        print.numbers(
            modes
                .chain([
                    own.lod_min_clamp.to_bits(),
                    own.lod_max_clamp.to_bits(),
                    compare,
                    own.anisotropy_clamp.into(),
                ])
                .map(u64::from),
        );
    }
    for Section { stages, rounds, until } in &chain.sections {
        print.numbers([stages.len() as u64, *rounds]);
        print.bytes(until.as_ref().map_or("", |(tested, _)| &tested.name));
        for stage in stages {
            let (kernel, grid, options) = match &stage.work {
                StageWork::Kernel(kernel, grid) => (kernel, grid, &stage.options),
                StageWork::BuiltIn(own) => {
                    // One that is wrong fails the job before anything is saved.
                    let Ok(own) = own else { continue };
                    own.identify(&mut print);
                    own.buffers()
                        .into_iter()
                        .for_each(|buffers| print.numbers(buffers.into_iter().filter_map(|own| number(own))));
                    continue;
                }
            };
            let (kind, sides) = match grid {
                Grid::Workgroups(sides) => (0, &sides[..]),
                Grid::Count(sides) => (1, &sides[..]),
                Grid::Loops(sides) => (2, &sides[..]),
                Grid::From { invocations, .. } => (3 + usize::from(*invocations), &[][..]),
            };
            let (rows, row_len) = options.rows.as_ref().map_or(("", 0), |(name, len)| (name, *len));
            let sizes =
                [kind, options.steps.unwrap_or(0), options.in_order.into(), row_len, options.aliases.len()];
            print.numbers(sizes.iter().chain(sides).map(|&size| size as u64));
            print.bytes(kernel.digest().to_le_bytes());
            let aliases = options.aliases.iter().flat_map(|alias| [alias.variable.as_str(), &alias.buffer]);
            let names = [options.entry.as_deref().unwrap_or(""), grid.source().unwrap_or(""), rows];
            names.into_iter().chain(aliases).for_each(|name| print.bytes(name));
            settings(&mut print, &options.settings);
            for (at, alias) in (0..).zip(&options.aliases) {
                let ranges = match alias.part {
                    None => continue,
                    Some(Part::Bytes(bytes)) => vec![bytes],
                    Some(Part::View { mip_levels, layers }) => vec![mip_levels, layers],
                };
                print.numbers(
                    ranges.into_iter().flat_map(|(start, end)| [at, start, end.unwrap_or(u64::MAX)]),
                );
            }
        }
    }
    let mut with_contents = Fingerprint::default();
    with_contents.bytes(print.finish().to_le_bytes());
    chain.buffers.iter().for_each(|buffer| with_contents.bytes(buffer.contents()));
    chain.digests.iter().for_each(|digest| with_contents.bytes(digest.to_le_bytes()));
    Some(with_contents.finish())
}
