//! Members of one consumer group that disagree on what it subscribes to, so that some messages may reach none of them.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_model::{Excerpt, Filter, FilterKind, names};
use ferrymq_proto::admin::consumer_group_detail::Conflict;
use ferrymq_proto::admin::consumer_group_detail::conflict::Side;
use ferrymq_proto::admin::diagnosis::Finding;
use ferrymq_state::pb;

use super::clients::attached;
use super::finding::warning;

/// A subscription's filter as text, which is the same for tag lists that differ only in their order or spacing.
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

/// `members` has one record for each process. Members that broadcast are left out, since each has its own filter.
pub fn conflicts(consumer_group: &str, members: &[pb::ClientRecord]) -> Vec<Conflict> {
    let consumers = Vec::from_iter(attached(consumer_group, members).filter(|(_, consumer)| !consumer.broadcasting));
    let topics = consumers.iter().flat_map(|(_, consumer)| consumer.subscriptions.keys());
    let topics = BTreeSet::from_iter(topics.filter(|topic| names::retried_group(topic).is_none()));
    let conflicts = topics.into_iter().map(|topic| {
        let mut sides = BTreeMap::<_, Vec<_>>::new();
        for &(client, consumer) in &consumers {
            let filter = consumer.subscriptions.get(topic).map(filter_text);
            // Only a member that is given a share of the queues does harm by not subscribing.
            if filter.is_some() || consumer.mode() != pb::consumer::Mode::Pop {
                sides.entry(filter).or_default().push(client.id.clone());
            }
        }
        let sides = sides.into_iter().map(|(filter, client_ids)| Side { filter, client_ids }).collect();
        Conflict { topic: topic.clone(), sides }
    });
    conflicts.filter(|conflict| conflict.sides.len() > 1).collect()
}

pub fn finding(group: &str, name: &str, Conflict { topic, sides }: &Conflict) -> Finding {
    let sides = sides.iter().take(4).map(|Side { filter, client_ids: clients }| match filter {
        Some(filter) => format!("{} with {}", clients.len(), Excerpt::from(&**filter)),
        None => format!("{} not at all", clients.len()),
    });
    let problem = format!(
        "the members of consumer group {name} subscribe to {topic} differently, so some messages reach none: {}",
        Vec::from_iter(sides).join(", ")
    );
    let fix = format!(
        "Give all members the same subscriptions, or a consumer group each. `ferrymq consumer describe {name}` lists them."
    );
    warning("conflicting-subscriptions", group, problem, fix)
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
