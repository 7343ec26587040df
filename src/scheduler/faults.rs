//! Faults that a caller has asked for.

use super::device::{Command, Submission};
use crate::Fault;

/// Each with the chances that it still lets pass.
#[derive(Default)]
pub(super) struct Faults(Vec<(Fault, u64)>);

impl Faults {
    pub fn add(&mut self, fault: Fault, after: u64) {
        self.0.push((fault, after));
    }

    /// Offers a chance for a kind of fault, and says whether one takes it.
    pub fn strikes(&mut self, kind: Fault) -> bool {
        let due = self.0.iter().position(|&pending| pending == (kind, 0)).map(|at| self.0.remove(at));
        self.0
            .iter_mut()
            .filter(|(fault, _)| *fault == kind)
            .for_each(|(_, after)| *after = after.saturating_sub(1));
        due.is_some()
    }

    /// Does the real damage, so that only the proof stands between it and the result.
    pub fn damage<B, G, S>(&mut self, submission: &mut Submission<B, G, S>) {
        let is_dispatch = |command: &Command<B, G, S>| matches!(command, Command::Dispatch { .. });
        if let Some(Command::Dispatch { size, .. }) =
            submission.commands.iter_mut().find(|command| is_dispatch(command))
            && self.strikes(Fault::CutSlice)
        {
            size.iter_mut().max().into_iter().for_each(|side| *side /= 2);
        }
        if !submission.commands.iter().all(is_dispatch) && self.strikes(Fault::DroppedTransfer) {
            submission.commands.retain(is_dispatch);
            submission.echo -= 1;
        }
    }
}
