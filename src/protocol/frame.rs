//! A message on the wire: the length of its header as a `u32`, the header as a JSON object, and its arrays.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};

use super::{Array, Label, Payload};
use crate::{Error, Result};

pub(crate) const MAX_HEADER_BYTES: usize = 1 << 20;

/// A header whose arrays have yet to be read.
#[derive(Debug)]
pub(crate) struct Header {
    pub id: u64,
    pub labels: Vec<Label>,
    pub text_bytes: u64,
    fields: Map<String, Value>,
}

fn malformed(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, cause.to_string())
}

impl Header {
    /// After an error, nobody can tell where the next message starts. Its kind is `InvalidData` if the other
    /// side is to blame.
    pub fn read(from: &mut impl Read, most_bytes: usize) -> io::Result<Self> {
        let (mut length, mut text) = ([0; 4], Vec::new());
        from.read_exact(&mut length)?;
        let length = u32::from_le_bytes(length) as usize;
        if length > most_bytes {
            return Err(malformed(format_args!(
                "a header of {length} bytes is over the limit of {most_bytes}"
            )));
        }
        text.reserve_exact(length.min(4 << 10));
        if from.take(length as u64).read_to_end(&mut text)? < length {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let fields = serde_json::from_slice(&text)
            .map_err(|cause| malformed(format_args!("a header is not a JSON object: {cause}")))?;
        let mut header = Self { id: 0, labels: Vec::new(), text_bytes: length as u64, fields };
        (header.id, header.labels) =
            (header.take("id").map_err(malformed)?, header.take("arrays").map_err(malformed)?);
        Ok(header)
    }

    /// Takes out a field that may be missing.
    pub fn take<T: DeserializeOwned + Default>(&mut self, name: &str) -> Result<T> {
        let value = self.fields.remove(name).filter(|value| !value.is_null());
        let value = value.map(serde_json::from_value).transpose();
        value
            .map(Option::unwrap_or_default)
            .map_err(|cause| Error::input(format!("`{name}` is wrong: {cause}")))
    }

    /// Takes out all the fields that are left.
    pub fn body<T: DeserializeOwned>(&mut self) -> Result<T> {
        serde_json::from_value(std::mem::take(&mut self.fields).into())
            .map_err(|cause| Error::input(format!("the message is wrong: {cause}")))
    }

    pub fn array_bytes(&self) -> u64 {
        self.labels.iter().map(Label::bytes).fold(0, u64::saturating_add)
    }

    pub fn read_arrays(&mut self, from: &mut impl Read) -> io::Result<Vec<Array>> {
        self.labels.drain(..).map(|label| Array::read(label, from)).collect()
    }

    pub fn skip_arrays(&self, from: &mut impl Read) -> io::Result<()> {
        io::copy(&mut from.take(self.array_bytes()), &mut io::sink()).map(drop)
    }
}

/// It writes nothing, and fails with `InvalidData`, if the header would be over `most_bytes`.
pub(crate) fn write_message(
    to: &mut impl Write,
    (id, body, payload): (u64, &impl Serialize, &Payload),
    most_bytes: usize,
) -> io::Result<()> {
    #[derive(Serialize)]
    struct Whole<'a, B> {
        id: u64,
        #[serde(flatten)]
        body: &'a B,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        arrays: &'a [Label],
    }
    let text = serde_json::to_vec(&Whole { id, body, arrays: &payload.labels })?;
    if text.len() > most_bytes {
        let length = text.len();
        return Err(malformed(format_args!("a header of {length} bytes is over the limit of {most_bytes}")));
    }
    to.write_all(&(text.len() as u32).to_le_bytes()).and_then(|()| to.write_all(&text))?;
    payload.contents.iter().try_for_each(|bytes| to.write_all((**bytes).as_ref()))
}
