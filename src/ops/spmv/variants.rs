//! Every kernel that a sparse product can have on a device.

use super::csr::Csr;
use super::kernels::{Profile, SpmvKernel, Variant};
use crate::Result;
use crate::plan::DeviceContext;

pub(crate) fn build(context: &DeviceContext) -> Result<()> {
    let mut profile = Profile::of(&Csr::new::<u32, u32>([0, 0], &[0], &[], &[])?);
    for kernel in [SpmvKernel::Rows, SpmvKernel::Lanes, SpmvKernel::Balanced] {
        for doublings in 0..12 {
            profile.mean = 1 << doublings;
            let variant = Variant::choose(Some(kernel), profile, &context.device, true);
            for shuffles in [false, context.device.features.contains(&"subgroups")] {
                for [gathered, coded] in [[false; 2], [true, false], [false, variant.takes_diagonals]] {
                    variant.program(context, [shuffles, gathered, coded])?;
                }
            }
            variant.fold(context).and(variant.gather(context))?;
        }
    }
    Ok(())
}
