//! Every kernel that a search can have on a device.

use super::cooperative::Cooperative;
use super::kernels::{MAX_LISTED, Scan, ScanOptions, check, flag, gather, is_point, select, store};
use super::values::Kind;
use super::{Component, Descriptors, Metric};
use crate::plan::DeviceContext;
use crate::{Result, f16};

fn row<T: Component>(width: usize) -> Result<Descriptors<'static>> {
    Descriptors::new(vec![T::zeroed(); width], width)
}

/// On a device with cooperative matrices, only those that use them.
pub(crate) fn build(context: &DeviceContext) -> Result<()> {
    use Metric::{Cosine, Dot, Hamming, Hamming2, L1, L2};
    // Whole slabs and ragged ones, in one run and in several, and each width that can be screened.
    for width in [1, 64, 128, 256, 2048, 2049] {
        for train in [row::<f32>(width)?, row::<f16>(width)?, row::<u8>(width)?] {
            if context.device.fragments.is_some() {
                [L2, Cosine, Dot].into_iter().try_for_each(|metric| cooperative(context, metric, &train))?;
                continue;
            }
            let metrics = [L2, L1, Cosine, Dot, Hamming, Hamming2].into_iter();
            for metric in metrics.filter(|metric| train.kind == Kind::U8 || !metric.is_binary()) {
                for [masked, screens] in
                    [[false; 2], [true, false], [false, metric == L2], [true, metric == L2]]
                {
                    let mut options = ScanOptions::new(metric, &train, masked);
                    options.screens = screens;
                    plain(context, options)?;
                }
                for point_width in [3, 4].into_iter().filter(|_| is_point(metric, &train)) {
                    let mut options = ScanOptions::new(metric, &train, false);
                    options.point_width = Some(point_width);
                    options.scan(context, Scan::Points)?;
                }
            }
        }
    }
    check(context).and(gather(context)).and(store(context))?;
    select(context, 2).and(select(context, MAX_LISTED)).and(flag(context)).map(drop)
}

fn plain(context: &DeviceContext, options: ScanOptions) -> Result<()> {
    for queries in (0..12).map(|doublings| 1 << doublings) {
        let scan = options.scan_for(queries, 1 << 20, &context.device, context.device.has_subgroups_of(8));
        options.scan(context, scan)?;
        options.needs_norms(scan).then(|| options.norms(context)).transpose()?;
    }
    options.measure(context).and(options.refine(context, MAX_LISTED)).map(drop)
}

fn cooperative(context: &DeviceContext, metric: Metric, train: &Descriptors) -> Result<()> {
    let mut options = ScanOptions::new(metric, train, false);
    (options.screens, options.cooperative) = (true, Cooperative::new(context, metric, train));
    let Some(own) = options.cooperative else { return Ok(()) };
    let scan = options.scan_for(1, 1, &context.device, false);
    options.scan(context, scan).and(options.pack(context, own)).and(options.sieve(context, 1)).map(drop)
}
