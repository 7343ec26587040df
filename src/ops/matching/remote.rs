//! A search on the server.

use std::sync::Arc;

use super::output::Found;
use super::problem::Problem;
use super::values::Kind;
use super::{Descriptors, Match, Matches};
use crate::Result;
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::job::{Remote, Results};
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
            let images = self.image_bytes().map(|bytes| payload.add_bytes("", element, bytes)).collect();
            Ok(move |handle| Request::Descriptors { handle, width: self.width(), images })
        })
    }
}

impl<T> Remote<Found<T>> for Arc<Problem<'_>> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, _: &Found<T>) -> Result<Request> {
        let problem = &**self;
        let pairs =
            problem.pairs.iter().map(|[queries, train]| Ok([queries.handle(client)?, train.handle(client)?]));
        Ok(Request::Nearest(protocol::Nearest {
            pairs: pairs.collect::<Result<_>>()?,
            metric: Some(problem.metric.to_string()),
            k: problem.k,
            radius: problem.radius.and_then(Real::of),
            ratio: problem.ratio,
            cross_check: problem.cross_check,
            mask: problem.mask.as_ref().map(|mask| payload.add("", mask.on_host())),
        }))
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
