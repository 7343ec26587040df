//! What a caller has asked for, and the checks of it.

use std::sync::Arc;

use super::scalar::{Kind, Order};
use crate::checkpoint::Fingerprint;
use crate::plan::Resident;
use crate::{Buffer, Data, Error, Result};

/// Indices and counts are `u32`s, and the last one means none.
const MAX_INDEXED: usize = u32::MAX as usize - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Function {
    Sum,
    Dot,
    Min,
    Max,
    ArgMin,
    ArgMax,
    Scan,
    Compact,
    Sort,
    ArgSort,
    TopK,
}

crate::util::named!(Function, "functions": Sum "sum", Dot "dot", Min "min", Max "max", ArgMin "argmin", ArgMax "argmax",
    Scan "scan", Compact "compact", Sort "sort", ArgSort "argsort", TopK "top_k");

impl Function {
    pub fn is_sort(self) -> bool {
        matches!(self, Self::Sort | Self::ArgSort | Self::TopK)
    }

    pub fn is_reduction(self) -> bool {
        matches!(self, Self::Sum | Self::Dot) || self.is_extreme()
    }

    pub(super) fn is_extreme(self) -> bool {
        matches!(self, Self::Min | Self::Max | Self::ArgMin | Self::ArgMax)
    }

    pub fn gives_indices(self) -> bool {
        matches!(self, Self::ArgMin | Self::ArgMax | Self::ArgSort | Self::TopK)
    }
}

/// The lines of a matrix that are reduced, with its rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Each {
    Row([usize; 2]),
    Column([usize; 2]),
}

/// All that decides a result, besides the values.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Spec {
    pub function: Function,
    pub kind: Kind,
    pub len: usize,
    pub each: Option<Each>,
    pub is_exclusive: bool,
    pub is_descending: bool,
    /// How many of the first results a sort keeps.
    pub kept: usize,
}

impl Spec {
    pub fn new(function: Function, kind: Kind, len: usize) -> Self {
        Self { function, kind, len, each: None, is_exclusive: false, is_descending: false, kept: len }
    }

    /// A reduction's lines, and the elements in each.
    pub(super) fn lines(self) -> [usize; 2] {
        match self.each {
            None => [1, self.len],
            Some(Each::Row(shape)) => shape,
            Some(Each::Column([rows, columns])) => [columns, rows],
        }
    }

    pub(super) fn order(self) -> Order {
        let is_descending = self.is_descending || matches!(self.function, Function::Max | Function::ArgMax);
        Order::new(self.kind, is_descending, self.function.is_extreme())
    }

    /// With the type of the values that it adds up, which for a compaction are its flags.
    pub(super) fn summed(self) -> Self {
        Self { kind: if self.function == Function::Compact { Kind::U32 } else { self.kind }, ..self }
    }

    /// The most elements in a result.
    pub fn result_len(self) -> usize {
        if self.function.is_reduction() { self.lines()[0] } else { self.kept }
    }
}

#[derive(Clone, Debug)]
pub(crate) struct Problem<'a> {
    pub spec: Spec,
    pub x: Data<'a, u32>,
    /// The other vector of a dot product, the flags of a compaction, or the values of a sort.
    pub y: Option<Data<'a, u32>>,
    /// Where the results go, if they stay on the device. A compaction's second is its count.
    pub out: Vec<Buffer<u32>>,
}

impl Problem<'_> {
    pub fn check(&self) -> Result<()> {
        let Spec { function, len, each, kept, .. } = self.spec;
        let [first, second] = match function {
            Function::Compact => ["values", "flags"],
            Function::Sort => ["keys", "values"],
            _ => ["values in x", "in y"],
        };
        let needs_y = matches!(function, Function::Dot | Function::Compact);
        let indexed = if function.is_reduction() { self.spec.lines()[1] } else { len };
        let cause = match (self.y.as_ref().map(Data::len), each) {
            (None, _) if needs_y => format!("`{function}` needs a second array"),
            (Some(_), _) if !needs_y && function != Function::Sort => format!("`{function}` takes one array"),
            (Some(other), _) if other != len => {
                format!("there are {len} {first} and {other} {second}: the lengths must be equal")
            }
            (_, Some(Each::Row([rows, columns]) | Each::Column([rows, columns])))
                if rows.checked_mul(columns) != Some(len) =>
            {
                format!("{len} values are not a {rows} x {columns} matrix")
            }
            _ if function.is_extreme() && indexed == 0 && self.spec.result_len() > 0 => {
                format!("`{function}` of no values has no result")
            }
            _ if kept > len => format!("k is {kept}, but there are only {len} values"),
            _ if (function.gives_indices() || function == Function::Compact) && indexed > MAX_INDEXED => {
                format!(
                    "`{function}` counts in u32, so it takes up to {MAX_INDEXED} values, and not {indexed}"
                )
            }
            _ => return self.check_destinations(),
        };
        Err(Error::input(cause))
    }

    pub(in crate::ops) fn for_a_chain(self) -> Result<Self> {
        if self.inputs().any(|input| input.on_device().is_none()) {
            let message = format!("`{}` in a chain needs its values on the device", self.spec.function);
            return Err(Error::input(message).with_hint("`upload` them"));
        }
        self.check().map(|()| self)
    }

    fn check_destinations(&self) -> Result<()> {
        let mut lens = vec![self.spec.result_len(); self.results()];
        lens.extend((self.spec.function == Function::Compact).then_some(1));
        if !self.out.is_empty() && self.out.len() != lens.len() {
            return Err(Error::input(format!("`{}` needs {} destinations", self.spec.function, lens.len())));
        }
        for ((out, needed), place) in
            self.out.iter().zip(lens).zip(["the destination", "the second destination"])
        {
            if out.len() != needed {
                return Err(Error::input(format!(
                    "{place} has {} elements, but {} needs {needed}",
                    out.len(),
                    self.name()
                )));
            }
        }
        match &self.out[..] {
            [first, second] if first.resident == second.resident => {
                Err(Error::input("the two destinations are the same buffer"))
            }
            _ => Ok(()),
        }
    }

    /// The arrays in a result on the host.
    pub fn results(&self) -> usize {
        let function = self.spec.function;
        1 + usize::from(function == Function::TopK || function == Function::Sort && self.y.is_some())
    }

    /// Whether a sort moves values, or indices, with its keys.
    pub(super) fn has_values(&self) -> bool {
        self.y.is_some() || self.spec.function.gives_indices()
    }

    pub(super) fn inputs(&self) -> impl Iterator<Item = &Data<'_, u32>> {
        [&self.x].into_iter().chain(&self.y)
    }

    pub(in crate::ops) fn device_inputs(&self) -> impl Iterator<Item = &Arc<Resident>> {
        self.inputs().filter_map(|input| Some(&input.on_device()?.resident))
    }

    /// Whether its inputs and its results are all on the host.
    pub(super) fn is_on_host(&self) -> bool {
        self.out.is_empty() && self.device_inputs().next().is_none()
    }

    pub(super) fn name(&self) -> String {
        format!("{} of {} values", self.spec.function, self.spec.len)
    }

    pub(in crate::ops) fn fingerprint(&self) -> u128 {
        let (mut print, spec) = (Fingerprint::default(), self.spec);
        print.bytes(format!("{} {}", spec.function, spec.kind));
        let is_across = matches!(spec.each, Some(Each::Column(_)));
        let flags = [is_across, spec.is_exclusive, spec.is_descending].map(usize::from);
        print.numbers(spec.lines().into_iter().chain(flags).chain([spec.kept]).map(|number| number as u64));
        self.inputs().for_each(|input| print.bytes(bytemuck::cast_slice(input.on_host())));
        print.finish()
    }
}
