//! Refuses the ways of running a valid kernel that would give a wrong result without a word.

use super::Program;
use crate::{Error, ErrorKind, Result};

impl Program {
    /// Whether it can be given a count of invocations, whatever that is.
    pub(super) fn takes_any_count(&self) -> bool {
        !self.has_barriers && !self.is_loop_nest && self.findings.grid_strides[0].is_none()
    }

    /// Refuses a count of invocations that cuts a workgroup, in a kernel that needs all of each.
    pub fn check_count(&self, count: [u32; 3]) -> Result<()> {
        let count = count.map(u64::from);
        let whole: [u64; 3] =
            std::array::from_fn(|axis| count[axis].next_multiple_of(self.workgroup_size[axis].into()));
        if whole == count || count.contains(&0) {
            return Ok(());
        }
        let stride =
            (0..3).find_map(|axis| self.findings.grid_strides[axis].filter(|_| whole[axis] != count[axis]));
        let shown = whole.iter().rposition(|&side| side > 1).map_or(1, |axis| axis + 1);
        let [whole, count] =
            [whole, count].map(|sides| sides.map(|side| side.to_string())[..shown].join(" x "));
        let name = &self.name;
        if self.has_barriers {
            let message = format!(
                "`{name}` has barriers, so whole workgroups must run: {whole} invocations, and not the count of {count}"
            );
            return Err(Error::input(message).with_hint(
                "give the grid in workgroups, and have the kernel itself skip the invocations past the end",
            ));
        }
        let Some(index) = stride else { return Ok(()) };
        let message = format!(
            "`{name}` divides its data by `num_workgroups`, which covers {whole} invocations, so a count of {count} \
             would skip elements"
        );
        Err(self.text.error(ErrorKind::InvalidInput, index, message).with_hint("give the grid in workgroups"))
    }

    /// Refuses steps for a kernel whose result would cover only those of its last dispatch.
    pub fn check_steps(&self, steps: usize) -> Result<()> {
        let Some((global, store)) = self.findings.overwrites.filter(|_| steps > 1) else { return Ok(()) };
        let name = self.module.global_variables[global].name.as_deref().unwrap_or_default();
        let message = format!(
            "each range of steps overwrites `{name}` and ignores the earlier ranges, so only the last would count"
        );
        Err(self.text.error(ErrorKind::InvalidInput, store, message).with_hint(format!(
            "a workgroup runs once for each range, so start from what `{name}` holds, or add to it"
        )))
    }
}
