//! A data directory: its lock, its identity, and the log in it.

use std::fmt::Debug;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_commitlog::{self as commitlog, CommitLog, DirLock, FileSystem, Register};
use ferrymq_proto::raft as pb;
use parking_lot::Mutex;
use prost::Message;

use crate::{Error, Options, ReplicaId};

const CACHE_LEN: usize = 32 << 20;

pub struct Disk {
    pub(crate) dir: PathBuf,
    pub(crate) fs: Arc<dyn FileSystem>,
    pub(crate) log: CommitLog,
    pub(crate) vote_file: Register,
    identity_file: Register,
    identity: Mutex<pb::Identity>,
    /// Last, so that it is released after the log has closed.
    _lock: DirLock,
}

impl Disk {
    /// Locks the directory, formats it if it is new, recovers the log and counts a boot. Blocks on the disk.
    pub fn open(fs: Arc<dyn FileSystem>, dir: &Path, options: &Options) -> Result<Arc<Self>, Error> {
        let lock = DirLock::acquire(dir)?;
        let identity_file = Register::new(fs.clone(), dir, "identity");
        let vote_file = Register::new(fs.clone(), dir, "vote");
        let log_dir = dir.join("log");
        let log_options = commitlog::Options { segment_len: options.segment_len, cache_len: CACHE_LEN };
        let wanted = pb::Identity {
            replica: rand::random(),
            node_id: options.node_id,
            cluster: options.cluster.clone(),
            group: options.group.clone(),
            founders: options.peers.keys().copied().collect(),
            boot: 0,
            charter: None,
        };

        let mut identity = match read::<pb::Identity>(&identity_file)? {
            Some(found) => check(dir, found, wanted)?,
            None => {
                // The identity is written last, so only an unused vote file can be there without it.
                let unused = match read::<pb::HardState>(&vote_file)? {
                    Some(state) => state == pb::HardState::default(),
                    None => !fs.list(&log_dir).is_ok_and(|names| !names.is_empty()),
                };
                if !unused {
                    return Err(missing(&identity_file));
                }
                vote_file.write(&pb::HardState::default().encode_to_vec())?;
                CommitLog::create(fs.clone(), &log_dir, log_options)?;
                wanted
            }
        };
        let log = CommitLog::open(fs.clone(), &log_dir, log_options)?;
        identity.boot += 1;
        identity_file.write(&identity.encode_to_vec())?;
        let identity = Mutex::new(identity);
        Ok(Arc::new(Self { dir: dir.to_owned(), fs, log, vote_file, identity_file, identity, _lock: lock }))
    }

    pub fn replica_id(&self) -> ReplicaId {
        ReplicaId(self.identity.lock().replica)
    }

    /// How many times this disk has been opened.
    pub fn boot(&self) -> u64 {
        self.identity.lock().boot
    }

    /// Tells this group from any other of its name. `None` until it has formed.
    pub fn incarnation(&self) -> Option<u64> {
        self.identity.lock().charter.as_ref().map(|charter| charter.incarnation)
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

    pub(crate) fn identity(&self) -> pb::Identity {
        self.identity.lock().clone()
    }

    pub(crate) fn hard_state(&self) -> Result<pb::HardState, Error> {
        read(&self.vote_file)?.ok_or_else(|| missing(&self.vote_file))
    }

    pub(crate) fn adopt(&self, charter: pb::Charter) -> Result<(), Error> {
        let identity = pb::Identity { charter: Some(charter), ..self.identity() };
        self.identity_file.write(&identity.encode_to_vec())?;
        *self.identity.lock() = identity;
        Ok(())
    }
}

pub(crate) fn read<M: Message + Default>(file: &Register) -> Result<Option<M>, commitlog::Error> {
    let decoded = file.read()?.map(M::decode).transpose();
    decoded.map_err(|error| commitlog::Error::damaged(file.path(), error.to_string()))
}

fn missing(file: &Register) -> Error {
    commitlog::Error::damaged(file.path(), "it is missing from a directory that has been in use").into()
}

/// Returns the identity to go on with.
fn check(dir: &Path, found: pb::Identity, wanted: pb::Identity) -> Result<pb::Identity, Error> {
    fn same<T: PartialEq + Debug>(dir: &Path, setting: &'static str, found: &T, given: &T) -> Result<(), Error> {
        if found == given {
            return Ok(());
        }
        Err(Error::WrongDisk { dir: dir.to_owned(), setting, given: format!("{given:?}"), found: format!("{found:?}") })
    }

    same(dir, "--node-id", &found.node_id, &wanted.node_id)?;
    // Until the group has formed, a mistake in these can still be put right.
    if found.charter.is_none() {
        return Ok(pb::Identity { replica: found.replica, boot: found.boot, ..wanted });
    }
    same(dir, "--group", &found.group, &wanted.group)?;
    same(dir, "cluster", &found.cluster, &wanted.cluster)?;
    same(dir, "--peers of the ids", &found.founders, &wanted.founders)?;
    Ok(found)
}
