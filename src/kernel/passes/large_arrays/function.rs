//! Rewrites one function to reach its moved arrays through the buffers.

use std::collections::{HashMap, HashSet};

use naga::proc::TypeResolution;
use naga::valid::FunctionInfo;
use naga::{Arena, Block, Expression, Function, Handle, Module, Span, Statement};

use super::moved::Place;
use super::{Library, Moved, Root, is_large, root_of};
use crate::kernel::operands;
use crate::kernel::passes::builder::{Builder, Value};
use crate::kernel::statements::{all_in, inner_blocks};

pub(super) struct Context<'a> {
    pub module: &'a Module,
    pub library: &'a Library,
    /// Where the functions before this one now are.
    pub handles: &'a [Handle<Function>],
    pub original: &'a Function,
    pub info: &'a FunctionInfo,
    pub number: usize,
}

pub(super) struct Rewriter<'a> {
    pub context: Context<'a>,
    pub moved: &'a mut Moved,
    /// The copy of each expression. That of a pointer into a moved variable is the number of its word.
    pub copies: HashMap<Value, Value>,
    /// Where large values can be read from.
    pub sources: HashMap<Value, Place>,
    pub used_whole: HashSet<Value>,
    pub locals: Arena<naga::LocalVariable>,
}

impl Context<'_> {
    pub fn rewrite(self, moved: &mut Moved, is_entry: bool, shares_frames: bool) -> Function {
        let (module, original, number) = (self.module, self.original, self.number);
        let word_type = module.global_variables[self.library.frame].ty;
        let mut function = Function { expressions: Arena::new(), ..original.clone() };
        for (at, argument) in (0..).zip(&mut function.arguments) {
            if moved.roots.contains_key(&Root::Argument(number, at))
                || is_large(module, &TypeResolution::Handle(argument.ty))
            {
                argument.ty = word_type;
            }
        }
        let large_result =
            function.result.as_mut().filter(|result| is_large(module, &TypeResolution::Handle(result.ty)));
        large_result.into_iter().for_each(|result| result.ty = word_type);
        let (used_whole, locals) =
            (used_whole(module, original, self.info), original.local_variables.clone());
        let mut rewriter = Rewriter {
            context: self,
            moved,
            copies: HashMap::new(),
            sources: HashMap::new(),
            used_whole,
            locals,
        };
        let mut body = Builder::new(&mut function.expressions);
        if is_entry {
            if shares_frames {
                rewriter.find_frame(&mut body);
            }
            for (global, own) in module.global_variables.iter() {
                let init = own.init.map(|init| (&module.global_expressions, init));
                rewriter.start(Root::Private(global), &TypeResolution::Handle(own.ty), init, &mut body);
            }
        }
        for (local, own) in original.local_variables.iter() {
            let (root, init) =
                (Root::Local(number, local), own.init.map(|init| (&original.expressions, init)));
            rewriter.start(root, &TypeResolution::Handle(own.ty), init, &mut body);
        }
        // Every block may use these, so they come before all of them.
        for (value, expression) in
            original.expressions.iter().filter(|(_, expression)| expression.needs_pre_emit())
        {
            let start = rewriter.root(value).filter(|root| !matches!(root, Root::Argument(..)));
            let copy = match start {
                Some(root) => rewriter.word_in_frame(rewriter.moved.roots[&root], &mut body),
                None => body.given(expression.clone()),
            };
            rewriter.copies.insert(value, copy);
            if matches!(expression, Expression::FunctionArgument(_)) && rewriter.is_large(value) {
                rewriter.found_at(value, Place { is_table: false, word: copy }, &mut body);
            }
        }
        rewriter.block(&original.body, &mut body);
        function.local_variables = rewriter.locals.take();
        for (local, own) in function.local_variables.iter_mut() {
            let stays = !rewriter.moved.roots.contains_key(&Root::Local(number, local));
            own.init = own.init.filter(|_| stays).map(|init| rewriter.copied(init, &mut body));
            own.ty = if stays { own.ty } else { word_type };
        }
        function.body = body.block;
        function.named_expressions.clear();
        function
    }
}

/// The values of which more is used than a few parts at fixed places.
pub(super) fn used_whole(module: &Module, function: &Function, info: &FunctionInfo) -> HashSet<Value> {
    let operands = |statement: &Statement| match statement {
        Statement::Call { arguments, .. } => arguments.clone(),
        Statement::Store { value, .. } | Statement::Return { value: Some(value) } => vec![*value],
        _ => Vec::new(),
    };
    let mut used: HashSet<_> = all_in(&function.body).flat_map(operands).collect();
    used.retain(|&value| is_large(module, &info[value].ty));
    for (value, expression) in function.expressions.iter().rev() {
        let base = match *expression {
            Expression::Access { base, .. } => base,
            Expression::AccessIndex { base, .. } if used.contains(&value) => base,
            _ => continue,
        };
        used.extend(is_large(module, &info[base].ty).then_some(base));
    }
    used
}

impl<'a> Rewriter<'a> {
    pub fn is_large(&self, value: Value) -> bool {
        is_large(self.context.module, &self.context.info[value].ty)
    }

    /// The moved variable or argument that a pointer starts from.
    fn root(&self, pointer: Value) -> Option<Root> {
        let Context { module, original, number, .. } = self.context;
        root_of(module, original, number, pointer).filter(|root| self.moved.roots.contains_key(root))
    }

    /// The copy of an operand. A statement's result is copied at its first use.
    pub fn copied(&mut self, original: Value, to: &mut Builder) -> Value {
        if let Some(copy) = self.copies.get(&original) {
            return *copy;
        }
        let mut expression = self.context.original.expressions[original].clone();
        operands::of_expression(&mut expression)
            .into_iter()
            .for_each(|operand| *operand = self.copied(*operand, to));
        *self.copies.entry(original).or_insert(to.given(expression))
    }

    fn block(&mut self, block: &Block, to: &mut Builder) {
        for (statement, &span) in block.span_iter() {
            match *statement {
                Statement::Emit(ref values) => values.clone().for_each(|value| self.expression(value, to)),
                Statement::Store { pointer, value } if self.root(pointer).is_some() => {
                    let word = self.copied(pointer, to);
                    self.store(word, value, to);
                }
                Statement::Store { pointer, value } if self.is_large(value) => {
                    let (pointer, word) = (self.copied(pointer, to), self.in_frame(value, to));
                    self.exchange(pointer, word, &self.context.info[value].ty, false, to);
                }
                Statement::Return { value: Some(value) } if self.is_large(value) => {
                    let value = Some(self.in_frame(value, to));
                    to.block.push(Statement::Return { value }, span);
                }
                Statement::Call { function, ref arguments, result } => {
                    self.call(self.context.handles[function.index()], arguments, result, span, to);
                }
                _ => self.statement(statement.clone(), span, to),
            }
        }
    }

    fn statement(&mut self, mut statement: Statement, span: Span, to: &mut Builder) {
        let (operands, result) = operands::of_statement(&mut statement);
        operands.into_iter().chain(result).for_each(|operand| *operand = self.copied(*operand, to));
        for block in inner_blocks(&mut statement) {
            *block = to.nested(|inner| self.block(block, inner));
        }
        if let Statement::Loop { break_if: Some(condition), .. } = &mut statement {
            *condition = self.copied(*condition, to);
        }
        to.block.push(statement, span);
    }

    /// A large argument or result travels as the number of its first word in the frame.
    fn call(
        &mut self,
        function: Handle<Function>,
        arguments: &[Value],
        result: Option<Value>,
        span: Span,
        to: &mut Builder,
    ) {
        let argument =
            |&own: &Value| if self.is_large(own) { self.in_frame(own, to) } else { self.copied(own, to) };
        let arguments = arguments.iter().map(argument).collect();
        let copy = result.map(|_| to.given(Expression::CallResult(function)));
        to.block.push(Statement::Call { function, arguments, result: copy }, span);
        match result.zip(copy) {
            Some((result, word)) if self.is_large(result) => {
                self.load(result, word, to);
            }
            small => self.copies.extend(small),
        }
    }

    fn expression(&mut self, original: Value, to: &mut Builder) {
        let place = match self.context.original.expressions[original] {
            Expression::Access { base, .. } | Expression::AccessIndex { base, .. }
                if self.root(base).is_some() =>
            {
                let start = self.copied(base, to);
                let word = self.step(start, original, to);
                self.copies.insert(original, word);
                return;
            }
            Expression::Access { base, .. } | Expression::AccessIndex { base, .. } => self
                .source(base, to)
                .map(|place| Place { word: self.step(place.word, original, to), ..place }),
            Expression::Load { pointer } if self.root(pointer).is_some() => {
                let word = self.copied(pointer, to);
                return self.load(original, word, to);
            }
            Expression::Load { pointer } if self.used_whole.contains(&original) => {
                let (pointer, word) = (self.copied(pointer, to), self.room_for(original, to));
                self.exchange(pointer, word, &self.context.info[original].ty, true, to);
                Some(Place { is_table: false, word })
            }
            _ => None,
        };
        let Some(place) = place else {
            let copy = self.copied(original, to);
            return to.push(Statement::Emit(naga::Range::new_from_bounds(copy, copy)));
        };
        self.found_at(original, place, to);
    }
}
