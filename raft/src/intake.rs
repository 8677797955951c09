//! The leader's end of a relay: stamps batches and writes them to the log.

use bytes::Bytes;
use futures::stream::FuturesOrdered;
use futures::{Stream, StreamExt};
use openraft::impls::ProgressResponder;
use tonic::Status;

use crate::batch::{Batch, Origin};
use crate::clock::Clocks;
use crate::types::{LeaderId, Raft};

/// Well above an origin's own window.
const UNAPPLIED_MAX: usize = 64;

/// Runs until a batch fails to reach the log of this leadership, and returns why. Later batches from that origin
/// would be ignored, so it must start again from its first unapplied one.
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
