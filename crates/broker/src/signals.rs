//! Performs the effects of apply. It runs on the apply thread, so it only wakes and queues.

use std::sync::Arc;

use ferrymq_model::{Position, QueueId, QueueOffset};
use ferrymq_state::{Effect, Member, Placement, State, pb};
use tokio::sync::{Mutex, mpsc, watch};

use crate::duty::Alarm;
use crate::polls::Polls;
use crate::session::Sessions;
use crate::{Guard, Push, Session};

const ERRANDS_MAX: usize = 65_536;
const ERRANDS_AT_ONCE: usize = 256;

pub(crate) struct Signals {
    pub polls: Polls,
    pub sessions: Sessions,
    pub topics: watch::Sender<()>,
    pub document: watch::Sender<()>,
    pub timers: Alarm,
    pub checks: Alarm,
    pub questions: Errands<Position>,
    pub replies: Errands<Placement>,
    guard: Arc<Guard>,
}

impl Signals {
    /// `node` has the replica and the boot of this node's connections.
    pub fn new(node: pb::ConnectionId, guard: Arc<Guard>) -> Self {
        let (polls, topics, document, timers, checks) = Default::default();
        let (questions, replies) = (Errands::new(), Errands::new());
        Self { polls, sessions: Sessions::new(node), topics, document, timers, checks, questions, replies, guard }
    }

    pub fn perform(&self, state: &State, effects: Vec<Effect>) {
        for effect in &effects {
            match effect {
                Effect::QueueChanged(_) | Effect::LeasesChanged(_) => {}
                Effect::TopicChanged(_) | Effect::ReadOnlyChanged => self.topics.send_replace(()),
                Effect::DocumentChanged => self.document_changed(state),
                Effect::TimerSet(due) => self.timers.set(*due),
                Effect::CheckSet(due) => self.checks.set(*due),
                Effect::MembersChanged(consumer_group) => {
                    if !state.catalog().consumer_group(consumer_group).is_some_and(|config| config.quiet) {
                        let push = Push::MembersChanged { consumer_group };
                        self.tell(state, consumer_group, push, |_| true);
                    }
                }
                Effect::Rewind { consumer_group, topic, offsets } => self.rewind(state, consumer_group, topic, offsets),
                Effect::Conflict { consumer_group, topic } => tracing::warn!(
                    consumer_group,
                    topic,
                    "the members of a consumer group subscribe differently: the newest filter applies to all, \
                     and a member gets its share of the queues even of a topic that it does not read"
                ),
                Effect::Check { connection, half } => self.questions.add(self.sessions.get(*connection), *half),
                Effect::Reply { connection, message } => self.replies.add(self.sessions.get(*connection), **message),
            }
        }
        // This comes last, so that a pull which wakes finds its rewind.
        self.polls.wake(&effects);
    }

    /// The state was replaced, so anything may have changed without an effect.
    pub fn restored(&self, state: &State) {
        self.topics.send_replace(());
        self.document_changed(state);
    }

    fn document_changed(&self, state: &State) {
        self.guard.adopt(state.catalog().document());
        self.document.send_replace(());
        // Some may have lost their grant.
        self.polls.wake_all();
    }

    /// Two rewinds that are pushed to a C++ client at once deadlock it, so it is moved by the answer to its pull.
    fn rewind(&self, state: &State, consumer_group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) {
        let push = Push::Rewind { consumer_group, topic, offsets };
        self.tell(state, consumer_group, push, |member| member.consumer.broadcasting && !member.client.is_cpp());
        let mut at = pb::GroupQueue { consumer_group: consumer_group.to_owned(), topic: topic.to_owned(), queue: 0 };
        for session in self.members(state, consumer_group, |it| it.consumer.broadcasting && it.client.is_cpp()) {
            for &(queue, offset) in offsets {
                at.queue = queue;
                session.tracks.note_rewind(&at, offset);
            }
        }
    }

    fn tell(&self, state: &State, consumer_group: &str, push: Push<'_>, is_meant: fn(&Member<'_>) -> bool) {
        for session in self.members(state, consumer_group, is_meant) {
            session.link.push(push);
        }
    }

    /// Those that are connected to this node.
    fn members(&self, state: &State, consumer_group: &str, is_meant: fn(&Member<'_>) -> bool) -> Vec<Arc<Session>> {
        let connections: Vec<_> =
            state.roster().members(consumer_group).filter(is_meant).map(|member| member.connection).collect();
        connections.into_iter().filter_map(|connection| self.sessions.get(connection)).collect()
    }
}

/// Pushes that need a message from the log first. One that finds no room is lost, as if its connection had closed.
pub(crate) struct Errands<T> {
    sender: mpsc::Sender<(Arc<Session>, T)>,
    receiver: Mutex<mpsc::Receiver<(Arc<Session>, T)>>,
}

impl<T> Errands<T> {
    fn new() -> Self {
        let (sender, receiver) = mpsc::channel(ERRANDS_MAX);
        Self { sender, receiver: Mutex::new(receiver) }
    }

    fn add(&self, session: Option<Arc<Session>>, errand: T) {
        if let Some(session) = session {
            _ = self.sender.try_send((session, errand));
        }
    }

    pub async fn take(&self) -> Vec<(Arc<Session>, T)> {
        let mut errands = Vec::new();
        self.receiver.lock().await.recv_many(&mut errands, ERRANDS_AT_ONCE).await;
        errands
    }
}
