//! The verbs of leases. Receipts are called `r1`, `r2` and so on, in the order in which they are granted.

use ferrymq_model::{QueueOffset, Timestamp, digest};
use ferrymq_state::pb::command::Kind;
use ferrymq_state::pb::extend::Reason;
use ferrymq_state::pb::subscribe::{Action, Start};
use ferrymq_state::{Grant, Queue, TopicId, pb};

use super::Script;
use super::args::{Args, connection};
use super::output::{joined, time};
use crate::replica::{Command, describe};

const INVISIBLE_MILLIS: u64 = 30_000;
const IDLE_MAX_MILLIS: u64 = 3_600_000;

impl Script {
    /// Makes the command of a verb whose words start with GROUP TOPIC.
    pub(super) fn lease_command(&self, verb: &str, args: &mut Args<'_>) -> Option<Command> {
        if !["receive", "ack", "extend", "bury", "subscribe"].contains(&verb) {
            return None;
        }
        let of = self.group_topic(args);
        let kind = match verb {
            // receive GROUP TOPIC [nothing]: with `nothing` the new messages get records, but none is leased.
            "receive" => Kind::Lease(pb::Lease {
                invisible_millis: args.millis("invisible").unwrap_or(INVISIBLE_MILLIS),
                holder: args.get::<String>("holder").map(|text| connection(&text)),
                attempt: args.get::<String>("attempt").map(|id| digest::long(&id)),
                pushed: args.flag("pushed"),
                takes_runs: args.flag("runs"),
                ..self.replica.lease(
                    &of,
                    args.get("max").unwrap_or(u64::MAX),
                    !args.flag("nothing"),
                    args.get("except"),
                )
            }),
            "ack" => Kind::Ack(pb::Ack { of: Some(of), receipts: self.named_receipts(args) }),
            "extend" => {
                let holder = args.get::<String>("renew").map(|text| connection(&text));
                let reason = if args.flag("suspend") { Reason::Suspend } else { Reason::Change };
                Kind::Extend(pb::Extend {
                    of: Some(of),
                    invisible_millis: args.millis("by").unwrap(),
                    reason: holder.map_or(reason, |_| Reason::Renew).into(),
                    holder,
                    notes_failure: args.flag("noted"),
                    receipts: self.named_receipts(args),
                })
            }
            "bury" => {
                let (only_if_expired, receipt) = (args.flag("if-expired"), self.named_receipts(args)[0]);
                let text = self.leased_text(&of, receipt).to_owned();
                let bury =
                    pb::Bury { of: Some(of), receipt: Some(receipt), message: Some(describe(&text)), only_if_expired };
                return Some(Command { kind: Kind::Bury(bury), texts: vec![text] });
            }
            // subscribe GROUP TOPIC CLIENT (ADD | REMOVE | REPLACE) LITE-TOPIC...
            _ => Kind::Subscribe(pb::Subscribe {
                of: Some(of),
                client_id: args.word(),
                action: Action::from_str_name(&args.word()).unwrap().into(),
                lite_topics: args.rest(),
                start: args.get("offset").map(Start::Offset).or(args.get("before-end").map(Start::BeforeEnd)),
                lite_topics_max: 3,
                idle_max_millis: IDLE_MAX_MILLIS,
            }),
        };
        Some(kind.into())
    }

    pub(super) fn note_grants(&mut self, of: &pb::GroupTopic, grants: &[Grant]) -> Vec<String> {
        let lines = grants.iter().map(|grant| {
            self.receipts.push(grant.receipt);
            format!("r{}: {} attempt={}", self.receipts.len(), self.leased_text(of, grant.receipt), grant.attempts)
        });
        Some(Vec::from_iter(lines)).filter(|lines| !lines.is_empty()).unwrap_or(vec!["nothing".to_owned()])
    }

    /// unsettled GROUP TOPIC: those that wait only for their time.
    pub(super) fn unsettled(&self, args: &mut Args<'_>) -> Vec<String> {
        let of = self.group_topic(args);
        let lines = self.replica.state().expiries(&of, Timestamp(0)).map(Result::unwrap).map(|expiry| {
            let at = pb::Receipt { queue: expiry.queue, offset: expiry.offset.0, token: 0 };
            format!("{} until {}", self.leased_text(&of, at), time(expiry.time))
        });
        lines.collect()
    }

    /// lite GROUP TOPIC CLIENT: what the group has yet to take from each of the client's lite topics.
    pub(super) fn lite_topics(&self, args: &mut Args<'_>) -> Vec<String> {
        let (state, of) = (self.replica.state(), self.group_topic(args));
        let lines =
            state.subscriber(&of, &args.word()).unwrap().unwrap_or_default().queues.into_iter().map(|(name, id)| {
                let queue = Queue { topic: TopicId(of.topic), id };
                let (next, mut left) = (state.cursor(&of.consumer_group, queue).unwrap(), self.replica.slots(queue));
                left.retain(|slot| slot.placement.offset >= next);
                format!("{name}: {}", joined(left.iter().map(|slot| self.replica.text(slot.placement.location))))
            });
        lines.collect()
    }

    fn group_topic(&self, args: &mut Args<'_>) -> pb::GroupTopic {
        let consumer_group = args.word();
        pb::GroupTopic { consumer_group, topic: self.replica.state().catalog().topic(&args.word()).unwrap().id.0 }
    }

    fn named_receipts(&self, args: &mut Args<'_>) -> Vec<pb::Receipt> {
        args.rest().iter().map(|label| self.receipts[label[1..].parse::<usize>().unwrap() - 1]).collect()
    }

    fn leased_text(&self, of: &pb::GroupTopic, at: pb::Receipt) -> &str {
        let (queue, offset) = (Queue { topic: TopicId(of.topic), id: at.queue }, QueueOffset(at.offset));
        self.replica.text(self.replica.state().slots(queue, offset..offset.next()).unwrap()[0].placement.location)
    }
}
