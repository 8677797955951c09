//! Outcomes and effects as text.

use std::fmt::Display;

use ferrymq_model::{QueueId, QueueOffset, Timestamp};
use ferrymq_state::{Done, Effect, Outcome, Queue, Refusal, TopicId, pb};

use super::Script;

impl Script {
    pub(super) fn outcome(&self, outcome: &Outcome) -> Option<String> {
        Some(match outcome {
            Ok(Done::Nothing | Done::Leased(_)) => return None,
            Ok(Done::Honoured(each)) => joined(each.iter().map(|&is_good| if is_good { "ok" } else { "void" })),
            Ok(Done::Sent(sent)) => {
                let labels = match &sent.positions[..] {
                    [first, _, _, .., last] => format!("{} to {}", self.label(*first), self.label(*last)),
                    few => joined(few.iter().map(|&position| self.label(position))),
                };
                let (offset, due) = (optional("offset", sent.offset), optional("due", sent.due.map(time)));
                format!("sent {labels} queue={}{offset}{due}", sent.queue)
            }
            Ok(Done::Locked(queues)) => {
                format!("locked {}", joined(queues.iter().map(|it| format!("{}/{}", it.topic, it.queue))))
            }
            Ok(Done::Trimmed(missed)) if missed.is_empty() => return None,
            Ok(Done::Trimmed(missed)) => {
                let missed =
                    missed.iter().map(|it| format!("{} missed {} of {}", it.consumer_group, it.count, it.topic));
                Vec::from_iter(missed).join(", ")
            }
            Ok(Done::Begun(_)) => "begun".to_owned(),
            Ok(Done::Reset(moved)) => format!("reset {}", offsets(moved)),
            Err(refusal @ (Refusal::NoSuchHalf(position) | Refusal::OtherProducerGroup(position))) => {
                format!("refused: {refusal}").replace(&position.to_string(), &self.label(*position))
            }
            Err(refusal) => format!("refused: {refusal}"),
        })
    }

    pub(super) fn effect(&self, effect: &Effect) -> String {
        match effect {
            Effect::QueueChanged(queue) => format!("wake {}", self.queue_name(*queue)),
            Effect::TopicChanged(topic) => format!("route {}", self.topic_name(*topic)),
            Effect::ReadOnlyChanged => "route all".to_owned(),
            Effect::DocumentChanged => "document".to_owned(),
            Effect::LeasesChanged(of) => {
                format!("wake {} on {}", of.consumer_group, self.topic_name(TopicId(of.topic)))
            }
            Effect::TimerSet(_, due) => format!("timer at {}", time(*due)),
            Effect::JobsChanged => "jobs".to_owned(),
            Effect::Moved { offsets: moved, .. } => format!("reset {}", offsets(moved)),
            Effect::CheckSet(due) => format!("check at {}", time(*due)),
            Effect::MembersChanged(consumer_group) => format!("rebalance {consumer_group}"),
            Effect::Conflict { consumer_group, topic } => format!("conflict in {consumer_group} on {topic}"),
            Effect::Check { connection: id, half } => format!("ask {} about {}", connection(*id), self.label(*half)),
            Effect::Reply { connection: id, message } => {
                format!("reply {} to {}", self.replica.text(message.location), connection(*id))
            }
            Effect::ResetBroadcasters { consumer_group, topic, offsets: moved } => {
                format!("rewind {consumer_group} on {topic} {}", offsets(moved))
            }
        }
    }

    pub(super) fn queue_name(&self, queue: Queue) -> String {
        format!("{}/{}", self.topic_name(queue.topic), queue.id)
    }

    fn topic_name(&self, id: TopicId) -> String {
        let catalog = self.replica.state().catalog();
        catalog.topic_by_id(id).map_or(format!("deleted-{}", id.0), |(name, _)| name.to_string())
    }
}

pub fn joined(items: impl IntoIterator<Item = impl Display>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() { "none".to_owned() } else { items.join(" ") }
}

pub fn optional(name: &str, value: Option<impl Display>) -> String {
    value.map(|value| format!(" {name}={value}")).unwrap_or_default()
}

pub fn time(Timestamp(millis): Timestamp) -> String {
    if millis % 1000 == 0 { format!("{}s", millis / 1000) } else { format!("{millis}ms") }
}

pub fn connection(id: pb::ConnectionId) -> String {
    format!("{}.{}", id.replica, id.number)
}

fn offsets(offsets: &[(QueueId, QueueOffset)]) -> String {
    joined(offsets.iter().map(|(queue, offset)| format!("{queue}:{offset}")))
}
