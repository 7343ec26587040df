//! Every kernel that the primitives can have on a device.

use super::kernels::{self, SortTile};
use super::problem::{Function, Spec};
use super::scalar::Kind;
use crate::Result;
use crate::plan::DeviceContext;

pub(crate) fn build(context: &DeviceContext) -> Result<()> {
    for kind in [Kind::F32, Kind::U32] {
        for function in [Function::Sum, Function::Dot, Function::Min] {
            for [reads_partials, is_wide] in [[false; 2], [true, false], [false, true]] {
                kernels::reduce(context, Spec::new(function, kind, 0), reads_partials, is_wide)?;
            }
        }
        for spec in [Function::Scan, Function::Compact].map(|function| Spec::new(function, kind, 0).summed())
        {
            for looks_back in [false, spec.kind != Kind::F32 && kernels::can_look_back(&context.device)] {
                kernels::tiles(context, spec, looks_back, false)
                    .and(kernels::tiles(context, spec, looks_back, true))?;
            }
        }
        let tile = SortTile::of(&context.device);
        tile.count(context, kind)
            .and(tile.scatter(context, kind, false))
            .and(tile.scatter(context, kind, true))?;
        kernels::carries(context, kind)?;
    }
    kernels::clear(context).and(kernels::gather(context)).map(drop)
}
