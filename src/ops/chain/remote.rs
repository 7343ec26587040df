//! A chain on the server. A buffer travels as the scalars that it is made of, or else as bytes.

use super::buffers::{NamedBuffer, Start, Store};
use super::definition::{Definition, Section};
use super::grid::Grid;
use super::outputs::ChainOutput;
use super::stage::{BuiltIn, StageWork};
use super::{Kernel, Stage};
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::job::{Remote, Results};
use crate::protocol::{self, Element, Part, Payload, Request, Settings, Size, Slot, Source, milliseconds};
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
            let wgsl = payload.add("", self.text().as_bytes());
            move |handle| Request::Kernel { handle, name: self.source().name.clone(), wgsl }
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
                    BuiltIn::Spmv(own) => {
                        stage.spmv = Some(Box::new(own.to_protocol(client, &mut unused, &[])?))
                    }
                }
                return Ok(stage);
            }
        };
        // The server sees only scalars, and so cannot tell whether whole elements line up.
        for variable in &kernel.source().variables {
            let alias = options.aliases.iter().rfind(|(own, _)| *own == variable.name);
            let buffer =
                self.find(alias.map_or(&variable.name, |(_, buffer)| buffer)).map(|at| &self.buffers[at]);
            if let Some(buffer) = buffer.ok().filter(|buffer| buffer.scalars(1) > 1 && buffer.len > 0) {
                buffer
                    .check(variable, &client.devices[0])
                    .map_err(|error| error.about(&kernel.source().name))?;
            }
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
            bind: options.aliases.iter().cloned().collect(),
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
            return Err(Error::input("a test for stopping cannot be sent to a server")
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
            })
        };
        let section = |section: &Section| {
            Ok(protocol::Section {
                stages: self.stages_for_server(&section.stages, client)?,
                rounds: section.rounds,
            })
        };
        let snapshots = self.snapshots.clone();
        Ok(Request::Chain(protocol::Chain {
            buffers: self.buffers.iter().map(&mut slot).collect::<Result<_>>()?,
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
