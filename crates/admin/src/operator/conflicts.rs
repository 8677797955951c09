//! Members of one consumer group that disagree on what it subscribes to.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_model::{Filter, FilterKind, names};
use ferrymq_state::pb;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Conflict {
    pub topic: String,
    /// The ids of the clients, by their filter. `None` is for those that do not subscribe.
    pub sides: BTreeMap<Option<String>, Vec<String>>,
}

/// The same for tag lists that differ only in their order or spacing.
pub fn filter_text(subscription: &pb::Subscription) -> String {
    if subscription.sql {
        return subscription.expression.trim().to_owned();
    }
    let filter = Filter::parse(FilterKind::Tag, &subscription.expression);
    match Vec::from_iter(filter.iter().flat_map(Filter::tags)) {
        _ if subscription.expression.is_empty() => "*".to_owned(),
        tags if tags.is_empty() => subscription.expression.clone(),
        tags => tags.join(" || "),
    }
}

/// `members` has one record for each process. Those that broadcast each get their own, and so may differ.
pub fn conflicts(consumer_group: &str, members: &[pb::ClientRecord]) -> Vec<Conflict> {
    let clients = members.iter().filter(|record| record.expires_millis.is_none()).filter_map(|it| it.client.as_ref());
    let consumers = clients.filter_map(|it| Some((&it.id, it.consumers.get(consumer_group)?)));
    let consumers = Vec::from_iter(consumers.filter(|(_, consumer)| !consumer.broadcasting));
    let topics = consumers.iter().flat_map(|(_, consumer)| consumer.subscriptions.keys());
    let topics = BTreeSet::from_iter(topics.filter(|topic| names::retried_group(topic).is_none()));
    let conflicts = topics.into_iter().map(|topic| {
        let mut sides = BTreeMap::<_, Vec<_>>::new();
        for &(id, consumer) in &consumers {
            let filter = consumer.subscriptions.get(topic).map(filter_text);
            // Only a member that is given a share of the queues does harm by not subscribing.
            if filter.is_some() || consumer.mode() != pb::consumer::Mode::Pop {
                sides.entry(filter).or_default().push(id.clone());
            }
        }
        Conflict { topic: topic.clone(), sides }
    });
    conflicts.filter(|conflict| conflict.sides.len() > 1).collect()
}

#[cfg(test)]
mod tests {
    use pb::consumer::Mode;

    use super::*;

    fn member(id: &str, mode: Mode, topic: &str, expression: &str) -> pb::ClientRecord {
        let subscription = pb::Subscription { expression: expression.into(), ..Default::default() };
        let subscriptions = [(topic.to_owned(), subscription)].into();
        let consumer = pb::Consumer { mode: mode.into(), subscriptions, ..Default::default() };
        let client = pb::Client { id: id.into(), consumers: [("g".to_owned(), consumer)].into(), ..Default::default() };
        pb::ClientRecord { client: Some(client), ..Default::default() }
    }

    #[test]
    fn members_conflict_where_a_message_could_reach_none() {
        let topics = |other: pb::ClientRecord, mode| {
            let found = conflicts("g", &[member("a", mode, "orders", "paid||new"), other]);
            Vec::from_iter(found.into_iter().map(|conflict| conflict.topic)).join(" ")
        };
        assert_eq!(topics(member("b", Mode::Push, "orders", " new || paid"), Mode::Push), "");
        assert_eq!(topics(member("b", Mode::Pop, "orders", "*"), Mode::Pop), "orders");
        assert_eq!(topics(member("b", Mode::Push, "refunds", "*"), Mode::Push), "orders refunds");
        assert_eq!(topics(member("b", Mode::Pop, "refunds", "*"), Mode::Pop), "");
        let gone = pb::ClientRecord { expires_millis: Some(1), ..member("b", Mode::Push, "orders", "*") };
        assert_eq!(topics(gone, Mode::Push), "");
        let mut apart = member("b", Mode::Push, "orders", "*");
        apart.client.iter_mut().flat_map(|it| it.consumers.values_mut()).for_each(|it| it.broadcasting = true);
        assert_eq!(topics(apart, Mode::Push), "");
    }

    #[test]
    fn a_list_of_blank_tags_is_not_taken_for_every_message() {
        let text =
            |expression: &str| filter_text(&pb::Subscription { expression: expression.into(), ..Default::default() });
        assert_eq!(["", "*", " || ", "||", "b||a || b"].map(text), ["*", "*", " || ", "||", "a || b"]);
    }
}
