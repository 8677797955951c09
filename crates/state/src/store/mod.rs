//! RocksDB behind a write-back layer.
//!
//! Apply changes only memory. A flush writes each changed key once, in one batch with the mark that says how far the
//! log is applied, so RocksDB needs no log of its own. One thread writes; any number read. No lock is held across a
//! disk read, so a reader may see one write of a command before the next.

mod layer;
mod scan;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::RwLock;
use prost::Message;
use rocksdb::checkpoint::Checkpoint;
use rocksdb::{
    BlockBasedOptions, Cache, DB, DBCompressionType, IteratorMode, LogLevel, LruCacheOptions, ReadOptions, WriteBatch,
    WriteOptions,
};

use self::layer::Layer;
use self::scan::Scan;
use crate::keys::{Key, Table};
use crate::{Error, meter};

pub const FORMAT_VERSION: u32 = 3;
const BLOCK_CACHE_LEN: usize = 16 << 20;
/// The cache has few shards, because a file's filter can take a megabyte, and one that does not fit into its shard is
/// read again for every lookup.
const CACHE_SHARD_BITS: i32 = 2;
const FIRST_LEVEL_LEN: u64 = 32 << 20;
const FILE_LEN: u64 = 8 << 20;
const FLUSHES_PER_COMPACTION: i32 = 8;
/// Files go to the disk in pieces of this size, so that a sync of the log never queues behind a whole one.
const WRITE_BACK_LEN: u64 = 1 << 20;
const RESTORE_BATCH_LEN: usize = 4 << 20;

pub struct Store {
    db: DB,
    layers: RwLock<Layers>,
    /// A counter that goes up as a restore starts and as it ends, so it is odd during one.
    epoch: AtomicU64,
}

#[derive(Default)]
struct Layers {
    /// The changes since the last freeze.
    dirty: Layer,
    /// The layer that is on its way into RocksDB.
    frozen: Option<Arc<Layer>>,
    /// The layer that was flushed last, as a cache. What changed then is likely to change again, such as the end of
    /// each busy queue.
    flushed: Option<Arc<Layer>>,
    /// A counter of the changes to RocksDB, by which a scan notices that its iterator is stale.
    flushes: u64,
}

impl Layers {
    fn iter(&self) -> impl Iterator<Item = &Layer> {
        [&self.dirty].into_iter().chain(self.frozen.as_deref())
    }

    fn get(&self, key: &Key) -> Option<Option<&[u8]>> {
        self.iter().chain(self.flushed.as_deref()).find_map(|layer| layer.get(key))
    }
}

fn options() -> rocksdb::Options {
    let mut blocks = BlockBasedOptions::default();
    let mut cache = LruCacheOptions::default();
    cache.set_capacity(BLOCK_CACHE_LEN);
    cache.set_num_shard_bits(CACHE_SHARD_BITS);
    blocks.set_block_cache(&Cache::new_lru_cache_opts(&cache));
    blocks.set_cache_index_and_filter_blocks(true);
    blocks.set_bloom_filter(10.0, false);
    let mut options = rocksdb::Options::default();
    options.create_if_missing(true);
    options.set_block_based_table_factory(&blocks);
    // The index is small beside the log, and compressing it takes as much CPU as all the rest of RocksDB.
    options.set_compression_type(DBCompressionType::None);
    // Every flush spans all tables, so compacting it rewrites the whole level below. Further down, most files hold
    // keys that only ever ascend, and move without being rewritten.
    options.set_max_bytes_for_level_base(FIRST_LEVEL_LEN);
    options.set_target_file_size_base(FILE_LEN);
    options.set_level_zero_file_num_compaction_trigger(FLUSHES_PER_COMPACTION);
    options.set_bytes_per_sync(WRITE_BACK_LEN);
    options.set_max_open_files(256);
    options.set_log_level(LogLevel::Warn);
    options.set_keep_log_file_num(2);
    options.set_stats_dump_period_sec(0);
    options
}

impl Store {
    pub fn open(dir: &Path) -> Result<Self, Error> {
        let store = Self::new(DB::open(&options(), dir)?)?;
        // Without a mark, the store is new or a restore was cut short.
        if store.mark()?.is_none() {
            store.wipe()?;
        }
        Ok(store)
    }

    pub fn open_read_only(dir: &Path) -> Result<Self, Error> {
        // RocksDB would create the directory.
        if !dir.join("CURRENT").exists() {
            return Err(Error::Absent(dir.to_owned()));
        }
        Self::new(DB::open_for_read_only(&options(), dir, false)?)
    }

    fn new(db: DB) -> Result<Self, Error> {
        let store = Self { db, layers: RwLock::default(), epoch: AtomicU64::new(0) };
        match store.get::<u32>(&Table::Format.key())? {
            Some(FORMAT_VERSION) | None => Ok(store),
            Some(found) => Err(Error::Format { found, known: FORMAT_VERSION }),
        }
    }

    /// Runs a read that takes a missing key for damage. Any key may be missing during a restore, so such damage is then
    /// reported as [`Error::Overtaken`].
    pub fn unless_restored<T>(&self, read: impl FnOnce() -> Result<T, Error>) -> Result<T, Error> {
        let epoch = self.epoch.load(Ordering::SeqCst);
        match read() {
            Err(Error::Damaged(_)) if epoch % 2 == 1 || epoch != self.epoch.load(Ordering::SeqCst) => {
                Err(Error::Overtaken)
            }
            result => result,
        }
    }

    /// Passes the key's value to `look`, which may run under a lock.
    pub fn read<T>(&self, key: &Key, look: impl FnOnce(&[u8]) -> T) -> Result<Option<T>, Error> {
        meter::touch();
        if let Some(value) = self.layers.read().get(key) {
            return Ok(value.map(look));
        }
        Ok(self.db.get_pinned(&key[..])?.map(|value| look(&value)))
    }

    pub fn get<M: Message + Default>(&self, key: &Key) -> Result<Option<M>, Error> {
        Ok(self.read(key, |value| M::decode(value))?.transpose()?)
    }

    pub fn scan(&self, start: Key, end: Key) -> Scan<'_> {
        Scan::new(self, start, end)
    }

    pub fn records<M: Message + Default>(&self, prefix: Key) -> impl Iterator<Item = Result<(Key, M), Error>> {
        let end = prefix.prefix_end();
        self.scan(prefix, end).map(|item| item.and_then(|(key, value)| Ok((key, M::decode(&value[..])?))))
    }

    pub fn put(&self, key: Key, record: &impl Message) {
        meter::touch();
        self.layers.write().dirty.edit(key, false, |value| encode(record, value));
    }

    /// Like [`put`](Self::put), for a key that has no value yet. Deleting it before the next flush leaves no tombstone.
    pub fn insert(&self, key: Key, record: &impl Message) {
        meter::touch();
        self.layers.write().dirty.edit(key, true, |value| encode(record, value));
    }

    /// Like [`insert`](Self::insert), for a value that is no protocol buffer.
    pub fn insert_bytes(&self, key: Key, bytes: Vec<u8>) {
        meter::touch();
        self.layers.write().dirty.edit(key, true, |value| *value = bytes);
    }

    /// Adds bytes to the end of a value, which must exist.
    pub fn append(&self, key: Key, bytes: &[u8]) -> Result<(), Error> {
        if !self.layers.write().dirty.try_append(&key, bytes) {
            let whole = self.read(&key, |old| [old, bytes].concat())?.ok_or(Error::Damaged("a page is missing"))?;
            self.layers.write().dirty.edit(key, false, |value| *value = whole);
        }
        Ok(())
    }

    pub fn delete(&self, key: Key) {
        meter::touch();
        self.layers.write().dirty.delete(key);
    }

    /// Deletes every key with the prefix.
    pub fn clear(&self, prefix: Key) {
        let end = prefix.prefix_end();
        self.clear_range(prefix..end);
    }

    pub fn clear_range(&self, keys: Range<Key>) {
        if !keys.is_empty() {
            meter::touch();
            self.layers.write().dirty.clear(keys);
        }
    }

    /// Reads about `len_max` bytes of what is flushed, and returns the key at which to go on.
    pub fn verify(&self, start: &[u8], len_max: usize) -> Result<Option<Vec<u8>>, Error> {
        let mut options = ReadOptions::default();
        options.set_verify_checksums(true);
        options.fill_cache(false);
        let (mut stored, mut len) = (self.db.raw_iterator_opt(options), 0);
        stored.seek(start);
        while let Some((key, value)) = stored.item() {
            if len > 0 && len >= len_max {
                return Ok(Some(key.to_vec()));
            }
            len += key.len() + value.len();
            stored.next();
        }
        Ok(stored.status().map(|()| None)?)
    }

    pub fn dirty_len(&self) -> usize {
        self.layers.read().dirty.len
    }

    pub fn mark(&self) -> Result<Option<Vec<u8>>, Error> {
        Ok(self.db.get(&Table::Mark.key()[..])?)
    }

    /// Sets aside the changes so far, which the next [`flush`](Self::flush) writes.
    pub fn freeze(&self) -> Result<(), Error> {
        let mut layers = self.layers.write();
        // A frozen layer that is still there has failed to be written, and a later mark would vouch for it.
        if layers.frozen.is_some() {
            return Err(Error::Unflushed);
        }
        layers.frozen = Some(Arc::new(std::mem::take(&mut layers.dirty)));
        Ok(())
    }

    pub fn flush(&self, mark: &[u8]) -> Result<(), Error> {
        let frozen = self.layers.read().frozen.clone().expect("a freeze comes before each flush");
        let mut batch = WriteBatch::default();
        frozen.write_to(&mut batch);
        batch.put(&Table::Mark.key()[..], mark);
        self.write(batch)?;
        let mut layers = self.layers.write();
        layers.frozen = None;
        let outdated = layers.flushed.replace(frozen);
        layers.flushes += 1;
        // Freeing a layer takes milliseconds, so the lock is released first.
        drop((layers, outdated));
        Ok(self.db.flush()?)
    }

    pub fn checkpoint(&self, dir: &Path) -> Result<(), Error> {
        Ok(Checkpoint::new(&self.db)?.create_checkpoint(dir)?)
    }

    /// Replaces all contents with the checkpoint in `dir`, and then calls `reload` to rebuild what is kept in memory.
    pub fn restore(&self, dir: &Path, reload: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let source = Self::open_read_only(dir)?;
        self.epoch.fetch_add(1, Ordering::SeqCst);
        let restored = self.replace_with(&source.db).and_then(|()| reload());
        self.epoch.fetch_add(1, Ordering::SeqCst);
        restored
    }

    fn replace_with(&self, source: &DB) -> Result<(), Error> {
        self.wipe()?;
        let (mut batch, mark) = (WriteBatch::default(), Table::Mark.key());
        for item in source.iterator(IteratorMode::Start) {
            let (key, value) = item?;
            if *key != *mark {
                batch.put(key, value);
            }
            if batch.size_in_bytes() >= RESTORE_BATCH_LEN {
                self.write(std::mem::take(&mut batch))?;
            }
        }
        if let Some(value) = source.get(&mark[..])? {
            batch.put(&mark[..], value);
        }
        self.write(batch)?;
        Ok(self.db.flush()?)
    }

    fn wipe(&self) -> Result<(), Error> {
        let mut batch = WriteBatch::default();
        batch.delete_range([0], [u8::MAX]);
        batch.put(&Table::Format.key()[..], FORMAT_VERSION.encode_to_vec());
        self.write(batch)?;
        let mut layers = self.layers.write();
        *layers = Layers { flushes: layers.flushes + 1, ..Layers::default() };
        Ok(())
    }

    fn write(&self, batch: WriteBatch) -> Result<(), Error> {
        let mut options = WriteOptions::default();
        options.disable_wal(true);
        Ok(self.db.write_opt(batch, &options)?)
    }
}

fn encode(record: &impl Message, value: &mut Vec<u8>) {
    value.clear();
    value.reserve(record.encoded_len());
    record.encode_raw(value);
}
