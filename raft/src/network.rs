//! openraft's calls to a peer.
//!
//! Entries travel on one stream for each follower, and heartbeats and votes on a connection of their own. No stream
//! keeps Raft from purging entries that retention has passed.

use std::future::ready;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::Duration;

use ferrymq_proto::raft as pb;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryFutureExt, TryStreamExt, stream};
use openraft::LogIdOptionExt;
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::{Backoff, NetBackoff, NetSnapshot, NetStreamAppend, NetTransferLeader, NetVote, RPCOption};
use openraft::raft::{
    AppendEntriesRequest, AppendError, SnapshotResponse, TransferLeaderRequest, TransferLeaderResponse, VoteRequest,
    VoteResponse,
};
use openraft::type_config::alias::SnapshotOf;
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::codec::{decode_appended, decode_log_id, decode_vote, encode_append, encode_log_id, encode_vote, required};
use crate::peers::{Client, Lane, Peers};
use crate::types::{AppendResult, Member, Types, Vote};
use crate::{ReplicaId, transfer, uncopied};

/// The pause before a peer is tried again. It is constant, so that a peer which comes back is served at once, however
/// long it was away.
const BACKOFF: Duration = Duration::from_millis(100);

type RpcResult<T> = Result<T, RPCError<Types>>;

pub(crate) struct Network(pub Arc<Peers>);

impl openraft::RaftNetworkFactory<Types> for Network {
    type Network = Link;

    async fn new_client(&mut self, target: ReplicaId, member: &Member) -> Link {
        let (peers, (heartbeats, failing, accepted_end)) = (self.0.clone(), Default::default());
        Link { peers, target, member: member.clone(), heartbeats, failing, accepted_end }
    }

    async fn new_heartbeat_client(&mut self, target: ReplicaId, member: &Member) -> Link {
        Link { heartbeats: true, ..self.new_client(target, member).await }
    }
}

/// The calls to one peer, for one of openraft's tasks.
pub(crate) struct Link {
    peers: Arc<Peers>,
    target: ReplicaId,
    member: Member,
    heartbeats: bool,
    /// Whether the last heartbeat has failed, so that only changes are logged.
    failing: AtomicBool,
    /// How much of the log the follower has acknowledged on this link.
    accepted_end: AtomicU64,
}

fn unreachable(status: Status) -> RPCError<Types> {
    Unreachable::from_string(status.message()).into()
}

impl Link {
    fn client(&self, lane: Lane) -> Result<Client, Status> {
        self.peers.client(self.target, &self.member, lane)
    }

    /// Streams `requests` to the follower. They are read only while the result is polled.
    fn replicate<'a>(
        &'a self,
        mut requests: impl Stream<Item = pb::AppendRequest> + Send + Unpin + 'a,
    ) -> impl Stream<Item = Result<pb::AppendResponse, Status>> + Send + 'a {
        let open = async move {
            let Some(first) = requests.next().await else { return Ok(stream::empty().boxed()) };
            // Raft purges nothing while a stream needs it, and lets go only after an error.
            let start = first.previous.map_or(0, |previous| previous.index + 1);
            let is_overtaken = move |end: &u64| start.max(self.accepted_end.load(Ordering::Relaxed)) < *end;
            let mut purge_end = self.peers.purge_end.subscribe();
            if is_overtaken(&purge_end.borrow()) {
                return Err(Status::out_of_range("retention has passed the entries that it lacks"));
            }
            let (sender, receiver) = mpsc::channel(1);
            let outgoing = stream::iter([first]).chain(ReceiverStream::new(receiver));
            let responses = self.client(Lane::Bulk)?.replicate(uncopied::call(outgoing)).await?.into_inner();
            let send = async move {
                while let Ok(room) = sender.reserve().await
                    && let Some(request) = requests.next().await
                {
                    room.send(request);
                }
                // The follower ends its answers only after this, and openraft waits for that end.
                drop((sender, requests));
                std::future::pending::<()>().await;
            };
            // This ends the stream once the trim has passed the follower. Raft then opens the next one, which fails.
            let overtaken = async move { drop(purge_end.wait_for(is_overtaken).await) };
            Ok(responses.take_until(send).take_until(overtaken).boxed())
        };
        stream::once(open).try_flatten()
    }

    fn appended(&self, response: Result<pb::AppendResponse, Status>) -> Result<AppendResult, Status> {
        let failing = response.is_err();
        if self.heartbeats && self.failing.swap(failing, Ordering::Relaxed) != failing {
            let (node, address) = (self.member.node_id, self.peers.address(self.target, &self.member));
            match &response {
                Ok(_) => tracing::info!(node, address, "a follower is back"),
                Err(status) => tracing::warn!(node, address, cause = status.message(), "a follower is out of reach"),
            }
        }
        let response = response?;
        self.peers.clocks.record(self.target, response.clock_millis);
        let result = decode_appended(response)?;
        match &result {
            Ok(last) => _ = self.accepted_end.fetch_max(last.next_index(), Ordering::Relaxed),
            // The next heartbeat shows the follower what it has lost, and it gives up its identity.
            Err(AppendError::Conflict { log_id, .. }) if log_id.index < self.accepted_end.load(Ordering::Relaxed) => {
                return Err(Status::data_loss("it has lost entries that it had acknowledged"));
            }
            Err(_) => {}
        }
        Ok(result)
    }

    async fn request_vote(&self, request: VoteRequest<Types>, pre_vote: bool) -> Result<VoteResponse<Types>, Status> {
        let request = pb::VoteRequest {
            vote: Some(encode_vote(request.vote)),
            last: request.last_log_id.map(encode_log_id),
            pre_vote,
            leadership_transfer: request.leadership_transfer_from.is_some(),
        };
        let response = self.client(Lane::Control)?.request_vote(request).await?.into_inner();
        self.peers.clocks.record(self.target, response.clock_millis);
        let vote = decode_vote(required(response.vote, "vote")?);
        Ok(VoteResponse::new(vote, response.last.map(decode_log_id), response.granted))
    }
}

impl NetStreamAppend<Types> for Link {
    fn stream_append<'s, S>(
        &'s mut self,
        input: S,
        _option: RPCOption,
    ) -> BoxFuture<'s, RpcResult<BoxStream<'s, RpcResult<AppendResult>>>>
    where
        S: Stream<Item = AppendEntriesRequest<Types>> + Send + Unpin + 'static,
    {
        let link = &*self;
        let requests = input.map(encode_append);
        let responses = if link.heartbeats {
            let beat =
                move |request| async move { Ok(link.client(Lane::Control)?.heartbeat(request).await?.into_inner()) };
            // Raft sends the next heartbeat only once this one has ended, so it is given up after one lease.
            requests.then(beat).take_until(sleep(2 * link.peers.options.election_timeout)).boxed()
        } else {
            // Raft would go on for ever sending nothing in place of entries that are gone.
            let log = &link.peers.disk.log;
            let is_held =
                |request: &pb::AppendRequest| request.previous.map_or(0, |id| id.index + 1) >= log.range().start;
            link.replicate(requests.take_while(move |request| ready(is_held(request)))).boxed()
        };
        let results = responses.map(|response| link.appended(response).map_err(unreachable));
        ready(Ok(results.boxed())).boxed()
    }
}

impl NetVote<Types> for Link {
    async fn vote(&mut self, request: VoteRequest<Types>, _option: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, false).await.map_err(unreachable)
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _option: RPCOption) -> RpcResult<VoteResponse<Types>> {
        self.request_vote(request, true).await.map_err(unreachable)
    }
}

impl NetTransferLeader<Types> for Link {
    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _option: RPCOption,
    ) -> RpcResult<TransferLeaderResponse<Types>> {
        let request = pb::TransferRequest {
            from: Some(encode_vote(*request.from_leader())),
            to: request.to_node_id().0,
            last: request.last_log_id().copied().map(encode_log_id),
        };
        let mut client = self.client(Lane::Control).map_err(unreachable)?;
        client.transfer_leadership(request).await.map_err(unreachable)?;
        Ok(Ok(()))
    }
}

impl NetSnapshot<Types> for Link {
    type SnapshotData = PathBuf;

    /// Nothing is pushed: a follower that needs a snapshot fetches one.
    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: SnapshotOf<Types, PathBuf>,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _option: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        let end = snapshot.meta.last_log_id.next_index();
        let offer = async { transfer::offer(self.client(Lane::Bulk)?, &self.peers.disk.log, vote, end).await };
        let offer = offer.map_err(|status| Unreachable::from_string(status.message()));
        tokio::select! {
            closed = cancel => Err(closed.into()),
            vote = offer => Ok(SnapshotResponse::new(vote?)),
        }
    }
}

impl NetBackoff<Types> for Link {
    fn backoff(&self) -> Option<Backoff> {
        Some(Backoff::new(std::iter::repeat(BACKOFF)))
    }
}
