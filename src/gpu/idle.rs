/// Buffers kept for reuse, as allocating one can cost more than the work that it is for.
pub(super) struct Idle {
    /// The oldest first.
    buffers: Vec<wgpu::Buffer>,
    bytes: u64,
    most_bytes: u64,
}

const MAX_BUFFERS: usize = 64;

impl Idle {
    pub fn new(most_bytes: u64) -> Self {
        Self { buffers: Vec::new(), bytes: 0, most_bytes }
    }

    pub fn take(&mut self, size: u64) -> Option<wgpu::Buffer> {
        let at = self.buffers.iter().rposition(|buffer| buffer.size() == size)?;
        self.bytes -= size;
        Some(self.buffers.remove(at))
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.most_bytes);
    }

    pub fn put(&mut self, buffer: wgpu::Buffer) {
        if buffer.size() <= self.most_bytes {
            self.bytes += buffer.size();
            self.buffers.push(buffer);
        }
        while self.bytes > self.most_bytes || self.buffers.len() > MAX_BUFFERS {
            self.bytes -= self.buffers.remove(0).size();
        }
    }
}
