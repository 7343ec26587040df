//! A primitive on the server.

use super::output::Words;
use super::problem::{Each, Problem};
use crate::Result;
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::job::{Remote, Results};
use crate::plan::Block;
use crate::protocol::{self, Part, Payload, Request};

impl Problem<'_> {
    pub(in crate::ops) fn to_protocol<'s>(
        &'s self,
        client: &Client,
        payload: &mut Payload<'s>,
    ) -> Result<protocol::Primitive> {
        let spec = self.spec;
        let shape = |is_across: bool| match spec.each? {
            Each::Row(shape) => (!is_across).then_some(shape),
            Each::Column(shape) => is_across.then_some(shape),
        };
        Ok(protocol::Primitive {
            function: spec.function.to_string(),
            element: Some(spec.kind.to_string()),
            x: client.source(&self.x, payload)?,
            y: self.y.as_ref().map(|y| client.source(y, payload)).transpose()?,
            each_row: shape(false),
            each_column: shape(true),
            exclusive: spec.is_exclusive,
            descending: spec.is_descending,
            k: (spec.kept != spec.len).then_some(spec.kept),
            to: self.out.iter().map(|out| client.handle(&out.resident)).collect::<Result<_>>()?,
        })
    }
}

impl<R, P> Remote<Words<R, P>> for Problem<'_> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, _: &Words<R, P>) -> Result<Request> {
        Ok(Request::Primitive(Box::new(self.to_protocol(client, payload)?)))
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<Words<R, P>>) -> Result<()> {
        let Some(Part { range: [start, end], .. }) = reply.part else {
            // Only now is a compaction's length known.
            if let Ok(&[length]) = reply.array("length").and_then(|array| array.values::<u64>()) {
                results.output.arrays[0].truncate(length as usize);
                results.truncate(0, length as usize);
            }
            return Ok(());
        };
        for (output, array) in reply.arrays.iter().enumerate() {
            let is_written = results.write_checked(&Block::rows(output, start..end), array.bytes())?;
            is_written.then_some(()).ok_or_else(unexpected_reply)?;
        }
        Ok(())
    }
}
