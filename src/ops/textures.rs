//! The engine's methods for textures that stay on the device.

use std::any::type_name;

use bytemuck::Pod;

use crate::util::zeroed;
use crate::{Data, Engine, Result, Texture, TextureDescriptor};

impl Engine {
    /// Creates a texture of zeros on the device.
    ///
    /// ```
    /// use gpuslice::{Engine, TextureDescriptor, TextureFormat};
    ///
    /// let engine = Engine::new()?;
    /// let texture = engine.create_texture(TextureDescriptor::d2(TextureFormat::R32Uint, 2, 1))?;
    /// assert_eq!(engine.download_texture::<u32>(&texture)?, [0, 0]);
    /// engine.write_texture(&texture, &[7_u32, 8])?;
    /// assert_eq!(engine.download_texture::<u32>(&texture)?, [7, 8]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn create_texture(&self, descriptor: TextureDescriptor) -> Result<Texture> {
        let texture = self.unfilled_texture(descriptor)?;
        self.clear_new(&texture.texels).map(|()| texture)
    }

    /// Copies texels to a new texture on the device. [`TextureDescriptor`] describes their layout.
    ///
    /// As with [`upload`](Self::upload), the engine also keeps them in host memory, unless
    /// [`durable_buffers`](Self::durable_buffers) is off.
    ///
    /// ```
    /// use gpuslice::{Engine, TextureDescriptor, TextureFormat};
    ///
    /// let engine = Engine::new()?;
    /// let texture = engine.upload_texture(TextureDescriptor::d2(TextureFormat::R32Float, 2, 1), &[0.5_f32, 2.0])?;
    /// assert_eq!(engine.download_texture::<f32>(&texture)?, [0.5, 2.0]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn upload_texture<'a, T: Pod>(
        &self,
        descriptor: TextureDescriptor,
        texels: impl Into<Data<'a, T>>,
    ) -> Result<Texture> {
        let texture = self.unfilled_texture(descriptor)?;
        self.write_texture(&texture, texels).map(|()| texture)
    }

    /// Replaces all the texels of a texture. [`create_texture`](Self::create_texture) has an example.
    pub fn write_texture<'a, T: Pod>(&self, texture: &Texture, texels: impl Into<Data<'a, T>>) -> Result<()> {
        let bytes = texels.into().cast::<u8>();
        texture.descriptor().check_texels(bytes.len() as u64, type_name::<T>())?;
        self.write(&texture.texels, bytes)
    }

    /// Copies all the texels of a texture to the host. It first waits for any started job that writes the
    /// texture. [`create_texture`](Self::create_texture) has an example.
    pub fn download_texture<T: Pod>(&self, texture: &Texture) -> Result<Vec<T>> {
        let len = texture.texels.len().checked_div(size_of::<T>()).unwrap_or(0);
        texture.descriptor().check_texels((len * size_of::<T>()) as u64, type_name::<T>())?;
        let mut texels = zeroed(len)?;
        self.download_into(&texture.texels, bytemuck::cast_slice_mut(&mut texels)).map(|()| texels)
    }

    fn unfilled_texture(&self, texture: TextureDescriptor) -> Result<Texture> {
        #[cfg(feature = "server")]
        if let Some(client) = self.client() {
            let request = |handle| crate::protocol::Request::Texture {
                handle,
                texture,
                volatile: !self.makes_durable_buffers,
            };
            return Ok(Texture::new(client.make(request, &Default::default(), texture.bytes())?, texture));
        }
        Ok(Texture::new(self.gpu()?.0.resident_texture(texture, self.resident_kind())?, texture))
    }
}
