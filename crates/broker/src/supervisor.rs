//! Builds the broker's parts, runs their tasks, and gives each user the handle that it needs.

use std::convert::Infallible;
use std::sync::{Arc, OnceLock};

use ferrymq_access::Guard;
use ferrymq_raft::{LocalMember, Replica};
use ferrymq_state::{Outcome, pb};
use futures::future::try_join3;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;

use crate::apply::{Machine, Signals};
use crate::duties::offset_repair::{mend_offsets, note_restoration};
use crate::duties::retention::Retention;
use crate::duties::shrink::keep_retiring_queues;
use crate::duties::stranded_retries::keep_passing_on_retries;
use crate::duties::timers::release_timers;
use crate::filters::Filters;
use crate::pacing::Pacer;
use crate::statistics::Counters;
use crate::{
    Broker, Clients, ConsumerGroups, GroupAdmin, Leases, Locks, Log, Lookup, Metadata, NodeStatistics, Offsets,
    Options, Producers, Pulls, Relay, Result, Retries, Siblings, Statistics, Topics, Transactions, replies,
};

/// What the node holds of the broker. It passes each handle on to those who use it.
pub struct Supervisor {
    /// The handle for the edges.
    pub broker: Arc<Broker>,
    /// The handle for the admin API.
    pub admin: Arc<GroupAdmin>,
    /// The handle for the control plane.
    pub metadata: Metadata,
    pub replica: Arc<Replica<Outcome>>,
    log: Arc<Log>,
    guard: Arc<Guard>,
    signals: Arc<Signals>,
}

impl Supervisor {
    /// Waits for whatever the disk needs from the peers. Nothing else happens until [`run`](Self::run) is polled.
    pub async fn start(
        local: Arc<LocalMember>,
        options: Options,
        siblings: Arc<dyn Siblings>,
    ) -> Result<Arc<Self>, ferrymq_raft::Error> {
        let inner = local.open_state(|dir| Ok(ferrymq_state::Machine::open(dir)?)).await?;
        let (disk, state) = (local.disk(), inner.state().clone());
        options.guard.directory().apply(state.catalog().document());
        let node = pb::ConnectionId { replica: disk.replica_id().0, boot: disk.boot(), number: 0 };
        let signals = Arc::new(Signals::new(node, options.guard.clone()));
        let replica = Arc::new(Replica::start(local, Machine { inner, signals: signals.clone() }).await?);
        let log = Arc::new(Log::new(replica, state, signals.jobs.clone(), &options));
        Ok(Arc::new(Self::wire(&log, &Arc::new(options), signals, siblings)))
    }

    fn wire(log: &Arc<Log>, options: &Arc<Options>, signals: Arc<Signals>, siblings: Arc<dyn Siblings>) -> Self {
        let (replica, polls_max, interval) = (log.replica.clone(), options.polls_max, options.retention_interval);
        let (log, guard, options) = (|| log.clone(), || options.guard.clone(), || options.clone());
        let sessions = || signals.sessions.clone();
        let (counters, filters) = (Arc::<Counters>::default(), Arc::<Filters>::default());
        let permits = Arc::new(Semaphore::new(polls_max));
        let pacer = Arc::new(Pacer { guard: guard(), polls: signals.polls.clone(), permits, polls_max });
        let consumer_groups = Arc::new(ConsumerGroups { log: log(), guard: guard(), options: options() });
        let lookup = Arc::new(Lookup { log: log(), guard: guard() });
        let (groups, lookup) = (|| consumer_groups.clone(), || lookup.clone());
        let (counters, filters, pacer) = (|| counters.clone(), || filters.clone(), || pacer.clone());

        let topics = Arc::new(Topics {
            log: log(),
            guard: guard(),
            options: options(),
            groups: groups(),
            pacer: pacer(),
            other_brokers: OnceLock::new(),
        });
        let clients = Arc::new(Clients {
            log: log(),
            guard: guard(),
            options: options(),
            groups: groups(),
            sessions: sessions(),
        });
        let retries =
            Arc::new(Retries { log: log(), guard: guard(), options: options(), groups: groups(), lookup: lookup() });
        let offsets = Arc::new(Offsets { log: log(), guard: guard(), sessions: sessions() });
        let statistics = Arc::new(NodeStatistics::new(log(), counters(), sessions(), siblings.clone()));
        let broker = Arc::new(Broker {
            producers: Arc::new(Producers {
                log: log(),
                guard: guard(),
                options: options(),
                topics: topics.clone(),
                clients: clients.clone(),
                retries: retries.clone(),
                counters: counters(),
                message_ids: Default::default(),
            }),
            pulls: Arc::new(Pulls {
                log: log(),
                guard: guard(),
                groups: groups(),
                offsets: offsets.clone(),
                filters: filters(),
                pacer: pacer(),
                counters: counters(),
            }),
            leases: Arc::new(Leases {
                log: log(),
                guard: guard(),
                options: options(),
                groups: groups(),
                filters: filters(),
                pacer: pacer(),
                sessions: sessions(),
                counters: counters(),
                receive_locks: Default::default(),
            }),
            transactions: Arc::new(Transactions { log: log(), guard: guard(), lookup: lookup(), counters: counters() }),
            locks: Locks { log: log(), guard: guard() },
            relay: Relay { guard: guard(), clients: clients.clone(), lookup: lookup(), sessions: sessions(), siblings },
            statistics: Statistics { log: log(), guard: guard(), topics: topics.clone(), node: statistics.clone() },
            retries,
            offsets,
            clients,
            topics: topics.clone(),
            consumer_groups: groups(),
            lookup: lookup(),
            latencies: Default::default(),
            log: log(),
        });
        let retention = Arc::new(Retention { log: log(), interval });
        let admin = Arc::new(GroupAdmin { broker: broker.clone(), statistics, log: log(), retention });
        let metadata = Metadata { log: log(), topics, signals: signals.clone() };
        Self { broker, admin, metadata, replica, log: log(), guard: guard(), signals }
    }

    /// Works until a fault after which the node must not go on.
    pub async fn run(self: &Arc<Self>) -> ferrymq_raft::Error {
        let (Self { broker, admin, log, guard, signals, .. }, mut tasks) = (&**self, JoinSet::new());
        tasks.spawn(self.clone().follow_readiness());
        tasks.spawn(log.clone().keep_committing());
        tasks.spawn(admin.retention.clone().keep_within_size());
        tasks.spawn(broker.clients.clone().keep_sessions());
        tasks.spawn(broker.leases.clone().keep_renewing());
        tasks.spawn(signals.notices.clone().keep_sending(log.clone()));
        tasks.spawn(broker.transactions.clone().keep_pushing_checks(signals.clone()));
        tasks.spawn(replies::keep_pushing(log.clone(), guard.clone(), signals.clone()));
        tasks.spawn(admin.statistics.clone().keep_sampling());
        tasks.spawn(self.clone().do_duties());
        tokio::select! {
            error = self.replica.run() => error,
            () = log.await_rewind() => ferrymq_raft::Error::Restart("the group's time was brought back".to_owned()),
            Some(Err(cause)) = tasks.join_next() => ferrymq_raft::Error::Fatal(cause.to_string()),
        }
    }

    /// Begins a planned stop: from now on no pull or receive waits for more than a moment. All else goes on.
    pub fn drain(&self) {
        self.signals.polls.drain();
    }

    /// Returns once all that this node has taken on so far is applied.
    pub async fn settle(&self) -> Result<()> {
        self.log.settle().await
    }

    /// Runs the duties while this node leads, and starts them afresh in each term.
    async fn do_duties(self: Arc<Self>) -> Infallible {
        let Self { broker, admin, log, signals, .. } = &*self;
        let (mut status, node) = (self.replica.status(), Some(log.raft_options().node_id));
        loop {
            // The sender lives in the replica, so neither wait fails.
            let term = status.wait_for(|status| status.leader == node).await.map_or(0, |status| status.term);
            tokio::select! {
                _ = status.wait_for(|status| status.leader != node || status.term != term) => {}
                never = release_timers(log, &signals.timers) => match never {},
                never = broker.transactions.check_halves(&signals.checks) => match never {},
                never = log.keep_time() => match never {},
                never = admin.retention.keep_retention() => match never {},
                never = admin.retention.abandon_lost_bodies() => match never {},
                never = log.keep_stepping() => match never {},
                never = keep_retiring_queues(log) => match never {},
                never = keep_passing_on_retries(log) => match never {},
                never = mend_offsets(log) => match never {},
                never = broker.clients.watch_clients() => match never {},
            }
        }
    }

    async fn follow_readiness(self: Arc<Self>) -> Infallible {
        let (mut status, mut has_built_ins) = (self.replica.status(), false);
        loop {
            let in_touch = status.borrow_and_update().in_touch;
            if in_touch && !has_built_ins {
                let (topics, groups) =
                    (self.broker.topics.create_built_in(), self.broker.consumer_groups.create_built_in());
                has_built_ins = try_join3(note_restoration(&self.log), topics, groups).await.is_ok();
                continue;
            }
            if in_touch {
                self.guard.set_caught_up();
            }
            self.log.ready.send_if_modified(|ready| std::mem::replace(ready, in_touch) != in_touch);
            status.changed().await.expect("the replica lives as long as the broker");
        }
    }
}
