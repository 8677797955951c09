//! Clients come and go. One whose node has died stays a member for a while, since it may not say that it is back
//! until its next heartbeat.

use std::collections::BTreeSet;

use ferrymq_model::names;

use crate::apply::Apply;
use crate::keys::Table;
use crate::outcome::Applied;
use crate::pb::ConnectionId;
use crate::roster::Entry;
use crate::{Done, Effect, Roster, pb};

impl Apply<'_> {
    pub fn join(&mut self, command: pb::Join) -> Applied {
        let (connection, client) = (command.connection.unwrap_or_default(), command.client.unwrap_or_default());
        for (group, consumer) in &client.consumers {
            let queues = self.state.catalog().retry_queues(group);
            if self.ensure_consumer_group(group, command.groups).is_ok() && !consumer.broadcasting {
                self.ensure_topic(&names::retry_topic(group), queues.max(1))?;
            }
        }
        let roster = self.state.roster();
        let known = roster.get(connection).map(|entry| &entry.client.consumers);
        for (group, consumer) in &client.consumers {
            let is_new = known.and_then(|known| known.get(group)).is_none_or(|old| difference(old, consumer).is_some());
            let mut others = roster.members(group).filter(|other| other.client.id != client.id);
            if is_new
                && !consumer.broadcasting
                && let Some(topic) = others.find_map(|other| difference(other.consumer, consumer))
            {
                self.effects.push(Effect::Conflict { consumer_group: group.clone(), topic: topic.to_owned() });
            }
        }
        // Without a heartbeat it has not said all that it is, so it replaces nothing.
        let is_replaced =
            |&other: &ConnectionId| !client.provisional && other != connection && roster.attached(other).is_none();
        let replaced: Vec<_> = roster.connections_of(&client.id).filter(is_replaced).collect();
        let since_millis = roster.get(connection).map_or(self.now.0, |entry| entry.since_millis);
        drop(roster);

        self.set_client(connection, Some(Entry { client, expires_millis: None, since_millis }));
        replaced.into_iter().for_each(|other| self.set_client(other, None));
        Ok(Done::Nothing)
    }

    pub fn leave(&mut self, command: pb::Leave) -> Applied {
        let connection = command.connection.unwrap_or_default();
        // If it is detached, its client gave up on a node that hung, and is on its way to another.
        if self.state.roster().attached(connection).is_some() {
            self.set_client(connection, None);
        }
        Ok(Done::Nothing)
    }

    pub fn unregister(&mut self, command: &pb::Unregister) -> Applied {
        let connections: Vec<_> = self.state.roster().connections_of(&command.client_id).collect();
        for connection in connections {
            let mut entry = self.state.roster().get(connection).cloned();
            if let Some(Entry { client, .. }) = entry.as_mut().filter(|entry| entry.client.user == command.user) {
                withdraw(client, command);
            }
            self.set_client(connection, entry);
        }
        Ok(Done::Nothing)
    }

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
            let entry = roster.get(connection).filter(|_| needs_grace).map(|it| Entry { expires_millis, ..it.clone() });
            drop(roster);
            self.set_client(connection, entry);
        }
        Ok(Done::Nothing)
    }

    pub fn expire_clients(&mut self) -> Applied {
        let has_expired = |(_, expires): &(_, Option<u64>)| expires.is_some_and(|expires| expires <= self.now.0);
        let expired: Vec<_> = self.state.roster().connections().filter(has_expired).collect();
        expired.into_iter().for_each(|(connection, _)| self.set_client(connection, None));
        Ok(Done::Nothing)
    }

    fn set_client(&mut self, connection: ConnectionId, entry: Option<Entry>) {
        let key = Table::Clients.key().u64(connection.replica).u64(connection.boot).u64(connection.number);
        match entry.clone() {
            Some(entry) => self.store.put(key, &entry.into_record(connection)),
            None => self.store.delete(key),
        }
        let mut roster = self.state.roster.write();
        let both = roster.get(connection).into_iter().chain(&entry);
        let groups: BTreeSet<_> = both.flat_map(|entry| entry.client.consumers.keys().cloned()).collect();
        let before: Vec<_> = groups.iter().map(|group| shape(&roster, group)).collect();
        roster.set(connection, entry);
        for (group, before) in groups.into_iter().zip(before) {
            if shape(&roster, &group) != before {
                self.changed_groups.insert(group);
            }
        }
    }
}

/// Takes the client out of the groups that the command names.
pub fn withdraw(client: &mut pb::Client, command: &pb::Unregister) {
    client.producer_groups.retain(|group| Some(group) != command.producer_group.as_ref());
    client.consumers.retain(|group, _| Some(group) != command.consumer_group.as_ref());
}

/// What the division of a group's queues depends on: its members, and its topics.
fn shape(roster: &Roster, group: &str) -> [BTreeSet<String>; 2] {
    let topics: BTreeSet<_> = roster.members(group).flat_map(|member| member.consumer.subscriptions.keys()).collect();
    [roster.member_ids(group).into_iter().map(str::to_owned).collect(), topics.into_iter().cloned().collect()]
}

/// A topic that only one of them subscribes to, or that they filter differently.
fn difference<'a>(one: &'a pb::Consumer, other: &'a pb::Consumer) -> Option<&'a str> {
    let filter = |consumer: &'a pb::Consumer, topic| {
        consumer.subscriptions.get::<str>(topic).map(|subscription| (subscription.sql, &subscription.expression))
    };
    let mut topics = one.subscriptions.keys().chain(other.subscriptions.keys()).map(String::as_str);
    topics.find(|&topic| filter(one, topic) != filter(other, topic))
}
