//! Saves a job's finished blocks and its operation's state, and resumes from them.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::operation::Operation;
use super::output::{Output, SavedAs};
use super::results::{Results, Unsaved};
use crate::checkpoint::{Field, Fields, Store};
use crate::plan::Block;
use crate::{Checkpoint, Error, Result};

/// A record is in memory whole, so it is ended at about this size.
const RECORD_BYTES: u64 = 64 << 20;

pub(super) struct OpenCheckpoint {
    store: Store,
    keep: bool,
    /// Hashing the inputs takes time, so it waits until there is a record to read or write.
    fingerprint: Option<u128>,
}

impl OpenCheckpoint {
    /// Puts what the folder holds into `results` and `operation`.
    pub fn resume<'a, O: Output>(
        Checkpoint { folder, keep }: Checkpoint,
        operation: &mut impl Operation<'a, O>,
        results: &mut Results<O>,
    ) -> Result<Self> {
        let (store, records) = Store::open(&folder)?;
        let mut checkpoint = Self { store, keep, fingerprint: None };
        for record in records {
            Store::read(&record, checkpoint.fingerprint(operation)?, |mut fields| {
                while let before @ 1.. = fields.len() {
                    let is_sound = operation.resume(&mut fields, results).is_some()
                        && (fields.len() < before || load_block(&mut fields, results)?);
                    if !is_sound {
                        return Ok(None);
                    }
                }
                Ok(Some(()))
            })?;
        }
        (results.unsaved, results.has_new_part) = (Some(VecDeque::new()), false);
        Ok(checkpoint)
    }

    fn fingerprint<'a, O: Output>(&mut self, operation: &impl Operation<'a, O>) -> Result<u128> {
        self.fingerprint = self.fingerprint.or_else(|| operation.fingerprint());
        self.fingerprint.ok_or_else(|| Error::internal("the operation has no fingerprint for a checkpoint"))
    }

    /// Saves as much as there is time for, or for a job that `has_stopped`, all.
    pub fn save<'a, O: Output>(
        &mut self,
        operation: &impl Operation<'a, O>,
        results: &mut Results<O>,
        has_stopped: bool,
    ) -> Result<()> {
        let Some(unsaved) = &mut results.unsaved else { return Ok(()) };
        loop {
            let (began, room) = (Instant::now(), if has_stopped { u64::MAX } else { self.store.allowance() });
            let (mut record, mut size, mut is_replacement) = (Vec::new(), 0, false);
            while size < room.min(RECORD_BYTES)
                && let Some(next) = unsaved.pop_front()
            {
                let (fields, replaces) = match next {
                    Unsaved::Block(block) => (block_fields(&block, &mut results.output)?, false),
                    Unsaved::Fields { fields, replaces } => (fields, replaces),
                };
                size += fields.iter().map(Field::size).sum::<u64>();
                if size > room {
                    unsaved.push_front(Unsaved::Fields { fields, replaces });
                } else {
                    record.extend(fields);
                    is_replacement |= replaces;
                }
            }
            if record.is_empty() {
                return Ok(());
            }
            let job = self.fingerprint(operation)?;
            self.store.save(is_replacement, job, &record, began)?;
        }
    }

    pub fn close(mut self, has_succeeded: bool) {
        self.store.close(has_succeeded && !self.keep);
    }
}

fn block_fields<O: Output>(block: &Block, output: &mut O) -> Result<Vec<Field>> {
    let Block { output: number, rows, columns } = block;
    let header = match O::SAVED_AS {
        SavedAs::Rectangles => vec![rows.start, rows.end, columns.start, columns.end],
        _ => vec![*number, rows.start, rows.end],
    };
    let values = Field::Bytes(Arc::new(output.read(block)?));
    Ok(Field::numbers(header.into_iter().map(|number| number as u64)).chain([values]).collect())
}

/// Returns false if the fields make no sense.
fn load_block<O: Output>(fields: &mut Fields, results: &mut Results<O>) -> Result<bool> {
    let mut number = || fields.numbers().map(|[number]| number as usize);
    let mut block = || match O::SAVED_AS {
        SavedAs::Rows => Some(Block::rows(number()?, number()?..number()?)),
        SavedAs::Rectangles => Some(Block::rectangle([number()?..number()?, number()?..number()?])),
        SavedAs::Snapshots => None,
    };
    block().zip(fields.bytes()).map_or(Ok(false), |(block, bytes)| results.write_checked(&block, bytes))
}
