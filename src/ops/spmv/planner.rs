//! The plan of a sparse product: for each band of rows, a stage for each shard that it has tiles in, a fold
//! of its long rows, and a readback.

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::kernels::{SpmvKernel, Variant};
use super::tiling::Tiling;
use super::{Problem, SparseMatrix};
use crate::job::PlanContext;
use crate::plan::{
    BINDING_ALIGNMENT, Block, Launch, PlanBuilder, ReadbackId, Region, ReusedBuffer, Source, Upload, float,
};
use crate::util::pieces;
use crate::{Data, DeviceKind, Result};

/// Keeps a plan quick to make, however high the power.
const PLAN_TASKS: usize = 1024;
const MAX_SHARD_BYTES: u64 = (2 << 30) - (1 << 20);
/// The values from one place where a binding may start to the next.
const ALIGNED_VALUES: usize = BINDING_ALIGNMENT as usize / 4;

#[derive(Clone)]
pub(super) enum Vector<'a> {
    Host(Data<'a, f32>),
    Device(Region),
    /// The job's output on the host, with the number that its blocks have.
    Output(usize),
    /// A vector on the host that the operation receives itself.
    Intermediate,
}

/// `out = alpha A x + beta y`, from a row on. Without a `y`, it is what `out` holds on the device.
pub(super) struct Product<'a> {
    pub x: Vector<'a>,
    y: Option<Vector<'a>>,
    out: Vector<'a>,
    alpha: f32,
    beta: f32,
    pub first_row: usize,
}

impl<'a> Product<'a> {
    /// Adds the buffers that a problem has on the device to a plan.
    pub fn of(problem: &Problem<'a>, plan: &mut PlanBuilder) -> Self {
        let mut place = |data: &Data<'a, f32>, is_replaced| match data.on_device() {
            Some(buffer) => Vector::Device(
                plan.resident_result(&buffer.resident, is_replaced).part(0, 4 * buffer.len() as u64),
            ),
            None => Vector::Host(data.clone()),
        };
        let Problem { alpha, beta, .. } = *problem;
        let (x, y) = (place(&problem.x, false), problem.y.as_ref().map(|y| place(y, false)));
        let Some(out) = &problem.out else {
            let out = Vector::Output(problem.iterations as usize);
            return Self { x, y: y.or((beta != 0.0).then(|| out.clone())), out, alpha, beta, first_row: 0 };
        };
        Self { x, out: place(&out.into(), beta == 0.0 || y.is_some()), y, alpha, beta, first_row: 0 }
    }
}

/// The buffers that the sparse products of one plan share.
#[derive(Default)]
pub(crate) struct SparseBuffers {
    shard: ReusedBuffer,
    x: ReusedBuffer,
    gathered: ReusedBuffer,
    partials: ReusedBuffer,
    out: ReusedBuffer,
    powers: [ReusedBuffer; 2],
}

impl SparseBuffers {
    /// Adds a product to a chain's plan.
    pub fn add_to_chain<'a>(
        &mut self,
        problem: &Problem<'a>,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
    ) -> Result<()> {
        let product = Product::of(problem, plan);
        Planner::new(context, (&problem.matrix, problem.kernel), plan, self)?.product(&product)
    }
}

/// A shard on the device, with x as its kernel reads it.
#[derive(Clone, Copy)]
struct Placed {
    shard: usize,
    sections: [(&'static str, Region); 6],
    x: Region,
}

pub(super) struct Planner<'p, 'a> {
    context: &'p PlanContext<'p>,
    pub plan: &'p mut PlanBuilder<'a>,
    buffers: &'p mut SparseBuffers,
    tiling: Arc<Tiling>,
    /// The most values in a vector of the job's own, and in a binding that may start early.
    own_values: usize,
    bound_values: usize,
    /// The row at which each readback of an intermediate vector starts.
    pub first_rows: FxHashMap<ReadbackId, usize>,
}

impl<'p, 'a> Planner<'p, 'a> {
    pub fn new(
        context: &'p PlanContext,
        (matrix, kernel): (&SparseMatrix, Option<SpmvKernel>),
        plan: &'p mut PlanBuilder<'a>,
        buffers: &'p mut SparseBuffers,
    ) -> Result<Self> {
        let (memory, binding) = (context.memory_beside_cache()?, context.device.limits.binding_bytes);
        // Only a shard's sections are bound, but what is gathered for it is as large as one of those.
        let shard_bytes = (memory / 3).min(binding).min(MAX_SHARD_BYTES);
        let bound_values = (binding - BINDING_ALIGNMENT) as usize / 4 / ALIGNED_VALUES * ALIGNED_VALUES;
        let own_values = (memory as usize / 5 / 4).min(bound_values);
        let variant =
            Variant::choose(kernel, matrix.profile(), &context.device, matrix.columns() <= own_values);
        let tiling = matrix.tiling(variant, shard_bytes as usize);
        Ok(Self {
            context,
            plan,
            buffers,
            tiling,
            own_values,
            bound_values,
            first_rows: FxHashMap::default(),
        })
    }

    /// Plans up to `most` plain products, which start from `x` and end in an intermediate vector. Returns how many.
    pub fn powers(&mut self, x: Data<'a, f32>, most: u64) -> Result<u64> {
        let (rows, mut count) = (self.tiling.csr.shape[0], 0);
        let mut product = Product {
            x: Vector::Host(x),
            y: None,
            out: Vector::Intermediate,
            alpha: 1.0,
            beta: 0.0,
            first_row: 0,
        };
        if 2 * rows > self.own_values {
            return self.product(&product).map(|()| 1);
        }
        loop {
            let out = self.buffers.powers[count as usize % 2].scratch(self.plan, 4 * rows);
            product.out = Vector::Device(out);
            self.product(&product)?;
            (product.x, count) = (Vector::Device(out), count + 1);
            if count == most.min(self.products_a_trip()) || self.plan.tasks().len() >= PLAN_TASKS {
                self.first_rows.insert(self.plan.read(out, true), 0);
                return Ok(count);
            }
        }
    }

    /// What some rows add to a job's progress.
    fn weight(&self, rows: &Range<usize>) -> f64 {
        let pointers = &self.tiling.csr.pointers;
        f64::from(pointers[rows.end] - pointers[rows.start]) + rows.len() as f64
    }

    pub fn product(&mut self, product: &Product<'a>) -> Result<()> {
        let tiling = Arc::clone(&self.tiling);
        let columns = tiling.csr.shape[1];
        // A binding cannot be empty, and entries of padding are in column 0.
        let whole_x = match product.x.clone() {
            _ if columns == 0 => Some(self.plan.uniform(vec![0; 4])),
            Vector::Device(x) => Some(x).filter(|_| columns <= self.bound_values),
            Vector::Host(x) if columns <= self.own_values => Some(self.buffers.x.upload(
                self.plan,
                4 * columns,
                move |upload| upload.copy_from(x.on_host()),
            )),
            _ => None,
        };
        let (mut start, mut placed) = (tiling.first_with(product.first_row), None);
        while start < tiling.tiles.len() {
            let band = self.band(start, &product.out);
            self.add_band(&band, product, whole_x, &mut placed)?;
            start = band.end;
            // What a stage has gathered is lost if the job goes back to the readback that ends this band.
            if let (None, Vector::Device(_), Vector::Output(_) | Vector::Intermediate) =
                (whole_x, &product.x, &product.out)
            {
                placed = None;
            }
        }
        Ok(())
    }

    /// The tiles of some whole rows. For the host, bands are short enough to come steadily.
    fn band(&self, start: usize, out: &Vector) -> Range<usize> {
        let (tiling, device) = (&self.tiling, &self.context.device);
        let (most_rows, most_entries) = match out {
            Vector::Device(_) => (self.bound_values, self.own_values.saturating_mul(tiling.variant.tile / 4)),
            _ => (self.own_values, (device.saturating_workgroups() as usize) << 14),
        };
        let run = tiling.longest_run(start, |tiles| {
            tiling.rows(tiles).len() <= most_rows && tiling.entries(tiles).len() <= most_entries
        });
        start..tiling.first_with(tiling.rows(&run).end)
    }

    fn add_band(
        &mut self,
        band: &Range<usize>,
        product: &Product<'a>,
        whole_x: Option<Region>,
        placed: &mut Option<Placed>,
    ) -> Result<()> {
        let tiling = Arc::clone(&self.tiling);
        let rows = tiling.rows(band);
        let (y, first_y) = self.place_y(&rows, product);
        let long_rows = &tiling.long_rows[tiling.long_among(&rows)];
        let partial_count: usize = long_rows.iter().map(|long| long.partials as usize).sum();
        let partials = self.buffers.partials.scratch(self.plan, 4 * partial_count.max(1));
        let first_partial = long_rows.first().map_or(0, |long| long.first_partial as usize);

        let first_shard = tiling.shards.partition_point(|shard| shard.tiles.end <= band.start);
        let shards = tiling.shards.iter().enumerate().skip(first_shard);
        for (at, shard) in shards.take_while(|(_, shard)| shard.tiles.start < band.end) {
            let Placed { sections, x, .. } = match *placed {
                Some(known) if known.shard == at => known,
                _ => *placed.insert(self.place(at, &product.x, whole_x)?),
            };
            let buffers = [&sections[..], &[("x", x), ("y", y), ("partials", partials)]].concat();
            let add = |planner: &mut Self, program, first: usize, count: usize, weight: f64| {
                let fields = [
                    ("first", first),
                    ("first_pointer", tiling.rows(&shard.tiles).start),
                    ("first_entry", tiling.entries(&shard.tiles).start),
                    ("first_partial", first_partial),
                    ("first_y", first_y),
                    ("alpha", float(product.alpha)),
                    ("beta", float(product.beta)),
                ];
                let launch =
                    Launch { program, fields: &fields, buffers: &buffers, grid: [count, 1, 1], steps: 1 };
                // What a tile costs depends on how its matrix reads x.
                let stage = launch.add_to(
                    planner.plan,
                    &planner.context.device,
                    (tiling.csr.shape, tiling.csr.values.len()),
                )?;
                stage.weight = weight;
                Ok::<_, crate::Error>(())
            };
            let tiles = band.start.max(shard.tiles.start)..band.end.min(shard.tiles.end);
            let weight = self.weight(&rows) * tiles.len() as f64 / band.len() as f64;
            let program =
                tiling.variant.multiply(self.context, whole_x.is_none(), tiling.diagonals.is_some())?;
            add(self, program, tiles.start - shard.tiles.start, tiles.len(), weight)?;

            let unfinished =
                if tiles.end == band.end { rows.end } else { tiling.rows(&(tiles.end..band.end)).start };
            let finished = tiling.long_among(&(tiling.rows(&tiles).start..unfinished));
            if !finished.is_empty() {
                let first = finished.start - tiling.long_among(&tiling.rows(&shard.tiles)).start;
                add(self, tiling.variant.fold(self.context)?, first, finished.len(), 0.0)?;
            }
        }
        match product.out {
            Vector::Output(output) => self.plan.read_block(y, Block::rows(output, rows), 4),
            Vector::Intermediate => drop(self.first_rows.insert(self.plan.read(y, true), rows.start)),
            _ => {}
        }
        Ok(())
    }

    /// The binding that a band's rows are written to, which holds y by then, and the row that it starts at.
    fn place_y(&mut self, rows: &Range<usize>, Product { y, out, .. }: &Product<'a>) -> (Region, usize) {
        let part =
            |vector: Region, rows: Range<usize>| vector.part(4 * rows.start as u64, 4 * rows.len() as u64);
        let (binding, first) = match *out {
            Vector::Device(out) => {
                let first = rows.start / ALIGNED_VALUES * ALIGNED_VALUES;
                (part(out, first..rows.end), first)
            }
            _ => (self.buffers.out.scratch(self.plan, 4 * rows.len()), rows.start),
        };
        let to = part(binding, rows.start - first..rows.end - first);
        let start = rows.start;
        match y.clone() {
            Some(Vector::Device(y)) => self.plan.copy(part(y, rows.clone()), to),
            Some(Vector::Host(y)) => {
                self.plan.upload(to, move |upload| upload.copy_from(&y.on_host()[start..]))
            }
            Some(_) => {
                self.plan.upload(to, move |upload @ Upload { output, .. }| upload.copy_from(&output[start..]))
            }
            None => {}
        }
        (binding, first)
    }

    /// Finds a shard's copy, or else uploads it. An x too large to bind whole is gathered for it.
    fn place(&mut self, shard: usize, x: &Vector<'a>, whole_x: Option<Region>) -> Result<Placed> {
        let tiling = Arc::clone(&self.tiling);
        let (tiles, cached) = (&tiling.shards[shard].tiles, &tiling.shards[shard].copy);
        let (bytes, own) = (tiling.bytes(tiles), Arc::clone(&tiling));
        let source: Source = Arc::new(move |Upload { offset, len, staging, .. }| {
            own.fill(shard, offset..offset + len, staging)
        });
        let buffer =
            match self.context.may_cache().then(|| self.context.copy_of(cached, bytes as u64)).flatten() {
                Some(copy) => self.plan.cached_shared(&copy, source),
                None => {
                    let to = self.buffers.shard.input(self.plan, bytes);
                    self.plan.upload_shared(to, source);
                    to
                }
            };
        let sections = tiling.bindings(shard, buffer);
        let [_, _, _, columns, ..] = sections;
        let x = match (whole_x, x.clone()) {
            (Some(x), _) => x,
            (None, Vector::Device(x)) => self.gather(x, columns.1)?,
            (None, Vector::Host(x)) => {
                self.buffers.x.upload(self.plan, columns.1.bytes as usize, move |upload| {
                    let columns = &tiling.csr.columns[tiling.entries(&tiling.shards[shard].tiles)];
                    let (x, entries) = (x.on_host(), upload.offset / 4..(upload.offset + upload.len) / 4);
                    let values: Vec<_> =
                        entries.map(|at| columns.get(at).map_or(0.0, |&column| x[column as usize])).collect();
                    upload.staging.write(0, bytemuck::cast_slice(&values));
                })
            }
            _ => unreachable!("x is on the host or on the device"),
        };
        Ok(Placed { shard, sections, x })
    }

    fn gather(&mut self, x: Region, columns: Region) -> Result<Region> {
        let gathered = self.buffers.gathered.scratch(self.plan, columns.bytes as usize);
        let (variant, entries) = (self.tiling.variant, columns.bytes as usize / 4);
        for window in pieces(0..self.tiling.csr.shape[1], self.bound_values) {
            let x = x.part(4 * window.start as u64, 4 * window.len() as u64);
            let launch = Launch {
                program: variant.gather(self.context)?,
                fields: &[("entries", entries), ("first_column", window.start)],
                buffers: &[("columns", columns), ("x", x), ("gathered", gathered)],
                grid: [entries.div_ceil(variant.invocations), 1, 1],
                steps: 1,
            };
            launch.add_to(self.plan, &self.context.device, ())?;
        }
        Ok(gathered)
    }

    /// How many products in a row are worth one trip of the vector to the host and back.
    fn products_a_trip(&self) -> u64 {
        let device = &self.context.device;
        let entries = f64::from(device.saturating_workgroups())
            * if device.kind == DeviceKind::Software { 2e6 } else { 6e7 };
        (entries / self.weight(&(0..self.tiling.csr.shape[0]))).ceil() as u64
    }
}
