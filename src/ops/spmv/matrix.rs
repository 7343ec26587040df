use std::collections::HashMap;
use std::fmt::{self, Display};
use std::sync::{Arc, Mutex, OnceLock};

use super::csr::Csr;
use super::kernels::{Profile, Variant};
use super::tiling::Tiling;
use crate::Result;
use crate::util::lock;

struct Inner {
    csr: Arc<Csr>,
    profile: Profile,
    transpose: OnceLock<SparseMatrix>,
    /// By the kernel and the most bytes in a shard.
    tilings: Mutex<HashMap<(Variant, usize), Arc<Tiling>>>,
    #[cfg_attr(not(feature = "server"), expect(dead_code))]
    on_servers: crate::plan::Cached,
}

/// A sparse matrix of `f32`, with up to about 4 billion rows, columns and entries.
///
/// It is checked once, on creation. Columns may come in any order, and duplicate entries are summed. An
/// engine uploads the matrix when it first needs it, and caches the upload while the matrix is alive and it
/// has room. Clones share the entries and the uploads.
///
/// ```
/// use gpuslice::SparseMatrix;
///
/// let from_rows = SparseMatrix::from_csr([2, 3], &[0, 2, 2], &[2, 0], &[5.0, 1.0])?;
/// let summed = SparseMatrix::from_triplets([2, 3], &[(0, 2, 4.0), (0, 0, 1.0), (0, 2, 1.0)])?;
/// assert!(from_rows.triplets().eq(summed.triplets()));
/// # Ok::<(), gpuslice::Error>(())
/// ```
#[derive(Clone)]
pub struct SparseMatrix(Arc<Inner>);

impl SparseMatrix {
    /// Copies a matrix in compressed sparse row (CSR) form, with indices of any integer type. Row `i` has the
    /// entries `pointers[i]..pointers[i + 1]`. `shape` is `[rows, columns]`.
    pub fn from_csr<P, I>(shape: [usize; 2], pointers: &[P], columns: &[I], values: &[f32]) -> Result<Self>
    where
        P: Copy + Display + TryInto<usize>,
        I: Copy + Display + TryInto<usize>,
    {
        Csr::new(shape, pointers, columns, values).map(Self::of)
    }

    /// Takes entries as a row, a column and a value, in any order.
    pub fn from_triplets<I: Copy + Sync + Display + TryInto<usize>>(
        shape: [usize; 2],
        triplets: &[(I, I, f32)],
    ) -> Result<Self> {
        Self::collect(shape, triplets.iter().copied())
    }

    /// The same from an iterator, whose clones must give the same.
    pub(crate) fn collect<I: Copy + Display + TryInto<usize>>(
        shape: [usize; 2],
        triplets: impl Iterator<Item = (I, I, f32)> + Clone + Sync,
    ) -> Result<Self> {
        Csr::from_triplets(shape, triplets).map(Self::of)
    }

    fn of(csr: Csr) -> Self {
        let (transpose, tilings, on_servers) = Default::default();
        Self(Arc::new(Inner {
            profile: Profile::of(&csr),
            csr: Arc::new(csr),
            transpose,
            tilings,
            on_servers,
        }))
    }

    /// The number of rows.
    pub fn rows(&self) -> usize {
        self.0.csr.shape[0]
    }

    /// The number of columns.
    pub fn columns(&self) -> usize {
        self.0.csr.shape[1]
    }

    /// The number of stored entries, after duplicates were summed. Explicit zeros are counted.
    pub fn entries(&self) -> usize {
        self.0.csr.values.len()
    }

    /// Each entry's row, column and value, in order.
    pub fn triplets(&self) -> impl Iterator<Item = (usize, usize, f32)> {
        self.0.csr.triplets()
    }

    /// Made at its first use, and then kept.
    pub(crate) fn transposed(&self) -> Result<Self> {
        if let Some(known) = self.0.transpose.get() {
            return Ok(known.clone());
        }
        let made = Self::of(self.0.csr.transposed()?);
        Ok(self.0.transpose.get_or_init(|| made).clone())
    }

    pub(super) fn is_on_a_device(&self) -> bool {
        lock(&self.0.tilings)
            .values()
            .flat_map(|tiling| tiling.shards.first())
            .any(|shard| shard.copy.is_on_a_device())
    }

    #[cfg(feature = "server")]
    pub(super) fn on_servers(&self) -> &crate::plan::Cached {
        &self.0.on_servers
    }

    pub(super) fn csr(&self) -> &Csr {
        &self.0.csr
    }

    pub(super) fn profile(&self) -> Profile {
        self.0.profile
    }

    pub(super) fn tiling(&self, variant: Variant, shard_bytes: usize) -> Arc<Tiling> {
        let new = || Arc::new(Tiling::new(Arc::clone(&self.0.csr), variant, shard_bytes));
        Arc::clone(lock(&self.0.tilings).entry((variant, shard_bytes)).or_insert_with(new))
    }
}

impl fmt::Debug for SparseMatrix {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "SparseMatrix {} x {}, entries: {}", self.rows(), self.columns(), self.entries())
    }
}

/// Copies a matrix in compressed rows or compressed columns.
#[cfg(feature = "sprs")]
impl<I, P, Pointers, Indices, Values> TryFrom<&sprs::CsMatBase<f32, I, Pointers, Indices, Values, P>>
    for SparseMatrix
where
    I: sprs::SpIndex + Display + TryInto<usize>,
    P: sprs::SpIndex + Display + TryInto<usize>,
    Pointers: std::ops::Deref<Target = [P]>,
    Indices: std::ops::Deref<Target = [I]>,
    Values: std::ops::Deref<Target = [f32]>,
{
    type Error = crate::Error;

    fn try_from(matrix: &sprs::CsMatBase<f32, I, Pointers, Indices, Values, P>) -> Result<Self> {
        let shape = [matrix.outer_dims(), matrix.inner_dims()];
        let csr = Csr::new(shape, &matrix.proper_indptr(), matrix.indices(), matrix.data())?;
        Ok(Self::of(if matrix.is_csr() { csr } else { csr.transposed()? }))
    }
}
