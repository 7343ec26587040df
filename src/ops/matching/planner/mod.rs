//! The plan of a search. For each block of queries and each span of train rows, a scan leaves the least key
//! of each group. The k nearest rows lie in the k groups with the least, so only those are measured again.
//!
//! Up to `MAX_LISTED`, the device chooses the groups and keeps the running best. Past that, and for a radius,
//! the answer has no size that a plan could know. The host then chooses, and a later plan measures.

mod lists;
mod on_device;

use std::ops::Range;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::blocking::{Blocking, pieces_of};
use super::cooperative::Cooperative;
use super::descriptors::Piece;
use super::kernels::{self, GROUP, MAX_LISTED, ScanOptions};
use super::method::Method;
use super::optional_kernels::OptionalKernels;
use super::problem::{Problem, Queries, Rows};
use super::sample::centre;
use super::transfers::{Contents, Hits, Readback, Source};
use super::{Descriptors, Metric};
use crate::Result;
use crate::job::PlanContext;
use crate::kernel::Program;
use crate::plan::{Launch, PlanBuilder, ReadbackId, Region, ReusedBuffer, Stage};
use crate::util::pieces;

/// Rows on the device.
#[derive(Clone, Copy)]
struct Placed {
    region: Region,
    first: usize,
    len: usize,
    /// From one to the next, in rows.
    step: usize,
}

/// A block and a span, on the device. The kernels bind a mask and a centre even if they do not read them.
#[derive(Clone, Copy)]
struct Tile {
    options: ScanOptions,
    queries: Placed,
    train: Placed,
    mask: Region,
    centre: Region,
    /// For a cooperative screen: the packed queries, and their notes.
    packed: [Region; 2],
    /// For a sieve: the lists of its sample, and their k.
    sieve: Option<(Region, usize)>,
}

impl Tile {
    fn groups(&self) -> usize {
        self.options.groups(self.train.len)
    }
}

#[derive(Default)]
pub(in crate::ops) struct SearchBuffers {
    /// For the queries and the train rows, from the host or from a buffer.
    uploaded: [ReusedBuffer; 2],
    gathered: [ReusedBuffer; 2],
    listed: ReusedBuffer,
    mask: ReusedBuffer,
    hits: ReusedBuffer,
    norms: ReusedBuffer,
    minima: ReusedBuffer,
    chosen: ReusedBuffer,
    measured: ReusedBuffer,
    best: ReusedBuffer,
    sample: ReusedBuffer,
    /// For the queries and the train rows: their values, and their notes.
    packed: [[ReusedBuffer; 2]; 2],
}

pub(super) struct Planner<'p, 'a> {
    context: &'p PlanContext<'p>,
    problem: &'p Arc<Problem<'a>>,
    optional_kernels: &'p OptionalKernels,
    memory: u64,
    buffers: &'p mut SearchBuffers,
    pub plan: &'p mut PlanBuilder<'a>,
    pub readbacks: FxHashMap<ReadbackId, Readback>,
    /// Whether any rows have found no room to stay.
    pub has_streamed: bool,
    pub leaves_queries_waiting: bool,
    /// Whether what the plan finds can call for another.
    pub may_need_follow_ups: bool,
}

impl<'p, 'a> Planner<'p, 'a> {
    pub fn new(
        context: &'p PlanContext,
        problem: &'p Arc<Problem<'a>>,
        optional_kernels: &'p OptionalKernels,
        (plan, buffers): (&'p mut PlanBuilder<'a>, &'p mut SearchBuffers),
    ) -> Result<Self> {
        let (memory, (readbacks, has_streamed, leaves_queries_waiting, may_need_follow_ups)) =
            (context.memory_beside_cache()?, Default::default());
        Ok(Self {
            context,
            problem,
            optional_kernels,
            memory,
            buffers,
            plan,
            readbacks,
            has_streamed,
            leaves_queries_waiting,
            may_need_follow_ups,
        })
    }

    fn blocking(&self, block: &Queries) -> Blocking<'p> {
        Blocking::new(
            &self.context.device,
            self.memory,
            self.optional_kernels.screen(self.context, self.problem, block),
        )
    }

    /// Plans the search for the first queries of `rest`, and returns those.
    pub fn search(&mut self, rest: &Queries) -> Result<Queries> {
        let (problem, [queries, train]) = (self.problem, self.problem.sides(rest));
        let pieces = pieces_of(train, self.context);
        let stays = |piece| match train.buffer() {
            Some(_) => train.pitch() == train.row_bytes(),
            None => self.cached(train, piece).is_some(),
        };
        let stay: Vec<_> = pieces.iter().map(stays).collect();
        // A sieve passes over the train rows twice.
        let is_too_dear = rest.method == Method::Sieve && stay.contains(&false) && problem.forced.is_none();
        let rest =
            &Queries { method: if is_too_dear { Method::Direct } else { rest.method }, ..rest.clone() };
        let blocking = self.blocking(rest);
        let mut len = blocking.queries(problem, rest, stay.contains(&false));
        if let Rows::Run(run) = &rest.rows {
            len = len.min(self.piece_with(queries, run.start).rows.end - run.start);
        }
        let block = Queries { rows: rest.rows.part(0..len), ..*rest };
        let spans = pieces
            .iter()
            .zip(stay)
            .flat_map(|(piece, stays)| blocking.spans(piece, len, train.pitch(), !stays));
        let spans: Vec<_> = spans.collect();
        match problem.needed(&block) {
            k @ ..=MAX_LISTED => self.list(&block, &spans, k)?,
            _ => self.survey(&block, &spans)?,
        }
        Ok(block)
    }

    fn survey(&mut self, block: &Queries, spans: &[Range<usize>]) -> Result<()> {
        let start = self.start(block, self.problem.mask.is_some(), false)?;
        for (at, span) in spans.iter().enumerate() {
            let tile = self.tile(start, block, span)?;
            let (minima, is_last) = (self.scan(block, tile)?, at + 1 == spans.len());
            let Some(radius) = self.problem.radius.filter(|_| self.problem.k.is_none()) else {
                self.read(minima, block, Contents::Minima(span.clone()), is_last);
                continue;
            };
            let count = tile.queries.len * tile.groups();
            let flags = self.buffers.chosen.scratch(self.plan, count.div_ceil(32) * 4);
            let fields = [("count", count), ("key", self.problem.metric.key_within(radius) as usize)];
            let (program, grid) = (kernels::flag(self.context)?, self.grid(count.div_ceil(32)));
            let buffers = [("minima", minima), ("flags", flags)];
            let launch = Launch { program, fields: &fields, buffers: &buffers, grid, steps: 1 };
            launch.add_to(self.plan, &self.context.device, ())?;
            self.read(flags, block, Contents::Flags(span.clone()), is_last);
        }
        (self.may_need_follow_ups, self.leaves_queries_waiting) = (true, true);
        Ok(())
    }

    /// Plans the measuring of the groups that the host has chosen from a survey. There is at least one.
    pub fn collect(&mut self, block: &Queries, spans: &[Hits]) -> Result<()> {
        let (start, mut last) = (self.start(block, false, false)?, None);
        for hits in spans {
            let tile = self.tile(start, block, &hits.span)?;
            for part in pieces(0..hits.hits.len(), self.blocking(block).buffer_bytes / (4 * GROUP)) {
                let source = Source::Hits(hits.clone(), part.clone()).of(self.problem);
                let chosen = self.buffers.hits.upload(self.plan, part.len() * 8, source);
                let measured = self.measure(tile, chosen)?;
                last = Some(self.read(measured, block, Contents::Measured(hits.clone(), part), false));
            }
        }
        last.and_then(|last| self.readbacks.get_mut(&last))
            .into_iter()
            .for_each(|readback| readback.is_last = true);
        Ok(())
    }

    /// Brings a block's queries to the device. They stand in for all that a span has yet to bring.
    fn start(&mut self, block: &Queries, masked: bool, screens: bool) -> Result<Tile> {
        let [queries, train] = self.problem.sides(block);
        let queries = self.place(queries, block.rows.clone(), 0)?;
        let mut options = ScanOptions::new(self.problem.metric, train, masked);
        options.screens = screens;
        let centre = screens
            .then(|| self.plan.uniform(bytemuck::cast_slice(centre(train, self.problem.metric)).to_vec()));
        Ok(Tile {
            options,
            queries,
            train: queries,
            mask: queries.region,
            centre: centre.unwrap_or(queries.region),
            packed: [queries.region; 2],
            sieve: None,
        })
    }

    fn tile(&mut self, start: Tile, block: &Queries, span: &Range<usize>) -> Result<Tile> {
        let train = self.place(self.problem.sides(block)[1], Rows::Run(span.clone()), 1)?;
        let mut tile = Tile { train, ..start };
        if tile.options.masked {
            let source = Source::Mask(block.clone(), span.clone()).of(self.problem);
            tile.mask = self.buffers.mask.upload(self.plan, tile.queries.len * tile.groups() * 4, source);
        }
        Ok(tile)
    }

    fn piece_with(&self, set: &Descriptors, row: usize) -> Piece {
        let mut pieces = pieces_of(set, self.context);
        pieces.swap_remove(pieces.partition_point(|piece| piece.rows.end <= row))
    }

    fn cached(&mut self, set: &Descriptors<'a>, piece: &Piece) -> Option<Region> {
        let bytes = (piece.rows.len() * set.pitch()) as u64;
        let copy = self.context.may_cache().then(|| self.context.copy_of(&piece.copy, bytes)).flatten();
        self.has_streamed |= copy.is_none();
        let source = Source::Rows(set.clone(), Rows::Run(piece.rows.clone())).of(self.problem);
        Some(self.plan.cached(&copy?, source))
    }

    /// Finds rows in their piece's copy, or else uploads them. A run lies within one piece.
    fn place(&mut self, set: &Descriptors<'a>, rows: Rows, side: usize) -> Result<Placed> {
        if let Some(buffer) = set.buffer() {
            return self.place_from_buffer((set, buffer), rows, side);
        }
        let len = rows.len();
        if let Rows::Run(run) = &rows {
            let piece = self.piece_with(set, run.start);
            if let Some(region) = self.cached(set, &piece) {
                return Ok(Placed { region, first: run.start - piece.rows.start, len, step: 1 });
            }
        }
        let source = Source::Rows(set.clone(), rows).of(self.problem);
        Ok(Placed {
            region: self.buffers.uploaded[side].upload(self.plan, len * set.pitch(), source),
            first: 0,
            len,
            step: 1,
        })
    }

    /// Packs a tile's train rows, padded to `rows`, into the buffers of one `side`.
    fn pack(&mut self, own: Cooperative, tile: Tile, side: usize, rows: usize) -> Result<[Region; 2]> {
        let [packed, notes] = &mut self.buffers.packed[side];
        let regions = [packed.scratch(self.plan, rows * 2 * own.width), notes.scratch(self.plan, rows * 8)];
        let (program, buffers) =
            (tile.options.pack(self.context, own)?, [("packed", regions[0]), ("notes", regions[1])]);
        self.stage(
            program,
            tile,
            &[("packs_queries", usize::from(side == 0))],
            &buffers,
            [rows / own.packed_rows(), 1, 1],
        )?;
        Ok(regions)
    }

    /// Returns the minima.
    fn scan(&mut self, block: &Queries, tile: Tile) -> Result<Region> {
        let (Tile { options, .. }, queries, rows) = (tile, tile.queries.len, tile.train.len);
        let scan = options.scan_for(queries, rows, &self.context.device, self.optional_kernels.shuffles);
        let mut norms = tile.queries.region;
        if options.needs_norms(scan) {
            let count = queries.next_multiple_of(4) + rows.next_multiple_of(4);
            norms = self.buffers.norms.scratch(self.plan, count * 4);
            self.stage(options.norms(self.context)?, tile, &[], &[("norms", norms)], self.grid(count))?;
        }
        let minima = self.buffers.minima.scratch(self.plan, queries * tile.groups() * 4);
        let grid = [queries.div_ceil(scan.tile()[0]), rows.div_ceil(scan.tile()[1]), 1];
        let sample = tile.sieve.map_or(norms, |(lists, _)| lists);
        let mut buffers = vec![("norms", norms), ("minima", minima), ("sample", sample)];
        if let Some(own) = options.cooperative {
            let packed = [tile.packed, self.pack(own, tile, 1, tile.groups() * GROUP)?].concat();
            buffers.extend(
                ["packed_queries", "query_notes", "packed_train", "train_notes"].into_iter().zip(packed),
            );
        }
        let share = rows as f64 / self.problem.sides(block)[1].len() as f64;
        let weight =
            if matches!(block.rows, Rows::Run(_)) { share * self.problem.weight(block) } else { 0.0 };
        self.stage(options.scan(self.context, scan)?, tile, &[], &buffers, grid)?.weight = weight;
        Ok(minima)
    }

    /// Returns the keys.
    fn measure(&mut self, tile: Tile, chosen: Region) -> Result<Region> {
        let count = chosen.bytes as usize / 8;
        let measured = self.buffers.measured.scratch(self.plan, count * GROUP * 4);
        let (program, buffers) =
            (tile.options.measure(self.context)?, [("chosen", chosen), ("measured", measured)]);
        self.stage(program, tile, &[("count", count)], &buffers, self.grid(count * GROUP))?;
        Ok(measured)
    }

    /// A stage of one step, of a kernel that includes `common.wgsl`.
    fn stage(
        &mut self,
        program: Arc<Program>,
        tile: Tile,
        fields: &[(&str, usize)],
        buffers: &[(&str, Region)],
        grid: [usize; 3],
    ) -> Result<&mut Stage> {
        self.launch(Launch { program, fields, buffers, grid, steps: 1 }, tile, ())
    }

    /// Adds the arguments that `common.wgsl` declares to a launch, whose own come first. `cost` is as for [`Launch::add_to`].
    fn launch(&mut self, launch: Launch, tile: Tile, cost: impl std::hash::Hash) -> Result<&mut Stage> {
        let Tile { options, queries, train, mask, centre, .. } = tile;
        let shape = [
            ("queries", queries.len),
            ("rows", train.len),
            ("quads", options.quads),
            ("first_query", queries.first),
            ("first_row", train.first),
            ("row_step", train.step),
            ("packs_queries", 0),
            ("sieve_k", tile.sieve.map_or(0, |(_, k)| k)),
            ("groups", tile.groups()),
            ("is_root", (self.problem.metric == Metric::L2).into()),
        ];
        let common =
            [("queries", queries.region), ("train", train.region), ("mask", mask), ("centre", centre)];
        let (fields, buffers) = ([launch.fields, &shape].concat(), [&common, launch.buffers].concat());
        Launch { fields: &fields, buffers: &buffers, ..launch }.add_to(
            self.plan,
            &self.context.device,
            (options.quads, cost),
        )
    }

    fn grid(&self, invocations: usize) -> [usize; 3] {
        [invocations.div_ceil(kernels::invocations(&self.context.device)), 1, 1]
    }

    fn read(&mut self, from: Region, block: &Queries, contents: Contents, is_last: bool) -> ReadbackId {
        let id = self.plan.read(from, true);
        self.readbacks
            .insert(id, Readback { block: block.clone(), contents, bytes: from.bytes as usize, is_last });
        id
    }
}
