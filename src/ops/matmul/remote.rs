//! A multiply on the server.

use super::problem::Problem;
use crate::client::{Client, ServerReply, unexpected_reply};
use crate::data::{Layout, Values};
use crate::job::{Output, Remote, Results};
use crate::plan::Block;
use crate::protocol::{self, Part, Payload, Real, Request, Source};
use crate::{MatrixView, Result};

impl Problem<'_> {
    /// `destination` holds a C that has no values of its own.
    pub(in crate::ops) fn to_protocol<'s>(
        &'s self,
        client: &Client,
        payload: &mut Payload<'s>,
        destination: &'s [f32],
    ) -> Result<protocol::Matmul> {
        let mut matrix = |view: &'s MatrixView, is_turned: bool| {
            let layout = if is_turned { view.layout.transposed() } else { view.layout };
            let own = Some(view.data.floats()).filter(|values| !values.is_empty()).unwrap_or(destination);
            let (values, layout) = match view.data.on_device() {
                Some(buffer) => (Source::Buffer(client.handle(buffer)?), layout),
                None if view.data.is_f16() => pack(view.data.halves(), layout, payload),
                None if matches!(view.data, Values::Strided(_)) => {
                    copy(layout, payload, |to, lines, line| {
                        view.data.append_to(to, lines.at(line, 0), lines.column_stride, lines.columns)
                    })
                }
                None => pack(own, layout, payload),
            };
            let Layout { rows, columns, offset, row_stride, column_stride } = layout;
            let element = view.data.is_f16().then_some(protocol::Element::F16);
            Ok(protocol::Matrix {
                values,
                element,
                rows,
                columns,
                offset,
                strides: Some([row_stride, column_stride]),
            })
        };
        let [a, b] = self.in_callers_order(self.operands.each_ref());
        Ok(protocol::Matmul {
            a: matrix(a, false)?,
            b: matrix(b, true)?,
            c: self.c.as_ref().map(|c| matrix(c, self.flipped)).transpose()?,
            precision: Some(self.precision.to_string()),
            alpha: Real::of(self.alpha),
            beta: Real::of(self.beta),
            to: self.out.as_ref().map(|out| matrix(out, self.flipped)).transpose()?,
        })
    }
}

/// Sends all that a matrix spans, unless that is mostly gaps.
fn pack<'s, T: bytemuck::Pod + Send + Sync>(
    values: &'s [T],
    layout: Layout,
    payload: &mut Payload<'s>,
) -> (Source, Layout) {
    if layout.span() <= layout.rows.saturating_mul(layout.columns).saturating_mul(2) {
        let spanned = values.get(layout.offset..layout.offset + layout.span()).unwrap_or_default();
        return (Source::Array(payload.add("", spanned)), Layout { offset: 0, ..layout });
    }
    copy(layout, payload, |to, lines, line| {
        to.extend((0..lines.columns).map(|at| values[lines.at(line, at)]))
    })
}

/// Sends a copy that `append` makes a line at a time. It runs the same way, which keeps the bits.
fn copy<T: bytemuck::Pod + Send>(
    layout: Layout,
    payload: &mut Payload,
    append: impl Fn(&mut Vec<T>, Layout, usize),
) -> (Source, Layout) {
    let turn = |lines: Layout| if layout.is_by_rows() { lines } else { lines.transposed() };
    let (lines, mut copy) = (turn(layout), Vec::new());
    (0..lines.rows).for_each(|line| append(&mut copy, lines, line));
    (Source::Array(payload.add("", copy)), turn(Layout::row_major(lines.rows, lines.columns)))
}

impl<O: Output> Remote<O> for Problem<'_> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, output: &'s O) -> Result<Request> {
        Ok(Request::Matmul(Box::new(self.to_protocol(client, payload, output.contents())?)))
    }

    fn receive_reply(&mut self, reply: ServerReply, results: &mut Results<O>) -> Result<()> {
        let Some(Part { range, columns, .. }) = reply.part else { return Ok(()) };
        let block =
            Block::rectangle([range, columns.ok_or_else(unexpected_reply)?].map(|[start, end]| start..end));
        results
            .write_checked(&block, reply.array("values")?.bytes())?
            .then_some(())
            .ok_or_else(unexpected_reply)
    }
}
