//! One server, as one sequence uses it. A step returns once all that it has set off can be seen.

mod consuming;
mod popping;
mod sending;

use std::collections::HashMap;
use std::net::{Ipv4Addr, SocketAddr};
use std::thread;
use std::time::Duration;

use ferrymq_tests::{BROKER_PORT, NAME_PORT, Raw, StockBroker, frame, now_ms, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::request::*;
use ferrymq_wire::{Frame, response};
use serde_json::json;

use super::answer::{Answer, json, records};
use super::step::{Queue, Step, Target, Time, dead_letter_topic, retry_topic};

pub const CLIENTS: usize = 3;
/// Each sequence that runs at one time has a queue of this topic, for [`Side::flush`].
pub const FLUSH_TOPIC: &str = "flush";

#[derive(Clone, Copy)]
pub struct Server {
    pub ip: Ipv4Addr,
    /// Its broker name.
    pub name: &'static str,
}

/// The machine was too slow for a step that races with a timer, so the step shows nothing.
pub struct Late;

pub struct Side {
    server: Server,
    broker: Raw,
    name_server: Raw,
    clients: [Option<Raw>; CLIENTS],
    lane: u32,
    /// The producer group, and the start of each client's id.
    prefix: String,
    born_millis: i64,
    /// By step.
    marks: HashMap<usize, i64>,
    pulled: HashMap<usize, Vec<Record>>,
    /// The responses to the sends, by message.
    halves: HashMap<u32, Frame>,
    /// By consumer group and message.
    receipts: HashMap<(String, u32), popping::Receipt>,
}

impl Side {
    pub fn new(server: Server, lane: u32, prefix: &str, born_millis: i64) -> Self {
        let (broker, name_server) = (Raw::connect((server.ip, BROKER_PORT)), Raw::connect((server.ip, NAME_PORT)));
        let (clients, marks, pulled, halves, receipts) = Default::default();
        let prefix = prefix.to_owned();
        Self { server, broker, name_server, clients, lane, prefix, born_millis, marks, pulled, halves, receipts }
    }

    /// `index` is the step's place in its scene.
    pub fn take(&mut self, index: usize, step: &Step) -> Result<Answer, Late> {
        Ok(match step {
            Step::PutTopic { topic, config } => {
                let request = frame(UPDATE_AND_CREATE_TOPIC, "defaultTopic=TBW102 topicFilterType=SINGLE_TAG");
                let request = request.with("topic", topic).with("order", false).with("perm", config.perm);
                Answer::of(&self.call(request.with("readQueueNums", config.read).with("writeQueueNums", config.write)))
            }
            Step::DeleteTopic { topic } => self.delete_topic(topic),
            Step::ShowTopic { topic } => {
                let response = self.call(frame(GET_TOPIC_CONFIG, "lo=true").with("topic", topic));
                Answer::of_body(&response, &["/topicName", "/readQueueNums", "/writeQueueNums", "/perm", "/order"])
            }
            Step::Route { topic } => self.route(topic),
            Step::TopicStatus { topic } => {
                let response = self.call(Frame::request(GET_TOPIC_STATS_INFO).with("topic", topic));
                Answer::of_table(&response, &["/minOffset", "/maxOffset"])
            }

            Step::PutGroup { group, config } => {
                let body = json!({
                    "groupName": group,
                    "consumeEnable": config.consumes,
                    "retryQueueNums": config.retry_queues,
                    "retryMaxTimes": config.retries_max,
                });
                Answer::of(&self.call(Frame::request(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(body.to_string())))
            }
            Step::DeleteGroup { group, with_offsets } => self.delete_group(group, *with_offsets),
            Step::ShowGroup { group } => Answer::of_body(
                &self.call(Frame::request(GET_SUBSCRIPTIONGROUP_CONFIG).with("group", group)),
                &["/consumeEnable", "/consumeBroadcastEnable", "/retryQueueNums", "/retryMaxTimes"],
            ),
            Step::Progress { group, topic } => {
                let request = Frame::request(GET_CONSUME_STATS).with("consumerGroup", group).with("topic", topic);
                Answer::of_table(&self.call(request), &["/brokerOffset", "/consumerOffset"])
            }

            Step::Heartbeat { client, memberships } => self.heartbeat(*client, memberships),
            Step::Unregister { client, group } => {
                let request = Frame::request(UNREGISTER_CLIENT).with("clientID", self.client_id(*client));
                Answer::of(&self.call_as(*client, request.with("consumerGroup", group)))
            }
            Step::Disconnect { client, groups } => {
                self.clients[*client] = None;
                let lists_it = |group: &String| self.members(group).to_string().contains(&self.client_id(*client));
                wait::until("a closed connection to leave its groups", || !groups.iter().any(lists_it));
                Answer::default()
            }
            Step::Members { group } => self.members(group),
            Step::Connections { group } => self.connections(group),
            Step::CheckFilter { group, topic, filter } => {
                let subscription = consuming::subscription(topic, filter, 1);
                let body = json!({ "clientId": self.client_id(0), "group": group, "subscriptionData": subscription });
                Answer::of(&self.call(Frame::request(CHECK_CLIENT_CONFIG).with_body(body.to_string())))
            }

            Step::Send { to, draft, has_short_names } => self.send(to, draft, *has_short_names),
            Step::Batch { to, drafts } => self.send_batch(to, drafts),
            Step::BadSend { to, draft, flaw } => self.send_flawed(to, draft, *flaw),
            Step::Timer { to, draft, delay } => self.send_timer(to, draft, *delay),
            Step::Cancel { to, drafts, by } => self.cancel(to, drafts, *by)?,
            Step::Half { to, draft } => self.send_half(to, draft),
            Step::Decide { to, half, decision } => self.decide(to, *half, *decision),
            Step::AwaitCheck { to, draft, decision } => self.await_check(to, draft, *decision),

            Step::Pull(pull) => self.pull(index, pull),
            Step::Wake { client, group, at, draft } => self.wake(*client, group, at, draft),
            Step::SendBack { group, message, level, retries_max } => {
                self.send_back(group, &self.pulled[&message.step][message.index], *level, *retries_max)
            }
            Step::SendRetry { group, draft, retries, retries_max } => {
                self.send_retry(group, draft, *retries, *retries_max)
            }

            Step::Commit { client, group, at, offset } => {
                let response = self.call_as(*client, Raw::offset_request(group, &at.0, at.1, *offset));
                self.with_stored(Answer::of(&response), group, at)
            }
            Step::Committed { client, group, at, or_zero } => {
                let request = about(QUERY_CONSUMER_OFFSET, at).with("consumerGroup", group);
                let request = if *or_zero { request } else { request.with("setZeroIfNotFound", false) };
                Answer::of_fields(&self.call_as(*client, request), &["offset"])
            }
            Step::Reset { group, topic, queue, to, is_forced } => {
                let request = frame(INVOKE_BROKER_TO_RESET_OFFSET, "timestamp=-1 offset=-1").with("group", group);
                let request = request.with("topic", topic).with("queueId", queue.map_or(-1, i64::from));
                let request = match to {
                    Target::Time(time) => request.with("timestamp", self.millis(*time)),
                    Target::Offset(offset) => request.with("offset", offset),
                    Target::End => request,
                };
                Answer::of_table(&self.call(request.with("isForce", is_forced)), &[""])
            }
            Step::MinOffset { at } => self.offset(about(GET_MIN_OFFSET, at)),
            Step::MaxOffset { at } => self.offset(about(GET_MAX_OFFSET, at)),
            Step::FirstStoreTime { at } => {
                let response = self.call(about(GET_EARLIEST_MSG_STORETIME, at));
                let time = response.fields.optional::<i64>("timestamp").expect("a time is a number");
                let is_after = |mark: &&i64| time.is_some_and(|time| time > **mark);
                let answer = Answer::of(&response).with("marksBefore", self.marks.values().filter(is_after).count());
                answer.with("isKnown", time.is_some_and(|time| time > 0))
            }
            Step::Search { at, time, is_upper } => {
                let request = about(SEARCH_OFFSET_BY_TIMESTAMP, at).with("timestamp", self.millis(*time));
                self.offset(request.with("boundaryType", if *is_upper { "UPPER" } else { "LOWER" }))
            }
            Step::Mark => {
                // Store times are whole milliseconds, and none may be the mark's own.
                thread::sleep(Duration::from_millis(3));
                self.marks.insert(index, now());
                thread::sleep(Duration::from_millis(3));
                Answer::default()
            }

            Step::Lock { group, client, queues } => self.lock(LOCK_BATCH_MQ, group, *client, queues),
            Step::Unlock { group, client, queues } => self.lock(UNLOCK_BATCH_MQ, group, *client, queues),

            Step::PopAll { popper, max } => self.pop_all(popper, *max),
            Step::PopInOrder { popper, max, attempt } => self.pop_in_order(popper, *max, *attempt),
            Step::Ack { popper, number, as_batch } => self.ack(popper, *number, *as_batch),
            Step::Extend { popper, number } => self.extend(popper, *number),
            Step::Release { popper, number } => self.release(popper, *number),
            Step::Lapse { popper } => self.lapse(popper)?,

            Step::Find { topic, key, is_id, since } => {
                let request = frame(QUERY_MESSAGE, "maxNum=64").with("topic", topic).with("key", key);
                let request = request.with("beginTimestamp", self.millis(*since)).with("endTimestamp", i64::MAX);
                let response = self.call(request.with("_UNIQUE_KEY_QUERY", is_id));
                let mut found = records(&response);
                found.sort_by_key(|record| (super::answer::number(record), record.queue_offset));
                Answer::of(&response).with_messages(&found)
            }
            Step::View { message } => {
                let record = &self.pulled[&message.step][message.index];
                let request = Frame::request(VIEW_MESSAGE_BY_ID).with("offset", record.position);
                let response = self.call(request.with("topic", &record.topic));
                Answer::of(&response).with_messages(&records(&response))
            }
        })
    }

    /// The stock broker writes all its topics and groups to a file at each change, so they must not pile up.
    pub fn clear_away(mut self, topics: &[String], groups: &[String]) {
        self.clients = Default::default();
        let of_groups = groups.iter().flat_map(|group| [retry_topic(group), dead_letter_topic(group)]);
        for topic in topics.iter().cloned().chain(of_groups) {
            if self.call(frame(GET_TOPIC_CONFIG, "lo=true").with("topic", &topic)).code == 0 {
                self.delete_topic(&topic);
            }
        }
        for group in groups {
            self.delete_group(group, true);
        }
    }

    /// A request is made once, since a second one could hide what became of the first.
    #[track_caller]
    fn call(&self, request: Frame) -> Frame {
        self.broker.start_call(request)().unwrap_or_else(|error| panic!("no answer from {}: {error}", self.server.name))
    }

    #[track_caller]
    fn call_as(&mut self, client: usize, request: Frame) -> Frame {
        let answered = self.client(client).start_call(request);
        answered().unwrap_or_else(|error| panic!("no answer from {}: {error}", self.server.name))
    }

    fn client(&mut self, client: usize) -> &Raw {
        self.clients[client].get_or_insert_with(|| Raw::connect(SocketAddr::from((self.server.ip, BROKER_PORT))))
    }

    fn client_id(&self, client: usize) -> String {
        format!("{}@{client}", self.prefix)
    }

    fn millis(&self, time: Time) -> i64 {
        match time {
            Time::LongAgo => 1,
            Time::Mark(step) => self.marks[&step],
            Time::Tomorrow => self.born_millis + 86_400_000,
        }
    }

    fn offset(&self, request: Frame) -> Answer {
        Answer::of_fields(&self.call(request), &["offset"])
    }

    fn with_stored(&self, answer: Answer, group: &str, at: &Queue) -> Answer {
        let request = about(QUERY_CONSUMER_OFFSET, at).with("consumerGroup", group).with("setZeroIfNotFound", false);
        answer.with("stored", self.offset(request).get("offset").unwrap_or("none"))
    }

    /// It is 0 for a queue that does not exist.
    fn end(&self, queue: &Queue) -> u64 {
        self.offset(about(GET_MAX_OFFSET, queue)).number("offset").unwrap_or(0)
    }

    fn route(&self, topic: &str) -> Answer {
        let routed = || {
            let response = self.name_server.call(Frame::request(GET_ROUTEINFO_BY_TOPIC).with("topic", topic));
            Answer::of_body(
                &response,
                &["/queueDatas/0/readQueueNums", "/queueDatas/0/writeQueueNums", "/queueDatas/0/perm"],
            )
        };
        // A registration that a change has overtaken leaves a stock name server with the old route for a while.
        if self.server.name == StockBroker::NAME {
            let response = self.call(frame(GET_TOPIC_CONFIG, "lo=true").with("topic", topic));
            let config = Answer::of_body(&response, &["/readQueueNums", "/writeQueueNums", "/perm"]);
            if config.code() == response::TOPIC_NOT_EXIST {
                self.name_server.call(Frame::request(DELETE_TOPIC_IN_NAMESRV).with("topic", topic));
            }
            return wait::for_some("the stock route", || {
                Some(routed()).filter(|it| it.differences(&config).is_empty())
            });
        }
        routed()
    }

    /// In the two requests of `mqadmin deleteTopic`.
    fn delete_topic(&self, topic: &str) -> Answer {
        let response = self.call(Frame::request(DELETE_TOPIC_IN_BROKER).with("topic", topic));
        let unrouted = self.name_server.call(Frame::request(DELETE_TOPIC_IN_NAMESRV).with("topic", topic));
        Answer::of(&response).with("nameServerCode", unrouted.code)
    }

    fn delete_group(&self, group: &str, with_offsets: bool) -> Answer {
        let request = Frame::request(DELETE_SUBSCRIPTIONGROUP).with("groupName", group);
        Answer::of(&self.call(request.with("cleanOffset", with_offsets)))
    }

    fn lock(&self, code: i32, group: &str, client: usize, queues: &[Queue]) -> Answer {
        let named = queues.iter().map(|it| json!({ "brokerName": self.server.name, "topic": it.0, "queueId": it.1 }));
        let body =
            json!({ "consumerGroup": group, "clientId": self.client_id(client), "mqSet": Vec::from_iter(named) });
        let response = self.call(Frame::request(code).with_body(body.to_string()));
        let body = json(&response);
        let locked = body["lockOKMQSet"].as_array().into_iter().flatten();
        let mut locked = Vec::from_iter(locked.filter_map(|queue| queue["queueId"].as_u64()));
        locked.sort();
        Answer::of(&response).with_list("queues", locked)
    }
}

fn about(code: i32, queue: &Queue) -> Frame {
    Frame::request(code).with("topic", &queue.0).with("queueId", queue.1)
}

pub fn now() -> i64 {
    now_ms() as i64
}
