//! The workloads' operations in the remoting protocol.

use std::net::Ipv4Addr;
use std::str::FromStr;
use std::sync::mpsc::{Receiver, sync_channel};
use std::time::Duration;

use ferrymq_client::requests::{self, HALF, PULL_CODES, end_transaction};
use ferrymq_client::{Signer, remoting};
use ferrymq_model::{Properties, property};
use ferrymq_tests::BROKER_PORT;
use ferrymq_wire::body::{Heartbeat, JsonBody, LockRequest, LockedQueues, MessageQueue, ProducerData};
use ferrymq_wire::record::{OffsetMessageId, Record};
use ferrymq_wire::{ConnectionOptions, Frame, Reply, Router, request, response};

use super::*;

const CHECKS_WAITING_MAX: usize = 1024;
/// The consumer group in whose name the readers pull. It commits nothing, so it disturbs no workload.
const PULL_GROUP: &str = "raw";

pub struct Remoting {
    ip: Ipv4Addr,
    broker_name: String,
    client_id: String,
    link: Option<(remoting::Client, Receiver<Frame>)>,
}

impl Remoting {
    /// Connects when it is first used, and again after a loss.
    pub fn new(ip: Ipv4Addr, broker_name: &str, client_id: &str) -> Self {
        Self { ip, broker_name: broker_name.to_owned(), client_id: client_id.to_owned(), link: None }
    }

    /// Any response but one of `expected` is a refusal.
    pub fn call(&mut self, request: Frame, expected: &[i32]) -> Answer<Frame> {
        let client = match self.link.as_ref().filter(|(client, _)| !client.connection.is_closed()) {
            Some((client, _)) => client,
            None => &self.link.insert(connect(self.ip)?).0,
        };
        let answer = RUNTIME.block_on(client.call(request, expected));
        self.link.take_if(|_| matches!(answer, Err(Error::Transport(_))));
        Ok(answer?)
    }

    pub fn commit(&mut self, queue: Queue, offset: u64) -> Answer<()> {
        self.call(addressed(queue, |queue| queue.commit_offset(offset)), &[]).map(drop)
    }

    pub fn lock(&mut self, queue: Queue, owner: u64) -> Answer<bool> {
        let answer = self.call(self.lock_request(request::LOCK_BATCH_MQ, queue, owner), &[])?;
        Ok(!LockedQueues::decode(&answer.body).expect("the list of locked queues is malformed").queues.is_empty())
    }

    pub fn unlock(&mut self, queue: Queue, owner: u64) -> Answer<()> {
        self.call(self.lock_request(request::UNLOCK_BATCH_MQ, queue, owner), &[]).map(drop)
    }

    fn lock_request(&self, code: i32, queue: Queue, owner: u64) -> Frame {
        let queue = MessageQueue { broker_name: self.broker_name.clone(), queue_id: queue.id, topic: TOPIC.into() };
        let (consumer_group, client_id) = (CONSUMER_GROUP.into(), format!("owner-{owner}"));
        Frame::request(code).with_body(LockRequest { consumer_group, client_id, mq_set: vec![queue] }.encode())
    }
}

impl Client for Remoting {
    fn send(&mut self, draft: &Draft) -> Answer<Receipt> {
        let properties = [
            (property::ID, Some(message_id(draft.id))),
            (property::MESSAGE_GROUP, draft.key.map(|key| key.to_string())),
            (property::TIMER_DUE_MILLIS, draft.due_unix_millis.map(|due| due.to_string())),
            (property::HALF, draft.is_half.then(|| "true".to_owned())),
        ];
        let properties =
            Properties::from_iter(properties.iter().filter_map(|(name, it)| Some((*name, it.as_deref()?))));
        let queue = draft.key.unwrap_or(draft.id as u32) % QUEUES;
        let request = requests::Queue { group: TOPIC, topic: TOPIC, id: queue }
            .send()
            .with_body(body::of(draft.id))
            .with("sysFlag", if draft.is_half { HALF } else { 0 })
            .with("properties", properties.text());
        let answer = self.call(request, &[])?;
        let handle = match draft.is_half {
            true => field::<OffsetMessageId>(&answer, "msgId").position.to_string(),
            false => answer.fields.get("recallHandle").unwrap_or_default().to_owned(),
        };
        Ok(Receipt { queue: Some(field(&answer, "queueId")), offset: field(&answer, "queueOffset"), handle })
    }

    fn pull(&mut self, queue: Queue, from: u64) -> Answer<Pulled> {
        let request = addressed(queue, |queue| queue.pull(from, PULL_BATCH, POLL).with("consumerGroup", PULL_GROUP));
        let answer = self.call(request, PULL_CODES)?;
        let seen = |record: Record| Seen { offset: record.queue_offset as u64, id: body::id_in(&record.body) };
        let messages = Vec::from_iter(records(&answer).into_iter().map(seen));
        // Stock clients go on from here, whatever the code is.
        let next = field(&answer, "nextBeginOffset");
        Ok(Pulled { moved_to: (next != from + messages.len() as u64).then_some(next), messages })
    }

    fn end(&mut self, queue: Queue) -> Answer<u64> {
        Ok(field(&self.call(about(request::GET_MAX_OFFSET, queue), &[])?, "offset"))
    }

    fn committed(&mut self, queue: Queue) -> Answer<Option<u64>> {
        let request = addressed(queue, |queue| queue.query_offset());
        let answer = self.call(request, &[response::QUERY_NOT_FOUND])?;
        Ok((answer.code == response::SUCCESS).then(|| field(&answer, "offset")))
    }

    fn recall(&mut self, handle: &str) -> Answer<()> {
        let request = Frame::request(request::RECALL_MESSAGE).with("topic", TOPIC).with("recallHandle", handle);
        self.call(request, &[]).map(drop)
    }

    fn decide(&mut self, handle: &str, commit: bool) -> Answer<()> {
        self.call(end_transaction(TOPIC, handle, commit), &[]).map(drop)
    }

    fn checks(&mut self) -> Answer<Vec<(Option<Id>, String)>> {
        let producer_data_set = vec![ProducerData { group_name: TOPIC.to_owned() }];
        let heartbeat = Heartbeat { client_id: self.client_id.clone(), producer_data_set, ..Default::default() };
        self.call(Frame::request(request::HEART_BEAT).with_body(heartbeat.encode()), &[])?;
        let (_, checks) = self.link.as_ref().expect("the call has connected");
        let checks = checks.recv_timeout(POLL).into_iter().chain(checks.try_iter());
        Ok(checks.map(|check| (body::id_in(&records(&check)[0].body), field(&check, "commitLogOffset"))).collect())
    }

    fn receive(&mut self, invisible: Duration) -> Answer<Vec<Lease>> {
        let request = about(request::POP_MESSAGE, Queue::default())
            .with("queueId", -1)
            .with("maxMsgNums", RECEIVE_BATCH)
            .with("invisibleTime", invisible.as_millis())
            .with("pollTime", POLL.as_millis());
        let answer = self.call(request, &[response::POLLING_TIMEOUT])?;
        let handle = ["popTime", "invisibleTime", "reviveQid"].map(|name| field::<String>(&answer, name)).join(" ");
        let lease = |record: Record| Lease {
            leased: Leased { id: body::id_in(&record.body), attempt: record.reconsume_times as u32 + 1 },
            queue: record.queue_id as u32,
            offset: record.queue_offset as u64,
            handle: format!("{} {handle}", record.queue_offset),
        };
        Ok(records(&answer).into_iter().map(lease).collect())
    }

    fn ack(&mut self, lease: &Lease) -> Answer<()> {
        let request = about(request::ACK_MESSAGE, Queue { id: lease.queue, ..Queue::default() });
        self.call(request.with("offset", lease.offset).with("extraInfo", &lease.handle), &[]).map(drop)
    }
}

fn connect(ip: Ipv4Addr) -> Answer<(remoting::Client, Receiver<Frame>)> {
    let ((asked, checks), mut router) = (sync_channel(CHECKS_WAITING_MAX), Router::new());
    router.handle(request::CHECK_TRANSACTION_STATE, move |_, check| {
        // A check that finds no room is dropped, and the node makes it again.
        _ = asked.try_send(check);
        Reply::now(Frame::success())
    });
    let connect = ferrymq_wire::connect_with((ip, BROKER_PORT), CONNECT_TIMEOUT, router, ConnectionOptions::default());
    let connection = RUNTIME.block_on(connect).map_err(|error| Status::Failed(error.to_string()))?;
    Ok((remoting::Client { connection, signer: Signer::default(), timeout: CALL_TIMEOUT }, checks))
}

/// Builds a request of the consumer group about a queue.
fn addressed(queue: Queue, build: impl FnOnce(requests::Queue<'_>) -> Frame) -> Frame {
    build(requests::Queue { group: CONSUMER_GROUP, topic: &topic_name(queue.topic), id: queue.id })
}

fn about(code: i32, queue: Queue) -> Frame {
    addressed(queue, |queue| queue.request(code))
}

fn records(frame: &Frame) -> Vec<Record> {
    Record::decode_all(frame.body.clone()).expect("a node has sent malformed records")
}

pub fn field<T: FromStr>(frame: &Frame, name: &str) -> T {
    let value = frame.fields.get(name).and_then(|text| text.parse().ok());
    value.unwrap_or_else(|| panic!("a node has sent no good {name} in {frame:?}"))
}
