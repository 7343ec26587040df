//! Sees one job through: starts it on a device, answers that device's requests, and moves it if the device fails for good.
//!
//! A blocking `run` does this on the calling thread, and a spawned job on one of the engine's.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::checkpoint::OpenCheckpoint;
use super::context::PlanReason;
use super::operation::{Description, Operation};
use super::output::{Output, SavedAs};
use super::planning::Planning;
use super::results::Results;
use crate::channel::{Answer, Event, Inbox, JobChannel, JobRequest, Status};
use crate::cpu::Cpu;
use crate::engine::{Engine, Placement, Processor, Workload};
use crate::monitor::{Activity, Span};
use crate::plan::Upload;
use crate::util::lock;
use crate::{Checkpoint, Error, ErrorKind, Priority, Result};

/// After a readback larger than this, the scheduler is woken at once.
const LARGE_READBACK: usize = 1 << 20;

pub(super) enum Message {
    Device(JobRequest),
    /// Compute on the CPU, once other jobs there have had so much time.
    CpuTurn {
        cpu: Cpu,
        after: Duration,
    },
    /// Save the checkpoint, and then take such a turn.
    SaveBeforeCpuTurn {
        cpu: Cpu,
        after: Duration,
    },
    #[cfg(feature = "server")]
    Server(crate::client::ServerReply),
}

/// Sends a message to whichever thread drives the job.
pub(super) type Sender = Arc<dyn Fn(Message) + Send + Sync>;

/// What a message has led to.
pub(super) enum MessageOutcome {
    Nothing,
    Part,
    End(Result<()>),
}

pub(super) struct JobDriver<'a, Op, O> {
    pub operation: Op,
    pub results: Results<O>,
    pub placement: Placement,
    planning: Planning<'a>,
    checkpoint: Option<OpenCheckpoint>,
    /// The share of the job that came from that.
    resumed: f64,
    /// Whether it writes to a disk or calls a user's closure, so that no other job should share its thread.
    pub may_block: bool,
    /// The time that answering requests has taken, or its share of the CPU's.
    host_time: Duration,
    /// True while this thread will drive the scheduler itself, and so need not wake it.
    pub drives_scheduler: bool,
    /// Whether this thread has left an event that the scheduler has yet to be driven for.
    has_unseen_event: bool,
}

impl<'a, Op: Operation<'a, O>, O: Output> JobDriver<'a, Op, O> {
    /// Resumes from the checkpoint, and takes a place in the engine's queue. If it `is_only_prepared`, nothing runs.
    pub fn new(
        engine: &Engine,
        (mut operation, output): (Op, O),
        checkpoint: Option<Checkpoint>,
        is_only_prepared: bool,
    ) -> Result<Self> {
        let Description { name, mut outputs, mut workload, may_block, knows_inputs } = operation.describe();
        if is_only_prepared {
            (outputs, workload) = (Vec::new(), Workload::FASTEST_DEVICE);
        }
        if checkpoint.is_some() && !knows_inputs {
            return Err(Error::input(
                "a checkpoint identifies its job by the inputs' contents, so they must be on the host",
            )
            .with_hint("make it a stage of a chain, whose checkpoint can have buffers"));
        }
        if checkpoint.is_some() && engine.is_remote() {
            return Err(Error::input("a job on a server cannot have a checkpoint"));
        }
        let mut results = Results::new(output, outputs);
        let checkpoint =
            checkpoint.map(|own| OpenCheckpoint::resume(own, &mut operation, &mut results)).transpose()?;
        Ok(Self {
            placement: Placement::new(engine, name, workload)?,
            planning: Planning::new(is_only_prepared),
            may_block: may_block || O::IS_A_FILE || checkpoint.is_some(),
            resumed: results.fraction(),
            operation,
            results,
            checkpoint,
            host_time: Duration::ZERO,
            drives_scheduler: false,
            has_unseen_event: false,
        })
    }

    pub fn status(&self) -> &Arc<Status> {
        &self.placement.status
    }

    fn tell(&mut self, inbox: &Inbox, event: Event) {
        self.has_unseen_event |= self.drives_scheduler;
        if self.drives_scheduler { inbox.send_without_waking(event) } else { inbox.send(event) }
    }

    /// Has the scheduler take the events that have been left for it, if there are any.
    pub fn drive_scheduler(&mut self, time_left: impl FnMut() -> Duration) {
        if let Some(at) = self.placement.current().filter(|_| std::mem::take(&mut self.has_unseen_event)) {
            self.placement.devices.entries[at].processor.drive(time_left);
        }
    }

    /// Starts what is left of the job on the best device that it has not been on.
    pub fn start(&mut self, send: &Sender) -> Result<()> {
        let (devices, status, at) =
            (Arc::clone(&self.placement.devices), Arc::clone(self.status()), self.placement.move_on()?);
        let channel = || {
            let send = Arc::clone(send);
            JobChannel::new(Arc::clone(&status), move |request| send(Message::Device(request)))
        };
        match &devices.entries[at].processor {
            Processor::Gpu { inbox, .. } => {
                let plan = self.plan(PlanReason::Start).inspect_err(|_| self.placement.settle(None))?;
                // If the scheduler has gone, the job's channel is dropped here, and ends it.
                self.tell(inbox, Event::Start(plan, channel()));
                let (inbox, job) = (inbox.clone(), status.job);
                status.steering.hand_to(move |request| inbox.send(Event::Request { job, request }));
            }
            _ if self.planning.is_only_prepared => channel().finish(Ok(())),
            Processor::Cpu(cpu) => send(Message::CpuTurn { cpu: cpu.clone(), after: Duration::ZERO }),
            #[cfg(feature = "server")]
            Processor::Server(client) => {
                let remote =
                    self.operation.remote().ok_or_else(|| Error::input("the job cannot run on a server"))?;
                let (mut payload, send) = (crate::protocol::Payload::default(), Arc::clone(send));
                let request = remote.request(client, &mut payload, &self.results.output)?;
                let receiver = || (channel(), Box::new(move |reply| send(Message::Server(reply))) as _);
                client.start((request, &payload), remote.is_awaited(), &status, receiver)?;
            }
        }
        Ok(())
    }

    fn plan(&mut self, reason: PlanReason) -> Result<Box<crate::plan::Plan>> {
        self.planning.plan(reason, &self.placement, &mut self.operation, &mut self.results)
    }

    /// Deals with one message. A panic, which may be in the caller's own code, fails this job and no other.
    pub fn serve(&mut self, message: Message, send: &Sender) -> MessageOutcome {
        let (started, status) = (Instant::now(), Arc::clone(self.status()));
        let outcome = match message {
            Message::Device(JobRequest::Finish(outcome, plan)) => {
                drop(plan);
                return self.finish(outcome, send);
            }
            Message::CpuTurn { cpu, .. } => return self.cpu_turn(cpu, send),
            Message::SaveBeforeCpuTurn { cpu, after } => {
                return match guarded(|| self.save_checkpoint(false)) {
                    Ok(()) => self.report_part_then(|| send(Message::CpuTurn { cpu, after })),
                    Err(error) => self.finish(Err(error.about(&status.name)), send),
                };
            }
            _ if status.failure().is_some() => return MessageOutcome::Nothing,
            Message::Device(request) => {
                guarded(|| self.answer(request).and_then(|()| self.save_checkpoint(false)))
            }
            #[cfg(feature = "server")]
            Message::Server(reply) => guarded(|| {
                self.operation.remote().map_or(Ok(()), |own| own.receive_reply(reply, &mut self.results))
            }),
        };
        self.host_time += started.elapsed();
        if let Err(error) = outcome {
            // The device may think the job done already, so the failure is also kept here.
            status.fail(error.clone());
            match self.inbox() {
                Some(inbox) => inbox.send(Event::Fail { job: status.job, error }),
                None => status.steering.request(crate::channel::Request::Cancel),
            }
        }
        self.report_part_then(|| ())
    }

    /// Notes whether the last message has brought a new part, and then does `next`.
    fn report_part_then(&mut self, next: impl FnOnce()) -> MessageOutcome {
        let has_new_part = std::mem::take(&mut self.results.has_new_part);
        if has_new_part {
            self.status().delivered();
            self.status().can_move.fetch_and(self.can_move(), Ordering::Relaxed);
        }
        next();
        if has_new_part { MessageOutcome::Part } else { MessageOutcome::Nothing }
    }

    fn inbox(&self) -> Option<Inbox> {
        match &self.placement.devices.entries[self.placement.current()?].processor {
            Processor::Gpu { inbox, .. } => Some(inbox.clone()),
            _ => None,
        }
    }

    fn answer(&mut self, request: JobRequest) -> Result<()> {
        let (job, host) = (self.placement.status.job, &mut self.planning.host);
        let answer = |attempt, answer| Event::Answer { job, attempt, answer };
        // If the event is urgent, the device must not wait while this thread copies more.
        let (event, is_urgent) = match request {
            JobRequest::Fill { attempt, source, offset, bytes, staging } => {
                let (offset, len, output) = (offset as usize, bytes as usize, self.results.output.contents());
                host.sources[source.index()](Upload { offset, len, staging: &mut *lock(&staging), output });
                drop(staging);
                (answer(attempt, Answer::Filled), true)
            }
            JobRequest::Drain { attempt, delivery, data } => {
                let bytes = (*data).as_ref();
                match &mut host.readbacks[delivery.readback.index()] {
                    Some(block) => self.results.write_lines(block, delivery.offset as usize, bytes)?,
                    None => self.operation.receive(delivery, bytes, &mut self.results)?,
                }
                let Some(attempt) = attempt else { return Ok(()) };
                (answer(attempt, Answer::Drained), bytes.len() > LARGE_READBACK)
            }
            JobRequest::Test { attempt, test, rounds, data } => {
                let stop = catch_unwind(AssertUnwindSafe(|| {
                    lock(&host.tests[test.index()])(rounds, (*data).as_ref())
                }));
                let stop =
                    stop.map_err(|_| Error::input("the `stop` closure of `repeat_until` panicked"))??;
                (answer(attempt, Answer::Tested { stop }), false)
            }
            JobRequest::RestorePoint(point) => {
                host.encode_state.iter().for_each(|encode| self.results.save_state(|| encode(&point)));
                return Ok(());
            }
            JobRequest::SmallerPlan(error) => {
                let plan = self
                    .planning
                    .shrink(&self.placement.status.name)
                    .and_then(|()| self.plan(PlanReason::OutOfMemory).ok());
                (Event::Replanned { job, plan: plan.ok_or(error)? }, false)
            }
            JobRequest::NextPlan => (Event::Replanned { job, plan: self.plan(PlanReason::Continue)? }, false),
            JobRequest::Finish(..) => return Ok(()),
        };
        match self.inbox() {
            Some(inbox) if is_urgent => inbox.send(event),
            Some(inbox) => self.tell(&inbox, event),
            None => {}
        }
        Ok(())
    }

    fn cpu_turn(&mut self, cpu: Cpu, send: &Sender) -> MessageOutcome {
        let (status, later, parked) = (Arc::clone(self.status()), Arc::clone(send), cpu.clone());
        if status.steering.park(move || later(Message::CpuTurn { cpu: parked, after: Duration::ZERO })) {
            return MessageOutcome::Nothing;
        }
        let length =
            if status.steering.is_cancelled() { Err(Error::cancelled()) } else { self.compute(&cpu) };
        let outcome = match length {
            Ok(length) if !self.results.is_complete() => {
                let after = length.mul_f64(Priority::Normal.weight() / status.priority.weight());
                let next = match self.checkpoint {
                    Some(_) => Message::SaveBeforeCpuTurn { cpu, after },
                    None => Message::CpuTurn { cpu, after },
                };
                return self.report_part_then(|| send(next));
            }
            ended => ended.map(drop).map_err(|error| error.about(&status.name)),
        };
        // Other jobs take their turns on this thread, so it must not wait for a disk.
        if self.may_block {
            return self.report_part_then(|| send(Message::Device(JobRequest::Finish(outcome, None))));
        }
        self.report_part_then(|| ());
        self.finish(outcome, send)
    }

    /// Returns how long it took.
    fn compute(&mut self, cpu: &Cpu) -> Result<Duration> {
        let Self { operation, results, placement: Placement { status, .. }, .. } = self;
        let work = || if results.is_complete() { Ok(()) } else { operation.on_cpu(&cpu.cores, results) };
        let (outcome, length, beside) = cpu.timed(|| guarded(work));
        self.host_time += length / beside as u32;
        let jobs = || vec![(status.job, Arc::clone(&status.name))];
        cpu.monitor.record(length, || Span {
            activity: Activity::Turn,
            name: "on the CPU".into(),
            jobs: jobs(),
        });
        outcome.map(|()| status.computed(length, [self.resumed, results.fraction()])).map(|()| length)
    }

    fn save_checkpoint(&mut self, has_stopped: bool) -> Result<()> {
        self.checkpoint
            .as_mut()
            .map_or(Ok(()), |own| own.save(&self.operation, &mut self.results, has_stopped))
    }

    fn finish(&mut self, outcome: Result<()>, send: &Sender) -> MessageOutcome {
        let status = Arc::clone(self.status());
        let outcome = status.failure().map_or(outcome, Err);
        let is_timing_typical = outcome.is_ok() && !self.placement.has_moved();
        self.placement
            .settle(is_timing_typical.then(|| self.host_time.max(status.device_time()).as_secs_f64()));
        // The caller may need the memory of the plan's buffers as soon as it hears of the end.
        self.planning.end(&self.placement, status.computing().filter(|_| is_timing_typical));
        let outcome = match outcome {
            Ok(()) if self.results.lacks_blocks() => {
                Err(Error::internal("its plans left out a part of the result"))
            }
            Ok(()) => guarded(|| self.results.output.complete()),
            Err(error) if self.move_after(&error, send) => return MessageOutcome::Nothing,
            failed => failed,
        };
        let outcome = outcome.map_err(|error| match guarded(|| self.save_checkpoint(true)) {
            // A checkpoint that could not be saved matters more than the cancel that asked for it.
            Err(unsaved) if error.kind() == ErrorKind::Cancelled => unsaved,
            _ => error,
        });
        self.checkpoint.take().into_iter().for_each(|checkpoint| checkpoint.close(outcome.is_ok()));
        self.placement.leave();
        status.ended(outcome.is_ok());
        MessageOutcome::End(outcome)
    }

    fn can_move(&self) -> bool {
        O::SAVED_AS != SavedAs::Snapshots || !self.results.has_finished_any()
    }

    /// Starts the job on another device, if `error` says that its own has failed. Says whether it has.
    fn move_after(&mut self, error: &Error, send: &Sender) -> bool {
        use ErrorKind::{DeviceLost, NoDevice, ProofFailed, Timeout};
        if !matches!(error.kind(), DeviceLost | NoDevice | ProofFailed | Timeout) {
            return false;
        }
        self.placement.report_failure();
        let has_moved = self.can_move() && guarded(|| self.start(send)).is_ok();
        if let Some(at) = self.placement.current().filter(|_| has_moved) {
            log::warn!("{}; going on with {}", error.message(), self.placement.devices.entries[at].info.name);
            self.status().recovered();
        }
        has_moved
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::internal("its work on the host panicked")))
}
