//! A sparse product, checked.

use std::ops::Range;

use super::{SparseMatrix, SpmvKernel};
use crate::checkpoint::Fingerprint;
use crate::engine::{RunsOn, Workload};
use crate::plan::Block;
use crate::{Buffer, Data, Error, Result};

#[derive(Clone, Debug)]
pub(crate) struct Problem<'a> {
    pub matrix: SparseMatrix,
    pub x: Data<'a, f32>,
    /// Once checked: y, unless beta is 0 or y is the destination itself.
    pub y: Option<Data<'a, f32>>,
    /// Where the result goes, if it stays on the device.
    pub out: Option<Buffer<f32>>,
    pub alpha: f32,
    pub beta: f32,
    pub iterations: u64,
    pub kernel: Option<SpmvKernel>,
}

impl Problem<'_> {
    /// `destination` is the length of the vector that the result is written over, if there is one.
    pub fn checked(mut self, transpose: bool, destination: Option<usize>) -> Result<Self> {
        let (mut rows, mut columns) = (self.matrix.rows(), self.matrix.columns());
        let shape = format!("{rows} x {columns} matrix");
        if transpose {
            (rows, columns) = (columns, rows);
        }
        let lengths = [
            ("x", Some(self.x.len()), columns),
            ("y", self.y.as_ref().map(Data::len), rows),
            ("the destination", destination, rows),
        ];
        for (name, len, needed) in lengths {
            if let Some(len) = len.filter(|&len| len != needed) {
                let turned = if transpose { "the transpose of " } else { "" };
                return Err(Error::input(format!(
                    "{name} has {len} values, but {turned}a {shape} needs {needed}"
                )));
            }
        }
        if self.iterations != 1 && rows != columns {
            return Err(Error::input(format!("`iterations` needs a square matrix, and this is a {shape}")));
        }
        if self.iterations != 1 && self.has_device_vector() {
            return Err(Error::input("iterations need their vectors on the host")
                .with_hint("on the device, repeat the product in a chain"));
        }
        if self.beta != 0.0 && self.y.is_none() && destination.is_none() {
            return Err(Error::input(format!("beta is {}, but there is no y", self.beta))
                .with_hint("give one with `y`, or update a vector with `run_into`"));
        }
        let is_out = |data: &Data<f32>| {
            data.on_device()
                .zip(self.out.as_ref())
                .is_some_and(|(own, out)| own.resident.id == out.resident.id)
        };
        if is_out(&self.x) {
            return Err(Error::input("x is the same buffer as the destination"));
        }
        self.y = self.y.take().filter(|y| self.beta != 0.0 && !is_out(y));
        if transpose {
            self.matrix = self.matrix.transposed()?;
        }
        Ok(self)
    }

    pub fn has_device_vector(&self) -> bool {
        self.out.is_some() || self.y.iter().chain([&self.x]).any(|vector| vector.on_device().is_some())
    }

    /// Some rows of the result. A checkpoint tells them from a lower power by the number of their output.
    pub fn block(&self, rows: Range<usize>) -> Block {
        Block::rows(self.iterations as usize, rows)
    }

    pub fn workload(&self) -> Workload {
        // An entry takes as long as this many operations of a multiply, as it must come from memory.
        const OPERATIONS: f64 = 60.0;
        let (entries, vectors) =
            (self.matrix.entries() as f64, (self.matrix.rows() + self.matrix.columns()) as f64);
        let runs_on = if self.has_device_vector() { RunsOn::BufferDevice } else { RunsOn::AnyDevice };
        let bytes = 4.0 * vectors + if self.matrix.is_on_a_device() { 0.0 } else { 8.0 * entries };
        let work = Some(OPERATIONS * (entries + vectors) * self.iterations as f64);
        Workload { class: crate::util::hash(("spmv", runs_on == RunsOn::BufferDevice)), work, bytes, runs_on }
    }

    pub fn name(&self) -> String {
        format!("sparse product of {} x {}", self.matrix.rows(), self.matrix.columns())
    }

    pub fn fingerprint(&self) -> u128 {
        let (mut print, csr) = (Fingerprint::default(), self.matrix.csr());
        print.bytes("spmv");
        print.numbers([self.alpha.to_bits().into(), self.beta.to_bits().into(), self.iterations]);
        print.numbers(self.kernel.map(|kernel| kernel as u64));
        [&csr.pointers, &csr.columns]
            .into_iter()
            .for_each(|indices| print.bytes(bytemuck::cast_slice(indices)));
        let vectors = [&csr.values[..], self.x.on_host(), self.y.as_ref().map_or(&[][..], Data::on_host)];
        vectors.into_iter().for_each(|values| print.bytes(bytemuck::cast_slice(values)));
        print.finish()
    }
}
