//! `gpuslice matmul`

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use gpuslice::formats::{Watched, write_csv};
use gpuslice::{Checkpoint, Matmul, MatrixView, Precision};

use crate::failure::{Failure, Outcome, print};
use crate::files::{Files, TextOptions, array_output};
use crate::session::{Amount, Common, Session, count_non_finite};

/// No bytes of the files account for the size of such a product.
const MAX_EMPTY_PRODUCT: usize = 1 << 24;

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
    text: TextOptions,
    #[command(flatten)]
    pub common: Common,
}

impl Arguments {
    pub fn files(&self) -> Files {
        Files {
            inputs: vec![self.a.clone(), self.b.clone()],
            outputs: self.output.clone().into_iter().collect(),
            in_place: true,
        }
    }
}

pub fn run(arguments: &Arguments, session: &Session) -> Outcome {
    let output = array_output(arguments.output.as_deref(), &[1, 1])?;
    let a = Watched::open(&arguments.a, arguments.text.reader())?;
    let b = if arguments.a == arguments.b {
        a.clone()
    } else {
        Watched::open(&arguments.b, arguments.text.reader())?
    };
    let (inputs, a, b) = ([a.1, b.1], view(a.0, arguments.transpose_a), view(b.0, arguments.transpose_b));
    check_fit(arguments, &a, &b)?;

    let (m, k, n) = (a.rows(), a.columns(), b.columns());
    if k == 0 && m.saturating_mul(n) > MAX_EMPTY_PRODUCT {
        return Err(Failure::input(format!(
            "the matrices have no values, so their product of {m} x {n} may have at most {MAX_EMPTY_PRODUCT} zeros"
        )));
    }
    let amount = Amount(2.0 * m as f64 * k as f64 * n as f64, "FLOP");
    let matmul = session.engine()?.matmul(a, b).precision(arguments.precision);
    let matmul = session.checkpoint().into_iter().fold(matmul, Matmul::checkpoint);
    let non_finite = Arc::new(AtomicUsize::new(0));
    let (watched, counter) = (inputs.clone(), Arc::clone(&non_finite));
    let check = move |values: &[f32]| {
        counter.fetch_add(count_non_finite(values), Relaxed);
        watched.iter().try_for_each(Watched::check)
    };
    let is_npy =
        |path: &&PathBuf| path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("npy"));
    let multiply =
        || match arguments.output.as_ref().filter(is_npy).filter(|path| path.is_file() || !path.exists()) {
            Some(path) => {
                Ok(session.watch(matmul.spawn_to_checked_file(path, check)?, Some(amount), |_, _| ())?.1)
            }
            None => {
                let (product, report) = session.watch(matmul.spawn()?, Some(amount), |_, _| ())?;
                check(product.values())?;
                match output {
                    Some(output) => session.save(|| output.write_array(&[m, n], product.values()))?,
                    None => print(|out| write_csv(out, &[m, n], product.values()))?,
                }
                Ok(report)
            }
        };
    let report = multiply().inspect_err(|_: &Failure| {
        // The saved parts may come from either version of the file.
        if inputs.iter().any(|input| input.check().is_err()) {
            let _ = session.checkpoint().iter().try_for_each(Checkpoint::remove);
        }
    })?;
    if non_finite.load(Relaxed) > 0 && inputs.iter().all(Watched::is_finite) {
        session.note_non_finite(non_finite.load(Relaxed));
    }
    session.summarise(&format!("{m} x {k} by {k} x {n}"), &report, amount);
    Ok(())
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
