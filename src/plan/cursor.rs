use crate::splitter::Sweep;

/// A place in a plan.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Cursor {
    pub task: usize,
    /// The rounds that the enclosing repeat has finished.
    pub round: u64,
    /// The bytes of a transfer that are behind it.
    pub offset: u64,
    pub sweep: Sweep,
    /// The grid that was read for a stage which has its grid in a buffer.
    pub grid: Option<[u32; 3]>,
    /// The weight of all that is behind it.
    pub done: f64,
}

impl Cursor {
    pub fn go_to(&mut self, task: usize, round: u64) {
        *self = Self { task, round, done: self.done, ..Self::default() };
    }
}
