//! A built-in operation as a stage of a chain.

use std::sync::Arc;

use crate::checkpoint::Fingerprint;
use crate::ops::{matching, matmul, primitives, spmv};
use crate::plan::Resident;

#[derive(Clone, Debug)]
#[expect(clippy::large_enum_variant, reason = "it is only ever boxed")]
pub(super) enum BuiltIn {
    Matmul(matmul::Problem<'static>),
    Spmv(spmv::Problem<'static>),
    Nearest(Arc<matching::Problem<'static>>),
    Primitive(primitives::Problem<'static>),
}

impl BuiltIn {
    /// The buffers whose old contents it reads, and those that it writes.
    pub fn buffers(&self) -> [Vec<&Arc<Resident>>; 2] {
        match self {
            Self::Matmul(matmul::Problem { operands, c, out, beta, .. }) => {
                let added = c.as_ref().or(out.as_ref().filter(|_| *beta != 0.0));
                let read = operands.iter().chain(added).filter_map(|view| view.data.on_device());
                [read.collect(), out.iter().filter_map(|view| view.data.on_device()).collect()]
            }
            Self::Spmv(spmv::Problem { x, y, out, beta, .. }) => {
                let added = y.as_ref().map_or(out.as_ref().filter(|_| *beta != 0.0), |y| y.on_device());
                let read = x.on_device().into_iter().chain(added).map(|buffer| &buffer.resident);
                [read.collect(), out.iter().map(|buffer| &buffer.resident).collect()]
            }
            Self::Nearest(problem) => [
                problem.device_inputs().collect(),
                problem.out.iter().flatten().map(|buffer| &buffer.resident).collect(),
            ],
            Self::Primitive(problem) => [
                problem.device_inputs().collect(),
                problem.out.iter().map(|buffer| &buffer.resident).collect(),
            ],
        }
    }

    /// Adds all that decides its result, except for which buffers it uses and what they hold.
    pub fn identify(&self, print: &mut Fingerprint) {
        let own = match self {
            Self::Matmul(problem) => {
                for layout in
                    problem.operands.iter().chain(&problem.c).chain(&problem.out).map(|view| view.layout)
                {
                    print.numbers(
                        [layout.offset, layout.row_stride, layout.column_stride].map(|size| size as u64),
                    );
                }
                problem.fingerprint()
            }
            Self::Spmv(problem) => problem.fingerprint(),
            Self::Nearest(problem) => {
                print.numbers(problem.pairs.iter().flatten().map(|set| set.buffer().is_some().into()));
                problem.fingerprint()
            }
            Self::Primitive(problem) => problem.fingerprint(),
        };
        print.bytes(own.to_le_bytes());
    }
}
