//! `gpuslice match`

mod inputs;
mod list;
mod rounding;

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;

use gpuslice::formats::Output;
use gpuslice::{Matches, Metric, Nearest, Report};
use inputs::Inputs;
use rounding::Loss;

use crate::failure::{Failure, Outcome, note, print};
use crate::files::{Files, TextOptions, is_standard_output};
use crate::session::{Amount, Common, Session};

#[derive(clap::Args)]
pub struct Arguments {
    /// The descriptors to look for, a row each: .npy, .fvecs, .bvecs, .ivecs, .mtx, .csv, .tsv or .txt
    #[arg(required_unless_present = "pairs")]
    query: Option<PathBuf>,
    /// The descriptors to look among
    #[arg(required_unless_present = "pairs")]
    train: Option<PathBuf>,
    /// Match many pairs in one job: a text file with a query file and a train file on each line
    #[arg(long, value_name = "LIST", conflicts_with_all = ["query", "train", "mask"])]
    pairs: Option<PathBuf>,
    /// How many of the nearest to find [default: 2]
    #[arg(short, value_name = "N")]
    k: Option<usize>,
    /// Find every row within this distance (with dot, every product of at least this)
    #[arg(long, value_name = "R", conflicts_with = "k", allow_negative_numbers = true)]
    radius: Option<f32>,
    /// l2, sqeuclidean, l1, hamming, hamming2, cosine or dot [default: l2]
    #[arg(long, value_name = "M")]
    metric: Option<Metric>,
    /// Keep only a best match whose distance is below R times the second's
    #[arg(long, value_name = "R", allow_negative_numbers = true)]
    ratio: Option<f64>,
    /// Keep only a best match that is also best the other way round
    #[arg(long)]
    cross_check: bool,
    /// A matrix with a row for each query and a column for each train row; a zero forbids that pair
    #[arg(long, value_name = "FILE")]
    mask: Option<PathBuf>,
    /// Where to write the matches [default: standard output]
    #[arg(short, long, value_name = "OUT.csv")]
    output: Option<PathBuf>,
    #[command(flatten)]
    text: TextOptions,
    #[command(flatten)]
    pub common: Common,
}

impl Arguments {
    pub fn files(&self) -> Files {
        let named = [&self.query, &self.train, &self.pairs, &self.mask].into_iter().flatten().cloned();
        let inputs = named.chain(self.pairs.iter().flat_map(|path| list::mentioned(path))).collect();
        Files { inputs, outputs: self.output.clone().into_iter().collect(), in_place: false }
    }
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    let output =
        arguments.output.as_deref().filter(|path| !is_standard_output(path)).map(csv_output).transpose()?;
    let pairs = match &arguments.pairs {
        Some(path) => list::read(path, &arguments.text)?,
        None => arguments.query.clone().zip(arguments.train.clone()).map(Into::into).into_iter().collect(),
    };
    // A list from a pipe is known only now.
    Files {
        inputs: pairs.concat(),
        outputs: arguments.output.clone().into_iter().collect(),
        in_place: false,
    }
    .check([])?;
    let (metric, reader) = (arguments.metric.unwrap_or_default(), arguments.text.reader());
    let inputs = Inputs::read(&pairs, metric, reader)?;
    for [queries, train] in pairs.iter().map(|pair| pair.each_ref().map(|path| inputs.losses.get(path))) {
        queries.zip(arguments.radius).map_or(Ok(()), |(loss, radius)| loss.check_radius(radius, metric))?;
        queries.filter(|_| arguments.cross_check).map_or(Ok(()), Loss::check_distinct)?;
        train
            .filter(|_| arguments.cross_check || arguments.ratio.is_some())
            .map_or(Ok(()), Loss::check_distinct)?;
    }
    if inputs.are_bytes && arguments.metric.is_none() && !arguments.common.quiet {
        note("hint: these are bytes, compared by l2; binary descriptors such as ORB need --metric hamming");
    }
    let mask = arguments
        .mask
        .as_deref()
        .map(|path| inputs::read_mask(path, reader, &inputs.pairs[0]))
        .transpose()?;

    let engine = session.engine()?;
    let sizes = inputs.pairs.iter().map(|[queries, train]| queries.len() as f64 * train.len() as f64);
    let amount = Amount(sizes.sum::<f64>() * if arguments.cross_check { 2.0 } else { 1.0 }, " distances");
    let (found, report) = match (mask, &inputs.pairs[..]) {
        (Some(mask), [[queries, train]]) => {
            let (found, report) =
                search(arguments, session, engine.nearest(queries, train).mask(mask), amount)?;
            (vec![found], report)
        }
        (_, pairs) => {
            search(arguments, session, engine.nearest_pairs(pairs.iter().map(|[q, t]| (q, t))), amount)?
        }
    };
    for ([queries, train], found) in pairs.iter().zip(&found) {
        if let Some((queries, train)) = inputs.losses.get(queries).zip(inputs.losses.get(train)) {
            queries.check_matches(train, found, metric)?;
        }
    }
    let write = |to: &mut dyn Write| write_csv(to, &found, arguments.pairs.is_some());
    match output {
        Some(output) => session.save(|| output.write(write))?,
        None => print(write)?,
    }
    let count: usize = found.iter().map(|matches| matches.len()).sum();
    session.summarise(&format!("{count} matches"), &report, amount);
    Ok(())
}

fn csv_output(path: &std::path::Path) -> Outcome<Output> {
    if path.extension().is_some_and(|extension| !extension.eq_ignore_ascii_case("csv")) {
        return Err(
            Failure::input("matches are written as CSV, so the name must end in .csv").about(path.display())
        );
    }
    Ok(Output::new(path)?)
}

fn search<T: 'static>(
    arguments: &Arguments,
    session: &Session,
    nearest: Nearest<'static, T>,
    amount: Amount,
) -> Outcome<(T, Report)> {
    let nearest = nearest.metric(arguments.metric.unwrap_or_default());
    let nearest = match arguments.radius {
        Some(radius) => nearest.radius(radius),
        None => nearest.k(arguments.k.unwrap_or(2)),
    };
    let nearest = arguments.ratio.into_iter().fold(nearest, Nearest::ratio);
    let nearest = if arguments.cross_check { nearest.cross_check() } else { nearest };
    let nearest = session.checkpoint().into_iter().fold(nearest, Nearest::checkpoint);
    session.watch(nearest.spawn()?, Some(amount), |_, _| ())
}

fn write_csv(to: &mut dyn Write, pairs: &[Matches], numbered: bool) -> io::Result<()> {
    let mut to = BufWriter::with_capacity(1 << 16, to);
    writeln!(to, "{}query,train,distance", if numbered { "pair," } else { "" })?;
    for (pair, matches) in pairs.iter().enumerate() {
        let prefix = if numbered { format!("{pair},") } else { String::new() };
        for found in matches {
            writeln!(to, "{prefix}{},{},{}", found.query, found.train, found.distance)?;
        }
    }
    to.flush()
}
