//! A GPU for tests, with a clock of its own. It keeps time and counts workgroups, and computes nothing.

use std::collections::VecDeque;
use std::sync::Arc;
use std::task::Poll;
use std::time::Duration;

use super::device::{Command, Device, Receipt, Span, SubmissionTo};
use crate::channel::Readback;
use crate::kernel::{Program, Tally};
use crate::plan::Staging;
use crate::{Error, ErrorKind, Result};

/// The host's time to submit, or to wake from a wait.
const HOST_TIME: f64 = 30e-6;
const BYTES_A_SECOND: f64 = 2e9;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stamps {
    Honest,
    Missing,
    Zero,
    Backwards,
    Stale,
    /// In the wrong unit, so that work seems forty times shorter.
    Misscaled,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Fault {
    Lose,
    Cut,
    Drop,
    Hang,
    /// A loss after which the device never opens again.
    Vanish,
    /// As on Metal, this and every later submission runs nothing and reports success, until the device is reopened.
    Ignore,
}

/// How a simulated GPU behaves. Times are in seconds.
#[derive(Clone, Debug)]
pub(super) struct Traits {
    /// The time of one step of one workgroup.
    pub step: f64,
    /// The workgroups that run at once.
    pub width: u32,
    /// Added to each submission, outside its timestamps.
    pub fixed: f64,
    /// Added to the first dispatch.
    pub compile: f64,
    /// A compile that holds the lost device ends at this time, and only then does a device that has vanished return.
    pub held_until: Option<f64>,
    pub can_reopen: bool,
    /// At this time the whole process is stopped for this long, and a software device with it.
    pub stop: (f64, f64),
    /// From this time on, everything takes this many times as long.
    pub slowdown: (f64, f64),
    pub stamps: Stamps,
    /// A submission that runs longer loses the device.
    pub watchdog: f64,
    /// What goes wrong with which submissions, counted from 1.
    pub faults: Vec<(usize, Fault)>,
}

impl Default for Traits {
    fn default() -> Self {
        Self {
            step: 1e-4,
            width: 64,
            fixed: 50e-6,
            compile: 0.0,
            held_until: None,
            stop: (f64::INFINITY, 0.0),
            can_reopen: true,
            slowdown: (f64::INFINITY, 1.0),
            stamps: Stamps::Honest,
            watchdog: 2.0,
            faults: Vec::new(),
        }
    }
}

/// One submission, as the GPU saw it.
#[derive(Clone, Copy, Debug)]
pub(super) struct Ran {
    pub seconds: f64,
    /// The time that its work would take inside one giant dispatch.
    pub useful: f64,
    /// Steps of workgroups.
    pub units: u64,
    /// The submissions that were in flight when it came.
    pub behind: usize,
}

pub(super) struct Simulated {
    traits: Traits,
    clock: f64,
    /// Each with the time at which it ends.
    queue: VecDeque<(f64, Result<Receipt>)>,
    pub log: Vec<Ran>,
    is_gone: bool,
    is_ignoring: bool,
    /// How often it has been abandoned.
    pub abandoned: usize,
}

pub(super) struct Nowhere;

impl Staging for Nowhere {
    fn write(&mut self, _: usize, _: &[u8]) {}
}

impl Simulated {
    pub fn sleep(&mut self, time: Duration) {
        self.clock += time.as_secs_f64() + HOST_TIME;
    }

    pub fn new(traits: Traits) -> Self {
        Self {
            traits,
            clock: 0.0,
            queue: VecDeque::new(),
            log: Vec::new(),
            is_gone: false,
            is_ignoring: false,
            abandoned: 0,
        }
    }

    fn open(&self) -> Result<()> {
        let is_gone = self.is_gone && self.traits.held_until.is_none_or(|end| self.clock < end);
        if is_gone { Err(Error::new(ErrorKind::NoDevice, "it has not come back")) } else { Ok(()) }
    }
}

impl Device for Simulated {
    type Buffer = ();
    type Bound = ();
    type Staging = Nowhere;

    fn now(&self) -> f64 {
        self.clock
    }

    fn buffer(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn texture(&mut self, _: &crate::TextureDescriptor) -> Result<()> {
        Ok(())
    }

    fn import(&mut self, _: u64) -> Result<()> {
        Ok(())
    }

    fn recycle(&mut self, (): ()) {}

    fn staging(&mut self, _: u64) -> Result<Nowhere> {
        Ok(Nowhere)
    }

    fn compile(&mut self, _: &Arc<Program>) -> Poll<Result<()>> {
        Poll::Ready(self.open())
    }

    fn bind(&mut self, _: &Program, _: &[Span<()>], _: &[crate::plan::Resource<()>]) -> Result<()> {
        Ok(())
    }

    fn submit(&mut self, submission: SubmissionTo<Self>) -> Result<()> {
        self.open()?;
        self.clock += HOST_TIME;
        let start = self.queue.back().map_or(self.clock, |(end, _)| end.max(self.clock));
        let (mut pass, mut copying, mut units, mut tally, mut reads) =
            (0.0, 0.0, 0, Tally::default(), Vec::new());
        for command in &submission.commands {
            match command {
                Command::Dispatch { window, size, .. } => {
                    let (window, workgroups) = (&submission.windows[*window], size.iter().product::<u32>());
                    let steps = window.step_end - window.step_begin;
                    let rounds = (f64::from(workgroups) / f64::from(self.traits.width)).max(1.0)
                        * f64::from(window.origin[0].max(1));
                    pass += rounds * f64::from(steps) * self.traits.step
                        + std::mem::take(&mut self.traits.compile);
                    units += u64::from(workgroups) * u64::from(steps);
                    tally.workgroups += u64::from(workgroups);
                }
                Command::Upload { to: span, .. }
                | Command::Write { to: span, .. }
                | Command::Clear(span)
                | Command::Copy { to: span, .. }
                | Command::Map(span)
                | Command::Read(span) => {
                    copying += span.bytes as f64 / BYTES_A_SECOND;
                    reads
                        .extend(matches!(command, Command::Read(_)).then(|| Box::new([0_u8; 0]) as Readback));
                }
            }
        }
        let slowdown = if start >= self.traits.slowdown.0 { self.traits.slowdown.1 } else { 1.0 };
        pass *= slowdown;
        let useful = units as f64 * self.traits.step * slowdown / f64::from(self.traits.width);
        let seconds = self.traits.fixed + pass + copying;
        self.log.push(Ran { seconds, useful, units, behind: self.queue.len() });

        let begin = 1000.0 + start + self.traits.fixed;
        let stamps = match self.traits.stamps {
            Stamps::Honest => Some([begin, begin + pass]),
            Stamps::Missing => None,
            Stamps::Zero => Some([0.0; 2]),
            Stamps::Backwards => Some([begin + pass, begin]),
            Stamps::Stale => Some([1000.0, 1000.0001]),
            Stamps::Misscaled => Some([begin / 40.0, (begin + pass) / 40.0]),
        };
        let receipt = Receipt {
            serial: submission.echo,
            tally: tally.clone(),
            stamps: stamps.filter(|_| units > 0),
            observed: None,
            reads,
        };
        let fault = self.traits.faults.iter().find(|(at, _)| *at == self.log.len()).map(|(_, fault)| *fault);
        let fault = fault.or((seconds > self.traits.watchdog).then_some(Fault::Lose));
        self.is_ignoring |= fault == Some(Fault::Ignore);
        let fault = if self.is_ignoring { Some(Fault::Drop) } else { fault };
        let end = if fault == Some(Fault::Hang) {
            f64::INFINITY
        } else {
            start + seconds.min(self.traits.watchdog)
        };
        let outcome = match fault {
            Some(Fault::Lose | Fault::Vanish) => {
                Err(Error::new(ErrorKind::DeviceLost, "the device was lost"))
            }
            Some(Fault::Cut) => {
                Ok(Receipt { tally: Tally { workgroups: tally.workgroups / 2, ..tally }, ..receipt })
            }
            // The stale proof has the very count that is expected.
            Some(Fault::Drop) => Ok(Receipt { serial: receipt.serial - 1, ..receipt }),
            _ => Ok(receipt),
        };
        self.queue.push_back((end, outcome));
        Ok(())
    }

    fn wait(&mut self, timeout: Duration) -> Result<Option<Receipt>> {
        if self.clock >= self.traits.stop.0 {
            let (_, length) = std::mem::replace(&mut self.traits.stop, (f64::INFINITY, 0.0));
            self.clock += length;
            self.queue.iter_mut().for_each(|(end, _)| *end += length);
            return Ok(None);
        }
        let (end, deadline) = (self.queue[0].0, self.clock + timeout.as_secs_f64());
        self.clock = self.clock.max(end.min(deadline)) + HOST_TIME;
        if end > deadline { Ok(None) } else { self.queue.pop_front().map(|(_, outcome)| outcome).transpose() }
    }

    fn probe(&self) -> Result<()> {
        Ok(())
    }

    fn can_reopen(&self) -> bool {
        self.traits.can_reopen
    }

    fn waits_for_a_compile(&self) -> bool {
        self.traits.held_until.is_some_and(|end| self.clock < end)
    }

    fn abandon(&mut self, _: bool) {
        self.abandoned += 1;
        self.is_ignoring &= !self.traits.can_reopen;
        self.is_gone =
            self.traits.faults.iter().any(|&(at, fault)| at <= self.log.len() && fault == Fault::Vanish);
        self.queue.clear();
    }
}
