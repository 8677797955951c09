//! A running member of a group. It starts Raft and the tasks around it, and is the interface for proposing and reading.
//!
//! Once any of those tasks fails, Raft is shut down, so the replica neither leads, votes nor acknowledges after a
//! fault.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::BytesMut;
use futures::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::timeout;

use crate::applier::{Applier, Raft};
use crate::consensus::Core;
use crate::log_store::LogStore;
use crate::network::Network;
use crate::proposals::Proposals;
use crate::{
    Announcement, Change, ChangeError, Error, GroupMembers, GroupSpace, LocalMember, NoMajority, Proposal, ReplicaId,
    StateMachine, Status, expiry, failover, formation, members, relay, repair, status, trim,
};

/// How long a stop waits for Raft, which may be waiting for a disk that hangs. That must not keep a fault from being
/// reported.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

/// Checks the state against the log, and starts Raft. It is boxed, so that it is compiled once for all outcome types.
fn start_core(local: &LocalMember, log: LogStore, applier: Applier) -> BoxFuture<'_, Result<Arc<Core>, Error>> {
    Box::pin(async move {
        let (disk, peers) = (local.disk().clone(), local.peers.clone());
        repair::reconcile(&peers, &local.lifecycle, &log, &applier).await?;
        let (replica, entries) = (disk.replica_id(), disk.log.range());
        let unflushed = entries.end - applier.applied_end();
        tracing::info!(%replica, ?entries, unflushed, "the log is open");

        let (config, network) = (Arc::new(peers.options.config()?), Network(peers.clone()));
        let raft = Raft::new(replica, config, network, log.clone(), applier.clone()).await;
        let raft = raft.map_err(|cause| applier.explain(&local.lifecycle, Error::fatal(cause)))?;
        let (barrier, status, trim_wanted, leader_suspected) = Default::default();
        let core = Arc::new(Core { raft, disk, peers, applier, log, barrier, status, trim_wanted, leader_suspected });
        local.health.attach(&core);
        Ok(core)
    })
}

/// Runs every task that needs Raft, until one of them fails.
fn run_tasks(core: Arc<Core>, local: Arc<LocalMember>) -> BoxFuture<'static, Error> {
    Box::pin(async move {
        tokio::select! {
            Err(error) = formation::form(&core.raft, &local.greeter) => error,
            error = local.lifecycle.stopped() => error,
            error = raft_failure(&core.raft) => error,
            error = core.applier.keep_flushing(local.options().flush_interval) => Error::fatal(error),
            error = trim::keep_trimming(&core) => error,
            Err(error) = core.log.votes().keep_settling() => error.into(),
            error = repair::keep_scrubbing(&core, &local.repairer) => error,
            never = core.barrier.run(&core.raft, &core.peers, &core.applier) => match never {},
            never = status::follow_leadership(&core) => match never {},
            never = status::stay_in_touch(&core, &local.health) => match never {},
            never = members::follow(&core) => match never {},
            never = members::keep_reconciling(&core, &local.health) => match never {},
            never = failover::replace_dead_leaders(&core) => match never {},
            never = failover::hand_over_on_skew(&core) => match never {},
            never = failover::hand_over_while_unfit(&core, &local.health) => match never {},
            never = failover::hand_over_while_slow(&core) => match never {},
        }
    })
}

async fn raft_failure(raft: &Raft) -> Error {
    // The full metrics change with every entry, whereas the server metrics are quiet until Raft ends.
    let mut metrics = raft.server_metrics();
    while metrics.changed().await.is_ok() {}
    raft.is_initialized().await.map_or_else(Error::fatal, |_| Error::fatal("Raft has ended without a cause"))
}

/// A running member, whose commands have outcomes of type `O`. Nothing happens unless [`Replica::run`] is being polled.
pub struct Replica<O> {
    local: Arc<LocalMember>,
    core: Arc<Core>,
    proposals: Arc<Proposals<O>>,
}

impl<O: Send + 'static> Replica<O> {
    /// Starts Raft on a state machine that comes from [`LocalMember::open_state`].
    pub async fn start(local: Arc<LocalMember>, machine: impl StateMachine<Outcome = O>) -> Result<Self, Error> {
        let disk = local.disk();
        let proposals = Arc::new(Proposals::new(disk.replica_id(), disk.boot(), local.options().hold));
        let log = local.log_store();
        let applier = Applier::new(&local.peers, log.clone(), machine, proposals.clone())
            .map_err(|cause| disk.state_failed(&cause))?;
        Ok(Self { core: start_core(&local, log, applier).await?, local, proposals })
    }

    pub fn local(&self) -> &Arc<LocalMember> {
        &self.local
    }

    /// Does the replica's work until [`Replica::shut_down`], or a fault after which it must not go on. From then on
    /// it neither leads, votes nor acknowledges.
    pub async fn run(&self) -> Error {
        let (core, proposals) = (self.core.clone(), self.proposals.clone());
        let mut tasks = JoinSet::new();
        tasks.spawn(run_tasks(core.clone(), self.local.clone()));
        tasks.spawn(async move {
            tokio::select! {
                never = relay::run(&core, &proposals) => match never {},
                never = proposals.keep_expiring() => match never {},
            }
        });
        let cause = tasks.join_next().await.expect("tasks were spawned").unwrap_or_else(Error::fatal);
        tasks.shutdown().await;
        self.stop().await;
        self.core.applier.explain(&self.local.lifecycle, cause)
    }

    async fn stop(&self) {
        let raft = self.core.raft.clone();
        // The shutdown runs in a task of its own, so that it is never abandoned halfway.
        let _ = timeout(STOP_TIMEOUT, tokio::spawn(async move { raft.shutdown().await })).await;
        self.proposals.close();
        self.core.status.send_modify(|it| (it.leader, it.caught_up, it.in_touch) = (None, false, false));
    }

    /// Queues a command of exactly `len` bytes, which `write` puts straight into its batch. This node's commands
    /// are applied in the order of these calls, at most once each, whatever happens to the leader.
    ///
    /// `weight` is the work that it takes to apply. The commands of one entry weigh at most 1 together, and a heavier
    /// one has an entry to itself.
    pub fn propose(&self, len: usize, weight: f64, write: impl FnOnce(&mut BytesMut)) -> Proposal<O> {
        self.proposals.propose(len, weight, write)
    }

    /// Returns once this node has applied everything that was committed, anywhere, before the call.
    pub async fn barrier(&self) -> Result<(), NoMajority> {
        self.core.barrier.pass(self.local.options().hold).await
    }

    pub fn status(&self) -> watch::Receiver<Status> {
        self.core.status.subscribe()
    }

    pub fn is_leader(&self) -> bool {
        self.core.raft.is_leader()
    }

    pub fn applied_index(&self) -> Option<u64> {
        self.core.applier.applied_end().checked_sub(1)
    }

    /// The time that this node would stamp on an entry as leader, in Unix milliseconds.
    pub fn time_millis(&self) -> u64 {
        self.core.peers.clocks.stamp().millis
    }

    /// How far applied time is ahead of the clocks, because they were wrong when an entry was stamped.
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
        members::group_members(&self.core)
    }

    /// The settings that the voters may be running with.
    pub fn announcements(&self) -> Vec<Announcement> {
        members::announcements(&self.core)
    }

    /// The highest level of commands that every member has announced.
    pub fn level(&self) -> u32 {
        self.core.peers.level.load(Ordering::Relaxed)
    }

    pub fn space(&self) -> GroupSpace {
        *self.core.peers.space.lock()
    }

    /// The first of the newest entries that fit in `len_max` bytes. Those from the floor up to it are applied.
    pub async fn first_within(&self, len_max: u64) -> Result<u64, Error> {
        expiry::first_within(self.core.disk.log.clone(), &self.core.applier, len_max).await
    }

    /// The first entry from the floor on that is not applied, or not old. `is_old` gets an index and its stamp.
    pub async fn first_young(&self, is_old: impl Fn(u64, u64) -> bool + Send + 'static) -> u64 {
        expiry::first_young(self.core.disk.log.clone(), &self.core.applier, is_old).await
    }

    /// Has the leader make the change. A new voter gets its vote later, once it has caught up.
    pub async fn change(&self, change: Change) -> Result<(), ChangeError> {
        members::request(&self.core, &self.local.greeter, change).await
    }

    /// Passes leadership on, if this node has it. Returns whether another node leads afterwards.
    pub async fn hand_over(&self) -> bool {
        failover::hand_over(&self.core).await
    }

    /// Hands over, now and whenever this node is elected, and asks not to be handed leadership.
    pub async fn retire(&self) -> bool {
        self.local.health.retire();
        self.hand_over().await
    }

    /// Stops replicating, and flushes the state so that the next start has nothing to replay.
    pub async fn shut_down(&self) -> Result<(), Error> {
        self.stop().await;
        self.local.health.rollback.save().await;
        let applier = &self.core.applier;
        applier.flush().await.map_err(|cause| applier.explain(&self.local.lifecycle, Error::fatal(cause)))?;
        Ok(self.core.log.votes().settle(Duration::ZERO).await?)
    }
}
