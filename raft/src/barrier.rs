//! Linearizable reads: waits until this node has applied everything that was committed before the call.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use openraft::ReadPolicy;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tonic::Status;

use crate::applier::{Applier, Raft};
use crate::leadership::Leadership;
use crate::peers::{Lane, Peers};

const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node cannot confirm that it is up to date: it reaches no majority, or is still catching up")]
pub struct NoMajority;

/// The read barrier. It works in rounds, one at a time, and all readers that arrive during a round share the next. A
/// reader never joins a round that has begun, since that may have asked the leader too early.
#[derive(Default)]
pub(crate) struct Barrier {
    rounds: watch::Sender<Rounds>,
}

#[derive(Default)]
struct Rounds {
    wanted: u64,
    started: u64,
    finished: u64,
}

impl Barrier {
    pub async fn pass(&self, patience: Duration) -> Result<(), NoMajority> {
        let mut round = 0;
        self.rounds.send_if_modified(|rounds| {
            round = rounds.started + 1;
            std::mem::replace(&mut rounds.wanted, round) < round
        });
        let mut rounds = self.rounds.subscribe();
        match tokio::time::timeout(patience, rounds.wait_for(|rounds| rounds.finished >= round)).await {
            Ok(Ok(_)) => Ok(()),
            _ => Err(NoMajority),
        }
    }

    pub async fn run(&self, raft: &Raft, peers: &Peers, applier: &Applier) -> Infallible {
        let mut rounds = self.rounds.subscribe();
        loop {
            // The sender outlives this loop.
            let _ = rounds.wait_for(|rounds| rounds.wanted > rounds.started).await;
            self.rounds.send_if_modified(|rounds| {
                rounds.started += 1;
                false
            });
            applier.wait_until_applied(committed_index(raft, peers).await.saturating_add(1)).await;
            self.rounds.send_modify(|rounds| rounds.finished = rounds.started);
        }
    }
}

/// Asks whoever leads for its read index, until one answers.
async fn committed_index(raft: &Raft, peers: &Peers) -> u64 {
    loop {
        let leadership = Leadership::next(raft).await;
        // Raft looks at a waiting read only when a follower answers, and none does once the last one is removed.
        let membership = || *raft.server_metrics().borrow_watched().membership_config.log_id();
        let asked_under = (Some(leadership.clone()), membership());
        let outdated = Leadership::wait(raft, |current| ((current, membership()) != asked_under).then_some(()));
        let ask = async {
            if leadership.is_own(raft) {
                return read_index(raft).await;
            }
            let answer = leadership.client(peers, Lane::Control)?.read_index(pb::Empty {}).await?.into_inner();
            // If the leader dies, its reading still decides between the two clocks that are left.
            peers.clocks.record(leadership.id.node_id, answer.clock_millis);
            Ok(answer.index)
        };
        tokio::select! {
            () = outdated => {}
            answer = ask => match answer {
                Ok(index) => return index,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            },
        }
    }
}

/// Has a majority confirm this node's leadership, and returns the index that a reader must wait for. A lease would not
/// do, because a fast election drops it.
pub(crate) async fn read_index(raft: &Raft) -> Result<u64, Status> {
    let linearizer = raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
    Ok(linearizer.map_err(|error| Status::unavailable(error.to_string()))?.read_log_id().index())
}
