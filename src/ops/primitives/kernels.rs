//! The kernels, and the text that each variant is made of.

use std::sync::Arc;

use super::problem::{Function, Spec};
use super::scalar::Kind;
use crate::kernel::Program;
use crate::ops::unroll::unrolled;
use crate::plan::DeviceContext;
use crate::{DeviceInfo, DeviceKind, Result};

macro_rules! shader {
    ($name:literal) => {
        include_str!(concat!("../../../shaders/primitives/", $name, ".wgsl"))
    };
}

/// The totals that `carries.wgsl` takes in a step.
pub(super) const CARRY_STEP: usize = 8192;
/// The words of `look_back.wgsl` before its first tile's.
pub(super) const FIRST_STATE: usize = 32;
pub(super) const DIGITS: usize = 256;

/// Only a GPU gains from loops that are written out, and FXC and lavapipe would take long over them.
fn build(
    context: &DeviceContext,
    name: String,
    items: usize,
    wgsl: impl FnOnce() -> String,
) -> Result<Arc<Program>> {
    let writes_out = !context.device.may_use_fxc() && !context.device.compiles_in_first_dispatch();
    context.trusted(name, || unrolled(&wgsl(), &[("QUADS", 8), ("EACH", 32), ("ITEMS", items)], writes_out))
}

/// Sums of `i32` are those of `u32`, and their order differs only by a uniform.
fn float(kind: Kind) -> (&'static str, String) {
    (if kind == Kind::F32 { "f32" } else { "int" }, format!("const FLOAT = {};\n", kind == Kind::F32))
}

/// The inputs `x` and `y`, and a part of the variant's name.
fn inputs(is_wide: bool) -> (&'static str, String) {
    let array = |name, binding| shader!("array").replace("ARRAY", name).replace("BINDING", binding);
    let (name, cell) = if is_wide { ("_vec4", "vec4u") } else { ("", "u32") };
    (name, format!("{}{}const WIDE = {is_wide}; alias Cell = {cell};\n", array("x", "1"), array("y", "2")))
}

pub(super) fn reduce(
    context: &DeviceContext,
    spec: Spec,
    reads_partials: bool,
    is_wide: bool,
) -> Result<Arc<Program>> {
    let operation = match spec.function {
        function if function.is_extreme() || function == Function::TopK => "extreme",
        Function::Dot if !reads_partials => "dot",
        _ => "sum",
    };
    let ((kind, float), (width, inputs)) = (float(spec.kind), inputs(is_wide));
    let name = format!("reduce_{operation}_{kind}{}", if reads_partials { "_partials" } else { width });
    build(context, name, 0, || {
        let constants =
            format!("const OPERATION = {}; const PARTIALS = {reads_partials};", operation.to_uppercase());
        [shader!("reduce"), shader!("sums"), shader!("order"), &float, &inputs, &constants].concat()
    })
}

pub(super) fn carries(context: &DeviceContext, kind: Kind) -> Result<Arc<Program>> {
    let (kind, float) = float(kind);
    build(context, format!("scan_carries_{kind}"), 0, || {
        [shader!("carries"), shader!("sums"), &float].concat()
    })
}

/// Whether a scan of integers can take one pass. FXC refuses barriers in a loop whose end is read from workgroup memory.
pub(super) fn can_look_back(device: &DeviceInfo) -> bool {
    !device.may_use_fxc()
}

pub(super) fn tiles(
    context: &DeviceContext,
    spec: Spec,
    looks_back: bool,
    is_wide: bool,
) -> Result<Arc<Program>> {
    let (compacts, (kind, float), (width, inputs)) =
        (spec.function == Function::Compact, float(spec.kind), inputs(is_wide));
    let name = format!("{}_{kind}{}{width}", spec.function, if looks_back { "_look_back" } else { "" });
    build(context, name, 0, || {
        let before = if looks_back { shader!("look_back") } else { shader!("carried") };
        let store = if is_wide && !compacts { shader!("store_quads") } else { shader!("store_words") };
        let constants = format!("const COMPACTS = {compacts}; const SILENT_TILES = {};", cfg!(test));
        [shader!("scan"), shader!("sums"), before, store, &float, &inputs, &constants].concat()
    })
}

pub(super) fn clear(context: &DeviceContext) -> Result<Arc<Program>> {
    context.trusted("clear".into(), || shader!("clear").into())
}

pub(super) fn gather(context: &DeviceContext) -> Result<Arc<Program>> {
    context.built_in("top_k_gather".into(), || shader!("gather").into())
}

/// The tile of a radix sort.
#[derive(Clone, Copy)]
pub(super) struct SortTile {
    invocations: usize,
    items: usize,
}

impl SortTile {
    pub fn of(device: &DeviceInfo) -> Self {
        match device.kind {
            DeviceKind::Software => Self { invocations: 32, items: 32 },
            _ if device.limits.workgroup_bytes < 32 << 10 => Self { invocations: 128, items: 16 },
            _ => Self { invocations: 256, items: 20 },
        }
    }

    pub fn len(self) -> usize {
        self.invocations * self.items
    }

    fn build(self, context: &DeviceContext, name: &str, kind: Kind, text: &[&str]) -> Result<Arc<Program>> {
        let (Self { invocations, items }, (kind, float)) = (self, float(kind));
        build(context, format!("sort_{name}_{kind}_{invocations}x{items}"), items, || {
            let cells = self.len().max(invocations / 16 * DIGITS);
            let constants = format!(
                "const INVOCATIONS = {invocations}u; const ITEMS = {items}u; const CELLS = {cells}u;"
            );
            [text, &[shader!("digits"), shader!("order"), &float, &constants]].concat().concat()
        })
    }

    pub fn count(self, context: &DeviceContext, kind: Kind) -> Result<Arc<Program>> {
        self.build(context, "count", kind, &[shader!("count")])
    }

    pub fn scatter(self, context: &DeviceContext, kind: Kind, has_values: bool) -> Result<Arc<Program>> {
        let constant = format!("const HAS_VALUES = {has_values};");
        self.build(context, if has_values { "pairs" } else { "keys" }, kind, &[shader!("scatter"), &constant])
    }
}
