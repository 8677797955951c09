//! The receiving end of a snapshot. What it has written stays, so an interrupted fetch goes on from there.
//!
//! The entries come first, with nothing pinned: they are most of the bytes. The checkpoint is taken only once they
//! have caught up with the source's, so that it is recent when it is installed. Entries that the source gives up
//! meanwhile are deleted here too, so the receiver needs no more room than the source.

use std::path::{Component, Path};
use std::sync::Arc;

use ferrymq_commitlog::{self as commitlog, CommitLog, File, Record};
use ferrymq_proto::raft as pb;
use tonic::Status;

use super::Progress;
use super::source::Source;
use crate::host::blocking;
use crate::log_access::completed;
use crate::snapshot::{Snapshots, end_of, floor_of};

/// How much may wait for the disk while further entries are fetched.
const UNSYNCED_MAX: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// The source has failed, and another one may do better.
    #[error("{0}")]
    Source(String),
    #[error(transparent)]
    Disk(#[from] commitlog::Error),
}

impl From<Status> for Failure {
    fn from(status: Status) -> Self {
        Self::Source(status.message().to_owned())
    }
}

pub(crate) struct Target {
    pub log: Arc<CommitLog>,
    pub snapshots: Arc<Snapshots>,
    /// The id that tells this reader from a source's others.
    pub reader: u64,
    /// Whether the target has promised nothing, and so may lose any entry. Otherwise only those go that are proven to
    /// be uncommitted, or that the snapshot covers.
    pub is_new: bool,
    /// Runs before entries are removed.
    pub before_cut: Arc<dyn Fn() -> Result<(), commitlog::Error> + Send + Sync>,
}

pub(crate) struct Fetch<'a> {
    pub source: Source,
    pub target: &'a Target,
    pub show: &'a (dyn Fn(Progress) + Sync),
}

impl Fetch<'_> {
    /// Fetches a snapshot. Afterwards the log holds its entries, and its checkpoint is whole and durable. If it is to
    /// be `current`, it holds everything that was committed before the call.
    pub async fn run(mut self, current: bool) -> Result<pb::Snapshot, Failure> {
        let target = self.target;
        let next = self.catch_up().await?;

        let start = target.log.range().start;
        let begun = |it: &pb::Snapshot| (it.applied.is_some() && floor_of(it) >= start).then_some(it.id);
        let request =
            pb::OpenSnapshotRequest { id: target.snapshots.incoming.look(begun), current, reader: target.reader };
        let snapshot = self.source.open_snapshot(request).await?;
        self.check_reach(end_of(&snapshot))?;
        self.discard_before(floor_of(&snapshot).min(next)).await?;
        self.copy_entries(next, end_of(&snapshot), Some(snapshot.id)).await?;
        self.copy_files(&snapshot).await?;
        Ok(snapshot)
    }

    /// Copies the source's entries, and then those that it has got meanwhile, for as long as they become fewer.
    /// Returns the index before which the two logs agree.
    async fn catch_up(&mut self) -> Result<u64, Failure> {
        let mut source = self.source.look().await?;
        self.check_reach(source.committed_end)?;
        let mut next = self.agreed_end(source.committed_end, source.log_start).await?;
        let mut backlog_len = u64::MAX;
        loop {
            next = self.copy_entries(next, source.committed_end, None).await?;
            let before = std::mem::replace(&mut source, self.source.look().await?);
            let arrived_len = source.appended_len.saturating_sub(before.appended_len);
            if arrived_len == 0 || arrived_len >= std::mem::replace(&mut backlog_len, arrived_len) {
                return Ok(next);
            }
        }
    }

    fn check_reach(&self, source_end: u64) -> Result<(), Failure> {
        if source_end <= self.target.log.range().start && !self.target.is_new {
            return Err(Failure::Source("it is further behind than this node".to_owned()));
        }
        Ok(())
    }

    /// Makes the log agree with the source's entries from `next` to `end`, which are committed. Returns where to go
    /// on from.
    async fn copy_entries(&mut self, mut next: u64, end: u64, snapshot: Option<u64>) -> Result<u64, Failure> {
        let (log, mut unsynced_len) = (self.target.log.clone(), 0);
        while next < end {
            let (mut records, source) = self.source.read(next..end, snapshot).await?;
            if next < source.log_start {
                next = self.restart_at(source.log_start).await?;
                continue;
            }
            if records.is_empty() {
                return Err(Failure::Source(format!("it does not hold entry {next}")));
            }
            if snapshot.is_none() {
                self.discard_before(source.log_start).await?;
            }
            let after = next + records.len() as u64;
            let mut kept = 0;
            while kept < records.len() && self.holds(next + kept as u64, &records[kept]).await? {
                kept += 1;
            }
            if kept < records.len() {
                if next + (kept as u64) < log.range().end {
                    self.before_cut().await?;
                    completed(|done| log.truncate(next + kept as u64, done)).await?;
                }
                unsynced_len += records[kept..].iter().map(Record::stored_len).sum::<usize>();
                // A failure also fails every later request, so the next sync reports it.
                log.append(records.split_off(kept), drop);
                if unsynced_len >= UNSYNCED_MAX {
                    self.sync().await?;
                    unsynced_len = 0;
                }
            }
            next = after;
            let start = log.range().start;
            (self.show)(Progress { step: "entries".to_owned(), done: next - start, total: end.max(next) - start });
        }
        self.sync().await?;
        Ok(next)
    }

    async fn sync(&self) -> Result<(), Failure> {
        Ok(completed(|done| self.target.log.append(Vec::new(), done)).await?)
    }

    /// Deletes the entries before `start`. The group's floor has passed them, so no later snapshot has any of them.
    async fn discard_before(&self, start: u64) -> Result<(), Failure> {
        let log = self.target.log.clone();
        if log.frees_a_segment(start) {
            self.sync().await?;
            self.before_cut().await?;
            blocking(move || log.discard_before(start)).await?;
        }
        Ok(())
    }

    /// Returns the index to go on from. One entry that both logs hold vouches for all those before it.
    async fn agreed_end(&mut self, end: u64, source_start: u64) -> Result<u64, Failure> {
        let own = self.target.log.range();
        let (start, mut end, mut step) = (own.start.max(source_start), own.end.min(end), 1);
        while start < end {
            let probe = end.saturating_sub(step).max(start);
            let (records, source) = self.source.read(probe..probe + 1, None).await?;
            match records.first() {
                Some(record) if self.holds(probe, record).await? => return Ok(probe + 1),
                Some(_) => (end, step) = (probe, 2 * step),
                None => return Err(Failure::Source(format!("its log now starts at entry {}", source.log_start))),
            }
        }
        if own.start > source_start && !self.target.is_new {
            return Ok(own.start);
        }
        self.restart_at(source_start).await
    }

    async fn holds(&self, index: u64, record: &Record) -> Result<bool, Failure> {
        let log = self.target.log.clone();
        if index >= log.range().end {
            return Ok(false);
        }
        match blocking(move || log.read(index)).await {
            Ok(own) => Ok(own.is_some_and(|own| own.meta == record.meta)),
            Err(damage) if damage.is_damage() && self.target.is_new => Ok(false),
            Err(error) => Err(error.into()),
        }
    }

    async fn restart_at(&self, start: u64) -> Result<u64, Failure> {
        if self.target.log.range() != (start..start) {
            self.before_cut().await?;
            completed(|done| self.target.log.restart_at(start, done)).await?;
        }
        Ok(start)
    }

    async fn before_cut(&self) -> Result<(), Failure> {
        let before_cut = self.target.before_cut.clone();
        Ok(blocking(move || before_cut()).await?)
    }

    /// Copies the checkpoint's files. A file gets its name once it is whole and synced.
    async fn copy_files(&mut self, snapshot: &pb::Snapshot) -> Result<(), Failure> {
        let (snapshots, dir) = (self.target.snapshots.clone(), self.target.snapshots.dir_of(snapshot.id));
        let (fs, incoming, made) = (snapshots.fs.clone(), snapshot.clone(), dir.clone());
        let whole = blocking(move || {
            snapshots.incoming.change(|stored| *stored = incoming)?;
            snapshots.sweep()?;
            let names = snapshots.fs.create_dir(&made).and_then(|()| snapshots.fs.list(&made));
            names.map_err(commitlog::Error::io("create", &made))
        });
        let (whole, draft) = (whole.await?, dir.join("part"));
        let (mut done, total) = (0, snapshot.files.iter().map(|file| file.len).fold(0, u64::saturating_add));
        let log = self.target.log.clone();
        self.source.expect_files(total, blocking(move || log.stored_len()).await);
        for pb::snapshot::File { name, len } in &snapshot.files {
            if !matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)]) {
                return Err(Failure::Source(format!("its snapshot names a file {name:?}")));
            }
            if !whole.contains(name) {
                let (creator, path) = (fs.clone(), draft.clone());
                let file: Arc<dyn File> = written(&draft, move || creator.create(&path)).await?.into();
                let mut offset = 0;
                while offset < *len {
                    let data = self.source.read_chunk(snapshot.id, name, offset).await?;
                    let (file, len) = (file.clone(), data.len() as u64);
                    written(&draft, move || file.write_at(&data, offset)).await?;
                    offset += len;
                    (self.show)(Progress { step: "index bytes".to_owned(), done: offset.saturating_add(done), total });
                }
                let (fs, from, to) = (fs.clone(), draft.clone(), dir.join(name));
                written(&draft, move || file.sync().and_then(|()| fs.rename(&from, &to))).await?;
            }
            done = done.saturating_add(*len);
        }
        written(&draft, move || fs.sync_dir(&dir)).await
    }
}

async fn written<T: Send + 'static>(
    path: &Path,
    write: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    Ok(blocking(write).await.map_err(commitlog::Error::io("write", path))?)
}
