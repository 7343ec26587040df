//! Every kernel that a search can have on a device.

use super::cooperative::Cooperative;
use super::kernels::{Flavour, flag, select};
use super::values::Kind;
use super::{Component, Descriptors, Metric};
use crate::plan::Workshop;
use crate::{Result, f16};

fn row<T: Component>(width: usize) -> Result<Descriptors<'static>> {
    Descriptors::new(vec![T::zeroed(); width], width)
}

/// On a device with cooperative matrices, only those that use them.
pub(crate) fn build(workshop: &Workshop) -> Result<()> {
    use Metric::{Cosine, Dot, Hamming, Hamming2, L1, L2};
    // Whole slabs and ragged ones, in one run and in several, and each width that can be screened.
    for width in [1, 64, 128, 256, 2048, 2049] {
        for train in [row::<f32>(width)?, row::<f16>(width)?, row::<u8>(width)?] {
            if workshop.device.fragments.is_some() {
                cooperative(workshop, &train)?;
                continue;
            }
            let metrics = [L2, L1, Cosine, Dot, Hamming, Hamming2].into_iter();
            for metric in metrics.filter(|metric| train.kind == Kind::U8 || !metric.is_binary()) {
                for [masked, screens] in
                    [[false; 2], [true, false], [false, metric == L2], [true, metric == L2]]
                {
                    let mut flavour = Flavour::new(metric, &train, masked);
                    flavour.screens = screens;
                    plain(workshop, flavour)?;
                }
            }
        }
    }
    select(workshop, false).and(select(workshop, true)).and(flag(workshop)).map(drop)
}

fn plain(workshop: &Workshop, flavour: Flavour) -> Result<()> {
    for queries in (0..12).map(|doublings| 1 << doublings) {
        let scan = flavour.scan_for(queries, 1 << 20, &workshop.device, workshop.device.has_subgroups_of(8));
        flavour.scan(workshop, scan)?;
        flavour.needs_norms(scan).then(|| flavour.norms(workshop)).transpose()?;
    }
    flavour.measure(workshop).map(drop)
}

fn cooperative(workshop: &Workshop, train: &Descriptors) -> Result<()> {
    let mut flavour = Flavour::new(Metric::L2, train, false);
    (flavour.screens, flavour.cooperative) = (true, Cooperative::new(workshop, Metric::L2, train));
    let Some(own) = flavour.cooperative else { return Ok(()) };
    let scan = flavour.scan_for(1, 1, &workshop.device, false);
    flavour.scan(workshop, scan).and(flavour.pack(workshop, own)).map(drop)
}
