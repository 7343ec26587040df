//! The formats of textures, and what their texels are on the host.

use std::fmt;
use std::str::FromStr;

use crate::{Error, Result};

/// What the values of a texel mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Encoding {
    Unorm,
    Snorm,
    Uint,
    Sint,
    Float,
    /// Several channels in one word, which a shader reads as floats.
    Packed,
    Compressed,
    Depth,
    /// Stencil, with depth or without. Only an application can make such a texture.
    Stencil,
}

/// Calls a macro with every format but ASTC's: its encoding, the bytes in a value, and the values in a texel or a block.
macro_rules! with_formats {
    ($then:ident) => {
        $then! {
            R8Unorm(Unorm, 1, 1) Rg8Unorm(Unorm, 1, 2) Rgba8Unorm(Unorm, 1, 4)
            R8Snorm(Snorm, 1, 1) Rg8Snorm(Snorm, 1, 2) Rgba8Snorm(Snorm, 1, 4)
            R8Uint(Uint, 1, 1) Rg8Uint(Uint, 1, 2) Rgba8Uint(Uint, 1, 4)
            R8Sint(Sint, 1, 1) Rg8Sint(Sint, 1, 2) Rgba8Sint(Sint, 1, 4)
            R16Unorm(Unorm, 2, 1) Rg16Unorm(Unorm, 2, 2) Rgba16Unorm(Unorm, 2, 4)
            R16Snorm(Snorm, 2, 1) Rg16Snorm(Snorm, 2, 2) Rgba16Snorm(Snorm, 2, 4)
            R16Uint(Uint, 2, 1) Rg16Uint(Uint, 2, 2) Rgba16Uint(Uint, 2, 4)
            R16Sint(Sint, 2, 1) Rg16Sint(Sint, 2, 2) Rgba16Sint(Sint, 2, 4)
            R16Float(Float, 2, 1) Rg16Float(Float, 2, 2) Rgba16Float(Float, 2, 4)
            R32Uint(Uint, 4, 1) Rg32Uint(Uint, 4, 2) Rgba32Uint(Uint, 4, 4)
            R32Sint(Sint, 4, 1) Rg32Sint(Sint, 4, 2) Rgba32Sint(Sint, 4, 4)
            R32Float(Float, 4, 1) Rg32Float(Float, 4, 2) Rgba32Float(Float, 4, 4)
            R64Uint(Uint, 8, 1) Rgba8UnormSrgb(Unorm, 1, 4) Bgra8Unorm(Unorm, 1, 4)
            Bgra8UnormSrgb(Unorm, 1, 4) Rgb9e5Ufloat(Packed, 4, 1) Rgb10a2Unorm(Packed, 4, 1)
            Rg11b10Ufloat(Packed, 4, 1) Rgb10a2Uint(Uint, 4, 1) Depth16Unorm(Depth, 2, 1)
            Depth24Plus(Depth, 4, 1) Depth32Float(Depth, 4, 1) Stencil8(Stencil, 1, 1)
            Depth24PlusStencil8(Stencil, 4, 1) Depth32FloatStencil8(Stencil, 8, 1) Bc1RgbaUnorm(Compressed, 1, 8)
            Bc1RgbaUnormSrgb(Compressed, 1, 8) Bc2RgbaUnorm(Compressed, 1, 16) Bc2RgbaUnormSrgb(Compressed, 1, 16)
            Bc3RgbaUnorm(Compressed, 1, 16) Bc3RgbaUnormSrgb(Compressed, 1, 16) Bc4RUnorm(Compressed, 1, 8)
            Bc4RSnorm(Compressed, 1, 8) Bc5RgUnorm(Compressed, 1, 16) Bc5RgSnorm(Compressed, 1, 16)
            Bc6hRgbUfloat(Compressed, 1, 16) Bc6hRgbFloat(Compressed, 1, 16) Bc7RgbaUnorm(Compressed, 1, 16)
            Bc7RgbaUnormSrgb(Compressed, 1, 16) Etc2Rgb8Unorm(Compressed, 1, 8) Etc2Rgb8UnormSrgb(Compressed, 1, 8)
            Etc2Rgb8A1Unorm(Compressed, 1, 8) Etc2Rgb8A1UnormSrgb(Compressed, 1, 8) Etc2Rgba8Unorm(Compressed, 1, 16)
            Etc2Rgba8UnormSrgb(Compressed, 1, 16) EacR11Unorm(Compressed, 1, 8) EacR11Snorm(Compressed, 1, 8)
            EacRg11Unorm(Compressed, 1, 16) EacRg11Snorm(Compressed, 1, 16)
        }
    };
}
pub(crate) use with_formats;

pub(crate) const ASTC_BLOCKS: [[u8; 2]; 14] = [
    [4, 4],
    [5, 4],
    [5, 5],
    [6, 5],
    [6, 6],
    [8, 5],
    [8, 6],
    [8, 8],
    [10, 5],
    [10, 6],
    [10, 8],
    [10, 10],
    [12, 10],
    [12, 12],
];

macro_rules! define_formats {
    ($($name:ident($encoding:ident, $bytes:literal, $values:literal))*) => {
        /// The format of a texture, as in wgpu. It parses from WebGPU's names, such as `rgba8unorm-srgb`.
        ///
        /// An ASTC format has the width and the height of its blocks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[cfg_attr(feature = "server", derive(serde::Serialize, serde::Deserialize), serde(into = "String", try_from = "String"))]
        #[non_exhaustive]
        #[allow(missing_docs, reason = "the names say it all")]
        pub enum TextureFormat {
            $($name,)*
            AstcUnorm([u8; 2]),
            AstcUnormSrgb([u8; 2]),
            AstcHdr([u8; 2]),
        }

        impl TextureFormat {
            pub(crate) fn all() -> impl Iterator<Item = Self> {
                let astc = [Self::AstcUnorm, Self::AstcUnormSrgb, Self::AstcHdr].into_iter();
                [$(Self::$name),*].into_iter().chain(astc.flat_map(|format| ASTC_BLOCKS.map(format)))
            }

            fn facts(self) -> (Encoding, u32, u32) {
                match self {
                    $(Self::$name => (Encoding::$encoding, $bytes, $values),)*
                    Self::AstcUnorm(_) | Self::AstcUnormSrgb(_) | Self::AstcHdr(_) => (Encoding::Compressed, 1, 16),
                }
            }
        }
    };
}
with_formats!(define_formats);

impl TextureFormat {
    pub(crate) fn encoding(self) -> Encoding {
        self.facts().0
    }

    /// The width and the height of a block, which is one texel unless the format is compressed.
    pub fn block_dimensions(self) -> [u32; 2] {
        match self {
            Self::AstcUnorm(block) | Self::AstcUnormSrgb(block) | Self::AstcHdr(block) => {
                block.map(u32::from)
            }
            _ if self.encoding() == Encoding::Compressed => [4, 4],
            _ => [1, 1],
        }
    }

    /// The size of a texel on the host, or of a block if the format is compressed.
    pub fn block_bytes(self) -> u32 {
        self.facts().1 * self.values_per_block()
    }

    /// How many values of [`value_type`](Self::value_type) make a texel, or a block.
    pub fn values_per_block(self) -> u32 {
        self.facts().2
    }

    /// The Rust type of its values on the host, such as `u8` for `Rgba8Unorm`. A packed texel is one `u32`, and a
    /// texel of `Depth24Plus` is one `f32`.
    pub fn value_type(self) -> &'static str {
        match self.facts() {
            (Encoding::Float, 2, _) => "f16",
            (Encoding::Float | Encoding::Depth, 4, _) => "f32",
            (Encoding::Snorm | Encoding::Sint, bytes, _) => ["i8", "i16", "i32"][bytes.ilog2() as usize],
            (_, bytes, _) => ["u8", "u16", "u32", "u64"][bytes.ilog2() as usize],
        }
    }

    /// Whether it is a `unorm` or `snorm` format, whose integers stand for fractions from 0 to 1 or from -1
    /// to 1.
    pub fn is_normalized(self) -> bool {
        matches!(self.encoding(), Encoding::Unorm | Encoding::Snorm) || self == Self::Depth16Unorm
    }
}

impl fmt::Display for TextureFormat {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::AstcUnorm([x, y]) => write!(f, "astc-{x}x{y}-unorm"),
            Self::AstcUnormSrgb([x, y]) => write!(f, "astc-{x}x{y}-unorm-srgb"),
            Self::AstcHdr([x, y]) => write!(f, "astc-{x}x{y}-hdr"),
            _ => f.write_str(&format!("{self:?}").to_lowercase().replace("srgb", "-srgb")),
        }
    }
}

impl FromStr for TextureFormat {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let plain = |name: &str| name.to_ascii_lowercase().replace('-', "");
        Self::all().find(|format| plain(&format.to_string()) == plain(text)).ok_or_else(|| {
            Error::input(format!("there is no texture format `{text}`"))
                .with_hint("use WebGPU's name, such as rgba8unorm or r32float")
        })
    }
}

impl From<TextureFormat> for String {
    fn from(format: TextureFormat) -> Self {
        format.to_string()
    }
}

impl TryFrom<String> for TextureFormat {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        text.parse()
    }
}
