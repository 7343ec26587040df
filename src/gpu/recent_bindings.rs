//! The bind groups of recent jobs. Jobs of one shape get the same spare buffers, and making a bind group costs more than
//! a short dispatch.

use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::object::Object;
use super::pipelines::Bound;
use crate::Result;
use crate::scheduler::Span;

const CAPACITY: usize = 512;

/// A kernel's id, and the buffer, offset and size of each of its bindings.
type Key = (u64, Vec<(wgpu::Buffer, u64, u64)>);

/// A bind group keeps its buffers alive. So this must be cleared before a buffer is made, and when the device is idle.
#[derive(Default)]
pub(super) struct RecentBindings(FxHashMap<Key, Arc<Bound>>);

impl RecentBindings {
    pub fn get_or_make(
        &mut self,
        program: u64,
        spans: &[Span<Object>],
        make: impl FnOnce() -> Result<Arc<Bound>>,
    ) -> Result<Arc<Bound>> {
        let binding = |span: &Span<Object>| match &span.buffer {
            Object::Buffer(buffer) => Some((buffer.clone(), span.offset, span.bytes)),
            _ => None,
        };
        let Some(bindings) = spans.iter().map(binding).collect() else { return make() };
        let key = (program, bindings);
        if let Some(bound) = self.0.get(&key) {
            return Ok(Arc::clone(bound));
        }
        if self.0.len() >= CAPACITY {
            self.clear();
        }
        make().inspect(|bound| drop(self.0.insert(key, Arc::clone(bound))))
    }

    pub fn clear(&mut self) {
        self.0.clear();
    }
}
