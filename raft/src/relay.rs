//! Carries this node's batches to whoever leads, this node included, and starts over whenever that may have failed.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use futures::stream::BoxStream;
use futures::{StreamExt, stream};
use tokio::sync::mpsc;
use tokio::time::Instant;
use tokio_stream::wrappers::ReceiverStream;
use tonic::Status;

use crate::codec::encode_origin;
use crate::intake;
use crate::leadership::Leadership;
use crate::peers::Lane;
use crate::proposals::{Outgoing, Proposals};
use crate::replica::Core;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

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

async fn carry(core: &Core, leadership: &Leadership, batches: BoxStream<'_, Outgoing>) {
    let cause = if core.is_self(leadership) {
        let batches = batches.map(|batch| Ok((batch.origin, batch.data)));
        intake::accept(&core.raft, &core.peers.clocks, leadership.id, batches).await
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
    let mut leader = core.peers.client(leadership.id.node_id, &leadership.member, Lane::Bulk)?;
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
