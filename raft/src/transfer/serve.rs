//! The sending end of a snapshot.

use std::sync::atomic::Ordering;

use ferrymq_proto::raft as pb;
use tonic::Status;

use super::PIECE_LEN_MAX;
use crate::Disk;
use crate::consensus::Core;
use crate::host::blocking;
use crate::log_access::read_run;
use crate::repair::Repairer;
use crate::snapshot::floor_of;

fn expired() -> Status {
    Status::not_found("the snapshot has expired")
}

pub(crate) async fn read_log(
    disk: &Disk,
    repairer: &Repairer,
    request: pb::ReadLogRequest,
) -> Result<pb::ReadLogResponse, Status> {
    let log = disk.log.clone();
    let pinned = request.snapshot.map(|id| disk.snapshots.pinned(id).ok_or_else(expired)).transpose()?;
    // This is taken before the read, since an entry may be replaced until it is committed.
    let committed_end = disk.committed_end.load(Ordering::Acquire);
    let (range, len_max) = (request.start.max(disk.log.range().start)..request.end, request.len_max as usize);
    let range = if range.start == request.start { range } else { 0..0 };
    let records = blocking(move || read_run(range, len_max.min(PIECE_LEN_MAX), |index| log.read(index))).await;
    let records = records.map_err(|cause| {
        if cause.is_damage() {
            repairer.suspect(request.start);
        }
        Status::data_loss(cause.to_string())
    })?;
    let records = records.into_iter().map(|record| pb::read_log_response::Record {
        checksum: record.checksum(),
        meta: record.meta,
        data: record.data,
    });
    let (log_start, appended_len) = (disk.log.range().start, disk.log.appended_len());
    // A reader that has fallen behind the log goes on from its start, which must not leave a gap in the snapshot.
    if let Some(snapshot) = pinned.filter(|snapshot| request.start.max(floor_of(snapshot)) < log_start) {
        disk.snapshots.unpin(snapshot.id);
        return Err(Status::not_found("retention has taken the snapshot's entries faster than they were fetched"));
    }
    Ok(pb::ReadLogResponse { records: records.collect(), log_start, committed_end, appended_len })
}

pub(crate) async fn open_snapshot(core: &Core, request: pb::OpenSnapshotRequest) -> Result<pb::Snapshot, Status> {
    let snapshots = &core.disk.snapshots;
    if let Some(snapshot) = request.id.and_then(|id| snapshots.pinned(id)) {
        return Ok(snapshot);
    }
    if request.current {
        core.barrier.pass(core.peers.options.hold).await.map_err(|cause| Status::unavailable(cause.to_string()))?;
    }
    core.applier.take_snapshot().await.map_err(|cause| Status::unavailable(cause.to_string()))?;
    let pinned = snapshots.pin_current(request.reader);
    pinned.ok_or_else(|| Status::resource_exhausted("too many snapshots are being read; try later"))
}

pub(crate) async fn read_snapshot(core: &Core, request: pb::ReadSnapshotRequest) -> Result<pb::Chunk, Status> {
    let snapshots = core.disk.snapshots.clone();
    let files = snapshots.pinned(request.id).ok_or_else(expired)?.files;
    let file = files.into_iter().find(|file| file.name == request.file);
    let file = file.ok_or_else(|| Status::invalid_argument("the snapshot has no such file"))?;
    let len = file.len.saturating_sub(request.offset).min(request.len.into()).min(PIECE_LEN_MAX as u64);
    let data = blocking(move || {
        let mut data = vec![0; len as usize];
        let file = snapshots.fs.open(&snapshots.dir_of(request.id).join(file.name))?;
        file.read_at(&mut data, request.offset).map(|()| data)
    });
    let data = data.await.map_err(|cause| Status::data_loss(cause.to_string()))?;
    Ok(pb::Chunk { checksum: crc32fast::hash(&data), data: data.into() })
}
