//! An instance's state on the host. As bytes it is a checkpoint's record, whose fields are the type's id, the
//! frames so far, and then each array's name and contents.

use std::fmt;
use std::sync::Arc;

use bytemuck::Pod;

use super::definition::{Filter, Procedure, Role, Values};
use crate::checkpoint::{Fields, Writer};
use crate::ops::dsp::added_array;
use crate::util::list;
use crate::{Error, Result};

/// What stands in a record in place of a job's fingerprint.
const MARK: u128 = u128::from_le_bytes(*b"procedure state\0");

/// A copy of an instance's state, from [`Instance::save`](crate::Instance::save), for
/// [`Instance::restore`](crate::Instance::restore).
#[derive(Clone, PartialEq, Eq)]
pub struct SavedState {
    id: String,
    pub(super) frames: u64,
    arrays: Vec<(String, Vec<u8>)>,
}

impl SavedState {
    pub(super) fn new(procedure: &Procedure, frames: u64, state: &[Values]) -> Self {
        let arrays = procedure
            .ports(Role::State)
            .zip(state)
            .map(|(port, values)| (port.model.name.clone(), values.bytes().to_vec()));
        Self { id: procedure.id.clone(), frames, arrays: arrays.collect() }
    }

    /// The total number of frames that had been processed when the state was saved.
    pub fn frames(&self) -> u64 {
        self.frames
    }

    /// One of its arrays, read as `T`.
    pub fn get<T: Pod>(&self, name: &str) -> Result<Vec<T>> {
        Ok(bytemuck::pod_collect_to_vec(&self.arrays[self.find(name)?].1))
    }

    /// Replaces one of its arrays. The new values must have the same size in bytes.
    pub fn set<T: Pod>(&mut self, name: &str, values: &[T]) -> Result<()> {
        let at = self.find(name)?;
        let (bytes, given) = (&mut self.arrays[at].1, size_of_val(values));
        if bytes.len() != given {
            return Err(Error::input(format!("`{name}` has {} bytes, but {given} were given", bytes.len())));
        }
        bytes.copy_from_slice(bytemuck::cast_slice(values));
        Ok(())
    }

    /// Serializes the state, in a format that every later release can read.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        let written = Writer::begin(&mut bytes, MARK).and_then(|mut record| {
            record.bytes(self.id.as_bytes()).and_then(|()| record.numbers([self.frames]))?;
            self.arrays.iter().try_for_each(|(name, bytes)| {
                record.bytes(name.as_bytes()).and_then(|()| record.bytes(bytes))
            })?;
            record.end()
        });
        written.map_or(Vec::new(), |()| bytes)
    }

    /// Deserializes what [`to_bytes`](Self::to_bytes) returned.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        let read = |mut fields: Fields| {
            let text = |bytes: &[u8]| String::from_utf8(bytes.into()).ok();
            let (id, [frames], mut arrays) = (text(fields.bytes()?)?, fields.numbers()?, Vec::new());
            while !fields.is_empty() {
                arrays.push((text(fields.bytes()?)?, fields.bytes()?.into()));
            }
            Some(Self { id, frames, arrays })
        };
        let state = Fields::open(bytes, MARK).and_then(|fields| read(fields).ok_or("is damaged".into()));
        state.map_err(|cause| Error::input(format!("the saved state {cause}")))
    }

    fn find(&self, name: &str) -> Result<usize> {
        self.arrays.iter().position(|(own, _)| own == name).ok_or_else(|| {
            Error::input(format!(
                "the state has no array `{name}`; it has {}",
                list(self.arrays.iter().map(|(name, _)| name))
            ))
        })
    }

    /// Its arrays, as the types that a procedure has for them.
    pub(super) fn arrays_for(&self, procedure: &Procedure) -> Result<Vec<Values>> {
        if self.id != procedure.id {
            return Err(Error::input(format!(
                "the state was saved from `{}`, and this is `{}`",
                self.id, procedure.id
            )));
        }
        let array = |port: &super::definition::Port| {
            let (name, needed) = (&port.model.name, port.model.bytes());
            let is_biquads = matches!(procedure.filter.as_deref(), Some(Filter::Biquads { .. }));
            let bytes = match self.find(name) {
                Ok(at) => &self.arrays[at].1,
                Err(missing) => {
                    &added_array(name, |other| self.get(other).ok()).filter(|_| is_biquads).ok_or(missing)?
                }
            };
            if bytes.len() as u64 != needed {
                return Err(Error::input(format!(
                    "the saved `{name}` has {} bytes, and this instance's has {needed}",
                    bytes.len()
                )));
            }
            let mut store = port.model.store()?;
            store.bytes_mut().copy_from_slice(bytes);
            Ok(Arc::from(store))
        };
        procedure.ports(Role::State).map(array).collect()
    }
}

impl fmt::Debug for SavedState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SavedState of `{}` after {} frames", self.id, self.frames)
    }
}
