//! Queue locks for orderly consumers. They are leases in entry time, so a new leader cannot grant a second owner.

use ferrymq_model::{QueueId, Timestamp};

use crate::apply::Apply;
use crate::keys::{Key, Table};
use crate::outcome::Applied;
use crate::{Done, Error, Queue, State, TopicId, pb};

fn group_key(consumer_group: &str) -> Key {
    Table::Locks.key().name(consumer_group)
}

fn queue_key(consumer_group: &str, queue: Queue) -> Key {
    group_key(consumer_group).u64(queue.topic.0).u32(queue.id)
}

impl Apply<'_> {
    pub fn lock(&mut self, command: pb::Lock) -> Applied {
        let expires_millis = self.now.plus_millis(command.lease_millis).0;
        let mut granted = Vec::new();
        for queue in &command.queues {
            let Some((key, topic)) = self.lock_key(&command, queue) else { continue };
            let held: Option<pb::LockRecord> = self.store.get(&key)?;
            if held.is_none_or(|held| held.client_id == command.client_id || held.expires_millis <= self.now.0) {
                self.store
                    .put(key, &pb::LockRecord { client_id: command.client_id.clone(), expires_millis, topic: topic.0 });
                granted.push(queue.clone());
            }
        }
        Ok(Done::Locked(granted))
    }

    pub fn unlock(&mut self, command: &pb::Lock) -> Applied {
        for (key, _) in command.queues.iter().filter_map(|queue| self.lock_key(command, queue)) {
            if self.store.get::<pb::LockRecord>(&key)?.is_some_and(|held| held.client_id == command.client_id) {
                self.store.delete(key);
            }
        }
        Ok(Done::Nothing)
    }

    pub fn drop_locks_on(&self, topic: TopicId) -> Result<(), Error> {
        self.drop_locks(Table::Locks.key(), |held| held.topic == topic.0)
    }

    pub fn drop_expired_locks_of(&self, consumer_group: &str) -> Result<(), Error> {
        self.drop_locks(group_key(consumer_group), |held| held.expires_millis <= self.now.0)
    }

    pub fn drop_expired_lock(&self, of: &pb::GroupTopic, queue: QueueId) -> Result<(), Error> {
        let queue = Queue { topic: TopicId(of.topic), id: queue };
        if self.state.lock_holder(&of.consumer_group, queue, self.now)?.is_none() {
            self.store.delete(queue_key(&of.consumer_group, queue));
        }
        Ok(())
    }

    /// Deletes the matching locks, but only below level 3. There may be any number to walk through, so later levels
    /// leave them to a sweep. They exclude nobody meanwhile.
    fn drop_locks(&self, prefix: Key, is_dropped: impl Fn(&pb::LockRecord) -> bool) -> Result<(), Error> {
        if self.goes_in_steps() {
            return Ok(());
        }
        for item in self.store.records(prefix) {
            let (key, held) = item?;
            if is_dropped(&held) {
                self.store.delete(key);
            }
        }
        Ok(())
    }

    /// The lock's key and topic, or `None` if there is no such queue.
    fn lock_key(&self, command: &pb::Lock, queue: &pb::TopicQueue) -> Option<(Key, TopicId)> {
        let topic = self.state.catalog().find_topic(&queue.topic).filter(|topic| queue.queue < topic.queues())?;
        Some((queue_key(&command.consumer_group, topic.queue(queue.queue)), topic.id))
    }
}

impl State {
    pub(crate) fn lock_holder(&self, group: &str, queue: Queue, time: Timestamp) -> Result<Option<String>, Error> {
        let held: Option<pb::LockRecord> = self.store.get(&queue_key(group, queue))?;
        Ok(held.filter(|held| held.expires_millis > time.0).map(|held| held.client_id))
    }

    /// Whether the group is consuming in order at `time`.
    pub fn holds_a_lock(&self, consumer_group: &str, time: Timestamp) -> Result<bool, Error> {
        for item in self.store.records::<pb::LockRecord>(group_key(consumer_group)) {
            let (_, held) = item?;
            if held.expires_millis > time.0 && self.catalog().topic_by_id(TopicId(held.topic)).is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}
