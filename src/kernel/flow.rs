//! Works out what each value of a kernel depends on, as a few labels, to find mistakes that no run would show.
//!
//! It follows every call anew, and goes over the kernel until no variable gains a label.

use std::collections::HashMap;

use naga::valid::{FunctionInfo, GlobalUse, ModuleInfo};
use naga::{
    AddressSpace, BinaryOperator, Binding, Block, BuiltIn, Expression, Function, GlobalVariable, Handle,
    LocalVariable, Module, Span, Statement, TypeInner,
};

use super::operands;

type Value = Handle<Expression>;
type Labels = u32;

/// The size of the grid along x, y and z, in a value that does not depend on the invocation.
const GRID: Labels = 0b111;
/// The invocation's id.
const ID: Labels = 1 << 3;
/// An id to which the size of the grid along x, y or z has been added.
const STRIDED_SHIFT: u32 = 4;
/// `steps.begin` and `steps.end`.
const BEGIN: Labels = 1 << 7;
const END: Labels = 1 << 8;
/// A buffer that the kernel also writes, and so what an earlier dispatch may have left.
const CARRIED: Labels = 1 << 9;

/// Each pass carries labels once around every loop. A kernel that needs more is taken to have no mistake.
const MAX_PASSES: usize = 24;

#[derive(Clone, Copy, Default)]
pub(super) struct Findings {
    /// For each axis, an index that strides by the size of the grid along it.
    pub grid_strides: [Option<Span>; 3],
    /// A store whose value covers only the steps of its own dispatch, and which the next dispatch overwrites.
    pub overwrites: Option<(Handle<GlobalVariable>, Span)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Slot {
    Global(Handle<GlobalVariable>),
    /// Calls and loops are numbered in the order in which a pass meets them.
    Local(usize, Handle<LocalVariable>),
    /// What decides whether a loop goes on.
    Loop(usize),
}

/// The labels of a value. Those of a pointer are those of its indices, and it also has the variable that it leads into.
#[derive(Clone, Copy, Default)]
struct Fact(Labels, Option<Slot>);

struct Flow<'a> {
    module: &'a Module,
    info: &'a ModuleInfo,
    steps: Option<Handle<GlobalVariable>>,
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

/// `module` has one entry point, and is small enough to be inlined.
pub(super) fn examine(module: &Module, info: &ModuleInfo, steps: Option<Handle<GlobalVariable>>) -> Findings {
    let entry = &module.entry_points[0].function;
    let (slots, has_changed, numbered, findings) = Default::default();
    let mut flow = Flow { module, info, steps, slots, has_changed, numbered, findings };
    for _ in 0..MAX_PASSES {
        (flow.has_changed, flow.numbered, flow.findings) = Default::default();
        // A struct of built-ins has its labels member by member.
        let arguments =
            entry.arguments.iter().map(|argument| Fact(built_in(&argument.binding), None)).collect();
        flow.call(entry, info.get_entry_point(0), arguments, 0);
        if !flow.has_changed {
            return flow.findings;
        }
    }
    Findings::default()
}

fn built_in(binding: &Option<Binding>) -> Labels {
    match binding {
        Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => GRID,
        Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId | BuiltIn::WorkGroupId)) => ID,
        _ => 0,
    }
}

impl<'a> Flow<'a> {
    fn add(&mut self, slot: Slot, labels: Labels) {
        let held = self.slots.entry(slot).or_default();
        self.has_changed |= *held | labels != *held;
        *held |= labels;
    }

    fn held(&self, slot: Slot) -> Labels {
        self.slots.get(&slot).copied().unwrap_or_default()
    }

    fn is_carried(&self, global: Handle<GlobalVariable>) -> bool {
        matches!(self.module.global_variables[global].space, AddressSpace::Storage { .. })
            && self.info.get_entry_point(0)[global].intersects(GlobalUse::WRITE | GlobalUse::ATOMIC)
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
        let mut frame = Frame {
            function,
            info,
            number: self.numbered,
            arguments,
            facts: HashMap::new(),
            result: 0,
            returned: 0,
        };
        self.block(&mut frame, &function.body, control, None);
        frame.result
    }

    fn fact(&self, frame: &Frame, value: Value) -> Fact {
        match frame.function.expressions[value] {
            Expression::FunctionArgument(at) => frame.arguments[at as usize],
            Expression::GlobalVariable(global) => Fact(0, Some(Slot::Global(global))),
            Expression::LocalVariable(local) => Fact(0, Some(Slot::Local(frame.number, local))),
            _ => frame.facts.get(&value).copied().unwrap_or_default(),
        }
    }

    fn contents(&self, pointer: Fact) -> Labels {
        pointer.0
            | match pointer.1 {
                Some(Slot::Global(global)) if self.is_carried(global) => CARRIED,
                // A member of `steps` has its own label, and all of it has both.
                Some(Slot::Global(global)) if Some(global) == self.steps && pointer.0 == 0 => BEGIN | END,
                slot => slot.map_or(0, |slot| self.held(slot)),
            }
    }

    fn expression(&mut self, frame: &Frame, value: Value) -> Fact {
        let expression = &frame.function.expressions[value];
        let operands: Vec<_> =
            operands::listed(expression).into_iter().map(|own| self.fact(frame, own)).collect();
        let all = operands.iter().fold(0, |all, operand| all | operand.0);
        let fact = match *expression {
            Expression::Load { .. } => Fact(self.contents(operands[0]), None),
            Expression::ArrayLength(_) => Fact::default(),
            Expression::Access { .. } => {
                for (axis, found) in self.findings.grid_strides.iter_mut().enumerate() {
                    if operands[1].0 >> STRIDED_SHIFT >> axis & 1 == 1 {
                        found.get_or_insert(frame.function.expressions.get_span(value));
                    }
                }
                Fact(all, operands[0].1)
            }
            Expression::AccessIndex { base, index } => match frame.info[base]
                .ty
                .inner_with(&self.module.types)
            {
                _ if operands[0].1.is_some() && operands[0].1 == self.steps.map(Slot::Global) => {
                    Fact([BEGIN, END][index as usize], operands[0].1)
                }
                TypeInner::Struct { members, .. } => {
                    Fact(all | built_in(&members[index as usize].binding), None)
                }
                TypeInner::Vector { .. } if all & GRID == GRID => Fact(all & !GRID | 1 << index.min(2), None),
                _ => Fact(all, operands[0].1),
            },
            Expression::Binary { op: BinaryOperator::Add, .. } if all & ID != 0 => {
                Fact(all | (all & GRID) << STRIDED_SHIFT, None)
            }
            _ => Fact(all, None),
        };
        // `id.y * grid.x` is a place in the grid, and no longer its size.
        if fact.0 & ID != 0 { Fact(fact.0 & !GRID, fact.1) } else { fact }
    }

    /// `control` is what decides whether the block runs, and `within` the innermost loop.
    fn block(&mut self, frame: &mut Frame<'a>, block: &Block, control: Labels, within: Option<Slot>) {
        for (statement, &span) in block.span_iter() {
            let control = control | frame.returned | within.map_or(0, |within| self.held(within));
            let under = |flow: &Self, frame: &Frame, value| {
                control | flow.fact(frame, value).0 & (BEGIN | END | CARRIED)
            };
            match *statement {
                Statement::Emit(ref values) => {
                    for value in values.clone() {
                        let fact = self.expression(frame, value);
                        frame.facts.insert(value, fact);
                    }
                }
                Statement::Block(ref inner) => self.block(frame, inner, control, within),
                Statement::If { condition, ref accept, ref reject } => {
                    let control = under(self, frame, condition);
                    [accept, reject].into_iter().for_each(|arm| self.block(frame, arm, control, within));
                }
                Statement::Switch { selector, ref cases } => {
                    let control = under(self, frame, selector);
                    cases.iter().for_each(|case| self.block(frame, &case.body, control, within));
                }
                Statement::Loop { ref body, ref continuing, break_if } => {
                    self.numbered += 1;
                    let own = Slot::Loop(self.numbered);
                    [body, continuing]
                        .into_iter()
                        .for_each(|part| self.block(frame, part, control, Some(own)));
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
                    frame.returned |= control;
                }
                Statement::Store { pointer, value } => {
                    self.store(self.fact(frame, pointer), self.fact(frame, value).0, control, span);
                }
                Statement::Call { function, ref arguments, result } => {
                    let arguments = arguments.iter().map(|&argument| self.fact(frame, argument)).collect();
                    let labels =
                        self.call(&self.module.functions[function], &self.info[function], arguments, control);
                    frame.facts.extend(result.map(|result| (result, Fact(labels, None))));
                }
                _ => {
                    let mut statement = statement.clone();
                    let (operands, result) = operands::of_statement(&mut statement);
                    let facts: Vec<_> =
                        operands.into_iter().map(|operand| self.fact(frame, *operand)).collect();
                    let all = facts.iter().fold(0, |all, &fact| all | self.contents(fact));
                    facts.iter().filter_map(|fact| fact.1).for_each(|slot| self.add(slot, all | control));
                    frame.facts.extend(result.map(|result| (*result, Fact(all, None))));
                }
            }
        }
    }

    fn store(&mut self, Fact(indices, slot): Fact, value: Labels, control: Labels, span: Span) {
        // A store that depends on the steps for its place, or for whether it happens, may well be meant.
        let overwrites =
            value & (BEGIN | CARRIED) == BEGIN && (indices | control) & (BEGIN | END | CARRIED) == 0;
        match slot {
            Some(Slot::Global(global)) if overwrites && self.is_carried(global) => {
                self.findings.overwrites.get_or_insert((global, span));
            }
            Some(slot) => self.add(slot, indices | value | control),
            None => {}
        }
    }
}
