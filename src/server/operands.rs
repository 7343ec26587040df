//! What one request refers to: its own arrays, and its client's handles. All that it takes stays counted.

use std::any::Any;
use std::sync::Arc;

use bytemuck::Pod;

use super::outbox::Held;
use super::quota::{Charge, product};
use super::session::{ClientSession, Resource};
use crate::data::{Layout, Values};
use crate::protocol::{self, Array, Element, Real, Source};
use crate::{
    Buffer, Data, Descriptors, Engine, Error, Matches, Matmul, MatrixView, Nearest, Result, SparseMatrix,
    Spmv, Texture,
};

/// A larger multiply would take a plan too large to make, as strides of zero allow it at no cost in memory.
const MAX_INNER: usize = u32::MAX as usize;
const MAX_PRODUCTS: u64 = 1 << 54;

type Search = Nearest<'static, Vec<Matches>>;

pub(super) struct Operands {
    pub session: Arc<ClientSession>,
    pub arrays: Vec<Array>,
    /// That of the arrays.
    pub charge: Arc<Charge>,
    pub held: Held,
}

impl Operands {
    pub fn new(session: Arc<ClientSession>, arrays: Vec<Array>, charge: Charge) -> Self {
        Self { session, arrays, charge: Arc::new(charge), held: Held::new() }
    }

    pub fn into_held(mut self) -> Held {
        self.held.push(self.charge);
        self.held
    }

    pub fn reserve(&mut self, what: &str, bytes: u64) -> Result<()> {
        self.session.quota.charge(what, bytes).map(|charge| self.held.push(Arc::new(charge)))
    }

    pub fn array(&self, number: usize) -> Result<&Array> {
        let count = self.arrays.len();
        self.arrays
            .get(number)
            .ok_or_else(|| Error::input(format!("there is no array {number}: the message has {count}")))
    }

    pub fn resource<T: Any + Send + Sync>(&mut self, handle: u64, what: &str) -> Result<Arc<Resource<T>>> {
        self.session
            .get::<T>(handle, what)
            .inspect(|resource| self.held.push(Arc::<Resource<T>>::clone(resource)))
    }

    /// A buffer has no type of its own.
    pub fn buffer<T>(&mut self, handle: u64) -> Result<Buffer<T>> {
        let buffer = &self.resource::<Buffer<u8>>(handle, "a buffer")?.value;
        let (bytes, size) = (buffer.len(), size_of::<T>());
        if !bytes.is_multiple_of(size) {
            return Err(Error::input(format!(
                "buffer {handle} has {bytes} bytes, which are not whole elements of {size}"
            )));
        }
        Ok(Buffer::new(Arc::clone(&buffer.resident), bytes / size))
    }

    /// The bytes of a buffer or of a texture, for a transfer.
    pub fn bytes_of(&mut self, handle: u64) -> Result<Buffer<u8>> {
        let texels =
            self.resource::<Texture>(handle, "a texture").map(|texture| texture.value.texels.clone());
        texels.or_else(|_| self.buffer(handle))
    }

    pub fn data<T: Pod + Send + Sync>(&mut self, source: Source) -> Result<Data<'static, T>> {
        match source {
            Source::Array(number) => self.array(number)?.data(),
            Source::Buffer(handle) => self.buffer(handle).map(Data::from),
        }
    }

    pub fn matrix(&mut self, matrix: &protocol::Matrix) -> Result<MatrixView<'static>> {
        let &protocol::Matrix { values, element, rows, columns, strides, offset } = matrix;
        let data = match element {
            None | Some(Element::F32) => Values::F32(self.data(values)?),
            Some(Element::F16) => Values::F16(self.data(values)?),
            Some(_) => return Err(Error::input("a matrix's `type` is f32 or f16")),
        };
        if let Source::Array(_) = values {
            let repeated = product([rows, columns]).saturating_sub(data.len() as u64);
            self.reserve("a matrix whose rows overlap", repeated.saturating_mul(4))?;
        }
        match (strides, offset) {
            (None, 0) => Ok(MatrixView { layout: Layout::dense(data.len(), rows, columns)?, data }),
            _ => MatrixView::strided_from(data, offset, [rows, columns], strides.unwrap_or([columns, 1])),
        }
    }

    /// It leaves out the destination.
    pub fn matmul(&mut self, engine: &Engine, matmul: &protocol::Matmul) -> Result<Matmul<'static>> {
        let (m, k, n) = (matmul.a.rows, matmul.a.columns, matmul.b.columns);
        if k > MAX_INNER || product([m, k, n]) > MAX_PRODUCTS {
            return Err(Error::input(format!(
                "{m} x {k} x {n} is over the server's limit: K below 2^32, and 2^54 in all"
            )));
        }
        let [alpha, beta] = factors(&matmul.alpha, &matmul.beta)?;
        let product = engine.matmul(self.matrix(&matmul.a)?, self.matrix(&matmul.b)?).alpha(alpha).beta(beta);
        let precision = matmul.precision.as_deref().map(str::parse).transpose()?;
        let product = precision.into_iter().fold(product, Matmul::precision);
        Ok(matmul.c.as_ref().map(|c| self.matrix(c)).transpose()?.into_iter().fold(product, Matmul::c))
    }

    /// It leaves out the mask and the destinations. Also returns the rows on both sides of each pair.
    pub fn nearest(
        &mut self,
        engine: &Engine,
        request: &protocol::Nearest,
    ) -> Result<(Search, Vec<[usize; 2]>)> {
        let mut set = |handle| {
            self.resource::<Descriptors>(handle, "a set of descriptors").map(|set| set.value.clone())
        };
        let pairs = request
            .pairs
            .iter()
            .map(|&[queries, train]| Ok([set(queries)?, set(train)?]))
            .collect::<Result<Vec<_>>>()?;
        let search = engine.nearest_pairs(pairs.iter().map(|[queries, train]| (queries, train)));
        let search =
            request.metric.as_deref().map(str::parse).transpose()?.into_iter().fold(search, Nearest::metric);
        let search = request.k.into_iter().fold(search, Nearest::k);
        let search = Real::get(&request.radius)?
            .into_iter()
            .fold(search, |search, radius| search.radius(radius as f32));
        let search = request.ratio.into_iter().fold(search, Nearest::ratio);
        let search = if request.cross_check { search.cross_check() } else { search };
        Ok((search, pairs.iter().map(|pair| pair.each_ref().map(Descriptors::len)).collect()))
    }

    /// It leaves out the destination. Also returns the rows of the result.
    pub fn spmv(&mut self, engine: &Engine, spmv: &protocol::Spmv) -> Result<(Spmv<'static>, usize)> {
        let matrix = &self.resource::<SparseMatrix>(spmv.matrix, "a sparse matrix")?.value;
        let [alpha, beta] = factors(&spmv.alpha, &spmv.beta)?;
        let product =
            engine.spmv(matrix, self.data(spmv.x)?).alpha(alpha).beta(beta).iterations(spmv.iterations);
        let product = spmv.y.map(|y| self.data(y)).transpose()?.into_iter().fold(product, Spmv::y);
        let kernel = spmv.kernel.as_deref().map(str::parse).transpose()?;
        let product = kernel.into_iter().fold(product, Spmv::kernel);
        Ok(if spmv.transpose { (product.transpose(), matrix.columns()) } else { (product, matrix.rows()) })
    }
}

fn factors(alpha: &Option<Real>, beta: &Option<Real>) -> Result<[f32; 2]> {
    Ok([Real::get(alpha)?.unwrap_or(1.0) as f32, Real::get(beta)?.unwrap_or(0.0) as f32])
}
