//! What a leader does when Raft has purged entries that a follower needs.

use std::sync::Arc;

use ferrymq_commitlog::CommitLog;
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::identity::Need;
use openraft::LogIdOptionExt;
use openraft::raft::{AppendEntriesRequest, AppendError};
use tonic::Status;

use super::PIECE_LEN_MAX;
use crate::Error;
use crate::codec::{decode_appended, decode_log_id, decode_record, encode_append, encode_log_id};
use crate::consensus::Core;
use crate::host::blocking;
use crate::lifecycle::Lifecycle;
use crate::log_access::read_run;
use crate::peers::Client;
use crate::types::{Entry, Vote};

/// Returns the follower's vote once it holds the entries before `end`, or has a higher one.
///
/// The files reach further back than Raft does. So a follower that has just installed a snapshot gets the entries
/// since then from here, where asking for Raft's latest snapshot could keep it fetching for ever.
pub(crate) async fn offer(mut follower: Client, log: &Arc<CommitLog>, vote: Vote, end: u64) -> Result<Vote, Status> {
    let answer = follower.offer(pb::OfferRequest { log_start: log.range().start }).await?.into_inner();
    let mut previous = answer.applied.map(decode_log_id);
    while previous.next_index() < end {
        let (log, range) = (log.clone(), previous.next_index()..end);
        let records = blocking(move || read_run(range, PIECE_LEN_MAX, |index| log.read(index))).await;
        let records = records.map_err(|cause| Status::data_loss(cause.to_string()))?;
        let entries: Vec<Entry> = records.into_iter().map(decode_record).collect::<Result<_, _>>()?;
        let last = entries.last().ok_or_else(|| Status::unavailable("the entries have expired meanwhile"))?.log_id;
        let request = AppendEntriesRequest { vote, prev_log_id: previous, entries, leader_commit: Some(last) };
        match decode_appended(follower.heartbeat(encode_append(request)).await?.into_inner())? {
            Ok(_) => previous = Some(last),
            Err(AppendError::HigherVote(higher)) => return Ok(higher),
            Err(AppendError::Conflict { .. }) => return Err(Status::aborted("the follower's log has changed")),
        }
    }
    Ok(vote)
}

/// Tells the leader how far this node has applied, or restarts it to fetch a snapshot if the leader's files begin
/// later.
pub(crate) async fn answer_offer(
    core: &Core,
    lifecycle: &Lifecycle,
    offer: pb::OfferRequest,
) -> Result<pb::OfferResponse, Status> {
    let applied = core.applier.applied().await.last;
    if applied.next_index() >= offer.log_start {
        return Ok(pb::OfferResponse { applied: applied.map(encode_log_id) });
    }
    let disk = core.disk.clone();
    let cause = "the group no longer holds the entries that this node lacks, so it fetches a snapshot";
    lifecycle.stop(Error::restart(cause, blocking(move || disk.require(Need::Snapshot)).await));
    Err(Status::unavailable(cause))
}
