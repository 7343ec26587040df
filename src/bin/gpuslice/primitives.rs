//! `gpuslice reduce`, `gpuslice scan` and `gpuslice sort`

use std::path::PathBuf;

use gpuslice::formats::{Element, write_csv};
use gpuslice::{Job, Scalar};

use crate::failure::{Outcome, print};
use crate::files::{Files, TextOptions, array_output};
use crate::session::{Amount, Common, Session, count_non_finite};
use crate::vectors::{Type, Vector};

#[derive(clap::Args)]
pub struct Shared {
    /// The vector, as a row or a column in any dense format
    #[arg(value_name = "X")]
    input: PathBuf,
    /// The type to compute in [default: the file's own; for text, an integer if all the values are whole, or else f32]
    #[arg(long = "type", value_name = "TYPE")]
    scalar: Option<Type>,
    /// Where to write the result [default: standard output, as CSV]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    text: TextOptions,
    #[command(flatten)]
    pub common: Common,
}

#[derive(Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
#[value(rename_all = "lower")]
pub enum Reduction {
    Sum,
    Min,
    Max,
    ArgMin,
    ArgMax,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find a vector's sum, its least or greatest value, or the index of that
    #[command(after_help = "Example:\n  gpuslice reduce x.npy --op argmax")]
    Reduce {
        /// What to find; an index is the first such, from 0
        #[arg(long)]
        op: Reduction,
        #[command(flatten)]
        shared: Shared,
    },
    /// Compute a vector's prefix sums
    #[command(after_help = "Example:\n  gpuslice scan counts.csv --exclusive -o offsets.npy")]
    Scan {
        /// Leave each value out of its own sum
        #[arg(long)]
        exclusive: bool,
        #[command(flatten)]
        shared: Shared,
    },
    /// Sort a vector stably, with NaNs last
    #[command(after_help = "Example:\n  gpuslice sort keys.npy --descending --indices -o order.npy")]
    Sort {
        /// Put the greatest first
        #[arg(long)]
        descending: bool,
        /// Write the permutation, as NumPy's argsort does
        #[arg(long)]
        indices: bool,
        #[command(flatten)]
        shared: Shared,
    },
}

impl Command {
    pub fn shared(&self) -> &Shared {
        let (Self::Reduce { shared, .. } | Self::Scan { shared, .. } | Self::Sort { shared, .. }) = self;
        shared
    }

    pub fn files(&self) -> Files {
        let Shared { input, output, .. } = self.shared();
        Files { inputs: vec![input.clone()], outputs: output.clone().into_iter().collect(), in_place: true }
    }
}

pub fn run(command: &Command, session: &Session) -> Outcome {
    let Shared { input, scalar, output, text, .. } = command.shared();
    array_output(output.as_deref(), &[1])?;
    let summed = |len: usize| match *command {
        Command::Reduce { op: Reduction::Sum, .. } => len..len + 1,
        Command::Scan { exclusive, .. } => 0..len + usize::from(!exclusive),
        _ => 0..0,
    };
    match Vector::read(input, text.reader(), *scalar, summed)? {
        Vector::F32(values) => compute(command, session, values),
        Vector::I32(values) => compute(command, session, values),
        Vector::U32(values) => compute(command, session, values),
    }
}

fn compute<T: Scalar + Element>(command: &Command, session: &Session, x: Vec<T>) -> Outcome {
    let (engine, len) = (session.engine()?, x.len());
    let run = Run { shared: command.shared(), session, len, is_input_finite: count_non_finite(&x) == 0 };
    macro_rules! start {
        ($builder:expr) => {
            session
                .checkpoint()
                .into_iter()
                .fold($builder, |builder, folder| builder.checkpoint(folder))
                .spawn()?
        };
    }
    match *command {
        Command::Reduce { op, .. } => match op {
            Reduction::Sum => run.finish(start!(engine.sum(x).each_row([1, len]))),
            Reduction::Min => run.finish(start!(engine.min(x).each_row([1, len]))),
            Reduction::Max => run.finish(start!(engine.max(x).each_row([1, len]))),
            Reduction::ArgMin => run.finish(start!(engine.argmin(x).each_row([1, len]))),
            Reduction::ArgMax => run.finish(start!(engine.argmax(x).each_row([1, len]))),
        },
        Command::Scan { exclusive: true, .. } => run.finish(start!(engine.scan(x).exclusive())),
        Command::Scan { .. } => run.finish(start!(engine.scan(x))),
        Command::Sort { descending, indices: true, .. } => {
            run.finish(start!(if descending { engine.argsort(x).descending() } else { engine.argsort(x) }))
        }
        Command::Sort { descending, .. } => {
            run.finish(start!(if descending { engine.sort(x).descending() } else { engine.sort(x) }))
        }
    }
}

struct Run<'r> {
    shared: &'r Shared,
    session: &'r Session,
    len: usize,
    is_input_finite: bool,
}

impl Run<'_> {
    fn finish<T: Element, P>(&self, job: Job<Vec<T>, P>) -> Outcome {
        let (session, amount) = (self.session, Amount(self.len as f64, " values"));
        let (result, report) = session.watch(job, Some(amount), |_, _| ())?;
        match array_output(self.shared.output.as_deref(), &[result.len()])? {
            Some(output) => session.save(|| output.write_array(&[result.len()], &result))?,
            None => print(|out| write_csv(out, &[result.len()], &result))?,
        }
        if self.is_input_finite {
            session.note_non_finite(count_non_finite(&result));
        }
        session.summarise(&format!("{} values", self.len), &report, amount);
        Ok(())
    }
}
