//! What the readers of all formats share.

use super::{Array, Element};
use crate::{Error, Result};
use std::io::{self, BufRead, Read};

pub(super) fn with_text<T>(mut from: impl BufRead, read: impl FnOnce(&str) -> Result<T>) -> Result<T> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map_err(unreadable)?;
    read(&encoding_rs::UTF_8.decode(&bytes).0)
}

pub(super) fn read_raw<T: Element>(mut from: impl Read) -> Result<Array<T>> {
    let mut bytes = Vec::new();
    from.read_to_end(&mut bytes).map_err(unreadable)?;
    if !bytes.len().is_multiple_of(size_of::<T>()) {
        return Err(Error::input(format!(
            "has {} bytes, which is not whole values of {}",
            bytes.len(),
            size_of::<T>()
        )));
    }
    Ok(Array::new(vec![bytes.len() / size_of::<T>()], bytemuck::pod_collect_to_vec(&bytes)))
}

pub(super) fn unreadable(cause: io::Error) -> Error {
    Error::input(format!("cannot be read: {cause}"))
}

/// The lines of a text, numbered from 1, whichever system ended them.
pub(super) fn numbered_lines(text: &str) -> impl Iterator<Item = (usize, &str)> + Clone {
    (1..).zip(text.lines().flat_map(|line| line.split('\r')))
}

pub(super) fn at_line(line: usize, cause: impl std::fmt::Display) -> Error {
    Error::input(format!("line {line}: {cause}"))
}
