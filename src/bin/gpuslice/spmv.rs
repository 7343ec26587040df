//! `gpuslice spmv`

use std::path::{Path, PathBuf};

use gpuslice::Spmv;
use gpuslice::formats::write_csv;

use crate::failure::{Failure, Outcome, print};
use crate::files::{Files, TextOptions, array_output};
use crate::session::{Amount, Common, Session, count_non_finite};
use crate::vectors::read_vector;

#[derive(clap::Args)]
pub struct Arguments {
    /// The sparse matrix: .mtx, .mtx.gz, a .npz from SciPy, or any dense format
    a: PathBuf,
    /// The vector, as a row or a column in any dense format
    x: PathBuf,
    /// A vector to add once, at the end
    #[arg(long, value_name = "Y")]
    add: Option<PathBuf>,
    /// Use the transpose of A
    #[arg(long)]
    transpose: bool,
    /// Multiply by A this many times
    #[arg(long, value_name = "N", default_value = "1")]
    iterations: u64,
    /// Where to write the result [default: standard output, as CSV]
    #[arg(short, long, value_name = "OUT")]
    output: Option<PathBuf>,
    #[command(flatten)]
    text: TextOptions,
    #[command(flatten)]
    pub common: Common,
}

impl Arguments {
    pub fn files(&self) -> Files {
        let inputs = [&self.a, &self.x].into_iter().chain(&self.add).cloned().collect();
        Files { inputs, outputs: self.output.clone().into_iter().collect(), in_place: true }
    }
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    let output = array_output(arguments.output.as_deref(), &[1])?;
    let a = arguments.text.reader().sparse(&arguments.a)?;
    let shape = format!("{} is {} x {}", arguments.a.display(), a.rows(), a.columns());
    if arguments.iterations != 1 && a.rows() != a.columns() {
        return Err(Failure::input(format!("{shape}, and --iterations needs a square matrix")));
    }
    let [rows, columns] = if arguments.transpose { [a.columns(), a.rows()] } else { [a.rows(), a.columns()] };
    let fitting = |path: &Path, needed: usize, turned: usize| {
        let vector = read_vector::<f32>(path, arguments.text.reader())?;
        if vector.len() == needed {
            return Ok(vector);
        }
        let toggle = if arguments.transpose { "leaving out --transpose" } else { "--transpose" };
        Err(Failure::input(format!(
            "{shape}, so {} needs {needed} values, but it has {}",
            path.display(),
            vector.len()
        ))
        .with_hint((vector.len() == turned).then(|| format!("{toggle} would make it fit"))))
    };
    let x = fitting(&arguments.x, columns, rows)?;
    let y = arguments.add.as_deref().map(|path| fitting(path, rows, columns)).transpose()?;
    let are_vectors_finite = x.iter().chain(y.iter().flatten()).all(|value| value.is_finite());

    let spmv = session.engine()?.spmv(&a, x).iterations(arguments.iterations);
    let spmv = if arguments.transpose { spmv.transpose() } else { spmv };
    let spmv = y.into_iter().fold(spmv, |spmv, y| spmv.beta(1.0).y(y));
    let spmv = session.checkpoint().into_iter().fold(spmv, Spmv::checkpoint);
    let amount = Amount(2.0 * a.entries() as f64 * arguments.iterations as f64, "FLOP");
    let (result, report) = session.watch(spmv.spawn()?, Some(amount), |_, _| ())?;
    match output {
        Some(output) => session.save(|| output.write_array(&[rows], &result))?,
        None => print(|out| write_csv(out, &[rows], &result))?,
    }
    let non_finite = count_non_finite(&result);
    if non_finite > 0 && are_vectors_finite && a.triplets().all(|(.., value)| value.is_finite()) {
        session.note_non_finite(non_finite);
    }
    session.summarise(&format!("{rows} x {columns} with {} entries", a.entries()), &report, amount);
    Ok(())
}
