//! Works out what each value of a kernel depends on, as a few labels, to find mistakes that no run would show.
//!
//! It follows every call anew, and goes over the kernel until no variable gains a label. `strides.rs` and `steps.rs`
//! each have the labels and the rules for one mistake.

mod facts;
mod step_state;
mod steps;
mod strides;

use std::collections::HashMap;

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{
    AddressSpace, Block, Expression, Function, GlobalVariable, Handle, Module, Span, Statement, TypeInner,
};

use super::operands;
use super::text::Text;
use facts::{Fact, Labels, Part, Slot};
use step_state::{CONTROLLING, Steps, VARIABLES};

type Value = Handle<Expression>;

/// Each pass carries labels once around every loop. A kernel that needs more is taken to have no mistake.
const MAX_PASSES: usize = 24;

#[derive(Clone, Copy, Default)]
pub(super) struct Findings {
    /// For each axis, a place where the kernel divides its data by the size of the grid along it.
    pub grid_strides: [Option<Span>; 3],
    /// A store that discards what the earlier ranges of steps have computed.
    pub overwrites: Option<(Handle<GlobalVariable>, Span)>,
}

struct Flow<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    text: &'a Text,
    steps: Steps<'a>,
    slots: HashMap<Slot, Labels>,
    has_changed: bool,
    numbered: usize,
    findings: Findings,
}

/// One call of a function.
struct Frame<'a> {
    function: &'a Function,
    info: &'a FunctionInfo,
    number: usize,
    arguments: Vec<Fact>,
    facts: HashMap<Value, Fact>,
    result: Labels,
    /// What decides whether the function has returned by now.
    returned: Labels,
}

fn start_of(span: Span) -> usize {
    span.to_range().map_or(0, |range| range.start)
}

/// `module` has one entry point, and is small enough to be inlined. `steps` is the variable of that name.
pub(super) fn examine(
    module: &Module,
    info: &ModuleInfo,
    text: &Text,
    steps: Option<Handle<GlobalVariable>>,
) -> Findings {
    let (entry, steps) = (&module.entry_points[0].function, Steps::new(steps));
    let (slots, has_changed, numbered, findings) = Default::default();
    let mut flow = Flow { module, info, text, steps, slots, has_changed, numbered, findings };
    for _ in 0..MAX_PASSES {
        (flow.has_changed, flow.numbered, flow.findings) = Default::default();
        let arguments =
            entry.arguments.iter().map(|own| Fact(facts::of_built_in(&own.binding), None)).collect();
        flow.call(entry, info.get_entry_point(0), arguments, 0);
        let overwrites = flow.steps.end_pass();
        if !flow.has_changed {
            return Findings { overwrites, ..flow.findings };
        }
    }
    Findings::default()
}

impl<'a> Flow<'a> {
    fn add(&mut self, slot: Slot, labels: Labels) {
        let (held, labels) = (self.slots.entry(slot).or_default(), labels & !VARIABLES);
        self.has_changed |= *held | labels != *held;
        *held |= labels;
    }

    fn held(&self, slot: Slot) -> Labels {
        self.slots.get(&slot).copied().unwrap_or_default()
    }

    /// `control` is what decides whether the call happens. Returns the labels of the result.
    fn call(
        &mut self,
        function: &'a Function,
        info: &'a FunctionInfo,
        arguments: Vec<Fact>,
        control: Labels,
    ) -> Labels {
        self.numbered += 1;
        let (number, facts) = (self.numbered, HashMap::new());
        let mut frame = Frame { function, info, number, arguments, facts, result: 0, returned: 0 };
        self.block(&mut frame, &function.body, control, None);
        frame.result
    }

    fn fact(&self, frame: &Frame, value: Value) -> Fact {
        let slot = match frame.function.expressions[value] {
            Expression::FunctionArgument(at) => return frame.arguments[at as usize],
            Expression::GlobalVariable(global) => match self.module.global_variables[global].space {
                AddressSpace::Storage { .. } | AddressSpace::Handle => Slot::Storage(Part::whole(global)),
                _ => Slot::Global(global),
            },
            Expression::LocalVariable(local) => {
                Slot::Local(frame.number, local, start_of(frame.function.local_variables.get_span(local)))
            }
            _ => return frame.facts.get(&value).copied().unwrap_or_default(),
        };
        Fact(0, Some(slot))
    }

    fn expression(&mut self, frame: &Frame, value: Value) -> Fact {
        let (expressions, types) = (&frame.function.expressions, &self.module.types);
        let operands: Vec<_> =
            operands::listed(&expressions[value]).into_iter().map(|own| self.fact(frame, own)).collect();
        let all = operands.iter().fold(0, |all, operand| all | operand.0);
        match expressions[value] {
            Expression::Load { .. } => Fact(facts::settled(self.load(operands[0])), None),
            Expression::ImageLoad { .. } => Fact(facts::settled(self.load(Fact(all, operands[0].1))), None),
            Expression::ArrayLength(_) | Expression::ImageQuery { .. } => Fact::default(),
            Expression::Access { .. } if operands[0].1.is_some() => Fact(all, operands[0].1),
            Expression::AccessIndex { base, index } => match frame.info[base].ty.inner_with(types) {
                TypeInner::Pointer { base, .. } if matches!(types[*base].inner, TypeInner::Struct { .. }) => {
                    self.member(operands[0], index)
                }
                TypeInner::Struct { members, .. } => {
                    Fact(all | facts::of_built_in(&members[index as usize].binding), None)
                }
                TypeInner::Vector { .. } => Fact(facts::of_component(all, index), None),
                _ => Fact(all, operands[0].1),
            },
            ref other => Fact(self.operate(other, &operands, expressions.get_span(value)), None),
        }
    }

    /// `control` is what decides whether the block runs, and `within` the innermost loop.
    fn block(&mut self, frame: &mut Frame<'a>, block: &'a Block, control: Labels, within: Option<Slot>) {
        for (statement, &span) in block.span_iter() {
            let control = control | frame.returned | within.map_or(0, |within| self.held(within));
            let under = |flow: &Self, frame: &Frame, value| control | flow.fact(frame, value).0 & CONTROLLING;
            match *statement {
                Statement::Emit(ref values) => {
                    for value in values.clone() {
                        let fact = self.expression(frame, value);
                        frame.facts.insert(value, fact);
                    }
                }
                Statement::Block(ref inner) => self.block(frame, inner, control, within),
                Statement::If { condition, ref accept, ref reject } => {
                    self.branch(frame, [accept, reject], under(self, frame, condition), within);
                }
                Statement::Switch { selector, ref cases } => {
                    self.branch(
                        frame,
                        cases.iter().map(|case| &case.body),
                        under(self, frame, selector),
                        within,
                    );
                }
                Statement::Loop { ref body, ref continuing, break_if } => {
                    self.numbered += 1;
                    let own = Slot::Loop(self.numbered);
                    let outside = self.steps.enter_loop(self.held(own), frame.number, start_of(span));
                    [body, continuing]
                        .into_iter()
                        .for_each(|part| self.block(frame, part, control, Some(own)));
                    self.steps.in_loop = outside;
                    self.add(
                        own,
                        break_if.map_or(0, |condition| under(self, frame, condition)) | frame.returned,
                    );
                }
                Statement::Break | Statement::Continue => {
                    within.into_iter().for_each(|own| self.add(own, control))
                }
                Statement::Return { value } => {
                    frame.result |= control | value.map_or(0, |value| self.fact(frame, value).0);
                    frame.returned |= control & !VARIABLES;
                }
                Statement::Store { pointer, value } => {
                    let place = frame.function.expressions.get_span(pointer);
                    self.note_write(self.fact(frame, pointer), place);
                    self.store(
                        self.fact(frame, pointer),
                        self.fact(frame, value).0,
                        control,
                        (self.text.at(place), span),
                    );
                }
                Statement::ImageStore { image, coordinate, array_index, value } => {
                    let indices = array_index
                        .into_iter()
                        .fold(self.fact(frame, coordinate).0, |all, layer| all | self.fact(frame, layer).0);
                    let texel = Fact(indices, self.fact(frame, image).1);
                    self.note_write(texel, span);
                    self.store(texel, self.fact(frame, value).0, control, ("", span));
                }
                Statement::Call { function, ref arguments, result } => {
                    let arguments = arguments.iter().map(|&argument| self.fact(frame, argument)).collect();
                    let labels =
                        self.call(&self.module.functions[function], &self.info[function], arguments, control);
                    frame.facts.extend(result.map(|result| (result, Fact(labels, None))));
                }
                _ => self.other(frame, statement.clone(), control, span),
            }
        }
    }

    fn branch(
        &mut self,
        frame: &mut Frame<'a>,
        arms: impl IntoIterator<Item = &'a Block>,
        control: Labels,
        within: Option<Slot>,
    ) {
        let outside = self.steps.enter_branch();
        arms.into_iter().for_each(|arm| self.block(frame, arm, control, within));
        self.steps.in_loop = outside;
    }

    /// An atomic, a subgroup operation or the like, whose result depends on all that it is given.
    fn other(&mut self, frame: &mut Frame, mut statement: Statement, control: Labels, span: Span) {
        let writes = matches!(statement, Statement::Atomic { .. });
        let (operands, result) = operands::of_statement(&mut statement);
        let facts: Vec<_> = operands.into_iter().map(|operand| self.fact(frame, *operand)).collect();
        let all = facts.iter().fold(0, |all, &fact| all | self.load(fact));
        for &pointer in facts.iter().filter(|fact| writes && fact.1.is_some()) {
            self.note_write(pointer, span);
            self.store(pointer, all, control, ("", span));
        }
        frame.facts.extend(result.map(|result| (*result, Fact(all, None))));
    }
}
