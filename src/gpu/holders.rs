//! Everything in this process that keeps a device open.
//!
//! D3D12 gives a process one device for each adapter, and makes no new one while any handle to a removed one is left.
//! An idle engine would never notice the loss, so whoever opens a device first has the holders of lost ones let go.

use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use super::context::Context;
use crate::channel::{Event, Inbox};
use crate::util::lock;

/// How long an engine gets to let go. One that takes longer is told again at the next try.
const PATIENCE: Duration = Duration::from_secs(1);
const PROBE_INTERVAL: Duration = Duration::from_millis(2);

static HOLDERS: Mutex<Vec<Weak<DeviceUser>>> = Mutex::new(Vec::new());

/// It is listed for as long as it lives.
pub(super) struct DeviceUser {
    pub context: Context,
    /// The scheduler that can let go. A compile has none, as nothing can interrupt it.
    inbox: Option<Inbox>,
}

impl DeviceUser {
    pub fn new(context: &Context, inbox: Option<Inbox>) -> Arc<Self> {
        let (holder, mut all) = (Arc::new(Self { context: context.clone(), inbox }), lock(&HOLDERS));
        all.retain(|other| other.strong_count() > 0);
        all.push(Arc::downgrade(&holder));
        holder
    }
}

fn of_lost_devices() -> impl Iterator<Item = Arc<DeviceUser>> {
    let all = lock(&HOLDERS).clone();
    all.into_iter().filter_map(|holder| holder.upgrade()).filter(|holder| holder.context.probe().is_err())
}

/// Tells each engine whose device is lost, and waits a moment for it to let go.
pub(super) fn release_lost_devices() {
    let tell = |holder: Arc<DeviceUser>| {
        holder.inbox.as_ref()?.send(Event::Probe);
        Some(Arc::downgrade(&holder))
    };
    let (told, deadline) =
        (of_lost_devices().filter_map(tell).collect::<Vec<_>>(), Instant::now() + PATIENCE);
    while told.iter().any(|holder| holder.strong_count() > 0) && Instant::now() < deadline {
        std::thread::sleep(PROBE_INTERVAL);
    }
}

pub(super) fn is_compiling_for_a_lost_device() -> bool {
    of_lost_devices().any(|holder| holder.inbox.is_none())
}
