//! Values that take long to make, such as compiled kernels.

use std::hash::Hash;
use std::sync::{Arc, Mutex};

use rustc_hash::FxHashMap;

use crate::Result;
use crate::util::lock;

/// Makes the value of each key once. A thread waits only for another that is making the value of the same key.
pub(crate) struct Memo<K, V> {
    slots: Mutex<FxHashMap<K, Arc<Mutex<Option<V>>>>>,
    /// Past this many keys, it forgets them all.
    capacity: usize,
}

impl<K, V> Default for Memo<K, V> {
    fn default() -> Self {
        Self::with_capacity(usize::MAX)
    }
}

impl<K, V> Memo<K, V> {
    pub fn with_capacity(capacity: usize) -> Self {
        Self { slots: Mutex::default(), capacity }
    }

    /// Takes out all the values.
    #[cfg(test)]
    pub fn take(&self) -> Vec<V> {
        lock(&self.slots).drain().filter_map(|(_, slot)| lock(&slot).take()).collect()
    }
}

impl<K: Eq + Hash, V: Clone> Memo<K, V> {
    /// An error is not remembered, so the next call tries again.
    pub fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        let slot = {
            let mut slots = lock(&self.slots);
            if slots.len() >= self.capacity && !slots.contains_key(&key) {
                slots.clear();
            }
            Arc::clone(slots.entry(key).or_default())
        };
        let mut value = lock(&slot);
        match &*value {
            Some(known) => Ok(known.clone()),
            None => Ok(value.insert(make()?).clone()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn making_one_value_keeps_no_thread_from_another() {
        let memo = Memo::default();
        let meanwhile = || {
            std::thread::scope(|scope| scope.spawn(|| memo.get_or_make("quick", || Ok(1))).join().unwrap())
        };
        assert_eq!(memo.get_or_make("slow", || Ok(meanwhile()? + 1)), Ok(2));
        assert_eq!(["quick", "slow"].map(|key| memo.get_or_make(key, || Ok(9))), [Ok(1), Ok(2)]);
    }
}
