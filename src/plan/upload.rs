//! How bytes get from the host into staging memory.

use std::sync::Arc;

/// Memory on its way to the device.
pub(crate) trait Staging: Send {
    fn write(&mut self, offset: usize, bytes: &[u8]);

    /// Writes pieces one after another.
    fn gather(&mut self, mut offset: usize, pieces: &[&[u8]]) {
        for piece in pieces {
            self.write(offset, piece);
            offset += piece.len();
        }
    }

    /// Writes `len` bytes of `source` from `offset` on to a `place`, with zeros for any that lie past its end.
    fn copy_to(&mut self, place: usize, source: &[u8], offset: usize, len: usize) {
        let rest = source.get(offset..).unwrap_or_default();
        let real = rest.len().min(len);
        self.write(place, &rest[..real]);
        self.write(place + real, &vec![0; len - real]);
    }
}

impl Staging for Vec<u8> {
    fn write(&mut self, offset: usize, bytes: &[u8]) {
        crate::util::place(self, offset as u64, bytes);
    }
}

/// Asks a source for `len` of its bytes, from `offset` on. They go to the start of `staging`.
pub(crate) struct Upload<'u> {
    pub offset: usize,
    pub len: usize,
    pub staging: &'u mut dyn Staging,
    /// What the job's output holds, for an operation that updates the caller's memory in place.
    pub output: &'u [f32],
}

impl Upload<'_> {
    /// Answers for a source that is the texels of a texture.
    pub fn copy_texels(self, texture: &crate::TextureDescriptor, texels: &[u8]) {
        self.staging.write(0, &texture.pad(texels, self.offset as u64..(self.offset + self.len) as u64));
    }

    /// Answers for a source that is `values`, with zeros after them.
    pub fn copy_from<T: bytemuck::Pod>(self, values: &[T]) {
        self.staging.copy_to(0, bytemuck::cast_slice(values), self.offset, self.len);
    }
}

/// Supplies the bytes of an upload, a chunk at a time. After a recovery it is asked for the same bytes again.
pub(crate) type Source<'a> = Arc<dyn Fn(Upload) + Send + Sync + 'a>;
