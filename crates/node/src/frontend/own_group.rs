//! Joins a node's group to the control plane: it describes the group, and makes the changes that the cluster asks for.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_access::Caller;
use ferrymq_broker::pb::change_document;
use ferrymq_broker::{Error, ProposeError, Refusal, Supervisor, pb};
use ferrymq_control::{Change, ChangeError, Control, Document, Group, Member, Node, Topic};
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use crate::options;
use crate::settings::{Settings, host_port};

/// Describing the group copies its topics, so a burst of new ones shares a description.
const PACE: Duration = Duration::from_millis(20);
/// How often to poll what gives no signal: the membership, and a document that this group has yet to copy.
const LOOK_INTERVAL: Duration = Duration::from_millis(250);
/// The most other groups that are recorded in the log, which keeps that command small.
const NEIGHBOURS_MAX: usize = 1024;

pub(super) struct OwnGroup {
    supervisor: Arc<Supervisor>,
    stop: CancellationToken,
    settings: Settings,
    /// This node's addresses. Each description adds whether it is ready and a voter.
    node: Node,
    /// The last time at which routes may have named this node as id 0, the master.
    master_at: Mutex<Option<Instant>>,
}

impl OwnGroup {
    pub fn new(settings: &Settings, supervisor: Arc<Supervisor>, stop: CancellationToken) -> Self {
        let Settings { advertise, ports, peers, .. } = settings;
        // A group of one has only a loopback address in its default peers.
        let listed = peers.get(&settings.node_id).filter(|_| peers.len() > 1 || !settings.listen.is_unspecified());
        let node = Node {
            peer_address: listed.cloned().unwrap_or_else(|| host_port(advertise, ports.peer)),
            listeners: settings.listeners.iter().map(|it| (it.name.clone(), options::advertised(it))).collect(),
            ..Node::default()
        };
        Self { supervisor, stop, settings: settings.clone(), node, master_at: Mutex::default() }
    }

    /// When routes may last have sent clients to this node, where there is no group address.
    pub fn master_at(&self) -> Option<Instant> {
        *self.master_at.lock()
    }

    /// Keeps the control plane informed.
    pub async fn keep_describing(&self, control: &Control) -> Infallible {
        let Supervisor { broker, metadata, replica, .. } = &*self.supervisor;
        let (mut raft, mut readiness) = (replica.status(), broker.readiness());
        let (mut topics, mut document) = (metadata.topic_changes(), metadata.document_changes());
        loop {
            let is_stopping = self.stop.is_cancelled();
            control.refresh();
            sleep(PACE).await;
            // The senders live in the broker, so no wait fails.
            tokio::select! {
                _ = raft.changed() => {}
                _ = readiness.changed() => {}
                _ = topics.changed() => {}
                _ = document.changed() => {}
                () = sleep(LOOK_INTERVAL) => {}
                () = self.stop.cancelled(), if !is_stopping => {}
            }
        }
    }

    /// While this node leads, it copies each newer document into the group's log.
    pub async fn keep_copying(&self, control: &Control) -> Infallible {
        let mut checked = None;
        loop {
            sleep(LOOK_INTERVAL).await;
            let newest = control.document();
            if !self.supervisor.replica.is_leader() || checked.as_ref().is_some_and(|it| Arc::ptr_eq(it, &newest)) {
                continue;
            }
            if self.supervisor.metadata.wants(&newest) {
                if let Err(cause) = self.supervisor.metadata.adopt_document((*newest).clone()).await {
                    tracing::debug!(%cause, "cannot copy the cluster's settings; trying again");
                    continue;
                }
                tracing::info!(version = newest.version, home = newest.home, "copied the cluster's settings");
            }
            checked = Some(newest);
        }
    }

    /// While this node leads, it keeps the names of the other groups in the group's log.
    pub async fn keep_noting_neighbours(&self, control: &Control) -> Infallible {
        loop {
            sleep(LOOK_INTERVAL).await;
            if !self.supervisor.replica.is_leader() {
                continue;
            }
            let others = control.expected_groups().into_iter().filter(|name| name != self.supervisor.broker.name());
            if let Err(cause) = self.supervisor.metadata.set_neighbours(others.take(NEIGHBOURS_MAX).collect()).await {
                tracing::debug!(%cause, "cannot note the other groups; trying again");
            }
        }
    }

    async fn make(&self, change: Change, document: Option<Document>) -> Result<(), Error> {
        let Supervisor { broker, metadata, .. } = &*self.supervisor;
        if let Some(document) = document {
            metadata.adopt_document(document).await?;
        }
        match change {
            Change::ReadOnly(read_only) => broker.topics.set_read_only(&Caller::NODE, read_only).await,
            Change::EnsureTopic(name) => broker.topics.ensure(&Caller::NODE, &name).await.map(drop),
            Change::Edit(edit) => metadata.change_document(change_document::Change::Edit(edit)).await,
            Change::Access(access) => metadata.change_document(change_document::Change::Access(access)).await,
            Change::Home(home) => metadata.change_document(change_document::Change::Home(home)).await,
            Change::Nothing(_) => broker.catch_up().await,
        }
    }
}

impl ferrymq_control::OwnGroup for OwnGroup {
    fn name(&self) -> &str {
        self.supervisor.broker.name()
    }

    fn has_admin_key(&self) -> bool {
        self.settings.security.admin.is_some()
    }

    fn describe(&self, previous: Option<&Group>) -> Option<Group> {
        let (Supervisor { broker, metadata, replica, .. }, node_id) = (&*self.supervisor, self.settings.node_id);
        let (disk, raft) = (replica.local().disk(), *replica.status().borrow());
        let (incarnation, ready) = (disk.incarnation()?, broker.is_ready() && !self.stop.is_cancelled());
        if ready && raft.leader.is_none_or(|leader| leader == node_id) {
            *self.master_at.lock() = Some(Instant::now());
        }
        let membership = replica.members();
        let members = membership.nodes.into_iter();
        let members = members.map(|(id, it)| (id, Member { peer_address: it.address, is_voter: it.is_voter }));
        let outline = metadata.outline(previous.map(|previous| previous.topics_index), route);
        let changed = outline.topics.map(|topics| Arc::new(topics.into_iter().collect()));
        Some(Group {
            cluster: broker.cluster().to_owned(),
            incarnation,
            formed_millis: disk.formed_millis()?,
            term: raft.term,
            leader: raft.leader,
            members_index: membership.index,
            members: members.collect(),
            control_addresses: options::control_addresses(&self.settings).to_vec(),
            neighbours: outline.neighbours.into_iter().collect(),
            nodes: [(node_id, Node { ready, is_voter: raft.is_voter, ..self.node.clone() })].into(),
            topics_index: outline.topics_index,
            topics: changed.or_else(|| Some(previous?.topics.clone()))?,
            read_only: outline.is_read_only,
        })
    }

    fn change(&self, change: Change, document: Option<Document>) -> BoxFuture<'_, Result<(), ChangeError>> {
        let failure = |error: Error| match error {
            Error::Propose(ProposeError::Unknown) => ChangeError::Unknown(error.to_string()),
            Error::NoMajority(_)
            | Error::Storage(_)
            | Error::Propose(ProposeError::Busy | ProposeError::NotSent)
            | Error::Refused(Refusal::NotHome(_) | Refusal::AccessChanged) => {
                ChangeError::Unavailable(error.to_string())
            }
            _ => ChangeError::Refused(error.to_string()),
        };
        self.make(change, document).map(move |made| made.map_err(failure)).boxed()
    }
}

fn route(config: pb::TopicConfig) -> Topic {
    let (read_queues, write_queues, permissions) = (config.read_queues, config.write_queues, config.permissions);
    Topic { read_queues, write_queues, permissions, sys_flag: 0, message_type: config.message_type().into() }
}
