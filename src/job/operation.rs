//! What is particular to one kind of job.

use super::context::PlanContext;
use super::output::Output;
use super::results::Results;
use crate::channel::Delivery;
use crate::checkpoint::Fields;
#[cfg(feature = "server")]
use crate::client::{Client, ServerReply};
use crate::cpu::Cores;
use crate::engine::{RunsOn, Workload};
use crate::plan::{Block, PlanBuilder};
#[cfg(feature = "server")]
use crate::protocol::{Payload, Request};
use crate::{Error, Result};

pub(crate) struct Description {
    /// What errors and traces call the job.
    pub name: String,
    /// All of each output that comes back to the host in blocks, in the order of their numbers.
    pub outputs: Vec<Block>,
    pub workload: Workload,
    /// Whether it calls a user's closure, which can take any time.
    pub may_block: bool,
    /// Whether its fingerprint covers all its inputs, as a checkpoint needs. That of most operations leaves out any on the device.
    pub knows_inputs: bool,
}

impl Description {
    pub fn new(name: String, outputs: impl IntoIterator<Item = Block>, workload: Workload) -> Self {
        Self {
            name,
            outputs: outputs.into_iter().collect(),
            workload,
            may_block: false,
            knows_inputs: workload.runs_on != RunsOn::BufferDevice,
        }
    }
}

/// A computation that fills an output `O`, and may borrow its input for `'a`.
pub(crate) trait Operation<'a, O: Output> {
    fn describe(&self) -> Description;

    /// Adds the tasks that compute the blocks which `results` does not have yet. After a failure it is asked again,
    /// for less memory or for another device.
    fn plan(
        &mut self,
        context: &PlanContext,
        plan: &mut PlanBuilder<'a>,
        results: &mut Results<O>,
    ) -> Result<()>;

    /// Computes a few milliseconds' worth of the unfinished blocks on the CPU. It is called until none is left.
    fn on_cpu(&mut self, _cores: &Cores, _results: &mut Results<O>) -> Result<()> {
        Err(Error::internal("the operation has no CPU version"))
    }

    /// A hash of all that decides the result, by which a checkpoint knows its job.
    fn fingerprint(&self) -> Option<u128> {
        None
    }

    /// Takes in a part of a readback that is not simply a block of the output.
    fn receive(&mut self, _delivery: Delivery, _bytes: &[u8], _results: &mut Results<O>) -> Result<()> {
        Ok(())
    }

    /// If `fields` begin with a state that it gave to [`Results::save_state`], takes that off them. `None` means that
    /// the checkpoint is damaged.
    fn resume(&mut self, _fields: &mut Fields, _results: &mut Results<O>) -> Option<()> {
        Some(())
    }

    #[cfg(feature = "server")]
    fn remote(&mut self) -> Option<&mut dyn Remote<O>> {
        None
    }
}

/// An operation, as a client sends it to a server.
#[cfg(feature = "server")]
pub(crate) trait Remote<O: Output> {
    fn request<'s>(&'s self, client: &Client, payload: &mut Payload<'s>, output: &'s O) -> Result<Request>;

    fn receive_reply(&mut self, _reply: ServerReply, _results: &mut Results<O>) -> Result<()> {
        Ok(())
    }

    /// Whether it has no parts, and its thread will do nothing but wait for it.
    fn is_awaited(&self) -> bool {
        false
    }
}
