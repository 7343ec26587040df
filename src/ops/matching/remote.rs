//! A search on the server.

use super::operation::MatchOperation;
use super::values::Kind;
use super::{Descriptors, Match, MatchPart, Matches, Nearest};
use crate::client::{Arrival, Client, Remote, misfit};
use crate::protocol::{self, Element, Parcel, Part, Real, Request};
use crate::{Data, Error, Result};

impl Descriptors<'_> {
    fn handle(&self, client: &Client) -> Result<u64> {
        let element = match self.kind {
            Kind::F32 => Element::F32,
            Kind::F16 => Element::F16,
            Kind::U8 => Element::U8,
        };
        client.copy_of(&self.on_servers, |parcel| {
            let images = self.image_bytes().map(|bytes| parcel.add_bytes("", element, bytes)).collect();
            move |handle| Request::Descriptors { handle, width: self.width(), images }
        })
    }
}

impl<'a, T> Nearest<'a, T> {
    /// The search fails once it has found more matches than it has `room` for.
    pub(crate) fn for_a_client(
        mut self,
        mask: Option<Data<'a, u8>>,
        room: Option<std::sync::Arc<dyn super::Room>>,
    ) -> Result<Self> {
        if mask.is_some() && self.problem.pairs.len() != 1 {
            return Err(Error::input("a mask needs a single pair"));
        }
        (self.problem.mask, self.problem.room) = (mask, room);
        Ok(self)
    }
}

impl<T> Remote for MatchOperation<'_, T> {
    fn request<'s>(&'s self, client: &Client, parcel: &mut Parcel<'s>) -> Result<Request> {
        let problem = &*self.problem;
        let pairs =
            problem.pairs.iter().map(|[queries, train]| Ok([queries.handle(client)?, train.handle(client)?]));
        Ok(Request::Nearest(protocol::Nearest {
            pairs: pairs.collect::<Result<_>>()?,
            metric: Some(problem.metric.to_string()),
            k: problem.k,
            radius: problem.radius.and_then(Real::of),
            ratio: problem.ratio,
            cross_check: problem.cross_check,
            mask: problem.mask.as_ref().map(|mask| parcel.add("", mask.on_host())),
        }))
    }

    fn receive(&mut self, arrival: Arrival) -> Result<bool> {
        let Some(Part { range: [start, end], pair, .. }) = arrival.part else { return Ok(false) };
        let pair = pair.filter(|&pair| pair < self.problem.pairs.len()).ok_or_else(misfit)?;
        // The queries of an empty train set were final from the start.
        if self.problem.pairs[pair][1].is_empty() {
            return Ok(true);
        }
        let found =
            arrival.array("indices")?.values::<[u32; 3]>()?.iter().zip(arrival.array("distances")?.values()?);
        let matches =
            found.map(|(&[query, image, train], &distance)| Match { query, image, train, distance });
        self.parts.push(MatchPart { pair, queries: start..end, matches: Matches(matches.collect()) });
        Ok(true)
    }
}
