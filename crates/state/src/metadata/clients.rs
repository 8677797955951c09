//! The commands by which clients join and leave the roster.
//!
//! A client whose node has died stays a member for a grace period, since it may not say that it is back until its next
//! heartbeat.

use ferrymq_model::names;

use crate::apply::Apply;
use crate::keys::Table;
use crate::memory::roster::ClientEntry;
use crate::outcome::Applied;
use crate::pb::ConnectionId;
use crate::work::client_work;
use crate::{Done, Effect, ITEMS_MAX, pb};

/// The most members whose subscriptions a new member's are compared with. If the others differ among themselves, that
/// was reported before.
const COMPARED_MAX: usize = 4;

impl Apply<'_> {
    pub fn join(&mut self, command: pb::Join) -> Applied {
        let (connection, client) = (command.connection.unwrap_or_default(), command.client.unwrap_or_default());
        // One command creates only so many groups, and the client's next heartbeat creates the rest.
        let mut creations_left = if self.goes_in_steps() { ITEMS_MAX } else { usize::MAX };
        for (group, consumer) in &client.consumers {
            let (catalog, retries) = (self.state.catalog(), names::retry_topic(group));
            let (queues, is_known) = (catalog.retry_queues(group), catalog.consumer_group(group).is_some());
            if is_known && (consumer.broadcasting || catalog.find_topic(&retries).is_some()) {
                continue;
            }
            drop(catalog);
            if self.ensure_consumer_group(group, command.groups).is_ok() {
                if !consumer.broadcasting {
                    self.ensure_topic(&retries, queues.max(1))?;
                }
                creations_left -= 1;
                if creations_left == 0 {
                    break;
                }
            }
        }
        let roster = self.state.roster();
        let known = roster.get(connection).map(|entry| &entry.client.consumers);
        for (group, consumer) in &client.consumers {
            let is_new = known.and_then(|known| known.get(group)).is_none_or(|old| difference(old, consumer).is_some());
            let mut others = roster.members(group).filter(|other| other.client.id != client.id).take(COMPARED_MAX);
            if is_new
                && !consumer.broadcasting
                && let Some(topic) = others.find_map(|other| difference(other.consumer, consumer))
            {
                self.effects.push(Effect::Conflict { consumer_group: group.clone(), topic: topic.to_owned() });
            }
        }
        // A provisional client has sent no heartbeat with all of its groups, so it does not replace its detached
        // connections.
        let is_replaced =
            |&other: &ConnectionId| !client.provisional && other != connection && roster.attached(other).is_none();
        let replaced: Vec<_> = roster.connections_of(&client.id).filter(is_replaced).collect();
        let since_millis = roster.get(connection).map_or(self.now.0, |entry| entry.since_millis);
        drop(roster);

        self.set_client(connection, Some(ClientEntry { client, expires_millis: None, since_millis }));
        replaced.into_iter().for_each(|other| self.set_client(other, None));
        Ok(Done::Nothing)
    }

    pub fn leave(&mut self, command: pb::Leave) -> Applied {
        let connection = command.connection.unwrap_or_default();
        // A detached connection keeps its grace: its client gave up on a node that hung, and is on its way to another.
        if self.state.roster().attached(connection).is_some() {
            self.set_client(connection, None);
        }
        Ok(Done::Nothing)
    }

    pub fn unregister(&mut self, command: &pb::Unregister) -> Applied {
        let connections: Vec<_> = self.state.roster().connections_of(&command.client_id).collect();
        for connection in connections {
            let entry = self.state.roster().get(connection).filter(|it| it.client.user == command.user).cloned();
            if let Some(mut entry) = entry {
                withdraw(&mut entry.client, command);
                self.set_client(connection, Some(entry));
            }
        }
        Ok(Done::Nothing)
    }

    /// Detaches at least one connection. The node proposes the command again for those that the allowance does not
    /// reach.
    pub fn detach(&mut self, command: &pb::Detach) -> Applied {
        let expires_millis = Some(self.now.plus_millis(command.grace_millis).0);
        for &connection in &command.connections {
            let roster = self.state.roster();
            let Some(client) = roster.attached(connection) else { continue };
            let is_member_elsewhere = |group| {
                let others = roster.connections_of(&client.id).filter(|&other| other != connection);
                others.filter_map(|other| roster.attached(other)).any(|other| other.consumers.contains_key(group))
            };
            let needs_grace = !client.consumers.keys().all(is_member_elsewhere);
            let entry =
                roster.get(connection).filter(|_| needs_grace).map(|it| ClientEntry { expires_millis, ..it.clone() });
            self.spend(client_work(client));
            drop(roster);
            self.set_client(connection, entry);
            if self.is_spent() {
                break;
            }
        }
        Ok(Done::Nothing)
    }

    /// Removes the clients whose grace has ended. The leader proposes the command again for those that the allowance
    /// does not reach.
    pub fn expire_clients(&mut self) -> Applied {
        let roster = self.state.roster();
        let expired = roster.expired(self.now.0).take_while(|_| !self.is_spent());
        let pay = |&id: &ConnectionId| self.spend(roster.get(id).map_or(0, |entry| client_work(&entry.client)));
        let expired = Vec::from_iter(expired.inspect(pay));
        drop(roster);
        expired.into_iter().for_each(|connection| self.set_client(connection, None));
        Ok(Done::Nothing)
    }

    pub fn set_client(&mut self, connection: ConnectionId, entry: Option<ClientEntry>) {
        let key = Table::Clients.key().u64(connection.replica).u64(connection.boot).u64(connection.number);
        let record = entry.map(|entry| entry.into_record(connection));
        match &record {
            Some(record) => self.store.put(key, record),
            None => self.store.delete(key),
        }
        let changed_groups = &mut self.changed_groups;
        let on_change = |group: &str| drop(changed_groups.replace(group.to_owned()));
        self.state.roster.write().set(connection, record.map(ClientEntry::of_record), on_change);
    }
}

/// Takes the client out of the groups that the command names.
pub fn withdraw(client: &mut pb::Client, command: &pb::Unregister) {
    client.producer_groups.retain(|group| Some(group) != command.producer_group.as_ref());
    client.consumers.retain(|group, _| Some(group) != command.consumer_group.as_ref());
}

/// Finds a topic that only one of the consumers subscribes to, or that they filter differently.
fn difference<'a>(one: &'a pb::Consumer, other: &'a pb::Consumer) -> Option<&'a str> {
    let filter = |consumer: &'a pb::Consumer, topic| {
        consumer.subscriptions.get::<str>(topic).map(|subscription| (subscription.sql, &subscription.expression))
    };
    let mut topics = one.subscriptions.keys().chain(other.subscriptions.keys()).map(String::as_str);
    topics.find(|&topic| filter(one, topic) != filter(other, topic))
}
