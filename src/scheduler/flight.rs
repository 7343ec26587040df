//! A submission that the device has yet to finish, and the check of its proof.

use super::device::Receipt;
use super::slice::SliceContents;
use crate::kernel::Tally;
use crate::{Error, ErrorKind, Result};

/// One job's part of a submission.
pub(super) struct Part {
    pub job: u64,
    pub contents: SliceContents,
    pub expected: f64,
}

/// A slice that has been submitted. With no parts, it only measures the round trip.
pub(super) struct InFlight {
    pub parts: Vec<Part>,
    /// The job whose turn it was. Every submission is charged to one job, so that repeated device losses always fail some job.
    pub turn: u64,
    pub serial: u64,
    pub submitted: f64,
    /// When its end was first waited for.
    pub looked: Option<f64>,
    /// How long it has been waited for since, and when last. Time in which the process was stopped does not count.
    pub watched: (f64, f64),
    pub has_unmeasured_cost: bool,
    pub has_first_dispatch: bool,
    /// The scheduler's own time on it so far.
    pub effort: f64,
}

impl InFlight {
    pub fn jobs(&self) -> impl Iterator<Item = u64> {
        self.parts.iter().map(|part| part.job).chain(self.parts.is_empty().then_some(self.turn))
    }

    pub fn expected(&self) -> f64 {
        self.parts.iter().map(|part| part.expected).sum()
    }

    /// Its work, for a message.
    pub fn describe(&self) -> String {
        match &self.parts[..] {
            [only] => only.contents.describe(),
            [] => "no work".into(),
            parts => format!("{} small jobs", parts.len()),
        }
    }

    /// The jobs whose kernels went out of bounds, each with its error.
    pub fn faults(&self, tally: &Tally) -> Vec<(&Part, Error)> {
        let fault = |(at, part): (usize, _)| {
            let (Part { contents, .. }, record): (&Part, _) = (part, tally.fault_of(at, self.parts.len())?);
            let kernel = contents.programs.get(record.kernel as usize);
            let unknown = || Error::internal("a fault was reported by a kernel that did not run");
            Some((part, kernel.map_or_else(unknown, |kernel| kernel.out_of_bounds(record))))
        };
        self.parts.iter().enumerate().filter_map(fault).collect()
    }

    /// Metal reports a killed command buffer as finished, so only what the GPU itself wrote is evidence.
    pub fn check(&self, receipt: &Receipt) -> Result<()> {
        let (ran, sent) =
            (receipt.tally.workgroups, self.parts.iter().map(|part| part.contents.workgroups).sum::<u64>());
        let cause = if receipt.serial != self.serial {
            format!("the GPU reported success for {}, but never finished it", self.describe())
        } else if ran != sent {
            format!(
                "the GPU reported success for {}, but ran {ran} of its {sent} workgroups",
                self.describe()
            )
        } else if receipt.tally.loops_cut_short {
            let message = format!(
                "the driver ended a loop in {} early: this lavapipe has a cap of 65,535 loop iterations an invocation",
                self.describe()
            );
            return Err(Error::new(ErrorKind::Kernel, message).with_hint(
                "update Mesa; `gpuslice check` names any loop that cannot be suspended before it meets the cap",
            ));
        } else {
            return Ok(());
        };
        let hint = "the system's watchdog may have killed it silently; `gpuslice check` names any loop that cannot be suspended";
        Err(Error::new(ErrorKind::ProofFailed, cause).with_hint(hint))
    }
}
