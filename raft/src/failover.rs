//! Changes of leader that do not wait for an election timeout.
//!
//! Survivors elect at once when the leader's process is gone, and a leader hands over when it is stopping or its disk
//! or clock is bad. Every such change is an ordinary election, so a wrong guess costs time and never safety.

use std::convert::Infallible;
use std::io::ErrorKind;
use std::time::Duration;

use openraft::errors::Fatal;
use openraft::raft::TransferLeaderRequest;
use tokio::time::{Instant, sleep, timeout};

use crate::consensus::{Core, LAG_MAX};
use crate::health::Health;
use crate::leadership::Leadership;
use crate::sync_times::{SLOW_SYNC, is_slower};
use crate::types::{Types, Vote};
use crate::volume::STALL_MAX;
use crate::{ReplicaId, host};

const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// Survivors campaign this far apart, so that the first usually wins alone.
const STAGGER: Duration = Duration::from_millis(15);
const CAMPAIGN_PAUSE: Duration = Duration::from_millis(30);
/// An election that is under way gets this long at first, and twice as long each time, before the next campaign.
const PATIENCE: Duration = Duration::from_millis(200);
const PATIENCE_MAX: Duration = Duration::from_secs(2);
/// The most campaigns for one dead leader. After these, the ordinary election timeout has come into play.
const CAMPAIGNS_MAX: usize = 15;
const CLOCK_CHECK_INTERVAL: Duration = Duration::from_secs(1);
const FITNESS_INTERVAL: Duration = Duration::from_millis(250);
/// A node hands over for a slow disk at most this often, in case it is leading that makes a disk slow.
const SLOW_HAND_OVER_INTERVAL: Duration = Duration::from_secs(10);
const HAND_OVER_TIMEOUT: Duration = Duration::from_secs(2);
/// A follower that has answered within this time can take over.
const HEARD_WITHIN: Duration = Duration::from_millis(500);

/// Campaigns at once when the relay breaks and the leader's port refuses connections, since its process is then gone. A
/// frozen or cut-off leader refuses nothing, and is left to the election timeout.
pub(crate) async fn replace_dead_leaders(core: &Core) -> Infallible {
    loop {
        core.leader_suspected.notified().await;
        let Some(leadership) = Leadership::current(&core.raft) else { continue };
        let address = core.peers.address(leadership.id.node_id, &leadership.member);
        let probe = timeout(PROBE_TIMEOUT, host::probe_port(address)).await;
        if matches!(probe, Ok(Err(error)) if error.kind() == ErrorKind::ConnectionRefused) {
            tokio::select! {
                _ = Leadership::wait(&core.raft, |current| current.filter(|next| *next != leadership)) => {}
                // A stopped Raft is reported elsewhere.
                _ = campaign(core, &leadership) => {}
            }
        }
    }
}

async fn campaign(core: &Core, dead: &Leadership) -> Result<(), Fatal<Types>> {
    let (raft, leader) = (&core.raft, dead.id.node_id);
    // A transfer from the dead leader to itself does nothing but end its lease here, which would otherwise make
    // this node refuse votes. Pre-vote still guards the term against a false alarm.
    let vote = Vote { leader_id: dead.id, committed: true };
    raft.handle_transfer_leader(TransferLeaderRequest::new(vote, leader, None)).await?.ok();
    let rank = raft.voter_ids().filter(|id| *id != leader && id < raft.node_id()).count();
    let delay = STAGGER * rank as u32 + Duration::from_millis(2);
    sleep(delay).await;
    let (mut seen, mut patience) = (vote, PATIENCE);
    for _ in 0..CAMPAIGNS_MAX {
        // An election can still fail, as when a queued append lengthens the voter's log after the pre-vote.
        loop {
            let current = raft.with_raft_state(|state| *state.vote_ref()).await?;
            if current == seen {
                break;
            }
            sleep(patience + delay).await;
            (seen, patience) = (current, PATIENCE_MAX.min(2 * patience));
        }
        raft.trigger().elect(true).await?;
        sleep(CAMPAIGN_PAUSE).await;
    }
    Ok(())
}

pub(crate) async fn hand_over_on_skew(core: &Core) -> Infallible {
    let mut was_disputed = false;
    loop {
        sleep(CLOCK_CHECK_INTERVAL).await;
        let is_disputed = core.raft.is_leader() && core.peers.clocks.is_disputed();
        if !std::mem::replace(&mut was_disputed, is_disputed) && is_disputed {
            tracing::warn!("the clocks in this group disagree by more than 5 s; correct the one that is wrong");
        }
        if core.raft.is_leader() && core.peers.clocks.is_outlier() {
            tracing::warn!("this node's clock is far from those of the majority; handing over leadership");
            hand_over(core).await;
        }
    }
}

pub(crate) async fn hand_over_while_unfit(core: &Core, health: &Health) -> Infallible {
    let mut was_unfit = false;
    loop {
        sleep(FITNESS_INTERVAL).await;
        let is_unfit = health.is_unfit();
        if std::mem::replace(&mut was_unfit, is_unfit) != is_unfit {
            core.peers.greet_soon();
        }
        if !is_unfit || !core.raft.is_leader() {
            continue;
        }
        let stall = core.disk.volume.stall().max(STALL_MAX);
        let is_better =
            |voter, _| health.is_retiring() || sync_times(core, voter).is_none_or(|(_, worst)| is_slower(stall, worst));
        if let Some(successor) = successor(core, is_better) {
            tracing::warn!("this node is stopping, or its disk hangs; handing over leadership");
            hand_over_to(core, successor).await;
        }
    }
}

/// Hands over to a voter with a much faster disk. A leader answers its clients only after its own sync, and clients
/// prefer the leader.
pub(crate) async fn hand_over_while_slow(core: &Core) -> Infallible {
    let mut next = Instant::now();
    loop {
        sleep(FITNESS_INTERVAL).await;
        // The best of this disk's figures is held against the worst of the other's. Then a change that hits all
        // disks moves nothing, although each node notices it at another moment.
        let syncs = &core.disk.volume.syncs;
        let own = syncs.usual().min(syncs.latest());
        if own < SLOW_SYNC || !core.raft.is_leader() || Instant::now() < next {
            continue;
        }
        let is_better =
            |voter, lag| lag <= LAG_MAX && sync_times(core, voter).is_some_and(|(_, worst)| is_slower(own, worst));
        if let Some(successor) = successor(core, is_better) {
            tracing::warn!(sync_millis = own.as_millis(), "this node's disk is slow; handing over leadership");
            hand_over_to(core, successor).await;
            next = Instant::now() + SLOW_HAND_OVER_INTERVAL;
        }
    }
}

/// Passes leadership to the best follower. Returns whether another node leads afterwards.
pub(crate) async fn hand_over(core: &Core) -> bool {
    if !core.raft.is_leader() {
        return is_succeeded(core).await;
    }
    let Some(successor) = successor(core, |_, _| true) else { return false };
    hand_over_to(core, successor).await
}

pub(crate) async fn hand_over_to(core: &Core, successor: ReplicaId) -> bool {
    core.raft.trigger().transfer_leader(successor).await.is_ok() && is_succeeded(core).await
}

async fn is_succeeded(core: &Core) -> bool {
    let other = Leadership::wait(&core.raft, |current| current.filter(|leadership| !leadership.is_own(&core.raft)));
    timeout(HAND_OVER_TIMEOUT, other).await.is_ok()
}

pub(crate) fn can_take_over(core: &Core, voter: ReplicaId) -> bool {
    core.peers.clocks.heard_within(voter, HEARD_WITHIN)
        && !core.peers.reports().last(voter).is_some_and(|peer| peer.report.unfit)
}

/// Whether the voter's disk is so much slower than this node's that it would hand leadership back.
pub(crate) fn is_too_slow(core: &Core, voter: ReplicaId) -> bool {
    sync_times(core, voter).is_some_and(|(best, _)| is_slower(best, core.disk.volume.syncs.usual()))
}

/// The better and the worse of the two sync times that the voter has reported, unless its release reports none.
fn sync_times(core: &Core, voter: ReplicaId) -> Option<(Duration, Duration)> {
    let reports = core.peers.reports();
    let report = &reports.last(voter)?.report;
    let [usual, latest] = [report.sync_millis?, report.latest_sync_millis].map(Duration::from_millis);
    Some((usual.min(latest), usual.max(latest)))
}

/// The follower with the longest log, and if possible a fast disk, of those that suit. `suits` also gets how many
/// entries the follower lacks.
fn successor(core: &Core, suits: impl Fn(ReplicaId, u64) -> bool) -> Option<ReplicaId> {
    let lags = core.lags();
    let voters = core.raft.voter_ids().filter_map(|id| Some((id, *lags.get(&id.0)?)));
    let suitable = voters.filter(|&(id, lag)| can_take_over(core, id) && suits(id, lag));
    suitable.min_by_key(|&(id, lag)| (lag > LAG_MAX, is_too_slow(core, id), lag)).map(|(id, _)| id)
}
