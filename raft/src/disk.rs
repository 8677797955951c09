//! A data directory: its lock, its identity, and the log in it.
//!
//! Opening a directory decides whether the replica may have lost a vote or an acknowledged entry. If it may have, the
//! replica gets a new id before anything else is changed, so it never votes as its old self.

use std::fmt::Debug;
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bytes::Bytes;
use ferrymq_commitlog::{self as commitlog, CommitLog, DirLock, FileSystem};
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;

use crate::host::blocking;
use crate::layout::{BACKUP, IDENTITY, INDEX, LOG, SNAPSHOT, VOTE, WITNESSED};
use crate::record_file::{self, RecordFile, unless_damaged};
use crate::snapshot::Snapshots;
use crate::volume::Volume;
use crate::{Error, Options, ReplicaId};

const CACHE_LEN: usize = 16 << 20;

pub struct Disk {
    pub(crate) dir: PathBuf,
    pub(crate) fs: Arc<dyn FileSystem>,
    pub(crate) volume: Arc<Volume>,
    pub(crate) log: Arc<CommitLog>,
    pub(crate) snapshots: Arc<Snapshots>,
    pub(crate) identity: RecordFile<pb::Identity>,
    pub(crate) hard_state: RecordFile<pb::HardState>,
    /// How far this node has seen each peer come, which exposes a peer's older copy.
    pub(crate) witnessed: RecordFile<pb::Witnessed>,
    /// How far this disk had come when it was opened.
    pub(crate) run: pb::Run,
    /// The term of the last vote of this run. The stored vote may be ahead of that, and may later fall back to it.
    pub(crate) voted_term: AtomicU64,
    /// The entries before this one are known to be committed.
    pub(crate) committed_end: AtomicU64,
    /// The first damaged entry that opening has met.
    pub(crate) hole: Option<u64>,
    /// The lock is the last field, so that it is released after the log has closed.
    _lock: DirLock,
}

impl Disk {
    /// Locks the directory, formats it if it is new, recovers the log and counts a boot. A replica that may have
    /// lost something gets a new identity. Blocks on the disk.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, options: &Options) -> Result<Arc<Self>, Error> {
        options.config()?;
        let opened = Self::open_with(fs, DirLock::acquire(dir)?, dir, options, false);
        opened.map(Arc::new).map_err(|error| match error {
            Error::Disk(damage) if damage.is_damage() => Error::Unrepairable(damage.to_string()),
            error => error,
        })
    }

    /// Opens a directory that is already locked. Without peers to repair it from, damage is an error and changes
    /// nothing, unless the disk `is_recovered`.
    pub(crate) fn open_with(
        fs: Arc<dyn FileSystem>,
        lock: DirLock,
        dir: &Path,
        options: &Options,
        is_recovered: bool,
    ) -> Result<Self, Error> {
        if fs.open(&dir.join(BACKUP)).is_ok() {
            let cause = format!("{} holds a backup; copy it to a data directory with `ferrymq restore`", dir.display());
            return Err(Error::Refused(cause));
        }
        let volume = Volume::new(dir, options);
        volume.adjust().map_err(commitlog::Error::io("hold room in", dir))?;
        let (fs, log_dir) = (volume.watch(fs), dir.join(LOG));
        let log_options = commitlog::Options { segment_len: volume.segment_len as usize, cache_len: CACHE_LEN };
        let wanted = pb::Identity {
            replica: rand::random(),
            node_id: options.node_id,
            cluster: options.cluster.clone(),
            group: options.group.clone(),
            founders: options.peers.keys().copied().collect(),
            address: options.peers.get(&options.node_id).cloned().unwrap_or_default(),
            ..Default::default()
        };

        let stored_identity = record_file::read::<pb::Identity>(&fs, dir, IDENTITY);
        let stored_vote = record_file::read::<pb::HardState>(&fs, dir, VOTE);
        let (found, vote) = (unless_damaged(stored_identity.clone())?, unless_damaged(stored_vote.clone())?);
        // The identity is written last, so only an unused vote file and log can be there without it. The vote file
        // alone proves nothing: one that was lost has been replaced by an unused one.
        let is_new = matches!(stored_identity, Ok(None))
            && match vote {
                Some(state) if state != pb::HardState::default() => false,
                Some(_) => fs.open(&dir.join(SNAPSHOT)).is_err() && CommitLog::is_blank(&fs, &log_dir)?,
                None => stored_vote.is_ok() && !fs.list(&log_dir).is_ok_and(|names| !names.is_empty()),
            };
        let loss = match (is_new, &found, vote) {
            (true, ..) | (false, Some(_), Some(_)) => None,
            (false, None, _) => Some(stored_identity.err().unwrap_or_else(|| missing(dir, IDENTITY))),
            (false, _, None) => Some(stored_vote.err().unwrap_or_else(|| missing(dir, VOTE))),
        };
        let identity = found.map_or(Ok(wanted.clone()), |found| check(dir, found, wanted))?;
        if identity.superseded && !is_recovered {
            return Err(Error::Superseded { dir: dir.to_owned(), group: identity.group });
        }
        let may_repair = is_recovered || options.peers.len() > 1 || !identity.others.is_empty();
        let identity = RecordFile::new(&fs, dir, IDENTITY, identity);
        let hard_state = RecordFile::new(&fs, dir, VOTE, vote.unwrap_or_default());
        if is_new {
            hard_state.change(|_| {})?;
            CommitLog::create(fs.clone(), &log_dir, log_options)?;
        } else if let Some(loss) = loss {
            if !may_repair {
                return Err(loss.into());
            }
            renew(&identity, &loss.to_string())?;
            hard_state.change(|_| {})?;
        }
        let (log, hole) = match may_repair {
            true => CommitLog::salvage(fs.clone(), &log_dir, log_options, |loss| renew(&identity, &loss.to_string()))?,
            false => (CommitLog::open(fs.clone(), &log_dir, log_options)?, None),
        };
        identity.change(|identity| identity.boot += 1)?;
        let (boot, need) = identity.look(|identity| (identity.boot, identity.need()));
        let (log_end, term) = match need {
            // The log and the vote of a replica that awaits admission are those of the one that it replaces.
            Need::Admission => (0, 0),
            _ => (log.range().end, hard_state.look(|state| state.vote.map_or(0, |vote| vote.term))),
        };
        Ok(Self {
            dir: dir.to_owned(),
            witnessed: RecordFile::open_or_default(&fs, dir, WITNESSED)?,
            run: pb::Run { boot, token: rand::random(), log_end, term },
            snapshots: Arc::new(Snapshots::open(&fs, dir)?),
            fs,
            volume,
            log: Arc::new(log),
            identity,
            hard_state,
            voted_term: AtomicU64::new(0),
            committed_end: AtomicU64::new(0),
            hole,
            _lock: lock,
        })
    }

    pub fn replica_id(&self) -> ReplicaId {
        ReplicaId(self.identity.look(|identity| identity.replica))
    }

    /// How many times this disk has been opened.
    pub fn boot(&self) -> u64 {
        self.identity.look(|identity| identity.boot)
    }

    /// The random number that tells this group from any other of its name, or `None` until it has formed.
    pub fn incarnation(&self) -> Option<u64> {
        self.identity.look(|identity| identity.charter.as_ref().map(|charter| charter.incarnation))
    }

    /// When the group formed without any data, in Unix milliseconds, or `None` until it has formed. It is zero if the
    /// group was restored or recovered, or was formed by a release below level 3.
    pub fn formed_millis(&self) -> Option<u64> {
        self.identity.look(|identity| identity.charter.as_ref().map(|charter| charter.formed_millis))
    }

    /// The first entry that is not from the earlier group, if a release of at least this level of commands has
    /// restored or recovered this one from that.
    pub fn forced_index(&self, level: u32) -> Option<u64> {
        self.identity.look(|identity| identity.charter.as_ref().filter(|it| it.forced_level >= level)?.forced_index)
    }

    /// A part of an applied entry's data, if it is in memory.
    pub fn cached_data(&self, index: u64, range: Range<usize>) -> Option<Bytes> {
        self.log.cached_data(index, range)
    }

    /// A part of an applied entry's data, unchecked. Blocks on the disk.
    pub fn read_data(&self, index: u64, range: Range<usize>) -> Result<Bytes, Error> {
        let lost = || commitlog::Error::damaged(&self.dir, format!("the log has no entry {index}"));
        Ok(self.log.read_data(index, range)?.ok_or_else(lost)?)
    }

    /// Whether the entry is whole and holds no commands, as when `recover` has replaced one that was lost.
    /// Blocks on the disk.
    pub fn is_blank(&self, index: u64) -> bool {
        self.log.read(index).is_ok_and(|record| record.is_some_and(|record| record.data.is_empty()))
    }

    /// Raft has given up the entries before this one.
    pub(crate) fn purged_end(&self) -> u64 {
        self.hard_state.get().purged.map_or(0, |purged| purged.index + 1)
    }

    pub(crate) fn superseded(&self) -> Error {
        Error::Superseded { dir: self.dir.clone(), group: self.identity.look(|identity| identity.group.clone()) }
    }

    pub(crate) fn need(&self) -> Need {
        self.identity.look(pb::Identity::need)
    }

    /// Keeps Raft from starting until the need is met.
    pub(crate) fn require(&self, need: Need) -> Result<(), commitlog::Error> {
        if self.need() >= need {
            return Ok(());
        }
        self.identity.change(|identity| identity.set_need(need.max(identity.need())))
    }

    /// Changes the identity on a blocking thread. The change is durable on return.
    pub(crate) async fn change_identity(
        self: &Arc<Self>,
        change: impl FnOnce(&mut pb::Identity) + Send + 'static,
    ) -> Result<(), commitlog::Error> {
        let disk = self.clone();
        blocking(move || disk.identity.change(change)).await
    }

    /// Turns an error of the state machine into the replica's, and records a rebuild if the state is damaged.
    pub(crate) fn state_failed(&self, cause: &io::Error) -> Error {
        let dir = self.dir.join(INDEX);
        match cause.kind() {
            ErrorKind::InvalidData => {
                Error::restart(format!("{} is rebuilt: {cause}", dir.display()), self.require(Need::State))
            }
            ErrorKind::Interrupted => Error::Restart(cause.to_string()),
            ErrorKind::Unsupported => Error::fatal(cause),
            _ => Error::DiskFailed(format!("{}: {cause}", dir.display())),
        }
    }

    /// Records that the state has to be rebuilt, and returns the error that starts the node again. Blocks on the disk.
    pub(crate) fn state_is_damaged(&self, cause: &str) -> Error {
        self.state_failed(&io::Error::new(ErrorKind::InvalidData, cause))
    }

    /// Makes this another replica, which has promised nothing and must be admitted by a leader.
    pub(crate) fn renew_identity(&self, cause: &str) -> Result<(), commitlog::Error> {
        renew(&self.identity, cause)
    }
}

fn renew(identity: &RecordFile<pb::Identity>, cause: &str) -> Result<(), commitlog::Error> {
    tracing::error!(cause, "this replica must not vote again, so the node will rejoin under a new identity");
    identity.change(|identity| {
        identity.replica = rand::random();
        identity.set_need(Need::Admission);
        identity.skips.retain(is_decided);
    })
}

/// Whether a majority has agreed to the skip. Until then it is only this replica's promise.
pub(crate) fn is_decided(skip: &pb::Skip) -> bool {
    skip.members.is_none()
}

fn missing(dir: &Path, name: &str) -> commitlog::Error {
    commitlog::Error::damaged(&dir.join(name), "it is missing from a directory that has been in use")
}

/// Checks the stored identity against the settings, and returns the identity to go on with.
fn check(dir: &Path, found: pb::Identity, wanted: pb::Identity) -> Result<pb::Identity, Error> {
    fn same<T: PartialEq + Debug>(dir: &Path, setting: &'static str, found: &T, given: &T) -> Result<(), Error> {
        if found == given {
            return Ok(());
        }
        Err(Error::WrongDisk { dir: dir.to_owned(), setting, given: format!("{given:?}"), found: format!("{found:?}") })
    }

    same(dir, "--node-id", &found.node_id, &wanted.node_id)?;
    // Until the group has formed, a mistake in these can still be put right.
    if found.charter.is_some() {
        same(dir, "--group", &found.group, &wanted.group)?;
        same(dir, "cluster", &found.cluster, &wanted.cluster)?;
    }
    let pb::Identity { replica, boot, charter, need, others, superseded, skips, failure, .. } = found;
    Ok(pb::Identity { replica, boot, charter, need, others, superseded, skips, failure, ..wanted })
}
