//! `gpuslice filter`

use std::collections::VecDeque;
use std::path::{Path, PathBuf};

use gpuslice::Procedure;
use gpuslice::formats::{Array, WavReader, WavWriter, read_text, wav_header};

use crate::failure::{Failure, Outcome, print};
use crate::files::{Files, TextOptions, is_standard_output};
use crate::session::{Amount, Common, Session, count_non_finite};

/// The samples in a block, unless the caller says or a response is long, and the most that are sent to the device at once.
const DEFAULT_SAMPLES: usize = 1 << 17;
const MAX_SAMPLES: usize = 1 << 22;
/// Blocks that are started before the first is waited for.
const AHEAD: usize = 3;
const COEFFICIENTS: [&str; 6] = ["b0", "b1", "b2", "a0", "a1", "a2"];

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("filter").required(true))]
pub struct Arguments {
    /// The sound: a WAV file of 8 to 32-bit integers or of 32-bit floats
    #[arg(value_name = "IN.wav")]
    input: PathBuf,
    /// Convolve it with this response, which is mono, has its channels, or is true stereo; the tail is kept
    #[arg(long, visible_alias = "fir", value_name = "IR.wav", group = "filter")]
    convolve: Option<PathBuf>,
    /// Take it through biquads: a row of b0 b1 b2 a0 a1 a2 for each
    #[arg(long, visible_alias = "biquads", value_name = "FILE", group = "filter")]
    sos: Option<PathBuf>,
    /// The frames in a block
    #[arg(long, value_name = "N")]
    block: Option<std::num::NonZeroUsize>,
    /// Where to write the result, as 32-bit floats; - is standard output
    #[arg(short, long, value_name = "OUT.wav")]
    output: PathBuf,
    #[command(flatten)]
    text: TextOptions,
    #[command(flatten)]
    pub common: Common,
}

impl Arguments {
    pub fn files(&self) -> Files {
        let inputs = [&self.input].into_iter().chain(&self.convolve).chain(&self.sos).cloned().collect();
        Files { inputs, outputs: vec![self.output.clone()], in_place: false }
    }

    /// The frames in a block for a procedure of so many channels. By default it is a power of two, which a convolution divides
    /// into whole partitions, and grows with the `taps` of a response.
    fn block(&self, paths: usize, taps: usize) -> usize {
        let most = (MAX_SAMPLES / paths).max(1);
        let default = 1 << (DEFAULT_SAMPLES / paths).max(taps / 2).clamp(1, most).ilog2();
        self.block.map_or(default, usize::from).min(most)
    }
}

/// A procedure, and how the file's channels reach it.
struct Filter {
    procedure: Procedure,
    /// The frames that follow the input's last.
    tail: usize,
    /// Each of the input's channels goes through this many of the procedure's. If that is more than one, those are the
    /// output's channels, and each is the sum over the input's.
    spread: usize,
    /// The frames in a block.
    block: usize,
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    if arguments.common.checkpoint.is_some() {
        return Err(Failure::input("filter does not take --checkpoint"));
    }
    let mut input = WavReader::open(&arguments.input)?;
    let Filter { procedure, tail, spread, block } = match (&arguments.convolve, &arguments.sos) {
        (Some(path), _) => convolution(path, &input, arguments)?,
        (_, path) => cascade(path.as_deref().unwrap_or(Path::new("")), arguments, input.channels())?,
    };
    let (paths, channels) = (input.channels() * spread, if spread > 1 { spread } else { input.channels() });
    let frames = if input.frames() == 0 { 0 } else { input.frames() + tail };
    let to_file = !is_standard_output(&arguments.output);
    let mut file =
        to_file.then(|| WavWriter::new(&arguments.output, input.rate(), channels, frames)).transpose()?;

    let mut instance = session.engine()?.instantiate(&procedure)?;
    if !to_file {
        print(|out| out.write_all(&wav_header(input.rate(), channels, frames)?))?;
    }
    let amount = Amount(frames as f64 * channels as f64, " samples");
    let (mut series, mut calls) = (session.series(amount), VecDeque::new());
    for first in (0..frames).step_by(block) {
        let mut samples = input.read(block)?;
        if spread > 1 {
            samples = samples.into_iter().flat_map(|sample| std::iter::repeat_n(sample, spread)).collect();
        }
        samples.resize(block.min(frames - first) * paths, 0.0);
        calls.push_back(instance.call().input("input", &samples).spawn()?);
        let keep = if first + block < frames { AHEAD } else { 0 };
        for call in calls.drain(..calls.len().saturating_sub(keep)) {
            let mut samples = series.wait(call)?.take::<f32>("output")?;
            if paths > channels {
                let mix = |frame: &[f32], channel| frame.iter().skip(channel).step_by(channels).sum::<f32>();
                samples = samples
                    .chunks(paths)
                    .flat_map(|frame| (0..channels).map(move |at| mix(frame, at)))
                    .collect();
            }
            series.advance(samples.len() as f64);
            session.note_non_finite(count_non_finite(&samples));
            match &mut file {
                Some(file) => file.write(&samples)?,
                None => print(|out| out.write_all(bytemuck::cast_slice(&samples)))?,
            }
        }
    }
    file.map_or(Ok(()), |file| session.save(|| file.finish()))?;
    series.finish(&format!("{frames} frames of {channels} channels"));
    Ok(())
}

fn convolution(path: &Path, input: &WavReader, arguments: &Arguments) -> Outcome<Filter> {
    let mut response = WavReader::open(path)?;
    if response.rate() != input.rate() {
        let [own, other] = [(path, &response), (&*arguments.input, input)]
            .map(|(path, file)| format!("{} is at {} Hz", path.display(), file.rate()));
        return Err(Failure::input(format!("{own} and {other}: the sample rates must be equal"))
            .with_hint(Some("resample one of them")));
    }
    let spread = match (input.channels(), response.channels()) {
        (1, channels) => channels,
        // True stereo: left to left, left to right, right to left, right to right.
        (2, 4) => 2,
        _ => 1,
    };
    let taps = response.read(response.frames())?;
    let paths = input.channels() * spread;
    let block = arguments.block(paths, response.frames());
    let procedure = Procedure::fir_in_blocks(&taps, response.channels(), paths, block);
    let procedure = procedure.map_err(|error| Failure::from(error).about(path.display()))?;
    Ok(Filter { procedure, tail: response.frames() - 1, spread, block })
}

fn cascade(path: &Path, arguments: &Arguments, channels: usize) -> Outcome<Filter> {
    let Array { shape, values, column_names, .. } = arguments.text.reader().array::<f64>(path)?;
    let plain = |name: &String| name.to_lowercase().replace(|c: char| !c.is_alphanumeric(), "");
    let mut names: Vec<_> =
        column_names.iter().map(|name| plain(name).replace("num", "b").replace("den", "a")).collect();
    if !names.iter().any(|name| COEFFICIENTS.contains(&name.as_str())) {
        names = names_in_any_line(path)?;
    }
    let procedure =
        sections(&shape, &values, &names).and_then(|rows| Ok(Procedure::biquads(&rows, channels)?));
    let procedure = procedure.map_err(|failure| failure.about(path.display()))?;
    Ok(Filter { procedure, tail: 0, spread: 1, block: arguments.block(channels, 0) })
}

/// The coefficients in a title or a comment that lists them, however it separates them.
fn names_in_any_line(path: &Path) -> Outcome<Vec<String>> {
    let is_text = path
        .extension()
        .is_some_and(|own| ["csv", "tsv", "txt"].iter().any(|text| own.eq_ignore_ascii_case(text)));
    let text = if is_text && path.is_file() {
        read_text(path)?.to_lowercase().replace(['_', '['], "")
    } else {
        String::new()
    };
    let names = |line: &str| -> Vec<String> {
        line.split(|c: char| !c.is_alphanumeric())
            .filter(|word| COEFFICIENTS.contains(word))
            .map(Into::into)
            .collect()
    };
    Ok(text.split(['\n', '\r']).map(names).rfind(|names| names.len() >= 5).unwrap_or_default())
}

/// If there are names, they must be those of every column. They may leave out `a0`, which is then 1.
fn sections(shape: &[usize], values: &[f64], names: &[String]) -> Outcome<Vec<[f64; 6]>> {
    let places = COEFFICIENTS.map(|wanted| names.iter().position(|name| name == wanted));
    let named = places.iter().flatten().count();
    let is_complete = named == names.len() && named + usize::from(places[3].is_none()) == 6;
    match *shape {
        [_, 6] | [6] | [6, 1] if names.is_empty() => Ok(values.as_chunks().0.to_vec()),
        _ if names.is_empty() => {
            Err(Failure::input(format!("has shape {shape:?}, and each row must be b0 b1 b2 a0 a1 a2")))
        }
        [_, width] | [width, 1] if is_complete && width == named => {
            Ok(values.chunks(named).map(|row| places.map(|place| place.map_or(1.0, |at| row[at]))).collect())
        }
        _ => Err(Failure::input(format!(
            "has shape {shape:?} and the names {}, and its columns must be b0 b1 b2 a0 a1 a2, in any order",
            names.join(" ")
        ))),
    }
}
