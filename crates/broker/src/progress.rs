//! Who consumes and produces, and how far each consumer group is behind.

use ferrymq_access::{Caller, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Excerpt, names};
use ferrymq_state::pb;
pub use ferrymq_state::{Behind, Progress, Puller, QueueProgress};

use crate::reader::Lane;
use crate::{Broker, Error, Session};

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
        let place = progress.binary_search_by(|it| (&*it.consumer_group, &*it.topic).cmp(&wanted));
        if let Some(found) = place.ok().and_then(|place| progress[place].queues.get_mut(queue.queue as usize))
            && found.puller.as_ref().is_none_or(|known| known.seen < puller.seen)
        {
            found.puller = Some(puller);
        }
    }
}

impl Broker {
    /// Of one consumer group, or with `None` of all, in the topics that the caller may know of. It includes all that
    /// was committed before the call, and the pulls on this node; [`merge_pulls`] adds those of other nodes.
    pub async fn progress(&self, caller: &Caller, consumer_group: Option<&str>) -> Result<Vec<Progress>, Error> {
        consumer_group.map(|group| self.guard().check_shown(caller, Resource::ConsumerGroup(group))).transpose()?;
        self.barrier_for(consumer_group).await?;
        let mut progress = self.read_progress(consumer_group).await?;
        progress.retain(|it| self.may_know_of(caller, &it.consumer_group, &it.topic));
        Ok(progress)
    }

    /// Of all consumer groups, as far as this node has applied, so it needs no majority.
    pub async fn local_progress(&self) -> Result<Vec<Progress>, Error> {
        self.read_progress(None).await
    }

    /// The queues that clients pull on this node.
    pub fn pulls(&self, consumer_group: Option<&str>) -> Vec<Pulling> {
        let sessions = self.signals.sessions.all();
        sessions.iter().flat_map(|session| session.pulling(consumer_group)).collect()
    }

    /// One record for each client on any node, by id. It has only this group, and the topics that the caller may know of.
    pub async fn consumers(&self, caller: &Caller, consumer_group: &str) -> Result<Vec<pb::ClientRecord>, Error> {
        self.guard().check_shown(caller, Resource::ConsumerGroup(consumer_group))?;
        self.barrier().await?;
        let mut records = self.state.roster().consumers(consumer_group);
        for client in records.iter_mut().filter_map(|record| record.client.as_mut()) {
            client.producer_groups.clear();
            client.consumers.retain(|group, consumer| {
                consumer.subscriptions.retain(|topic, _| self.may_know_of(caller, group, topic));
                group == consumer_group
            });
        }
        Ok(records)
    }

    /// As [`consumers`](Self::consumers), for one client and a caller who may look into the group.
    pub async fn consumer(&self, caller: &Caller, consumer_group: &str, id: &str) -> Result<pb::ClientRecord, Error> {
        self.guard().check(caller, Actions::GET, Resource::ConsumerGroup(consumer_group))?;
        let mut records = self.consumers(caller, consumer_group).await?.into_iter();
        records.find(|record| record.client.as_ref().is_some_and(|client| client.id == id)).ok_or_else(|| {
            let id = Excerpt::from(id);
            Error::InvalidArgument(format!("client {id} is not a member of consumer group {consumer_group}"))
        })
    }

    /// One record for each client on any node, by id. A gRPC producer's groups are its topics.
    ///
    /// No rule names a producer group, so the caller has to be allowed to observe the cluster.
    pub async fn producers(&self, caller: &Caller, producer_group: &str) -> Result<Vec<pb::ClientRecord>, Error> {
        names::check_producer_group(producer_group)?;
        self.guard().check(caller, Actions::OBSERVE, Resource::Cluster)?;
        self.barrier().await?;
        let mut records = self.state.roster().producers(producer_group);
        records.iter_mut().filter_map(|record| record.client.as_mut()).for_each(|client| client.consumers.clear());
        Ok(records)
    }

    async fn read_progress(&self, consumer_group: Option<&str>) -> Result<Vec<Progress>, Error> {
        let (only, now) = (consumer_group.map(str::to_owned), self.now());
        let read = self.reader.run(Lane::Cold, move |reader| Ok(reader.state.progress(only.as_deref(), now)?));
        let mut progress = read.await?;
        merge_pulls(&mut progress, self.pulls(consumer_group));
        Ok(progress)
    }

    fn may_know_of(&self, caller: &Caller, consumer_group: &str, topic: &str) -> bool {
        let resources = [Resource::ConsumerGroup(consumer_group), Resource::Topic(topic)];
        resources.into_iter().all(|resource| self.guard().shows(caller, resource))
    }
}

impl Session {
    /// A pull counts for as long as its client stays in the group, since one that is stuck stops pulling.
    fn pulling(&self, only: Option<&str>) -> Vec<Pulling> {
        let presence = self.presence.lock();
        let client = presence.client.as_ref().filter(|client| !client.provisional);
        let client_id = client.map_or(&self.address, |client| &client.id);
        let counts = |group: &str| {
            only.is_none_or(|only| only == group)
                && client.is_none_or(|client| client.consumers.get(group).is_some_and(|it| !it.broadcasting))
        };
        let pulls = self.tracks.latest(|queue| counts(&queue.consumer_group)).into_iter();
        let pulls = pulls
            .map(|(queue, next, seen)| Pulling { queue, puller: Puller { client_id: client_id.clone(), next, seen } });
        pulls.collect()
    }
}
