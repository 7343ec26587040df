use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use super::FLOATS;
use crate::formats::draft::Draft;
use crate::formats::output::unwritable;
use crate::{Error, ErrorKind, Result};

/// Writes a WAV file of 32-bit floats, or an RF64 file if they take more than 4 GiB. The file appears when
/// you call [`finish`](Self::finish).
///
/// ```
/// use gpuslice::formats::{WavReader, WavWriter};
///
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("stereo.wav");
/// let mut writer = WavWriter::new(&path, 48_000, 2, 2)?;
/// writer.write(&[0.5, -0.5, 0.25, -0.25])?;
/// writer.finish()?;
///
/// let mut reader = WavReader::open(&path)?;
/// assert_eq!((reader.rate(), reader.channels(), reader.frames()), (48_000, 2, 2));
/// assert_eq!(reader.read(1)?, [0.5, -0.5]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Debug)]
pub struct WavWriter {
    file: BufWriter<File>,
    draft: Draft,
    path: PathBuf,
    /// The samples that have yet to come.
    missing: i128,
}

impl WavWriter {
    /// Starts a file with a sample rate of `rate` Hz. `frames` is the exact number of frames that you will
    /// write.
    pub fn new(path: impl AsRef<Path>, rate: u32, channels: usize, frames: usize) -> Result<Self> {
        let path = path.as_ref();
        let create = || {
            let is_named_well =
                path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("wav"));
            if !is_named_well || path.metadata().is_ok_and(|found| !found.is_file()) {
                return Err(io::Error::other("it must be a plain file whose name ends in .wav"));
            }
            let (header, draft) = (wav_header(rate, channels, frames)?, Draft::new(path)?);
            let mut file = BufWriter::new(draft.file.try_clone()?);
            file.write_all(&header)?;
            Ok(Self { file, draft, path: path.into(), missing: (frames * channels) as i128 })
        };
        create().map_err(|cause| unwritable(path, ErrorKind::InvalidInput, &cause))
    }

    /// Appends samples, with the channels interleaved.
    pub fn write(&mut self, samples: &[f32]) -> Result<()> {
        self.missing -= samples.len() as i128;
        self.file
            .write_all(bytemuck::cast_slice(samples))
            .map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }

    /// Completes the file. It is an error if the number of frames differs from that given to
    /// [`new`](Self::new).
    pub fn finish(mut self) -> Result<()> {
        if self.missing != 0 {
            return Err(Error::input(
                "the number of frames written differs from that given to `WavWriter::new`",
            )
            .about(self.path.display()));
        }
        self.file
            .flush()
            .and_then(|()| self.draft.publish())
            .map_err(|cause| unwritable(&self.path, ErrorKind::Io, &cause))
    }
}

/// What comes before the samples of a file of 32-bit floats.
pub fn wav_header(rate: u32, channels: usize, frames: usize) -> io::Result<Vec<u8>> {
    header(rate, channels, frames as u64).ok_or_else(|| {
        io::Error::other(format!("a WAV file cannot hold {frames} frames of {channels} floats at {rate} Hz"))
    })
}

/// `None` if a size does not fit its field.
fn header(rate: u32, channels: usize, frames: u64) -> Option<Vec<u8>> {
    let chunk = |name: &[u8], body: &[u8]| [name, &(body.len() as u32).to_le_bytes(), body].concat();
    let frame_bytes = u16::try_from(channels).ok()?.checked_mul(4).filter(|&bytes| bytes > 0 && rate > 0)?;
    let (bytes, speed) = (frames.checked_mul(frame_bytes.into())?, rate.checked_mul(frame_bytes.into())?);
    let [tag, channels, frame_bytes, bits, rest] =
        [FLOATS, channels as u16, frame_bytes, 32, 0].map(u16::to_le_bytes);
    let format = [&tag[..], &channels, &rate.to_le_bytes(), &speed.to_le_bytes(), &frame_bytes, &bits, &rest];
    let format = chunk(b"fmt ", &format.concat());
    // The size of the whole counts `WAVE`, the format, the `fact` chunk, and the head of the `data` chunk.
    let size = bytes.checked_add(4 + format.len() as u64 + 12 + 8)?;
    let (magic, long_sizes, sizes) = match size < u32::MAX.into() {
        true => (b"RIFF", Vec::new(), [size, frames, bytes].map(|size| size as u32)),
        false => {
            let sizes = [size.checked_add(36)?, bytes, frames].map(u64::to_le_bytes);
            (b"RF64", chunk(b"ds64", &[sizes.as_flattened(), &[0; 4]].concat()), [u32::MAX; 3])
        }
    };
    let [size, frames, bytes] = sizes.map(u32::to_le_bytes);
    Some(
        [&magic[..], &size, b"WAVE", &long_sizes, &format, &chunk(b"fact", &frames), b"data", &bytes]
            .concat(),
    )
}
