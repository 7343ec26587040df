//! A timeline in Chrome's trace event format, which Perfetto opens.

use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::io::{self, Write};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::util::lock;

/// Keeps a trace that is never stopped from taking all memory.
const MAX_EVENTS: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Activity {
    Slice,
    Transfer,
    /// On the CPU, where several can run at once.
    Turn,
    Recovery,
}

/// Something that a device did for some jobs, each with its number and its name.
#[derive(Clone)]
pub(crate) struct Span {
    pub activity: Activity,
    pub name: String,
    pub jobs: Vec<(u64, Arc<str>)>,
}

#[derive(Clone)]
struct Event {
    device: usize,
    end: Duration,
    length: Duration,
    span: Span,
}

#[derive(Default)]
pub(crate) struct Recorder(Mutex<Option<(Instant, Vec<Event>)>>);

impl Recorder {
    pub fn start(&self) {
        *lock(&self.0) = Some((Instant::now(), Vec::new()));
    }

    /// `devices` are their names.
    pub fn stop(&self, devices: Vec<String>) -> Trace {
        Trace { devices, events: lock(&self.0).take().map(|(_, events)| events).unwrap_or_default() }
    }

    pub(super) fn record(&self, device: usize, length: Duration, span: impl FnOnce() -> Span) {
        if let Some((started, events)) =
            lock(&self.0).as_mut().filter(|(_, events)| events.len() < MAX_EVENTS)
        {
            events.push(Event { device, end: started.elapsed(), length, span: span() });
        }
    }
}

/// A timeline of an engine's slices, transfers and recoveries, with a track for each device and for each job
/// on it. Only the first million events are kept.
///
/// [`Engine::start_trace`](crate::Engine::start_trace) has an example.
#[derive(Clone)]
pub struct Trace {
    devices: Vec<String>,
    events: Vec<Event>,
}

impl Trace {
    /// Writes it as JSON that Perfetto opens.
    pub fn write(&self, to: impl Write) -> io::Result<()> {
        let mut to = io::BufWriter::new(to);
        let (mut tracks, mut ends) = (BTreeMap::new(), HashMap::new());
        writeln!(to, r#"{{"traceEvents": ["#)?;
        for Event { device, end, length, span: Span { activity, name, jobs } } in &self.events {
            let (pid, category) = (device + 1, format!("{activity:?}").to_lowercase());
            let start = end.saturating_sub(*length);
            let is_free = |lane: &u64| {
                *activity != Activity::Turn || ends.get(&(pid, *lane)).is_none_or(|last| *last <= start)
            };
            let lane = (0..JOB_TRACKS).find(is_free).unwrap_or(0);
            let own = jobs.iter().map(|(job, name)| (JOB_TRACKS + job, format!("job {job}: {name}")));
            for (tid, title) in own.chain([(lane, "device".into())]) {
                tracks.insert((pid, tid), title);
                let start = start.max(ends.insert((pid, tid), *end).unwrap_or_default());
                let [ts, dur] = [start, end.saturating_sub(start)].map(|time| time.as_nanos() as f64 / 1e3);
                let name = Quoted(name);
                writeln!(
                    to,
                    r#"{{"ph": "X", "pid": {pid}, "tid": {tid}, "cat": "{category}", "name": {name}, "ts": {ts}, "dur": {dur}}},"#
                )?;
            }
        }
        let devices = (1..).zip(&self.devices).map(|(pid, name)| ("process", pid, 0, name));
        let names = tracks.iter().map(|(&(pid, tid), name)| ("thread", pid, tid, name)).chain(devices);
        let entry = |(what, pid, tid, name): (_, _, _, &String)| {
            format!(
                r#"{{"ph": "M", "pid": {pid}, "tid": {tid}, "name": "{what}_name", "args": {{"name": {}}}}}"#,
                Quoted(name)
            )
        };
        writeln!(to, "{}\n]}}", names.map(entry).collect::<Vec<_>>().join(",\n"))?;
        to.flush()
    }
}

/// The tracks before this one are a device's own.
const JOB_TRACKS: u64 = 1000;

/// Text as a JSON string.
struct Quoted<'a>(&'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let escape = |c: char| {
            if matches!(c, '"' | '\\' | ..' ') { format!("\\u{:04x}", u32::from(c)) } else { c.into() }
        };
        write!(f, "\"{}\"", self.0.chars().map(escape).collect::<String>())
    }
}

impl fmt::Debug for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Trace of {} events", self.events.len())
    }
}
