//! What the built-in kernels that need an optional feature have in common.

use super::unroll::unrolled;
use crate::device::Fragments;
use crate::job::PlanContext;
use crate::{Kernel, Result};

/// Whether every eight invocations in a row are a subgroup, and can shuffle.
pub(super) fn has_shuffles(context: &PlanContext) -> Result<bool> {
    Ok(context.device.has_subgroups_of(8)
        && exchanges(context, "subgroupShuffle(index, 7u - index % 8u)", 7)?)
}

/// Whether so many invocations in a row, a power of two up to 32, can trade values by `subgroupShuffleXor`.
pub(super) fn has_butterflies(context: &PlanContext, lanes: usize) -> Result<bool> {
    let (device, last) = (&context.device, lanes as u32 - 1);
    let fits = device.features.contains(&"subgroups") && last < device.limits.subgroup_size[0];
    Ok(fits && exchanges(context, &format!("subgroupShuffleXor(index, {last}u)"), last)?)
}

/// Whether `call` gives each invocation's index with the bits of `flipped` flipped.
fn exchanges(context: &PlanContext, call: &str, flipped: u32) -> Result<bool> {
    let check = |engine: &crate::Engine| {
        let wgsl = format!(
            "@group(0) @binding(0) var<storage, read_write> got: array<u32>;
            @compute @workgroup_size(64) fn main(@builtin(local_invocation_index) index: u32) {{
                got[index] = {call};
            }}"
        );
        let stage = Kernel::new("shuffle.wgsl", &wgsl)?.workgroups([1]);
        let got = engine.chain().output::<u32>("got", 64).stage(stage).run()?.take::<u32>("got")?;
        Ok(got.into_iter().eq((0..64).map(|index| index ^ flipped)))
    };
    Ok(context.validation.wants(true) && context.validate_kernel(call, check)?)
}

impl Fragments {
    /// A whole shader from a `kernel` and its constants.
    pub(super) fn wgsl(self, kernel: &str, constants: &[(&str, usize)]) -> String {
        let Self { side, lanes, in_vectors, .. } = self;
        let (cell, cell_of, spilt, spilt_quad) = match in_vectors {
            true => ("vec4<f16>", "four_halves(select(word.xy, word.zw, cell == 1u))", "vec4f", "spill[at]"),
            false => (
                "f16",
                "f16(unpack2x16float(word[cell / 2u])[cell % 2u])",
                "f32",
                "vec4f(spill[4u * at], spill[4u * at + 1u], spill[4u * at + 2u], spill[4u * at + 3u])",
            ),
        };
        let scalars = if in_vectors { 1 } else { 4 };
        let own = [("F", side), ("LANES", lanes), ("CELLS", 2 * scalars), ("SPILT", scalars)];
        let constants = [constants, &own].concat();
        let mut text = format!(
            "{}{}
            alias FragmentA = coop_mat{side}x{side}<f16, A>;
            alias FragmentB = coop_mat{side}x{side}<f16, B>;
            alias Sums = coop_mat{side}x{side}<f32, C>;
            alias Cell = {cell};
            alias Spilt = {spilt};
            fn cell_of(word: vec4u, cell: u32) -> Cell {{ return {cell_of}; }}\n",
            include_str!("../../shaders/common/fragments.wgsl"),
            unrolled(kernel, &constants, !self.are_emulated),
        );
        if kernel.contains("spilt_quad") {
            text += &format!("fn spilt_quad(at: u32) -> vec4f {{ return {spilt_quad}; }}\n");
        }
        if kernel.contains("set_spilt_quad") {
            let store = if in_vectors {
                "spill[at] = quad;"
            } else {
                "for (var i = 0u; i < 4u; i++) { spill[4u * at + i] = quad[i]; }"
            };
            text += &format!("fn set_spilt_quad(at: u32, quad: vec4f) {{ {store} }}\n");
        }
        text.extend(constants.iter().map(|(name, value)| format!("const {name} = {value}u;\n")));
        #[cfg(test)]
        let text = crate::portability::simulate_subgroups(self, text);
        text
    }
}
