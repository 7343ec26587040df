//! The application's own buffers, textures, samplers and bind groups, as jobs take them.

use std::sync::Arc;

use bytemuck::Pod;

use super::embedded::Embedded;
use crate::data::SamplerSource;
use crate::gpu::{self, Object};
use crate::plan::Resident;
use crate::util::lock;
use crate::{Buffer, Error, Result, Sampler, Stage, Texture};

/// A kernel may load a buffer's last values as a whole `vec4`.
const SIZE_MULTIPLE: u64 = 16;

const MAX_LAYOUTS: usize = 256;

/// One of your own bind groups with its layout, for [`Stage::bind_group`].
#[derive(Clone, Debug)]
pub struct BindGroup([Arc<Resident>; 2]);

impl Embedded {
    /// Wraps your own buffer as a [`Buffer`] of `T`, without a copy. It must have the usages in
    /// [`USAGE`](Self::USAGE), and its size must be a multiple of 16. For other lengths, use
    /// [`padded_buffer`](Self::padded_buffer).
    ///
    /// The engine keeps no copy of it in host memory, and so cannot restore it. A job that writes it fails if
    /// the device is lost or a slice does not run completely. After a lost device, so does any job that uses
    /// it.
    pub fn buffer<T: Pod>(&self, buffer: &wgpu::Buffer) -> Result<Buffer<T>> {
        let (bytes, missing) = (buffer.size(), Self::USAGE - wgpu::BufferUsages::UNIFORM - buffer.usage());
        if !missing.is_empty() {
            return Err(Error::input(format!("the buffer was made without {missing:?}"))
                .with_hint("add `Embedded::USAGE`"));
        }
        if !bytes.is_multiple_of(SIZE_MULTIPLE)
            || !bytes.is_multiple_of(size_of::<T>() as u64)
            || size_of::<T>() == 0
        {
            let sizes = format!("{SIZE_MULTIPLE} and of its elements' {}", size_of::<T>());
            return Err(Error::input(format!(
                "the buffer has {bytes} bytes, which must be a multiple of {sizes}"
            ))
            .with_hint("round its size up, and give the number of elements to `padded_buffer`"));
        }
        let resident = self.wrap(Object::Buffer(buffer.clone()), |resident| {
            (resident.bytes, resident.allows_uniform) =
                (bytes, buffer.usage().contains(wgpu::BufferUsages::UNIFORM));
        })?;
        Ok(Buffer::new(resident, bytes as usize / size_of::<T>()))
    }

    /// Like [`buffer`](Self::buffer), for `len` elements whose size you have rounded up to a multiple of 16
    /// bytes. A sum, for example, needs a buffer of one element.
    ///
    /// Jobs ignore what the padding holds, and may overwrite it.
    pub fn padded_buffer<T: Pod>(&self, buffer: &wgpu::Buffer, len: usize) -> Result<Buffer<T>> {
        let (bytes, needed) =
            (buffer.size(), (len as u128 * size_of::<T>() as u128).next_multiple_of(SIZE_MULTIPLE.into()));
        if u128::from(bytes) != needed || needed == 0 {
            return Err(Error::input(format!(
                "the buffer has {bytes} bytes, but {len} elements of {} bytes need {needed} with their padding",
                size_of::<T>()
            )));
        }
        Ok(Buffer::new(self.buffer::<u8>(buffer)?.resident, len))
    }

    /// Wraps your own texture as a [`Texture`], without a copy. It needs only the usages that its jobs
    /// require. As with a [`buffer`](Self::buffer), the engine cannot restore it.
    pub fn texture(&self, texture: &wgpu::Texture) -> Result<Texture> {
        let (own, descriptor) = gpu::Texture::lent(texture)?;
        let is_plain = texture.sample_count() == 1 && texture.format().has_color_aspect();
        let resident = self.wrap(Object::Texture(Arc::new(own)), |resident| {
            (resident.bytes, resident.texture) = (descriptor.padded_bytes(), Some(descriptor));
            let usages = [wgpu::TextureUsages::COPY_SRC, wgpu::TextureUsages::COPY_DST];
            resident.allows_transfers = usages.map(|usage| is_plain && texture.usage().contains(usage));
        })?;
        Ok(Texture::new(resident, descriptor))
    }

    /// Like [`texture`](Self::texture), but stages bind exactly this view. Transfers and snapshots still
    /// cover the whole texture.
    pub fn texture_view(&self, view: &wgpu::TextureView) -> Result<Texture> {
        let mut texture = self.texture(view.texture())?;
        texture.view = Some(self.wrap(Object::View(view.clone()), |_| ())?);
        Ok(texture)
    }

    /// Wraps your own sampler, for [`Chain::sampler`](crate::Chain::sampler).
    pub fn sampler(&self, sampler: &wgpu::Sampler) -> Result<Sampler> {
        Ok(Sampler(SamplerSource::Lent(self.wrap(Object::Sampler(sampler.clone()), |_| ())?)))
    }

    /// Wraps your own bind group, for [`Stage::bind_group`]. Its `layout` must come from
    /// `create_bind_group_layout`, because wgpu does not let another pipeline use one from
    /// `get_bind_group_layout`.
    ///
    /// Slicing, the check that each slice ran, bounds checks and long loops work as usual. But the engine
    /// cannot see the resources in the group, so it takes no snapshots of them. A job that writes them fails
    /// if the device is lost or a slice does not run completely. A job with such a group never runs at the
    /// same time as another job that uses any of your own wgpu resources.
    pub fn bind_group(&self, layout: &wgpu::BindGroupLayout, group: &wgpu::BindGroup) -> Result<BindGroup> {
        let layout = self.wrap(Object::Layout(layout.clone()), |_| ())?;
        let mut recent = lock(&self.layouts);
        recent.retain(|other| *other != layout);
        recent.push_front(Arc::clone(&layout));
        recent.truncate(MAX_LAYOUTS);
        drop(recent);
        Ok(BindGroup([self.wrap(Object::BindGroup(group.clone()), |_| ())?, layout]))
    }
}

impl Stage {
    /// Sets one of your own bind groups, as `ComputePass::set_bind_group` does. If `index` is 0, the kernel
    /// must leave one of the device's bind group slots unused.
    pub fn bind_group(self, index: u32, group: &BindGroup, dynamic_offsets: &[u32]) -> Self {
        self.with_app_group(index, group.0.clone(), dynamic_offsets)
    }
}
