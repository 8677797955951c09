//! Findings about the clients in one consumer group: shared ids, pulls mixed with leases, and topics that do not exist.
//!
//! Each function takes one record for each process, in the order of the client ids.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_broker::group_of;
use ferrymq_model::{Excerpt, names};
use ferrymq_proto::admin::diagnosis::Finding;
use ferrymq_state::pb;
use ferrymq_state::pb::consumer::Mode;

use super::finding::warning;

/// The most clients that a finding names.
const EXAMPLES_MAX: usize = 4;

/// A topic that some members pull, and others lease. Both lists have client ids.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Mix {
    pub topic: String,
    pub pulling: Vec<String>,
    pub leasing: Vec<String>,
}

/// Finds the topics that are both pulled and leased.
///
/// A remoting consumer that pops calls itself a push consumer, and one that divides the queues itself pulls even what
/// its group is told to pop. So in those topics `is_pulling`, given a topic and a client id, has to tell them apart.
pub fn mixes(
    consumer_group: &str,
    members: &[pb::ClientRecord],
    popped_topics: &[String],
    is_pulling: impl Fn(&str, &str) -> bool,
) -> Vec<Mix> {
    let mut topics = BTreeMap::<_, Mix>::new();
    for (client, consumer) in attached(consumer_group, members).filter(|(_, consumer)| !consumer.broadcasting) {
        for topic in consumer.subscriptions.keys().filter(|topic| names::retried_group(topic).is_none()) {
            let mix = topics.entry(topic).or_insert_with(|| Mix { topic: topic.clone(), ..Mix::default() });
            let leases = match consumer.mode() {
                Mode::Pop => true,
                Mode::Push => popped_topics.contains(topic) && !is_pulling(topic, &client.id),
                Mode::Pull => false,
            };
            if leases { &mut mix.leasing } else { &mut mix.pulling }.push(client.id.clone());
        }
    }
    topics.into_values().filter(|mix| !mix.pulling.is_empty() && !mix.leasing.is_empty()).collect()
}

/// The topics that members subscribe to and that do not exist, except those that the first failure creates.
pub fn awaited_topics<'a>(
    consumer_group: &'a str,
    members: &'a [pb::ClientRecord],
    exists: impl Fn(&str) -> bool,
) -> BTreeSet<&'a str> {
    let topics = attached(consumer_group, members).flat_map(|(_, consumer)| consumer.subscriptions.keys());
    let topics = topics.map(String::as_str).filter(|&it| group_of(it).is_none() && it != names::ABANDONED_TOPIC);
    topics.filter(|topic| !exists(topic)).collect()
}

/// Makes a finding for each client id that several processes share.
pub fn shared_ids(group: &str, name: &str, members: &[pb::ClientRecord]) -> Vec<Finding> {
    let members = Vec::from_iter(attached(name, members));
    let shared = members.chunk_by(|one, other| one.0.id == other.0.id).filter(|sharers| sharers.len() > 1);
    shared.map(|sharers| shared_id(group, name, sharers)).collect()
}

fn shared_id(group: &str, name: &str, sharers: &[(&pb::Client, &pb::Consumer)]) -> Finding {
    let addresses = Vec::from_iter(sharers.iter().map(|(client, _)| client.address.clone()));
    let divide_queues = sharers.iter().any(|(_, consumer)| !consumer.broadcasting && consumer.mode() != Mode::Pop);
    let effect = match divide_queues {
        true => "they take the same queues and locks, and each handles every message in those",
        false => "replies and operators' questions reach only one of them",
    };
    let problem = format!(
        "{} processes in consumer group {name} share the client id {}, so {effect}; they connect from {}",
        addresses.len(),
        Excerpt::from(&*sharers[0].0.id),
        examples(&addresses)
    );
    let fix = "Give each an instance name of its own, as with `setInstanceName`, -Drocketmq.client.name or Go's \
               `WithInstance`. The id is made of that and an IP address, which containers often share.";
    warning("shared-client-id", group, problem, fix)
}

pub fn mix(group: &str, name: &str, Mix { topic, pulling, leasing }: &Mix) -> Finding {
    let problem = format!(
        "consumer group {name} both pulls and leases topic {topic}, so a message can be handled once each way; \
         it is pulled by {}, and leased by {}",
        examples(pulling),
        examples(leasing)
    );
    let fix = format!(
        "Stop the members of one kind, or give them a consumer group of their own. The gRPC SDKs and pop consumers \
         lease; `ferrymq consumer describe {name}` lists the members."
    );
    warning("mixed-consumers", group, problem, fix)
}

pub fn missing_topic(group: &str, name: &str, topic: &str) -> Finding {
    // The name comes from a heartbeat, and has not been validated.
    let topic = Excerpt::from(topic);
    let problem = format!("consumer group {name} waits for topic {topic}, which does not exist in any broker group");
    let fix = format!(
        "Correct the name, create the topic with `ferrymq topic create`, or stop the members that \
         `ferrymq consumer describe {name}` lists with it."
    );
    warning("missing-topic", group, problem, fix)
}

fn examples(all: &[String]) -> String {
    let named = Vec::from_iter(all.iter().take(EXAMPLES_MAX).map(|it| Excerpt::from(&**it).to_string())).join(", ");
    match all.len().saturating_sub(EXAMPLES_MAX) {
        0 => named,
        more => format!("{named} and {more} more"),
    }
}

/// The members of the consumer group that are connected to a running node.
pub fn attached<'a>(
    consumer_group: &'a str,
    members: &'a [pb::ClientRecord],
) -> impl Iterator<Item = (&'a pb::Client, &'a pb::Consumer)> {
    let clients = members.iter().filter(|record| record.expires_millis.is_none()).filter_map(|it| it.client.as_ref());
    clients.filter_map(move |client| Some((client, client.consumers.get(consumer_group)?)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn member(id: &str, mode: Mode, topics: &[&str]) -> pb::ClientRecord {
        let subscriptions = topics.iter().map(|&topic| (topic.to_owned(), pb::Subscription::default())).collect();
        let consumer = pb::Consumer { mode: mode.into(), subscriptions, ..Default::default() };
        let client = pb::Client { id: id.into(), consumers: [("g".to_owned(), consumer)].into(), ..Default::default() };
        pb::ClientRecord { client: Some(client), ..Default::default() }
    }

    #[test]
    fn a_mix_is_one_topic_both_pulled_and_leased() {
        let mixed = |other, popped: &[String], pullers: &str| {
            let members = [member("a", Mode::Push, &["orders", "%RETRY%g"]), other];
            let found = mixes("g", &members, popped, |_, id| pullers.contains(id)).into_iter();
            String::from_iter(found.map(|it| format!("{} {:?} {:?}", it.topic, it.pulling, it.leasing)))
        };
        let (popped, found) = (["orders".to_owned()], r#"orders ["a"] ["b"]"#);
        assert_eq!(mixed(member("b", Mode::Pop, &["orders"]), &[], ""), found);
        assert_eq!(mixed(member("b", Mode::Pop, &["refunds", "%RETRY%g"]), &[], "a"), "");
        assert_eq!(mixed(member("b", Mode::Pull, &["orders"]), &[], "a"), "");
        assert_eq!(mixed(member("b", Mode::Pop, &["orders"]), &popped, ""), "");
        assert_eq!(mixed(member("b", Mode::Push, &["orders"]), &popped, "a"), found);
        let gone = pb::ClientRecord { expires_millis: Some(1), ..member("b", Mode::Pop, &["orders"]) };
        assert_eq!(mixed(gone, &[], "a"), "");
    }

    #[test]
    fn a_topic_for_failures_is_not_missed() {
        let members = [member("a", Mode::Push, &["orders", "odrers", "%RETRY%g", "%DLQ%h", names::ABANDONED_TOPIC])];
        assert_eq!(awaited_topics("g", &members, |topic| topic == "orders"), ["odrers"].into());
    }
}
