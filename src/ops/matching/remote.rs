//! A search on the server.

use std::sync::Arc;

use super::output::Found;
use super::problem::Problem;
use super::values::Kind;
use super::{Descriptors, Match, Matches};
use crate::Result;
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::job::{NoOutput, Remote, Results};
use crate::plan::Block;
use crate::protocol::{self, Element, Part, Payload, Real, Request};

impl Descriptors<'_> {
    fn handle(&self, client: &Client) -> Result<u64> {
        let element = match self.kind {
            Kind::F32 => Element::F32,
            Kind::F16 => Element::F16,
            Kind::U8 => Element::U8,
        };
        client.copy_of(&self.on_servers, |payload| {
            let images = self
                .image_bytes()
                .filter(|_| self.buffer().is_none())
                .map(|bytes| payload.add_bytes("", element, bytes))
                .collect();
            let buffer = self.buffer().map(|buffer| client.handle(buffer)).transpose()?;
            Ok(move |handle| Request::Descriptors {
                handle,
                width: self.width(),
                images,
                buffer,
                element: buffer.and(Some(element)),
            })
        })
    }
}

impl Problem<'_> {
    pub(in crate::ops) fn to_protocol<'s>(
        &'s self,
        client: &Client,
        payload: &mut Payload<'s>,
    ) -> Result<protocol::Nearest> {
        let pairs =
            self.pairs.iter().map(|[queries, train]| Ok([queries.handle(client)?, train.handle(client)?]));
        let to = |[indices, distances]: &[crate::Buffer<u32>; 2]| {
            Ok([client.handle(&indices.resident)?, client.handle(&distances.resident)?])
        };
        Ok(protocol::Nearest {
            pairs: pairs.collect::<Result<_>>()?,
            metric: Some(self.metric.to_string()),
            k: self.k,
            radius: self.radius.and_then(Real::of),
            ratio: self.ratio,
            cross_check: self.cross_check,
            mask: self.mask.as_ref().map(|mask| payload.add("", mask.on_host())),
            to: self.out.as_ref().map(to).transpose()?,
        })
    }
}

impl<P> Remote<NoOutput<P>> for Arc<Problem<'_>> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, _: &NoOutput<P>) -> Result<Request> {
        self.to_protocol(client, payload).map(Request::Nearest)
    }
}

impl<T> Remote<Found<T>> for Arc<Problem<'_>> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, _: &Found<T>) -> Result<Request> {
        self.to_protocol(client, payload).map(Request::Nearest)
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<Found<T>>) -> Result<()> {
        let Some(Part { range: [start, end], pair, .. }) = reply.part else { return Ok(()) };
        let found =
            reply.array("indices")?.values::<[u32; 3]>()?.iter().zip(reply.array("distances")?.values()?);
        let matches =
            found.map(|(&[query, image, train], &distance)| Match { query, image, train, distance });
        let block = Block::rows(pair.ok_or_else(unexpected_reply)?, start..end);
        let is_written = results.write_checked(&block, &Matches(matches.collect()).to_bytes())?;
        is_written.then_some(()).ok_or_else(unexpected_reply)
    }
}
