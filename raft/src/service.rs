//! What this node answers to its peers. Each call's envelope is checked first. Greetings, reads of the log and clock
//! requests are answered even before Raft has started.

use std::future::ready;
use std::sync::Arc;

use ferrymq_proto::raft as pb;
use ferrymq_proto::raft::peer_server::Peer;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use openraft::async_runtime::WatchReceiver;
use openraft::raft::{AppendEntriesRequest, TransferLeaderRequest, VoteRequest};
use tokio::time::Instant;
use tonic::{Request, Response, Status, Streaming};

use crate::codec::{
    decode_append, decode_log_id, decode_origin, decode_vote, encode_appended, encode_log_id, encode_vote, required,
};
use crate::consensus::Core;
use crate::greetings::Greeter;
use crate::health::Health;
use crate::leadership::Leadership;
use crate::peers::Peers;
use crate::{ReplicaId, barrier, follower, members, peers, relay, transfer, uncopied};

type Answer<T> = Result<Response<T>, Status>;
type Answers<T> = BoxStream<'static, Result<T, Status>>;

pub(crate) struct Service {
    pub peers: Arc<Peers>,
    pub health: Arc<Health>,
    pub greeter: Arc<Greeter>,
}

fn stopped(error: impl ToString) -> Status {
    Status::unavailable(error.to_string())
}

fn encode(peers: &Peers, answer: follower::Answer) -> Result<pb::AppendResponse, Status> {
    Ok(encode_appended(answer.map_err(stopped)?, peers.clocks.own_millis()))
}

impl Service {
    /// Checks the envelope of a call that needs Raft.
    fn admit<T>(&self, request: Request<T>) -> Result<(Arc<Core>, T), Status> {
        self.peers.admit(request.metadata())?;
        let core = self.health.core().ok_or_else(|| stopped(self.health.trouble().unwrap_or_default()))?;
        Ok((core, request.into_inner()))
    }
}

#[tonic::async_trait]
impl Peer for Service {
    type ReplicateStream = Answers<pb::AppendResponse>;
    type ForwardStream = Answers<pb::Empty>;

    async fn greet(&self, request: Request<pb::Report>) -> Answer<pb::Report> {
        peers::open_envelope(request.metadata())?;
        self.greeter.hear(request.into_inner(), None);
        Ok(Response::new(self.health.report()))
    }

    async fn replicate(&self, request: Request<Streaming<pb::AppendRequest>>) -> Answer<Self::ReplicateStream> {
        let (requests, (core, _)) = (uncopied::requests(&request), self.admit(request)?);
        let requests = requests.scan((), |(), request| {
            let decoded = request.and_then(|request| Ok(decode_append(request)?));
            let log = |error: &Status| tracing::error!(cause = error.message(), "cannot follow the leader");
            ready(decoded.inspect_err(log).ok())
        });
        let peers = core.peers.clone();
        Ok(Response::new(follower::replicate(core, requests.boxed()).map(move |answer| encode(&peers, answer)).boxed()))
    }

    async fn heartbeat(&self, request: Request<pb::AppendRequest>) -> Answer<pb::AppendResponse> {
        let (core, request) = self.admit(request)?;
        let answer = follower::heartbeat(&core, decode_append(request)?).await;
        let answer = encode(&core.peers, answer.ok_or_else(|| stopped("replication has stopped"))?)?;
        // A heartbeat continues from an entry that this replica has acknowledged.
        if let Some(pb::append_response::Result::Conflict(lost)) = answer.result {
            let cause = format!("the log has lost entry {}, which it had acknowledged", lost.index);
            return Err(stopped(self.health.lifecycle.rejoin(cause).await));
        }
        Ok(Response::new(answer))
    }

    async fn request_vote(&self, request: Request<pb::VoteRequest>) -> Answer<pb::VoteResponse> {
        let (core, pb::VoteRequest { vote, last, pre_vote, leadership_transfer }) = self.admit(request)?;
        let vote = decode_vote(required(vote, "vote")?);
        let raft = &core.raft;
        // The request does not say which leader has handed over, so it ends the lease of whichever this node follows.
        // That is safe, since no read relies on a lease.
        let leadership_transfer_from = leadership_transfer.then(|| raft.server_metrics().borrow_watched().vote);
        let request = VoteRequest { vote, last_log_id: last.map(decode_log_id), leadership_transfer_from };
        let response = if pre_vote { raft.pre_vote(request).await } else { raft.vote(request).await };
        let response = response.map_err(stopped)?;
        Ok(Response::new(pb::VoteResponse {
            vote: Some(encode_vote(response.vote)),
            last: response.last_log_id.map(encode_log_id),
            granted: response.vote_granted,
            clock_millis: self.peers.clocks.own_millis(),
        }))
    }

    async fn transfer_leadership(&self, request: Request<pb::TransferRequest>) -> Answer<pb::Empty> {
        let (core, pb::TransferRequest { from, to, last }) = self.admit(request)?;
        let from = decode_vote(required(from, "vote")?);
        let last = last.map(decode_log_id);
        if ReplicaId(to) == *core.raft.node_id() {
            // Raft counts only the entries that the leader has asked about since this start, and a leader that is
            // handing over asks no more. So this node asks in its name.
            let question = AppendEntriesRequest { vote: from, prev_log_id: last, entries: vec![], leader_commit: None };
            _ = core.raft.append_entries(question).await.map_err(stopped)?;
        }
        let request = TransferLeaderRequest::new(from, ReplicaId(to), last);
        let result = core.raft.handle_transfer_leader(request).await.map_err(stopped)?;
        result.map_err(|error| Status::aborted(error.to_string()))?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn forward(&self, request: Request<Streaming<pb::ForwardedBatch>>) -> Answer<Self::ForwardStream> {
        let (core, batches) = self.admit(request)?;
        let leadership = Leadership::current(&core.raft).filter(|leadership| leadership.is_own(&core.raft));
        let leadership = leadership.ok_or_else(|| Status::unavailable("this node does not lead"))?;
        let start = Instant::now();
        let batches = batches.map(move |batch| {
            let batch = batch?;
            if start.elapsed().as_millis() > u128::from(batch.deadline_millis) {
                return Err(Status::deadline_exceeded("the batch has outlived its hold"));
            }
            Ok((decode_origin(required(batch.origin, "origin")?), batch.data))
        });
        let end = async move { Err(relay::accept(&core.raft, &core.peers.clocks, leadership.id, batches).await) };
        Ok(Response::new(stream::once(end).boxed()))
    }

    async fn read_index(&self, request: Request<pb::Empty>) -> Answer<pb::ReadIndexResponse> {
        let index = barrier::read_index(&self.admit(request)?.0.raft).await?;
        Ok(Response::new(pb::ReadIndexResponse { index, clock_millis: self.peers.clocks.own_millis() }))
    }

    async fn manage(&self, request: Request<pb::Change>) -> Answer<pb::Empty> {
        let (core, change) = self.admit(request)?;
        members::perform(&core, &self.greeter, change.try_into()?).await?;
        Ok(Response::new(pb::Empty {}))
    }

    async fn accept_clock(&self, request: Request<pb::Empty>) -> Answer<pb::Reading> {
        self.peers.admit(request.metadata())?;
        self.peers.clocks.accept_jump();
        Ok(Response::new(pb::Reading { millis: self.peers.clocks.own_millis() }))
    }

    async fn offer(&self, request: Request<pb::OfferRequest>) -> Answer<pb::OfferResponse> {
        let (core, offer) = self.admit(request)?;
        transfer::answer_offer(&core, &self.health.lifecycle, offer).await.map(Response::new)
    }

    async fn read_log(&self, request: Request<pb::ReadLogRequest>) -> Answer<pb::ReadLogResponse> {
        self.peers.admit(request.metadata())?;
        transfer::read_log(&self.peers.disk, &self.health.repairer, request.into_inner()).await.map(Response::new)
    }

    async fn open_snapshot(&self, request: Request<pb::OpenSnapshotRequest>) -> Answer<pb::Snapshot> {
        let (core, request) = self.admit(request)?;
        transfer::open_snapshot(&core, request).await.map(Response::new)
    }

    async fn read_snapshot(&self, request: Request<pb::ReadSnapshotRequest>) -> Answer<pb::Chunk> {
        let (core, request) = self.admit(request)?;
        transfer::read_snapshot(&core, request).await.map(Response::new)
    }
}
