//! Turns a call of a built-in kernel into a stage.

use std::hash::Hash;
use std::sync::Arc;

use super::{PlanBuilder, Region, Stage};
use crate::kernel::{Access, Program, Variable, Window};
use crate::splitter::Work;
use crate::util::hash;
use crate::{DeviceInfo, Error, Result};

/// A built-in kernel with its arguments, by their WGSL names. Any that it does not use are ignored.
pub(crate) struct Launch<'a> {
    pub program: Arc<Program>,
    /// The fields of its one uniform: `u32`s, or the bits of `f32`s. Values are truncated to `u32`. Only the unused stride of a
    /// dimension of length 1 can be larger.
    pub fields: &'a [(&'a str, usize)],
    pub buffers: &'a [(&'a str, Region)],
    pub grid: [usize; 3],
    pub steps: usize,
}

/// An `f32` as a field.
pub(crate) fn float(value: f32) -> usize {
    value.to_bits() as usize
}

impl Launch<'_> {
    /// Adds the stage to a plan. `cost` is whatever decides the time of a step, beyond the kernel and the grid.
    pub fn add_to<'p>(
        self,
        plan: &'p mut PlanBuilder,
        device: &DeviceInfo,
        cost: impl Hash,
    ) -> Result<&'p mut Stage> {
        let region = |variable: &Variable| match variable.access {
            Access::Uniform => self.uniform(variable).map(|bytes| plan.uniform(bytes)),
            _ => self.find(self.buffers, &variable.name),
        };
        let bindings = self.program.variables.iter().map(region).collect::<Result<_>>()?;
        let window = Window::whole(self.grid.map(|side| side as u32));
        let breadth = window.workgroups().min(device.saturating_workgroups()).next_power_of_two();
        let work = Work::new(hash((self.program.id, breadth, cost)), true);
        Ok(plan.stage(Stage::new(self.program, bindings, window, self.steps as u32, work)))
    }

    /// The uniform holds nothing but scalars of four bytes, so its fields follow each other.
    fn uniform(&self, variable: &Variable) -> Result<Vec<u8>> {
        let mut bytes = Vec::with_capacity(4 * variable.fields.len());
        for field in &variable.fields {
            bytes.extend(
                (self.find(self.fields, &field.path[variable.name.len() + 1..])? as u32).to_le_bytes(),
            );
        }
        Ok(bytes)
    }

    fn find<T: Copy>(&self, arguments: &[(&str, T)], wanted: &str) -> Result<T> {
        let found = arguments.iter().find(|(name, _)| *name == wanted).map(|(_, value)| *value);
        found.ok_or_else(|| Error::internal(format!("kernel {} was given no `{wanted}`", self.program.name)))
    }
}
