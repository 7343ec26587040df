use std::fs::File;
use std::io::{BufReader, Read, Seek, SeekFrom};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use super::{FLOATS, INTEGERS};
use crate::formats::{Stamp, unreadable, with_file};
use crate::{Error, Result};

/// The real tag then starts the header's GUID.
const EXTENSIBLE: u16 = 0xfffe;
/// What programs that write to a pipe give as a size that they cannot know: about the most that an `i32` or a `u32` holds.
const PLACEHOLDERS: [RangeInclusive<u32>; 2] = [0x7fff_0000..=0x8000_0100, 0xffff_0000..=u32::MAX];
/// Some recorders fill a file's last block with zeros.
const MOST_PADDING: u64 = 4096;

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
                let (bits, speed) = (usize::from(word(14)), u64::from(word(8)) | u64::from(word(10)) << 16);
                // Programs differ on which end of their bytes such samples are in.
                if bits.div_ceil(8) != sample_bytes || word(0) == EXTENSIBLE && usize::from(word(18)) > bits {
                    return Err(Error::input(format!(
                        "has a header that contradicts itself: samples of {bits} bits in {sample_bytes} bytes each"
                    ))
                    .with_hint("save it again, for example as S24_3LE or S32_LE with arecord"));
                }
                if speed != 0 && speed != u64::from(rate) * frame_bytes as u64 {
                    return Err(Error::input(format!(
                        "has a header that contradicts itself: {speed} bytes a second, but {rate} frames of {frame_bytes} bytes"
                    )));
                }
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

/// Reads a WAV or RF64 file as `f32` samples. The file may hold integers of 8 to 32 bits or floats, under a
/// plain or an extensible header.
///
/// [`WavWriter`](crate::formats::WavWriter) has an example.
#[derive(Debug)]
pub struct WavReader {
    file: BufReader<File>,
    stamp: Stamp,
    path: PathBuf,
    format: Format,
    frames: usize,
    /// The frames that have been read.
    place: usize,
}

impl WavReader {
    /// Opens a file and reads its header.
    pub fn open(path: impl AsRef<Path>) -> Result<Self> {
        with_file(path.as_ref(), |mut file, size| {
            let (format, claimed) = find_samples(&mut file)?;
            let held = size.saturating_sub(file.stream_position().map_err(unreadable)?);
            let frames = count_frames(&mut file, format, claimed, held)? as usize;
            let stamp = Stamp::new(file.get_ref(), path.as_ref())?;
            Ok(Self { file, stamp, path: path.as_ref().into(), format, frames, place: 0 })
        })
    }

    /// The sample rate, in Hz.
    pub fn rate(&self) -> u32 {
        self.format.rate
    }

    /// The number of channels. A frame is one sample of each.
    pub fn channels(&self) -> usize {
        self.format.channels
    }

    /// The number of frames in the whole file.
    pub fn frames(&self) -> usize {
        self.frames
    }

    /// Reads the next `frames` frames, or as many as are left, with the channels interleaved. A sample that
    /// is not finite is an error, because it would spoil all of a filter's later output.
    pub fn read(&mut self, frames: usize) -> Result<Vec<f32>> {
        let (format, frames) = (self.format, frames.min(self.frames - self.place));
        let mut bytes = crate::util::zeroed(frames * format.channels * format.sample_bytes)?;
        let read = self.file.read_exact(&mut bytes);
        self.stamp.check()?;
        read.map_err(|cause| unreadable(cause).about(self.path.display()))?;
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

/// Leaves the file at its first sample. Returns the bytes of samples that it claims, if the writer filled that in.
fn find_samples(file: &mut BufReader<File>) -> Result<(Format, Option<u64>)> {
    let (mut start, mut format, mut long_size) = ([[0; 4]; 3], None, None);
    let is_read = file.read_exact(start.as_flattened_mut()).is_ok();
    if !is_read || !matches!(&start[0], b"RIFF" | b"RF64" | b"BW64") || start[2] != *b"WAVE" {
        return Err(Error::input("is not a WAV file: it does not start with RIFF or RF64, and WAVE"));
    }
    loop {
        let (mut head, mut body) = ([[0; 4]; 2], Vec::new());
        file.read_exact(head.as_flattened_mut()).map_err(|_| Error::input("ends before its samples"))?;
        let size = u32::from_le_bytes(head[1]);
        if head[0] == *b"data" {
            let claimed = match long_size {
                Some(long_size) if size == u32::MAX => Some(long_size).filter(|&size| size < i64::MAX as u64),
                _ if PLACEHOLDERS.iter().any(|sizes| sizes.contains(&size)) => None,
                _ => Some(size.into()),
            };
            return Ok((format.ok_or_else(|| Error::input("has no format before its samples"))?, claimed));
        }
        file.take(size.min(40).into()).read_to_end(&mut body).map_err(unreadable)?;
        match &head[0] {
            b"fmt " => format = Some(Format::parse(&body)?),
            b"ds64" => long_size = body.get(8..16).map(bytemuck::pod_read_unaligned).map(u64::from_le),
            _ => {}
        }
        file.seek_relative(i64::from(size) + i64::from(size % 2) - body.len() as i64).map_err(unreadable)?;
    }
}

/// The frames of a file that is at its first sample and has `held` bytes from there.
fn count_frames(file: &mut BufReader<File>, format: Format, claimed: Option<u64>, held: u64) -> Result<u64> {
    let frame_bytes = (format.channels * format.sample_bytes) as u64;
    let Some(claimed) = claimed else { return Ok(held / frame_bytes) };
    let [claimed_frames, frames] = [claimed, held].map(|bytes| bytes / frame_bytes);
    if claimed_frames > frames {
        return Err(Error::input(format!("is cut short: it has {frames} of its {claimed_frames} frames")));
    }
    let (mut after, rest) = (Vec::new(), held.saturating_sub(claimed));
    let mut peek = || {
        let start = file.stream_position()?;
        file.seek(SeekFrom::Start(start + claimed))?;
        file.take(MOST_PADDING).read_to_end(&mut after)?;
        file.seek(SeekFrom::Start(start))
    };
    peek().map_err(unreadable)?;
    let is_chunk = |bytes: &[u8]| match *bytes {
        // Another file has been joined to it.
        [b'R', b'I', b'F', b'F', ..] => false,
        [b'I', b'D', b'3', ..] | [b'T', b'A', b'G', ..] => true,
        [a, b, c, d, e, f, g, h, ..] => {
            [a, b, c, d].iter().all(|&byte| byte.is_ascii_alphanumeric() || b" _".contains(&byte))
                && u64::from(u32::from_le_bytes([e, f, g, h])) < rest.max(claimed.min(1 << 16))
        }
        _ => false,
    };
    let is_followed_by_chunk = is_chunk(&after) || after.get(claimed as usize % 2..).is_some_and(is_chunk);
    let is_padded = rest < 8 || rest < MOST_PADDING && after.iter().all(|&byte| byte == 0);
    match claimed {
        _ if is_followed_by_chunk => Ok(claimed_frames),
        // The recording was never finished, or it was so long that its size wrapped around.
        _ if claimed == 0 || rest > 0 && rest.is_multiple_of(1 << 32) => Ok(frames),
        _ if is_padded => Ok(claimed_frames),
        _ => Err(Error::input(format!(
            "has a header that claims {claimed_frames} frames, but {rest} more bytes follow them, which may be samples"
        ))
        .with_hint("repair it with a sound editor, or with `ffmpeg -ignore_length 1`")),
    }
}
