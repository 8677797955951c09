//! Sends of every kind, and what decides a parked one.

use bytes::{Bytes, BytesMut};
use ferrymq_tests::{Raw, StockBroker, frame, property, wait};
use ferrymq_wire::record::{BatchEntry, OffsetMessageId, Record};
use ferrymq_wire::request::*;
use ferrymq_wire::{Frame, response};
use serde_json::json;

use super::consuming::waiting;
use super::{FLUSH_TOPIC, Late, Side, now};
use crate::differential::answer::Answer;
use crate::differential::step::{Cancel, Decision, Delay, Draft, Flaw, Queue, dead_letter_topic, retry_topic};
use crate::differential::{SHORT_LEVELS, TIMER_PRECISION_MILLIS};

const SHORT_NAMES: [(&str, &str); 10] = [
    ("a", "producerGroup"),
    ("b", "topic"),
    ("c", "defaultTopic"),
    ("d", "defaultTopicQueueNums"),
    ("e", "queueId"),
    ("f", "sysFlag"),
    ("g", "bornTimestamp"),
    ("h", "flag"),
    ("i", "properties"),
    ("m", "batch"),
];
const PREPARED: i32 = 4;
const CANCEL_WITHIN_MILLIS: i64 = 2000;

impl Side {
    pub(super) fn send(&self, to: &Queue, draft: &Draft, has_short_names: bool) -> Answer {
        let request = self.request(to, draft, &[]);
        self.store(to, if has_short_names { shorten(SEND_MESSAGE_V2, &request) } else { request })
    }

    pub(super) fn send_batch(&self, to: &Queue, drafts: &[Draft]) -> Answer {
        self.store(to, self.batch(to, drafts, &[]))
    }

    pub(super) fn send_flawed(&self, to: &Queue, draft: &Draft, flaw: Flaw) -> Answer {
        let with = |name, value: &str| self.request(to, draft, &[(name, value)]);
        let plain = self.request(to, draft, &[]);
        let request = match flaw {
            Flaw::TopicName => plain.with("topic", "no topic!"),
            Flaw::ReservedTopic => plain.with("topic", "SCHEDULE_TOPIC_XXXX"),
            Flaw::LongBody => plain.with_body(vec![b'0'; (4 << 20) + 1]),
            Flaw::LongProperties => with("long", &"v".repeat(1 << 15)),
            Flaw::NoQueueField => plain.with("queueId", "first"),
            Flaw::DelayIsNoNumber => with("TIMER_DELAY_SEC", "soon"),
            Flaw::DelayTooLong => with("TIMER_DELAY_SEC", "40000000"),
            Flaw::DelayedBatch => {
                self.batch(to, &[draft.clone(), draft.clone()], &[("DELAY", &(SHORT_LEVELS + 1).to_string())])
            }
        };
        self.store(to, request)
    }

    pub(super) fn send_timer(&self, to: &Queue, draft: &Draft, delay: Delay) -> Answer {
        let (name, value, millis) = match delay {
            Delay::Level(level) => ("DELAY", level.into(), 0),
            Delay::Seconds(seconds) => ("TIMER_DELAY_SEC", seconds as i64, 1000 * seconds as i64),
            Delay::Millis(millis) => ("TIMER_DELAY_MS", millis as i64, millis as i64),
            Delay::At(millis) => ("TIMER_DELIVER_MS", now() + millis, millis),
        };
        let response = self.call(self.request(to, draft, &[(name, &value.to_string())]));
        match delay {
            Delay::Level(level) => self.flush_level(level),
            _ => self.flush_timers(now() + millis.max(0)),
        }
        Answer::of(&response).with("end", self.end(to))
    }

    pub(super) fn cancel(&self, to: &Queue, drafts: &[Draft; 2], by: Cancel) -> Result<Answer, Late> {
        let due = now() + CANCEL_WITHIN_MILLIS;
        let timer = ("TIMER_DELIVER_MS", &*due.to_string());
        let [sent, _] = drafts.each_ref().map(|draft| self.call(self.request(to, draft, &[timer])));
        if sent.code != response::SUCCESS {
            return Ok(Answer::of(&sent));
        }
        let response = self.call(match by {
            Cancel::Recall => {
                let handle = sent.fields.get("recallHandle").expect("a timer has a handle");
                let request = Frame::request(RECALL_MESSAGE).with("producerGroup", &self.prefix);
                request.with("topic", &to.0).with("recallHandle", handle)
            }
            Cancel::Id | Cancel::TopicAndId => {
                let id = drafts[0].property("UNIQ_KEY").expect("the timer has an id");
                let key = if by == Cancel::Id { id.to_owned() } else { format!("{}+{id}", to.0) };
                self.request(to, &Draft::default(), &[timer, ("TIMER_DEL_UNIQKEY", &key)])
            }
        });
        if now() > due - CANCEL_WITHIN_MILLIS / 2 {
            return Err(Late);
        }
        self.flush_timers(due);
        Ok(Answer::of(&response).with("end", self.end(to)))
    }

    pub(super) fn send_half(&mut self, to: &Queue, draft: &Draft) -> Answer {
        let request = self.request(to, draft, &[("TRAN_MSG", "true"), ("PGROUP", &self.prefix)]);
        let response = self.call(request.with("sysFlag", draft.sys_flag | PREPARED));
        self.flush();
        let answer = Answer::of_fields(&response, &["transactionId"]).with("end", self.end(to));
        self.halves.insert(draft.number, response);
        answer
    }

    pub(super) fn decide(&self, to: &Queue, half: u32, decision: Decision) -> Answer {
        let field = |name| self.halves[&half].fields.get(name).expect("the half was stored");
        let id: OffsetMessageId = field("msgId").parse().expect("the half's id is malformed");
        let request = frame(END_TRANSACTION, "fromTransactionCheck=false").with("commitLogOffset", id.position);
        let request = request.with("tranStateTableOffset", field("queueOffset")).with("msgId", field("transactionId"));
        self.end_transaction(to, request, decision)
    }

    pub(super) fn await_check(&mut self, to: &Queue, draft: &Draft, decision: Decision) -> Answer {
        let body = json!({ "clientID": self.prefix, "producerDataSet": [{ "groupName": self.prefix }] });
        self.call(Frame::request(HEART_BEAT).with_body(body.to_string()));
        let sent = self.send_half(to, draft);
        if sent.code() != response::SUCCESS {
            return sent;
        }
        let id = draft.property("UNIQ_KEY").expect("the half has an id");
        let is_ours = |record: &Record| property(record, "UNIQ_KEY") == Some(id);
        let check = wait::for_some("a transaction check", || self.broker.checks().into_iter().find(is_ours));
        let request = frame(END_TRANSACTION, "fromTransactionCheck=true").with("commitLogOffset", check.position);
        let request = request.with("tranStateTableOffset", check.queue_offset).with("msgId", id);
        // A half has no offset in its queue yet.
        self.end_transaction(to, request, decision).with_messages(&[Record { queue_offset: 0, ..check }])
    }

    /// Clients send this one-way, so only its effect is compared.
    fn end_transaction(&self, to: &Queue, request: Frame, decision: Decision) -> Answer {
        let request = request.with("producerGroup", &self.prefix).with("topic", &to.0);
        let request = request.with("commitOrRollback", decision as i32);
        match decision {
            // The stock broker does not answer this one.
            Decision::Unknown => drop(self.broker.start_call(request)),
            _ => drop(self.call(request)),
        }
        self.flush_timers(now());
        Answer::default().with("end", self.end(to))
    }

    pub(super) fn send_back(&self, group: &str, record: &Record, level: i32, retries_max: Option<u32>) -> Answer {
        let request = frame(CONSUMER_SEND_MSG_BACK, "unitMode=false").with("group", group);
        let request = request.with("offset", record.position).with("delayLevel", level);
        let request = request.with("originTopic", &record.topic);
        let response = self.call(retries_max.into_iter().fold(request, |it, max| it.with("maxReconsumeTimes", max)));
        self.flush_level(if level == 0 { 3 + record.reconsume_times } else { level.max(0) } as u32);
        self.with_failures(Answer::of(&response), group)
    }

    pub(super) fn send_retry(&self, group: &str, draft: &Draft, retries: u32, retries_max: u32) -> Answer {
        let level = 2 + retries;
        let request = self.request(&Queue(retry_topic(group), 0), draft, &[("DELAY", &level.to_string())]);
        let response = self.call(request.with("reconsumeTimes", retries).with("maxReconsumeTimes", retries_max));
        self.flush_level(level);
        self.with_failures(Answer::of(&response), group)
    }

    fn with_failures(&self, answer: Answer, group: &str) -> Answer {
        let [retries, dead] = [retry_topic(group), dead_letter_topic(group)].map(|topic| self.end(&Queue(topic, 0)));
        answer.with("retries", retries).with("deadLetters", dead)
    }

    pub(super) fn request(&self, to: &Queue, draft: &Draft, extra: &[(&str, &str)]) -> Frame {
        let request = Raw::send_request(&to.0, to.1, body(draft)).with("producerGroup", &self.prefix);
        let request = request.with("sysFlag", draft.sys_flag);
        request.with("bornTimestamp", self.born_millis).with("flag", draft.flag).with("properties", join(draft, extra))
    }

    fn batch(&self, to: &Queue, drafts: &[Draft], extra: &[(&str, &str)]) -> Frame {
        let mut entries = BytesMut::new();
        for draft in drafts {
            let entry = BatchEntry { flag: draft.flag, body: body(draft), properties: join(draft, &[]).into() };
            entry.encode(&mut entries).expect("the entry is small");
        }
        let header = Draft { properties: vec![("WAIT", "true".to_owned())], ..Draft::default() };
        shorten(SEND_BATCH_MESSAGE, &self.request(to, &header, extra).with("batch", true).with_body(entries))
    }

    fn store(&self, to: &Queue, request: Frame) -> Answer {
        let response = self.call(request);
        self.flush();
        let answer = Answer::of(&response).with("end", self.end(to));
        let Some(ids) = response.fields.get("msgId").filter(|_| response.code == response::SUCCESS) else {
            return answer;
        };
        let field = |name| response.fields.get(name).unwrap_or_default();
        let ids = ids.split(',').filter(|id| id.parse::<OffsetMessageId>().is_ok());
        answer.with("ids", ids.count()).with("queueId", field("queueId")).with("queueOffset", field("queueOffset"))
    }

    /// A stock broker answers a send before the message is in its queue. It fills its queues in one order, so it is
    /// enough to wait for a later message.
    fn flush(&self) {
        if self.server.name == StockBroker::NAME {
            let (queue, response) = self.send_flush(&[]);
            let offset: u64 = response.fields.require("queueOffset").expect("a send has an offset");
            wait::until("a message to reach its queue", || self.end(&queue) > offset);
        }
    }

    /// Parks a message, and waits for it. What was parked in the same way before it has then arrived, or never will.
    fn flush_parked(&self, name: &str, value: impl ToString) {
        let end = self.end(&Queue(FLUSH_TOPIC.to_owned(), self.lane));
        self.send_flush(&[(name, &value.to_string())]);
        let response = self.call(waiting(Raw::pull_request(FLUSH_TOPIC, self.lane, end)));
        assert_eq!(response.code, response::SUCCESS, "{} has not delivered a parked message", self.server.name);
    }

    fn send_flush(&self, properties: &[(&str, &str)]) -> (Queue, Frame) {
        let queue = Queue(FLUSH_TOPIC.to_owned(), self.lane);
        let response = self.call(self.request(&queue, &Draft::default(), properties));
        assert_eq!(response.code, response::SUCCESS, "{:?}", response.remark);
        (queue, response)
    }

    fn flush_level(&self, level: u32) {
        self.flush_parked("DELAY", level.clamp(1, SHORT_LEVELS));
    }

    /// The stock broker keeps no order within one tick of its timers.
    fn flush_timers(&self, due: i64) {
        self.flush_parked("TIMER_DELIVER_MS", due.max(now()) + 3 * TIMER_PRECISION_MILLIS);
    }
}

fn body(draft: &Draft) -> Bytes {
    format!("{} {}", draft.number, "é".repeat(draft.number as usize % 5)).into()
}

fn join(draft: &Draft, extra: &[(&str, &str)]) -> String {
    let all = draft.properties.iter().map(|(name, value)| (*name, &**value)).chain(extra.iter().copied());
    all.map(|(name, value)| format!("{name}\x01{value}\x02")).collect()
}

/// As the Java client writes it.
fn shorten(code: i32, long: &Frame) -> Frame {
    let present = SHORT_NAMES.into_iter().filter_map(|(short, name)| Some((short, long.fields.get(name)?)));
    present.fold(Frame::request(code), |request, (name, value)| request.with(name, value)).with_body(long.body.clone())
}
