//! The choice among kernels that give the same bits. Nothing runs just to be timed: short jobs of a class take
//! the candidates in turn, and after that all take the fastest.
//!
//! The cache is a text file for each adapter, driver and version. A line is a class and a kernel, the jobs that it
//! has run, and their least seconds for each operation, apart by tabs.

use std::collections::BTreeMap;
use std::sync::Mutex;

use crate::DeviceInfo;
use crate::disk_cache::DiskCache;
use crate::util::lock;

/// The first job with a kernel also finds its slice size, so one would not do.
const SAMPLES: u32 = 3;
/// A longer job would lose too much to a slow candidate.
const MAX_TRIAL_SECONDS: f64 = 0.1;
/// Shapes of one class differ, so a candidate must be clearly faster than the default.
const MARGIN: f64 = 0.95;

type Records = BTreeMap<String, (u32, f64)>;

/// By default it is off.
#[derive(Default)]
pub(crate) struct Tuning {
    is_on: bool,
    disk: DiskCache,
    file: String,
    /// Read at first use.
    records: Mutex<Option<Records>>,
}

/// A job whose time is wanted.
pub(crate) struct Trial {
    key: String,
    operations: f64,
}

impl Tuning {
    pub fn of(device: &DeviceInfo, disk: DiskCache) -> Self {
        let identity =
            [&device.name, &device.driver, device.backend.name(), env!("CARGO_PKG_VERSION")].join("\n");
        let file = format!("tuning-{:016x}.tsv", xxhash_rust::xxh3::xxh3_64(identity.as_bytes()));
        Self { is_on: true, disk, file, records: Mutex::default() }
    }

    fn read(&self) -> Records {
        let record = |line: &str| {
            let [key, count, rate] = line.split('\t').collect::<Vec<_>>().try_into().ok()?;
            Some((
                key.to_owned(),
                (count.parse().ok()?, rate.parse().ok().filter(|rate| (1e-18..1.0).contains(rate))?),
            ))
        };
        self.disk.read_text(&self.file).unwrap_or_default().lines().filter_map(record).collect()
    }

    /// One of `names`, of which the first is the default. Only a job that `may_try` gets one that is unproved.
    pub fn choose(
        &self,
        class: &str,
        names: &[String],
        operations: f64,
        may_try: bool,
    ) -> (usize, Option<Trial>) {
        if !self.is_on {
            return (0, None);
        }
        let (mut records, key) = (lock(&self.records), |at: usize| format!("{class} {}", names[at]));
        let records = records.get_or_insert_with(|| self.read());
        let known: Vec<_> =
            (0..names.len()).map(|at| records.get(&key(at)).copied().unwrap_or((0, 1.0))).collect();
        let is_short = known[0].1 * operations <= MAX_TRIAL_SECONDS;
        match known.iter().position(|&(count, _)| count < SAMPLES) {
            Some(at) if may_try && (at == 0 || is_short) => (at, Some(Trial { key: key(at), operations })),
            _ => {
                let rate = |&at: &usize| known[at].1 * if at == 0 { MARGIN } else { 1.0 };
                let proved = (0..names.len()).filter(|&at| at == 0 || known[at].0 >= SAMPLES);
                (proved.min_by(|one, other| rate(one).total_cmp(&rate(other))).unwrap_or(0), None)
            }
        }
    }

    pub fn record(&self, Trial { key, operations }: Trial, seconds: f64) {
        let mut records = lock(&self.records);
        let records = records.get_or_insert_default();
        let (count, rate) = records.entry(key).or_insert((0, 1.0));
        (*count, *rate) = (count.saturating_add(1), rate.min(seconds / operations));
        let text: String =
            records.iter().map(|(key, (count, rate))| format!("{key}\t{count}\t{rate:e}\n")).collect();
        self.disk.write_text(&self.file, text);
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::path::PathBuf;
    use std::time::{Duration, Instant};

    use super::*;

    /// The choices of so many jobs, each in a process of its own if they do not share `tuning`.
    fn choices(tuning: &Tuning, jobs: usize, operations: f64) -> Vec<usize> {
        let names = ["default", "fast", "slow"].map(String::from);
        let job = |_| {
            let (at, trial) = tuning.choose("class", &names, operations, true);
            trial.into_iter().for_each(|trial| tuning.record(trial, operations * [2e-12, 1e-12, 3e-12][at]));
            at
        };
        let choices = (0..jobs).map(job).collect();
        tuning.disk.finish(Instant::now() + Duration::from_secs(60));
        choices
    }

    fn at(path: PathBuf) -> Tuning {
        let (disk, file) = (
            DiskCache::in_folder(path.parent().unwrap()),
            path.file_name().unwrap().to_str().unwrap().into(),
        );
        Tuning { is_on: true, disk, file, records: Mutex::default() }
    }

    #[test]
    fn the_fastest_is_found_and_kept_whatever_has_become_of_the_cache() {
        let folder = tempfile::tempdir().unwrap();
        let [missing, damaged, file] = ["new/cache", "damaged", "file"].map(|name| folder.path().join(name));
        fs::write(&damaged, "class slow\t3\tNaN\nclass slow\t3\t-1\nclass fa\0").unwrap();
        fs::write(&file, b"\xff").unwrap();
        for (path, is_kept) in
            [(missing, true), (damaged, true), (file.join("unwritable"), false), (file, true)]
        {
            assert_eq!(choices(&at(path.clone()), 11, 1e9), [0, 0, 0, 1, 1, 1, 2, 2, 2, 1, 1]);
            assert_eq!(choices(&at(path), 1, 1e14), [usize::from(is_kept)]);
        }
    }

    #[test]
    fn a_long_job_tries_nothing() {
        let folder = tempfile::tempdir().unwrap();
        assert_eq!(choices(&at(folder.path().join("cache")), 6, 1e12), [0; 6]);
    }
}
