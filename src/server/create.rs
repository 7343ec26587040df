//! The requests that make something for a handle.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::operands::Operands;
use super::quota::{Charge, product};
use super::session::Resource;
use super::stages::{PendingStage, stages};
use crate::ops::dsp::most_fir_bytes;
use crate::protocol::{self, Element, ProcedureName, Request, Slot, Source, duration, with_element};
use crate::util::zeroed;
use crate::{Descriptors, Engine, Error, Instance, Kernel, Procedure, Result, SparseMatrix};

/// One client's stream may not cut everybody's work finer than this.
const LEAST_SLICE: Duration = Duration::from_micros(250);
/// A state is on the device and in a snapshot, twice each. The rest stands for its share of the log of calls.
const STATE_COPIES: u64 = 8;
/// A parsed kernel takes this many times its text's memory.
const KERNEL_GROWTH: u64 = 32;

/// A type, with the stages that a client has given it.
pub(super) struct Type {
    procedure: Procedure,
    pending_stages: Option<Arc<[PendingStage]>>,
}

pub(super) struct LiveInstance {
    pub instance: Instance,
    pub pending_stages: Option<Arc<[PendingStage]>>,
    /// That of its present state, which the calls on that hold too.
    pub state: Arc<Charge>,
}

pub(super) fn state_bytes(procedure: &Procedure) -> u64 {
    procedure.sizes().state.saturating_mul(STATE_COPIES)
}

pub(super) fn handle_of(request: &Request) -> Option<u64> {
    use Request::*;
    match request {
        Buffer { handle, .. }
        | Texture { handle, .. }
        | Kernel { handle, .. }
        | Descriptors { handle, .. }
        | SparseMatrix { handle, .. }
        | Fir { handle, .. }
        | Biquads { handle, .. }
        | Instantiate { handle, .. }
        | Deadline { handle, .. } => Some(*handle),
        Procedure(procedure) => Some(procedure.handle),
        _ => None,
    }
}

/// Only one thread makes a client's handles.
pub(super) fn make(request: Request, mut from: Operands) -> Result<()> {
    let (engine, handle) = (from.session.engine()?, handle_of(&request).unwrap_or_default());
    from.session.check_free(handle)?;
    match request {
        Request::Buffer { bytes, volatile, .. } => {
            from.reserve("the buffer", bytes as u64)?;
            keep(handle, engine.durable_buffers(!volatile).zeros::<u8>(bytes)?, from)
        }
        Request::Texture { texture, volatile, .. } => {
            from.reserve("the texture", texture.device_bytes())?;
            keep(handle, engine.durable_buffers(!volatile).create_texture(texture)?, from)
        }
        Request::Kernel { name, wgsl, .. } => {
            let text = from.array(wgsl)?.clone();
            from.reserve("the kernel", text.label.bytes().saturating_mul(KERNEL_GROWTH))?;
            let text = str::from_utf8(text.values()?)
                .map_err(|cause| Error::input(format!("`wgsl` is not text: {cause}")))?;
            let name = if name.is_empty() { format!("kernel {handle}") } else { super::status::shown(&name) };
            keep(handle, Kernel::of_a_client(&name, text)?, from)
        }
        Request::Descriptors { width, images, buffer: Some(buffer), element, .. } => {
            let set = match element.filter(|_| images.is_empty()) {
                Some(Element::U8) => Descriptors::new(from.buffer::<u8>(buffer)?, width),
                Some(Element::F16) => Descriptors::new(from.buffer::<half::f16>(buffer)?, width),
                Some(Element::F32) => Descriptors::new(from.buffer::<f32>(buffer)?, width),
                _ => Err(Error::input(
                    "descriptors in a `buffer` have a `type` of f32, f16 or u8, and no `images`",
                )),
            };
            keep(handle, set?, from)
        }
        Request::Descriptors { width, images, .. } => {
            keep(handle, descriptors(width, &images, &mut from)?, from)
        }
        Request::SparseMatrix { shape, pointers, columns, values, .. } => {
            // Its transpose may be made too.
            from.reserve(
                "the matrix",
                from.array(values)?.label.bytes().saturating_mul(2).saturating_add(product([4, shape[1]])),
            )?;
            let [pointers, columns] =
                [from.array(pointers)?.values::<u32>()?, from.array(columns)?.values()?];
            keep(
                handle,
                SparseMatrix::from_csr(shape, pointers, columns, from.array(values)?.values()?)?,
                from,
            )
        }
        Request::Procedure(request) => register(handle, procedure(*request, &engine, &mut from)?, from),
        Request::Fir { response, response_channels, channels, block, .. } => {
            let response = from.array(response)?.values()?;
            let bytes =
                most_fir_bytes(response.len() / response_channels.max(1), channels.min(1 << 16), block);
            drop(from.session.quota.charge("the filter", bytes)?);
            let filter = match block {
                Some(block) => Procedure::fir_in_blocks(response, response_channels, channels, block),
                None => Procedure::fir(response, response_channels, channels),
            };
            built_in(handle, filter?, from)
        }
        Request::Biquads { sections, channels, .. } => {
            built_in(handle, Procedure::biquads(from.array(sections)?.values()?, channels)?, from)
        }
        Request::Instantiate { procedure, .. } => {
            keep(handle, Mutex::new(instantiate(procedure, &engine, &mut from)?), from)
        }
        Request::Deadline { slice_ms, .. } => {
            keep(handle, engine.limit_slices(duration(slice_ms)?.max(LEAST_SLICE))?, from)
        }
        _ => Err(Error::internal("the request makes nothing")),
    }
}

fn keep<T: Any + Send + Sync>(handle: u64, value: T, from: Operands) -> Result<()> {
    let (session, resource) = (Arc::clone(&from.session), Resource { value, _held: from.into_held() });
    session.with(|own| drop(own.handles.insert(handle, Arc::new(resource))))
}

fn register(handle: u64, made: Type, from: Operands) -> Result<()> {
    let (session, id) = (Arc::clone(&from.session), made.procedure.id().to_owned());
    keep(handle, made, from).and_then(|()| session.with(|own| _ = own.types.insert(id, handle)))
}

fn built_in(handle: u64, procedure: Procedure, mut from: Operands) -> Result<()> {
    from.reserve("the filter", procedure.sizes().state + procedure.sizes().constants)?;
    register(handle, Type { procedure, pending_stages: None }, from)
}

fn descriptors(width: usize, images: &[usize], from: &mut Operands) -> Result<Descriptors<'static>> {
    let mut all = Descriptors::default();
    for (at, &image) in images.iter().enumerate() {
        let array = from.array(image)?.clone();
        // Rows are padded on the device, and an array may serve for several images.
        let padded = product([array.label.length / width.max(1), 16]).max(array.label.bytes());
        from.reserve("the descriptors", padded - if at == image { array.label.bytes() } else { 0 })?;
        let more = match array.label.element {
            Element::U8 => Descriptors::new::<u8>(array.data()?, width),
            Element::F16 => Descriptors::new::<half::f16>(array.data()?, width),
            _ => Descriptors::new::<f32>(array.data()?, width),
        };
        all.add(&more?)?;
    }
    Ok(all)
}

fn procedure(request: protocol::Procedure, engine: &Engine, from: &mut Operands) -> Result<Type> {
    let mut procedure = Procedure::new(&super::status::shown(&request.type_id));
    for (ports, is_input) in [(&request.inputs, true), (&request.outputs, false)] {
        for port in ports {
            from.reserve("a frame", port.bytes())?;
            let add = with_element!(port.element, T => if is_input { Procedure::input::<T> } else { Procedure::output::<T> });
            procedure = add(procedure, &port.name, port.length);
        }
    }
    for (slots, is_state) in [(&request.state, true), (&request.constants, false)] {
        for slot in slots {
            procedure = with_element!(slot.element, T => {
                let add = if is_state { Procedure::state::<T> } else { Procedure::constant::<T> };
                add(procedure, &slot.name, starting_values(slot, from)?)
            });
        }
    }
    procedure = request
        .set
        .get()?
        .into_iter()
        .fold(procedure, |procedure, (name, value)| procedure.set(&name, value));
    let pending_stages = from.pending_stage(engine, request.stages)?;
    // Calls bring their own stages. These are what an instance compiles.
    procedure = stages(&pending_stages, Some(1), &mut 0.0)?.into_iter().fold(procedure, Procedure::stage);
    Ok(Type { procedure, pending_stages: Some(pending_stages.into()) })
}

fn starting_values<T: bytemuck::Pod>(slot: &Slot, from: &mut Operands) -> Result<Vec<T>> {
    match (slot.length, slot.from) {
        _ if slot.texture.is_some() => {
            Err(Error::input(format!("`{}` is a texture, and a procedure has only buffers", slot.name)))
        }
        (Some(length), None) => {
            from.reserve(&slot.name, product([length, size_of::<T>()])).and_then(|()| zeroed(length))
        }
        (None, Some(Source::Array(number))) => {
            from.reserve(&slot.name, from.array(number)?.label.bytes())?;
            from.array(number)?.values().map(<[T]>::to_vec)
        }
        _ => Err(Error::input(format!(
            "`{}` needs either a `length` or an array that it is `from`",
            slot.name
        ))),
    }
}

fn instantiate(name: ProcedureName, engine: &Engine, from: &mut Operands) -> Result<LiveInstance> {
    let handle = match &name {
        ProcedureName::Handle(handle) => Some(*handle),
        ProcedureName::Id(id) => from.session.with(|own| own.types.get(id).copied())?,
    };
    let (procedure, pending_stages) = match (handle, name) {
        (None, ProcedureName::Id(id)) => (engine.procedure(&id)?, None),
        (handle, _) => {
            let known = &from.resource::<Type>(handle.unwrap_or_default(), "a procedure")?.value;
            (known.procedure.clone(), known.pending_stages.clone())
        }
    };
    from.reserve("the instance's constants", procedure.sizes().constants)?;
    let state = Arc::new(from.session.quota.charge("the instance's state", state_bytes(&procedure))?);
    Ok(LiveInstance { instance: engine.instantiate(&procedure)?, pending_stages, state })
}
