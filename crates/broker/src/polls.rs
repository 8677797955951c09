//! The pulls and receives that wait on this node for something to change.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ferrymq_model::{QueueId, digest};
use ferrymq_state::{Effect, Queue, TopicId, pb};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

pub(crate) const WAIT_MAX: Duration = Duration::from_secs(60);
/// Not zero, since a client asks again as soon as it is answered.
const DRAINING_WAIT_MAX: Duration = Duration::from_millis(150);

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

#[derive(Default)]
pub(crate) struct Polls {
    /// Holds only what is being watched.
    watched: Mutex<BTreeMap<Subject, (Arc<Notify>, usize)>>,
    is_draining: AtomicBool,
}

impl Polls {
    /// A drain moves it, so it is asked for anew after each [`Watch::changed`].
    pub fn deadline(&self, start: Instant, wait: Duration) -> Instant {
        start + wait.min(if self.is_draining.load(Ordering::SeqCst) { DRAINING_WAIT_MAX } else { WAIT_MAX })
    }

    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::SeqCst);
        self.wake_all();
    }

    pub fn wake_all(&self) {
        self.watched.lock().values().for_each(|(notify, _)| notify.notify_waiters());
    }

    pub fn watch(&self, queue: Queue) -> Watch<'_> {
        self.add((queue.topic, Part::Queue(queue.id)))
    }

    pub fn watch_leases(&self, of: &pb::GroupTopic) -> Watch<'_> {
        self.add(leases(of))
    }

    fn add(&self, subject: Subject) -> Watch<'_> {
        let mut watched = self.watched.lock();
        let (notify, watches) = watched.entry(subject).or_default();
        *watches += 1;
        Watch { polls: self, subject, notify: notify.clone() }
    }

    pub fn wake(&self, effects: &[Effect]) {
        let watched = self.watched.lock();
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
        let mut watched = self.polls.watched.lock();
        if let Some((_, watches)) = watched.get_mut(&self.subject) {
            *watches -= 1;
            if *watches == 0 {
                watched.remove(&self.subject);
            }
        }
    }
}
