//! Another crate's matrix, read where it is.
//!
//! The memory between its elements may be uninitialised, or borrowed by someone else, so no slice may span it. The rest of gpuslice sees
//! it as lines that follow each other without gaps.

#![allow(unsafe_code)]

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

#[derive(Clone)]
pub(crate) struct StridedValues<'a> {
    first: *const f32,
    /// The lines and the elements in each, and the stride of each of those.
    shape: [usize; 2],
    strides: [isize; 2],
    _owner: Option<Arc<dyn Send + Sync>>,
    borrow: PhantomData<&'a [f32]>,
}

// SAFETY: it only reads elements that are shared for `'a`, as a `&'a [f32]` does.
unsafe impl Send for StridedValues<'_> {}
// SAFETY: as above.
unsafe impl Sync for StridedValues<'_> {}

impl StridedValues<'_> {
    /// # Safety
    ///
    /// For each line and each place within `shape`, the element that the `strides` lead to from `first` must be readable and unchanged
    /// for as long as the result is borrowed, or if there is an `owner`, as that lives.
    #[cfg(any(feature = "ndarray", feature = "nalgebra", feature = "faer"))]
    pub unsafe fn new(
        first: *const f32,
        shape: [usize; 2],
        strides: [isize; 2],
        owner: Option<Arc<dyn Send + Sync>>,
    ) -> Self {
        Self { first, shape, strides, _owner: owner, borrow: PhantomData }
    }

    pub fn len(&self) -> usize {
        self.shape[0] * self.shape[1]
    }

    fn element(&self, at: usize) -> *const f32 {
        assert!(at < self.len());
        let [line, place] = [at / self.shape[1], at % self.shape[1]];
        self.first.wrapping_offset(line as isize * self.strides[0] + place as isize * self.strides[1])
    }

    pub fn get(&self, at: usize) -> f32 {
        // SAFETY: it is one of the elements.
        unsafe { *self.element(at) }
    }

    /// Some values, if they are neighbours in memory.
    pub fn run(&self, values: Range<usize>) -> Option<&[f32]> {
        let is_in_a_line = !values.is_empty() && values.start % self.shape[1] + values.len() <= self.shape[1];
        // SAFETY: they are elements of one line, which has no gaps.
        (is_in_a_line && self.strides[1] == 1)
            .then(|| unsafe { std::slice::from_raw_parts(self.element(values.start), values.len()) })
    }
}

impl std::fmt::Debug for StridedValues<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} values on the host", self.len())
    }
}
