//! `gpuslice filter`

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use gpuslice::Procedure;
use gpuslice::formats::{Array, WavReader, WavWriter, read_array};

use crate::failure::{Failure, Outcome};
use crate::session::{Amount, Common, Session};

/// The samples in a block, unless the caller says, and the most that are sent to the device at once.
const DEFAULT_SAMPLES: usize = 1 << 17;
const MAX_SAMPLES: usize = 1 << 22;
/// Blocks that are started before the first is waited for.
const AHEAD: usize = 3;

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("filter").required(true))]
pub struct Arguments {
    /// The sound: a WAV file of 8 to 32-bit integers or of 32-bit floats
    #[arg(value_name = "IN.wav")]
    input: PathBuf,
    /// Convolve it with this response, which is mono or has its channels; the tail is kept
    #[arg(long, visible_alias = "fir", value_name = "IR.wav", group = "filter")]
    convolve: Option<PathBuf>,
    /// Take it through biquads: a row of b0 b1 b2 a0 a1 a2 for each
    #[arg(long, visible_alias = "biquads", value_name = "FILE", group = "filter")]
    sos: Option<PathBuf>,
    /// The frames in a block
    #[arg(long, value_name = "N")]
    block: Option<std::num::NonZeroUsize>,
    /// Where to write the result, as 32-bit floats
    #[arg(short, long, value_name = "OUT.wav")]
    output: PathBuf,
    #[command(flatten)]
    pub common: Common,
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    if arguments.common.checkpoint.is_some() {
        return Err(Failure::input("filter does not take --checkpoint"));
    }
    let mut input = WavReader::open(&arguments.input)?;
    let channels = input.channels();
    let (procedure, tail) = match (&arguments.convolve, &arguments.sos) {
        (Some(path), _) => convolution(path, &input, &arguments.input)?,
        (_, path) => (cascade(path.as_deref().unwrap_or(Path::new("")), channels)?, 0),
    };
    let frames = if input.frames() == 0 { 0 } else { input.frames() + tail };
    let mut output = WavWriter::new(&arguments.output, input.rate(), channels, frames)?;
    let block =
        arguments.block.map_or(DEFAULT_SAMPLES / channels, usize::from).clamp(1, MAX_SAMPLES / channels);

    let mut instance = session.engine()?.instantiate(&procedure)?;
    let amount = Amount(frames as f64 * channels as f64, " samples");
    let (mut series, mut calls) = (session.series(amount), VecDeque::new());
    for first in (0..frames).step_by(block) {
        let len = block.min(frames - first) * channels;
        let mut samples = input.read(block)?;
        samples.resize(len, 0.0);
        calls.push_back(instance.call().input("input", &samples).spawn()?);
        let keep = if first + block < frames { AHEAD } else { 0 };
        for call in calls.drain(..calls.len().saturating_sub(keep)) {
            let samples = series.wait(call)?.take::<f32>("output")?;
            series.advance(samples.len() as f64);
            output.write(&samples)?;
        }
    }
    session.save(|| output.finish())?;
    series.finish(&format!("{frames} frames of {channels} channels"));
    Ok(())
}

/// Also returns the frames of the tail.
fn convolution(path: &Path, input: &WavReader, input_path: &Path) -> Outcome<(Procedure, usize)> {
    let mut response = WavReader::open(path)?;
    if response.rate() != input.rate() {
        let [own, other] = [(path, &response), (input_path, input)]
            .map(|(path, file)| format!("{} is at {} Hz", path.display(), file.rate()));
        return Err(Failure::input(format!("{own} and {other}: the sample rates must be equal"))
            .with_hint(Some("resample one of them")));
    }
    let taps = response.read(response.frames())?;
    let procedure = Procedure::fir(&taps, response.channels(), input.channels());
    Ok((procedure.map_err(|error| Failure::from(error).about(path.display()))?, response.frames() - 1))
}

fn cascade(path: &Path, channels: usize) -> Outcome<Procedure> {
    let Array { shape, values, .. } = read_array::<f64>(path)?;
    let procedure = match shape[..] {
        [_, 6] | [6] | [6, 1] => Procedure::biquads(values.as_chunks().0, channels).map_err(Failure::from),
        _ => Err(Failure::input(format!("has shape {shape:?}, and each row must be b0 b1 b2 a0 a1 a2"))),
    };
    procedure.map_err(|failure| failure.about(path.display()))
}
