//! A multiply on the server.

use super::destination::Destination;
use super::operation::MatmulOperation;
use super::problem::Problem;
use crate::client::{Arrival, Client, Remote, misfit};
use crate::data::Layout;
use crate::protocol::{self, Parcel, Part, Real, Request, Source};
use crate::{MatrixView, Result};

impl Problem<'_> {
    /// `destination` holds a C that has no values of its own.
    pub(in crate::ops) fn request<'s>(
        &'s self,
        client: &Client,
        parcel: &mut Parcel<'s>,
        destination: &'s [f32],
    ) -> Result<protocol::Matmul> {
        let mut matrix = |view: &'s MatrixView, is_turned: bool| {
            let layout = if is_turned { view.layout.transposed() } else { view.layout };
            let own = Some(view.data.floats()).filter(|values| !values.is_empty()).unwrap_or(destination);
            let (values, layout) = match view.data.on_device() {
                Some(buffer) => (Source::Buffer(client.handle(buffer)?), layout),
                None if view.data.is_f16() => pack(view.data.halves(), layout, parcel),
                None => pack(own, layout, parcel),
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
        let [a, b] = self.as_asked(self.operands.each_ref());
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

/// Sends all that a matrix spans, unless that is mostly gaps. A copy runs the same way, which keeps the bits.
fn pack<'s, T: bytemuck::Pod + Send + Sync>(
    values: &'s [T],
    layout: Layout,
    parcel: &mut Parcel<'s>,
) -> (Source, Layout) {
    if layout.span() <= layout.rows.saturating_mul(layout.columns).saturating_mul(2) {
        let spanned = values.get(layout.offset..layout.offset + layout.span()).unwrap_or_default();
        return (Source::Array(parcel.add("", spanned)), Layout { offset: 0, ..layout });
    }
    let turn = |lines: Layout| if layout.is_by_rows() { lines } else { lines.transposed() };
    let lines = turn(layout);
    let copy = (0..lines.rows).flat_map(|line| (0..lines.columns).map(move |at| values[lines.at(line, at)]));
    (
        Source::Array(parcel.add("", copy.collect::<Vec<_>>())),
        turn(Layout::row_major(lines.rows, lines.columns)),
    )
}

impl<D: Destination> Remote for MatmulOperation<'_, D> {
    fn request<'s>(&'s self, client: &Client, parcel: &mut Parcel<'s>) -> Result<Request> {
        Ok(Request::Matmul(Box::new(self.problem.request(client, parcel, self.destination.values())?)))
    }

    fn receive(&mut self, arrival: Arrival) -> Result<bool> {
        let Some(Part { range, columns, .. }) = arrival.part else { return Ok(false) };
        let (values, [m, n]) = (arrival.array("values")?.values::<f32>()?, self.problem.result_shape());
        let rect = [range, columns.ok_or_else(misfit)?].map(|[start, end]| start..end);
        if rect[0].end > m
            || rect[1].end > n
            || values.is_empty()
            || values.len() != super::destination::area(&rect)
        {
            return Err(misfit());
        }
        let window = self.destination.window(&rect);
        for (row, values) in values.chunks(rect[1].len()).enumerate() {
            values
                .iter()
                .enumerate()
                .for_each(|(column, &value)| window.values[window.layout.at(row, column)] = value);
        }
        self.commit(rect).map(|()| true)
    }
}
