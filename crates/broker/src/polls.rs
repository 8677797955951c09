//! The pulls and receives that wait on this node for something to change.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use ferrymq_model::{QueueId, digest};
use ferrymq_state::{Effect, Queue, TopicId, pb};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// What is watched within a topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Queue(QueueId),
    /// All its queues, and the leases of the consumer group with this digest.
    Leases(u32),
}

type Subject = (TopicId, Part);

fn leases(of: &pb::GroupTopic) -> Subject {
    (TopicId(of.topic), Part::Leases(digest::short(&of.consumer_group)))
}

/// Holds only what is being watched.
#[derive(Default)]
pub(crate) struct Polls(Mutex<BTreeMap<Subject, (Arc<Notify>, usize)>>);

impl Polls {
    pub fn watch(&self, queue: Queue) -> Watch<'_> {
        self.add((queue.topic, Part::Queue(queue.id)))
    }

    pub fn watch_leases(&self, of: &pb::GroupTopic) -> Watch<'_> {
        self.add(leases(of))
    }

    fn add(&self, subject: Subject) -> Watch<'_> {
        let mut watched = self.0.lock();
        let (notify, watches) = watched.entry(subject).or_default();
        *watches += 1;
        Watch { polls: self, subject, notify: notify.clone() }
    }

    pub fn wake(&self, effects: &[Effect]) {
        let watched = self.0.lock();
        if watched.is_empty() {
            return;
        }
        let wake = |range: RangeInclusive<Subject>| watched.range(range).for_each(|(_, it)| it.0.notify_waiters());
        let mut last_topic = None;
        for effect in effects {
            match *effect {
                Effect::QueueChanged(Queue { topic, id }) => {
                    wake((topic, Part::Queue(id))..=(topic, Part::Queue(id)));
                    if last_topic.replace(topic) != Some(topic) {
                        wake((topic, Part::Leases(0))..=(topic, Part::Leases(u32::MAX)));
                    }
                }
                Effect::TopicChanged(topic) => wake((topic, Part::Queue(0))..=(topic, Part::Leases(u32::MAX))),
                Effect::LeasesChanged(ref of) => wake(leases(of)..=leases(of)),
                _ => {}
            }
        }
    }
}

pub(crate) struct Watch<'a> {
    polls: &'a Polls,
    subject: Subject,
    notify: Arc<Notify>,
}

impl Watch<'_> {
    /// Counts changes from this call on, so it is made before looking.
    pub fn changed(&self) -> Notified<'_> {
        self.notify.notified()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut watched = self.polls.0.lock();
        if let Some((_, watches)) = watched.get_mut(&self.subject) {
            *watches -= 1;
            if *watches == 0 {
                watched.remove(&self.subject);
            }
        }
    }
}
