//! Lists who consumes and produces, from the replicated roster. Each list is read after a barrier, so every node gives
//! the same one.

use ferrymq_access::{Caller, Guard, Resource};
use ferrymq_model::access::Actions;
use ferrymq_model::{Excerpt, names};
use ferrymq_state::pb;

use super::Clients;
use crate::{Error, Result};

impl Clients {
    /// Returns the sorted client ids of the members, by which those divide the queues.
    pub async fn members(&self, caller: &Caller, consumer_group: &str) -> Result<Vec<String>> {
        self.guard.check_shown(caller, Resource::ConsumerGroup(consumer_group))?;
        self.log.barrier().await?;
        Ok(self.log.state.roster().member_ids(consumer_group).into_iter().map(str::to_owned).collect())
    }

    /// Returns one record for each member on any node, sorted by id. A record has only this consumer group, and only
    /// the topics that the caller may know of.
    pub async fn consumers(&self, caller: &Caller, consumer_group: &str) -> Result<Vec<pb::ClientRecord>> {
        self.guard.check_shown(caller, Resource::ConsumerGroup(consumer_group))?;
        self.log.barrier().await?;
        let mut records = self.log.state.roster().consumers(consumer_group);
        for client in records.iter_mut().filter_map(|record| record.client.as_mut()) {
            client.producer_groups.clear();
            client.consumers.retain(|group, consumer| {
                consumer.subscriptions.retain(|topic, _| may_know_of(&self.guard, caller, group, topic));
                group == consumer_group
            });
        }
        Ok(records)
    }

    /// Returns one record of [`consumers`](Self::consumers), to a caller who may look into the consumer group.
    pub async fn consumer(&self, caller: &Caller, consumer_group: &str, id: &str) -> Result<pb::ClientRecord> {
        self.guard.check(caller, Actions::GET, Resource::ConsumerGroup(consumer_group))?;
        let mut records = self.consumers(caller, consumer_group).await?.into_iter();
        records.find(|record| record.client.as_ref().is_some_and(|client| client.id == id)).ok_or_else(|| {
            let id = Excerpt::from(id);
            Error::InvalidArgument(format!("client {id} is not a member of consumer group {consumer_group}"))
        })
    }

    /// The subscription that counts for the whole consumer group, if it has one and the caller may know of it.
    pub fn subscription(&self, caller: &Caller, consumer_group: &str, topic: &str) -> Option<pb::Subscription> {
        let is_shown = may_know_of(&self.guard, caller, consumer_group, topic);
        self.log.state.roster().subscription(consumer_group, topic).filter(|_| is_shown).cloned()
    }

    /// Returns one record for each member on any node, sorted by id. A gRPC producer's groups are its topics.
    ///
    /// No rule names a producer group, so the caller has to be allowed to observe the cluster.
    pub async fn producers(&self, caller: &Caller, producer_group: &str) -> Result<Vec<pb::ClientRecord>> {
        names::check_producer_group(producer_group)?;
        self.guard.check(caller, Actions::OBSERVE, Resource::Cluster)?;
        self.log.barrier().await?;
        let mut records = self.log.state.roster().producers(producer_group);
        records.iter_mut().filter_map(|record| record.client.as_mut()).for_each(|client| client.consumers.clear());
        Ok(records)
    }
}

pub(crate) fn may_know_of(guard: &Guard, caller: &Caller, consumer_group: &str, topic: &str) -> bool {
    let resources = [Resource::ConsumerGroup(consumer_group), Resource::Topic(topic)];
    resources.into_iter().all(|resource| guard.shows(caller, resource))
}
