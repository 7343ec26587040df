//! A kernel from a naga module.

use crate::kernel::{Source, Text};
use crate::{Kernel, Result};

/// Creates a kernel from a naga module, which any front end or composer may have made.
///
/// Errors quote `source`, which should be the text that the module's spans point into. Refer to an unnamed
/// variable by its `GROUP:BINDING`.
///
/// ```
/// use gpuslice::wgpu30::{kernel_from_module, naga};
///
/// let wgsl = "@group(0) @binding(0) var<storage, read_write> x: u32; @compute @workgroup_size(1) fn main() { x = 7; }";
/// let kernel = kernel_from_module("seven.wgsl", naga::front::wgsl::parse_str(wgsl)?, Some(wgsl))?;
/// let mut outputs = gpuslice::Engine::new()?.chain().output::<u32>("0:0", 1).stage(kernel.count([1])).run()?;
/// assert_eq!(outputs.take::<u32>("0:0")?, [7]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn kernel_from_module(name: &str, module: naga::Module, source: Option<&str>) -> Result<Kernel> {
    let digest = xxhash_rust::xxh3::xxh3_128(format!("{module:?}").as_bytes());
    let text = Text { file: name.into(), wgsl: source.unwrap_or_default().into(), map: None };
    Ok(Kernel::composed(Source::from_module(module, text)?, digest))
}
