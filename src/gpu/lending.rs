//! The hand-over of an application's devices and objects to the scheduler.

use std::collections::HashMap;

use super::lent::Lent;
use super::object::Object;

/// What the application and the scheduler's device share.
#[derive(Debug, Default)]
pub(crate) struct Lending {
    /// A new device that the application has handed over, until the scheduler takes it.
    pub replacement: Option<Lent>,
    /// The application's objects that are in use, by their ids as residents. Each has the id of its device's `Lent`.
    pub objects: HashMap<u64, (Object, u64)>,
}
