//! `gpuslice matmul`

use std::path::{Path, PathBuf};

use gpuslice::formats::{Output, map_matrix, write_csv};
use gpuslice::{Matmul, MatrixView, Precision};

use crate::failure::{Failure, Outcome, print};
use crate::session::{Amount, Common, Session};

#[derive(clap::Args)]
pub struct Arguments {
    /// The left matrix: .npy, .mtx, .mtx.gz, .csv, .tsv or .txt
    a: PathBuf,
    /// The right matrix
    b: PathBuf,
    /// Use the transpose of A
    #[arg(long)]
    transpose_a: bool,
    /// Use the transpose of B
    #[arg(long)]
    transpose_b: bool,
    /// With f16, operands may be rounded to it: faster on some GPUs, and right to 1.2e-3
    #[arg(long, value_name = "f32|f16", default_value = "f32")]
    precision: Precision,
    /// Where to write the product [default: standard output, as CSV]
    #[arg(short, long, value_name = "C")]
    output: Option<PathBuf>,
    #[command(flatten)]
    pub common: Common,
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    let output = arguments.output.as_ref().map(|path| Output::for_array(path, &[1, 1])).transpose()?;
    let a = read(&arguments.a)?;
    let b = if arguments.a == arguments.b { a.clone() } else { read(&arguments.b)? };
    let (a, b) = (view(a, arguments.transpose_a), view(b, arguments.transpose_b));
    check_fit(arguments, &a, &b)?;

    let (m, k, n) = (a.rows(), a.columns(), b.columns());
    let amount = Amount(2.0 * m as f64 * k as f64 * n as f64, "FLOP");
    let matmul = session.engine()?.matmul(a, b).precision(arguments.precision);
    let matmul = session.checkpoint().into_iter().fold(matmul, Matmul::checkpoint);
    let is_npy =
        |path: &&PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let report = if let Some(path) =
        arguments.output.as_ref().filter(is_npy).filter(|path| path.is_file() || !path.exists())
    {
        session.watch(matmul.spawn_to_file(path)?, Some(amount), |_, _| ())?.1
    } else {
        let (product, report) = session.watch(matmul.spawn()?, Some(amount), |_, _| ())?;
        match output {
            Some(output) => session.save(|| output.write_array(&[m, n], product.values()))?,
            None => print(|out| write_csv(out, &[m, n], product.values()))?,
        }
        report
    };
    session.summarise(&format!("{m} x {k} by {k} x {n}"), &report, amount);
    Ok(())
}

#[allow(unsafe_code)]
fn read(path: &Path) -> Outcome<MatrixView<'static>> {
    // SAFETY: the manual tells users not to change an input while the command runs.
    Ok(unsafe { map_matrix(path) }?)
}

fn view(view: MatrixView<'static>, transpose: bool) -> MatrixView<'static> {
    if transpose { view.transposed() } else { view }
}

/// Names the files, and the flags that would make them fit.
fn check_fit(arguments: &Arguments, a: &MatrixView, b: &MatrixView) -> Outcome {
    if a.columns() == b.rows() {
        return Ok(());
    }
    let describe = |path: &Path, transposed: bool, view: &MatrixView| {
        format!(
            "{}{} is {} x {}",
            path.display(),
            if transposed { " transposed" } else { "" },
            view.rows(),
            view.columns()
        )
    };
    let toggle = |flag: &str, given: bool| format!("{}{flag}", if given { "leaving out " } else { "" });
    let (turn_a, turn_b) =
        (toggle("--transpose-a", arguments.transpose_a), toggle("--transpose-b", arguments.transpose_b));
    let cures = [
        (a.columns() == b.columns(), turn_b.clone()),
        (a.rows() == b.rows(), turn_a.clone()),
        (
            a.rows() == b.columns() && a.rows() != b.rows() && a.columns() != b.columns(),
            format!("{turn_a} and {turn_b}"),
        ),
    ];
    let cures: Vec<_> = cures.into_iter().filter_map(|(fits, cure)| fits.then_some(cure)).collect();
    let (a, b) =
        (describe(&arguments.a, arguments.transpose_a, a), describe(&arguments.b, arguments.transpose_b, b));
    Err(Failure::input(format!("{a} and {b}: the inner sizes must be equal"))
        .with_hint((!cures.is_empty()).then(|| format!("{} would make them fit", cures.join(" or ")))))
}
