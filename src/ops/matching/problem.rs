//! A search, checked, and the blocks of it that are worked on.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::Arc;

use super::kernels::MAX_LISTED;
use super::method::Method;
use super::values::{FAINTEST, Kind};
use super::{Descriptors, Metric};
use crate::checkpoint::Fingerprint;
use crate::engine::{RunsOn, Workload};
use crate::plan::Resident;
use crate::util::hash;
use crate::{Buffer, Data, Error, Result};

/// The memory that a server's client has for a search's result.
pub(crate) trait Room: std::fmt::Debug + Send + Sync {
    /// Takes enough for so many matches in all, and says whether it could.
    fn hold(&self, matches: usize) -> bool;
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Problem<'a> {
    /// Each the queries, and the train set.
    pub pairs: Vec<[Descriptors<'a>; 2]>,
    pub metric: Metric,
    pub k: Option<usize>,
    pub radius: Option<f32>,
    pub ratio: Option<f64>,
    pub cross_check: bool,
    /// Only with a single pair.
    pub mask: Option<Data<'a, u8>>,
    pub room: Option<Arc<dyn Room>>,
    /// Where the indices and the distances go, if they stay on the device.
    pub out: Option<[Buffer<u32>; 2]>,
    /// The screen that a check is for. Nothing falls back then.
    pub(super) forced: Option<(super::cooperative::Cooperative, Method)>,
}

/// Rows of a set of descriptors, in rising order.
#[derive(Clone, Debug)]
pub(super) enum Rows {
    Run(Range<usize>),
    Listed(Arc<[u32]>),
}

impl Rows {
    pub fn len(&self) -> usize {
        match self {
            Self::Run(run) => run.len(),
            Self::Listed(list) => list.len(),
        }
    }

    pub fn get(&self, at: usize) -> usize {
        match self {
            Self::Run(run) => run.start + at,
            Self::Listed(list) => list[at] as usize,
        }
    }

    pub fn part(&self, part: Range<usize>) -> Self {
        match self {
            Self::Run(run) => Self::Run(run.start + part.start..run.start + part.end),
            Self::Listed(list) => Self::Listed(list[part].into()),
        }
    }
}

/// Some queries of a pair. In `reverse`, which a cross-check needs, the train rows are the queries.
#[derive(Clone, Debug)]
pub(super) struct Queries {
    pub pair: usize,
    pub reverse: bool,
    pub rows: Rows,
    pub method: Method,
}

impl<'a> Problem<'a> {
    pub fn check(&self) -> Result<()> {
        self.check_options()?;
        for (at, pair) in self.pairs.iter().enumerate() {
            let about = |error: Error| {
                if self.pairs.len() > 1 { error.about(format_args!("pair {at}")) } else { error }
            };
            self.check_pair(pair).map_err(about)?;
        }
        self.out.iter().try_for_each(|out| self.check_destinations(out))
    }

    fn check_destinations(&self, [indices, distances]: &[Buffer<u32>; 2]) -> Result<()> {
        let ([[queries, train]], k) = (&self.pairs[..], self.k.unwrap_or(1)) else {
            return Err(Error::input("results on the device are for a single pair"));
        };
        let has_filter = self.ratio.is_some()
            || self.cross_check
            || self.mask.is_some()
            || self.radius.is_some() && self.k.is_none();
        let cause = match [indices, distances].map(Buffer::len) {
        _ if has_filter => "results on the device are k for each query, so they cannot have a ratio test, a cross-check, a mask, or a radius without k".into(),
        _ if k > MAX_LISTED => format!("k is {k}, and the limit for results on the device is {MAX_LISTED}"),
        lens if lens != [queries.len() * k; 2] => format!(
            "the indices have {} elements and the distances {}, but {} queries with a k of {k} need {}",
            lens[0], lens[1], queries.len(), queries.len() * k
        ),
        _ if train.is_empty() && !queries.is_empty() => "the train set is empty".into(),
        _ if indices.resident == distances.resident || self.device_inputs().any(|own| [&indices.resident, &distances.resident].contains(&own)) => {
            "the indices and the distances each need a buffer of their own".into()
        }
        _ => return Ok(()),
    };
        Err(Error::input(cause))
    }

    /// The buffers that hold descriptors.
    pub fn device_inputs(&self) -> impl Iterator<Item = &Arc<Resident>> {
        self.pairs.iter().flatten().filter_map(Descriptors::buffer)
    }

    fn check_options(&self) -> Result<()> {
        let is_dot = self.metric == Metric::Dot;
        let cause: String = match (self.k, self.radius, self.ratio) {
            (Some(0), ..) => "k must be at least 1".into(),
            (_, Some(radius), _) if radius.is_nan() => "the radius is not a number".into(),
            (_, Some(radius), _) if radius < 0.0 && !is_dot => {
                format!("the radius is {radius}, and cannot be negative")
            }
            (.., Some(ratio)) if !(ratio > 0.0 && ratio <= 1.0) => {
                format!("the ratio is {ratio}, and must be above 0 and at most 1")
            }
            (.., Some(_)) if is_dot => {
                "a ratio test needs distances, and dot products are not distances".into()
            }
            (Some(1), _, Some(_)) => "a ratio test needs the two nearest, but k is 1".into(),
            (_, Some(_), Some(_)) => {
                "a ratio test needs the two nearest, which a radius may leave out".into()
            }
            _ => return Ok(()),
        };
        Err(Error::input(cause))
    }

    fn check_pair(&self, [queries, train]: &[Descriptors; 2]) -> Result<()> {
        let names = ["the query set", "the train set"];
        queries.check_alike(train, names)?;
        for (set, name) in [queries, train].into_iter().zip(names) {
            if self.metric.is_binary() && set.kind != Kind::U8 && !set.is_empty() {
                return Err(Error::input(format!(
                    "{} compares bytes, but {name} holds {}",
                    self.metric,
                    set.kind.name()
                )));
            }
            if let Some(row) = set.faint.filter(|_| self.metric == Metric::Cosine) {
                let cause =
                    format!("row {row} of {name} is not zero but below {FAINTEST:e}, too small for a cosine");
                return Err(Error::input(cause).with_hint("scale it up"));
            }
        }
        match &self.mask {
            Some(mask) if mask.on_device().is_some() => Err(Error::input("the mask must be on the host")),
            Some(mask) if Some(mask.len()) != queries.len().checked_mul(train.len()) => {
                Err(Error::input(format!(
                    "the mask has {} values, but there are {} queries and {} train rows",
                    mask.len(),
                    queries.len(),
                    train.len()
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn check_count(&self, found: impl FnOnce() -> usize) -> Result<()> {
        let excess = self.room.as_ref().and_then(|room| Some(found()).filter(|&found| !room.hold(found)));
        excess.map_or(Ok(()), |found| {
            let message = format!("there are {found} matches so far, which this client has no memory for");
            Err(Error::new(crate::ErrorKind::OutOfMemory, message)
                .with_hint("use a smaller radius, or fewer queries"))
        })
    }

    /// Whether a pair's cross-check searches only for the train rows that its queries have found. With nearly as many queries
    /// as rows, it is faster to search for all in the same plan.
    pub fn reverses_only_matches(&self, pair: usize) -> bool {
        let [queries, train] = &self.pairs[pair];
        self.cross_check && train.len() / 8 >= queries.len()
    }

    /// What a block searches for, and what it searches in.
    pub(super) fn sides(&self, block: &Queries) -> [&Descriptors<'a>; 2] {
        let [queries, train] = &self.pairs[block.pair];
        if block.reverse { [train, queries] } else { [queries, train] }
    }

    /// How many of the nearest each of a block's queries needs.
    pub(super) fn needed(&self, block: &Queries) -> usize {
        let needed = match self.k {
            _ if self.ratio.is_some() && !block.reverse => 2,
            _ if self.cross_check => 1,
            None if self.radius.is_some() => usize::MAX,
            k => k.unwrap_or(1),
        };
        needed.min(self.sides(block)[1].len())
    }

    /// How many matches a pair will have, if nothing filters them, or else 0.
    pub fn certain_matches(&self, pair: usize) -> usize {
        let [queries, train] = &self.pairs[pair];
        let is_filtered =
            self.radius.is_some() || self.ratio.is_some() || self.cross_check || self.mask.is_some();
        if is_filtered { 0 } else { queries.len().saturating_mul(self.k.unwrap_or(1).min(train.len())) }
    }

    /// Whether the mask lets a query of a block meet each of some rows.
    pub(super) fn allows(
        &self,
        block: &Queries,
        query: usize,
        rows: Range<usize>,
    ) -> impl Iterator<Item = bool> {
        let mask = self.mask.as_ref().map(Data::on_host);
        let columns = self.pairs[block.pair][1].len();
        let (first, stride) = if block.reverse { (query, columns) } else { (query * columns, 1) };
        rows.map(move |row| mask.is_none_or(|mask| mask[first + row * stride] != 0))
    }

    /// What a block adds to the job's progress.
    pub(super) fn weight(&self, block: &Queries) -> f64 {
        let train = self.sides(block)[1];
        block.rows.len() as f64 * train.len() as f64 * train.width() as f64
    }

    pub fn workload(&self) -> Workload {
        let directions = if self.cross_check { 2.0 } else { 1.0 };
        let work = self.pairs.iter().map(|[queries, train]| {
            3.0 * directions * queries.len() as f64 * (train.len() * train.width()) as f64
        });
        let sets: HashMap<_, _> = self.pairs.iter().flatten().map(|set| (set.identity(), set)).collect();
        let bytes =
            sets.values().filter(|set| !set.is_on_a_device()).map(|set| (set.len() * set.pitch()) as f64);
        // Memory limits a search with few queries, and not arithmetic.
        let queries = self.pairs.first().map_or(1, |[queries, _]| queries.len().clamp(1, 128));
        let class = hash(("match", self.metric.is_binary(), queries.ilog2()));
        let has_buffers = self.out.is_some() || self.device_inputs().next().is_some();
        let runs_on = if has_buffers { RunsOn::BufferDevice } else { RunsOn::AnyDevice };
        Workload { class, work: Some(work.sum()), bytes: bytes.sum(), runs_on }
    }

    pub fn name(&self) -> String {
        match &self.pairs[..] {
            [[queries, train]] => format!("matching {} against {} descriptors", queries.len(), train.len()),
            pairs => format!("matching {} pairs", pairs.len()),
        }
    }

    pub fn fingerprint(&self) -> u128 {
        let mut print = Fingerprint::default();
        print.bytes(format!("match {}", self.metric));
        let (k, radius) = (self.k.map(|k| k as u64), self.radius.map(|radius| radius.to_bits().into()));
        [k, radius, self.ratio.map(f64::to_bits), self.cross_check.then_some(1)]
            .into_iter()
            .for_each(|option| print.numbers(option));
        print.bytes(self.mask.as_ref().map_or(&[][..], Data::on_host));
        let mut known = HashMap::new();
        for set in self.pairs.iter().flatten() {
            let digest = known.entry(set.identity()).or_insert_with(|| {
                let mut print = Fingerprint::default();
                print.numbers([set.width() as u64, set.kind.bytes() as u64]);
                set.image_bytes().for_each(|bytes| print.bytes(bytes));
                print.finish()
            });
            print.bytes(digest.to_le_bytes());
        }
        print.finish()
    }
}
