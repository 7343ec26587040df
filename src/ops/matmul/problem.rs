//! A multiply, checked, and turned the way that the kernels take it.

use std::ops::Range;

use super::kernels::Variant;
use crate::checkpoint::Fingerprint;
use crate::engine::{RunsOn, Workload};
use crate::job::Description;
use crate::plan::Block;
use crate::util::hash;
use crate::{Error, MatrixView, Result};

/// The precision in which a multiply reads its operands. Sums and results are f32 either way. It parses from,
/// and displays as, its name in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Precision {
    /// Full precision. The relative error, as [`Matmul`](crate::Matmul) defines it, is at most 2e-5.
    F32,
    /// Operands may be rounded to f16, which is several times faster on cooperative matrices. The relative
    /// error is at most 1.2e-3, or 2e-4 if the operands were f16 already. An operand's value below 6.2e-5 may
    /// be off by 6e-8, and one above 65,504 may become infinite.
    F16,
}

crate::util::named!(Precision, "precisions": F32 "f32", F16 "f16");

/// Rows and columns of the result, as the kernels count them.
pub(super) type Rect = [Range<usize>; 2];

#[derive(Clone, Debug)]
pub(crate) struct Problem<'a> {
    /// A as M x K, and B transposed as N x K. A row of either is called a line.
    pub operands: [MatrixView<'a>; 2],
    pub alpha: f32,
    pub beta: f32,
    /// C, unless beta is 0 or C is `out` itself. For `run_into`, C can be the output, which the job's driver holds. The view here
    /// then has only its layout, and no values.
    pub c: Option<MatrixView<'a>>,
    /// Where the result goes, if it stays on the device.
    pub out: Option<MatrixView<'a>>,
    /// Whether all of this describes the transpose of what the caller asked for.
    pub flipped: bool,
    pub precision: Precision,
    /// Whether it only validates a kernel, which must then not fall back to plain arithmetic.
    pub(super) is_check: bool,
}

impl<'a> Problem<'a> {
    pub fn new(
        [a, b]: [MatrixView<'a>; 2],
        (alpha, beta): (f32, f32),
        c: Option<MatrixView<'a>>,
        out: Option<MatrixView<'a>>,
    ) -> Result<Self> {
        let (m, n) = (a.rows(), b.columns());
        if a.columns() != b.rows() {
            let (a, b) = (format!("{m} x {}", a.columns()), format!("{} x {n}", b.rows()));
            return Err(Error::input(format!("A is {a} and B is {b}: the inner sizes must be equal")));
        }
        for (name, view) in [("C", &c), ("the destination", &out)] {
            view.iter().try_for_each(|view| check_shape(name, [view.rows(), view.columns()], [m, n]))?;
        }
        if c.iter().chain(&out).any(|view| view.data.is_f16()) {
            return Err(Error::input("only A and B can be f16: C and the destination are f32"));
        }
        let precision = if a.data.is_f16() && b.data.is_f16() { Precision::F16 } else { Precision::F32 };
        let mut c = c.filter(|_| beta != 0.0);
        if let Some(out) = &out {
            let Some(target) = out.data.on_device() else {
                return Err(Error::input("the destination is not on the device")
                    .with_hint("`run_into` writes to the host"));
            };
            out.layout.check_distinct()?;
            let shares = |view: &MatrixView| view.data.on_device().is_some_and(|b| b.id == target.id);
            c = c.filter(|c| !shares(c) || c.layout != out.layout);
            if let Some((name, _)) =
                ["A", "B", "C"].iter().zip([&a, &b].into_iter().chain(&c)).find(|(_, v)| shares(v))
            {
                return Err(Error::input(format!("{name} is in the same buffer as the destination")));
            }
        }
        let flipped = n < m && n <= Variant::NARROW;
        let turn = |view: MatrixView<'a>| if flipped { view.transposed() } else { view };
        let operands = if flipped { [b.transposed(), a] } else { [a, b.transposed()] };
        Ok(Self {
            operands,
            alpha,
            beta,
            c: c.map(turn),
            out: out.map(turn),
            flipped,
            precision,
            is_check: false,
        })
    }

    /// M, N and K.
    pub fn shape(&self) -> [usize; 3] {
        let [a, b] = &self.operands;
        [a.rows(), b.rows(), a.columns()]
    }

    /// A pair for the kernels' rows and columns, in the order of the caller's.
    pub fn in_callers_order<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.flipped { [columns, rows] } else { [rows, columns] }
    }

    /// The block of the output that a rectangle is.
    pub(super) fn output_block(&self, rect: Rect) -> Block {
        Block::rectangle(self.in_callers_order(rect))
    }

    pub fn result_shape(&self) -> [usize; 2] {
        let [m, n, _] = self.shape();
        self.in_callers_order([m, n])
    }

    pub fn describe(&self) -> Description {
        let on_host = self.out.is_none().then(|| Block::rectangle(self.result_shape().map(|side| 0..side)));
        Description::new(self.name(), on_host, self.workload())
    }

    fn workload(&self) -> Workload {
        let Problem { operands, c, out, .. } = self;
        let [m, n, k] = self.shape().map(|side| side as f64);
        let views = || operands.iter().chain(c).chain(out);
        let sizes = views()
            .filter(|view| view.data.on_device().is_none())
            .map(|view| (view.rows() * view.columns()) as f64);
        let bytes = 4.0 * (sizes.sum::<f64>() + if out.is_some() { 0.0 } else { m * n });
        let runs_on = if views().any(|view| view.data.on_device().is_some()) {
            RunsOn::BufferDevice
        } else {
            RunsOn::AnyDevice
        };
        // Memory limits a narrow multiply, and not arithmetic.
        Workload {
            class: hash((
                "matmul",
                (m.min(n).min(k) as u64).clamp(1, 256).ilog2(),
                runs_on == RunsOn::BufferDevice,
            )),
            work: Some(2.0 * m * n * k),
            bytes,
            runs_on,
        }
    }

    pub fn fingerprint(&self) -> u128 {
        let mut print = Fingerprint::default();
        print.bytes(if self.precision == Precision::F16 { "matmul f16" } else { "matmul" });
        print.numbers([self.alpha.to_bits().into(), self.beta.to_bits().into()]);
        let [a, b] = &self.operands;
        for view in if self.flipped { [b, a] } else { [a, b] }.into_iter().chain(&self.c) {
            let layout = view.layout;
            print.numbers(
                [layout.rows, layout.columns, layout.row_stride, layout.column_stride]
                    .map(|size| size as u64),
            );
            print.bytes(view.data.bytes(layout.offset..layout.offset + layout.span()));
        }
        print.finish()
    }

    pub fn name(&self) -> String {
        let ([m, n], k) = (self.result_shape(), self.shape()[2]);
        format!("matmul of {m} x {k} by {k} x {n}")
    }
}

pub(super) fn check_shape(name: &str, [rows, columns]: [usize; 2], [m, n]: [usize; 2]) -> Result<()> {
    if [rows, columns] != [m, n] {
        return Err(Error::input(format!("{name} is {rows} x {columns}, but the product is {m} x {n}")));
    }
    Ok(())
}
