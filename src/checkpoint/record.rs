//! One file of a checkpoint. All numbers are little-endian.
//!
//! | Bytes | Field |
//! |---|---|
//! | 8 | `GPUSLICE` |
//! | 8 | the format's version |
//! | 16 | the job's fingerprint |
//! | any | the operation's own fields: each a `u64`, or a `u64` length and that many bytes |
//! | 16 | the XXH3-128 of all before it |

use std::io::{self, Write};

use xxhash_rust::xxh3::{Xxh3, xxh3_128};

const MAGIC: &[u8] = b"GPUSLICE";
const VERSION: u64 = 1;

/// What a job is known by. Checkpoints outlive releases, so what goes into one must never change.
#[derive(Default)]
pub(crate) struct Fingerprint(Xxh3);

impl Fingerprint {
    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) {
        let bytes: Vec<_> = numbers.into_iter().flat_map(u64::to_le_bytes).collect();
        self.bytes(&bytes);
    }

    pub fn bytes(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.update(&(bytes.as_ref().len() as u64).to_le_bytes());
        self.0.update(bytes.as_ref());
    }

    pub fn finish(&self) -> u128 {
        self.0.digest128()
    }
}

/// One of a record's fields, to be written.
#[derive(Clone)]
pub(crate) enum Field {
    Number(u64),
    Bytes(crate::util::Bytes),
}

impl Field {
    pub fn numbers(numbers: impl IntoIterator<Item = u64>) -> impl Iterator<Item = Self> {
        numbers.into_iter().map(Self::Number)
    }

    /// Its size in the file.
    pub fn size(&self) -> u64 {
        8 + if let Self::Bytes(bytes) = self { (**bytes).as_ref().len() as u64 } else { 0 }
    }
}

/// Writes a record.
pub(crate) struct Writer<'a> {
    to: &'a mut dyn Write,
    checksum: Xxh3,
}

impl<'a> Writer<'a> {
    pub fn begin(to: &'a mut dyn Write, job: u128) -> io::Result<Self> {
        let mut writer = Self { to, checksum: Xxh3::new() };
        writer.raw(&[MAGIC, &VERSION.to_le_bytes(), &job.to_le_bytes()].concat()).map(|()| writer)
    }

    fn raw(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.checksum.update(bytes);
        self.to.write_all(bytes)
    }

    pub fn numbers(&mut self, numbers: impl IntoIterator<Item = u64>) -> io::Result<()> {
        numbers.into_iter().try_for_each(|number| self.raw(&number.to_le_bytes()))
    }

    pub fn bytes(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.numbers([bytes.len() as u64]).and_then(|()| self.raw(bytes))
    }

    pub fn field(&mut self, field: &Field) -> io::Result<()> {
        match field {
            Field::Number(number) => self.numbers([*number]),
            Field::Bytes(bytes) => self.bytes((**bytes).as_ref()),
        }
    }

    pub fn end(self) -> io::Result<()> {
        self.to.write_all(&self.checksum.digest128().to_le_bytes()).and_then(|()| self.to.flush())
    }
}

/// Reads the operation's fields of a record. `None` means that there are too few.
#[derive(Clone)]
pub(crate) struct Fields<'a>(&'a [u8]);

impl<'a> Fields<'a> {
    /// The error says what is wrong with the file.
    pub fn open(file: &'a [u8], job: u128) -> Result<Self, String> {
        let damaged = || "is damaged".to_owned();
        let (body, checksum) = file.split_last_chunk().ok_or_else(damaged)?;
        let mut fields = Self(body.strip_prefix(MAGIC).ok_or_else(damaged)?);
        if xxh3_128(body) != u128::from_le_bytes(*checksum) {
            return Err("is damaged: its checksum is wrong".into());
        }
        match fields.numbers().ok_or_else(damaged)? {
            [VERSION, low, high] if u128::from(high) << 64 | u128::from(low) == job => Ok(fields),
            [VERSION, ..] => {
                Err("belongs to another job: the inputs, the kernel or the options differ".into())
            }
            [version, ..] => {
                Err(format!("has format version {version}, and this gpuslice reads version {VERSION}"))
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The bytes that are left.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn numbers<const N: usize>(&mut self) -> Option<[u64; N]> {
        let (words, _) = self.0.split_off(..8 * N)?.as_chunks();
        Some(std::array::from_fn(|at| u64::from_le_bytes(words[at])))
    }

    pub fn bytes(&mut self) -> Option<&'a [u8]> {
        let [len] = self.numbers()?;
        self.0.split_off(..usize::try_from(len).ok()?)
    }
}
