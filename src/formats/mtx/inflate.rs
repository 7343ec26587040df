//! A gzipped file, inflated no further than its entries account for.

use std::io::{self, BufRead, BufReader, Cursor, Read};

use flate2::bufread::MultiGzDecoder;

use super::Header;
use crate::Result;
use crate::formats::unreadable;

/// The room for the banner and the comments, and then for each number of an entry.
const FREE_BYTES: u64 = 4 << 20;
const NUMBER_BYTES: u64 = 64;

pub(in crate::formats) fn inflate(file: impl BufRead + Send) -> Result<impl BufRead + Send> {
    let (mut inflated, mut start) = (MultiGzDecoder::new(file), Vec::new());
    (&mut inflated).take(FREE_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    let entries =
        Header::parse(&encoding_rs::UTF_8.decode(&start).0).map_or(0, |(header, _)| header.expected);
    let declared = u64::try_from(entries.saturating_mul(3)).unwrap_or(u64::MAX);
    Ok(BufReader::new(Accounted { from: Cursor::new(start).chain(inflated), declared, numbers: 0, bytes: 0 }))
}

struct Accounted<R> {
    from: R,
    /// The most numbers that the size line allows, and the runs of digits that have come.
    declared: u64,
    numbers: u64,
    bytes: u64,
}

impl<R: Read> Read for Accounted<R> {
    fn read(&mut self, to: &mut [u8]) -> io::Result<usize> {
        let len = self.from.read(to)?;
        let pairs = to[..len].iter().zip(&to[len.min(1)..len]);
        self.numbers +=
            pairs.filter(|(byte, next)| byte.is_ascii_digit() & !next.is_ascii_digit()).count() as u64;
        self.bytes += len as u64;
        if self.bytes > FREE_BYTES + self.numbers.min(self.declared) * NUMBER_BYTES {
            return Err(io::Error::other(format!(
                "it decompresses to more than the limit for its number of entries, which is {} MiB and {NUMBER_BYTES} bytes a number",
                FREE_BYTES >> 20
            )));
        }
        Ok(len)
    }
}
