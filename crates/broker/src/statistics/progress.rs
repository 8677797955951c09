//! Adds to a consumer group's progress how far its clients have pulled, which only their own nodes know.

use ferrymq_model::{QueueOffset, Timestamp};
pub use ferrymq_proto::siblings::reported::Pull as Pulling;
use ferrymq_state::{Progress, Puller};

use crate::Session;

/// Gives each queue its latest puller. `progress` is in the order in which the broker returned it.
pub fn merge_pulls(progress: &mut [Progress], pulls: impl IntoIterator<Item = Pulling>) {
    for Pulling { queue, client_id, next, seen_millis } in pulls {
        let (queue, seen) = (queue.unwrap_or_default(), Timestamp(seen_millis));
        let wanted = (&*queue.consumer_group, &*queue.topic);
        let index = progress.binary_search_by(|it| (&*it.consumer_group, &*it.topic).cmp(&wanted));
        if let Some(found) = index.ok().and_then(|index| progress[index].queues.get_mut(queue.queue as usize))
            && found.puller.as_ref().is_none_or(|known| known.seen < seen)
        {
            found.puller = Some(Puller { client_id, next: QueueOffset(next), seen });
        }
    }
}

impl Session {
    /// Returns the queues that the session pulls. A pull counts for as long as its client stays in the group, since one
    /// that is stuck stops pulling.
    pub(super) fn pulling(&self, only: Option<&str>) -> Vec<Pulling> {
        let presence = self.presence.lock();
        let client = presence.client.as_ref().filter(|client| !client.provisional);
        let client_id = client.map_or(&self.address, |client| &client.id);
        let counts = |group: &str| {
            only.is_none_or(|only| only == group)
                && client.is_none_or(|client| client.consumers.get(group).is_some_and(|it| !it.broadcasting))
        };
        let pulling = |(queue, QueueOffset(next), Timestamp(seen_millis))| Pulling {
            queue: Some(queue),
            client_id: client_id.clone(),
            next,
            seen_millis,
        };
        self.history.latest(|queue| counts(&queue.consumer_group)).into_iter().map(pulling).collect()
    }
}
