//! The requests that start jobs, and the arrays that their parts and results travel as.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::create::{LiveInstance, state_bytes};
use super::operands::Operands;
use super::pending_job::PendingJob;
use super::quota::{Charge, product};
use super::stages::stages;
use crate::channel::WorkerThread;
use crate::ops::matching::Room;
use crate::protocol::{self, Element, Part, Payload, Request, Source, duration, with_element};
use crate::scheduler::SMALL_BYTES;
use crate::util::lock;
use crate::{
    BufferPart, Chain, Engine, Error, Match, MatchPart, Matches, MatrixPart, Outputs, Result, SavedState,
    Texture, TextureDescriptor, VectorPart,
};

pub(super) fn start(
    request: Request,
    engine: &Engine,
    mut from: Operands,
    pending: PendingJob,
) -> Result<()> {
    match request {
        Request::Write { buffer, from: source } => {
            let values = match source {
                Source::Array(number) => from.array(number)?.reinterpreted::<u8>(),
                source => from.data(source)?,
            };
            let job = engine.spawn_write(&from.bytes_of(buffer)?, values)?;
            pending.holding(from).track_whole(job, |_| Payload::default())
        }
        Request::Download { buffer, element } => {
            let source = from.bytes_of(buffer)?;
            let (bytes, size) = (source.len(), element.bytes());
            if !bytes.is_multiple_of(size) {
                return Err(Error::input(format!(
                    "buffer {buffer} has {bytes} bytes, which are not whole elements of {size}"
                )));
            }
            from.reserve("the result", bytes as u64)?;
            let job = engine.spawn_download(&source)?;
            pending.holding(from).track_whole(job, move |bytes| {
                let mut payload = Payload::default();
                payload.add_bytes("values", element, bytes);
                payload
            })
        }
        Request::Matmul(request) => matmul(&request, engine, from, pending),
        Request::Spmv(request) => spmv(&request, engine, from, pending),
        Request::Nearest(request) => nearest(&request, engine, from, pending),
        Request::Primitive(request) => super::primitives::start(&request, engine, from, pending),
        Request::Chain(request) => chain(request, engine, from, pending),
        Request::Save { instance } => {
            let live = from.resource::<Mutex<LiveInstance>>(instance, "an instance")?;
            let live = &mut *lock(&live.value);
            from.reserve("the saved state", live.instance.procedure().sizes().state)?;
            from.held.push(Arc::<Charge>::clone(&live.state));
            *live.instance.engine_mut() = engine.clone();
            let job = live.instance.spawn_save()?;
            pending.holding(from).track_whole(job, outputs)
        }
        Request::Burn { ms } => {
            pending.track_whole(engine.burn(duration(ms)?).spawn()?, |()| Payload::default())
        }
        _ => Err(Error::internal("the request is no job")),
    }
}

impl PendingJob<'_> {
    /// With partials, a result that they make up is not sent again.
    fn unless_in_parts<T>(&self, pack: fn(T) -> Payload<'static>) -> fn(T) -> Payload<'static> {
        if self.partials { |_| Payload::default() } else { pack }
    }
}

fn matmul(
    request: &protocol::Matmul,
    engine: &Engine,
    mut from: Operands,
    pending: PendingJob,
) -> Result<()> {
    let matmul = from.matmul(engine, request)?;
    if let Some(to) = &request.to {
        let job = matmul.spawn_on_device(from.matrix(to)?)?;
        return pending.holding(from).track_whole(job, |()| Payload::default());
    }
    from.reserve("the result", product([request.a.rows, request.b.columns, 4]))?;
    let part = |MatrixPart { rows, columns, values }| {
        (
            Part { columns: Some([columns.start, columns.end]), ..Part::of(&rows) },
            Payload::of("values", values),
        )
    };
    let whole = pending.unless_in_parts(|matrix: crate::Matrix| Payload::of("values", matrix));
    pending.holding(from).track(matmul.spawn()?, part, whole)
}

fn spmv(request: &protocol::Spmv, engine: &Engine, mut from: Operands, pending: PendingJob) -> Result<()> {
    let (spmv, rows) = from.spmv(engine, request)?;
    if let Some(to) = request.to {
        let job = spmv.spawn_on_device(&from.buffer(to)?)?;
        return pending.holding(from).track_whole(job, |()| Payload::default());
    }
    from.reserve("the result", product([rows, 4]))?;
    let part = |VectorPart { rows, values }| (Part::of(&rows), Payload::of("values", values));
    let whole = pending.unless_in_parts(|values: Vec<f32>| Payload::of("values", values));
    pending.holding(from).track(spmv.spawn()?, part, whole)
}

fn nearest(
    request: &protocol::Nearest,
    engine: &Engine,
    mut from: Operands,
    pending: PendingJob,
) -> Result<()> {
    let (search, pairs) = from.nearest(engine, request)?;
    let (mask, radius) =
        (request.mask.map(|mask| from.array(mask)?.data()).transpose()?, request.radius.as_ref());
    if let Some([indices, distances]) = request.to {
        let job = search
            .for_a_client(mask, None)?
            .of_one_pair()
            .spawn_on_device(&from.buffer(indices)?, &from.buffer(distances)?)?;
        return pending.holding(from).track_whole(job, |()| Payload::default());
    }
    let each = match request.k {
        _ if request.ratio.is_some() || request.cross_check => 1,
        k => k.unwrap_or(if radius.is_some() { usize::MAX } else { 1 }),
    };
    let most = pairs.iter().map(|&[queries, train]| product([queries, each.min(train), size_of::<Match>()]));
    // What lies within a radius is not known beforehand, and is counted as it is found.
    let bytes = if radius.is_some() { 0 } else { most.fold(0, u64::saturating_add) };
    let room = Arc::new(from.session.quota.charge("the result", bytes)?);
    from.held.push(Arc::<Charge>::clone(&room));

    let job = search.for_a_client(mask, radius.map(|_| room as _))?.spawn()?;
    let part = |MatchPart { pair, queries, matches }| {
        (Part { pair: Some(pair), ..Part::of(&queries) }, found(vec![matches]))
    };
    let whole = pending.unless_in_parts(found);
    pending.holding(from).track(job, part, whole)
}

impl Room for Charge {
    fn hold(&self, matches: usize) -> bool {
        self.grow_to(product([matches, size_of::<Match>()]))
    }
}

fn found(pairs: Vec<Matches>) -> Payload<'static> {
    let all = || pairs.iter().flatten();
    let mut payload =
        Payload::of("indices", all().map(|one| [one.query, one.image, one.train]).collect::<Vec<_>>());
    payload.add("distances", all().map(|one| one.distance).collect::<Vec<_>>());
    payload.add("counts", pairs.iter().map(|matches| matches.len() as u64).collect::<Vec<_>>());
    payload
}

fn chain(request: protocol::Chain, engine: &Engine, mut from: Operands, pending: PendingJob) -> Result<()> {
    let (mut chain, mut grids) = (engine.chain(), 0.0);
    for slot in &request.buffers {
        chain = with_element!(slot.element, T => match slot.texture {
            Some(texture) => add_texture::<T>(chain, slot, texture, &mut from)?,
            None => add_buffer::<T>(chain, slot, &mut from)?,
        });
    }
    chain = request.samplers.iter().fold(chain, |chain, (name, sampler)| chain.sampler(name, *sampler));
    chain = request.set.get()?.into_iter().fold(chain, |chain, (name, value)| chain.set(&name, value));
    for section in request.sections {
        chain = chain
            .repeat(section.rounds, stages(&from.pending_stage(engine, section.stages)?, None, &mut grids)?);
    }
    if let Some(snapshots) = request.snapshots.filter(|_| pending.partials) {
        let mut names: Vec<_> = snapshots.buffers.iter().map(String::as_str).collect();
        names.sort_unstable();
        names.dedup();
        chain = chain.snapshots(duration(snapshots.every_ms)?, &names);
    }
    let elements: HashMap<_, _> = request.buffers.into_iter().map(|slot| (slot.name, slot.element)).collect();
    let part = move |partial: BufferPart| {
        let (name, mut payload) = (partial.name.clone(), Payload::default());
        let part =
            Part { is_final: partial.is_final, fraction: Some(partial.fraction), ..Part::of(&partial.range) };
        payload.add_bytes(&name, elements.get(&name).copied().unwrap_or_default(), partial.values::<u8>());
        (part, payload)
    };
    pending.holding(from).track(chain.spawn()?, part, outputs)
}

fn add_buffer<T: bytemuck::Pod + Send + Sync>(
    chain: Chain<'static>,
    slot: &protocol::Slot,
    from: &mut Operands,
) -> Result<Chain<'static>> {
    let (name, data) = (&slot.name, slot.from.map(|source| from.data::<T>(source)).transpose()?);
    let len = match (slot.length, &data) {
        (Some(length), None) => length,
        (None, Some(data)) => data.len(),
        _ => return Err(Error::input(format!("`{name}` needs either a `length` or what it is `from`"))),
    };
    // A buffer that is on the device already is counted there.
    let copies = usize::from(!matches!(slot.from, Some(Source::Buffer(_)))) + usize::from(slot.returned);
    from.reserve(&format!("`{name}`"), product([len, size_of::<T>(), copies]))?;
    Ok(match (data, slot.returned) {
        (Some(data), true) => chain.in_out(name, data),
        (Some(data), false) => chain.input(name, data),
        (None, true) => chain.output::<T>(name, len),
        (None, false) => chain.scratch::<T>(name, len),
    })
}

fn add_texture<T: bytemuck::Pod + Send + Sync>(
    chain: Chain<'static>,
    slot: &protocol::Slot,
    texture: TextureDescriptor,
    from: &mut Operands,
) -> Result<Chain<'static>> {
    let (name, is_on_device) = (&slot.name, matches!(slot.from, Some(Source::Buffer(_))));
    let bytes = [(!is_on_device).then(|| texture.device_bytes()), slot.returned.then(|| texture.bytes())];
    from.reserve(&format!("`{name}`"), bytes.into_iter().flatten().fold(0, u64::saturating_add))?;
    if let Some(length) = slot.length {
        texture.check_texels(product([length, size_of::<T>()]), std::any::type_name::<T>())?;
    }
    Ok(match (slot.from, slot.returned) {
        (Some(Source::Buffer(handle)), is_returned) => {
            let own = &from.resource::<Texture>(handle, "a texture")?.value;
            if own.descriptor() != texture {
                return Err(Error::input(format!(
                    "`{name}` is a {texture}, but handle {handle} is a {}",
                    own.descriptor()
                )));
            }
            texture.check_texels(
                (own.texels.len() / size_of::<T>() * size_of::<T>()) as u64,
                std::any::type_name::<T>(),
            )?;
            chain.returned_texture::<T>(name, own, is_returned)
        }
        (Some(source), true) => chain.in_out_texture(name, texture, from.data::<T>(source)?),
        (Some(source), false) => chain.input_texture(name, texture, from.data::<T>(source)?),
        (None, true) => chain.output_texture::<T>(name, texture),
        (None, false) => chain.scratch_texture(name, texture),
    })
}

fn outputs(outputs: Outputs) -> Payload<'static> {
    let mut payload = Payload::default();
    for (name, element, bytes) in outputs.into_bytes() {
        payload.add_bytes(&name, Element::named(element), bytes);
    }
    payload
}

/// Says whether the call has been left for this thread to [`drive`](Engine::drive).
pub(super) fn call(
    request: protocol::Call,
    engine: &Engine,
    mut from: Operands,
    pending: PendingJob,
) -> Result<bool> {
    let live = from.resource::<Mutex<LiveInstance>>(request.instance, "an instance")?;
    let LiveInstance { instance, pending_stages, state } = &mut *lock(&live.value);
    from.held.push(Arc::<Charge>::clone(state));
    let pending_stages = request
        .stages
        .map(|stages| from.pending_stage(engine, stages).map(Arc::from))
        .transpose()?
        .or(pending_stages.clone());
    *instance.engine_mut() = if engine.is_real_time() { engine.for_a_stream() } else { engine.clone() };
    let (sizes, before) = (instance.procedure().sizes(), Arc::clone(instance.settings_mut()));
    let brought: u64 = from.arrays.iter().map(|array| array.label.bytes()).sum();
    let frames = request.frames.map_or(brought / sizes.frame_in.max(1), |frames| frames as u64).max(1);
    // The thread that writes stops when the client does. A large call would then keep memory that others wait for.
    let is_small = brought.max(sizes.frame_out.saturating_mul(frames)) <= SMALL_BYTES;
    if is_small {
        let outbox = from.session.outbox.clone();
        instance.engine_mut().worker = Some(WorkerThread::through(move |closure| outbox.send_chore(closure)));
    }
    request.set.get()?.into_iter().for_each(|(name, value)| instance.set_unchecked(&name, value));
    let start = || {
        let mut call = request.frames.into_iter().fold(instance.call(), crate::Call::frames);
        for array in &from.arrays {
            call =
                with_element!(array.label.element, T => call.input(&array.label.name, array.values::<T>()?));
        }
        call.spawn_with(|frames| {
            from.reserve("the outputs", sizes.frame_out.saturating_mul(frames as u64))?;
            pending_stages.map(|pending_stages| stages(&pending_stages, Some(frames), &mut 0.0)).transpose()
        })
    };
    let job = start().inspect_err(|_| *instance.settings_mut() = before)?;
    pending.holding(from).track_whole(job, outputs).map(|()| is_small && engine.is_real_time())
}

/// Without a state, it resets.
pub(super) fn restore(instance: u64, state: Option<usize>, mut from: Operands) -> Result<()> {
    let live = from.resource::<Mutex<LiveInstance>>(instance, "an instance")?;
    let live = &mut *lock(&live.value);
    // Calls that have yet to end keep the old state.
    let is_shared = Arc::strong_count(&live.state) > 1;
    let charge =
        is_shared.then(|| from.session.quota.charge("the state", state_bytes(live.instance.procedure())));
    let charge = charge.transpose()?;
    match state {
        Some(state) => live.instance.restore(&SavedState::from_bytes(from.array(state)?.values()?)?)?,
        None => live.instance.reset()?,
    }
    charge.into_iter().for_each(|charge| live.state = Arc::new(charge));
    Ok(())
}
