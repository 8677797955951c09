//! Linearizable reads: waits until this node has applied everything that was committed before the call.

use std::convert::Infallible;
use std::time::Duration;

use ferrymq_proto::raft as pb;
use openraft::ReadPolicy;
use tokio::sync::watch;
use tonic::Status;

use crate::leadership::Leadership;
use crate::peers::Lane;
use crate::replica::Core;
use crate::types::Raft;

const RETRY_PAUSE: Duration = Duration::from_millis(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("this node cannot confirm that it is up to date: it reaches no majority, or is still catching up")]
pub struct NoMajority;

/// Works in rounds, one at a time. All readers that arrive during a round share the next.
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

    pub async fn run(&self, core: &Core) -> Infallible {
        let (mut rounds, mut applied_end) = (self.rounds.subscribe(), core.applier.applied_end());
        loop {
            // Both senders outlive this loop.
            let _ = rounds.wait_for(|rounds| rounds.wanted > rounds.started).await;
            self.rounds.send_if_modified(|rounds| {
                rounds.started += 1;
                false
            });
            let index = committed_index(core).await;
            let _ = applied_end.wait_for(|&end| end > index).await;
            self.rounds.send_modify(|rounds| rounds.finished = rounds.started);
        }
    }
}

async fn committed_index(core: &Core) -> u64 {
    loop {
        let leadership = Leadership::next(&core.raft).await;
        let ask = async {
            if core.is_self(&leadership) {
                return read_index(&core.raft).await;
            }
            let mut leader = core.peers.client(leadership.id.node_id, &leadership.member, Lane::Prompt)?;
            let answer = leader.read_index(pb::Empty {}).await?.into_inner();
            // Should it die, its reading still decides between the two clocks that are left.
            core.peers.clocks.record(leadership.id.node_id, answer.clock_millis);
            Ok(answer.index)
        };
        tokio::select! {
            () = leadership.ended(&core.raft) => {}
            answer = ask => match answer {
                Ok(index) => return index,
                Err(_) => tokio::time::sleep(RETRY_PAUSE).await,
            },
        }
    }
}

/// Has a majority confirm this node's leadership. A lease would not do: a restarted follower forgets it, and a
/// fast election drops it.
pub(crate) async fn read_index(raft: &Raft) -> Result<u64, Status> {
    let linearizer = raft.get_read_linearizer(ReadPolicy::ReadIndex).await;
    Ok(linearizer.map_err(|error| Status::unavailable(error.to_string()))?.read_log_id().index())
}
