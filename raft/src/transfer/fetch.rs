//! The receiving end of a snapshot. What it has written stays, so an interrupted fetch goes on from there.
//!
//! The entries come first, with nothing pinned: they are most of the bytes. The checkpoint is taken only then, so
//! that it is recent when it is installed.

use std::path::{Component, Path};
use std::sync::Arc;
use std::time::Duration;

use ferrymq_commitlog::{self as commitlog, CommitLog, File, Record};
use ferrymq_proto::raft as pb;
use tokio::time::timeout;
use tonic::{Response, Status};

use super::{Pace, Progress};
use crate::codec::decode_record;
use crate::host::blocking;
use crate::log_access::settled;
use crate::peers::Client;
use crate::snapshot::{Snapshots, end_of};

/// A source whose disk hangs still answers pings.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    /// Another source may do better.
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
    /// Tells it from a source's other readers.
    pub reader: u64,
    /// It has promised nothing, so it may lose any entry. Otherwise only those go that are proven to be uncommitted,
    /// or that the snapshot covers.
    pub is_new: bool,
    /// Runs before entries are removed.
    pub before_cut: Arc<dyn Fn() -> Result<(), commitlog::Error> + Send + Sync>,
}

pub(crate) struct Fetch<'a> {
    pub source: Client,
    pub target: &'a Target,
    pub pace: Pace,
    pub show: &'a (dyn Fn(Progress) + Sync),
}

async fn call<T>(call: impl Future<Output = Result<Response<T>, Status>>) -> Result<T, Status> {
    Ok(timeout(CALL_TIMEOUT, call).await.map_err(|_| Status::deadline_exceeded("no answer"))??.into_inner())
}

/// Returns the answer, with its records checked and taken out.
pub(crate) async fn read_records(
    source: &mut Client,
    request: pb::ReadLogRequest,
) -> Result<(Vec<Record>, pb::ReadLogResponse), Status> {
    let mut answer = call(source.read_log(request)).await?;
    let records = answer.records.drain(..).zip(request.start..).map(|(sent, index)| {
        let record = Record { meta: sent.meta, data: sent.data };
        let is_whole = record.checksum() == sent.checksum && decode_record(record.clone())?.log_id.index == index;
        is_whole.then_some(record).ok_or_else(|| Status::data_loss(format!("entry {index} has arrived damaged")))
    });
    Ok((records.collect::<Result<_, Status>>()?, answer))
}

impl Fetch<'_> {
    /// Afterwards the log holds the snapshot's entries, and its checkpoint is whole and durable.
    pub async fn run(mut self, current: bool) -> Result<pb::Snapshot, Failure> {
        let (_, source) = self.read(0, 0, None).await?;
        self.copy_entries(source.committed_end, None).await?;

        let snapshots = self.target.snapshots.clone();
        let id = snapshots.incoming.look(|incoming| incoming.applied.is_some().then_some(incoming.id));
        let snapshot =
            call(self.source.open_snapshot(pb::OpenSnapshotRequest { id, current, reader: self.target.reader }))
                .await?;
        self.copy_entries(end_of(&snapshot), Some(snapshot.id)).await?;
        self.copy_files(&snapshot).await?;
        Ok(snapshot)
    }

    async fn read(
        &mut self,
        start: u64,
        end: u64,
        snapshot: Option<u64>,
    ) -> Result<(Vec<Record>, pb::ReadLogResponse), Failure> {
        let request = pb::ReadLogRequest { start, end, len_max: self.pace.piece_len() as u32, snapshot };
        let (records, answer) = read_records(&mut self.source, request).await?;
        self.pace.spend(records.iter().map(Record::stored_len).sum()).await;
        Ok((records, answer))
    }

    /// Makes the log agree with the source's entries before `end`, which are committed.
    async fn copy_entries(&mut self, end: u64, snapshot: Option<u64>) -> Result<(), Failure> {
        let log = self.target.log.clone();
        if end <= log.range().start && !self.target.is_new {
            return Err(Failure::Source("it is further behind than this node".to_owned()));
        }
        let mut next = self.agreed_end(end, snapshot).await?;
        while next < end {
            let (mut records, source) = self.read(next, end, snapshot).await?;
            if next < source.log_start {
                next = self.restart_at(source.log_start).await?;
                continue;
            }
            if records.is_empty() {
                return Err(Failure::Source(format!("it does not hold entry {next}")));
            }
            let after = next + records.len() as u64;
            let mut kept = 0;
            while kept < records.len() && self.holds(next + kept as u64, &records[kept]).await? {
                kept += 1;
            }
            if kept < records.len() {
                if next + (kept as u64) < log.range().end {
                    self.before_cut().await?;
                    settled(|done| log.truncate(next + kept as u64, done)).await?;
                }
                settled(|done| log.append(records.split_off(kept), done)).await?;
            }
            next = after;
            let start = log.range().start;
            (self.show)(Progress { step: "entries".to_owned(), done: next - start, total: end.max(next) - start });
        }
        Ok(())
    }

    /// Where to go on from. One entry that both logs hold vouches for all those before it.
    async fn agreed_end(&mut self, end: u64, snapshot: Option<u64>) -> Result<u64, Failure> {
        let (own, source_start) = (self.target.log.range(), self.read(0, 0, snapshot).await?.1.log_start);
        let (start, mut end, mut step) = (own.start.max(source_start), own.end.min(end), 1);
        while start < end {
            let probe = end.saturating_sub(step).max(start);
            let (records, source) = self.read(probe, probe + 1, snapshot).await?;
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
            settled(|done| self.target.log.restart_at(start, done)).await?;
        }
        Ok(start)
    }

    async fn before_cut(&self) -> Result<(), Failure> {
        let before_cut = self.target.before_cut.clone();
        Ok(blocking(move || before_cut()).await?)
    }

    /// A file gets its name once it is whole and synced.
    async fn copy_files(&mut self, snapshot: &pb::Snapshot) -> Result<(), Failure> {
        let (snapshots, dir) = (self.target.snapshots.clone(), self.target.snapshots.dir_of(snapshot.id));
        let (fs, incoming, made) = (snapshots.fs.clone(), snapshot.clone(), dir.clone());
        let whole = blocking(move || {
            snapshots.incoming.change(|stored| *stored = incoming)?;
            snapshots.sweep()?;
            snapshots
                .fs
                .create_dir(&made)
                .and_then(|()| snapshots.fs.list(&made))
                .map_err(commitlog::Error::io("create", &made))
        });
        let (whole, draft) = (whole.await?, dir.join("part"));
        let (mut done, total) = (0, snapshot.files.iter().map(|file| file.len).fold(0, u64::saturating_add));
        for pb::snapshot::File { name, len } in &snapshot.files {
            if !matches!(Vec::from_iter(Path::new(name).components())[..], [Component::Normal(_)]) {
                return Err(Failure::Source(format!("its snapshot names a file {name:?}")));
            }
            if !whole.contains(name) {
                let (creator, path) = (fs.clone(), draft.clone());
                let file: Arc<dyn File> = written(&draft, move || creator.create(&path)).await?.into();
                let mut offset = 0;
                while offset < *len {
                    let data = self.read_chunk(snapshot.id, name, offset).await?;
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

    async fn read_chunk(&mut self, id: u64, file: &str, offset: u64) -> Result<bytes::Bytes, Failure> {
        let request = pb::ReadSnapshotRequest { id, file: file.to_owned(), offset, len: self.pace.piece_len() as u32 };
        let pb::Chunk { data, checksum } = call(self.source.read_snapshot(request)).await?;
        if data.is_empty() || crc32fast::hash(&data) != checksum {
            return Err(Failure::Source(format!("a part of {file} has arrived damaged")));
        }
        self.pace.spend(data.len()).await;
        Ok(data)
    }
}

async fn written<T: Send + 'static>(
    path: &Path,
    write: impl FnOnce() -> std::io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    Ok(blocking(write).await.map_err(commitlog::Error::io("write", path))?)
}
