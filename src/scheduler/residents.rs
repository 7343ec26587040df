//! The buffers that stay on the device between jobs.

use std::collections::HashMap;

use super::Device;
use crate::plan::Resident;
use crate::{Error, ErrorKind, Result};

pub(super) struct Residents<D: Device> {
    /// Each buffer's memory, or why its contents are gone.
    buffers: HashMap<u64, Result<D::Buffer, &'static str>>,
}

impl<D: Device> Residents<D> {
    pub fn new() -> Self {
        Self { buffers: HashMap::new() }
    }

    /// The buffer's memory. Only a job that starts by filling all of it (`overwritten`) may have it
    /// without contents.
    pub fn claim(&mut self, device: &mut D, resident: &Resident, overwritten: bool) -> Result<D::Buffer> {
        let cause = match self.buffers.get(&resident.id) {
            Some(Ok(buffer)) => return Ok(buffer.clone()),
            Some(Err(cause)) => cause,
            None => "it was never filled",
        };
        if !overwritten {
            let message = format!("the contents of a buffer of {} bytes were lost: {cause}", resident.bytes);
            return Err(Error::new(ErrorKind::ContentsLost, message).with_hint("write the buffer again"));
        }
        let buffer = device.buffer(resident.bytes)?;
        self.buffers.insert(resident.id, Ok(buffer.clone()));
        Ok(buffer)
    }

    pub fn spoil(&mut self, resident: u64) {
        if let Some(buffer @ Ok(_)) = self.buffers.get_mut(&resident) {
            *buffer = Err("a job that was changing it ended early");
        }
    }

    pub fn lose_all(&mut self) {
        self.buffers
            .values_mut()
            .filter(|buffer| buffer.is_ok())
            .for_each(|buffer| *buffer = Err("the device was reset"));
    }

    pub fn release(&mut self, resident: u64) {
        self.buffers.remove(&resident);
    }
}
