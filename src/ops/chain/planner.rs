//! The plan of a chain: fill its buffers, run its sections, read its outputs.

use std::collections::HashMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::Kernel;
use super::binding::Bindings;
use super::buffers::{NamedBuffer, Start};
use super::built_in_planner::{BuiltInPlanner, BuiltInTasks};
use super::definition::{Definition, Section};
use super::grid::{Grid, Shape, pieces};
use super::stage::{StageOptions, StageWork};
use crate::job::PlanContext;
use crate::kernel::{Program, Window};
use crate::plan::{GridSource, PlanBuilder, ReadbackId, Region, Restore, ReusedBuffer, Stage, TaskId};
use crate::splitter::Work;
use crate::util::hash;
use crate::{DeviceKind, Error, Result, TextureDescriptor};

/// The most that is read back between rounds.
const MAX_TESTED_BYTES: u64 = 64 << 10;
/// A call's input up to this size travels with its uniforms.
const MAX_PACKED_BYTES: u64 = 4 << 10;
/// Leaves each step a thousand loop iterations under old lavapipe's cap.
const CAPPED_MAX_STEPS: usize = 64;
/// A user's workgroups may be small, so a wave is this many times what fills the device with ours.
const WAVE_FACTOR: u32 = 8;

/// What a readback of one of the chain's buffers is for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    /// The output, from a byte offset on. If `row_bytes` is set, whole rows are delivered as they come.
    Output {
        start: u64,
        row_bytes: Option<u64>,
    },
    /// The rows that were delivered as final, read again at the end.
    Recheck {
        row_bytes: u64,
    },
    Snapshot,
}

/// Each readback's buffer in the chain, and its purpose.
type Readbacks = FxHashMap<ReadbackId, (usize, Purpose)>;

pub(super) struct Planned {
    /// The chain's buffers, and with a checkpoint, then the others that outlast a stage.
    pub regions: Vec<Region>,
    pub readbacks: Readbacks,
    pub built_ins: Vec<BuiltInTasks>,
}

struct Planner<'c, 'a> {
    context: &'c PlanContext<'c>,
    chain: &'c Definition<'a>,
    band: u32,
    plan: &'c mut PlanBuilder<'a>,
    /// Where each of the chain's buffers is.
    regions: Vec<Region>,
    readbacks: Readbacks,
    built_ins: BuiltInPlanner,
    /// For a buffer with final rows: the bytes of it that have been read, and the place after its last rows.
    delivered: HashMap<usize, (u64, TaskId)>,
    /// The parameters with which each kernel first ran on a grid too small to fill the device.
    tiny: HashMap<u64, u64>,
    /// Where kernels keep the large arrays that have been moved out of them.
    frames: ReusedBuffer,
    /// The outputs of which rows were delivered early, each with the bytes of those rows and the bytes in one.
    early_rows: Vec<(usize, u64, u64)>,
    /// Whether a kernel that may have run by now can be suspended.
    has_suspendable: bool,
}

/// Final rows come in bands of at least `band` workgroups.
pub(super) fn plan<'a>(
    context: &PlanContext,
    chain: &Definition<'a>,
    band: u32,
    plan: &mut PlanBuilder<'a>,
) -> Result<Planned> {
    chain.check_names()?;
    let mut planner = Planner {
        context,
        chain,
        band,
        plan,
        regions: Vec::new(),
        readbacks: Readbacks::default(),
        built_ins: BuiltInPlanner::default(),
        delivered: HashMap::new(),
        tiny: HashMap::new(),
        frames: ReusedBuffer::default(),
        early_rows: Vec::new(),
        has_suspendable: false,
    };
    planner.fill_buffers()?;
    planner.built_ins.begin(chain, planner.plan);
    chain.sections.iter().try_for_each(|section| planner.section(section))?;
    planner.built_ins.finish(planner.plan);
    planner.read_outputs()?;
    context.check_room(planner.plan.temporary_bytes()).map_err(|error| error.about(chain.name()))?;
    let Planner { plan, mut regions, readbacks, built_ins, .. } = planner;
    if chain.checkpoint.is_some() {
        regions.extend(built_ins.other_regions(chain, plan, &regions));
    }
    Ok(Planned { regions, readbacks, built_ins: built_ins.tasks })
}

impl<'a> Planner<'_, 'a> {
    fn fill_buffers(&mut self) -> Result<()> {
        let device = &self.context.device;
        for buffer in &self.chain.buffers {
            if let Some(texture) = buffer.texture {
                let region = self
                    .fill_texture(buffer, texture)
                    .map_err(|error| error.about(format_args!("`{}`", buffer.name)))?;
                self.regions.push(region);
                continue;
            }
            let (name, limit) = (&buffer.name, device.limits.binding_bytes);
            if buffer.bytes() > limit && !matches!(buffer.start, Start::Device(_)) {
                let message = format!(
                    "`{name}` is {} bytes, and one binding on {} holds {limit}",
                    buffer.bytes(),
                    device.name
                );
                return Err(Error::input(message).with_hint("split it into several buffers"));
            }
            let bytes = buffer.bytes().next_multiple_of(4);
            self.regions.push(match &buffer.start {
                Start::Device(resident) => self.plan.resident(resident).part(0, bytes),
                Start::Zeros => self.plan.zeros(bytes, Restore::Source),
                // That saves a short call a buffer and a copy.
                Start::Host(contents)
                    if self.chain.is_call
                        && (1..=MAX_PACKED_BYTES).contains(&bytes)
                        && !self.chain.may_write(name) =>
                {
                    self.plan.beside_uniforms(contents.bytes()).part(0, bytes)
                }
                Start::Host(contents) => {
                    let (to, contents) = (self.plan.buffer(bytes, Restore::Source), Arc::clone(contents));
                    self.plan.upload(to, move |upload| upload.copy_from(contents.bytes()));
                    to
                }
            });
        }
        Ok(())
    }

    fn fill_texture(&mut self, named: &NamedBuffer<'a>, texture: TextureDescriptor) -> Result<Region> {
        if let Start::Device(resident) = &named.start {
            let is_texture = resident.texture == Some(texture);
            return is_texture
                .then(|| self.plan.resident(resident))
                .ok_or_else(|| Error::input("a texture is filled from the host, and not from a buffer"));
        }
        self.context.device.check_texture(&texture)?;
        texture.check_texels(named.bytes(), named.element_name)?;
        texture.check_depths(named.contents())?;
        let to = self.plan.texture(texture);
        match &named.start {
            Start::Host(contents) => {
                let contents = Arc::clone(contents);
                self.plan.upload(to, move |upload| upload.copy_texels(&texture, contents.bytes()));
            }
            _ => self.plan.clear(to),
        }
        Ok(to)
    }

    fn section(&mut self, section: &Section<'a>) -> Result<()> {
        let start = self.plan.here();
        let repeats = section.rounds != 1 || section.until.is_some();
        // In a second round, the first kernels follow the last.
        for stage in section.stages.iter().filter(|_| repeats) {
            if let StageWork::Kernel(kernel, grid) = &stage.work {
                self.program(kernel, grid, &stage.options)?;
            }
        }
        for stage in &section.stages {
            match &stage.work {
                StageWork::Kernel(kernel, grid) => self.kernel(kernel, grid, &stage.options, repeats)?,
                StageWork::BuiltIn(operation) => {
                    let operation =
                        stage.options.check_none().and(operation.as_deref().map_err(Error::clone))?;
                    self.built_ins.add(operation, self.context, self.plan)?;
                }
            }
        }
        let until = section
            .until
            .as_ref()
            .map(|(read_as, test)| self.tested(read_as).map(|region| (region, Arc::clone(test))));
        self.plan.repeat(start, section.rounds, until.transpose()?);
        self.built_ins.tasks.retain(|own| own.tasks.end <= self.plan.tasks().len());
        Ok(())
    }

    fn tested(&self, read_as: &NamedBuffer) -> Result<Region> {
        let (name, at) = (&read_as.name, self.chain.find(&read_as.name)?);
        let buffer = &self.chain.buffers[at];
        if buffer.texture.is_some() {
            return Err(Error::input(format!("`{name}` is a texture, but `repeat_until` needs a buffer")));
        }
        let (bytes, same_type) = (buffer.bytes(), buffer.element_name == read_as.element_name);
        if !(4..=MAX_TESTED_BYTES).contains(&bytes) || !bytes.is_multiple_of(4) {
            return Err(Error::input(format!(
                "`{name}` is {bytes} bytes, but `repeat_until` takes 4 to {MAX_TESTED_BYTES}, in multiples of 4"
            )));
        }
        if !same_type {
            return Err(Error::input(format!(
                "`{name}` holds {}, but the closure of `repeat_until` takes {}",
                buffer.element_name, read_as.element_name
            )));
        }
        Ok(self.regions[at])
    }

    fn program(&mut self, kernel: &Kernel, grid: &Grid, options: &StageOptions) -> Result<Arc<Program>> {
        let (chain, source) = (self.chain, kernel.source());
        let entry = match (grid, &options.entry) {
            (Grid::Loops(_), Some(entry)) => {
                return Err(Error::input(format!("a loop nest runs `body`, and not `{entry}`")));
            }
            (Grid::Loops(_), None) => None,
            (_, wanted) => Some(kernel.entry(wanted.as_deref())?),
        };
        let about_source = |error: Error| error.about(&source.name);
        let overrides = chain.overrides(source, options).map_err(about_source)?;
        let program = kernel.program(
            self.context,
            entry,
            (grid.counts_invocations(), self.has_suspendable),
            options.out_of_bounds,
            overrides,
            chain.resources((source, options), &self.context.device).map_err(about_source)?,
        )?;

        self.has_suspendable |= program.suspension.is_some();
        Ok(program)
    }

    /// The most workgroups of a stage that may be unfinished at once, which its part of the pool has room for.
    fn slots(&self, program: &Program) -> Result<u32> {
        let Some(suspension) = &program.suspension else { return Ok(1) };
        let device = &self.context.device;
        // Each dispatch that resumes workgroups also starts those that it has no time for, which must not take long.
        let (most_bytes, most_slots) = match device.kind {
            DeviceKind::Software => (16 << 20, 256),
            DeviceKind::Discrete => (256 << 20, 1 << 18),
            _ => (64 << 20, 1 << 15),
        };
        // A workgroup can wait only for one that has a slot.
        let most_slots = if suspension.may_wait { most_slots.max(4096) } else { most_slots };
        let (bytes, limit) = (suspension.frame_bytes(), device.limits.binding_bytes / 2);
        if bytes > limit {
            let message = format!(
                "a workgroup of `{}` needs {bytes} bytes to be suspended, and this device allows {limit}",
                program.name
            );
            return Err(Error::new(crate::ErrorKind::Kernel, message).with_hint("use a smaller workgroup"));
        }
        let room = (self.context.free_memory().saturating_sub(self.plan.temporary_bytes()) / 4)
            .min(limit)
            .min(most_bytes);
        Ok(1 << (room / bytes).clamp(1, program.max_workgroups().unwrap_or(most_slots).into()).ilog2())
    }

    fn kernel(&mut self, kernel: &Kernel, grid: &Grid, options: &StageOptions, repeats: bool) -> Result<()> {
        let (chain, program) = (self.chain, self.program(kernel, grid, options)?);
        let about_source = |error: Error| error.about(&kernel.source().name);
        let shape = grid.shape(program.workgroup_size).map_err(about_source)?;
        self.check_barriers(&program, grid, &shape).map_err(about_source)?;
        let steps = steps(&program, options).map_err(about_source)?;
        if shape.window.workgroups() == 0 || steps == 0 {
            return Ok(());
        }
        let bindings = chain.bind(
            (kernel, &program, options),
            shape.nest.as_ref(),
            &self.regions,
            (self.plan, &self.context.device),
        );
        let mut bindings = bindings.map_err(about_source)?;
        chain
            .bind_handles(
                ((kernel.source(), options), &program),
                &self.regions,
                (self.plan, &self.context.device),
                &mut bindings,
            )
            .map_err(about_source)?;
        if let Some(arrays) = &program.large_arrays {
            // A binding cannot be empty.
            bindings
                .regions
                .push(self.plan.uniform([bytemuck::cast_slice(&arrays.tables), &[0; 4][..]].concat()));
            let workgroups = if grid.source().is_some() { u32::MAX } else { shape.window.workgroups() };
            if let Some(frames) = arrays.frames {
                let bytes = u64::from(workgroups.min(frames.max_workgroups)) * frames.workgroup_bytes;
                bindings.regions.push(self.frames(&program, bytes).map_err(about_source)?);
            }
        }
        let slots = self.slots(&program).map_err(about_source)?;
        if program.binds_pool {
            let frames = if grid.source().is_some() { slots } else { slots.min(shape.window.workgroups()) };
            bindings.regions.push(
                self.plan.frame_pool(frames, program.suspension.as_ref().map_or(0, |own| own.frame_bytes())),
            );
        }
        let grid_source =
            grid.source().map(|name| self.grid_source(name, grid.counts_invocations())).transpose()?;
        let add = |planner: &mut Self, window| {
            for piece in pieces(window) {
                let stage = planner.stage(&program, &bindings, piece, options, steps);
                planner.plan.stage(Stage { grid_source, slots, ..stage });
            }
        };
        let Some((name, row_len)) = &options.rows else {
            add(self, shape.window);
            return Ok(());
        };
        if repeats || grid_source.is_some() {
            return Err(Error::input(format!(
                "rows of `{name}` cannot be final in a stage that repeats or has its grid in a buffer"
            )));
        }
        let (buffer, row_bytes) = self.rows(name, *row_len, shape.outer.1)?;
        let mut early = 0;
        for (window, rows) in shape.bands(self.band) {
            early = self.delivered.get(&buffer).map_or(0, |(end, _)| *end);
            add(self, window);
            // Transfers move whole words, so the odd bytes of a row come with the next band.
            self.read(buffer, chain.buffers[buffer].on_device(rows as u64 * row_bytes), Some(row_bytes));
        }
        self.read(buffer, self.regions[buffer].bytes, Some(row_bytes));
        self.early_rows.extend((early > 0).then_some((buffer, early, row_bytes)));
        Ok(())
    }

    fn frames(&mut self, program: &Program, bytes: u64) -> Result<Region> {
        let (name, limit) = (&program.name, self.context.device.limits.binding_bytes);
        if bytes > limit {
            let message = format!(
                "a workgroup of `{name}` needs {bytes} bytes for its arrays, and this device allows {limit}"
            );
            return Err(Error::new(crate::ErrorKind::Kernel, message).with_hint("use a smaller workgroup"));
        }
        Ok(self.frames.scratch(self.plan, bytes as usize))
    }

    fn check_barriers(&self, program: &Program, grid: &Grid, shape: &Shape) -> Result<()> {
        match grid {
            Grid::Loops(_) if program.has_barriers => {
                return Err(Error::input("a loop's `body` cannot have barriers"));
            }
            Grid::Count(_) => program.check_count(shape.window.count)?,
            _ => {}
        }
        Ok(())
    }

    fn grid_source(&self, name: &str, invocations: bool) -> Result<GridSource> {
        let at = self.chain.find(name)?;
        let buffer = &self.chain.buffers[at];
        if buffer.texture.is_some() {
            return Err(Error::input(format!("`{name}` is a texture, and a grid is read from a buffer")));
        }
        if ![4, 8, 12].contains(&buffer.bytes()) || buffer.scalar().is_some_and(|scalar| scalar != "u32") {
            return Err(Error::input(format!(
                "a grid is 1 to 3 of u32, but `{name}` has {} of {}",
                buffer.len, buffer.element_name
            )));
        }
        Ok(GridSource { region: self.regions[at], invocations })
    }

    fn stage(
        &mut self,
        program: &Arc<Program>,
        bindings: &Bindings,
        window: Window,
        options: &StageOptions,
        steps: u32,
    ) -> Stage {
        let device = &self.context.device;
        let (workgroups, wave) = (window.workgroups(), device.saturating_workgroups() * WAVE_FACTOR);
        // What was learnt holds only for the same parameters, since one of them may be a loop's length.
        // Tiny stages of one chain are taken to be alike, or each would need a slice to itself.
        let parameters = match workgroups <= device.saturating_workgroups() {
            true => *self.tiny.entry(program.id).or_insert(bindings.parameters),
            false => bindings.parameters,
        };
        let key = hash((program.id, parameters, window.extent, program.has_loops.then_some(window.origin)));
        let max_steps =
            options.max_steps.unwrap_or(if device.may_cap_loops() { CAPPED_MAX_STEPS } else { usize::MAX });
        let invocations: u32 = program.workgroup_size.iter().product();
        Stage {
            resources: bindings.resources.clone(),
            written_resources: bindings.written_resources.clone(),
            max_steps: max_steps.clamp(1, steps as usize) as u32,
            wave,
            weight: f64::from(workgroups) * f64::from(steps) * f64::from(invocations),
            ..Stage::new(
                Arc::clone(program),
                bindings.regions.clone(),
                if options.in_order || program.suspension.as_ref().is_some_and(|own| own.may_wait) {
                    window
                } else {
                    window.scattered()
                },
                steps,
                Work::new(key, false),
            )
        }
    }

    /// The buffer that has final rows, and the bytes in one.
    fn rows(&self, name: &str, row_len: usize, rows: usize) -> Result<(usize, u64)> {
        let at = self.chain.find(name)?;
        let buffer = &self.chain.buffers[at];
        if buffer.new_store.is_none() || self.delivered.contains_key(&at) {
            return Err(Error::input(format!(
                "`{name}` must be an output, and only one stage may name it in `final_rows`"
            )));
        }
        if row_len.checked_mul(rows) != Some(buffer.len) || buffer.bytes() == 0 {
            return Err(Error::input(format!(
                "`{name}` has {} elements, which is not {rows} rows of {row_len}",
                buffer.len
            )));
        }
        Ok((at, (row_len * buffer.element_bytes) as u64))
    }

    /// Reads what has not been read of a buffer, up to `end`.
    fn read(&mut self, buffer: usize, end: u64, row_bytes: Option<u64>) {
        let start = self.delivered.get(&buffer).map_or(0, |(start, _)| *start);
        let readback = self.plan.read(self.regions[buffer].part(start, end - start), row_bytes.is_some());
        self.readbacks.insert(readback, (buffer, Purpose::Output { start, row_bytes }));
        self.delivered.insert(buffer, (end, self.plan.here()));
    }

    fn read_outputs(&mut self) -> Result<()> {
        for (at, buffer) in self.chain.buffers.iter().enumerate() {
            let region = self.regions[at];
            match self.delivered.get(&at) {
                Some(&(_, after)) if self.plan.writes_since(after, region.buffer) => {
                    return Err(Error::input(format!(
                        "rows of `{}` are not final, as a later stage can write it",
                        buffer.name
                    )));
                }
                None if buffer.new_store.is_some() => self.read(at, region.bytes, None),
                _ => {}
            }
        }
        // Only the user says that those rows were final, so the output does not rest on it.
        for &(buffer, bytes, row_bytes) in &self.early_rows {
            let readback = self.plan.read(self.regions[buffer].part(0, bytes), false);
            self.readbacks.insert(readback, (buffer, Purpose::Recheck { row_bytes }));
        }
        self.plan.restore_from_snapshots();
        if let Some((every, names)) = &self.chain.snapshots {
            for name in names {
                let buffer = self.chain.find(name)?;
                if let Start::Device(resident) = &self.chain.buffers[buffer].start {
                    resident.check_transfer(false)?;
                }
                let readback = self.plan.read_periodically(self.regions[buffer], every.as_secs_f64());
                self.readbacks.insert(readback, (buffer, Purpose::Snapshot));
            }
        }
        Ok(())
    }
}

fn steps(program: &Program, options: &StageOptions) -> Result<u32> {
    let name = &program.name;
    match (options.steps, program.has_steps) {
        (None, false) => Ok(1),
        (None, true) => {
            Err(Error::input(format!("`{name}` reads `steps`, but was given no number of steps")))
        }
        (Some(_), false) => Err(Error::input(format!(
            "`{name}` was given steps, but does not read `steps.begin` and `steps.end`"
        ))
        .with_hint("read `steps.begin` and `steps.end` in the kernel; gpuslice declares `steps` for you")),
        (Some(steps), true) => {
            program.check_steps(steps)?;
            u32::try_from(steps)
                .map_err(|_| Error::input(format!("{steps} steps are more than the limit of {}", u32::MAX)))
        }
    }
}
