//! The request for a reduction, a scan, a compaction or a sort.

use std::ops::Range;

use super::operands::Operands;
use super::pending_job::PendingJob;
use super::quota::product;
use crate::ops::primitives::{Each, Function, Problem, Spec, Unstarted};
use crate::protocol::{self, Element, Part, Payload, Source};
use crate::{Data, Engine, Error, Result};

/// A sort on the host may hold its keys and values twice more, while it divides them.
const SORT_COPIES: usize = 2;

impl Operands {
    /// The words of an array of any type with four bytes, or of a buffer. Also returns an array's type.
    fn words(&mut self, source: Source) -> Result<(Data<'static, u32>, Option<Element>)> {
        let Source::Array(number) = source else { return Ok((self.data(source)?, None)) };
        match self.array(number)? {
            array if array.label.element.bytes() == 4 => {
                Ok((array.reinterpreted(), Some(array.label.element)))
            }
            array => Err(Error::input(format!(
                "array {number} holds {}, and not f32, i32 or u32",
                array.label.element.name()
            ))),
        }
    }

    /// Also returns the types of `x` and of `y`.
    pub fn primitive(&mut self, request: &protocol::Primitive) -> Result<(Problem<'static>, [Element; 2])> {
        let (function, (x, own_type)) = (request.function.parse::<Function>()?, self.words(request.x)?);
        let (y, y_type) = request.y.map(|y| self.words(y)).transpose()?.unzip();
        let name = request.element.clone().unwrap_or_else(|| own_type.unwrap_or(Element::F32).name());
        let each = request.each_row.map(Each::Row).or(request.each_column.map(Each::Column));
        let misplaced = [
            (
                request.each_row.and(request.each_column).is_some()
                    || each.is_some() && !function.is_reduction(),
                "each_row` or `each_column",
            ),
            (request.exclusive && function != Function::Scan, "exclusive"),
            (request.descending && !function.is_sort(), "descending"),
            (request.k.is_some() && function != Function::TopK, "k"),
        ];
        if let Some((_, field)) = misplaced.into_iter().find(|(is_misplaced, _)| *is_misplaced) {
            return Err(Error::input(format!("`{function}` cannot have this `{field}`")));
        }
        let spec = Spec {
            each,
            is_exclusive: request.exclusive,
            is_descending: request.descending,
            kept: request.k.unwrap_or(x.len()),
            ..Spec::new(function, name.parse()?, x.len())
        };
        let out = request.to.iter().map(|&handle| self.buffer(handle)).collect::<Result<_>>()?;
        Ok((
            Problem { spec, x, y, out },
            [Element::named(&spec.kind.to_string()), y_type.flatten().unwrap_or(Element::U32)],
        ))
    }
}

pub(super) fn start(
    request: &protocol::Primitive,
    engine: &Engine,
    mut from: Operands,
    pending: PendingJob,
) -> Result<()> {
    let (problem, [x, y]) = from.primitive(request)?;
    let (spec, indices) = (problem.spec, ("indices", Element::U32));
    problem.check()?;
    if problem.out.is_empty() {
        let copies = if spec.function.is_sort() { SORT_COPIES * 2 } else { 0 };
        from.reserve(
            "the result",
            product([spec.result_len(), problem.results(), 4]).saturating_add(product([spec.len, copies, 4])),
        )?;
    }
    let labels = match spec.function {
        Function::TopK => [("values", x), indices],
        Function::Sort if problem.y.is_some() => [("keys", x), ("values", y)],
        function => [if function.gives_indices() { indices } else { ("values", x) }; 2],
    };
    let pack = move |arrays: Vec<Vec<u32>>| {
        let mut payload = Payload::default();
        arrays
            .into_iter()
            .zip(labels)
            .for_each(|(words, (name, element))| _ = payload.add_as(name, element, words));
        payload
    };
    let part = move |(rows, arrays): (Range<usize>, _)| (Part::of(&rows), pack(arrays));
    let has_parts = pending.partials;
    let whole = move |arrays: Vec<Vec<u32>>| match arrays.first() {
        Some(first) if has_parts => Payload::of("length", [first.len() as u64]),
        _ => pack(arrays),
    };
    pending.holding(from).track(Unstarted::untyped(engine, problem).spawn()?, part, whole)
}
