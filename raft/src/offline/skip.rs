//! Reads one entry of a stopped node's log, and orders the group to skip it.

use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use ferrymq_commitlog::{DirLock, FileSystem, OsFs, ReadOnlyLog};
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use openraft::EntryPayload;

use super::inspect::{self, Inspection, Mark};
use crate::codec::{decode_record, encode_log_id, encode_membership};
use crate::layout::{IDENTITY, LOG};
use crate::record_file::RecordFile;
use crate::skips::SKIPS_MAX;
use crate::{CommittedBatch, Error, NodeId, Progress};

/// An entry that holds a batch. It holds the directory's lock.
pub struct StoredBatch {
    pub found: Inspection,
    pub index: u64,
    pub term: u64,
    /// The node that has proposed it, if that replica is still a member.
    pub origin: Option<NodeId>,
    stamp_millis: u64,
    id: pb::LogId,
    data: Bytes,
    _lock: DirLock,
}

impl StoredBatch {
    /// Reads the entry at `index`, or else the one on which apply has failed. It changes nothing.
    pub fn read(dir: &Path, index: Option<u64>, mark: Mark<'_>, show: &dyn Fn(Progress)) -> Result<Self, Error> {
        let refused = |cause: String| Error::Refused(format!("{} {cause}", dir.display()));
        let lock = inspect::lock(dir)?.ok_or_else(|| refused("holds a backup; name a node's data directory".into()))?;
        let found = Inspection::of_locked(dir, mark, show)?;
        let index = index.or(found.failure.as_ref().map(|(index, _)| *index)).ok_or_else(|| {
            refused("records no entry on which apply has failed; use another node, or name one with --entry".into())
        })?;
        let record = ReadOnlyLog::new(Arc::new(OsFs), &dir.join(LOG))?.read(index)?;
        let record =
            record.ok_or_else(|| refused(format!("lacks entry {index}; `ferrymq inspect` says which it holds")))?;
        let entry = decode_record(record).map_err(|cause| Error::Refused(cause.to_string()))?;
        let EntryPayload::Normal(batch) = entry.payload else {
            return Err(Error::Refused(format!("entry {index} is Raft's own, and holds no commands; check --entry")));
        };
        let (id, stamp_millis) = (encode_log_id(entry.log_id), batch.stamp_millis);
        let origin = found.membership.get_node(&batch.origin.replica).map(|member| member.node_id);
        Ok(Self { found, index, term: id.term, origin, stamp_millis, id, data: batch.data, _lock: lock })
    }

    pub fn batch(&self) -> CommittedBatch<'_> {
        CommittedBatch { index: self.index, time_millis: self.stamp_millis, rewound_millis: 0, data: &self.data }
    }

    /// Fails unless this node may order the skip. Returns its identity.
    pub fn check_skip(&self) -> Result<&pb::Identity, Error> {
        let (found, index) = (&self.found, self.index);
        let refused = |cause: String| Err(Error::Refused(format!("entry {index} is not skipped: {cause}")));
        let Some(identity) = found.identity.as_ref().filter(|it| it.need() != Need::Admission && !it.superseded) else {
            return refused("this node is no member of its group now; use another".to_owned());
        };
        match &found.failure {
            _ if identity.skips.iter().any(|skip| skip.entry == Some(self.id)) => Ok(identity),
            _ if found.applied_end.max(found.snapshot_end) > Some(index) => {
                refused("this node has applied it, and clients may have been told so; check --entry".to_owned())
            }
            Some((failed, _)) if *failed != index => {
                refused(format!("apply has failed on {failed}; leave out --entry"))
            }
            _ if identity.skips.len() >= SKIPS_MAX => {
                refused(format!("the group has skipped {SKIPS_MAX} already; use a release that can apply it"))
            }
            _ => Ok(identity),
        }
    }

    /// Promises that this replica never applies the entry. The group skips it once a majority of the voters agrees.
    pub fn order_skip(self) -> Result<(), Error> {
        let fs: Arc<dyn FileSystem> = Arc::new(OsFs);
        let order = pb::Skip { entry: Some(self.id), members: Some(encode_membership(&self.found.membership)) };
        Ok(RecordFile::new(&fs, &self.found.dir, IDENTITY, self.check_skip()?.clone()).change(|identity| {
            if identity.skips.iter().all(|skip| skip.entry != order.entry) {
                identity.skips.push(order);
            }
        })?)
    }
}
