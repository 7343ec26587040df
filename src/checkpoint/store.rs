//! A checkpoint's folder: numbered records, each of which appears whole or not at all, and any subset of
//! which is valid.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::Checkpoint;
use super::lock::Lock;
use super::record::{Fields, Writer};
use crate::{Error, ErrorKind, Result};

const EXTENSION: &str = "gpuslice-checkpoint";
const DRAFT: &str = "draft.gpuslice-tmp";
/// The share of a job's time that may go to the disk.
const SHARE: f64 = 0.025;
/// The seconds from one record to the next, where the cost allows.
const INTERVAL: f64 = 0.75;
/// The speed assumed before any has been measured.
const BYTES_A_SECOND: f64 = 200e6;
/// A smaller record's time says little about the disk's speed.
const TELLING_BYTES: f64 = 4e6;

/// Records are read whole, so what a cancel saves is cut into pieces of about this size.
const RECORD_BYTES: u64 = 256 << 20;

pub(crate) struct Store {
    checkpoint: Checkpoint,
    /// Held until the job ends.
    lock: Option<Lock>,
    /// The job's fingerprint. It is only worked out once there is a record to read or write.
    job: Option<u128>,
    /// The number of the next record.
    next: u64,
    started: Instant,
    last_saved: Instant,
    /// Seconds on the disk so far.
    spent: f64,
    bytes_a_second: f64,
}

fn records(folder: &Path) -> io::Result<Vec<(u64, PathBuf)>> {
    let numbered = |path: PathBuf| {
        let number = path
            .file_stem()?
            .to_str()?
            .parse()
            .ok()
            .filter(|_| path.extension() == Some(EXTENSION.as_ref()))?;
        Some((number, path))
    };
    let paths = fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<io::Result<Vec<_>>>()?;
    let mut records: Vec<_> = paths.into_iter().filter_map(numbered).collect();
    records.sort();
    Ok(records)
}

fn about(path: &Path, kind: ErrorKind, cause: impl std::fmt::Display) -> Error {
    Error::new(kind, format!("the checkpoint {} {cause}", path.display()))
}

fn lock(folder: &Path) -> Result<Lock> {
    Lock::take(folder).map_err(|cause| match cause.kind() {
        io::ErrorKind::WouldBlock => about(folder, ErrorKind::InvalidInput, "is in use by another job")
            .with_hint("wait for that job to end, or name another folder"),
        _ => about(folder, ErrorKind::InvalidInput, format_args!("cannot be used: {cause}")),
    })
}

/// Refuses a folder that a job is using.
pub(super) fn remove(folder: &Path) -> Result<()> {
    if folder.exists() { remove_locked(folder, lock(folder)?) } else { Ok(()) }
}

fn remove_locked(folder: &Path, lock: Lock) -> Result<()> {
    let removed =
        records(folder).and_then(|records| records.iter().try_for_each(|(_, path)| fs::remove_file(path)));
    // The draft is seldom there, and the folder may hold the caller's own files.
    let _ = fs::remove_file(folder.join(DRAFT));
    drop(lock);
    let _ = fs::remove_dir(folder);
    match removed {
        Err(cause) if cause.kind() != io::ErrorKind::NotFound => {
            Err(about(folder, ErrorKind::Io, format_args!("cannot be removed: {cause}")))
        }
        _ => Ok(()),
    }
}

impl Store {
    /// Gives `load` each record that is there, oldest first. It returns `Ok(None)` for one that makes no sense.
    pub fn open(
        checkpoint: Checkpoint,
        fingerprint: impl Fn() -> u128,
        mut load: impl FnMut(Fields) -> Result<Option<()>>,
    ) -> Result<Self> {
        let unusable = |path: &Path, cause: io::Error| {
            about(path, ErrorKind::InvalidInput, format_args!("cannot be used: {cause}"))
        };
        let folder = &checkpoint.folder;
        fs::create_dir_all(folder).map_err(|cause| unusable(folder, cause))?;
        let (lock, draft) = (lock(folder)?, folder.join(DRAFT));
        // A folder that cannot be written is found now, and not when there is progress to lose.
        let records = (File::create(&draft).and_then(|_| fs::remove_file(&draft)))
            .and_then(|()| records(folder))
            .map_err(|cause| unusable(folder, cause))?;
        let mut job = None;
        for (_, path) in &records {
            let file = fs::read(path).map_err(|cause| unusable(path, cause))?;
            let refuse = |cause| {
                about(path, ErrorKind::InvalidInput, cause).with_hint("remove it, or name another folder")
            };
            let fields = Fields::open(&file, *job.get_or_insert_with(&fingerprint)).map_err(refuse)?;
            load(fields)?.ok_or_else(|| refuse("is damaged".into()))?;
        }
        let (next, now) = (records.last().map_or(0, |(number, _)| number + 1), Instant::now());
        Ok(Self {
            checkpoint,
            lock: Some(lock),
            job,
            next,
            started: now,
            last_saved: now,
            spent: 0.0,
            bytes_a_second: BYTES_A_SECOND,
        })
    }

    /// The most bytes that may be saved now.
    pub fn allowance(&self) -> u64 {
        let credit = SHARE * self.started.elapsed().as_secs_f64() - self.spent;
        if self.last_saved.elapsed().as_secs_f64() < INTERVAL {
            0
        } else {
            (credit * self.bytes_a_second) as u64
        }
    }

    /// Writes a record, after those there or in place of the last.
    pub fn save(
        &mut self,
        replace: bool,
        fingerprint: impl FnOnce() -> u128,
        fields: impl FnOnce(&mut Writer) -> io::Result<()>,
    ) -> Result<()> {
        let began = Instant::now();
        let job = *self.job.get_or_insert_with(fingerprint);
        let number = self.next.saturating_sub(replace.into());
        let (folder, writing) = (&self.checkpoint.folder, Instant::now());
        let draft = folder.join(DRAFT);
        let write = || {
            let mut file = BufWriter::new(File::create(&draft)?);
            let mut writer = Writer::begin(&mut file, job)?;
            fields(&mut writer).and_then(|()| writer.end())?;
            file.get_ref().sync_all()?;
            fs::rename(&draft, folder.join(format!("{number:06}.{EXTENSION}")))?;
            Ok(file.get_ref().metadata()?.len() as f64)
        };
        let bytes = write().map_err(|cause: io::Error| {
            let _ = fs::remove_file(&draft);
            about(folder, ErrorKind::Io, format_args!("cannot be written: {cause}"))
                .with_hint("what it held before is still good")
        })?;
        if bytes >= TELLING_BYTES {
            self.bytes_a_second = bytes / writing.elapsed().as_secs_f64();
        }
        (self.next, self.last_saved) = (number + 1, Instant::now());
        self.spent += began.elapsed().as_secs_f64();
        log::debug!(
            "saved {bytes} bytes; checkpoints have taken {:.3} s of {:.1?}",
            self.spent,
            self.started.elapsed()
        );
        Ok(())
    }

    /// Saves the first of some finished `parts`: as many as there is time for, or for a job that `has_stopped`, all.
    /// `replace` is used up by the first record.
    pub fn save_parts<P>(
        &mut self,
        (parts, bytes_of): (&mut VecDeque<P>, fn(&P) -> u64),
        (has_stopped, replace): (bool, &mut bool),
        fingerprint: impl Fn() -> u128,
        mut write: impl FnMut(&mut Writer, P) -> io::Result<()>,
    ) -> Result<()> {
        while let Some(first) = parts.front() {
            let mut room = if has_stopped { RECORD_BYTES.max(bytes_of(first)) } else { self.allowance() };
            let fits = |part: &&P| room.checked_sub(bytes_of(part)).map(|left| room = left).is_some();
            let count = parts.iter().take_while(fits).count();
            if count == 0 {
                break;
            }
            self.save(std::mem::take(replace), &fingerprint, |record| {
                parts.drain(..count).try_for_each(|part| write(record, part))
            })?;
        }
        Ok(())
    }

    /// The job has ended, `well` or not, and another may have the folder. A checkpoint that cannot be removed is no
    /// reason to fail the job.
    pub fn close(&mut self, well: bool) {
        let lock = self.lock.take().filter(|_| well && !self.checkpoint.keep);
        if let Some(Err(error)) = lock.map(|lock| remove_locked(&self.checkpoint.folder, lock)) {
            log::warn!("{error}");
        }
    }
}
