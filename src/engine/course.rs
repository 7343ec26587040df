//! Sees one job through: picks its device, does its errands, and moves it if that device fails for good.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use super::balance::{self, Booking};
use super::fleet::{Fleet, Permit, Processor};
use crate::cpu::Cpu;
use crate::job::{Host, Reach, Served};
use crate::link::{Errand, Event, Inbox, Link, Post, Priority, Status};
use crate::monitor::{Activity, Span};
use crate::plan::{Plan, Task, Workshop};
use crate::scheduler::SMALL_BYTES;
use crate::util::lock;
use crate::{Error, ErrorKind, Result};

/// The uploads of a plan with no more than this are filled at once, which saves it a round of errands.
const PREFILLED_BYTES: u64 = 1 << 20;

/// Seconds on the balance's clock.
fn now() -> f64 {
    static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
    EPOCH.elapsed().as_secs_f64()
}

pub(super) struct Course {
    fleet: Arc<Fleet>,
    permit: Option<Permit>,
    pub status: Arc<Status>,
    /// The devices that it has been on. The last has it now.
    visited: Vec<usize>,
    /// Only where there was a choice.
    booking: Option<Booking>,
    /// The time of its errands, or its share of the CPU's.
    host_time: Duration,
    /// Whether its thread calls `drive` before it sleeps, and whether it has left an event for that.
    pub drives: bool,
    has_left_word: bool,
}

impl Course {
    pub fn new(permit: Permit) -> Self {
        let (fleet, status) = (Arc::clone(&permit.fleet), Arc::clone(&permit.status));
        Self {
            fleet,
            permit: Some(permit),
            status,
            visited: Vec::new(),
            booking: None,
            host_time: Duration::ZERO,
            drives: false,
            has_left_word: false,
        }
    }

    fn tell(&mut self, inbox: &Inbox, event: Event) {
        self.has_left_word |= self.drives;
        if self.drives { inbox.leave(event) } else { inbox.send(event) }
    }

    /// Has the scheduler take what has been left for it, if anything has.
    pub fn drive(&mut self, time_left: impl FnMut() -> Duration) {
        if let Some(&at) = self.visited.last().filter(|_| std::mem::take(&mut self.has_left_word)) {
            self.fleet.members[at].processor.drive(time_left);
        }
    }

    /// Starts what is left of the job on the best device that it has not been on.
    pub fn depart<H: Host + ?Sized>(&mut self, host: &mut H, post: &Post) -> Result<()> {
        let fleet = Arc::clone(&self.fleet);
        let at = self.choose(host).ok_or_else(|| no_twin(host.demand().reach).about(host.name()))?;
        self.visited.push(at);
        self.status.moved_to(at);
        match &fleet.members[at].processor {
            Processor::Cpu(cpu) => post(Errand::Compute { cpu: cpu.clone(), after: Duration::ZERO }),
            Processor::Gpu { workshop, inbox, .. } => {
                let plan = host.plan(workshop).inspect_err(|_| self.settle(None))?;
                if plan
                    .buffers
                    .iter()
                    .flat_map(|spec| &spec.resident)
                    .any(|own| own.engine != workshop.engine)
                {
                    self.settle(None);
                    return Err(crate::plan::foreign_buffer().about(&plan.name));
                }
                // If the scheduler has gone, the job's link is dropped here, and ends it.
                self.tell(inbox, Event::Start(self.ready(host, plan), self.link(post)));
                let (inbox, job) = (inbox.clone(), self.status.job);
                self.status.steering.hand_to(move |request| inbox.send(Event::Request { job, request }));
            }
            #[cfg(feature = "server")]
            Processor::Server(client) => match host.remote()? {
                Some(host) => client.start(host, &self.status, || self.link(post))?,
                None => post(Errand::Finish(Ok(()), None)),
            },
        }
        Ok(())
    }

    fn link(&self, post: &Post) -> Link {
        let post = Arc::clone(post);
        Link::new(Arc::clone(&self.status), move |errand| post(errand))
    }

    fn choose<H: Host + ?Sized>(&mut self, host: &H) -> Option<usize> {
        let members = &self.fleet.members;
        if let Some(at) = self.status.aside {
            return self.visited.is_empty().then_some(at);
        }
        if let [only] = &members[..] {
            let can_run =
                !matches!(only.processor, Processor::Cpu(_)) || host.demand().reach == Reach::Anywhere;
            return (can_run && self.visited.is_empty()).then_some(0);
        }
        let (demand, now) = (host.demand(), now());
        let able: Vec<_> = members
            .iter()
            .enumerate()
            .filter(|(at, member)| {
                !self.visited.contains(at)
                    && match member.processor {
                        Processor::Cpu(_) => demand.reach == Reach::Anywhere,
                        _ => demand.reach != Reach::Pinned || *at == 0,
                    }
            })
            .collect();
        self.status.can_move.store(able.len() > 1, Ordering::Relaxed);
        let quotes: Vec<_> =
            able.into_iter().map(|(at, member)| (at, lock(&member.account).quote(&demand, now))).collect();
        let (at, quote) = balance::best(&quotes)?;
        lock(&members[at].account).book(quote.booking, now);
        self.booking = Some(quote.booking);
        Some(at)
    }

    /// Takes the job off its device's account. `seconds` is its time there, if that tells anything.
    fn settle(&mut self, seconds: Option<f64>) {
        if let Some((booking, &at)) = self.booking.take().zip(self.visited.last()) {
            lock(&self.fleet.members[at].account).settle(booking, seconds, now());
        }
    }

    fn ready<H: Host + ?Sized>(&self, host: &H, mut plan: Plan) -> Box<Plan> {
        let uploads = plan.tasks.iter().filter(|task| matches!(task, Task::Upload { .. })).map(Task::bytes);
        if uploads.clone().all(|bytes| bytes <= SMALL_BYTES) && uploads.sum::<u64>() <= PREFILLED_BYTES {
            for task in &mut plan.tasks {
                if let Task::Upload { source, to } = *task {
                    let mut bytes = vec![0; to.bytes as usize];
                    host.fill(source, 0, to.bytes, &mut bytes);
                    *task = Task::Write { bytes: Arc::new(bytes), to };
                }
            }
        }
        plan.seal();
        self.status.will_run(&plan);
        Box::new(plan)
    }

    /// Does one errand. A panic in it, which may be the caller's own code, fails this job and no other.
    pub fn serve<H: Host + ?Sized>(&mut self, host: &mut H, errand: Errand, post: &Post) -> Served {
        let fleet = Arc::clone(&self.fleet);
        let processor = self.visited.last().map(|&at| &fleet.members[at].processor);
        match (errand, processor) {
            (Errand::Finish(outcome, plan), _) => {
                // It holds buffers, whose memory the caller may need as soon as it hears of the end.
                drop(plan);
                self.finish(host, outcome, post)
            }
            (Errand::Compute { cpu, .. }, _) => self.compute(host, cpu, post),
            #[cfg(feature = "server")]
            (Errand::Receive(arrival), _) if self.status.failure().is_none() => {
                let arrival = arrival.downcast().map_err(|_| crate::client::misfit());
                match guarded(|| host.remote()?.map_or(Ok(false), |host| host.receive(*arrival?))) {
                    Ok(true) => {
                        self.status.delivered();
                        return Served::Part;
                    }
                    Ok(false) => {}
                    Err(error) => {
                        self.status.fail(error);
                        self.status.steering.request(crate::link::Request::Cancel);
                    }
                }
                Served::Nothing
            }
            (errand, Some(Processor::Gpu { workshop, inbox, .. })) if self.status.failure().is_none() => {
                let started = Instant::now();
                let served = guarded(|| self.attend(host, errand, workshop, inbox));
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
    fn attend<H: Host + ?Sized>(
        &mut self,
        host: &mut H,
        errand: Errand,
        workshop: &Arc<Workshop>,
        inbox: &Inbox,
    ) -> Result<Served> {
        let job = self.status.job;
        let replanned = |host: &H, plan: Option<Plan>| Event::Replanned {
            job,
            plan: plan.map(|plan| self.ready(host, plan)),
        };
        let mut served = Served::Nothing;
        // The device must not wait while this thread copies more.
        let is_urgent = match &errand {
            Errand::Drain { data, .. } => (**data).as_ref().len() as u64 > PREFILLED_BYTES,
            errand => matches!(errand, Errand::Fill { .. }),
        };
        let event = match errand {
            Errand::Fill { source, offset, bytes, mut staging } => {
                host.fill(source, offset, bytes, staging.as_mut());
                Event::Filled { job, staging }
            }
            Errand::Drain { delivery, data, is_awaited } => {
                if host.accept(delivery, (*data).as_ref())? {
                    self.status.delivered();
                    served = Served::Part;
                }
                self.status.can_move.fetch_and(host.can_move(), Ordering::Relaxed);
                if !is_awaited {
                    return Ok(served);
                }
                Event::Drained { job }
            }
            Errand::Test { test, rounds, data } => {
                let stop =
                    catch_unwind(AssertUnwindSafe(|| host.should_stop(test, rounds, (*data).as_ref())));
                Event::Verdict {
                    job,
                    stop: stop.map_err(|_| Error::input("the test for stopping panicked"))?,
                }
            }
            Errand::Replan => {
                let plan = host.smaller_plan(workshop);
                replanned(host, plan)
            }
            Errand::Restore => {
                let plan = host.restoring_plan();
                replanned(host, plan)
            }
            Errand::Continue => {
                let plan = host.next_plan(workshop, self.status.spent())?;
                replanned(host, plan)
            }
            Errand::Mark(mark) => return host.mark(mark).map(|()| served),
            _ => return Ok(served),
        };
        if is_urgent {
            inbox.send(event)
        } else {
            self.tell(inbox, event)
        }
        Ok(served)
    }

    fn compute<H: Host + ?Sized>(&mut self, host: &mut H, cpu: Cpu, post: &Post) -> Served {
        let status = Arc::clone(&self.status);
        let (later, parked) = (Arc::clone(post), cpu.clone());
        if status.steering.park(move || later(Errand::Compute { cpu: parked, after: Duration::ZERO })) {
            return Served::Nothing;
        }
        if status.steering.is_cancelled() {
            return self.finish(host, Err(Error::cancelled().about(&status.name)), post);
        }
        let (turn, length, beside) = cpu.timed(|| guarded(|| host.compute(&cpu.cores)));
        self.host_time += length / beside as u32;
        let jobs = || vec![(status.job, Arc::clone(&status.name))];
        cpu.monitor.record(length, || Span {
            activity: Activity::Turn,
            name: "CPU twin".into(),
            jobs: jobs(),
        });
        let turn = match turn {
            Ok(turn) => turn,
            Err(error) => return self.finish(host, Err(error.about(&status.name)), post),
        };
        status.computed(length, turn.fractions);
        if turn.has_part {
            status.delivered();
        }
        if turn.fractions[1] >= 1.0 {
            return self.finish(host, Ok(()), post);
        }
        post(Errand::Compute {
            cpu,
            after: length.mul_f64(Priority::Normal.weight() / status.priority.weight()),
        });
        if turn.has_part { Served::Part } else { Served::Nothing }
    }

    fn finish<H: Host + ?Sized>(&mut self, host: &mut H, outcome: Result<()>, post: &Post) -> Served {
        let outcome = self.status.failure().map_or(outcome, Err);
        let is_telling = outcome.is_ok() && self.visited.len() == 1;
        self.settle(is_telling.then(|| self.host_time.max(self.status.device_time()).as_secs_f64()));
        self.status.computing().filter(|_| is_telling).into_iter().for_each(|time| host.took(time));
        let outcome = match outcome {
            Ok(()) => guarded(|| host.end(true)),
            Err(error) if self.hand_over(host, &error, post) => return Served::Nothing,
            // A checkpoint that could not be saved matters more than the cancel that asked for it.
            Err(error) if error.kind() == ErrorKind::Cancelled => guarded(|| host.end(false)).and(Err(error)),
            Err(error) => {
                let _ = guarded(|| host.end(false)).inspect_err(|unsaved| log::debug!("{unsaved}"));
                Err(error)
            }
        };
        self.permit = None;
        self.fleet.wait_if_over();
        self.status.ended(outcome.is_ok());
        Served::End(outcome)
    }

    /// Starts the job on another device, if `error` says that its own has failed. Says whether it has.
    fn hand_over<H: Host + ?Sized>(&mut self, host: &mut H, error: &Error, post: &Post) -> bool {
        use ErrorKind::{DeviceLost, NoDevice, ProofFailed, Timeout};
        let (Some(&failed), DeviceLost | NoDevice | ProofFailed | Timeout) =
            (self.visited.last(), error.kind())
        else {
            return false;
        };
        lock(&self.fleet.members[failed].account).fail(now());
        let has_moved = host.can_move() && guarded(|| self.depart(host, post)).is_ok();
        if let Some(&at) = self.visited.last().filter(|_| has_moved) {
            log::warn!("{}; going on with {}", error.message(), self.fleet.members[at].info.name);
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
