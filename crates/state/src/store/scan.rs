//! Walks a range of keys through the layers and RocksDB.

use rocksdb::{DBRawIterator, ReadOptions};

use super::Store;
use crate::keys::Key;
use crate::{Error, meter};

/// A seek in RocksDB costs about as much as stepping over this many keys.
const STEPS_PER_SEEK: usize = 8;

/// An iterator that holds no lock between its steps. Beside an apply, it yields every key that exists throughout the
/// walk.
pub struct Scan<'a> {
    store: &'a Store,
    next: Key,
    end: Key,
    /// RocksDB's iterator, with the count of flushes at which it was made.
    stored: Option<(DBRawIterator<'a>, u64)>,
}

impl<'a> Scan<'a> {
    pub(super) fn new(store: &'a Store, start: Key, end: Key) -> Self {
        Self { store, next: start, end, stored: None }
    }

    /// Skips ahead to `key`, which costs far less than a new scan.
    pub fn skip_to(&mut self, key: Key) {
        self.next = key;
    }

    fn step(&mut self) -> Result<Option<(Key, Vec<u8>)>, Error> {
        while self.next < self.end {
            meter::touch();
            let flushes = self.store.layers.read().flushes;
            let stored = match &mut self.stored {
                Some((stored, seen)) if *seen == flushes => stored,
                stale => {
                    let mut options = ReadOptions::default();
                    options.set_iterate_upper_bound(&self.end[..]);
                    let mut stored = self.store.db.raw_iterator_opt(options);
                    stored.seek(&self.next[..]);
                    &mut stale.insert((stored, flushes)).0
                }
            };
            advance(stored, &self.next);
            stored.status()?;

            let layers = self.store.layers.read();
            if layers.flushes != flushes {
                continue;
            }
            let changed = layers.iter().filter_map(|layer| layer.first_from(&self.next)).map(|key| &key[..]);
            let Some(key) = changed.chain(stored.key()).min().map(Key::from).filter(|key| *key < self.end) else {
                break;
            };
            let value = layers.get(&key).unwrap_or(stored.value()).map(<[u8]>::to_vec);
            self.next = key.clone().successor();
            if let Some(value) = value {
                return Ok(Some((key, value)));
            }
            // RocksDB holds the keys of a cleared range until the next flush, and there may be millions.
            if let Some(end) = layers.iter().filter_map(|layer| layer.cleared_until(&key)).max().cloned() {
                drop(layers);
                advance(stored, &end);
            }
        }
        Ok(None)
    }
}

fn advance(stored: &mut DBRawIterator<'_>, target: &Key) {
    let mut steps = 0;
    while stored.key().is_some_and(|key| key < &target[..]) {
        if steps == STEPS_PER_SEEK {
            return stored.seek(&target[..]);
        }
        stored.next();
        steps += 1;
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<(Key, Vec<u8>), Error>;

    fn next(&mut self) -> Option<Self::Item> {
        self.step().transpose()
    }
}
