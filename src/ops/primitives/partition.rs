//! Divides keys on the host into buckets that can each be sorted alone, for a sort that is too large for the device or runs on
//! the CPU. The buckets come in order, so each is a finished part of the result.
//!
//! A run that is too long is split by the high half of its keys, and a part that is still too long by the low half. Splitting keeps the
//! order of equal keys. It goes on for a few milliseconds at a time, so that the job can be cancelled.

use std::ops::Range;

use super::scalar::Order;
use crate::util::{pieces, zeroed};
use crate::{Data, Result};

/// The keys that are counted or moved in a turn.
pub(super) const TURN: usize = 1 << 21;
const BINS: usize = 1 << 16;

/// Elements that are neighbours in the result.
#[derive(Clone)]
pub(super) struct Run<'a> {
    pub keys: Data<'a, u32>,
    pub values: Option<Data<'a, u32>>,
    /// The rank of the first.
    pub rank: usize,
    /// How many of the high bits of their keys are known to be equal.
    equal_bits: u32,
}

impl Run<'_> {
    pub fn ranks(&self) -> Range<usize> {
        self.rank..self.rank + self.keys.len()
    }
}

/// A part of a run, as it is filled.
struct Part {
    ranks: Range<usize>,
    /// Its keys and its values, unless no one wants them.
    filled: Option<[Vec<u32>; 2]>,
}

/// A run that is being split.
struct Split<'a> {
    run: Run<'a>,
    /// How many of its keys have been counted, or if it has parts, moved.
    done: usize,
    /// For each bin its count, and then its part.
    bins: Vec<usize>,
    parts: Vec<Part>,
}

pub(super) struct Partition<'a> {
    order: Order,
    /// Whether a run without values is to get the indices of its keys.
    makes_indices: bool,
    /// The last is the first in the result.
    runs: Vec<Run<'a>>,
    split: Option<Split<'a>>,
}

impl<'a> Partition<'a> {
    pub fn new(
        keys: Data<'a, u32>,
        values: Option<Data<'a, u32>>,
        order: Order,
        makes_indices: bool,
    ) -> Self {
        Self { order, makes_indices, runs: vec![Run { keys, values, rank: 0, equal_bits: 0 }], split: None }
    }

    /// The next wanted run, if it has at most `capacity` elements already.
    pub fn next_bucket(
        &mut self,
        capacity: usize,
        is_wanted: impl Fn(Range<usize>) -> bool,
    ) -> Option<Run<'a>> {
        while self.runs.pop_if(|run| !is_wanted(run.ranks())).is_some() {}
        self.runs.pop_if(|run| self.split.is_none() && run.keys.len() <= capacity)
    }

    pub fn is_done(&self) -> bool {
        self.runs.is_empty() && self.split.is_none()
    }

    /// Takes a turn at splitting the next run, if that is too long.
    pub fn advance(&mut self, capacity: usize, is_wanted: impl Fn(Range<usize>) -> bool) -> Result<()> {
        let new = || {
            Some(Split {
                run: self.runs.pop_if(|run| run.keys.len() > capacity && is_wanted(run.ranks()))?,
                done: 0,
                bins: vec![0; BINS],
                parts: Vec::new(),
            })
        };
        let Some(mut split) = self.split.take().or_else(new) else { return Ok(()) };
        let Split { run, done, bins, parts } = &mut split;
        let (keys, shift) = (run.keys.on_host(), 16 - run.equal_bits);
        let (turn, bin) =
            (*done..keys.len().min(*done + TURN), |bits| (self.order.key(bits) >> shift) as usize % BINS);
        *done = turn.end;
        if parts.is_empty() {
            keys[turn].iter().for_each(|&bits| bins[bin(bits)] += 1);
            if *done == keys.len() {
                let has_values = self.makes_indices || run.values.is_some();
                (*parts, *done) = (gather_bins(bins, run.rank, capacity, has_values, is_wanted)?, 0);
            }
        } else {
            let values = run.values.as_ref().map(Data::on_host);
            for at in turn {
                if let Some([own_keys, own_values]) = &mut parts[bins[bin(keys[at])]].filled {
                    own_keys.push(keys[at]);
                    own_values
                        .extend(values.map(|values| values[at]).or(self.makes_indices.then_some(at as u32)));
                }
            }
            if *done == keys.len() {
                let (parts, equal_bits) = (std::mem::take(parts), run.equal_bits + 16);
                parts.into_iter().rev().for_each(|part| self.add(part, equal_bits, capacity));
                return Ok(());
            }
        }
        self.split = Some(split);
        Ok(())
    }

    fn add(&mut self, Part { ranks, filled }: Part, equal_bits: u32, capacity: usize) {
        let Some([keys, values]) = filled else { return };
        let run = |keys: Vec<u32>, values: Vec<u32>, rank| Run {
            keys: keys.into(),
            values: (!values.is_empty()).then(|| values.into()),
            rank,
            equal_bits,
        };
        if equal_bits < u32::BITS || keys.len() <= capacity {
            return self.runs.push(run(keys, values, ranks.start));
        }
        // Equal keys are in order already, and can be cut anywhere.
        for piece in pieces(0..keys.len(), capacity).collect::<Vec<_>>().into_iter().rev() {
            let [keys, values] =
                [&keys, &values].map(|all| all.get(piece.clone()).unwrap_or_default().to_vec());
            self.runs.push(run(keys, values, ranks.start + piece.start));
        }
    }
}

/// Joins neighbouring bins into parts of up to `capacity`, and replaces each bin's count with its part. A larger part has one bin.
fn gather_bins(
    bins: &mut [usize],
    rank: usize,
    capacity: usize,
    has_values: bool,
    is_wanted: impl Fn(Range<usize>) -> bool,
) -> Result<Vec<Part>> {
    let (mut parts, mut ranks) = (Vec::new(), rank..rank);
    for bin in bins {
        if *bin > 0 && !ranks.is_empty() && ranks.len() + *bin > capacity {
            parts.push(ranks.clone());
            ranks.start = ranks.end;
        }
        ranks.end += std::mem::replace(bin, parts.len());
    }
    let room = |len: usize| {
        zeroed(len).map(|mut words: Vec<u32>| {
            words.clear();
            words
        })
    };
    let part = |ranks: Range<usize>| {
        let filled = is_wanted(ranks.clone())
            .then(|| Ok([room(ranks.len())?, room(ranks.len() * usize::from(has_values))?]));
        filled.transpose().map(|filled| Part { ranks, filled })
    };
    parts.into_iter().chain([ranks]).map(part).collect()
}
