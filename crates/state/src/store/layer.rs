//! One layer of changes in memory, which hides the layers below it and RocksDB.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::ops::Range;

use rocksdb::WriteBatch;

use crate::keys::Key;

/// The memory that a key takes in the map, besides its value.
const KEY_COST: usize = 96;

enum Change {
    Put(Vec<u8>),
    /// A put of a key that no lower layer has, so that deleting it leaves no tombstone.
    Insert(Vec<u8>),
    Delete,
}

impl Change {
    fn value(&self) -> Option<&[u8]> {
        match self {
            Self::Put(value) | Self::Insert(value) => Some(value),
            Self::Delete => None,
        }
    }
}

#[derive(Default)]
pub struct Layer {
    changes: BTreeMap<Key, Change>,
    /// The ranges that were cleared, from start to end. No range touches another, and each is older than the changes
    /// within it.
    cleared: BTreeMap<Key, Key>,
    /// The estimated memory that the layer holds.
    pub len: usize,
}

impl Layer {
    /// Returns `Some(None)` for a key that this layer has deleted, and `None` if a lower layer has the answer.
    pub fn get(&self, key: &Key) -> Option<Option<&[u8]>> {
        self.changes.get(key).map(Change::value).or_else(|| self.cleared_until(key).map(|_| None))
    }

    /// The first key from `start` on that has a change in this layer.
    pub fn first_from(&self, start: &Key) -> Option<&Key> {
        self.changes.range(start..).next().map(|(key, _)| key)
    }

    /// Changes a value in place, starting from nothing if this layer has none. `is_new` promises that no layer has one.
    pub fn edit(&mut self, key: Key, is_new: bool, edit: impl FnOnce(&mut Vec<u8>)) {
        let change = self.changes.entry(key).or_insert_with(|| {
            self.len += KEY_COST;
            if is_new { Change::Insert(Vec::new()) } else { Change::Delete }
        });
        if let Change::Delete = change {
            *change = Change::Put(Vec::new());
        }
        if let Change::Put(value) | Change::Insert(value) = change {
            self.len -= value.capacity();
            edit(value);
            self.len += value.capacity();
        }
    }

    /// Returns false, and changes nothing, unless this layer has a value to add to.
    pub fn try_append(&mut self, key: &Key, bytes: &[u8]) -> bool {
        let Some(Change::Put(value) | Change::Insert(value)) = self.changes.get_mut(key) else { return false };
        self.len -= value.capacity();
        value.extend_from_slice(bytes);
        self.len += value.capacity();
        true
    }

    pub fn delete(&mut self, key: Key) {
        match self.changes.entry(key) {
            Entry::Occupied(entry) if matches!(entry.get(), Change::Insert(_)) => {
                self.len -= KEY_COST + entry.remove().value().map_or(0, <[u8]>::len);
            }
            Entry::Occupied(mut entry) => drop(entry.insert(Change::Delete)),
            Entry::Vacant(entry) => {
                self.len += KEY_COST;
                entry.insert(Change::Delete);
            }
        }
    }

    /// Deletes a range of keys, which must not be empty.
    pub fn clear(&mut self, keys: Range<Key>) {
        self.changes.extract_if(keys.clone(), |_, _| true).for_each(drop);
        let Range { mut start, mut end } = keys;
        if let Some((earlier, _)) = self.cleared.range(..=&start).next_back().filter(|(_, end)| **end >= start) {
            start = earlier.clone();
        }
        for (_, later) in self.cleared.extract_if(start.clone()..=end.clone(), |_, _| true) {
            end = end.max(later);
        }
        self.cleared.insert(start, end);
        self.len += KEY_COST;
    }

    pub fn write_to(&self, batch: &mut WriteBatch) {
        for (start, end) in &self.cleared {
            batch.delete_range(&start[..], &end[..]);
        }
        for (key, change) in &self.changes {
            match change.value() {
                Some(value) => batch.put(&key[..], value),
                None => batch.delete(&key[..]),
            }
        }
    }

    /// The end of the cleared range that the key is in.
    pub fn cleared_until(&self, key: &Key) -> Option<&Key> {
        self.cleared.range(..=key).next_back().map(|(_, end)| end).filter(|&end| key < end)
    }
}
