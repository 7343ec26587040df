//! A sparse product on the server.

use super::problem::Problem;
use crate::Result;
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::job::{Output, Remote, Results};
use crate::protocol::{self, Part, Payload, Real, Request, Source};

impl Problem<'_> {
    /// `destination` holds y, if the result is written over that on the host.
    pub(in crate::ops) fn to_protocol<'s>(
        &'s self,
        client: &Client,
        payload: &mut Payload<'s>,
        destination: &'s [f32],
    ) -> Result<protocol::Spmv> {
        let csr = self.matrix.csr();
        let matrix = client.copy_of(self.matrix.on_servers(), |own| {
            let (pointers, columns, values) =
                (own.add("", &csr.pointers), own.add("", &csr.columns), own.add("", &csr.values));
            Ok(move |handle| Request::SparseMatrix { handle, shape: csr.shape, pointers, columns, values })
        })?;
        let y = match &self.y {
            Some(y) => Some(client.source(y, payload)?),
            None => {
                (self.beta != 0.0 && self.out.is_none()).then(|| Source::Array(payload.add("", destination)))
            }
        };
        Ok(protocol::Spmv {
            matrix,
            x: client.source(&self.x, payload)?,
            y,
            alpha: Real::of(self.alpha),
            beta: Real::of(self.beta),
            transpose: false,
            iterations: self.iterations,
            kernel: self.kernel.map(|kernel| kernel.to_string()),
            to: self.out.as_ref().map(|out| client.handle(&out.resident)).transpose()?,
        })
    }
}

impl<O: Output> Remote<O> for Problem<'_> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, output: &'s O) -> Result<Request> {
        Ok(Request::Spmv(Box::new(self.to_protocol(client, payload, output.contents())?)))
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<O>) -> Result<()> {
        let Some(Part { range: [start, end], .. }) = reply.part else { return Ok(()) };
        let is_written = results.write_checked(&self.block(start..end), reply.array("values")?.bytes())?;
        is_written.then_some(()).ok_or_else(unexpected_reply)
    }
}
