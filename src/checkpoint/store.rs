//! A checkpoint's folder: numbered records, each of which appears whole or not at all, and any subset of
//! which is valid.

use std::fs::{self, File};
use std::io::{self, BufWriter};
use std::path::{Path, PathBuf};
use std::time::Instant;

use super::lock::Lock;
use super::record::{Field, Fields, Writer};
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

pub(crate) struct Store {
    folder: PathBuf,
    /// Held until the job ends.
    lock: Option<Lock>,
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
        _ => unusable(folder, cause),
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

fn unusable(path: &Path, cause: io::Error) -> Error {
    about(path, ErrorKind::InvalidInput, format_args!("cannot be used: {cause}"))
}

impl Store {
    /// Also returns the records that are there, oldest first.
    pub fn open(folder: &Path) -> Result<(Self, Vec<PathBuf>)> {
        fs::create_dir_all(folder).map_err(|cause| unusable(folder, cause))?;
        let (lock, draft) = (lock(folder)?, folder.join(DRAFT));
        // A folder that cannot be written is found now, and not when there is progress to lose.
        let records = (File::create(&draft).and_then(|_| fs::remove_file(&draft)))
            .and_then(|()| records(folder))
            .map_err(|cause| unusable(folder, cause))?;
        let (next, now) = (records.last().map_or(0, |(number, _)| number + 1), Instant::now());
        let store = Self {
            folder: folder.into(),
            lock: Some(lock),
            next,
            started: now,
            last_saved: now,
            spent: 0.0,
            bytes_a_second: BYTES_A_SECOND,
        };
        Ok((store, records.into_iter().map(|(_, path)| path).collect()))
    }

    /// Gives `load` the fields of a record. It returns `Ok(None)` if they make no sense.
    pub fn read(record: &Path, job: u128, load: impl FnOnce(Fields) -> Result<Option<()>>) -> Result<()> {
        let file = fs::read(record).map_err(|cause| unusable(record, cause))?;
        let refuse = |cause| {
            about(record, ErrorKind::InvalidInput, cause).with_hint("remove it, or name another folder")
        };
        load(Fields::open(&file, job).map_err(refuse)?)?.ok_or_else(|| refuse("is damaged".into()))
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

    /// Writes a record, after those there or in place of the last. The time since `began` counts as the disk's.
    pub fn save(&mut self, replace: bool, job: u128, fields: &[Field], began: Instant) -> Result<()> {
        let number = self.next.saturating_sub(replace.into());
        let (folder, writing) = (&self.folder, Instant::now());
        let draft = folder.join(DRAFT);
        let write = || {
            let mut file = BufWriter::new(File::create(&draft)?);
            let mut writer = Writer::begin(&mut file, job)?;
            fields.iter().try_for_each(|field| writer.field(field)).and_then(|()| writer.end())?;
            file.get_ref().sync_all()?;
            fs::rename(&draft, folder.join(format!("{number:06}.{EXTENSION}")))?;
            Ok(file.get_ref().metadata()?.len() as f64)
        };
        let bytes = write().map_err(|cause: io::Error| {
            let _ = fs::remove_file(&draft);
            about(folder, ErrorKind::Io, format_args!("cannot be written: {cause}"))
                .with_hint("the progress that was saved earlier is still valid")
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

    /// Lets another job have the folder. A checkpoint that cannot be removed is no reason to fail the job.
    pub fn close(&mut self, remove: bool) {
        if let Some(Err(error)) =
            self.lock.take().filter(|_| remove).map(|lock| remove_locked(&self.folder, lock))
        {
            log::warn!("{error}");
        }
    }
}
