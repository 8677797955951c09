//! Conversions between openraft's types and their protocol buffers.
//!
//! Decoding checks what openraft takes for granted, so that no message from a peer or record on a disk can make it
//! panic.

use std::collections::BTreeMap;
use std::io;

use bytes::Bytes;
use ferrymq_commitlog::Record;
use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::append_response::{self, Accepted};
use ferrymq_proto::raft::entry_meta::Kind;
use openraft::EntryPayload;
use openraft::raft::{AppendEntriesRequest, AppendError};
use prost::Message;

use crate::ReplicaId;
use crate::batch::{Batch, Origin};
use crate::types::{AppendResult, Entry, LeaderId, LogId, Member, Membership, Types, Vote};

/// The longest message that a peer may send.
pub(crate) const MESSAGE_LEN_MAX: usize = 32 << 20;

#[derive(Debug, thiserror::Error)]
#[error("a stored or received message has no valid {0}; it may come from a later release")]
pub(crate) struct Malformed(&'static str);

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(io::ErrorKind::Unsupported, error)
    }
}

impl From<Malformed> for tonic::Status {
    fn from(error: Malformed) -> Self {
        Self::invalid_argument(error.to_string())
    }
}

pub(crate) fn required<T>(field: Option<T>, name: &'static str) -> Result<T, Malformed> {
    field.ok_or(Malformed(name))
}

pub(crate) fn encode_log_id(id: LogId) -> pb::LogId {
    pb::LogId { term: id.leader_id.term, leader: id.leader_id.node_id.0, index: id.index }
}

pub(crate) fn decode_log_id(id: pb::LogId) -> LogId {
    LogId::new(LeaderId { term: id.term, node_id: ReplicaId(id.leader) }, id.index)
}

pub(crate) fn encode_vote(vote: Vote) -> pb::Vote {
    pb::Vote { term: vote.leader_id.term, candidate: vote.leader_id.node_id.0, committed: vote.committed }
}

pub(crate) fn decode_vote(vote: pb::Vote) -> Vote {
    Vote { leader_id: LeaderId { term: vote.term, node_id: ReplicaId(vote.candidate) }, committed: vote.committed }
}

pub(crate) fn encode_origin(origin: Origin) -> pb::Origin {
    pb::Origin { replica: origin.replica.0, boot: origin.boot, sequence: origin.sequence }
}

pub(crate) fn decode_origin(origin: pb::Origin) -> Origin {
    Origin { replica: ReplicaId(origin.replica), boot: origin.boot, sequence: origin.sequence }
}

/// Moves the replica id of each member into its key.
pub(crate) fn by_replica(members: impl IntoIterator<Item = Member>) -> BTreeMap<ReplicaId, Member> {
    members.into_iter().map(|member| (ReplicaId(member.replica), Member { replica: 0, ..member })).collect()
}

pub(crate) fn encode_membership(membership: &Membership) -> pb::Membership {
    let configs = membership.get_joint_config().iter();
    pb::Membership {
        configs: configs.map(|ids| pb::membership::Voters { replicas: ids.iter().map(|id| id.0).collect() }).collect(),
        members: membership.nodes().map(|(replica, member)| Member { replica: replica.0, ..member.clone() }).collect(),
    }
}

pub(crate) fn decode_membership(membership: pb::Membership) -> Result<Membership, Malformed> {
    if membership.configs.is_empty() {
        return Ok(Membership::default());
    }
    let configs = membership.configs.into_iter().map(|voters| voters.replicas.into_iter().map(ReplicaId).collect());
    required(Membership::new(configs.collect(), by_replica(membership.members)).ok(), "membership")
}

fn encode_entry(entry: Entry) -> (pb::EntryMeta, Bytes) {
    let (kind, data) = match entry.payload {
        EntryPayload::Blank => (Kind::Blank(pb::Empty {}), Bytes::new()),
        EntryPayload::Membership(membership) => (Kind::Membership(encode_membership(&membership)), Bytes::new()),
        EntryPayload::Normal(Batch { origin, era, stamp_millis, data }) => {
            (Kind::Batch(pb::entry_meta::Batch { stamp_millis, era, origin: Some(encode_origin(origin)) }), data)
        }
    };
    (pb::EntryMeta { id: Some(encode_log_id(entry.log_id)), kind: Some(kind) }, data)
}

fn decode_entry(meta: Option<pb::EntryMeta>, data: Bytes) -> Result<Entry, Malformed> {
    let meta = required(meta, "entry")?;
    let payload = match required(meta.kind, "kind of entry")? {
        Kind::Blank(_) => EntryPayload::Blank,
        Kind::Membership(membership) => EntryPayload::Membership(decode_membership(membership)?),
        Kind::Batch(batch) => {
            let origin = decode_origin(required(batch.origin, "origin")?);
            EntryPayload::Normal(Batch { origin, era: batch.era, stamp_millis: batch.stamp_millis, data })
        }
    };
    Ok(Entry { log_id: decode_log_id(required(meta.id, "log id")?), payload })
}

pub(crate) fn encode_record(entry: Entry) -> Record {
    let (meta, data) = encode_entry(entry);
    Record { meta: meta.encode_to_vec().into(), data }
}

pub(crate) fn decode_record(record: Record) -> Result<Entry, Malformed> {
    decode_entry(pb::EntryMeta::decode(record.meta).ok(), record.data)
}

pub(crate) fn encode_append(request: AppendEntriesRequest<Types>) -> pb::AppendRequest {
    let entries = request.entries.into_iter().map(encode_entry);
    pb::AppendRequest {
        vote: Some(encode_vote(request.vote)),
        previous: request.prev_log_id.map(encode_log_id),
        entries: entries.map(|(meta, data)| pb::Entry { meta: Some(meta), data }).collect(),
        committed: request.leader_commit.map(encode_log_id),
    }
}

pub(crate) fn decode_append(request: pb::AppendRequest) -> Result<AppendEntriesRequest<Types>, Malformed> {
    let entries = request.entries.into_iter().map(|entry| decode_entry(entry.meta, entry.data));
    let entries: Vec<Entry> = entries.collect::<Result<_, _>>()?;
    let indexes = entries.iter().map(|entry| entry.log_id.index);
    let mut previous = request.previous.map(|id| id.index);
    for index in indexes {
        required((index.checked_sub(1) == previous.replace(index)).then_some(()), "run of entries")?;
    }
    Ok(AppendEntriesRequest {
        vote: decode_vote(required(request.vote.filter(|vote| vote.committed), "vote")?),
        prev_log_id: request.previous.map(decode_log_id),
        entries,
        leader_commit: request.committed.map(decode_log_id),
    })
}

pub(crate) fn encode_appended(result: AppendResult, clock_millis: u64) -> pb::AppendResponse {
    let result = match result {
        Ok(last) => append_response::Result::Accepted(Accepted { last: last.map(encode_log_id) }),
        Err(AppendError::Conflict { log_id, hint: _ }) => append_response::Result::Conflict(encode_log_id(log_id)),
        Err(AppendError::HigherVote(vote)) => append_response::Result::HigherVote(encode_vote(vote)),
    };
    pb::AppendResponse { result: Some(result), clock_millis }
}

pub(crate) fn decode_appended(response: pb::AppendResponse) -> Result<AppendResult, Malformed> {
    Ok(match required(response.result, "result")? {
        append_response::Result::Accepted(accepted) => Ok(accepted.last.map(decode_log_id)),
        append_response::Result::Conflict(id) => Err(AppendError::Conflict { log_id: decode_log_id(id), hint: None }),
        append_response::Result::HigherVote(vote) => Err(AppendError::HigherVote(decode_vote(vote))),
    })
}
