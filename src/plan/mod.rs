//! A job as plain data: its buffers, and the tasks that fill them, compute on them and read them.
//!
//! An operation makes a [`Plan`] through a [`PlanBuilder`], and the scheduler runs the plan's tasks in order.

mod block;
mod builder;
mod device;
mod host_copy;
mod launch;
mod mapping;
mod resident;
mod restore;
mod reused;
mod sealed;
mod task;
mod tuning;
mod upload;
mod validation;

pub(crate) use block::{Block, Strided};
pub(crate) use builder::{BlockReadback, HostSide, PlanBuilder, StopTest, TaskId};
pub(crate) use device::{Cached, DeviceContext, buffer_memory};
pub(crate) use host_copy::SpareHostMemory;
pub(crate) use launch::{Launch, float};
pub(crate) use mapping::Mapping;
pub(crate) use resident::{Resident, ResidentKind, foreign_buffer};
pub(crate) use restore::{Cursor, RestorePoint, Unfinished};
pub(crate) use reused::ReusedBuffer;
pub(crate) use sealed::{BufferSpec, FramePool, Plan, ResidentUse, Restore};
pub(crate) use task::{
    BINDING_ALIGNMENT, BufferId, GridSource, ReadbackId, Region, Repeat, Resource, SourceId, Stage, Task,
    TestId,
};
pub(crate) use tuning::Trial;
pub(crate) use tuning::Tuning;
pub(crate) use upload::{Source, Staging, Upload};
pub(crate) use validation::{KernelValidation, Optional};
