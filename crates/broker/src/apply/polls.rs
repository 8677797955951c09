//! Wakes the pulls and receives that are parked on this node.
//!
//! A poll takes its [`Watch::changed`] before it reads the state, so it misses no change. One entry wakes a bounded
//! number of polls on the apply thread.

use std::collections::{BTreeMap, BTreeSet};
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
/// The longest wait while the node drains. It is not zero, since a client asks again as soon as it is answered.
const DRAINING_WAIT_MAX: Duration = Duration::from_millis(150);
/// The most polls that one entry wakes on the apply thread. A task wakes the others.
const WAKES_MAX: usize = 2048;

/// What is watched within a topic.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Queue(QueueId),
    /// All queues of the topic, and the leases of the consumer group whose name has this digest.
    Leases(u32),
}

type Subject = (TopicId, Part);

fn leases(of: &pb::GroupTopic) -> Subject {
    (TopicId(of.topic), Part::Leases(digest::short(&of.consumer_group)))
}

#[derive(Default)]
pub(crate) struct Polls {
    /// The subjects that are being watched, each with its number of watches.
    watched: Mutex<BTreeMap<Subject, (Arc<Notify>, usize)>>,
    /// The first and the last of each range of subjects that has yet to be woken.
    late: Mutex<BTreeSet<(Subject, Subject)>>,
    late_added: Notify,
    is_draining: AtomicBool,
}

impl Polls {
    /// Returns when a poll has to be answered. A drain moves that time, so a poll asks again after each
    /// [`Watch::changed`].
    pub fn deadline(&self, start: Instant, wait: Duration) -> Instant {
        start + wait.min(if self.is_draining.load(Ordering::SeqCst) { DRAINING_WAIT_MAX } else { WAIT_MAX })
    }

    pub fn drain(&self) {
        self.is_draining.store(true, Ordering::SeqCst);
        self.wake_all();
    }

    pub fn wake_all(&self) {
        self.put_off((TopicId(0), Part::Queue(0)), (TopicId(u64::MAX), Part::Leases(u32::MAX)));
    }

    fn put_off(&self, first: Subject, last: Subject) {
        self.late.lock().insert((first, last));
        self.late_added.notify_one();
    }

    /// Returns once there may be work for [`wake_late`](Self::wake_late).
    pub async fn has_late(&self) {
        self.late_added.notified().await;
    }

    pub fn wake_late(&self) {
        let ranges = std::mem::take(&mut *self.late.lock());
        for (first, last) in ranges {
            // Apply needs the lock, so the waking is done without it.
            let found = Vec::from_iter(self.watched.lock().range(first..=last).map(|(_, it)| it.0.clone()));
            found.iter().for_each(|notify| notify.notify_waiters());
        }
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
        let (mut wakes_left, mut last_topic, mut last_leases) = (WAKES_MAX, None, None);
        let mut wake = |first: Subject, last: Subject| {
            for (_, (notify, watches)) in watched.range(first..=last) {
                let Some(left) = wakes_left.checked_sub(*watches) else { return self.put_off(first, last) };
                wakes_left = left;
                notify.notify_waiters();
            }
        };
        for effect in effects {
            match *effect {
                Effect::QueueChanged(Queue { topic, id }) => {
                    wake((topic, Part::Queue(id)), (topic, Part::Queue(id)));
                    if last_topic.replace(topic) != Some(topic) {
                        wake((topic, Part::Leases(0)), (topic, Part::Leases(u32::MAX)));
                    }
                }
                Effect::TopicChanged(topic) => wake((topic, Part::Queue(0)), (topic, Part::Leases(u32::MAX))),
                Effect::LeasesChanged(ref of) if last_leases.replace(of) != Some(of) => wake(leases(of), leases(of)),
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
    /// Returns a future that ends at the first change after this call.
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

#[cfg(test)]
mod tests {
    use futures::FutureExt;

    use super::*;

    #[test]
    fn apply_wakes_a_bounded_number_of_polls_and_a_task_the_rest() {
        let (polls, topic) = (Polls::default(), TopicId(1));
        let watches = Vec::from_iter((0..3 * WAKES_MAX as u32).map(|id| polls.watch(Queue { topic, id })));
        let mut waiting = Vec::from_iter(watches.iter().map(|watch| Box::pin(watch.changed())));
        polls.wake(&[Effect::TopicChanged(topic)]);
        waiting.retain_mut(|changed| changed.now_or_never().is_none());
        assert_eq!(waiting.len(), 2 * WAKES_MAX);

        assert!(polls.has_late().now_or_never().is_some());
        polls.wake_late();
        assert!(waiting.into_iter().all(|changed| changed.now_or_never().is_some()));
    }
}
