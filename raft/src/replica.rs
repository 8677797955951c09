//! One member of a group: the parts of this crate, wired together.

use std::convert::Infallible;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use futures::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::applier::Applier;
use crate::barrier::Barrier;
use crate::leadership::Leadership;
use crate::log_store::LogStore;
use crate::network::Network;
use crate::peers::Peers;
use crate::proposals::Proposals;
use crate::types::Raft;
use crate::{
    Change, ChangeError, Error, GroupMembers, GroupSpace, LocalMember, NoMajority, NodeId, Proposal, ReplicaId,
    StateMachine, expiry, failover, formation, members, relay, repair, trim,
};

const TOUCH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a node may fail to pass a barrier before it is out of touch.
const TOUCH_TIMEOUT: Duration = Duration::from_secs(3);
/// Raft may be waiting for a disk that hangs, which must not keep a fault from being reported.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub term: u64,
    pub leader: Option<NodeId>,
    /// It has lately confirmed with a majority that it had applied everything committed.
    pub caught_up: bool,
    /// It has caught up, its disk works, and it is a voter or is not meant to be one.
    pub in_touch: bool,
    pub is_voter: bool,
}

/// What the background tasks share.
pub(crate) struct Core {
    pub raft: Raft,
    pub local: Arc<LocalMember>,
    pub peers: Arc<Peers>,
    pub applier: Applier,
    pub log: LogStore,
    pub trim_wanted: Notify,
    pub leader_suspected: Notify,
    pub barrier: Barrier,
    pub status: watch::Sender<Status>,
}

impl Core {
    pub fn is_self(&self, leadership: &Leadership) -> bool {
        leadership.id.node_id == *self.raft.node_id()
    }

    fn start(local: Arc<LocalMember>, log: LogStore, applier: Applier) -> BoxFuture<'static, Result<Arc<Self>, Error>> {
        Box::pin(async move {
            let peers = local.peers.clone();
            repair::reconcile(&local, &log, &applier).await?;
            let (replica, entries) = (peers.disk.replica_id(), peers.disk.log.range());
            let unflushed = entries.end - *applier.applied_end().borrow();
            tracing::info!(%replica, ?entries, unflushed, "the log is open");

            let (config, network) = (Arc::new(local.options.config()?), Network(peers.clone()));
            let raft = Raft::new(replica, config, network, log.clone(), applier.clone()).await;
            let raft = raft.map_err(|cause| local.explain(&applier, Error::fatal(cause)))?;
            let (trim_wanted, leader_suspected, barrier, status) = Default::default();
            let core =
                Arc::new(Self { raft, local, peers, applier, log, trim_wanted, leader_suspected, barrier, status });
            core.local.attach(&core);
            Ok(core)
        })
    }

    fn run(self: Arc<Self>) -> BoxFuture<'static, Error> {
        Box::pin(async move {
            tokio::select! {
                Err(error) = formation::form(&self) => error,
                error = self.local.fault() => error,
                error = self.raft_failure() => error,
                error = self.applier.keep_flushing(self.local.options.flush_interval) => Error::fatal(error),
                error = trim::keep_trimming(&self) => error,
                Err(error) = self.log.votes().keep_settling() => error.into(),
                error = repair::keep_scrubbing(&self) => error,
                never = self.barrier.run(&self) => match never {},
                never = self.follow_leadership() => match never {},
                never = self.stay_in_touch() => match never {},
                never = members::follow(&self) => match never {},
                never = members::keep_reconciling(&self) => match never {},
                never = failover::replace_dead_leaders(&self) => match never {},
                never = failover::hand_over_on_skew(&self) => match never {},
                never = failover::hand_over_while_unfit(&self) => match never {},
                never = failover::hand_over_while_slow(&self) => match never {},
            }
        })
    }

    async fn raft_failure(&self) -> Error {
        // The full metrics change with every entry. These end only when Raft does.
        let mut metrics = self.raft.server_metrics();
        while metrics.changed().await.is_ok() {}
        match self.raft.is_initialized().await {
            Err(cause) => Error::fatal(cause),
            Ok(_) => Error::fatal("Raft has ended without a cause"),
        }
    }

    async fn follow_leadership(&self) -> Infallible {
        loop {
            let leadership = Leadership::next(&self.raft).await;
            let (term, leader) = (leadership.id.term, leadership.member.node_id);
            tracing::info!(term, leader, "the group has a leader");
            self.status.send_modify(|status| (status.term, status.leader) = (term, Some(leader)));
            self.peers.greet_soon();
            leadership.ended(&self.raft).await;
            self.status.send_modify(|status| status.leader = None);
        }
    }

    async fn stay_in_touch(&self) -> Infallible {
        // A non-voter that is being promoted goes on serving.
        let mut is_seated = false;
        loop {
            let led = Leadership::current(&self.raft).filter(|leadership| self.is_self(leadership));
            let caught_up = self.barrier.pass(TOUCH_TIMEOUT).await.is_ok();
            is_seated |= caught_up && members::is_seated(self);
            let is_fit = self.peers.disk.volume.stall() < TOUCH_TIMEOUT && self.local.rivalry().is_none();
            let in_touch = caught_up && is_seated && is_fit;
            let old = *self.status.borrow();
            if (old.caught_up, old.in_touch) != (caught_up, in_touch) {
                self.status.send_modify(|status| (status.caught_up, status.in_touch) = (caught_up, in_touch));
                self.peers.greet_soon();
            }
            match (old.in_touch, in_touch) {
                (false, true) => tracing::info!("in touch with a majority, and up to date"),
                (true, false) => tracing::warn!(cause = self.local.trouble(), "out of touch with a majority"),
                _ => {}
            }
            if caught_up {
                sleep(TOUCH_INTERVAL).await;
            } else if led.is_some() && led == Leadership::current(&self.raft) {
                // If followers still answer, it is this node that is stuck, and its heartbeats would keep it in office.
                failover::hand_over(self).await;
            }
        }
    }
}

/// `O` is the outcome of a command. Nothing happens unless [`Replica::run`] is being polled.
pub struct Replica<O> {
    core: Arc<Core>,
    proposals: Arc<Proposals<O>>,
}

impl<O: Send + 'static> Replica<O> {
    /// `machine` comes from [`LocalMember::open_state`].
    pub async fn start(local: Arc<LocalMember>, machine: impl StateMachine<Outcome = O>) -> Result<Self, Error> {
        let disk = local.disk();
        let proposals = Arc::new(Proposals::new(disk.replica_id(), disk.boot(), local.options.hold));
        let log = LogStore::new(local.clone());
        let applier = Applier::new(disk, log.clone(), local.peers.clocks.clone(), machine, proposals.clone())
            .map_err(|cause| local.state_failed(&cause))?;
        Ok(Self { core: Core::start(local, log, applier).await?, proposals })
    }

    pub fn local(&self) -> &Arc<LocalMember> {
        &self.core.local
    }

    /// Does the replica's work until [`Replica::shut_down`], or a fault after which it must not go on. From then on
    /// it neither leads, votes nor acknowledges.
    pub async fn run(&self) -> Error {
        let (core, proposals) = (self.core.clone(), self.proposals.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(core.clone().run());
        tasks.spawn(async move {
            tokio::select! {
                never = relay::run(&core, &proposals) => match never {},
                never = proposals.keep_expiring() => match never {},
            }
        });
        let cause = tasks.join_next().await.expect("tasks were spawned").unwrap_or_else(Error::fatal);
        tasks.shutdown().await;
        self.stop().await;
        self.core.local.explain(&self.core.applier, cause)
    }

    async fn stop(&self) {
        let raft = self.core.raft.clone();
        // In a task of its own, so that it is never abandoned halfway.
        let _ = timeout(STOP_TIMEOUT, tokio::spawn(async move { raft.shutdown().await })).await;
        self.proposals.close();
        self.core
            .status
            .send_modify(|status| (status.leader, status.caught_up, status.in_touch) = (None, false, false));
    }

    /// Queues a command of exactly `len` bytes, which `write` puts straight into its batch. This node's commands
    /// are applied in the order of these calls, at most once each, whatever happens to the leader.
    pub fn propose(&self, len: usize, write: impl FnOnce(&mut BytesMut)) -> Proposal<O> {
        self.propose_weighted(len, 0.0, write)
    }

    /// As [`propose`](Self::propose), for a command that takes work to apply. The commands of one entry weigh at most
    /// 1 together, and a heavier one has an entry to itself.
    pub fn propose_weighted(&self, len: usize, weight: f64, write: impl FnOnce(&mut BytesMut)) -> Proposal<O> {
        self.proposals.propose(len, weight, write)
    }

    /// Returns once this node has applied everything that was committed, anywhere, before the call.
    pub async fn barrier(&self) -> Result<(), NoMajority> {
        self.core.barrier.pass(self.core.local.options.hold).await
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.core.status.subscribe()
    }

    pub fn is_leader(&self) -> bool {
        self.core.raft.is_leader()
    }

    pub fn applied_index(&self) -> Option<u64> {
        self.core.applier.applied_end().borrow().checked_sub(1)
    }

    /// The time that this node would stamp on an entry as leader, in Unix milliseconds.
    pub fn time_millis(&self) -> u64 {
        self.core.peers.clocks.stamp().millis
    }

    /// How far that is ahead of the clocks, since they were wrong when an entry was stamped.
    pub fn lead_millis(&self) -> u64 {
        self.core.peers.clocks.lead_millis()
    }

    /// How long it is until a time that a sender has named, if applied time is ahead of that sender's clock.
    pub fn delay_until(&self, millis: u64) -> Option<u64> {
        self.core.peers.clocks.delay_until(millis)
    }

    /// The time of the last batch that was applied.
    pub fn applied_millis(&self) -> u64 {
        self.core.applier.time().now.millis
    }

    /// The latest stretches of more than [`GAP_MIN`](crate::GAP_MIN) in which nothing was written. One that a longer
    /// one has followed is left out.
    pub fn gaps(&self) -> Vec<Range<u64>> {
        self.core.applier.time().gaps
    }

    /// Whether a member has answered this node within `period`. Only a leader asks them regularly.
    pub fn has_heard_from(&self, replica: ReplicaId, period: Duration) -> bool {
        self.core.peers.clocks.heard_within(replica, period)
    }

    pub fn members(&self) -> GroupMembers {
        members::seats(&self.core)
    }

    /// The settings that the voters may be running with.
    pub fn announcements(&self) -> Vec<crate::Announcement> {
        members::announcements(&self.core)
    }

    /// The highest level of commands that every member has announced.
    pub fn level(&self) -> u32 {
        self.core.peers.level()
    }

    /// A voter whose disk is down to its reserve.
    pub fn full_disk(&self) -> Option<NodeId> {
        Some(self.space()).filter(|space| space.room > crate::Room::Ample).map(|space| space.node)
    }

    pub fn space(&self) -> GroupSpace {
        *self.core.peers.space.lock()
    }

    /// The first of the newest entries that fit in `len_max` bytes. Those from the floor up to it are applied.
    pub async fn first_within(&self, len_max: u64) -> Result<u64, Error> {
        expiry::first_within(&self.core, len_max).await
    }

    /// The first entry from the floor on that is not applied, or not old. `is_old` gets an index and its stamp.
    pub async fn first_young(&self, is_old: impl Fn(u64, u64) -> bool + Send + 'static) -> u64 {
        expiry::first_young(&self.core, is_old).await
    }

    /// Has the leader make the change. A new voter gets its vote later, once it has caught up.
    pub async fn change(&self, change: Change) -> Result<(), ChangeError> {
        members::request(&self.core, change).await
    }

    /// Passes leadership on, if this node has it. Returns whether another node leads afterwards.
    pub async fn hand_over(&self) -> bool {
        failover::hand_over(&self.core).await
    }

    /// Hands over, now and whenever this node is elected, and asks not to be handed leadership.
    pub async fn retire(&self) -> bool {
        self.core.local.retire();
        self.hand_over().await
    }

    /// Stops replicating, and flushes the state so that the next start has nothing to replay.
    pub async fn shut_down(&self) -> Result<(), Error> {
        self.stop().await;
        self.core.local.save_witnessed().await;
        let Core { local, applier, .. } = &*self.core;
        applier.flush().await.map_err(|cause| local.explain(applier, Error::fatal(cause)))?;
        Ok(self.core.log.votes().settle(Duration::ZERO).await?)
    }
}
