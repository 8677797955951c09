//! The polls that wait on this node for a queue to change.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferrymq_model::QueueId;
use ferrymq_state::{Effect, Queue};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Holds only the queues that are being polled.
#[derive(Default)]
pub(crate) struct Polls(Mutex<BTreeMap<Queue, (Arc<Notify>, usize)>>);

impl Polls {
    pub fn watch(&self, queue: Queue) -> Watch<'_> {
        let mut queues = self.0.lock();
        let (notify, watches) = queues.entry(queue).or_default();
        *watches += 1;
        Watch { polls: self, queue, notify: notify.clone() }
    }

    pub fn wake(&self, effects: &[Effect]) {
        let queues = self.0.lock();
        if queues.is_empty() {
            return;
        }
        for effect in effects {
            let changed = match *effect {
                Effect::QueueChanged(queue) => queue..=queue,
                Effect::TopicChanged(topic) => Queue { topic, id: 0 }..=Queue { topic, id: QueueId::MAX },
                _ => continue,
            };
            queues.range(changed).for_each(|(_, (notify, _))| notify.notify_waiters());
        }
    }
}

pub(crate) struct Watch<'a> {
    polls: &'a Polls,
    queue: Queue,
    notify: Arc<Notify>,
}

impl Watch<'_> {
    /// Counts changes from this call on, so it is made before looking at the queue.
    pub fn changed(&self) -> Notified<'_> {
        self.notify.notified()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut queues = self.polls.0.lock();
        if let Some((_, watches)) = queues.get_mut(&self.queue) {
            *watches -= 1;
            if *watches == 0 {
                queues.remove(&self.queue);
            }
        }
    }
}
