//! Turns the record of an access out of bounds into an error.

use super::Program;
use super::names::demangled;
use super::sites::{BUFFER_SHIFT, SITE_SHIFT};
use super::window::FaultRecord;
use crate::{AccessKind, Error, ErrorKind, OutOfBoundsAccess};

/// An access without its last index: `grid[row]` for `grid[row][column]`.
fn array_of(access: &str) -> String {
    let mut depth = 0;
    let opens = access.rfind(|mark| {
        depth += i32::from(mark == ']') - i32::from(mark == '[');
        mark == '[' && depth == 0
    });
    access[..opens.unwrap_or(access.len())].split_whitespace().collect::<Vec<_>>().join(" ")
}

impl Program {
    pub fn out_of_bounds(&self, record: &FaultRecord) -> Error {
        let number = (record.code % (1 << BUFFER_SHIFT)) >> SITE_SHIFT;
        let Some(site) = number.checked_sub(1).and_then(|at| self.sites.get(at as usize)) else {
            return Error::internal(format!(
                "kernel {} reported a fault at a place that it does not have",
                self.name
            ));
        };
        let (kind, verb) = match record.code % (1 << SITE_SHIFT) {
            0 => (AccessKind::Read, "read"),
            1 => (AccessKind::Write, "wrote"),
            _ => (AccessKind::Atomic, "ran an atomic operation on"),
        };
        let index = if site.is_signed { i64::from(record.index as i32) } else { i64::from(record.index) };
        let (length, [x, y, z]) = (site.fixed_length.unwrap_or(record.length), record.invocation);
        let (text, place) = (&self.text, self.text.place(site.span));
        let array =
            if place.line() == 0 { site.variable.clone() } else { demangled(&array_of(text.at(site.span))) };
        // Only an index that is the invocation's own id is cured by running fewer invocations.
        let count_helps = index == i64::from(x)
            && [y, z] == [0, 0]
            && site.fixed_length.is_none()
            && self.takes_any_count();
        let access = OutOfBoundsAccess {
            kind,
            array: array.clone(),
            index,
            length,
            file: place.file.into(),
            line: place.line(),
            column: place.column(),
            invocation: record.invocation,
            fitting_count: count_helps.then_some(length),
        };
        let plural = if length == 1 { "" } else { "s" };
        let message = format!("{verb} {array}[{index}], but {array} has {length} element{plural}");
        let hint = match access.fitting_count {
            Some(count) => {
                format!("guard the index, or use `count([{count}])`, which runs no invocation past the end")
            }
            None if index > i64::from(i32::MAX) => {
                "guard the index: a u32 this large has usually gone below zero".into()
            }
            None => "guard the index".into(),
        };
        let note = match self.is_loop_nest && [y, z] == [0, 0] {
            true => format!(
                "\nnote: in iteration {x} of the loop nest, counting from 0 with the innermost loop fastest"
            ),
            false => format!("\nnote: in the invocation with global id ({x}, {y}, {z})"),
        };
        text.error(ErrorKind::OutOfBounds, site.span, message)
            .followed_by(note)
            .with_hint(hint)
            .with_access(access)
    }
}
