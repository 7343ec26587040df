//! Reads the entries of a large coordinate file in blocks, on every core. It gives up at anything unusual.

use std::io::{BufRead, Read};
use std::sync::Mutex;

use super::Header;
use super::banner::Symmetry;
use crate::util::{cores, in_parallel, lock};

const BLOCK_BYTES: u64 = 1 << 20;

type Entry = (u32, u32, f32);

/// Replaces `block` with the next whole lines.
fn read_block<'b>(file: &mut impl BufRead, block: &'b mut Vec<u8>) -> Option<&'b [u8]> {
    block.clear();
    file.take(BLOCK_BYTES).read_to_end(block).and_then(|_| file.read_until(b'\n', block)).ok()?;
    Some(block)
}

/// The entries come in the order of the file, so that duplicates are always summed alike.
pub(super) fn entries(mut file: impl BufRead + Send) -> Option<(Header, Vec<Vec<Entry>>)> {
    let mut first = Vec::new();
    let (header, body) = Header::parse(str::from_utf8(read_block(&mut file, &mut first)?).ok()?).ok()?;
    if !header.banner.coordinate || header.banner.vector {
        return None;
    }
    let blocks = Mutex::new(vec![(0, parse_block(&header, body)?)]);
    let source = Mutex::new((file, 0_usize));
    let work = |_| {
        let mut block = Vec::new();
        loop {
            let mut source = lock(&source);
            source.1 += 1;
            let (number, bytes) = (source.1, read_block(&mut source.0, &mut block)?);
            drop(source);
            if bytes.is_empty() {
                return Some(());
            }
            let entries = parse_block(&header, str::from_utf8(bytes).ok()?)?;
            lock(&blocks).push((number, entries));
        }
    };
    in_parallel(0..cores(), work).into_iter().collect::<Option<()>>()?;
    let mut blocks = blocks.into_inner().ok()?;
    blocks.sort_unstable_by_key(|(number, _)| *number);
    let count: usize = blocks.iter().map(|(_, entries)| entries.len()).sum();
    (count as u128 == header.expected)
        .then(|| (header, blocks.into_iter().map(|(_, entries)| entries).collect()))
}

fn parse_block(header: &Header, block: &str) -> Option<Vec<Entry>> {
    let (mut entries, mut start) =
        (Vec::with_capacity(memchr::memchr_iter(b'\n', block.as_bytes()).count() + 1), 0);
    for end in memchr::memchr_iter(b'\n', block.as_bytes()).chain([block.len()]) {
        let mut line = block[std::mem::replace(&mut start, end + 1)..end].trim_ascii();
        if line.is_empty() {
            continue;
        }
        let (row, column) = (take_index(&mut line, header.rows)?, take_index(&mut line, header.columns)?);
        let value = match header.banner.pattern {
            true => line.is_empty().then_some(1.0)?,
            false => line.parse().ok().filter(|value: &f32| value.is_finite())?,
        };
        if row == column && header.banner.symmetry == Symmetry::Skew {
            return None;
        }
        entries.push((row, column, value));
    }
    Some(entries)
}

/// Takes an index from 1 off the start of a line, with the blanks after it. Returns it from 0.
#[inline]
fn take_index(line: &mut &str, count: usize) -> Option<u32> {
    const MOST_DIGITS: usize = 10;
    let (bytes, mut index, mut digits) = (line.as_bytes(), 0_u64, 0);
    while let Some(digit) = bytes.get(digits).filter(|byte| byte.is_ascii_digit() && digits < MOST_DIGITS) {
        (index, digits) = (10 * index + u64::from(digit - b'0'), digits + 1);
    }
    let blanks = bytes[digits..].iter().take_while(|byte| matches!(byte, b' ' | b'\t')).count();
    *line = &line[digits + blanks..];
    u32::try_from(index.checked_sub(1)?)
        .ok()
        .filter(|&index| (index as usize) < count && (blanks > 0 || line.is_empty()))
}
