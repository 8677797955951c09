//! Findings about the members of a consumer group.

use crate::operator::Mix;
use crate::operator::Twins;
use ferrymq_model::Excerpt;
use ferrymq_proto::admin::diagnosis::Finding;

use super::warning;

const EXAMPLES_MAX: usize = 4;

pub fn shared_id(group: &str, name: &str, Twins { client_id, addresses, divide_queues }: &Twins) -> Finding {
    let effect = match divide_queues {
        true => "they take the same queues and locks, and each handles every message in those",
        false => "replies and operators' questions reach only one of them",
    };
    let problem = format!(
        "{} processes in consumer group {name} share the client id {}, so {effect}; they connect from {}",
        addresses.len(),
        Excerpt::from(&**client_id),
        examples(addresses)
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
    // A heartbeat may name anything.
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
