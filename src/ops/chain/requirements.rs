//! What a kernel needs in order to run, found without a device.

use super::Kernel;
use crate::Result;
use crate::kernel::{Access, HandleVariable, Needs, Unsuspended, Variable};

/// What an entry point needs, from [`Kernel::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Requirements {
    /// Its `@workgroup_size`. A dimension is `None` if it is given by an override, and some override has yet
    /// to be set.
    pub workgroup_size: [Option<u32>; 3],
    /// The buffers, textures and samplers that it uses, by group and binding.
    pub bindings: Vec<Binding>,
    /// The name and the type of its `var<immediate>`.
    pub immediates: Option<(String, String)>,
    /// The `wgpu::Features` that the device must have, by name.
    pub features: Vec<&'static str>,
    /// The loops that may run long and cannot always be suspended. A workgroup may have to finish such a loop
    /// in one submission, which can trip the system's watchdog.
    pub unsuspended_loops: Vec<UnsuspendedLoop>,
}

/// A loop that the engine cannot interrupt and resume in a later submission.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct UnsuspendedLoop {
    /// The file that it is in.
    pub file: String,
    /// The line in which it starts, from 1.
    pub line: u32,
    /// Why the loop cannot be suspended.
    pub reason: &'static str,
}

/// A buffer, a texture or a sampler that an entry point uses.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binding {
    /// The name of its variable.
    pub name: String,
    /// Its `@group`.
    pub group: u32,
    /// Its `@binding`.
    pub binding: u32,
    /// Its address space and access, as in WGSL: `uniform`, `storage, read`, `storage, read_write` or `handle`.
    pub address_space: &'static str,
    /// Its type, as in WGSL.
    pub type_name: String,
    /// The size of the smallest buffer that can be bound to it, or 0 for a texture or a sampler.
    pub min_bytes: u64,
}

impl Kernel {
    /// Runs all the checks of an entry point that need no device and no data, and returns what it requires.
    ///
    /// `None` means the kernel's only entry point or, if it has none, the `body` function for
    /// [`loops`](Self::loops).
    ///
    /// ```
    /// let kernel = gpuslice::Kernel::new("halve.wgsl", "
    ///     enable f16;
    ///     @group(0) @binding(0) var<storage, read_write> x: array<f16>;
    ///     @compute @workgroup_size(64)
    ///     fn main(@builtin(global_invocation_id) id: vec3u) { x[id.x] /= 2; }
    /// ")?;
    /// assert_eq!(kernel.check(None)?.features, ["SHADER_F16"]);
    /// # Ok::<(), gpuslice::Error>(())
    /// ```
    pub fn check(&self, entry: Option<&str>) -> Result<Requirements> {
        let nest = (entry.is_none() && self.entry_points().is_empty()).then(|| self.looped().ok()).flatten();
        let Needs { workgroup_size, variables, handles, features, unsuspended } = match nest {
            Some((source, entry)) => source.needs(entry)?,
            None => self.source().needs(self.entry(entry)?)?,
        };
        // A loop nest has a uniform that the kernel does not declare.
        let is_declared =
            |variable: &Variable| self.source().variables.iter().any(|own| own.name == variable.name);
        let immediates = variables
            .iter()
            .find(|own| own.is_immediate)
            .map(|own| (own.name.clone(), own.type_name.clone()));
        let buffers =
            variables.into_iter().filter(|own| is_declared(own) && !own.is_immediate).map(Binding::of);
        let handle = |HandleVariable { name, group, binding, type_name, .. }| Binding {
            name,
            group,
            binding,
            address_space: "handle",
            type_name,
            min_bytes: 0,
        };
        let mut bindings: Vec<_> = buffers.chain(handles.into_iter().map(handle)).collect();
        bindings.sort_by_key(|binding| (binding.group, binding.binding));
        let unsuspended_loops = unsuspended
            .into_iter()
            .map(|Unsuspended { file, line, reason }| UnsuspendedLoop { file, line, reason })
            .collect();
        Ok(Requirements { workgroup_size, bindings, immediates, features, unsuspended_loops })
    }
}

impl Binding {
    fn of(Variable { name, group, binding, access, type_name, least_bytes, .. }: Variable) -> Self {
        let address_space = match access {
            Access::Uniform => "uniform",
            Access::Read => "storage, read",
            Access::ReadWrite => "storage, read_write",
        };
        Self { name, group, binding, address_space, type_name, min_bytes: least_bytes }
    }
}
