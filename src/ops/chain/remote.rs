//! A chain on the server. A buffer travels as the scalars that it is made of, or else as bytes.

use super::buffers::{NamedBuffer, Start, Store};
use super::built_in::BuiltIn;
use super::definition::{Definition, Section};
use super::grid::Grid;
use super::outputs::ChainOutput;
use super::stage::{Alias, Part as BoundPart, StageWork};
use super::{Kernel, Stage};
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::data::SamplerSource;
use crate::job::{Remote, Results};
use crate::protocol::{
    self, Bound, Element, Part, Payload, Request, Settings, Size, Slot, Source, milliseconds,
};
use crate::{Error, Result};

impl NamedBuffer<'_> {
    pub(super) fn element(&self) -> Element {
        Element::named(self.element_name)
    }

    /// What `len` of its own elements are on the wire.
    pub(super) fn scalars(&self, len: usize) -> usize {
        len.saturating_mul(self.element_bytes / self.element().bytes())
    }

    /// What has come back for it.
    fn received(&self, reply: &ServerReply) -> Result<Box<dyn Store>> {
        let (bytes, mut store) = (reply.array(&self.name)?.bytes(), self.store()?);
        (bytes.len() == store.bytes().len())
            .then(|| store.bytes_mut().copy_from_slice(bytes))
            .ok_or_else(unexpected_reply)?;
        Ok(store)
    }
}

impl Kernel {
    fn handle(&self, client: &Client) -> Result<u64> {
        client.copy_of(self.on_servers(), |payload| {
            let (name, wgsl) = self.for_a_server()?;
            let wgsl = payload.add("", wgsl.into_bytes());
            Ok(move |handle| Request::Kernel { handle, name, wgsl })
        })
    }
}

impl Definition<'_> {
    /// Its stages have been made for the same frames, if it is a call's.
    pub(super) fn stages_for_server(
        &self,
        stages: &[Stage],
        client: &Client,
    ) -> Result<Vec<protocol::Stage>> {
        stages.iter().map(|stage| self.stage_for_server(stage, client)).collect()
    }

    fn stage_for_server(&self, Stage { work, options }: &Stage, client: &Client) -> Result<protocol::Stage> {
        let (mut stage, mut unused) = (protocol::Stage::default(), Payload::default());
        let (kernel, grid) = match work {
            StageWork::Kernel(kernel, grid) => (kernel, grid),
            StageWork::BuiltIn(operation) => {
                options.check_none()?;
                match operation.as_deref().map_err(Error::clone)? {
                    BuiltIn::Matmul(own) => {
                        stage.matmul = Some(Box::new(own.to_protocol(client, &mut unused, &[])?))
                    }
                    BuiltIn::Nearest(own) => {
                        stage.nearest = Some(Box::new(own.to_protocol(client, &mut unused)?))
                    }
                    BuiltIn::Primitive(own) => {
                        stage.primitive = Some(Box::new(own.to_protocol(client, &mut unused)?))
                    }
                    BuiltIn::Spmv(own) => {
                        stage.spmv = Some(Box::new(own.to_protocol(client, &mut unused, &[])?))
                    }
                }
                return Ok(stage);
            }
        };
        // The server sees only scalars, and so cannot tell whether whole elements line up.
        for variable in &kernel.source().variables {
            let whole = self
                .given((kernel.source(), options), &variable.name, None)?
                .filter(|(_, part)| part.is_none());
            let buffer = whole.and_then(|(name, _)| Some(&self.buffers[self.find(name).ok()?]));
            if let Some(buffer) = buffer.filter(|buffer| buffer.scalars(1) > 1 && buffer.len > 0) {
                buffer
                    .check(variable, 0..buffer.bytes(), &client.devices[0])
                    .map_err(|error| error.about(&kernel.source().name))?;
            }
        }
        if !options.app_groups.is_empty() {
            return Err(crate::plan::foreign_buffer());
        }
        // A variable's last binding counts, by whichever of its names.
        let mut bind = std::collections::BTreeMap::new();
        for Alias { variable, buffer, part } in &options.aliases {
            let source = kernel.source();
            bind.retain(|other: &String, _| {
                !source.is_called(other, variable) && !source.is_called(variable, other)
            });
            let slot = buffer.clone();
            bind.insert(
                variable.clone(),
                match *part {
                    None => Bound::Whole(slot),
                    Some(BoundPart::Bytes(bytes)) => Bound::Range { slot, bytes },
                    Some(BoundPart::View { mip_levels, layers }) => Bound::View { slot, mip_levels, layers },
                },
            );
        }
        let sizes = |sides: &[usize]| sides.iter().copied().map(Size::Fixed).collect();
        let grid = match grid {
            Grid::Workgroups(sides) => protocol::Grid::Workgroups(sizes(sides)),
            Grid::Count(sides) => protocol::Grid::Count(sizes(sides)),
            Grid::Loops(sides) => protocol::Grid::Loops(sizes(sides)),
            Grid::From { buffer, invocations: false } => protocol::Grid::WorkgroupsFrom(buffer.clone()),
            Grid::From { buffer, invocations: true } => protocol::Grid::CountFrom(buffer.clone()),
        };
        let rows =
            |(name, len): &(String, usize)| Ok((name.clone(), self.buffers[self.find(name)?].scalars(*len)));
        Ok(protocol::Stage {
            kernel: Some(kernel.handle(client)?),
            grid: Some(grid),
            entry: options.entry.clone(),
            bind,
            set: Settings::of(&options.settings),
            steps: options.steps.map(Size::Fixed),
            max_steps: options.max_steps,
            in_order: options.in_order,
            out_of_bounds: options.out_of_bounds,
            final_rows: options.rows.as_ref().map(rows).transpose()?,
            ..stage
        })
    }
}

impl<P> Remote<ChainOutput<P>> for Definition<'_> {
    fn request<'s>(
        &'s self,
        client: &Client,
        payload: &mut Payload<'s>,
        _: &ChainOutput<P>,
    ) -> Result<Request> {
        if self.sections.iter().any(|section| section.until.is_some()) {
            return Err(Error::input(
                "`repeat_until` cannot run on a server, because its closure cannot be sent there",
            )
            .with_hint("keep the buffers on the device, and run a chain for each round"));
        }
        let mut slot = |named: &'s NamedBuffer| {
            let (length, from) = match &named.start {
                Start::Zeros => (Some(named.scalars(named.len)), None),
                Start::Host(_) => {
                    (None, Some(Source::Array(payload.add_bytes("", named.element(), named.contents()))))
                }
                Start::Device(resident) => (None, Some(Source::Buffer(client.handle(resident)?))),
            };
            Ok(Slot {
                name: named.name.clone(),
                element: named.element(),
                length,
                from,
                returned: named.new_store.is_some(),
                texture: named.texture,
            })
        };
        let section = |section: &Section| {
            Ok(protocol::Section {
                stages: self.stages_for_server(&section.stages, client)?,
                rounds: section.rounds,
            })
        };
        let sampler = |(name, sampler): &(String, SamplerSource)| match sampler {
            SamplerSource::Described(descriptor) => Ok((name.clone(), *descriptor)),
            SamplerSource::Lent(_) => Err(crate::plan::foreign_buffer()),
        };
        let snapshots = self.snapshots.clone();
        Ok(Request::Chain(protocol::Chain {
            buffers: self.buffers.iter().map(&mut slot).collect::<Result<_>>()?,
            samplers: self.samplers.iter().map(sampler).collect::<Result<_>>()?,
            set: Settings::of(&self.settings),
            sections: self.sections.iter().map(section).collect::<Result<_>>()?,
            snapshots: snapshots
                .map(|(every, buffers)| protocol::Snapshots { every_ms: milliseconds(every), buffers }),
        }))
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<ChainOutput<P>>) -> Result<()> {
        if results.output.stores.is_empty() {
            results.output.allocate(&self.buffers)?;
        }
        let Some(Part { range, is_final, fraction, .. }) = reply.part else {
            let store = |named: &NamedBuffer| named.new_store.map(|_| named.received(&reply)).transpose();
            results.output.stores = self.buffers.iter().map(store).collect::<Result<_>>()?;
            return Ok(());
        };
        let array = reply.arrays.first().ok_or_else(unexpected_reply)?;
        let (buffer, fraction) = (self.find(&array.label.name)?, fraction.unwrap_or_default());
        let named = &self.buffers[buffer];
        let [start, end] = range
            .map(|scalar| ((scalar / named.scalars(1).max(1)).min(named.len) * named.element_bytes) as u64);
        let block = match results.output.stores[buffer].as_mut().filter(|_| is_final) {
            Some(store) => {
                crate::util::place(store.bytes_mut(), start, array.bytes());
                results.output.final_rows(buffer, start.min(end)..end, fraction)
            }
            None => results.output.snapshot(buffer, array.bytes().into(), fraction),
        };
        results.deliver_again(block);
        Ok(())
    }
}
