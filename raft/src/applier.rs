//! Feeds committed batches to the state machine, each exactly once, and keeps its durable state recent.
//!
//! The state is never flushed after a failed apply or flush, and each flush stores how far the log was applied
//! atomically with the state. So a restart replays exactly the entries that the stored state lacks.

use std::collections::VecDeque;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use bytes::Bytes;
use ferrymq_proto::raft as pb;
use futures::{Stream, TryStreamExt};
use openraft::storage::{EntryResponder, RaftStateMachine};
use openraft::type_config::alias::{SnapshotMetaOf, SnapshotOf};
use openraft::{EntryPayload, LogIdOptionExt, RaftSnapshotBuilder};
use parking_lot::Mutex;
use prost::Message;
use tokio::sync::{Notify, watch};

use crate::batch::{NextBatches, Origin};
use crate::clock::{AppliedTime, Clocks};
use crate::codec::{
    decode_log_id, decode_membership, decode_origin, encode_log_id, encode_membership, encode_origin, required,
};
use crate::host::blocking;
use crate::lifecycle::Lifecycle;
use crate::log_store::{LogStore, is_placeholder};
use crate::peers::Peers;
use crate::proposals::{Proposals, ReusedBoot};
use crate::types::{Entry, LogId, StoredMembership, Types, data_len};
use crate::{CommittedBatch, Disk, Durable, Error, Stamp, StateMachine, Stored, rollback, skips};

/// A flush starts once this much of the log would have to be replayed, and apply waits at four times as much. A node
/// picks one of these by its id, because members apply the same log and would otherwise all be slowed at the same
/// moment.
const UNFLUSHED_LENS: [usize; 3] = [56 << 20, 64 << 20, 72 << 20];
/// A flush also starts once the state machine holds this much for it.
const DIRTY_LEN: usize = 16 << 20;
/// The most entries that one trip to a blocking thread replays. One read of the log bounds their bytes.
const STEP_ENTRIES_MAX: u64 = 2048;

/// openraft, with this crate's types and state machine.
pub(crate) type Raft = openraft::Raft<Types, Applier>;

/// A state machine without the type of its outcomes, so that openraft is compiled once, in this crate.
trait Machine: Send {
    fn apply(&mut self, origin: Origin, batch: CommittedBatch<'_>) -> io::Result<Result<(), ReusedBoot>>;
    fn durable(&mut self) -> &mut dyn Durable;
}

impl<M: StateMachine> Machine for (M, Arc<Proposals<M::Outcome>>) {
    fn apply(&mut self, origin: Origin, batch: CommittedBatch<'_>) -> io::Result<Result<(), ReusedBoot>> {
        let outcomes = self.0.apply(batch)?;
        Ok(self.1.applied(origin, batch.data, outcomes))
    }

    fn durable(&mut self) -> &mut dyn Durable {
        &mut self.0
    }
}

/// How far the log is applied, and what this crate derives from it. It is stored as the mark of each flush.
#[derive(Clone, Default)]
pub(crate) struct Applied {
    pub last: Option<LogId>,
    pub membership: StoredMembership,
    pub expected: NextBatches,
    pub time: AppliedTime,
    floor: u64,
    /// The skips that were in force when the state passed their entries.
    pub skipped: Vec<pb::LogId>,
}

impl Applied {
    pub fn encode(&self) -> pb::Applied {
        let gaps = self.time.gaps.iter().map(|gap| pb::applied::Gap { start_millis: gap.start, end_millis: gap.end });
        pb::Applied {
            last: self.last.map(encode_log_id),
            membership_id: self.membership.log_id().map(encode_log_id),
            membership: Some(encode_membership(self.membership.membership())),
            origins: self.expected.iter().map(encode_origin).collect(),
            time_millis: self.time.now.millis,
            era: self.time.now.era,
            gaps: gaps.collect(),
            floor: self.floor,
            skipped: self.skipped.clone(),
        }
    }

    pub fn decode(applied: pb::Applied) -> io::Result<Self> {
        let membership = decode_membership(required(applied.membership, "membership")?)?;
        Ok(Self {
            last: applied.last.map(decode_log_id),
            membership: StoredMembership::new(applied.membership_id.map(decode_log_id), membership),
            expected: applied.origins.into_iter().map(decode_origin).collect(),
            time: AppliedTime {
                now: Stamp { era: applied.era, millis: applied.time_millis },
                gaps: applied.gaps.iter().map(|gap| gap.start_millis..gap.end_millis).collect(),
            },
            floor: applied.floor,
            skipped: applied.skipped,
        })
    }

    pub fn of_mark(mark: Option<Bytes>) -> io::Result<Self> {
        mark.map_or_else(|| Ok(Self::default()), |mark| Self::decode(pb::Applied::decode(mark)?))
    }
}

struct State {
    machine: Box<dyn Machine>,
    applied: Applied,
    unflushed_len: usize,
    flush_len: usize,
}

impl State {
    /// How many times the unflushed work exceeds the threshold that starts a flush.
    fn pressure(&mut self) -> usize {
        (self.unflushed_len / self.flush_len).max(self.machine.durable().dirty_len() / DIRTY_LEN)
    }

    fn apply(&mut self, disk: &Arc<Disk>, entry: Entry) -> io::Result<()> {
        let id = encode_log_id(entry.log_id);
        let skips = skips::before_apply(disk, id)?;
        self.applied.skipped.extend(&skips);
        self.unflushed_len += cost(&entry);
        self.applied.last = Some(entry.log_id);
        match entry.payload {
            EntryPayload::Blank => {}
            EntryPayload::Membership(membership) => {
                self.applied.membership = StoredMembership::new(Some(entry.log_id), membership);
            }
            EntryPayload::Normal(batch) => {
                if self.applied.expected.admit(batch.origin) {
                    let rewound_millis =
                        self.applied.time.advance(Stamp { era: batch.era, millis: batch.stamp_millis });
                    let (index, time_millis) = (entry.log_id.index, self.applied.time.now.millis);
                    let data = if skips.contains(&id) {
                        tracing::warn!(entry = index, "skipping an entry, as an operator has ordered");
                        &[][..]
                    } else {
                        &batch.data
                    };
                    let committed = CommittedBatch { index, time_millis, rewound_millis, data };
                    if skips::naming_failure(disk, id, || self.machine.apply(batch.origin, committed))?.is_err() {
                        let cause = rollback::reused_boot(disk, batch.origin.boot);
                        disk.renew_identity(&cause)?;
                        return Err(io::Error::new(io::ErrorKind::Interrupted, cause));
                    }
                }
            }
        }
        Ok(())
    }
}

/// What it takes to replay an entry, in bytes. Even an empty one takes a read.
fn cost(entry: &Entry) -> usize {
    1024 + data_len(entry)
}

#[derive(Clone)]
pub struct Applier(Arc<Shared>);

struct Shared {
    state: Mutex<State>,
    /// This lock is held through a whole flush, and is taken before `state`.
    flushing: Mutex<()>,
    flush_wanted: Notify,
    /// Every entry below this index is applied.
    applied_end: watch::Sender<u64>,
    floor: AtomicU64,
    time: Mutex<AppliedTime>,
    clocks: Arc<Clocks>,
    /// The first failure of an apply or a flush. After it the state does not match `applied`, so a flush would make the
    /// next start skip entries.
    failure: Mutex<Option<(io::ErrorKind, String)>>,
    stored: Arc<dyn Stored>,
    disk: Arc<Disk>,
    log: LogStore,
}

impl Shared {
    fn check(&self) -> io::Result<()> {
        self.failure.lock().clone().map_or(Ok(()), |(kind, cause)| Err(io::Error::new(kind, cause)))
    }

    /// Passes `result` on, and remembers it if it is the first failure.
    fn noting<T>(&self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| _ = self.failure.lock().get_or_insert_with(|| (error.kind(), error.to_string())))
    }

    /// Shows the other tasks how far apply has come.
    fn publish(&self, state: &mut State) {
        // No snapshot could reach a floor past the applied entries, and the trim would wait for one for ever.
        state.applied.floor = state.machine.durable().floor().min(state.applied.last.index().unwrap_or(0));
        self.floor.store(state.applied.floor, Ordering::Relaxed);
        if std::mem::replace(&mut *self.time.lock(), state.applied.time.clone()).now != state.applied.time.now {
            self.clocks.note_applied(state.applied.time.now);
        }
        self.disk.committed_end.store(state.applied.last.next_index(), Ordering::Release);
        self.applied_end.send_replace(state.applied.last.next_index());
    }

    /// Applies the entries, and returns the index after the last one that is applied.
    fn apply(&self, entries: Vec<Entry>) -> io::Result<u64> {
        let mut state = self.state.lock();
        self.check()?;
        let before = state.pressure();
        for entry in entries {
            self.noting(state.apply(&self.disk, entry))?;
        }
        self.publish(&mut state);
        let (after, applied_end) = (state.pressure(), state.applied.last.next_index());
        drop(state);
        if before == 0 && after > 0 {
            self.flush_wanted.notify_one();
        }
        if after >= 4 {
            self.flush(|_| Ok(()))?;
        }
        Ok(applied_end)
    }

    /// Makes the state durable, and runs `then` on what was flushed before any other flush can begin.
    fn flush<T>(&self, then: impl FnOnce(Applied) -> io::Result<T>) -> io::Result<T> {
        let _flushing = self.flushing.lock();
        let mut state = self.state.lock();
        self.check()?;
        let applied = state.applied.clone();
        let changed = std::mem::take(&mut state.unflushed_len) > 0;
        let flush = changed.then(|| state.machine.durable().flush(Bytes::from(applied.encode().encode_to_vec())));
        drop(state);
        // The state machine writes past the file system that would make room when it is needed.
        _ = self.disk.volume.adjust();
        self.noting(flush.map_or(Ok(()), |flush| flush()).and_then(|()| then(applied)))
    }

    fn take_snapshot(&self) -> io::Result<pb::Snapshot> {
        let Disk { snapshots, .. } = &*self.disk;
        self.flush(|applied| {
            snapshots.save(self.disk.replica_id(), applied.encode(), |dir| self.stored.checkpoint(dir))
        })
    }

    fn for_raft(&self, snapshot: pb::Snapshot) -> io::Result<SnapshotOf<Types, PathBuf>> {
        let applied = Applied::decode(required(snapshot.applied, "applied state")?)?;
        let meta = SnapshotMetaOf::<Types> { last_log_id: applied.last, last_membership: applied.membership };
        Ok(openraft::Snapshot { meta, snapshot: self.disk.snapshots.dir_of(snapshot.id) })
    }
}

impl Applier {
    pub(crate) fn new<M: StateMachine>(
        peers: &Peers,
        log: LogStore,
        machine: M,
        proposals: Arc<Proposals<M::Outcome>>,
    ) -> io::Result<Self> {
        let (disk, clocks) = (peers.disk.clone(), peers.clocks.clone());
        let (applied, stored) = (Applied::of_mark(machine.mark()?)?, machine.stored());
        let flush_len = UNFLUSHED_LENS[peers.options.node_id as usize % UNFLUSHED_LENS.len()];
        let state = Mutex::new(State { machine: Box::new((machine, proposals)), applied, unflushed_len: 0, flush_len });
        let (flushing, flush_wanted, applied_end, floor, time, failure) = Default::default();
        let shared =
            Shared { state, flushing, flush_wanted, applied_end, floor, time, clocks, failure, stored, disk, log };
        shared.publish(&mut shared.state.lock());
        Ok(Self(Arc::new(shared)))
    }

    pub(crate) fn floor(&self) -> u64 {
        self.0.floor.load(Ordering::Relaxed)
    }

    pub(crate) fn time(&self) -> AppliedTime {
        self.0.time.lock().clone()
    }

    /// Finds the cause of an error that came through Raft, which reports every fault as text.
    pub(crate) fn explain(&self, lifecycle: &Lifecycle, error: Error) -> Error {
        match (lifecycle.fault(), self.0.check(), error) {
            (Some(fault), ..) => fault,
            (None, Err(failure), _) => self.0.disk.state_failed(&failure),
            (None, Ok(()), Error::Fatal(cause)) if self.0.disk.volume.failure().is_some() => Error::DiskFailed(cause),
            (None, Ok(()), error) => error,
        }
    }

    pub(crate) async fn applied(&self) -> Applied {
        self.run(|shared| shared.state.lock().applied.clone()).await
    }

    pub(crate) async fn take_snapshot(&self) -> io::Result<()> {
        self.run(|shared| shared.take_snapshot().map(drop)).await
    }

    pub(crate) async fn verify(&self, from: Vec<u8>, len: usize) -> io::Result<Option<Vec<u8>>> {
        self.run(move |shared| shared.stored.verify(&from, len)).await
    }

    pub(crate) async fn restore(&self, dir: PathBuf) -> io::Result<()> {
        self.run(move |shared| {
            let flushing = shared.flushing.lock();
            let mut state = shared.state.lock();
            state.machine.durable().restore(&dir)?;
            state.applied = Applied::of_mark(state.machine.durable().mark()?)?;
            shared.publish(&mut state);
            drop((state, flushing));
            shared.take_snapshot().map(drop)
        })
        .await
    }

    /// The index after the last applied entry.
    pub(crate) fn applied_end(&self) -> u64 {
        *self.0.applied_end.borrow()
    }

    /// Waits until every entry before `end` is applied.
    pub(crate) async fn wait_until_applied(&self, end: u64) {
        // The sender lives in `self`, so this cannot fail.
        _ = self.0.applied_end.subscribe().wait_for(|&applied_end| applied_end >= end).await;
    }

    pub(crate) async fn flush(&self) -> io::Result<()> {
        self.run(|shared| shared.flush(|_| Ok(()))).await
    }

    /// Flushes at every `interval` and whenever enough work has gathered. Returns only if a flush fails.
    pub(crate) async fn keep_flushing(&self, interval: Duration) -> io::Error {
        loop {
            let _ = tokio::time::timeout(interval, self.0.flush_wanted.notified()).await;
            if let Err(error) = self.flush().await {
                return error;
            }
        }
    }

    async fn run<T: Send + 'static>(&self, work: impl FnOnce(&Shared) -> T + Send + 'static) -> T {
        let shared = self.0.clone();
        blocking(move || work(&shared)).await
    }
}

impl RaftStateMachine<Types> for Applier {
    type SnapshotData = PathBuf;
    type SnapshotBuilder = Self;

    async fn applied_state(&mut self) -> io::Result<(Option<LogId>, StoredMembership)> {
        let applied = self.applied().await;
        Ok((applied.last, applied.membership))
    }

    /// Applies the items that come with their data, and from the first placeholder on reads the entries from the log.
    async fn apply<S>(&mut self, mut entries: S) -> io::Result<()>
    where
        S: Stream<Item = io::Result<EntryResponder<Types>>> + Unpin + Send,
    {
        let (mut step, mut responders, mut deferred_end) = (Vec::new(), VecDeque::new(), None);
        while let Some((entry, responder)) = entries.try_next().await? {
            responders.extend(responder.map(|responder| (entry.log_id.index, responder)));
            if deferred_end.is_some() || is_placeholder(&entry) {
                deferred_end = Some(entry.log_id.index + 1);
            } else {
                step.push(entry);
            }
        }
        loop {
            let applied_end = self.run(move |shared| shared.apply(step)).await?;
            while let Some((_, responder)) = responders.pop_front_if(|(index, _)| *index < applied_end) {
                responder.send(());
            }
            let Some(end) = deferred_end.filter(|&end| applied_end < end) else { return Ok(()) };
            step = self.0.log.read_held(applied_end..end.min(applied_end + STEP_ENTRIES_MAX)).await?;
        }
    }

    async fn get_snapshot_builder(&mut self) -> Self {
        self.clone()
    }

    async fn install_snapshot(&mut self, _meta: &SnapshotMetaOf<Types>, dir: PathBuf) -> io::Result<()> {
        self.restore(dir).await
    }

    async fn get_current_snapshot(&mut self) -> io::Result<Option<SnapshotOf<Types, PathBuf>>> {
        self.0.disk.snapshots.current().map(|snapshot| self.0.for_raft(snapshot)).transpose()
    }
}

impl RaftSnapshotBuilder<Types> for Applier {
    type SnapshotData = PathBuf;

    async fn build_snapshot(&mut self) -> io::Result<SnapshotOf<Types, PathBuf>> {
        self.run(|shared| shared.for_raft(shared.take_snapshot()?)).await
    }
}
