//! What the analysis knows of a value.

use naga::{Binding, BuiltIn};
use naga::{GlobalVariable, Handle, LocalVariable};

pub(super) type Labels = u128;

/// Something that holds labels. Calls and loops are numbered in the order in which a pass meets them.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Slot {
    Global(Handle<GlobalVariable>),
    Storage(Part),
    /// With the number of its call, and where it is declared.
    Local(usize, Handle<LocalVariable>, usize),
    /// What decides whether a loop goes on.
    Loop(usize),
}

/// The labels of a value. Those of a pointer are those of its indices, and it also has the variable that it leads into.
#[derive(Clone, Copy, Default)]
pub(super) struct Fact(pub Labels, pub Option<Slot>);

/// The same member of every struct in a storage buffer.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Part {
    pub global: Handle<GlobalVariable>,
    /// The members on the way to it, from 1, in a byte each from the lowest.
    pub path: u64,
}

impl Part {
    pub fn whole(global: Handle<GlobalVariable>) -> Self {
        Self { global, path: 0 }
    }

    pub(super) fn member(self, index: u32) -> Self {
        let depth = self.path.to_le_bytes().iter().take_while(|&&member| member > 0).count() as u32;
        let member = u64::from(index.min(254) + 1).checked_shl(8 * depth).unwrap_or(0);
        Self { path: self.path | member, ..self }
    }

    pub(super) fn overlaps(self, other: Self) -> bool {
        let mut members = self.path.to_le_bytes().into_iter().zip(other.path.to_le_bytes());
        self.global == other.global && members.all(|(one, other)| one == other || one == 0 || other == 0)
    }
}

/// The size of the grid along x, y and z, in a value that does not depend on the invocation.
pub(super) const GRID: Labels = 0b111;
/// Something that has been divided by such a size.
pub(super) const SHARE: Labels = 1 << 3;
/// The invocation's id.
pub(super) const ID: Labels = 1 << 4;
/// An id to which the size along x, y or z has been added, or which has been multiplied by a share.
pub(super) const STRIDED_SHIFT: u32 = 5;
pub(super) const STRIDED: Labels = GRID << STRIDED_SHIFT;

pub(super) fn of_built_in(binding: &Option<Binding>) -> Labels {
    match binding {
        Some(Binding::BuiltIn(BuiltIn::NumWorkGroups)) => GRID,
        Some(Binding::BuiltIn(BuiltIn::GlobalInvocationId | BuiltIn::WorkGroupId)) => ID,
        _ => 0,
    }
}

pub(super) fn of_component(vector: Labels, index: u32) -> Labels {
    if vector & GRID == GRID { vector & !GRID | 1 << index.min(2) } else { vector }
}

/// `id.y * grid.x` is a place in the grid, and no longer its size.
pub(super) fn settled(labels: Labels) -> Labels {
    if labels & ID != 0 { labels & !(GRID | SHARE) } else { labels }
}
