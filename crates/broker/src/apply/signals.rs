//! Performs the effects of apply. This runs on the apply thread, so it only wakes tasks and fills bounded queues.

use std::sync::Arc;

use ferrymq_access::Guard;
use ferrymq_model::Position;
use ferrymq_state::{Effect, Placement, State, pb};
use tokio::sync::{Mutex, mpsc, watch};

use super::Polls;
use super::notices::Notices;
use crate::Session;
use crate::log::JobNews;
use crate::schedule::Alarm;
use crate::session::SessionTable;

const PUSHES_MAX: usize = 65_536;
const PUSHES_AT_ONCE: usize = 256;

pub(crate) struct Signals {
    pub polls: Arc<Polls>,
    pub sessions: Arc<SessionTable>,
    pub topics: watch::Sender<()>,
    pub document: watch::Sender<()>,
    pub jobs: JobNews,
    pub notices: Arc<Notices>,
    /// The alarm of each schedule of pending messages.
    pub timers: [Alarm; 3],
    pub checks: Alarm,
    pub check_pushes: PushQueue<Position>,
    pub replies: PushQueue<Placement>,
    guard: Arc<Guard>,
}

impl Signals {
    /// `node` has the replica and the boot of this node's connections.
    pub fn new(node: pb::ConnectionId, guard: Arc<Guard>) -> Self {
        let (polls, sessions) = (Arc::<Polls>::default(), Arc::new(SessionTable::new(node)));
        let notices = Arc::new(Notices::new(sessions.clone(), polls.clone()));
        let (topics, document, jobs, timers, checks) = Default::default();
        let (check_pushes, replies) = (PushQueue::new(), PushQueue::new());
        Self { polls, sessions, topics, document, jobs, notices, timers, checks, check_pushes, replies, guard }
    }

    pub fn perform(&self, state: &State, effects: Vec<Effect>) {
        for effect in &effects {
            match effect {
                Effect::QueueChanged(_) | Effect::LeasesChanged(_) => {}
                Effect::TopicChanged(_) | Effect::ReadOnlyChanged => self.topics.send_replace(()),
                Effect::DocumentChanged => self.document_changed(state),
                Effect::JobsChanged => self.jobs.changed.send_replace(()),
                Effect::Moved { .. } => _ = self.jobs.moved.send(Arc::new(effect.clone())),
                Effect::TimerSet(schedule, due) => self.timers[*schedule as usize].set(*due),
                Effect::CheckSet(due) => self.checks.set(*due),
                Effect::MembersChanged(consumer_group) => self.notices.members_changed(consumer_group),
                Effect::ResetBroadcasters { consumer_group, topic, offsets } => {
                    self.notices.rewind(consumer_group, topic, offsets)
                }
                Effect::Conflict { consumer_group, topic } => tracing::warn!(
                    consumer_group,
                    topic,
                    "the members of a consumer group subscribe differently: the newest filter applies to all, \
                     and a member gets its share of the queues even of a topic that it does not read"
                ),
                Effect::Check { connection, half } => self.check_pushes.add(self.sessions.get(*connection), *half),
                Effect::Reply { connection, message } => self.replies.add(self.sessions.get(*connection), **message),
            }
        }
        self.polls.wake(&effects);
    }

    /// The state was replaced, so anything may have changed without an effect.
    pub fn restored(&self, state: &State) {
        self.topics.send_replace(());
        self.jobs.changed.send_replace(());
        self.document_changed(state);
    }

    fn document_changed(&self, state: &State) {
        self.guard.directory().apply(state.catalog().document());
        self.document.send_replace(());
        // Some parked polls may have lost their grant.
        self.polls.wake_all();
    }
}

/// A bounded queue of pushes that need a message from the log first. A push that finds it full is lost, as if its
/// connection had closed.
pub(crate) struct PushQueue<T> {
    sender: mpsc::Sender<(Arc<Session>, T)>,
    receiver: Mutex<mpsc::Receiver<(Arc<Session>, T)>>,
}

impl<T> PushQueue<T> {
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel(PUSHES_MAX);
        Self { sender, receiver: Mutex::new(receiver) }
    }

    fn add(&self, session: Option<Arc<Session>>, push: T) {
        if let Some(session) = session {
            _ = self.sender.try_send((session, push));
        }
    }

    pub async fn take(&self) -> Vec<(Arc<Session>, T)> {
        let mut pushes = Vec::new();
        self.receiver.lock().await.recv_many(&mut pushes, PUSHES_AT_ONCE).await;
        pushes
    }
}
