//! The plan of a sparse product: for each band of rows, a stage for each shard that it has tiles in, a fold
//! of its long rows, and a readback.

use std::ops::Range;
use std::sync::Arc;

use super::SparseMatrix;
use super::kernels::{SpmvKernel, Variant};
use super::tiling::Tiling;
use crate::channel::Staging;
use crate::ops::allowance::Allowance;
use crate::ops::launch::{Launch, float};
use crate::ops::scratch::Scratch;
use crate::plan::PlanContext;
use crate::plan::{BINDING_ALIGNMENT, Plan, Region, Stage, Task};
use crate::util::pieces;
use crate::{DeviceKind, Result};

const MAX_SHARD_BYTES: u64 = (2 << 30) - (1 << 20);
/// The values from one place where a binding may start to the next.
const ALIGNED_VALUES: usize = BINDING_ALIGNMENT as usize / 4;

/// What a plan uploads.
pub(crate) enum Source {
    Shard(Arc<Tiling>, usize),
    X,
    /// The value of x for each entry of a shard.
    Gathered(Arc<Tiling>, usize),
    /// y, from a row on.
    Y(usize),
}

impl Source {
    pub fn fill(&self, [x, y]: [&[f32]; 2], offset: u64, bytes: u64, staging: &mut dyn Staging) {
        let wanted = offset as usize..(offset + bytes) as usize;
        match self {
            Self::Shard(tiling, shard) => tiling.fill(*shard, wanted, staging),
            Self::X => staging.copy(bytemuck::cast_slice(x), offset, bytes),
            Self::Gathered(tiling, shard) => {
                let columns = &tiling.csr.columns[tiling.entries(&tiling.shards[*shard].tiles)];
                let value = |at| columns.get(at).map_or(0.0, |&column: &u32| x[column as usize]);
                let values: Vec<_> = (wanted.start / 4..wanted.end / 4).map(value).collect();
                staging.write(0, bytemuck::cast_slice(&values));
            }
            Self::Y(row) => staging.copy(bytemuck::cast_slice(&y[*row..]), offset, bytes),
        }
    }
}

/// Where a vector is.
#[derive(Clone, Copy)]
pub(super) enum Vector {
    Operation,
    Device(Region),
}

/// `out = alpha A x + beta y`, from a row on. Without a `y`, it is what `out` holds.
#[derive(Clone, Copy)]
pub(super) struct Product {
    pub x: Vector,
    pub y: Option<Vector>,
    pub out: Vector,
    pub alpha: f32,
    pub beta: f32,
    pub first_row: usize,
}

/// What the sparse products of one plan share.
#[derive(Default)]
pub(crate) struct SparseSources {
    /// The plan's number for the first of `sources`.
    pub first_source: usize,
    pub sources: Vec<Source>,
    /// The rows of each readback.
    pub(super) sinks: Vec<Range<usize>>,
    shard: Scratch,
    x: Scratch,
    gathered: Scratch,
    partials: Scratch,
    out: Scratch,
    pub(super) powers: [Scratch; 2],
}

impl SparseSources {
    fn source(&mut self, source: Source) -> usize {
        self.sources.push(source);
        self.first_source + self.sources.len() - 1
    }
}

/// A shard on the device, with x as its kernel reads it.
#[derive(Clone, Copy)]
struct Placed {
    shard: usize,
    sections: [(&'static str, Region); 6],
    x: Region,
}

pub(super) struct Planner<'p> {
    context: &'p Arc<PlanContext>,
    pub plan: &'p mut Plan,
    pub sparse_sources: &'p mut SparseSources,
    tiling: Arc<Tiling>,
    caches: bool,
    /// The most values in a vector of the job's own, and in a binding that may start early.
    pub own_values: usize,
    bound_values: usize,
}

impl<'p> Planner<'p> {
    pub fn new(
        context: &'p Arc<PlanContext>,
        (matrix, kernel): (&SparseMatrix, Option<SpmvKernel>),
        allowance: Allowance,
        plan: &'p mut Plan,
        sparse_sources: &'p mut SparseSources,
    ) -> Result<Self> {
        let (memory, binding) = (allowance.bytes(context)?, context.device.limits.binding_bytes);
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
            sparse_sources,
            tiling,
            caches: allowance.caches(),
            own_values,
            bound_values,
        })
    }

    /// What some rows add to a job's progress.
    pub fn weight(&self, rows: &Range<usize>) -> f64 {
        let pointers = &self.tiling.csr.pointers;
        f64::from(pointers[rows.end] - pointers[rows.start]) + rows.len() as f64
    }

    pub fn product(&mut self, product: Product) -> Result<()> {
        let tiling = Arc::clone(&self.tiling);
        let columns = tiling.csr.shape[1];
        // A binding cannot be empty, and entries of padding are in column 0.
        let whole_x = match product.x {
            _ if columns == 0 => Some(self.plan.uniform(vec![0; 4])),
            Vector::Device(x) => Some(x).filter(|_| columns <= self.bound_values),
            Vector::Operation => (columns <= self.own_values).then(|| {
                let source = self.sparse_sources.source(Source::X);
                self.sparse_sources.x.upload(self.plan, source, 4 * columns)
            }),
        };
        let (mut start, mut placed) = (tiling.first_with(product.first_row), None);
        while start < tiling.tiles.len() {
            let band = self.band(start, product.out);
            self.add_band(&band, product, whole_x, &mut placed)?;
            start = band.end;
            // What a stage has gathered is lost if the job goes back to the readback that ends this band.
            if let (None, Vector::Device(_), Vector::Operation) = (whole_x, product.x, product.out) {
                placed = None;
            }
        }
        Ok(())
    }

    /// The tiles of some whole rows. For the host, bands are short enough to come steadily.
    fn band(&self, start: usize, out: Vector) -> Range<usize> {
        let (tiling, device) = (&self.tiling, &self.context.device);
        let (most_rows, most_entries) = match out {
            Vector::Device(_) => (self.bound_values, self.own_values.saturating_mul(tiling.variant.tile / 4)),
            Vector::Operation => (self.own_values, (device.fill() as usize) << 14),
        };
        let run = tiling.longest_run(start, |tiles| {
            tiling.rows(tiles).len() <= most_rows && tiling.entries(tiles).len() <= most_entries
        });
        start..tiling.first_with(tiling.rows(&run).end)
    }

    fn add_band(
        &mut self,
        band: &Range<usize>,
        product: Product,
        whole_x: Option<Region>,
        placed: &mut Option<Placed>,
    ) -> Result<()> {
        let tiling = Arc::clone(&self.tiling);
        let rows = tiling.rows(band);
        let (y, first_y) = self.place_y(&rows, product);
        let long_rows = &tiling.long_rows[tiling.long_among(&rows)];
        let partial_count: usize = long_rows.iter().map(|long| long.partials as usize).sum();
        let partials = self.sparse_sources.partials.working(self.plan, 4 * partial_count.max(1));
        let first_partial = long_rows.first().map_or(0, |long| long.first_partial as usize);

        let first_shard = tiling.shards.partition_point(|shard| shard.tiles.end <= band.start);
        let shards = tiling.shards.iter().enumerate().skip(first_shard);
        for (at, shard) in shards.take_while(|(_, shard)| shard.tiles.start < band.end) {
            let Placed { sections, x, .. } = match *placed {
                Some(known) if known.shard == at => known,
                _ => *placed.insert(self.place(at, product.x, whole_x)?),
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
                let stage = launch.stage(
                    planner.plan,
                    &planner.context.device,
                    (tiling.csr.shape, tiling.csr.values.len()),
                )?;
                planner.plan.tasks.push(Task::Stage(Stage { weight, ..stage }));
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
        if let Vector::Operation = product.out {
            self.read(y, rows);
        }
        Ok(())
    }

    pub fn read(&mut self, from: Region, rows: Range<usize>) {
        self.plan.tasks.push(Task::Read { from, sink: self.sparse_sources.sinks.len(), is_final: true });
        self.sparse_sources.sinks.push(rows);
    }

    /// The binding that a band's rows are written to, which holds y by then, and the row that it starts at.
    fn place_y(&mut self, rows: &Range<usize>, Product { y, out, .. }: Product) -> (Region, usize) {
        let part =
            |vector: Region, rows: Range<usize>| vector.part(4 * rows.start as u64, 4 * rows.len() as u64);
        let (binding, first) = match out {
            Vector::Operation => (self.sparse_sources.out.working(self.plan, 4 * rows.len()), rows.start),
            Vector::Device(out) => {
                let first = rows.start / ALIGNED_VALUES * ALIGNED_VALUES;
                (part(out, first..rows.end), first)
            }
        };
        let to = part(binding, rows.start - first..rows.end - first);
        self.plan.tasks.extend(y.map(|y| match y {
            Vector::Operation => {
                Task::Upload { source: self.sparse_sources.source(Source::Y(rows.start)), to }
            }
            Vector::Device(y) => Task::Copy { from: part(y, rows.clone()), to },
        }));
        (binding, first)
    }

    /// Finds a shard's copy, or else uploads it. An x too large to bind whole is gathered for it.
    fn place(&mut self, shard: usize, x: Vector, whole_x: Option<Region>) -> Result<Placed> {
        let tiling = Arc::clone(&self.tiling);
        let (tiles, cached) = (&tiling.shards[shard].tiles, &tiling.shards[shard].copy);
        let (bytes, source) = (tiling.bytes(tiles), Source::Shard(Arc::clone(&tiling), shard));
        let buffer = match self.caches.then(|| self.context.copy_of(cached, bytes as u64)).flatten() {
            Some(copy) => self.plan.cached(&copy, || self.sparse_sources.source(source)),
            None => {
                let source = self.sparse_sources.source(source);
                self.sparse_sources.shard.upload(self.plan, source, bytes)
            }
        };
        let sections = tiling.bindings(shard, buffer);
        let [_, _, _, columns, ..] = sections;
        let x = match (whole_x, x) {
            (Some(x), _) => x,
            (None, Vector::Operation) => {
                let source = self.sparse_sources.source(Source::Gathered(tiling, shard));
                self.sparse_sources.x.upload(self.plan, source, columns.1.bytes as usize)
            }
            (None, Vector::Device(x)) => self.gather(x, columns.1)?,
        };
        Ok(Placed { shard, sections, x })
    }

    fn gather(&mut self, x: Region, columns: Region) -> Result<Region> {
        let gathered = self.sparse_sources.gathered.working(self.plan, columns.bytes as usize);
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
            let stage = launch.stage(self.plan, &self.context.device, ())?;
            self.plan.tasks.push(Task::Stage(stage));
        }
        Ok(gathered)
    }

    /// How many products in a row are worth one trip of the vector to the host and back.
    pub fn products_a_trip(&self) -> u64 {
        let device = &self.context.device;
        let entries = f64::from(device.fill()) * if device.kind == DeviceKind::Software { 2e6 } else { 6e7 };
        (entries / self.weight(&(0..self.tiling.csr.shape[0]))).ceil() as u64
    }
}
