//! What a client and the server say to each other, and the socket that they say it on. `docs/protocol.md` is the
//! specification.

mod array;
mod device;
mod frame;
mod reply;
mod request;
pub(crate) mod socket;

pub(crate) use array::{Array, Element, Label, Payload, with_element};
pub(crate) use device::Device;
pub(crate) use frame::{Header, MAX_HEADER_BYTES, write_message};
pub(crate) use reply::{Done, Hello, Limits, Part, Reply, Summary, duration, milliseconds};
pub(crate) use request::*;

/// A server speaks every version up to this.
pub(crate) const VERSION: u32 = 1;

#[cfg(test)]
mod tests;

/// The requests in some bytes that the server would go on to serve, if it had no limit on memory.
#[cfg(any(test, fuzzing))]
pub(crate) fn decode(mut bytes: &[u8]) -> Vec<(Envelope, Vec<Array>)> {
    let next = || {
        let mut header = Header::read(&mut bytes, MAX_HEADER_BYTES).ok()?;
        Some((header.envelope(), header.read_arrays(&mut bytes).ok()?))
    };
    std::iter::from_fn(next).filter_map(|(envelope, arrays)| Some((envelope.ok()?, arrays))).collect()
}
