use std::collections::VecDeque;

/// Buffers kept for reuse, as allocating one can cost more than the work that it is for.
pub(super) struct Idle {
    /// Each with its size, the oldest first.
    buffers: VecDeque<(u64, wgpu::Buffer)>,
    bytes: u64,
    most_bytes: u64,
}

/// Enough for all the small jobs that can be active.
const MAX_BUFFERS: usize = 2048;

impl Idle {
    pub fn new(most_bytes: u64) -> Self {
        Self { buffers: VecDeque::new(), bytes: 0, most_bytes }
    }

    pub fn take(&mut self, size: u64) -> Option<wgpu::Buffer> {
        self.take_if(size, |_| true)
    }

    pub fn take_if(&mut self, size: u64, suits: impl Fn(&wgpu::Buffer) -> bool) -> Option<wgpu::Buffer> {
        let at = self.buffers.iter().rposition(|(own, buffer)| *own == size && suits(buffer))?;
        self.bytes -= size;
        self.buffers.remove(at).map(|(_, buffer)| buffer)
    }

    pub fn has(&self, size: u64) -> bool {
        self.buffers.iter().any(|(own, _)| *own == size)
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.most_bytes);
    }

    /// Says whether it has had to drop any buffer.
    pub fn put(&mut self, buffer: wgpu::Buffer) -> bool {
        let before = self.buffers.len();
        if buffer.size() <= self.most_bytes {
            self.bytes += buffer.size();
            self.buffers.push_back((buffer.size(), buffer));
        }
        self.trim(self.most_bytes);
        self.buffers.len() <= before
    }

    pub fn trim(&mut self, most_bytes: u64) {
        while self.bytes > most_bytes || self.buffers.len() > MAX_BUFFERS {
            self.bytes -= self.buffers.pop_front().map_or(0, |(size, _)| size);
        }
    }
}
