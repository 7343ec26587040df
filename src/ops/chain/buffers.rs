//! A chain's buffers, with their Rust types erased but remembered.

use std::any::{Any, type_name};
use std::borrow::Cow;
use std::ops::Range;
use std::sync::Arc;

use bytemuck::Pod;

use crate::kernel::{Access, Variable};
use crate::util::zeroed;
use crate::{Data, DeviceInfo, Error, Result, TextureDescriptor};

/// Contents that a buffer starts with.
pub(super) trait Contents: Send + Sync {
    fn bytes(&self) -> &[u8];
}

impl<T: Pod + Send + Sync> Contents for Data<'_, T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self.on_host())
    }
}

/// A `Vec` of the caller's type, which receives an output.
pub(crate) trait Store: Any + Send + Sync {
    fn bytes(&self) -> &[u8];

    fn bytes_mut(&mut self) -> &mut [u8];
}

impl<T: Pod + Send + Sync> Store for Vec<T> {
    fn bytes(&self) -> &[u8] {
        bytemuck::cast_slice(self)
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(self)
    }
}

impl Contents for Arc<dyn Store> {
    fn bytes(&self) -> &[u8] {
        Store::bytes(&**self)
    }
}

/// A store as the plain bytes that a plan writes.
pub(super) struct StoreBytes(pub Arc<dyn Store>);

impl AsRef<[u8]> for StoreBytes {
    fn as_ref(&self) -> &[u8] {
        Store::bytes(&*self.0)
    }
}

type NewStore = fn(usize) -> Result<Box<dyn Store>>;

pub(super) enum Start<'a> {
    Zeros,
    Host(Arc<dyn Contents + 'a>),
    Device(Arc<crate::plan::Resident>),
}

pub(super) struct NamedBuffer<'a> {
    pub name: String,
    pub start: Start<'a>,
    pub len: usize,
    pub element_bytes: usize,
    pub element_name: &'static str,
    /// Set if it is returned to the caller.
    pub new_store: Option<NewStore>,
    /// Set if it is a texture, whose texels its elements then are.
    pub texture: Option<TextureDescriptor>,
    /// The application's own view of that.
    pub view: Option<Arc<crate::plan::Resident>>,
}

impl<'a> NamedBuffer<'a> {
    pub fn zeros<T: Pod + Send + Sync>(name: &str, len: usize, returned: bool) -> Self {
        let new_store =
            returned.then_some::<fn(_) -> _>(|len| Ok(Box::new(zeroed::<T>(len)?) as Box<dyn Store>));
        Self {
            name: name.into(),
            start: Start::Zeros,
            len,
            element_bytes: size_of::<T>(),
            element_name: type_name::<T>(),
            new_store,
            texture: None,
            view: None,
        }
    }

    pub fn holding<T: Pod + Send + Sync>(name: &str, data: Data<'a, T>, returned: bool) -> Self {
        let empty = Self::zeros::<T>(name, data.len(), returned);
        let resident = data.on_device().map(|buffer| buffer.resident.clone());
        Self { start: resident.map_or_else(|| Start::Host(Arc::new(data)), Start::Device), ..empty }
    }

    /// Another buffer with its name and type. It must be one that is returned.
    pub fn resized<'b>(&self, len: usize, start: Start<'b>, returned: bool) -> NamedBuffer<'b> {
        let Self { element_bytes, element_name, .. } = *self;
        NamedBuffer {
            name: self.name.clone(),
            start,
            len,
            element_bytes,
            element_name,
            new_store: self.new_store.filter(|_| returned),
            texture: None,
            view: None,
        }
    }

    /// Zeros of its type and length. It must be one that is returned.
    pub fn store(&self) -> Result<Box<dyn Store>> {
        let new = self.new_store.ok_or_else(|| Error::internal("a buffer without a store"))?;
        new(self.len).map_err(|error| error.about(&self.name))
    }

    pub fn check_type<T>(&self) -> Result<()> {
        match self.element_name {
            own if own == type_name::<T>() => Ok(()),
            own => Err(Error::input(format!("`{}` holds {own}, not {}", self.name, type_name::<T>()))),
        }
    }

    /// What it starts with, if that is on the host.
    pub fn contents(&self) -> &[u8] {
        if let Start::Host(contents) = &self.start { contents.bytes() } else { &[] }
    }

    pub fn bytes(&self) -> u64 {
        (self.len as u64).saturating_mul(self.element_bytes as u64)
    }

    /// The offset on the host of some bytes that have come from the device, and those bytes without any padding.
    pub fn on_host<'b>(&self, offset: u64, bytes: &'b [u8]) -> (u64, Cow<'b, [u8]>) {
        self.texture.map_or((offset, bytes.into()), |own| (own.host_offset(offset), own.unpad(offset, bytes)))
    }

    /// The last place on the device, up to an offset on the host, at which a transfer can be cut.
    pub fn on_device(&self, offset: u64) -> u64 {
        self.texture.map_or(offset / 4 * 4, |own| own.padded_offset(offset))
    }

    /// The WGSL scalar that its elements are, or are arrays of. Bytes and structs are none, and fit any.
    pub fn scalar(&self) -> Option<&'static str> {
        crate::util::scalar_in(self.element_name)
    }

    /// Checks that a `range` of its bytes can be bound to `variable`.
    pub fn check(&self, variable: &Variable, range: Range<u64>, device: &DeviceInfo) -> Result<()> {
        let (bytes, name) = (range.end.saturating_sub(range.start), &variable.name);
        if self.texture.is_some() {
            return Err(Error::input(format!("`{name}` is a buffer, but `{}` is a texture", self.name)));
        }
        let is_whole = range == (0..self.bytes());
        let given = || match is_whole {
            true => {
                format!("{} has {} of {} ({bytes} bytes)", self.describe(name), self.len, self.element_name)
            }
            false => format!(
                "it is given the bytes {range:?} of {}, which holds {}",
                self.describe(name),
                self.element_name
            ),
        };
        let alignment = u64::from(device.offset_alignments[usize::from(variable.access != Access::Uniform)]);
        if !is_whole
            && (range.start.max(range.end) > self.bytes()
                || !range.start.is_multiple_of(alignment)
                || !bytes.is_multiple_of(4))
        {
            return Err(Error::input(format!(
                "`{name}` is given the bytes {range:?} of {}; a range must be within its {} bytes, start at a multiple of {alignment}, and have a length that is a multiple of 4",
                self.describe(name),
                self.bytes()
            )));
        }
        let (limit, kind) = match variable.access {
            Access::Uniform => (device.limits.uniform_bytes, "uniform"),
            _ => (device.limits.binding_bytes, "storage"),
        };
        if variable.access == Access::Uniform
            && matches!(&self.start, Start::Device(own) if !own.allows_uniform)
        {
            return Err(Error::input(format!(
                "`{name}` is a uniform, but {} was made without `BufferUsages::UNIFORM`",
                self.describe(name)
            ))
            .with_hint("make it with `Embedded::USAGE`, which includes that"));
        }
        if variable.bound_bytes(bytes) > limit {
            return Err(Error::input(format!(
                "{}, and one {kind} binding on {} holds {limit}",
                given(),
                device.name
            ))
            .with_hint("split it into several buffers"));
        }
        if let (Some(ours), Some(theirs)) = (self.scalar(), variable.scalar.as_deref())
            && ours != theirs
        {
            return Err(Error::input(format!("`{name}` holds {theirs}, but {}", given())));
        }
        let (least, header) = (variable.least_bytes, variable.header_bytes);
        // Padding is zeros. Anything else past the end of an array is data that the kernel would never see.
        let has_surplus = || {
            is_whole
                && self.contents().iter().skip(least.next_multiple_of(16) as usize).any(|&byte| byte != 0)
        };
        let needs = match variable.stride {
            None if bytes < least || variable.is_array && has_surplus() => format!("{least} bytes"),
            Some(_) if bytes < least && header > 0 => {
                format!("at least {least} bytes, which hold one element")
            }
            Some(_) if bytes < least => format!("at least one element ({least} bytes)"),
            Some(stride)
                if bytes > least && !(bytes - header).is_multiple_of(stride)
                    || self.straddles(stride, header)
                    || variable.scalar.is_none() && self.is_a_larger_struct(stride, header) =>
            {
                let header = if header > 0 { format!("{header} bytes and then ") } else { String::new() };
                format!("{header}whole elements of {stride} bytes")
            }
            _ if variable.in_threes && self.seems_unpadded() => "a fourth value after each x, y and z".into(),
            _ => return Ok(()),
        };
        let error = Error::input(format!("`{name}` needs {needs}, but {}", given()));
        Err(match variable.first_after_padding() {
            _ if variable.in_threes => error.with_hint(
                "a vec3 takes the room of a vec4, so give x, y, z and 0 for each, or declare scalars",
            ),
            Some((field, offset)) => error.with_hint(format!(
                "WGSL pads between fields, so that `{field}` starts at byte {offset}; pad yours in the same places, or `set` each field"
            )),
            None if variable.scalar.is_none() => error.with_hint(
                "WGSL starts a vec2 at a multiple of 8 bytes, and a vec3 or vec4 at a multiple of 16, so padding may belong between the fields",
            ),
            None => error,
        })
    }

    /// Whether each of its elements is one Rust struct that would fill several elements of a plain array.
    fn is_a_larger_struct(&self, stride: u64, header: u64) -> bool {
        let is_struct = self.element_name.contains("::") && !self.element_name.starts_with('[');
        header == 0 && is_struct && self.element_bytes as u64 > stride
    }

    /// Whether its elements and those of a plain array cannot line up, as `[f32; 3]` and `vec3f` cannot.
    fn straddles(&self, stride: u64, header: u64) -> bool {
        let own = self.element_bytes as u64;
        header == 0 && !stride.is_multiple_of(own) && !own.is_multiple_of(stride)
    }

    /// Whether it is plain scalars that make whole threes, and whose every fourth differs, as padding does not.
    fn seems_unpadded(&self) -> bool {
        let fourths = || self.contents().chunks_exact(self.element_bytes).skip(3).step_by(4);
        self.scalar() == Some(self.element_name.rsplit("::").next().unwrap_or_default())
            && self.len.is_multiple_of(3)
            && fourths().any(|fourth| Some(fourth) != fourths().next())
    }

    fn describe(&self, variable: &str) -> String {
        if self.name == variable { "its buffer".into() } else { format!("buffer `{}`", self.name) }
    }
}
