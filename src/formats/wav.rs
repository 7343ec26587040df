//! WAV files, a block at a time. Samples are `f32`s, interleaved, with integers scaled to -1 to 1.
//!
//! The chunks are walked here, as hound loses its place after one of odd length, which recorders often write.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::path::{Path, PathBuf};

use super::draft::Draft;
use super::output::unwritable;
use super::{unreadable, with_file};
use crate::{Error, ErrorKind, Result};

const INTEGERS: u16 = 1;
const FLOATS: u16 = 3;
/// The real tag then starts the header's GUID.
const EXTENSIBLE: u16 = 0xfffe;
/// What a program that writes to a pipe gives as a size that it cannot know starts here.
const UNKNOWN_SIZE: u32 = 0x7fff_0000;

#[derive(Clone, Copy, Debug)]
struct Format {
    is_float: bool,
    channels: usize,
    rate: u32,
    sample_bytes: usize,
}

impl Format {
    fn parse(chunk: &[u8]) -> Result<Self> {
        let word =
            |at: usize| chunk.get(at..at + 2).map_or(0, |bytes| u16::from_le_bytes([bytes[0], bytes[1]]));
        let tag = if word(0) == EXTENSIBLE { word(24) } else { word(0) };
        let (channels, rate, frame_bytes) =
            (usize::from(word(2)), u32::from(word(4)) | u32::from(word(6)) << 16, usize::from(word(12)));
        if channels == 0 || rate == 0 || !frame_bytes.is_multiple_of(channels) {
            return Err(Error::input(format!(
                "has a damaged header: {channels} channels at {rate} Hz in frames of {frame_bytes} bytes"
            )));
        }
        match (tag, frame_bytes / channels) {
            (INTEGERS, sample_bytes @ 1..=4) | (FLOATS, sample_bytes @ (4 | 8)) => {
                Ok(Self { is_float: tag == FLOATS, channels, rate, sample_bytes })
            }
            _ => Err(Error::input(format!(
                "has samples of {} bits in encoding {tag:#x}, which are not plain integers or floats",
                word(14)
            ))
            .with_hint("save it as uncompressed PCM")),
        }
    }

    /// An integer that does not fill its bytes is in the high bits, so only their number matters.
    fn sample(self, bytes: &[u8]) -> f32 {
        match (self.is_float, bytes) {
            (true, &[a, b, c, d]) => f32::from_le_bytes([a, b, c, d]),
            (true, _) => bytemuck::pod_read_unaligned::<f64>(bytes) as f32,
            (false, &[byte]) => (f32::from(byte) - 128.0) / 128.0,
            (false, _) => {
                bytes.iter().fold(0, |word: u32, &byte| word >> 8 | u32::from(byte) << 24) as i32 as f32
                    / -(i32::MIN as f32)
            }
        }
    }
}

/// Reads integers of 8 to 32 bits, or floats, under a plain or an extensible header.
#[derive(Debug)]
pub struct WavReader {
    file: BufReader<File>,
    path: PathBuf,
    format: Format,
    frames: usize,
    /// The frames that have been read.
    place: usize,
}

impl WavReader {
    /// Reads the header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        with_file(path.as_ref(), |mut file, size| {
            let (format, claimed) = find_samples(&mut file)?;
            let held = size.saturating_sub(file.stream_position().map_err(unreadable)?);
            let [claimed_frames, frames] =
                [claimed.into(), held].map(|bytes| bytes as usize / (format.channels * format.sample_bytes));
            let frames = match claimed_frames {
                _ if claimed_frames <= frames => claimed_frames,
                _ if claimed >= UNKNOWN_SIZE => frames,
                _ => {
                    return Err(Error::input(format!(
                        "is cut short: it has {frames} of its {claimed_frames} frames"
                    )));
                }
            };
            Ok(Self { file, path: path.as_ref().into(), format, frames, place: 0 })
        })
    }

    /// The frames a second.
    pub fn rate(&self) -> u32 {
        self.format.rate
    }

    /// The samples in a frame.
    pub fn channels(&self) -> usize {
        self.format.channels
    }

    /// The frames in the whole file.
    pub fn frames(&self) -> usize {
        self.frames
    }

    /// The next `frames`, or those that are left. A sample that is not finite is refused, as it would spoil all
    /// that a filter makes after it.
    pub fn read(&mut self, frames: usize) -> Result<Vec<f32>> {
        let (format, frames) = (self.format, frames.min(self.frames - self.place));
        let mut bytes = crate::util::zeroed(frames * format.channels * format.sample_bytes)?;
        self.file.read_exact(&mut bytes).map_err(|cause| unreadable(cause).about(self.path.display()))?;
        let samples: Vec<_> = bytes.chunks(format.sample_bytes).map(|bytes| format.sample(bytes)).collect();
        if let Some(at) = samples.iter().position(|sample| !sample.is_finite()) {
            let frame = self.place + at / format.channels;
            return Err(Error::input(format!("frame {frame} has the sample {}", samples[at]))
                .about(self.path.display()));
        }
        self.place += frames;
        Ok(samples)
    }
}

/// Leaves the file at its first sample. Returns the bytes of samples that it claims.
fn find_samples(file: &mut BufReader<File>) -> Result<(Format, u32)> {
    let (mut start, mut format) = ([[0; 4]; 3], None);
    if file.read_exact(start.as_flattened_mut()).is_err() || [start[0], start[2]] != [*b"RIFF", *b"WAVE"] {
        return Err(Error::input("is not a WAV file: it does not start with RIFF and WAVE"));
    }
    loop {
        let (mut head, mut body) = ([[0; 4]; 2], Vec::new());
        file.read_exact(head.as_flattened_mut()).map_err(|_| Error::input("ends before its samples"))?;
        let size = u32::from_le_bytes(head[1]);
        match &head[0] {
            b"data" => {
                return format
                    .map(|format| (format, size))
                    .ok_or_else(|| Error::input("has no format before its samples"));
            }
            b"fmt " => {
                file.take(size.min(40).into()).read_to_end(&mut body).map_err(unreadable)?;
                format = Some(Format::parse(&body)?);
            }
            _ => {}
        }
        file.seek_relative(i64::from(size) + i64::from(size % 2) - body.len() as i64).map_err(unreadable)?;
    }
}

/// Writes 32-bit floats. The file appears when it is finished.
#[derive(Debug)]
pub struct WavWriter {
    file: BufWriter<File>,
    draft: Draft,
    path: PathBuf,
    /// The samples that have yet to come.
    missing: i128,
}

impl WavWriter {
    /// `frames` are how many will come.
    pub fn new(path: impl AsRef<Path>, rate: u32, channels: usize, frames: usize) -> Result<Self> {
        let path = path.as_ref();
        let create = || {
            let is_named_well =
                path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wav"));
            if !is_named_well || path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("it must be a plain file whose name ends in .wav"));
            }
            let too_large = || {
                io::Error::other(format!(
                    "a WAV file cannot hold {frames} frames of {channels} floats at {rate} Hz"
                ))
            };
            let (header, draft) = (header(rate, channels, frames).ok_or_else(too_large)?, Draft::new(path)?);
            let mut file = BufWriter::new(draft.file.try_clone()?);
            file.write_all(&header)?;
            Ok(Self { file, draft, path: path.into(), missing: (frames * channels) as i128 })
        };
        create().map_err(|cause| unwritable(path, ErrorKind::InvalidInput, &cause))
    }

    /// Adds samples.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.missing -= samples.len() as i128;
        self.file
            .write_all(bytemuck::cast_slice(samples))
            .map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }

    /// Moves the file into place, if it has the frames that were promised.
    pub fn finish(mut self) -> Result<()> {
        if self.missing != 0 {
            return Err(
                Error::input("was given more or fewer frames than promised").about(self.path.display())
            );
        }
        self.file
            .flush()
            .and_then(|()| self.draft.publish())
            .map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }
}

/// `None` if a size does not fit its field.
fn header(rate: u32, channels: usize, frames: usize) -> Option<Vec<u8>> {
    const AFTER_SIZE: u32 = 50;
    let frame_bytes = u16::try_from(channels).ok()?.checked_mul(4).filter(|&bytes| bytes > 0 && rate > 0)?;
    let frames = u32::try_from(frames).ok()?;
    let (bytes, speed) = (frames.checked_mul(frame_bytes.into())?, rate.checked_mul(frame_bytes.into())?);
    let [size, format_size, rate, speed, four, frames, bytes] =
        [bytes.checked_add(AFTER_SIZE)?, 18, rate, speed, 4, frames, bytes].map(u32::to_le_bytes);
    let [tag, channels, frame_bytes, bits, rest] =
        [FLOATS, channels as u16, frame_bytes, 32, 0].map(u16::to_le_bytes);
    let format = [&format_size[..], &tag, &channels, &rate, &speed, &frame_bytes, &bits, &rest].concat();
    Some([&b"RIFF"[..], &size, b"WAVEfmt ", &format, b"fact", &four, &frames, b"data", &bytes].concat())
}
