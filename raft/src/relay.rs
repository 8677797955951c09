//! Carries this node's batches to whoever leads, this node included, and starts over whenever that may have failed.

use std::convert::Infallible;
use std::time::Duration;

use bytes::Bytes;
use ferrymq_proto::raft as pb;
use futures::stream::{BoxStream, FuturesOrdered};
use futures::{Stream, StreamExt, stream};
use openraft::impls::ProgressResponder;
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::applier::Raft;
use crate::batch::{Batch, Origin};
use crate::clock::Clocks;
use crate::codec::encode_origin;
use crate::consensus::Core;
use crate::leadership::Leadership;
use crate::peers::Lane;
use crate::proposals::{Outgoing, Proposals};
use crate::types::LeaderId;

const RETRY_PAUSE: Duration = Duration::from_millis(10);
/// The most batches of one stream that wait to be applied. It is well above an origin's own window.
const UNAPPLIED_MAX: usize = 64;

pub(crate) async fn run<O: Send>(core: &Core, proposals: &Proposals<O>) -> Infallible {
    loop {
        let leadership = Leadership::next(&core.raft).await;
        let unapplied = stream::unfold(0, |sequence| async move {
            let batch = proposals.next(sequence).await;
            let after = batch.origin.sequence + 1;
            Some((batch, after))
        });
        tokio::select! {
            () = leadership.ended(&core.raft) => {}
            () = carry(core, &leadership, unapplied.boxed()) => {}
        }
    }
}

/// Feeds the batches to one leader until that fails, and then pauses.
async fn carry(core: &Core, leadership: &Leadership, batches: BoxStream<'_, Outgoing>) {
    let cause = if leadership.is_own(&core.raft) {
        let batches = batches.map(|batch| Ok((batch.origin, batch.data)));
        accept(&core.raft, &core.peers.clocks, leadership.id, batches).await
    } else {
        let Err(cause) = forward(core, leadership, batches).await;
        core.leader_suspected.notify_one();
        cause
    };
    tracing::debug!(leader = leadership.member.node_id, cause = cause.message(), "the relay starts over");
    tokio::time::sleep(RETRY_PAUSE).await;
}

async fn forward(
    core: &Core,
    leadership: &Leadership,
    mut batches: BoxStream<'_, Outgoing>,
) -> Result<Infallible, Status> {
    let mut leader = leadership.client(&core.peers, Lane::Bulk)?;
    // tonic polls a request stream from a task of its own, which may outlive this call. It gets only a channel.
    let (sender, receiver) = mpsc::channel(1);
    let mut answer = leader.forward(ReceiverStream::new(receiver)).await?.into_inner();
    // The leader started counting before this, so it never takes a batch later than the deadline.
    let start = Instant::now();
    let send = async {
        while let Some(Outgoing { origin, data, deadline }) = batches.next().await {
            let deadline_millis = deadline.map_or(u64::MAX, |deadline| (deadline - start).as_millis() as u64);
            let batch = pb::ForwardedBatch { origin: Some(encode_origin(origin)), data, deadline_millis };
            if sender.send(batch).await.is_err() {
                break;
            }
        }
    };
    tokio::select! {
        () = send => {}
        end = answer.message() => drop(end?),
    }
    Err(Status::unavailable("the leader has ended the stream"))
}

/// The leader's end: stamps batches and writes them to the log, until one fails to reach the log of this leadership.
/// Returns why. Later batches from that origin would be ignored, so it must start again from its first unapplied one.
pub(crate) async fn accept(
    raft: &Raft,
    clocks: &Clocks,
    leader: LeaderId,
    batches: impl Stream<Item = Result<(Origin, Bytes), Status>>,
) -> Status {
    let mut batches = std::pin::pin!(batches);
    let mut unapplied = FuturesOrdered::new();
    loop {
        tokio::select! {
            batch = batches.next(), if unapplied.len() < UNAPPLIED_MAX => {
                let (origin, data) = match batch {
                    Some(Ok(batch)) => batch,
                    Some(Err(status)) => return status,
                    None => return Status::cancelled("the origin has ended the stream"),
                };
                let (responder, result) = ProgressResponder::complete_only();
                let stamp = clocks.stamp();
                let batch = Batch { origin, era: stamp.era, stamp_millis: stamp.millis, data };
                if let Err(error) = raft.write(batch).with_leader(leader).responder(responder).await {
                    return Status::unavailable(error.to_string());
                }
                unapplied.push_back(result);
            }
            Some(result) = unapplied.next() => match result {
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Status::unavailable(error.to_string()),
                Err(_) => return Status::unavailable("replication has stopped"),
            },
        }
    }
}
