//! Adds to a consumer group's progress how far its clients have pulled, which only their own nodes know.

use ferrymq_state::{Progress, Puller, pb};

use crate::Session;

/// A queue that a client pulls on one node.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pulling {
    pub queue: pb::GroupQueue,
    pub puller: Puller,
}

/// Gives each queue its latest puller. `progress` is in the order in which the broker returned it.
pub fn merge_pulls(progress: &mut [Progress], pulls: impl IntoIterator<Item = Pulling>) {
    for Pulling { queue, puller } in pulls {
        let wanted = (&*queue.consumer_group, &*queue.topic);
        let index = progress.binary_search_by(|it| (&*it.consumer_group, &*it.topic).cmp(&wanted));
        if let Some(found) = index.ok().and_then(|index| progress[index].queues.get_mut(queue.queue as usize))
            && found.puller.as_ref().is_none_or(|known| known.seen < puller.seen)
        {
            found.puller = Some(puller);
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
        let pulls = self.history.latest(|queue| counts(&queue.consumer_group)).into_iter();
        let pulls = pulls
            .map(|(queue, next, seen)| Pulling { queue, puller: Puller { client_id: client_id.clone(), next, seen } });
        pulls.collect()
    }
}
