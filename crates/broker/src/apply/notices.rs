//! Tells the members of a consumer group that its membership has changed, or that its offsets were reset.
//!
//! There may be thousands of members, so apply only leaves a note. A task sends the notices, and merges the notes that
//! gather meanwhile.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use ferrymq_model::{QueueId, QueueOffset};
use ferrymq_state::{Effect, State, pb};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::Polls;
use crate::session::SessionTable;
use crate::{Lane, Log, Push, Session};

pub(crate) struct Notices {
    sessions: Arc<SessionTable>,
    polls: Arc<Polls>,
    notes: Mutex<Notes>,
    added: Notify,
}

/// The notices that have yet to be sent. Each consumer group and each queue appears once, which bounds them.
#[derive(Default)]
struct Notes {
    changed_groups: BTreeSet<String>,
    /// The new offsets of broadcasting members, by consumer group and topic.
    rewinds: BTreeMap<(String, String), BTreeMap<QueueId, QueueOffset>>,
}

impl Notices {
    pub fn new(sessions: Arc<SessionTable>, polls: Arc<Polls>) -> Self {
        Self { sessions, polls, notes: Mutex::default(), added: Notify::new() }
    }

    pub fn members_changed(&self, consumer_group: &str) {
        self.notes.lock().changed_groups.insert(consumer_group.to_owned());
        self.added.notify_one();
    }

    pub fn rewind(&self, consumer_group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) {
        let (of, mut offsets) = ((consumer_group.to_owned(), topic.to_owned()), offsets.iter().copied().collect());
        self.notes.lock().rewinds.entry(of).or_default().append(&mut offsets);
        self.added.notify_one();
    }

    pub async fn keep_sending(self: Arc<Self>, log: Arc<Log>) -> Infallible {
        loop {
            tokio::select! {
                () = self.added.notified() => {}
                () = self.polls.has_late() => {}
            }
            let notices = self.clone();
            let sent = log.read(Lane::Duty, move |reader| {
                notices.send(&reader.state);
                Ok(())
            });
            _ = sent.await;
        }
    }

    fn send(&self, state: &State) {
        let notes = std::mem::take(&mut *self.notes.lock());
        for consumer_group in &notes.changed_groups {
            if !state.catalog().consumer_group(consumer_group).is_some_and(|config| config.quiet) {
                for session in self.members(state, consumer_group) {
                    session.link.push(Push::MembersChanged { consumer_group });
                }
            }
        }
        for ((consumer_group, topic), offsets) in notes.rewinds {
            self.send_rewind(state, &consumer_group, &topic, &Vec::from_iter(offsets));
        }
        self.polls.wake_late();
    }

    /// Moves the broadcasting members, which keep their own offsets. Two rewinds that are pushed to a C++ client at
    /// once deadlock it, so that client is moved by the answer to its next pull instead.
    fn send_rewind(&self, state: &State, consumer_group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) {
        let mut at = pb::GroupQueue { consumer_group: consumer_group.to_owned(), topic: topic.to_owned(), queue: 0 };
        for session in self.members(state, consumer_group) {
            match session.member(consumer_group, |client, consumer| (consumer.broadcasting, client.is_cpp())) {
                Some((true, false)) => _ = session.link.push(Push::Rewind { consumer_group, topic, offsets }),
                Some((true, true)) => {
                    for &(queue, offset) in offsets {
                        at.queue = queue;
                        session.history.note_rewind(&at, offset);
                    }
                }
                _ => {}
            }
        }
        // The pulls that the reset has woken may have looked before their rewind was there.
        let found = state.catalog().find_topic(topic);
        self.polls.wake(found.map(|topic| Effect::TopicChanged(topic.id)).as_slice());
    }

    /// Returns the sessions of the members that are connected to this node.
    fn members(&self, state: &State, consumer_group: &str) -> Vec<Arc<Session>> {
        let connections = state.roster().connections_on(self.sessions.node, consumer_group);
        connections.into_iter().filter_map(|connection| self.sessions.get(connection)).collect()
    }
}
