//! What a data directory or a backup holds. Every entry is read, and nothing is changed.

use std::collections::BTreeSet;
use std::io::Read;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_commitlog::{self as commitlog, DirLock, FileSystem, OsFs, ReadOnlyLog};
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use openraft::{EntryPayload, LogIdOptionExt};

use crate::applier::Applied;
use crate::codec::decode_record;
use crate::layout::{BACKUP, IDENTITY, INDEX, LOG, VOTE};
use crate::record_file::{self, unless_damaged};
use crate::snapshot::{Snapshots, end_of};
use crate::types::{LogId, Membership};
use crate::{Error, NodeId, Progress, ReplicaId, skips};

const HOLES_LISTED_MAX: usize = 16;
const SHOW_EVERY: u64 = 1024;

/// Opens the state in a directory without changing it, checks all of it, and returns what its last flush was given.
pub type Mark<'a> = &'a mut dyn FnMut(&Path) -> std::io::Result<Option<Bytes>>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredMember {
    pub node_id: NodeId,
    pub address: String,
    pub is_voter: bool,
}

#[derive(Debug, Default)]
pub struct Inspection {
    pub is_backup: bool,
    pub cluster: Option<String>,
    pub group: Option<String>,
    pub incarnation: Option<u64>,
    pub node_id: Option<NodeId>,
    pub replica: Option<ReplicaId>,
    /// The term of the last entry. The vote may have a higher one, which says nothing about what the log holds.
    pub term: u64,
    /// What the node has yet to do before it can vote.
    pub unfinished: Option<&'static str>,
    pub entries: Range<u64>,
    pub segments: usize,
    pub log_len: u64,
    /// The stamp of the last batch, in Unix milliseconds.
    pub last_millis: Option<u64>,
    /// The index covers the entries before this.
    pub applied_end: Option<u64>,
    pub snapshot_end: Option<u64>,
    pub members: Vec<StoredMember>,
    /// The entry on which apply has failed, and the cause.
    pub failure: Option<(u64, String)>,
    /// The entries that an operator has ordered to be skipped.
    pub skips: BTreeSet<u64>,
    /// Entries that cannot be read.
    pub holes: Vec<Range<u64>>,
    /// The damage that was found, each item with the name of its file.
    pub damage: Vec<String>,
    pub(super) voted_term: u64,
    pub(super) dir: PathBuf,
    pub(super) identity: Option<pb::Identity>,
    pub(super) applied: Option<LogId>,
    pub(super) membership: Membership,
}

impl Inspection {
    pub fn of(dir: &Path, mark: Mark<'_>, show: &dyn Fn(Progress)) -> Result<Self, Error> {
        let _lock = lock(dir)?;
        Self::of_locked(dir, mark, show)
    }

    pub(super) fn of_locked(dir: &Path, mark: Mark<'_>, show: &dyn Fn(Progress)) -> Result<Self, Error> {
        let fs: Arc<dyn FileSystem> = Arc::new(OsFs);
        let is_backup = dir.join(BACKUP).exists();
        let mut found = Self { dir: dir.to_owned(), is_backup, ..Self::default() };
        let snapshots = Snapshots::open(&fs, dir)?;
        let snapshot = snapshots.current();
        found.snapshot_end = snapshot.as_ref().map(end_of);
        let state_dir = match is_backup {
            true => found.read_backup(&fs, &snapshots)?,
            false => found.read_identity(&fs)?,
        };

        let mut applied = snapshot.and_then(|snapshot| Applied::decode(snapshot.applied?).ok());
        if state_dir.exists() {
            match mark(&state_dir).and_then(Applied::of_mark) {
                Ok(own) => {
                    (found.applied, found.applied_end) = (own.last, Some(own.last.next_index()));
                    applied = applied.filter(|applied| applied.last > own.last).or(Some(own));
                }
                Err(cause) => found.damage.push(format!("{}: {cause}", state_dir.display())),
            }
        }
        if let Some(applied) = applied {
            found.skips.extend(applied.skipped.iter().map(|entry| entry.index));
            found.membership = applied.membership.membership().clone();
            found.term = found.term.max(applied.last.map_or(0, |last| last.leader_id.term));
        }
        if let Some(survey) = found.noting(ReadOnlyLog::new(fs, &dir.join(LOG)).map(Some))? {
            found.read_log(&survey, show)?;
        }
        if let Some(end) = found.applied_end.max(found.snapshot_end).filter(|&end| end > found.entries.end) {
            found.damage.push(format!("{} ends before entry {}, which was applied", dir.join(LOG).display(), end - 1));
        }
        let voters = Vec::from_iter(found.membership.voter_ids());
        found.members = Vec::from_iter(found.membership.nodes().map(|(replica, member)| StoredMember {
            node_id: member.node_id,
            address: member.address.clone(),
            is_voter: voters.contains(replica),
        }));
        found.members.sort_by_key(|member| member.node_id);
        Ok(found)
    }

    fn noting<T>(&mut self, read: Result<Option<T>, commitlog::Error>) -> Result<Option<T>, Error> {
        self.damage.extend(read.as_ref().err().filter(|error| error.is_damage()).map(ToString::to_string));
        Ok(unless_damaged(read)?)
    }

    fn required<M: prost::Message + Default>(
        &mut self,
        fs: &Arc<dyn FileSystem>,
        name: &str,
    ) -> Result<Option<M>, Error> {
        let missing = commitlog::Error::damaged(&self.dir.join(name), "it is missing");
        self.noting(record_file::read(fs, &self.dir, name).and_then(|found| found.ok_or(missing).map(Some)))
    }

    /// Reads the identity and the vote, and returns the directory of the state.
    fn read_identity(&mut self, fs: &Arc<dyn FileSystem>) -> Result<PathBuf, Error> {
        self.identity = self.required::<pb::Identity>(fs, IDENTITY)?;
        if let Some(identity) = &self.identity {
            (self.cluster, self.group) = (Some(identity.cluster.clone()), Some(identity.group.clone()));
            (self.node_id, self.replica) = (Some(identity.node_id), Some(ReplicaId(identity.replica)));
            self.incarnation = identity.charter.as_ref().map(|charter| charter.incarnation);
            self.failure = identity.failure.clone().and_then(|failure| Some((failure.entry?.index, failure.cause)));
            self.skips.extend(identity.skips.iter().map(skips::index_of));
            self.unfinished = match identity.need() {
                _ if identity.superseded => Some("be wiped, since its group was recovered without it"),
                Need::Nothing => identity.charter.is_none().then_some("form or join its group"),
                Need::State => Some("rebuild its index"),
                Need::Snapshot => Some("fetch a snapshot"),
                Need::Admission => Some("rejoin its group"),
            };
        }
        self.voted_term =
            self.required::<pb::HardState>(fs, VOTE)?.and_then(|state| state.vote).map_or(0, |vote| vote.term);
        Ok(self.dir.join(INDEX))
    }

    fn read_backup(&mut self, fs: &Arc<dyn FileSystem>, snapshots: &Snapshots) -> Result<PathBuf, Error> {
        let state_dir = snapshots.dir_of(snapshots.current.look(|snapshot| snapshot.id));
        let Some(backup) = self.required::<pb::Backup>(fs, BACKUP)? else { return Ok(state_dir) };
        (self.cluster, self.group) = (Some(backup.cluster), Some(backup.group));
        self.incarnation = Some(backup.incarnation);
        if backup.checksums.is_empty() || snapshots.current().is_none() {
            self.damage.push(format!("{} is incomplete; run the backup again", self.dir.display()));
            return Ok(state_dir);
        }
        for (name, expected) in backup.checksums {
            let path = state_dir.join(name);
            if !checksum(&path).is_ok_and(|found| found == expected) {
                self.damage.push(format!("{} is missing, or does not match its checksum", path.display()));
            }
        }
        Ok(state_dir)
    }

    fn read_log(&mut self, survey: &ReadOnlyLog, show: &dyn Fn(Progress)) -> Result<(), Error> {
        (self.entries, self.segments) = (survey.range.clone(), survey.segments);
        self.damage.extend(survey.damage.as_ref().map(ToString::to_string));
        let Range { start, end } = survey.range;
        for index in start..end {
            if index % SHOW_EVERY == 0 {
                show(Progress { step: "entries".to_owned(), done: index - start, total: end - start });
            }
            match survey.read(index) {
                Ok(record) => {
                    let record = record.unwrap_or_default();
                    self.log_len += record.stored_len() as u64;
                    let entry = decode_record(record).map_err(|cause| Error::Refused(cause.to_string()))?;
                    self.term = self.term.max(entry.log_id.leader_id.term);
                    match entry.payload {
                        EntryPayload::Normal(batch) => self.last_millis = Some(batch.stamp_millis),
                        EntryPayload::Membership(membership) => self.membership = membership,
                        EntryPayload::Blank => {}
                    }
                }
                Err(error) if !error.is_damage() => return Err(error.into()),
                Err(damage) => match self.holes.last_mut().filter(|hole| hole.end == index) {
                    Some(hole) => hole.end += 1,
                    None => {
                        self.holes.push(index..index + 1);
                        self.damage.extend((self.holes.len() <= HOLES_LISTED_MAX).then(|| damage.to_string()));
                    }
                },
            }
        }
        Ok(())
    }
}

/// Locks a data directory. Returns `None` for a backup, which may be read-only and has no node.
pub(super) fn lock(dir: &Path) -> Result<Option<DirLock>, Error> {
    if ![IDENTITY, LOG, BACKUP].iter().any(|name| dir.join(name).exists()) {
        return Err(Error::Refused(format!("{} is neither a data directory nor a backup", dir.display())));
    }
    Ok((!dir.join(BACKUP).exists()).then(|| DirLock::acquire(dir)).transpose()?)
}

pub(super) fn checksum(path: &Path) -> std::io::Result<u32> {
    let (mut file, mut hasher, mut buffer) = (std::fs::File::open(path)?, crc32fast::Hasher::new(), vec![0; 1 << 16]);
    loop {
        match file.read(&mut buffer)? {
            0 => return Ok(hasher.finalize()),
            len => hasher.update(&buffer[..len]),
        }
    }
}
