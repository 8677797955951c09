//! Removes the records that outlive their use without pointing into the log. The leader looks for them, a page of
//! each table at a time, and apply checks only those that it names.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use ferrymq_model::Timestamp;
use prost::Message;

use crate::apply::Apply;
use crate::consumption::former_readers::is_forgotten;
use crate::keys::{Key, Table};
use crate::messages::lite::is_idle;
use crate::outcome::Applied;
use crate::{Done, Error, State, TopicId, pb};

const PAGE_RECORDS: usize = 1024;
/// The most subscriptions to lite topics that one command removes with their idle subscribers.
const SUBSCRIPTIONS_MAX: usize = 4096;
const CUT_SHORT: Error = Error::Damaged("a key is cut short");

impl Apply<'_> {
    pub fn sweep(&mut self, command: &pb::Sweep) -> Applied {
        for &topic in &command.dedup_topics {
            self.forget_stale_sends(TopicId(topic))?;
        }
        if self.goes_in_steps() {
            let mut locks = command.locks.iter().filter_map(|lock| Some((lock.of.as_ref()?, lock.queue)));
            locks.try_for_each(|(of, queue)| self.drop_expired_lock(of, queue))?;
        } else {
            command.lock_holders.iter().try_for_each(|group| self.drop_expired_locks_of(group))?;
        }
        // What the entry's allowance does not reach is found again when the search next comes by.
        for subscriber in command.subscribers.iter().take_while(|_| !self.is_spent()) {
            if let Some(of) = &subscriber.of {
                self.forget_idle_subscriber(of, subscriber.client, command.idle_max_millis)?;
            }
        }
        command.deleted_topics.iter().try_for_each(|name| self.forget_deleted_topic(name))?;
        let mut consumers = BTreeMap::new();
        for lite in command.lite_topics.iter().take_while(|_| !self.is_spent()) {
            let topic = TopicId(lite.topic);
            let consumers = match consumers.entry(topic) {
                Entry::Occupied(known) => known.into_mut(),
                Entry::Vacant(vacant) => vacant.insert(self.state.consumers(topic)?),
            };
            self.drop_unused_lite_topic(topic, &lite.name, consumers)?;
        }
        Ok(Done::Nothing)
    }
}

/// The leader's search for records to remove. It remembers where it goes on in each table, and starts again at the end.
#[derive(Clone, Default)]
pub struct Sweeper {
    locks: Option<Key>,
    subscribers: Option<Key>,
    lite_topics: Option<Key>,
    deleted_topics: Option<Key>,
}

impl Sweeper {
    /// Reads the next page of each table, and returns a command if any of them holds something to remove.
    pub fn look(&mut self, state: &State, now: Timestamp, idle_max_millis: u64) -> Result<Option<pb::Sweep>, Error> {
        let mut sweep = pb::Sweep::default();
        let deduplicating = Vec::from_iter(
            state.catalog().topics().filter_map(|(_, topic)| topic.config.dedup_window_millis.map(|_| topic.id)),
        );
        for topic in deduplicating {
            if sweep.dedup_topics.len() < PAGE_RECORDS && state.has_only_stale_sends(topic, now)? {
                sweep.dedup_topics.push(topic.0);
            }
        }

        for (key, value) in page(state, Table::Locks, &mut self.locks)? {
            let held = pb::LockRecord::decode(&value[..])?;
            if held.expires_millis <= now.0 {
                let (group, queue) = key.name_at(0).zip(key.tail()).ok_or(CUT_SHORT)?;
                let of = Some(pb::GroupTopic { consumer_group: group.to_owned(), topic: held.topic });
                sweep.locks.push(pb::sweep::Lock { of, queue: u32::from_be_bytes(*queue) });
                sweep.lock_holders.push(group.to_owned());
            }
        }
        sweep.lock_holders.dedup();

        let mut subscriptions = 0;
        for (key, value) in page(state, Table::Subscribers, &mut self.subscribers)? {
            let record = pb::SubscriberRecord::decode(&value[..])?;
            if subscriptions < SUBSCRIPTIONS_MAX && is_idle(&record, idle_max_millis, now) {
                let ((topic, group), client) = key.u64_at(0).zip(key.name_at(1)).zip(key.tail()).ok_or(CUT_SHORT)?;
                let of = Some(pb::GroupTopic { consumer_group: group.to_owned(), topic });
                sweep.subscribers.push(pb::sweep::Subscriber { of, client: u64::from_be_bytes(*client) });
                subscriptions += record.queues.len();
            }
        }

        for (key, value) in page(state, Table::LiteTopics, &mut self.lite_topics)? {
            // The key without a name holds the topic's newest id.
            if let Some((topic, name)) = key.u64_at(0).zip(key.name_at(1))
                && state.is_unused(TopicId(topic), &pb::LiteRecord::decode(&value[..])?)?
            {
                sweep.lite_topics.push(pb::sweep::LiteTopic { topic, name: name.to_owned() });
            }
        }

        for (key, value) in page(state, Table::DeletedTopics, &mut self.deleted_topics)? {
            if is_forgotten(&pb::DeletedTopicRecord::decode(&value[..])?, now) {
                sweep.deleted_topics.push(key.name_at(0).ok_or(CUT_SHORT)?.to_owned());
            }
        }
        Ok((sweep != pb::Sweep::default()).then_some(pb::Sweep { idle_max_millis, ..sweep }))
    }
}

fn page(state: &State, table: Table, next: &mut Option<Key>) -> Result<Vec<(Key, Vec<u8>)>, Error> {
    let records = state.store.scan(next.take().unwrap_or(table.key()), table.key().prefix_end());
    let records = records.take(PAGE_RECORDS).collect::<Result<Vec<_>, _>>()?;
    *next = records.get(PAGE_RECORDS - 1).map(|(last, _)| last.clone().successor());
    Ok(records)
}
