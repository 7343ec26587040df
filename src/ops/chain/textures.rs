//! The methods that give a chain its textures and samplers.

use bytemuck::Pod;

use super::Chain;
use super::buffers::NamedBuffer;
use crate::{Data, Sampler, Texture, TextureDescriptor};

impl<'a> Chain<'a> {
    /// Adds a texture that starts as `texels`, and is not returned. [`TextureDescriptor`] describes the
    /// layout of the texels.
    ///
    /// ```
    /// use gpuslice::{Engine, FilterMode, Kernel, SamplerDescriptor, TextureDescriptor, TextureFormat};
    ///
    /// let kernel = Kernel::new("shrink.wgsl", "
    ///     @group(0) @binding(0) var photo: texture_2d<f32>;
    ///     @group(0) @binding(1) var bilinear: sampler;
    ///     @group(0) @binding(2) var small: texture_storage_2d<rgba8unorm, write>;
    ///     @compute @workgroup_size(8, 8)
    ///     fn main(@builtin(global_invocation_id) id: vec3u) {
    ///         let uv = (vec2f(id.xy) + 0.5) / vec2f(textureDimensions(small));
    ///         textureStore(small, id.xy, textureSampleLevel(photo, bilinear, uv, 0.0));
    ///     }
    /// ")?;
    /// let picture = |width| TextureDescriptor::d2(TextureFormat::Rgba8Unorm, width, 1);
    /// let mut outputs = Engine::new()?
    ///     .chain()
    ///     .input_texture("photo", picture(2), &[[0_u8; 4], [200; 4]])
    ///     .sampler("bilinear", SamplerDescriptor::new(FilterMode::Linear))
    ///     .output_texture::<[u8; 4]>("small", picture(1))
    ///     .stage(kernel.workgroups([1]))
    ///     .run()?;
    /// assert_eq!(outputs.take::<[u8; 4]>("small")?, [[100; 4]]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn input_texture<T: Pod + Send + Sync>(
        self,
        name: &str,
        descriptor: TextureDescriptor,
        texels: impl Into<Data<'a, T>>,
    ) -> Self {
        self.with_texture(NamedBuffer::holding(name, texels.into(), false), descriptor)
    }

    /// Adds a texture that starts as `texels`, and is returned.
    pub fn in_out_texture<T: Pod + Send + Sync>(
        self,
        name: &str,
        descriptor: TextureDescriptor,
        texels: impl Into<Data<'a, T>>,
    ) -> Self {
        self.with_texture(NamedBuffer::holding(name, texels.into(), true), descriptor)
    }

    /// Adds a texture that starts as zeros, and is returned as values of `T`.
    pub fn output_texture<T: Pod + Send + Sync>(self, name: &str, descriptor: TextureDescriptor) -> Self {
        let len = (descriptor.bytes() as usize).checked_div(size_of::<T>()).unwrap_or(0);
        self.with_texture(NamedBuffer::zeros::<T>(name, len, true), descriptor)
    }

    /// Adds a texture that starts as zeros, and is not returned.
    pub fn scratch_texture(self, name: &str, descriptor: TextureDescriptor) -> Self {
        self.with_texture(NamedBuffer::zeros::<u8>(name, descriptor.bytes() as usize, false), descriptor)
    }

    /// Adds a texture that is already on the device, which stages change in place. In its
    /// [snapshots](Self::snapshots), [`BufferPart::range`](crate::BufferPart::range) is in bytes.
    pub fn texture(self, name: &str, texture: &Texture) -> Self {
        let texels = NamedBuffer::holding(name, (&texture.texels).into(), false);
        self.with_texture(NamedBuffer { view: texture.view.clone(), ..texels }, texture.descriptor())
    }

    /// The same as values of `T`, which may be returned too.
    #[cfg(feature = "server")]
    pub(crate) fn returned_texture<T: Pod + Send + Sync>(
        self,
        name: &str,
        texture: &Texture,
        is_returned: bool,
    ) -> Self {
        let texels =
            crate::Buffer::<T>::new(texture.texels.resident.clone(), texture.texels.len() / size_of::<T>());
        self.with_texture(NamedBuffer::holding(name, texels.into(), is_returned), texture.descriptor())
    }

    /// Adds a sampler: a [`SamplerDescriptor`](crate::SamplerDescriptor), or one of your own from
    /// `wgpu30::Embedded::sampler`.
    pub fn sampler(mut self, name: &str, sampler: impl Into<Sampler>) -> Self {
        self.definition.samplers.push((name.into(), sampler.into().0));
        self
    }

    fn with_texture(self, texels: NamedBuffer<'a>, descriptor: TextureDescriptor) -> Self {
        self.with(NamedBuffer { texture: Some(descriptor), ..texels })
    }
}
