//! Makes each store to a matrix with two rows name its column by a constant.
//!
//! In HLSL, naga splits such a matrix into columns when it is in a struct. It stores the whole matrix, or a column that
//! is chosen at run time, through a helper that takes the struct by value, so the store is lost without a word.

use naga::valid::{FunctionInfo, ModuleInfo};
use naga::{
    AddressSpace, BinaryOperator, Block, Expression, Module, Statement, Type, TypeInner, UniqueArena,
    VectorSize,
};

use super::builder::{Builder, Value};
use crate::kernel::statements::{inner_blocks, rewrite_functions};

/// `info` must be that of the module as it is now.
pub(in crate::kernel) fn store_matrices_by_columns(module: &mut Module, info: &ModuleInfo) {
    rewrite_functions(module, info, |function, info, types| {
        let mut body = Builder::new(&mut function.expressions);
        Stores { types, info }.copy(&mut function.body, &mut body);
        function.body = body.block;
    });
}

struct Stores<'a> {
    types: &'a UniqueArena<Type>,
    info: &'a FunctionInfo,
}

impl Stores<'_> {
    fn copy(&self, from: &mut Block, to: &mut Builder) {
        for (mut statement, span) in std::mem::take(from).span_into_iter() {
            for block in inner_blocks(&mut statement) {
                *block = to.nested(|inner| self.copy(block, inner));
            }
            if !matches!(statement, Statement::Store { pointer, value } if self.rewrite(pointer, value, to)) {
                to.block.push(statement, span);
            }
        }
    }

    /// What a pointer points to, unless that is in a storage buffer, where naga's stores are right.
    fn target(&self, pointer: Value) -> Option<&TypeInner> {
        match *self.info[pointer].ty.inner_with(self.types) {
            TypeInner::Pointer { space: AddressSpace::Storage { .. }, .. } => None,
            TypeInner::Pointer { base, .. } => Some(&self.types[base].inner),
            _ => None,
        }
    }

    fn columns(&self, pointer: Value) -> Option<u32> {
        match *self.target(pointer)? {
            TypeInner::Matrix { columns, rows: VectorSize::Bi, .. } => Some(columns as u32),
            _ => None,
        }
    }

    /// Says whether it has written stores that replace this one.
    fn rewrite(&self, pointer: Value, value: Value, to: &mut Builder) -> bool {
        let last = to.expressions[pointer].clone();
        let (Expression::Access { base, .. } | Expression::AccessIndex { base, .. }) = last else {
            return false;
        };
        if let (Some(columns), Some(TypeInner::Struct { .. })) = (self.columns(pointer), self.target(base)) {
            for column in 0..columns {
                let [pointer, value] = [pointer, value].map(|whole| to.member(whole, column));
                to.store(pointer, value);
            }
            return true;
        }
        // The pointer is to a column, or to an element of one.
        let is_element = self.columns(base).is_none();
        let Expression::Access { base: matrix, index } =
            to.expressions[if is_element { base } else { pointer }]
        else {
            return false;
        };
        let Some(columns) = self.columns(matrix) else { return false };
        let index = to.emit(Expression::As { expr: index, kind: naga::ScalarKind::Uint, convert: Some(4) });
        for column in 0..columns {
            let is_chosen = to.with_constant(index, BinaryOperator::Equal, column);
            to.when(is_chosen, |inner| {
                let base = inner.member(matrix, column);
                let pointer = match last {
                    Expression::Access { index, .. } if is_element => {
                        inner.emit(Expression::Access { base, index })
                    }
                    Expression::AccessIndex { index, .. } if is_element => inner.member(base, index),
                    _ => base,
                };
                inner.store(pointer, value);
            });
        }
        true
    }
}
