//! What a caller's own CPU twin of a chain works on.

use std::fmt;

use bytemuck::Pod;

use super::buffers::{NamedBuffer, Store};
use crate::util::list;
use crate::{Error, Result};

pub(super) type TwinFn<'a> = Box<dyn FnMut(&mut Twin) -> Result<()> + Send + 'a>;

/// The buffers that the CPU version of a chain reads and writes. See [`Chain::twin`](crate::Chain::twin).
pub struct Twin<'t> {
    buffers: &'t [NamedBuffer<'t>],
    /// Those that are returned, until they are asked for.
    outputs: Vec<Option<&'t mut [u8]>>,
}

impl<'t> Twin<'t> {
    /// The stores hold zeros.
    pub(super) fn new(buffers: &'t [NamedBuffer<'t>], stores: &'t mut [Option<Box<dyn Store>>]) -> Self {
        let start = |(named, store): (&NamedBuffer, &'t mut Option<Box<dyn Store>>)| {
            let bytes = store.as_mut()?.bytes_mut();
            crate::util::place(bytes, 0, named.contents());
            Some(bytes)
        };
        Self { buffers, outputs: buffers.iter().zip(stores).map(start).collect() }
    }

    /// The initial contents of an `input` or an `in_out` buffer.
    pub fn input<T: Pod>(&self, name: &str) -> Result<&'t [T]> {
        let bytes = self.buffers[self.find::<T>(name)?].contents();
        Ok(if bytes.is_empty() { &[] } else { bytemuck::cast_slice(bytes) })
    }

    /// Borrows an `output` or an `in_out` buffer for writing. Each can be borrowed only once.
    pub fn output<T: Pod>(&mut self, name: &str) -> Result<&'t mut [T]> {
        let at = self.find::<T>(name)?;
        let bytes = self.outputs[at].take().ok_or_else(|| {
            Error::input(format!("`{name}` is not an output, or `Twin::output` has already returned it"))
        })?;
        Ok(bytemuck::cast_slice_mut(bytes))
    }

    fn find<T>(&self, name: &str) -> Result<usize> {
        let Some(at) = self.buffers.iter().position(|buffer| buffer.name == name) else {
            let names = list(self.buffers.iter().map(|buffer| &buffer.name));
            return Err(Error::input(format!("the chain has no buffer `{name}`; it has {names}")));
        };
        self.buffers[at].check_type::<T>().map(|()| at)
    }
}

impl fmt::Debug for Twin<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.buffers.iter().map(|buffer| &buffer.name)).finish()
    }
}
