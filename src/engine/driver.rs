//! Sees one job through: picks its device, answers its requests, and moves it if that device fails for good.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::balance::{self, Booking};
use super::devices::{Devices, Permit, Processor};
use crate::channel::{Event, Inbox, JobChannel, JobRequest, Priority, RequestSender, Status};
use crate::cpu::Cpu;
use crate::job::{Operation, Reach, Served};
use crate::monitor::{Activity, Span};
use crate::plan::{Plan, PlanContext, Task};
use crate::scheduler::SMALL_BYTES;
use crate::util::lock;
use crate::{Error, ErrorKind, Result};

/// The uploads of a plan with no more than this are filled at once, which saves it a round of requests.
const PREFILLED_BYTES: u64 = 1 << 20;

/// Seconds on the balance's clock.
fn now() -> f64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_secs_f64()
}

pub(super) struct JobDriver {
    devices: Arc<Devices>,
    permit: Option<Permit>,
    pub status: Arc<Status>,
    /// The devices that it has been on. The last has it now.
    visited: Vec<usize>,
    /// Only where there was a choice.
    booking: Option<Booking>,
    /// The time of its requests, or its share of the CPU's.
    host_time: Duration,
    /// True for a blocking `run`, whose thread drives the scheduler itself, and so need not wake it.
    pub drives: bool,
    /// Whether that thread has queued an event which the scheduler has yet to be driven for.
    has_unseen_event: bool,
}

impl JobDriver {
    pub fn new(permit: Permit) -> Self {
        let (devices, status) = (Arc::clone(&permit.devices), Arc::clone(&permit.status));
        Self {
            devices,
            permit: Some(permit),
            status,
            visited: Vec::new(),
            booking: None,
            host_time: Duration::ZERO,
            drives: false,
            has_unseen_event: false,
        }
    }

    fn tell(&mut self, inbox: &Inbox, event: Event) {
        self.has_unseen_event |= self.drives;
        if self.drives { inbox.leave(event) } else { inbox.send(event) }
    }

    /// Has the scheduler take what has been left for it, if anything has.
    pub fn drive(&mut self, time_left: impl FnMut() -> Duration) {
        if let Some(&at) = self.visited.last().filter(|_| std::mem::take(&mut self.has_unseen_event)) {
            self.devices.entries[at].processor.drive(time_left);
        }
    }

    /// Starts what is left of the job on the best device that it has not been on.
    pub fn start<H: Operation + ?Sized>(
        &mut self,
        operation: &mut H,
        send_request: &RequestSender,
    ) -> Result<()> {
        let devices = Arc::clone(&self.devices);
        let at = self
            .choose(operation)
            .ok_or_else(|| no_twin(operation.demand().reach).about(operation.name()))?;
        self.visited.push(at);
        self.status.moved_to(at);
        match &devices.entries[at].processor {
            Processor::Cpu(cpu) => {
                send_request(JobRequest::Compute { cpu: cpu.clone(), after: Duration::ZERO })
            }
            Processor::Gpu { context, inbox, .. } => {
                let plan = operation.plan(context).inspect_err(|_| self.settle(None))?;
                if plan.buffers.iter().flat_map(|spec| &spec.resident).any(|own| own.engine != context.engine)
                {
                    self.settle(None);
                    return Err(crate::plan::foreign_buffer().about(&plan.name));
                }
                // If the scheduler has gone, the job's channel is dropped here, and ends it.
                self.tell(inbox, Event::Start(self.ready(operation, plan), self.channel(send_request)));
                let (inbox, job) = (inbox.clone(), self.status.job);
                self.status.steering.hand_to(move |request| inbox.send(Event::Request { job, request }));
            }
            #[cfg(feature = "server")]
            Processor::Server(client) => match operation.remote()? {
                Some(operation) => client.start(operation, &self.status, || self.channel(send_request))?,
                None => send_request(JobRequest::Finish(Ok(()), None)),
            },
        }
        Ok(())
    }

    fn channel(&self, send_request: &RequestSender) -> JobChannel {
        let send_request = Arc::clone(send_request);
        JobChannel::new(Arc::clone(&self.status), move |request| send_request(request))
    }

    fn choose<H: Operation + ?Sized>(&mut self, operation: &H) -> Option<usize> {
        let entries = &self.devices.entries;
        if let Some(at) = self.status.validating_on {
            return self.visited.is_empty().then_some(at);
        }
        if let [only] = &entries[..] {
            let can_run =
                !matches!(only.processor, Processor::Cpu(_)) || operation.demand().reach == Reach::Anywhere;
            return (can_run && self.visited.is_empty()).then_some(0);
        }
        let (demand, now) = (operation.demand(), now());
        let able: Vec<_> = entries
            .iter()
            .enumerate()
            .filter(|(at, entry)| {
                !self.visited.contains(at)
                    && match entry.processor {
                        Processor::Cpu(_) => demand.reach == Reach::Anywhere,
                        _ => demand.reach != Reach::Pinned || *at == 0,
                    }
            })
            .collect();
        self.status.can_move.store(able.len() > 1, Ordering::Relaxed);
        let quotes: Vec<_> =
            able.into_iter().map(|(at, entry)| (at, lock(&entry.account).quote(&demand, now))).collect();
        let (at, quote) = balance::best(&quotes)?;
        lock(&entries[at].account).book(quote.booking, now);
        self.booking = Some(quote.booking);
        Some(at)
    }

    /// Takes the job off its device's account. `seconds` is its time there, if that tells anything.
    fn settle(&mut self, seconds: Option<f64>) {
        if let Some((booking, &at)) = self.booking.take().zip(self.visited.last()) {
            lock(&self.devices.entries[at].account).settle(booking, seconds, now());
        }
    }

    fn ready<H: Operation + ?Sized>(&self, operation: &H, mut plan: Plan) -> Box<Plan> {
        let uploads = plan.tasks.iter().filter(|task| matches!(task, Task::Upload { .. })).map(Task::bytes);
        if uploads.clone().all(|bytes| bytes <= SMALL_BYTES) && uploads.sum::<u64>() <= PREFILLED_BYTES {
            for task in &mut plan.tasks {
                if let Task::Upload { source, to } = *task {
                    let mut bytes = vec![0; to.bytes as usize];
                    operation.fill(source, 0, to.bytes, &mut bytes);
                    *task = Task::Write { bytes: Arc::new(bytes), to };
                }
            }
        }
        plan.seal();
        self.status.will_run(&plan);
        Box::new(plan)
    }

    /// Answers one request. A panic in it, which may be the caller's own code, fails this job and no other.
    pub fn serve<H: Operation + ?Sized>(
        &mut self,
        operation: &mut H,
        request: JobRequest,
        send_request: &RequestSender,
    ) -> Served {
        let devices = Arc::clone(&self.devices);
        let processor = self.visited.last().map(|&at| &devices.entries[at].processor);
        match (request, processor) {
            (JobRequest::Finish(outcome, plan), _) => {
                // It holds buffers, whose memory the caller may need as soon as it hears of the end.
                drop(plan);
                self.finish(operation, outcome, send_request)
            }
            (JobRequest::Compute { cpu, .. }, _) => self.compute(operation, cpu, send_request),
            #[cfg(feature = "server")]
            (JobRequest::Receive(arrival), _) if self.status.failure().is_none() => {
                let arrival = arrival.downcast().map_err(|_| crate::client::misfit());
                match guarded(|| {
                    operation.remote()?.map_or(Ok(false), |operation| operation.receive(*arrival?))
                }) {
                    Ok(true) => {
                        self.status.delivered();
                        return Served::Part;
                    }
                    Ok(false) => {}
                    Err(error) => {
                        self.status.fail(error);
                        self.status.steering.request(crate::channel::Request::Cancel);
                    }
                }
                Served::Nothing
            }
            (request, Some(Processor::Gpu { context, inbox, .. })) if self.status.failure().is_none() => {
                let started = Instant::now();
                let served = guarded(|| self.answer(operation, request, context, inbox));
                self.host_time += started.elapsed();
                served.unwrap_or_else(|error| {
                    // The scheduler may think the job done already, so the failure is also kept here.
                    self.status.fail(error.clone());
                    inbox.send(Event::Fail { job: self.status.job, error });
                    Served::Nothing
                })
            }
            _ => Served::Nothing,
        }
    }

    /// Answers a scheduler. One that has gone needs no answer.
    fn answer<H: Operation + ?Sized>(
        &mut self,
        operation: &mut H,
        request: JobRequest,
        context: &Arc<PlanContext>,
        inbox: &Inbox,
    ) -> Result<Served> {
        let job = self.status.job;
        let replanned = |operation: &H, plan: Option<Plan>| Event::Replanned {
            job,
            plan: plan.map(|plan| self.ready(operation, plan)),
        };
        let mut served = Served::Nothing;
        // The device must not wait while this thread copies more.
        let is_urgent = match &request {
            JobRequest::Drain { data, .. } => (**data).as_ref().len() as u64 > PREFILLED_BYTES,
            request => matches!(request, JobRequest::Fill { .. }),
        };
        let event = match request {
            JobRequest::Fill { source, offset, bytes, mut staging } => {
                operation.fill(source, offset, bytes, staging.as_mut());
                Event::Filled { job, staging }
            }
            JobRequest::Drain { delivery, data, is_awaited } => {
                if operation.accept(delivery, (*data).as_ref())? {
                    self.status.delivered();
                    served = Served::Part;
                }
                self.status.can_move.fetch_and(operation.can_move(), Ordering::Relaxed);
                if !is_awaited {
                    return Ok(served);
                }
                Event::Drained { job }
            }
            JobRequest::Test { test, rounds, data } => {
                let stop =
                    catch_unwind(AssertUnwindSafe(|| operation.should_stop(test, rounds, (*data).as_ref())));
                Event::Verdict {
                    job,
                    stop: stop.map_err(|_| Error::input("the test for stopping panicked"))?,
                }
            }
            JobRequest::Replan => {
                let plan = operation.smaller_plan(context);
                replanned(operation, plan)
            }
            JobRequest::Restore => {
                let plan = operation.restoring_plan();
                replanned(operation, plan)
            }
            JobRequest::Continue => {
                let plan = operation.next_plan(context, self.status.spent())?;
                replanned(operation, plan)
            }
            JobRequest::RestorePoint(restore_point) => {
                return operation.restore_point(restore_point).map(|()| served);
            }
            _ => return Ok(served),
        };
        if is_urgent {
            inbox.send(event)
        } else {
            self.tell(inbox, event)
        }
        Ok(served)
    }

    fn compute<H: Operation + ?Sized>(
        &mut self,
        operation: &mut H,
        cpu: Cpu,
        send_request: &RequestSender,
    ) -> Served {
        let status = Arc::clone(&self.status);
        let (later, parked) = (Arc::clone(send_request), cpu.clone());
        if status.steering.park(move || later(JobRequest::Compute { cpu: parked, after: Duration::ZERO })) {
            return Served::Nothing;
        }
        if status.steering.is_cancelled() {
            return self.finish(operation, Err(Error::cancelled().about(&status.name)), send_request);
        }
        let (turn, length, beside) = cpu.timed(|| guarded(|| operation.compute(&cpu.cores)));
        self.host_time += length / beside as u32;
        let jobs = || vec![(status.job, Arc::clone(&status.name))];
        cpu.monitor.record(length, || Span {
            activity: Activity::Turn,
            name: "CPU twin".into(),
            jobs: jobs(),
        });
        let turn = match turn {
            Ok(turn) => turn,
            Err(error) => return self.finish(operation, Err(error.about(&status.name)), send_request),
        };
        status.computed(length, turn.fractions);
        if turn.has_part {
            status.delivered();
        }
        if turn.fractions[1] >= 1.0 {
            return self.finish(operation, Ok(()), send_request);
        }
        send_request(JobRequest::Compute {
            cpu,
            after: length.mul_f64(Priority::Normal.weight() / status.priority.weight()),
        });
        if turn.has_part { Served::Part } else { Served::Nothing }
    }

    fn finish<H: Operation + ?Sized>(
        &mut self,
        operation: &mut H,
        outcome: Result<()>,
        send_request: &RequestSender,
    ) -> Served {
        let outcome = self.status.failure().map_or(outcome, Err);
        let is_telling = outcome.is_ok() && self.visited.len() == 1;
        self.settle(is_telling.then(|| self.host_time.max(self.status.device_time()).as_secs_f64()));
        self.status.computing().filter(|_| is_telling).into_iter().for_each(|time| operation.took(time));
        let outcome = match outcome {
            Ok(()) => guarded(|| operation.end(true)),
            Err(error) if self.hand_over(operation, &error, send_request) => return Served::Nothing,
            // A checkpoint that could not be saved matters more than the cancel that asked for it.
            Err(error) if error.kind() == ErrorKind::Cancelled => {
                guarded(|| operation.end(false)).and(Err(error))
            }
            Err(error) => {
                let _ = guarded(|| operation.end(false)).inspect_err(|unsaved| log::debug!("{unsaved}"));
                Err(error)
            }
        };
        self.permit = None;
        self.devices.wait_if_over();
        self.status.ended(outcome.is_ok());
        Served::End(outcome)
    }

    /// Starts the job on another device, if `error` says that its own has failed. Says whether it has.
    fn hand_over<H: Operation + ?Sized>(
        &mut self,
        operation: &mut H,
        error: &Error,
        send_request: &RequestSender,
    ) -> bool {
        use ErrorKind::{DeviceLost, NoDevice, ProofFailed, Timeout};
        let (Some(&failed), DeviceLost | NoDevice | ProofFailed | Timeout) =
            (self.visited.last(), error.kind())
        else {
            return false;
        };
        lock(&self.devices.entries[failed].account).fail(now());
        let has_moved = operation.can_move() && guarded(|| self.start(operation, send_request)).is_ok();
        if let Some(&at) = self.visited.last().filter(|_| has_moved) {
            log::warn!("{}; going on with {}", error.message(), self.devices.entries[at].info.name);
            self.status.recovered();
        }
        has_moved
    }
}

fn guarded<T>(work: impl FnOnce() -> Result<T>) -> Result<T> {
    catch_unwind(AssertUnwindSafe(work))
        .unwrap_or_else(|_| Err(Error::internal("its work on the host panicked")))
}

fn no_twin(reach: Reach) -> Error {
    match reach {
        Reach::Pinned => Error::input("it uses a buffer on a device, and this engine has only the CPU"),
        _ => Error::input("a kernel runs on the CPU only if it is given a twin")
            .with_hint("a software device runs WGSL without a GPU"),
    }
}
