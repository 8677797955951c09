//! Keeps a replica's [`Status`](crate::Status) current: who leads, and whether this node is in touch with a majority.

use std::convert::Infallible;
use std::time::Duration;

use tokio::time::sleep;

use crate::consensus::Core;
use crate::health::Health;
use crate::leadership::Leadership;
use crate::{failover, members};

const TOUCH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a node may fail to pass a barrier before it is out of touch.
const TOUCH_TIMEOUT: Duration = Duration::from_secs(3);

pub(crate) async fn follow_leadership(core: &Core) -> Infallible {
    loop {
        let leadership = Leadership::next(&core.raft).await;
        let (term, leader) = (leadership.id.term, leadership.member.node_id);
        tracing::info!(term, leader, "the group has a leader");
        core.status.send_modify(|status| (status.term, status.leader) = (term, Some(leader)));
        core.peers.greet_soon();
        leadership.ended(&core.raft).await;
        core.status.send_modify(|status| status.leader = None);
    }
}

/// Passes a read barrier again and again, which proves that this node is in touch and up to date.
pub(crate) async fn stay_in_touch(core: &Core, health: &Health) -> Infallible {
    // A non-voter that is being promoted goes on serving.
    let mut has_role = false;
    loop {
        let led = Leadership::current(&core.raft).filter(|leadership| leadership.is_own(&core.raft));
        let caught_up = core.barrier.pass(TOUCH_TIMEOUT).await.is_ok();
        has_role |= caught_up && members::has_intended_role(core);
        let is_fit = core.disk.volume.stall() < TOUCH_TIMEOUT && health.incarnation_conflict().is_none();
        let in_touch = caught_up && has_role && is_fit;
        let old = *core.status.borrow();
        if (old.caught_up, old.in_touch) != (caught_up, in_touch) {
            core.status.send_modify(|status| (status.caught_up, status.in_touch) = (caught_up, in_touch));
            core.peers.greet_soon();
        }
        match (old.in_touch, in_touch) {
            (false, true) => tracing::info!("in touch with a majority, and up to date"),
            (true, false) => tracing::warn!(cause = health.trouble(), "out of touch with a majority"),
            _ => {}
        }
        if caught_up {
            sleep(TOUCH_INTERVAL).await;
        } else if led.is_some() && led == Leadership::current(&core.raft) {
            // If followers still answer, it is this node that is stuck, and its heartbeats would keep it in office.
            failover::hand_over(core).await;
        }
    }
}
