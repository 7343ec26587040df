//! The demo's multiply: every window of one signal against every window of another.
//!
//! Each row of an operand is its signal from a little further on, so the inner size can grow to keep any
//! device busy without filling its memory. The signals repeat, which gives a cheap exact answer for every
//! element.

use std::f64::consts::TAU;
use std::time::{Duration, Instant};

use gpuslice::{Data, DeviceKind, Fault, Job, Matmul, Matrix, MatrixPart, MatrixView, Report};
use indicatif::ProgressBar;

use super::Demo;
use crate::failure::{Failure, Outcome};
use crate::session::Amount;
use crate::units::{scaled, time};

/// The samples from one window to the next.
const HOP: usize = 4;
const ERROR_BOUND: f64 = 2e-5;
/// The most samples in a window: a signal then fits the smallest binding.
const LONGEST: usize = 30 << 20;
/// The share of the time that goes to the job itself, and not to checking it or recovering.
const JOB_SHARE: f64 = 0.88;
const LOSS_AT_LINE: usize = 5;
const PICTURE: [usize; 2] = [12, 64];

struct Signals {
    /// One period of each. The result has as many columns.
    periods: [Vec<f32>; 2],
}

impl Signals {
    /// Two tones that both have, and a ripple that differs.
    fn new(period: usize) -> Self {
        let signal = |ripple: f64| {
            let tone = |at: usize, cycles: f64| (TAU * cycles * at as f64 / period as f64).cos();
            (0..period)
                .map(|at| (tone(at, 1.0) + 0.6 * tone(at, 2.0) + 0.5 * tone(at, ripple)) as f32)
                .collect()
        };
        Self { periods: [signal(211.0), signal(337.0)] }
    }

    fn period(&self) -> usize {
        self.periods[0].len()
    }

    fn product(&self, demo: &Demo, rows: usize, repeats: usize) -> Outcome<Matmul<'static>> {
        let (columns, length) = (self.period(), repeats * self.period());
        let windows = |side: usize, count: usize| {
            let samples: Vec<f32> =
                self.periods[side].iter().cycle().take(length + HOP * count).copied().collect();
            let samples: Data<_> =
                if is_cpu(demo) { samples.into() } else { demo.engine.upload(samples)?.into() };
            MatrixView::strided(samples, count, length, [HOP, 1])
        };
        Ok(demo.engine.matmul(windows(0, rows)?, windows(1, columns)?).transpose_b())
    }

    fn flop(&self, rows: usize, repeats: usize) -> f64 {
        2.0 * rows as f64 * repeats as f64 * (self.period() as f64).powi(2)
    }

    /// Over one period, for each shift between two windows: the sum of the products, and of their sizes.
    fn correlations(&self) -> Vec<[f64; 2]> {
        let [first, second] = &self.periods;
        let at_shift = |shift| {
            let products =
                first.iter().cycle().skip(shift).zip(second).map(|(&x, &y)| f64::from(x) * f64::from(y));
            products.fold([0.0; 2], |[sum, size], product| [sum + product, size + product.abs()])
        };
        (0..self.period()).step_by(HOP).map(at_shift).collect()
    }

    /// The largest error of any element, relative to its sum of sizes.
    fn worst_error(&self, result: &Matrix, repeats: usize) -> f64 {
        let exact = self.correlations();
        let row_errors = result.values().chunks(result.columns()).enumerate().map(|(row, values)| {
            let shifts = exact.iter().rev().cycle().skip(exact.len() - 1 - row % exact.len());
            let errors = values
                .iter()
                .zip(shifts)
                .map(|(&got, [sum, size])| (f64::from(got) / repeats as f64 - sum).abs() / size);
            errors.fold(0.0, worse)
        });
        row_errors.fold(0.0, worse)
    }
}

fn is_cpu(demo: &Demo) -> bool {
    demo.engine.device().kind == DeviceKind::Cpu
}

fn worse(worst: f64, error: f64) -> f64 {
    if error > worst || error.is_nan() { error } else { worst }
}

/// Prints each line of a small picture of the result once its row is final.
struct Picture {
    rows: usize,
    /// The value that gets the darkest shade.
    peak: f32,
    lines: Vec<String>,
    shown: usize,
}

impl Picture {
    fn add(&mut self, part: &MatrixPart, columns: usize) {
        for (line, text) in self.lines.iter_mut().enumerate() {
            let row = (2 * line + 1) * self.rows / (2 * PICTURE[0]);
            let sampled = (0..PICTURE[1]).map(|at| at * columns / PICTURE[1]);
            for column in sampled.filter(|column| part.rows.contains(&row) && part.columns.contains(column)) {
                let value = part.values[(row - part.rows.start, column - part.columns.start)];
                text.push([' ', '░', '▒', '▓', '█'][(((value / self.peak + 0.6) * 3.0) as usize).min(4)]);
            }
        }
    }

    fn show(&mut self, demo: &Demo, job: &Job<Matrix, MatrixPart>, bar: &ProgressBar, columns: usize) {
        std::iter::from_fn(|| job.try_partial()).for_each(|part| self.add(&part, columns));
        while let Some(line) = self.lines.get(self.shown).filter(|line| line.chars().count() == PICTURE[1]) {
            // The lines after the picture report a failure to write.
            let _ = bar.suspend(|| {
                demo.say(format_args!("  {line}  {:4.1} s", job.progress().elapsed.as_secs_f64()))
            });
            self.shown += 1;
            if self.shown == LOSS_AT_LINE && demo.recovers && !job.progress().ended {
                let _ = bar.suspend(|| {
                    demo.say("  -- simulated device loss: everything on the GPU is thrown away --")
                });
                demo.engine.inject(Fault::DeviceLoss, 0);
            }
        }
    }
}

/// The device's speed in FLOP/s, from a multiply that grows until it takes `enough`.
fn measure(demo: &Demo, signals: &Signals, rows: usize, enough: Duration) -> Outcome<f64> {
    let columns = signals.period();
    let out = (!is_cpu(demo))
        .then(|| MatrixView::new(demo.engine.zeros::<f32>(rows * columns)?, rows, columns))
        .transpose()?;
    let run = |repeats| {
        let product = signals.product(demo, rows, repeats)?;
        Outcome::Ok(match &out {
            Some(out) => demo.session.watch(product.spawn_on_device(out)?, None, |_, _| ())?.1,
            None => demo.session.watch(product.spawn()?, None, |_, _| ())?.1,
        })
    };
    // The first run compiles the kernel.
    run(1)?;
    let mut repeats = 1;
    loop {
        let report = run(repeats)?;
        if report.compute >= enough || 3 * repeats * columns > LONGEST {
            return Ok(signals.flop(rows, repeats) / report.compute.as_secs_f64());
        }
        repeats *= 3;
    }
}

pub fn run(demo: &Demo, allowed: Duration) -> Outcome<(Report, String)> {
    let started = Instant::now();
    // Large enough for the result to come in several blocks.
    let [most_rows, columns] = match demo.engine.device().kind {
        DeviceKind::Discrete => [16384, 8192],
        DeviceKind::Software | DeviceKind::Cpu => [2048, 2048],
        _ => [8192, 4096],
    };
    let signals = Signals::new(columns);
    let speed = measure(demo, &signals, most_rows / 8, (allowed / 50).min(Duration::from_secs(1)))?;
    let flop = speed * allowed.saturating_sub(started.elapsed()).as_secs_f64() * JOB_SHARE;
    let repeats = ((flop / signals.flop(most_rows, 1)).ceil() as usize).clamp(1, LONGEST / columns);
    let rows = ((flop / signals.flop(1, repeats)) as usize).clamp(128, most_rows) / 128 * 128;

    let (length, amount) = (repeats * columns, Amount(signals.flop(rows, repeats), "FLOP"));
    demo.say(format_args!(
        "Multiplying {rows} x {length} by {length} x {columns}. Rows appear as they become final:"
    ))?;
    let peak = (signals.correlations()[0][0] * repeats as f64) as f32;
    let mut picture = Picture { rows, peak, lines: vec![String::new(); PICTURE[0]], shown: 0 };
    let job = signals.product(demo, rows, repeats)?.spawn()?;
    let (result, report) =
        demo.session.watch(job, Some(amount), |job, bar| picture.show(demo, job, bar, columns))?;

    if report.recoveries > 0 {
        demo.say("Recovered from the simulated loss, and kept every finished row.")?;
    } else if demo.recovers {
        demo.say("It ended too soon for a simulated loss; a longer --seconds shows one.")?;
    }
    let error = signals.worst_error(&result, repeats);
    let verdict = format!("the worst error is {error:.1e}, and the bound is {ERROR_BOUND:e}");
    if error > ERROR_BOUND || error.is_nan() {
        return Err(Failure::wrong_result(format!("the demo's product is wrong: {verdict}")));
    }
    demo.say(format_args!("Checked all {} elements against float64: {verdict}.\n", rows * columns))?;
    let speed = format!(
        "matmul {}/s in f32, over {}",
        scaled(amount.0 / report.wall.as_secs_f64(), "FLOP"),
        time(report.wall)
    );
    Ok((report, speed))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_check_accepts_the_product_and_catches_one_wrong_element() {
        let (signals, repeats) = (Signals::new(32), 3);
        let sample = |side: usize, at: usize| signals.periods[side][at % 32];
        let element = |row, column| {
            (0..32 * repeats).map(|k| sample(0, HOP * row + k) * sample(1, HOP * column + k)).sum()
        };
        let mut product = Matrix::from_fn(20, 32, element);
        assert!(signals.worst_error(&product, repeats) < 1e-6);
        product.values_mut()[77] += 0.01;
        assert!(signals.worst_error(&product, repeats) > ERROR_BOUND);
        product.values_mut()[3] = f32::NAN;
        assert!(signals.worst_error(&product, repeats).is_nan());
    }
}
