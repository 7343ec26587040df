//! A sparse product on the server.

use super::operation::SpmvOperation;
use super::problem::Problem;
use crate::Result;
use crate::client::{Arrival, Client, Remote, misfit};
use crate::protocol::{self, Parcel, Part, Real, Request, Source};

impl Problem<'_> {
    /// `destination` holds y, if the result is written over that on the host.
    pub(in crate::ops) fn request<'s>(
        &'s self,
        client: &Client,
        parcel: &mut Parcel<'s>,
        destination: &'s [f32],
    ) -> Result<protocol::Spmv> {
        let csr = self.matrix.csr();
        let matrix = client.copy_of(self.matrix.on_servers(), |own| {
            let (pointers, columns, values) =
                (own.add("", &csr.pointers), own.add("", &csr.columns), own.add("", &csr.values));
            move |handle| Request::SparseMatrix { handle, shape: csr.shape, pointers, columns, values }
        })?;
        let y = match &self.y {
            Some(y) => Some(client.source(y, parcel)?),
            None => {
                (self.beta != 0.0 && self.out.is_none()).then(|| Source::Array(parcel.add("", destination)))
            }
        };
        Ok(protocol::Spmv {
            matrix,
            x: client.source(&self.x, parcel)?,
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

impl<D: AsRef<[f32]> + AsMut<[f32]>, T> Remote for SpmvOperation<'_, D, T> {
    fn request<'s>(&'s self, client: &Client, parcel: &mut Parcel<'s>) -> Result<Request> {
        Ok(Request::Spmv(Box::new(self.problem.request(client, parcel, self.destination.as_ref())?)))
    }

    fn receive(&mut self, arrival: Arrival) -> Result<bool> {
        let Some(Part { range: [start, _], .. }) = arrival.part else { return Ok(false) };
        let values = arrival.array("values")?.values::<f32>()?;
        if start > self.finished || start + values.len() > self.destination.as_ref().len() {
            return Err(misfit());
        }
        self.finish_rows(start, values).map(|()| true)
    }
}
