//! A device's one query set, for the timestamps at the start and the end of a submission.
//!
//! On Metal a process may have 32 query sets, and asking for one more loses the device. So gpuslice takes only a few,
//! and none on an application's device, as the application may have taken the rest. Without one, slices are timed by
//! the wall clock.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::context::Context;
use crate::Backend;

pub(super) const MAX_ON_METAL: usize = 8;

static TAKEN_ON_METAL: AtomicUsize = AtomicUsize::new(0);

pub(super) struct Timestamps {
    pub query_set: wgpu::QuerySet,
    _place: Option<Place>,
}

/// One of [`MAX_ON_METAL`].
struct Place;

impl Place {
    fn take() -> Option<Self> {
        let one_more = |taken| (taken < MAX_ON_METAL).then_some(taken + 1);
        TAKEN_ON_METAL.fetch_update(Ordering::AcqRel, Ordering::Acquire, one_more).ok().map(|_| Self)
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        TAKEN_ON_METAL.fetch_sub(1, Ordering::AcqRel);
    }
}

impl Timestamps {
    pub fn new(context: &Context, backend: Backend) -> Option<Self> {
        let (device, is_metal) = (&context.device, backend == Backend::Metal);
        if !device.features().contains(wgpu::Features::TIMESTAMP_QUERY) || is_metal && context.is_lent() {
            return None;
        }
        let _place = if is_metal { Some(Place::take()?) } else { None };
        let descriptor = wgpu::QuerySetDescriptor { label: None, ty: wgpu::QueryType::Timestamp, count: 2 };
        let made = context.scoped(|| device.create_query_set(&descriptor));
        if made.is_err() && is_metal {
            // The process has no more. Taking every place for good keeps the next device from being lost too.
            TAKEN_ON_METAL.fetch_add(MAX_ON_METAL, Ordering::AcqRel);
        }
        Some(Self { query_set: made.ok()?, _place })
    }
}
