//! One member of a group: the parts of this crate, wired together.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use bytes::BytesMut;
use ferrymq_proto::raft::peer_server::PeerServer;
use futures::future::BoxFuture;
use openraft::async_runtime::WatchReceiver;
use openraft::storage::RaftStateMachine;
use openraft::{Config, SnapshotPolicy};
use tokio::sync::{Notify, watch};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tonic::service::Routes;

use crate::applier::Applier;
use crate::barrier::Barrier;
use crate::clock::{WallClock, system_clock};
use crate::log_store::LogStore;
use crate::network::Network;
use crate::peers::{MESSAGE_LEN_MAX, Peers};
use crate::proposals::Proposals;
use crate::service::Service;
use crate::types::{Leadership, Raft};
use crate::{Disk, Error, NoMajority, NodeId, Proposal, ReplicaId, StateMachine, failover, formation, relay};

const TOUCH_INTERVAL: Duration = Duration::from_millis(250);
/// How long a node may fail to pass a barrier before it is out of touch.
const TOUCH_TIMEOUT: Duration = Duration::from_secs(3);
/// Raft may be waiting for a disk that hangs, which must not keep a fault from being reported.
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

#[derive(Clone)]
pub struct Options {
    pub cluster: String,
    pub group: String,
    pub node_id: NodeId,
    /// The peer port of every member, this one included.
    pub peers: BTreeMap<NodeId, String>,
    pub segment_len: usize,
    pub flush_interval: Duration,
    pub heartbeat: Duration,
    /// A follower waits out a lease of twice this, then one to two times this, before it campaigns.
    pub election_timeout: Duration,
    /// How long a proposal or a barrier waits for a majority.
    pub hold: Duration,
    pub clock: WallClock,
}

impl Options {
    pub fn new(cluster: &str, group: &str, node_id: NodeId, peers: BTreeMap<NodeId, String>) -> Self {
        Self {
            cluster: cluster.to_owned(),
            group: group.to_owned(),
            node_id,
            peers,
            segment_len: 64 << 20,
            flush_interval: Duration::from_secs(5),
            heartbeat: Duration::from_millis(50),
            election_timeout: Duration::from_millis(150),
            // A little under the 3 s after which stock clients give up.
            hold: Duration::from_millis(2800),
            clock: system_clock(),
        }
    }

    fn config(&self) -> Result<Config, Error> {
        if !self.peers.contains_key(&self.node_id) {
            return Err(Error::Settings(format!("--peers does not list this node, {}", self.node_id)));
        }
        let election_timeout = self.election_timeout.as_millis() as u64;
        let config = Config {
            cluster_name: self.group.clone(),
            heartbeat_interval: self.heartbeat.as_millis() as u64,
            election_timeout_min: election_timeout,
            election_timeout_max: 2 * election_timeout,
            enable_pre_vote: Some(true),
            // A leader that resumed its term could reuse the ids of entries that it sent but never synced.
            enable_leader_restore: Some(false),
            // The log is also the message store, so openraft must never purge it.
            snapshot_policy: SnapshotPolicy::Never,
            max_in_snapshot_log_to_keep: u64::MAX,
            // A leader that can send but not hear falls silent now and then, so that the others can elect.
            quorum_loss_probe_interval: Some(10 * election_timeout),
            ..Config::default()
        };
        config.validate().map_err(|error| Error::Settings(error.to_string()))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Status {
    pub term: u64,
    pub leader: Option<NodeId>,
    /// It has lately confirmed with a majority that it had applied everything committed.
    pub in_touch: bool,
}

/// What the background tasks share.
pub(crate) struct Core {
    pub raft: Raft,
    pub peers: Arc<Peers>,
    pub applier: Applier,
    pub leader_suspected: Notify,
    barrier: Barrier,
    status: watch::Sender<Status>,
    options: Options,
}

impl Core {
    pub fn is_self(&self, leadership: &Leadership) -> bool {
        leadership.id.node_id == *self.raft.node_id()
    }

    fn start(disk: Arc<Disk>, options: Options, mut applier: Applier) -> BoxFuture<'static, Result<Self, Error>> {
        Box::pin(async move {
            let log = LogStore::open(disk.clone())?;
            let (applied, _) = applier.applied_state().await.map_err(Error::fatal)?;
            if let Some(applied) = applied
                && !log.covers(applied).await.map_err(Error::fatal)?
            {
                return Err(Error::IndexAheadOfLog { dir: disk.dir.clone(), applied: applied.index });
            }
            let unflushed = disk.log.range().end - *applier.applied_end().borrow();
            tracing::info!(replica = %disk.replica_id(), entries = disk.log.range().end, unflushed, "the log is open");

            let peers = Arc::new(Peers::new(disk.clone(), &options));
            let (config, network) = (Arc::new(options.config()?), Network(peers.clone()));
            let raft =
                Raft::new(disk.replica_id(), config, network, log, applier.clone()).await.map_err(Error::fatal)?;
            let (leader_suspected, barrier, status) = Default::default();
            Ok(Self { raft, peers, applier, leader_suspected, barrier, status, options })
        })
    }

    fn run(self: Arc<Self>) -> BoxFuture<'static, Error> {
        Box::pin(async move {
            tokio::select! {
                Err(error) = formation::form(&self) => error,
                error = self.raft_failure() => error,
                error = self.applier.keep_flushing(self.options.flush_interval) => Error::fatal(error),
                never = self.barrier.run(&self) => match never {},
                never = self.follow_leadership() => match never {},
                never = self.stay_in_touch() => match never {},
                never = failover::replace_dead_leaders(&self) => match never {},
                never = failover::hand_over_on_skew(&self) => match never {},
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
            leadership.ended(&self.raft).await;
            self.status.send_modify(|status| status.leader = None);
        }
    }

    async fn stay_in_touch(&self) -> Infallible {
        loop {
            let led = Leadership::current(&self.raft).filter(|leadership| self.is_self(leadership));
            let in_touch = self.barrier.pass(TOUCH_TIMEOUT).await.is_ok();
            if self.status.send_if_modified(|status| std::mem::replace(&mut status.in_touch, in_touch) != in_touch) {
                if in_touch {
                    tracing::info!("in touch with a majority, and up to date");
                } else {
                    tracing::warn!("out of touch with a majority");
                }
            }
            if in_touch {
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
    pub async fn start(
        disk: Arc<Disk>,
        options: Options,
        machine: impl StateMachine<Outcome = O>,
    ) -> Result<Self, Error> {
        let proposals = Arc::new(Proposals::new(disk.replica_id(), disk.boot(), options.hold));
        let applier = Applier::new(&disk, machine, proposals.clone()).map_err(Error::fatal)?;
        Ok(Self { core: Arc::new(Core::start(disk, options, applier).await?), proposals })
    }

    /// What to serve on the peer port.
    pub fn routes(&self) -> Routes {
        routes(self.core.clone())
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
        cause
    }

    async fn stop(&self) {
        let raft = self.core.raft.clone();
        // In a task of its own, so that it is never abandoned halfway.
        let _ = timeout(STOP_TIMEOUT, tokio::spawn(async move { raft.shutdown().await })).await;
        self.proposals.close();
        self.core.status.send_modify(|status| (status.leader, status.in_touch) = (None, false));
    }

    /// Queues a command of exactly `len` bytes, which `write` puts straight into its batch. This node's commands
    /// are applied in the order of these calls, at most once each, whatever happens to the leader.
    pub fn propose(&self, len: usize, write: impl FnOnce(&mut BytesMut)) -> Proposal<O> {
        self.proposals.propose(len, write)
    }

    /// Returns once this node has applied everything that was committed, anywhere, before the call.
    pub async fn barrier(&self) -> Result<(), NoMajority> {
        self.core.barrier.pass(self.core.options.hold).await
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
        self.core.peers.clocks.stamp_millis()
    }

    /// Whether a member has answered this node within `period`. Only a leader asks them regularly.
    pub fn has_heard_from(&self, replica: ReplicaId, period: Duration) -> bool {
        self.core.peers.clocks.heard_within(replica, period)
    }

    /// Passes leadership on, if this node has it. Returns whether another node leads afterwards.
    pub async fn hand_over(&self) -> bool {
        failover::hand_over(&self.core).await
    }

    /// Stops replicating, and flushes the state so that the next start has nothing to replay.
    pub async fn shut_down(&self) -> Result<(), Error> {
        self.stop().await;
        self.core.applier.flush().await.map_err(Error::fatal)
    }
}

fn routes(core: Arc<Core>) -> Routes {
    Routes::new(PeerServer::new(Service(core)).max_decoding_message_size(MESSAGE_LEN_MAX))
}
