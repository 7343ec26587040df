//! A multiply, checked, and turned the way that the kernels take it.

use super::Precision;
use super::kernels::Variant;
use crate::{Error, MatrixView, Result};

#[derive(Clone, Debug)]
pub(crate) struct Problem<'a> {
    /// A, and the transpose of B: each has a row for every line and a column for every k.
    pub operands: [MatrixView<'a>; 2],
    pub alpha: f32,
    pub beta: f32,
    /// C, unless beta is 0 or C is `out` itself.
    pub c: Option<MatrixView<'a>>,
    /// Where the result goes, if it stays on the device.
    pub out: Option<MatrixView<'a>>,
    /// Whether all of this describes the transpose of what the caller asked for.
    pub flipped: bool,
    pub precision: Precision,
    /// The kernel that a check is for.
    pub(super) forced: Option<Variant>,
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
            forced: None,
        })
    }

    /// M, N and K.
    pub fn shape(&self) -> [usize; 3] {
        let [a, b] = &self.operands;
        [a.rows(), b.rows(), a.columns()]
    }

    /// A pair for the kernels' rows and columns, in the order of the caller's.
    pub fn as_asked<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.flipped { [columns, rows] } else { [rows, columns] }
    }

    pub fn result_shape(&self) -> [usize; 2] {
        let [m, n, _] = self.shape();
        self.as_asked([m, n])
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
