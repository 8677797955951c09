//! A node's broker: its parts, its background work, and the two ways to the log.

use std::ops::Deref;
use std::sync::{Arc, OnceLock};

use ferrymq_access::Guard;
use ferrymq_model::{Message, Timestamp};
use ferrymq_raft::{LocalMember, Replica};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::{Catalog, Done, ENTRY_WORK, Framed, Outcome, State, pb};
use futures::{FutureExt, future};
use tokio::sync::{Semaphore, watch};
use tokio::task::JoinSet;

use crate::commits::Commits;
use crate::figures::Figures;
use crate::filters::Filters;
use crate::leases::Desks;
use crate::machine::Machine;
use crate::reader::Reader;
use crate::room::Gate;
use crate::send::MessageIds;
use crate::signals::Signals;
use crate::{Error, Options, OtherBrokers};

pub struct Broker {
    pub(crate) options: Options,
    pub(crate) raft_options: ferrymq_raft::Options,
    pub(crate) replica: Replica<Outcome>,
    pub(crate) state: Arc<State>,
    pub(crate) reader: Arc<Reader>,
    pub(crate) signals: Arc<Signals>,
    pub(crate) commits: Commits,
    pub(crate) gate: Gate,
    pub(crate) filters: Filters,
    pub(crate) desks: Desks,
    pub(crate) figures: Figures,
    pub(crate) message_ids: MessageIds,
    pub(crate) poll_places: Arc<Semaphore>,
    pub(crate) other_brokers: OnceLock<Box<dyn OtherBrokers>>,
    ready: watch::Sender<bool>,
}

impl Broker {
    /// Waits for whatever the disk needs from the peers. Nothing else happens until [`run`](Self::run) is polled.
    pub async fn start(local: Arc<LocalMember>, options: Options) -> Result<Arc<Self>, ferrymq_raft::Error> {
        let inner = local.open_state(|dir| Ok(ferrymq_state::Machine::open(dir)?)).await?;
        let (disk, raft_options) = (local.disk(), local.options().clone());
        let state = inner.state().clone();
        options.guard.adopt(state.catalog().document());
        let node = pb::ConnectionId { replica: disk.replica_id().0, boot: disk.boot(), number: 0 };
        let signals = Arc::new(Signals::new(node, options.guard.clone()));
        let machine = Machine { inner, signals: signals.clone() };
        let replica = Replica::start(local.clone(), machine).await?;
        let reader = Arc::new(Reader::new(state.clone(), local));
        let (commits, filters, desks, message_ids, other_brokers, ready) = Default::default();
        Ok(Arc::new(Self {
            poll_places: Arc::new(Semaphore::new(options.polls_max)),
            options,
            raft_options,
            replica,
            state,
            reader,
            signals,
            commits,
            gate: Gate::default(),
            filters,
            desks,
            figures: Figures::default(),
            message_ids,
            other_brokers,
            ready,
        }))
    }

    /// Works until a fault after which the node must not go on.
    pub async fn run(self: &Arc<Self>) -> ferrymq_raft::Error {
        let mut tasks = JoinSet::new();
        tasks.spawn(self.clone().follow_readiness());
        tasks.spawn(self.clone().keep_committing());
        tasks.spawn(self.clone().keep_within_size());
        tasks.spawn(self.clone().keep_sessions());
        tasks.spawn(self.clone().keep_renewing());
        tasks.spawn(self.clone().keep_notifying());
        tasks.spawn(self.clone().push_questions());
        tasks.spawn(self.clone().push_replies());
        tasks.spawn(self.clone().do_duties());
        tokio::select! {
            error = self.replica.run() => error,
            () = self.await_rewind() => ferrymq_raft::Error::Restart("the group's time was brought back".to_owned()),
            Some(Err(cause)) = tasks.join_next() => ferrymq_raft::Error::Fatal(cause.to_string()),
        }
    }

    pub fn replica(&self) -> &Replica<Outcome> {
        &self.replica
    }

    /// As far as this node has applied.
    pub fn state(&self) -> &State {
        &self.state
    }

    pub fn reader(&self) -> &Arc<Reader> {
        &self.reader
    }

    pub fn cluster(&self) -> &str {
        &self.raft_options.cluster
    }

    /// The broker group's name.
    pub fn name(&self) -> &str {
        &self.raft_options.group
    }

    pub fn guard(&self) -> &Arc<Guard> {
        &self.options.guard
    }

    pub fn options(&self) -> &Options {
        &self.options
    }

    /// As far as this node has applied. Apply waits while it is held.
    pub fn catalog(&self) -> impl Deref<Target = Catalog> + '_ {
        self.state.catalog()
    }

    pub fn topic_changes(&self) -> watch::Receiver<()> {
        self.signals.topics.subscribe()
    }

    /// For a planned stop: from now on no pull or receive waits for more than a moment. All else goes on.
    pub fn drain(&self) {
        self.signals.polls.drain();
    }

    /// Whether it is in touch with a majority, up to date, and has its built-in topics and consumer groups.
    pub fn readiness(&self) -> watch::Receiver<bool> {
        self.ready.subscribe()
    }

    pub fn is_ready(&self) -> bool {
        *self.ready.borrow()
    }

    /// Returns once this node is ready and has applied everything that was committed before the call.
    pub async fn catch_up(&self) -> Result<(), Error> {
        let mut ready = self.readiness();
        let waited = tokio::time::timeout(self.raft_options.hold, ready.wait_for(|&ready| ready).map(drop)).await;
        waited.map_err(|_| ferrymq_raft::NoMajority)?;
        self.barrier().await
    }

    /// The time that the next entry will have.
    pub fn now(&self) -> Timestamp {
        Timestamp(self.replica.time_millis()).max(self.state.time())
    }

    pub async fn barrier(&self) -> Result<(), Error> {
        Ok(self.replica.barrier().await?)
    }

    /// This node may lag, so a failure counts only if it is still there after a barrier.
    pub(crate) async fn confirmed<T, F>(&self, attempt: impl Fn() -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        if let Ok(found) = attempt().await {
            return Ok(found);
        }
        self.barrier().await?;
        attempt().await
    }

    pub(crate) fn propose(&self, kind: Kind) -> impl Future<Output = Result<Done, Error>> + Send + Unpin + use<> {
        self.propose_with(kind, &[])
    }

    pub(crate) fn propose_with(
        &self,
        mut kind: Kind,
        attached: &[Message],
    ) -> impl Future<Output = Result<Done, Error>> + Send + Unpin + use<> {
        if let Err(full) = self.check_room(&kind, attached) {
            return future::ready(Err(full)).left_future();
        }
        self.translate_due_time(&mut kind);
        let level = self.replica.level();
        let command = Framed::for_level(kind, level);
        let needed = command.level();
        if needed > level {
            return future::ready(Err(Error::Level { needed, level })).left_future();
        }
        let weight = command.weight() as f64 / ENTRY_WORK as f64;
        let proposal = self.replica.propose_weighted(command.stored_len(), weight, |out| {
            command.store_header(out);
            attached.iter().for_each(|message| message.store(out));
        });
        proposal.map(|outcome| Ok(outcome??)).right_future()
    }

    async fn follow_readiness(self: Arc<Self>) -> std::convert::Infallible {
        let (mut status, mut has_built_ins) = (self.replica.status(), false);
        loop {
            let in_touch = status.borrow_and_update().in_touch;
            if in_touch && !has_built_ins {
                let (topics, groups) = (self.create_built_in_topics(), self.create_built_in_groups());
                has_built_ins = future::try_join3(self.note_restoration(), topics, groups).await.is_ok();
                continue;
            }
            if in_touch {
                self.guard().set_caught_up();
            }
            self.ready.send_if_modified(|ready| std::mem::replace(ready, in_touch) != in_touch);
            status.changed().await.expect("the replica lives as long as the broker");
        }
    }
}
