//! Every kernel that a multiply can have on a device.

use super::cooperative::Cooperative;
use super::kernels::{Variant, fold};
use super::operand::{DeviceOperand, Load};
use crate::Result;
use crate::data::Layout;
use crate::plan::{DeviceContext, PlanBuilder};

/// On a device with cooperative matrices, only those that use them.
pub(crate) fn build(context: &DeviceContext) -> Result<()> {
    let (device, by_rows, mut variants) = (&context.device, Layout::row_major(8, 8), Vec::new());
    let region = PlanBuilder::new("".into(), 0.0).scratch(0);
    let layouts = [by_rows, by_rows.transposed(), Layout { offset: 1, ..by_rows }];
    let operands =
        [false, true].map(|is_f16| layouts.map(|layout| DeviceOperand { region, layout, is_f16 })).concat();
    let sides = || (0..16).map(|doublings| 1 << doublings);
    for [m, n, k] in sides().flat_map(|m| sides().flat_map(move |n| sides().map(move |k| [m, n, k]))) {
        let cooperative = [2, 1].map(|own| Cooperative::candidates(context, own, [m, n, k]));
        let mut own: Vec<_> = cooperative.concat().into_iter().map(Variant::Cooperative).collect();
        for b in [Layout::row_major(n, k), Layout::row_major(k, n).transposed()] {
            let plain = Variant::plain(m, &b, device, device.has_subgroups_of(8));
            own.extend(plain.into_iter().filter(|_| device.fragments.is_none()));
        }
        for variant in own {
            variants.extend((!variants.contains(&variant)).then_some(variant));
        }
    }
    // The text for one operand does not depend on the other's, so each way of loading is taken once on each side.
    for (a, b) in operands.iter().zip(operands.iter().rev()) {
        for &variant in &variants {
            variant.program(context, [a, b])?;
            if let Variant::Cooperative(own) = variant {
                own.packer(context, Load::of(a))?;
            }
        }
    }
    fold(context, false).and(fold(context, true)).map(drop)
}
