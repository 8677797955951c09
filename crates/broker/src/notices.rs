//! Tells the members of a consumer group that they have changed, or were moved. There may be thousands, so apply only
//! leaves a note, and the notes that gather meanwhile go out as one.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use ferrymq_model::{QueueId, QueueOffset};
use ferrymq_state::{Effect, State, pb};
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::reader::Lane;
use crate::signals::Signals;
use crate::{Broker, Push, Session};

#[derive(Default)]
pub(crate) struct Notices {
    notes: Mutex<Notes>,
    added: Notify,
}

/// It holds each consumer group and each queue once, and so is bounded as they are.
#[derive(Default)]
struct Notes {
    changed_groups: BTreeSet<String>,
    /// By consumer group and topic.
    rewinds: BTreeMap<(String, String), BTreeMap<QueueId, QueueOffset>>,
}

impl Notices {
    pub fn members_changed(&self, consumer_group: &str) {
        self.notes.lock().changed_groups.insert(consumer_group.to_owned());
        self.added.notify_one();
    }

    pub fn rewind(&self, consumer_group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) {
        let (of, mut offsets) = ((consumer_group.to_owned(), topic.to_owned()), offsets.iter().copied().collect());
        self.notes.lock().rewinds.entry(of).or_default().append(&mut offsets);
        self.added.notify_one();
    }
}

impl Broker {
    pub(crate) async fn keep_notifying(self: Arc<Self>) -> Infallible {
        loop {
            tokio::select! {
                () = self.signals.notices.added.notified() => {}
                () = self.signals.polls.has_late() => {}
            }
            let signals = self.signals.clone();
            let sent = self.reader.run(Lane::Duty, move |reader| {
                signals.send_notices(&reader.state);
                Ok(())
            });
            _ = sent.await;
        }
    }
}

impl Signals {
    pub(crate) fn send_notices(&self, state: &State) {
        let notes = std::mem::take(&mut *self.notices.notes.lock());
        for consumer_group in &notes.changed_groups {
            if !state.catalog().consumer_group(consumer_group).is_some_and(|config| config.quiet) {
                for session in self.members(state, consumer_group) {
                    session.link.push(Push::MembersChanged { consumer_group });
                }
            }
        }
        for ((consumer_group, topic), offsets) in notes.rewinds {
            self.rewind(state, &consumer_group, &topic, &Vec::from_iter(offsets));
        }
        self.polls.wake_late();
    }

    /// Two rewinds that are pushed to a C++ client at once deadlock it, so it is moved by the answer to its pull.
    fn rewind(&self, state: &State, consumer_group: &str, topic: &str, offsets: &[(QueueId, QueueOffset)]) {
        let mut at = pb::GroupQueue { consumer_group: consumer_group.to_owned(), topic: topic.to_owned(), queue: 0 };
        for session in self.members(state, consumer_group) {
            match session.member(consumer_group, |client, consumer| (consumer.broadcasting, client.is_cpp())) {
                Some((true, false)) => _ = session.link.push(Push::Rewind { consumer_group, topic, offsets }),
                Some((true, true)) => {
                    for &(queue, offset) in offsets {
                        at.queue = queue;
                        session.tracks.note_rewind(&at, offset);
                    }
                }
                _ => {}
            }
        }
        // The pulls that the reset has woken may have looked before their rewind was there.
        let found = state.catalog().find_topic(topic);
        self.polls.wake(found.map(|topic| Effect::TopicChanged(topic.id)).as_slice());
    }

    /// Those that are connected to this node.
    fn members(&self, state: &State, consumer_group: &str) -> Vec<Arc<Session>> {
        let connections = state.roster().connections_on(self.sessions.node, consumer_group);
        connections.into_iter().filter_map(|connection| self.sessions.get(connection)).collect()
    }
}
