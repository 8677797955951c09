//! The commit log as openraft's log store.
//!
//! The log is also the message store. So apply gets an entry only after the local sync, a purge deletes nothing, and a
//! damaged entry is repaired rather than reported to Raft.

use std::fmt::Debug;
use std::io;
use std::ops::{Bound, Range, RangeBounds};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ferrymq_commitlog::Record;
use futures::{Stream, StreamExt, TryStreamExt, stream};
use openraft::storage::{IOFlushed, RaftLogStorage};
use openraft::{EntryPayload, LogIdOptionExt, LogState, RaftLogReader};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, watch};

use crate::codec::{decode_log_id, decode_record, encode_record};
use crate::host::blocking;
use crate::log_access::{Done, completed, read_run};
use crate::repair::Repairer;
use crate::types::{Entry, LeaderId, LogId, Types, Vote};
use crate::votes::Votes;
use crate::{Disk, Options, ReplicaId};

/// The most bytes in one replication request, and in one step of a replay. A single entry may be larger.
const READ_LEN: usize = 2 << 20;
/// The most bytes that wait for a sync. A leader can commit without its own disk, so if that disk stalls, appends wait
/// here rather than fill the memory.
const UNSYNCED_MAX: usize = 128 << 20;
/// How many entries past the applied ones are handed to openraft with their data.
const READ_AHEAD: u64 = 16;
/// How many entries at the end of a committed range may have a proposer waiting for them inside openraft.
const AWAITED_MAX: u64 = 4096;
/// The leader in the id of a placeholder. No group reaches this term.
const NO_LEADER: LeaderId = LeaderId { term: u64::MAX, node_id: ReplicaId(0) };

/// An entry without data, which tells apply to read the log itself up to and including `index`.
fn placeholder(index: u64) -> Entry {
    Entry { log_id: LogId::new(NO_LEADER, index), payload: EntryPayload::Blank }
}

pub(crate) fn is_placeholder(entry: &Entry) -> bool {
    entry.log_id.leader_id == NO_LEADER
}

#[derive(Clone)]
pub struct LogStore(Arc<Shared>);

struct Shared {
    disk: Arc<Disk>,
    repairer: Arc<Repairer>,
    /// Every entry below this index is durable.
    synced_end: watch::Sender<u64>,
    unsynced_room: Arc<Semaphore>,
    votes: Votes,
    /// The last entry that Raft has given up. The disk's copy follows before any file is deleted.
    purged: Mutex<Option<LogId>>,
}

impl LogStore {
    pub(crate) fn new(disk: Arc<Disk>, options: &Options, repairer: Arc<Repairer>) -> Self {
        let synced_end = watch::Sender::new(disk.log.range().end);
        let (unsynced_room, votes) = (Arc::new(Semaphore::new(UNSYNCED_MAX)), Votes::new(disk.clone(), options));
        let purged = Mutex::new(disk.hard_state.get().purged.map(decode_log_id));
        Self(Arc::new(Shared { disk, repairer, synced_end, unsynced_room, votes, purged }))
    }

    pub(crate) fn votes(&self) -> &Votes {
        &self.0.votes
    }

    /// Whether the log holds, or has purged, the entry.
    pub(crate) async fn covers(&self, id: LogId) -> io::Result<bool> {
        let found = self.read(self.clamp(id.index..=id.index)).await?;
        Ok(found.first().map_or(self.purged() >= Some(id), |entry| entry.log_id == id))
    }

    pub(crate) fn purged(&self) -> Option<LogId> {
        *self.0.purged.lock()
    }

    fn clamp(&self, wanted: impl RangeBounds<u64>) -> Range<u64> {
        let start = match wanted.start_bound() {
            Bound::Included(&start) => start,
            Bound::Excluded(&start) => start.saturating_add(1),
            Bound::Unbounded => 0,
        };
        let end = match wanted.end_bound() {
            Bound::Included(&end) => end.saturating_add(1),
            Bound::Excluded(&end) => end,
            Bound::Unbounded => u64::MAX,
        };
        let held = self.0.disk.log.range();
        start.max(held.start).max(self.purged().next_index())..end.min(held.end)
    }

    /// Reads the start of `range`, up to about `READ_LEN` bytes. It waits for a damaged entry to be repaired.
    pub(crate) async fn read(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let mut records = read_run(range.clone(), READ_LEN, |index| Ok(self.0.disk.log.cached(index)))?;
        while records.is_empty() && !range.is_empty() {
            let (disk, wanted) = (self.0.disk.clone(), range.clone());
            match blocking(move || read_run(wanted, READ_LEN, |index| disk.log.read(index))).await {
                Ok(found) if found.is_empty() => break,
                Ok(found) => records = found,
                Err(damage) if damage.is_damage() => {
                    self.0.repairer.require(range.start, &damage).await.map_err(io::Error::other)?;
                }
                Err(error) => return Err(error.into()),
            }
        }
        Ok(records.into_iter().map(decode_record).collect::<Result<_, _>>()?)
    }

    /// Does what [`read`](Self::read) does, and fails if the log lacks the first entry.
    pub(crate) async fn read_held(&self, range: Range<u64>) -> io::Result<Vec<Entry>> {
        let entries = Some(self.read(range.clone()).await?).filter(|entries| !entries.is_empty());
        entries.ok_or_else(|| io::Error::other(format!("entry {} is missing from the log", range.start)))
    }

    /// Waits until every entry before `end` is durable.
    pub(crate) async fn wait_until_synced(&self, end: u64) {
        // The sender lives in `self`, so this cannot fail.
        _ = self.0.synced_end.subscribe().wait_for(|&synced_end| synced_end >= end).await;
    }

    fn chunks(&self, range: Range<u64>) -> impl Stream<Item = io::Result<Vec<Entry>>> + Send + use<> {
        stream::try_unfold((self.clone(), range), |(store, range)| async move {
            if range.is_empty() {
                return Ok(None);
            }
            let entries = store.read_held(range.clone()).await?;
            let rest = range.start + entries.len() as u64..range.end;
            Ok(Some((entries, (store, rest))))
        })
    }

    /// Waits for a request to the log's thread, after which the whole log is durable.
    async fn settle(&self, request: impl FnOnce(Done)) -> io::Result<()> {
        completed(request).await?;
        self.0.synced_end.send_replace(self.0.disk.log.range().end);
        Ok(())
    }
}

impl RaftLogReader<Types> for LogStore {
    /// Apply reads through here. Waiting for the local sync keeps the index from getting ahead of the log, which
    /// openraft would answer at the next start by purging the log.
    ///
    /// openraft collects the whole stream before it applies any of it, and the range may be the whole log. So batches
    /// that apply will not reach at once are replaced by placeholders. The end of the range keeps one item for each
    /// entry, and its membership entries stay whole, because openraft answers their proposers from the items.
    async fn entries_stream<R>(&mut self, range: R) -> impl Stream<Item = io::Result<Entry>> + Send
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        let range = self.clamp(range);
        self.wait_until_synced(range.end).await;
        let near_end = self.0.disk.committed_end.load(Ordering::Acquire) + READ_AHEAD;
        let shrink = move |entry: Entry| match entry.payload {
            EntryPayload::Normal(_) if entry.log_id.index >= near_end => placeholder(entry.log_id.index),
            _ => entry,
        };
        let awaited = range.end.saturating_sub(AWAITED_MAX).max(range.start)..range.end;
        let earlier = (range.start < awaited.start).then(|| Ok(placeholder(awaited.start - 1)));
        let entries = self.chunks(awaited).map_ok(|entries| stream::iter(entries).map(Ok)).try_flatten();
        stream::iter(earlier).chain(entries.map_ok(shrink))
    }

    async fn try_get_log_entries<R>(&mut self, range: R) -> io::Result<Vec<Entry>>
    where
        R: RangeBounds<u64> + Clone + Debug + Send,
    {
        self.chunks(self.clamp(range)).try_concat().await
    }

    /// Replication may still ask for entries that Raft has just purged. It must get those or none, never later ones.
    async fn limited_get_log_entries(&mut self, start: u64, end: u64) -> io::Result<Vec<Entry>> {
        self.read(start..end.min(self.0.disk.log.range().end)).await
    }

    async fn read_vote(&mut self) -> io::Result<Option<Vote>> {
        Ok(self.0.votes.current().await)
    }
}

impl RaftLogStorage<Types> for LogStore {
    type LogReader = Self;

    async fn get_log_state(&mut self) -> io::Result<LogState<Types>> {
        let held = self.clamp(..);
        let last = self.read(held.end.saturating_sub(1).max(held.start)..held.end).await?;
        let purged = self.purged();
        Ok(LogState { last_purged_log_id: purged, last_log_id: last.first().map(|entry| entry.log_id).or(purged) })
    }

    async fn get_log_reader(&mut self) -> Self {
        self.clone()
    }

    async fn save_vote(&mut self, vote: &Vote) -> io::Result<()> {
        // A vote must not overtake an append.
        self.settle(|done| self.0.disk.log.append(Vec::new(), done)).await?;
        Ok(self.0.votes.cast(*vote).await?)
    }

    async fn append<I>(&mut self, entries: I, callback: IOFlushed<Types>) -> io::Result<()>
    where
        I: IntoIterator<Item = Entry> + Send,
        I::IntoIter: Send,
    {
        let log = &self.0.disk.log;
        let mut entries = entries.into_iter().peekable();
        let first = entries.peek().map_or(log.range().end, |entry| entry.log_id.index);
        if first != log.range().end {
            if !self.clamp(..).is_empty() {
                return Err(io::Error::other(format!("entry {first} does not continue the log at {:?}", log.range())));
            }
            self.settle(|done| log.restart_at(first, done)).await?;
        }

        let records: Vec<Record> = entries.map(encode_record).collect();
        let len = records.iter().map(Record::stored_len).sum::<usize>().min(UNSYNCED_MAX);
        let room = self.0.unsynced_room.clone().acquire_many_owned(len as u32).await.map_err(io::Error::other)?;
        let (end, synced_end) = (first + records.len() as u64, self.0.synced_end.clone());
        log.append(records, move |result| {
            drop(room);
            if result.is_ok() {
                synced_end.send_replace(end);
            }
            callback.io_completed(result.map_err(io::Error::from));
        });
        Ok(())
    }

    async fn truncate_after(&mut self, last: Option<LogId>) -> io::Result<()> {
        self.settle(|done| self.0.disk.log.truncate(last.next_index(), done)).await
    }

    /// Only moves a floor. The entries below it may still hold the bodies of messages. Raft does nothing else until
    /// this returns, so the write to the disk is left to the trim.
    async fn purge(&mut self, id: LogId) -> io::Result<()> {
        *self.0.purged.lock() = Some(id);
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use ferrymq_commitlog::MemoryFs;
    use openraft::storage::RaftLogStorageExt;

    use super::*;
    use crate::LocalMember;
    use crate::batch::{Batch, Origin};

    fn store(dir: &std::path::Path, segment_len: usize) -> LogStore {
        let alone = Options::new("c", "g", 1, [(1, String::new())].into());
        let options = Options { segment_len, reserve_len: Some(0), ..alone };
        LocalMember::new(Disk::open(Arc::new(MemoryFs::default()), dir, &options).unwrap(), options).log_store()
    }

    fn id(index: u64) -> LogId {
        LogId::new(LeaderId { term: 1, node_id: ReplicaId(1) }, index)
    }

    #[tokio::test]
    async fn openraft_holds_little_of_a_long_committed_range() {
        const END: u64 = 2 * AWAITED_MAX;
        let dir = tempfile::tempdir().unwrap();
        let mut store = store(dir.path(), 1 << 20);
        let origin = Origin { replica: ReplicaId(1), boot: 1, sequence: 0 };
        let payload = |index| match index == END - 2 {
            true => EntryPayload::Membership(Default::default()),
            false => EntryPayload::Normal(Batch { origin, era: 0, stamp_millis: 0, data: "body".into() }),
        };
        let entries = (0..END).map(|index| Entry { log_id: id(index), payload: payload(index) });
        store.blocking_append(entries).await.unwrap();
        let mut read = async |range| {
            let items: Vec<Entry> = store.entries_stream(range).await.try_collect().await.unwrap();
            (
                items.len() as u64,
                Vec::from_iter(items.iter().filter(|it| !is_placeholder(it)).map(|it| it.log_id.index)),
            )
        };
        assert_eq!(read(0..100).await, (100, Vec::from_iter(0..READ_AHEAD)));
        assert_eq!(read(0..END).await, (AWAITED_MAX + 1, vec![END - 2]));
    }

    #[tokio::test]
    async fn replication_never_gets_later_entries_than_it_has_asked_for() {
        let dir = tempfile::tempdir().unwrap();
        let mut store = store(dir.path(), 512);
        for index in 0..50 {
            store.blocking_append([Entry { log_id: id(index), payload: EntryPayload::Blank }]).await.unwrap();
        }
        store.purge(id(39)).await.unwrap();
        store.0.disk.log.discard_before(20).unwrap();
        assert_eq!(store.limited_get_log_entries(30, 50).await.unwrap()[0].log_id, id(30));
        assert!(store.limited_get_log_entries(0, 50).await.unwrap().is_empty());
    }
}
