//! A checkpoint of a result that is finished in parts. A record holds any number of them, each as three
//! numbers that say which part it is, and its bytes.

use std::collections::VecDeque;

use super::{Checkpoint, Fields, Store};
use crate::Result;

pub(crate) struct Ledger<'a> {
    store: Store,
    fingerprint: Box<dyn Fn() -> u128 + Send + 'a>,
    unsaved: VecDeque<([u64; 3], Vec<u8>)>,
    /// Whether the next record takes the place of the last.
    replaces: bool,
}

impl<'a> Ledger<'a> {
    /// Gives `load` each part that was saved. It returns `None` for one that makes no sense.
    pub fn open(
        checkpoint: Checkpoint,
        fingerprint: impl Fn() -> u128 + Send + 'a,
        mut load: impl FnMut([usize; 3], &[u8]) -> Option<()>,
    ) -> Result<Self> {
        let mut load_record = |mut fields: Fields| {
            while !fields.is_empty() {
                load(fields.numbers()?.map(|number| number as usize), fields.bytes()?)?;
            }
            Some(())
        };
        let store = Store::open(checkpoint, &fingerprint, |fields| Ok(load_record(fields)))?;
        Ok(Self { store, fingerprint: Box::new(fingerprint), unsaved: VecDeque::new(), replaces: false })
    }

    /// Notes a finished part, and saves as many as there is time for.
    pub fn add(&mut self, name: [usize; 3], bytes: Vec<u8>) -> Result<()> {
        self.unsaved.push_back((name.map(|number| number as u64), bytes));
        self.save(false)
    }

    /// The same for a state that makes the last one useless.
    pub fn replace(&mut self, name: [usize; 3], bytes: Vec<u8>) -> Result<()> {
        (self.unsaved, self.replaces) = (VecDeque::new(), true);
        self.add(name, bytes)
    }

    pub fn end(&mut self, well: bool) -> Result<()> {
        let saved = if well { Ok(()) } else { self.save(true) };
        self.store.close(well);
        saved
    }

    fn save(&mut self, has_stopped: bool) -> Result<()> {
        let Self { store, fingerprint, unsaved, replaces } = self;
        store.save_parts(
            (unsaved, saved_bytes),
            (has_stopped, replaces),
            &*fingerprint,
            |record, (name, bytes)| record.numbers(name).and_then(|()| record.bytes(&bytes)),
        )
    }
}

fn saved_bytes((name, bytes): &([u64; 3], Vec<u8>)) -> u64 {
    (size_of_val(name) + size_of::<u64>() + bytes.len()) as u64
}
