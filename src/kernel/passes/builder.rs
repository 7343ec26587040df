//! Adds expressions and statements to a function.

use naga::{Arena, BinaryOperator, Block, Expression, Handle, Literal, Scalar, ScalarKind, Span, Statement};

pub(super) type Value = Handle<Expression>;

/// A block as it is written, with the expressions of the function that it is for.
pub(super) struct Builder<'a> {
    pub expressions: &'a mut Arena<Expression>,
    pub block: Block,
}

impl<'a> Builder<'a> {
    pub fn new(expressions: &'a mut Arena<Expression>) -> Self {
        Self { expressions, block: Block::new() }
    }

    pub fn push(&mut self, statement: Statement) {
        self.block.push(statement, Span::UNDEFINED);
    }

    /// An expression that naga does not evaluate: a literal, a variable, an argument, or a statement's result.
    pub fn given(&mut self, expression: Expression) -> Value {
        self.expressions.append(expression, Span::UNDEFINED)
    }

    /// An expression that is evaluated at this point of the block.
    pub fn emit(&mut self, expression: Expression) -> Value {
        let handle = self.given(expression);
        self.push(Statement::Emit(naga::Range::new_from_bounds(handle, handle)));
        handle
    }

    pub fn member(&mut self, base: Value, index: u32) -> Value {
        self.emit(Expression::AccessIndex { base, index })
    }

    pub fn load(&mut self, pointer: Value) -> Value {
        self.emit(Expression::Load { pointer })
    }

    pub fn store(&mut self, pointer: Value, value: Value) {
        self.push(Statement::Store { pointer, value });
    }

    pub fn number(&mut self, number: u32) -> Value {
        self.given(Expression::Literal(Literal::U32(number)))
    }

    pub fn binary(&mut self, left: Value, op: BinaryOperator, right: Value) -> Value {
        self.emit(Expression::Binary { op, left, right })
    }

    /// An operator between a `u32` and a constant.
    pub fn with_constant(&mut self, left: Value, op: BinaryOperator, constant: u32) -> Value {
        let right = self.number(constant);
        self.binary(left, op, right)
    }

    pub fn convert(&mut self, expr: Value, Scalar { kind, width }: Scalar) -> Value {
        self.emit(Expression::As { expr, kind, convert: Some(width) })
    }

    pub fn bitcast(&mut self, expr: Value, kind: ScalarKind) -> Value {
        self.emit(Expression::As { expr, kind, convert: None })
    }

    pub fn math(&mut self, fun: naga::MathFunction, arg: Value, other: Value) -> Value {
        self.emit(Expression::Math { fun, arg, arg1: Some(other), arg2: None, arg3: None })
    }

    /// A call of a function that has a result.
    pub fn call(&mut self, function: Handle<naga::Function>, arguments: Vec<Value>) -> Value {
        let result = self.given(Expression::CallResult(function));
        self.push(Statement::Call { function, arguments, result: Some(result) });
        result
    }

    pub fn not(&mut self, expr: Value) -> Value {
        self.emit(Expression::Unary { op: naga::UnaryOperator::LogicalNot, expr })
    }

    pub fn select(&mut self, condition: Value, accept: Value, reject: Value) -> Value {
        self.emit(Expression::Select { condition, accept, reject })
    }

    /// A block to put inside a statement of this one.
    pub fn nested(&mut self, write: impl FnOnce(&mut Builder)) -> Block {
        let mut inner = Builder::new(self.expressions);
        write(&mut inner);
        inner.block
    }

    pub fn when(&mut self, condition: Value, write: impl FnOnce(&mut Builder)) {
        let accept = self.nested(write);
        self.push(Statement::If { condition, accept, reject: Block::new() });
    }
}
