//! What every command that computes shares: its options, its progress bar, Ctrl-C, and its report.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use gpuslice::formats::{Element, Output, reals};
use gpuslice::{Checkpoint, Control, DeviceInfo, Engine, Job, Progress, Report};
use indicatif::{ProgressBar, ProgressStyle};

use crate::failure::{Failure, Outcome, note};
use crate::files::Files;
use crate::options::EngineOptions;
use crate::report::to_json;
use crate::signals::{exit_now, on_interrupt};
use crate::units::{scaled, time};

const REDRAW: Duration = Duration::from_millis(100);
/// A wrapper such as `timeout` passes one Ctrl-C on twice. A person's second one comes later than this.
const ECHO: Duration = Duration::from_millis(250);
const BAR_STEPS: f64 = 1000.0;

#[derive(clap::Args, Clone)]
#[command(next_help_heading = "Engine")]
pub struct Common {
    #[command(flatten)]
    engine: EngineOptions,
    /// Do not slice the job, for comparison; the watchdog kills it if it is long
    #[arg(long, conflicts_with = "slice_ms")]
    pub no_split: bool,
    /// Run on the server at that socket, which has its own device, slices and memory limit
    #[arg(long, value_name = "PATH")]
    #[arg(conflicts_with_all = ["device", "slice_ms", "no_split", "memory_limit", "checkpoint", "trace"])]
    pub server: Option<PathBuf>,
    /// Save progress there, and resume from it when it holds this same job
    #[arg(long, value_name = "DIR", conflicts_with = "no_split")]
    pub checkpoint: Option<PathBuf>,
    /// Write a JSON report there, after a failure too
    #[arg(long, value_name = "FILE")]
    report: Option<PathBuf>,
    /// Write a timeline there that Perfetto opens, after a failure too
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// No progress and no summary
    #[arg(long, short)]
    pub quiet: bool,
}

/// How much a job does, in the unit that its speed is counted in.
#[derive(Clone, Copy)]
pub struct Amount(pub f64, pub &'static str);

/// What Ctrl-C and the report need to know.
#[derive(Default)]
struct Record {
    report: Option<Output>,
    trace: Option<Output>,
    engine: Option<Engine>,
    job: Option<Control>,
    /// What the jobs of a series that have ended add up to.
    series: Option<Report>,
    /// Whether a file is being written, which is finished rather than left in pieces.
    saving: bool,
    interrupted: Option<Instant>,
    /// The infinities and NaNs in the results that came from finite inputs.
    non_finite: usize,
}

impl Record {
    /// The one that a job ran on, or failing that the engine's first.
    fn device(&self, job: Option<&Report>) -> Option<&DeviceInfo> {
        self.engine.as_ref()?.devices().nth(job.map_or(0, |job| job.device))
    }

    /// Writes the trace too.
    fn write_report(&mut self, failure: Option<&Failure>) -> Outcome {
        let job = self.series.clone().or(self.job.as_ref().map(Control::report));
        let json = to_json(failure, self.device(job.as_ref()), job.as_ref());
        let reported =
            self.report.take().map_or(Ok(()), |output| output.write(|file| writeln!(file, "{json:#}")));
        let trace = self.trace.take().zip(self.engine.as_ref().map(Engine::stop_trace));
        Ok(reported.and(trace.map_or(Ok(()), |(output, trace)| output.write(|file| trace.write(file))))?)
    }

    /// The first Ctrl-C stops the job, or lets a file finish. Otherwise it ends the process at once.
    fn interrupt(&mut self) {
        if self.interrupted.is_some_and(|first| first.elapsed() < ECHO) {
            return;
        }
        let running = self.job.as_ref().filter(|job| !job.progress().ended);
        running.inspect(|job| job.cancel());
        if self.interrupted.replace(Instant::now()).is_some() || running.is_none() && !self.saving {
            let failure = Failure::interrupted();
            let _ = self.write_report(Some(&failure)).map_err(|unwritten| unwritten.announce());
            exit_now(failure.announce().into());
        }
    }
}

fn lock(record: &Mutex<Record>) -> MutexGuard<'_, Record> {
    record.lock().unwrap_or_else(PoisonError::into_inner)
}

pub struct Session {
    options: Common,
    record: Arc<Mutex<Record>>,
}

impl Common {
    /// Runs a command, and writes its report however it ends.
    pub fn within(&self, files: &Files, command: impl FnOnce(&Session) -> Outcome) -> Outcome {
        let records = [("the report", &self.report), ("the trace", &self.trace)];
        files.check(records.into_iter().filter_map(|(role, path)| Some((role, path.as_ref()?))))?;
        let [report, trace] =
            [&self.report, &self.trace].map(|path| path.as_ref().map(Output::new).transpose());
        let record = Arc::new(Mutex::new(Record { report: report?, trace: trace?, ..Record::default() }));
        let for_handler = Arc::clone(&record);
        on_interrupt(move || lock(&for_handler).interrupt())?;
        let session = Session { options: self.clone(), record };
        let outcome = command(&session)
            .and_then(|()| Ok(session.checkpoint().iter().try_for_each(Checkpoint::remove)?));
        let written = lock(&session.record).write_report(outcome.as_ref().err());
        // The handler for Ctrl-C never lets go of the record, and the engine must close before the process ends.
        let engine = lock(&session.record).engine.take();
        drop(engine);
        outcome.and(written)
    }
}

impl Session {
    pub fn engine(&self) -> Outcome<Engine> {
        if self.options.no_split {
            log::warn!("--no-split is risky: if the job outlasts the watchdog, the system resets the GPU");
        }
        let local = || self.options.engine.builder().no_split(self.options.no_split).build();
        let engine = self.options.server.as_ref().map_or_else(local, Engine::connect)?;
        if self.options.trace.is_some() {
            engine.start_trace();
        }
        lock(&self.record).engine = Some(engine.clone());
        Ok(engine)
    }

    /// The checkpoint stays until the command has written its outputs too.
    pub fn checkpoint(&self) -> Option<Checkpoint> {
        self.options.checkpoint.as_ref().map(|folder| Checkpoint::new(folder).keep())
    }

    /// Waits for a job behind a progress bar. `tick` is called between redraws and once at the end, before
    /// the result is taken.
    pub fn watch<T, P>(
        &self,
        job: Job<T, P>,
        amount: Option<Amount>,
        mut tick: impl FnMut(&Job<T, P>, &ProgressBar),
    ) -> Outcome<(T, Report)> {
        lock(&self.record).job = Some(job.control());
        let shown = amount.filter(|_| !self.options.quiet);
        let bar = progress_bar(shown.is_some());
        while !job.ends_within(REDRAW) {
            let progress = job.progress();
            let mut message = shown.map(|amount| describe(&progress, amount)).unwrap_or_default();
            // The share that is done stands still while the workgroups are in long loops.
            if let Some(count @ 1..) = shown.map(|_| job.report().suspensions) {
                message +=
                    &format!("; running for {}, loops suspended {count} times", time(progress.elapsed));
            }
            bar.set_message(message);
            bar.set_position((progress.fraction * BAR_STEPS) as u64);
            tick(&job, &bar);
        }
        tick(&job, &bar);
        bar.finish_and_clear();
        let report = job.report();
        let result = job.wait()?;
        // A job that beat Ctrl-C is done, and its result is worth keeping.
        if lock(&self.record).interrupted.is_some() && amount.is_none() {
            Err(Failure::interrupted())
        } else {
            Ok((result, report))
        }
    }

    /// Begins a series of jobs that are shown and reported as one. Ctrl-C lets it tidy up.
    pub fn series(&self, amount: Amount) -> Series<'_> {
        lock(&self.record).saving = true;
        Series {
            session: self,
            amount,
            done: 0.0,
            started: Instant::now(),
            bar: progress_bar(!self.options.quiet),
        }
    }

    /// Writes a result, and lets one Ctrl-C pass until the command ends.
    pub fn save(&self, write: impl FnOnce() -> gpuslice::Result<()>) -> Outcome {
        lock(&self.record).saving = true;
        Ok(write()?)
    }

    /// Has the summary say that finite inputs gave this many infinities or NaNs.
    pub fn note_non_finite(&self, count: usize) {
        lock(&self.record).non_finite += count;
    }

    pub fn summarise(&self, what: &str, report: &Report, Amount(total, unit): Amount) {
        let record = lock(&self.record);
        if let Some(device) = record.device(Some(report)).filter(|_| !self.options.quiet) {
            let rate = scaled((1.0 - report.resumed_fraction) * total / report.wall.as_secs_f64(), unit);
            let resumed = (report.resumed_fraction > 0.0)
                .then(|| format!("; resumed at {:.0}%", 100.0 * report.resumed_fraction));
            let recovered = (report.recoveries > 0).then(|| format!("; recoveries: {}", report.recoveries));
            let non_finite = (record.non_finite > 0)
                .then(|| format!("; infinities or NaNs from finite inputs: {}", record.non_finite));
            let events: String = [resumed, recovered, non_finite].into_iter().flatten().collect();
            let (slices, longest) = (report.slices, time(report.longest_slice));
            note(format_args!(
                "{what} on {}: {}, {rate}/s; slices: {slices}, longest {longest}{events}",
                device.name,
                time(report.wall)
            ));
        }
    }
}

pub fn count_non_finite<T: Element>(values: &[T]) -> usize {
    reals(values).filter(|value| !value.is_finite()).count()
}

fn progress_bar(is_shown: bool) -> ProgressBar {
    let bar = if is_shown { ProgressBar::new(BAR_STEPS as u64) } else { ProgressBar::hidden() };
    bar.with_style(
        ProgressStyle::with_template("{bar:24} {wide_msg}").unwrap_or_else(|_| ProgressStyle::default_bar()),
    )
}

pub struct Series<'s> {
    session: &'s Session,
    amount: Amount,
    done: f64,
    started: Instant,
    bar: ProgressBar,
}

impl Series<'_> {
    pub fn wait<T>(&mut self, job: Job<T>) -> Outcome<T> {
        let control = job.control();
        lock(&self.session.record).job = Some(control.clone());
        let (result, report) = (job.wait(), control.report());
        let mut record = lock(&self.session.record);
        match &mut record.series {
            None => record.series = Some(report),
            Some(sum) => {
                (sum.wall, sum.compute) =
                    (self.started.elapsed(), sum.compute + report.slice_times.iter().sum::<Duration>());
                (sum.recoveries, sum.partials) = (sum.recoveries + report.recoveries, sum.partials + 1);
                sum.suspensions += report.suspensions;
                sum.peak_device_bytes = sum.peak_device_bytes.max(report.peak_device_bytes);
                sum.first_partial.get_or_insert(self.started.elapsed());
                (sum.slices, sum.longest_slice) =
                    (sum.slices + report.slices, sum.longest_slice.max(report.longest_slice));
                if sum.slice_times.len() >= Report::KEPT_SLICES {
                    sum.slice_times.drain(..Report::KEPT_SLICES / 2);
                }
                sum.slice_times.extend(report.slice_times);
            }
        }
        if record.interrupted.is_some() { Err(Failure::interrupted()) } else { Ok(result?) }
    }

    pub fn advance(&mut self, done: f64) {
        let Amount(total, unit) = self.amount;
        self.done += done;
        self.bar.set_message(format!("{} of {}", scaled(self.done, unit), scaled(total, unit)));
        self.bar.set_position((self.done / total * BAR_STEPS) as u64);
    }

    pub fn finish(self, what: &str) {
        self.bar.finish_and_clear();
        let report = lock(&self.session.record).series.clone();
        report.into_iter().for_each(|report| self.session.summarise(what, &report, self.amount));
    }
}

fn describe(progress: &Progress, Amount(total, unit): Amount) -> String {
    let done = format!("{} of {}", scaled(progress.fraction * total, unit), scaled(total, unit));
    match progress.time_left.filter(|left| !left.is_zero()) {
        Some(left) => {
            let rate = (1.0 - progress.fraction) * total / left.as_secs_f64();
            format!("{done}, {}/s, {} left", scaled(rate, unit), time(left))
        }
        None => done,
    }
}
