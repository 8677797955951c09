//! What belongs to someone else: the topic `payroll` and the consumer group `accounts`.

use ferrymq_tests::grpc::Stubs;
use ferrymq_tests::{Caller, Cluster, Raw, wait};
use ferrymq_wire::record::{OffsetMessageId, Record};
use ferrymq_wire::{Frame, request, response};
use serde_json::{Value, json};

use super::frame;

/// Leaves the topic with so many messages, of which each lease takes one.
pub const MESSAGES: u64 = 10;

/// Returns a user who has nothing to do with them: it has the topic `chatter` and the group `gossip`.
pub fn set_up(cluster: &Cluster) -> Caller {
    cluster.create_topic("payroll", 1);
    cluster.create_topic("chatter", 1);
    cluster.configure_group(json!({"groupName": "accounts"}));
    let raw = cluster.raw();
    (0..MESSAGES).for_each(|_| drop(send(&raw, "payroll", "KEYS\x01wages")));
    cluster.create_user("bystander", &["publish,subscribe topic:chatter", "subscribe group:gossip"])
}

pub fn send(raw: &Raw, topic: &str, properties: &str) -> Frame {
    raw.ask(Raw::send_request(topic, 0, "wages").with("properties", properties))
}

pub fn position(sent: &Frame) -> i64 {
    sent.fields.require::<OffsetMessageId>("msgId").unwrap().position
}

/// The position of an open transaction.
pub fn half(raw: &Raw, topic: &str, producer_group: &str) -> i64 {
    let properties = format!("TRAN_MSG\x01true\x02PGROUP\x01{producer_group}");
    let request = Raw::send_request(topic, 0, topic.to_owned()).with("producerGroup", producer_group);
    position(&raw.ask(request.with("sysFlag", 4).with("properties", properties)))
}

/// The recall handle of a message that is due in an hour.
pub fn timer(raw: &Raw, topic: &str) -> String {
    send(raw, topic, "TIMER_DELAY_SEC\x013600").fields.require("recallHandle").unwrap()
}

pub fn commit(producer_group: &str, topic: &str, half: i64) -> Frame {
    let fields = format!("producerGroup={producer_group} topic={topic} commitLogOffset={half} commitOrRollback=8");
    frame(request::END_TRANSACTION, &fields)
}

pub fn producer_heartbeat(producer_group: &str, client: &str) -> Frame {
    let body = json!({"clientID": client, "producerDataSet": [{"groupName": producer_group}], "consumerDataSet": []});
    Frame::request(request::HEART_BEAT).with_body(body.to_string())
}

pub fn pop_request() -> Frame {
    let fields = "consumerGroup=accounts topic=payroll queueId=-1 maxMsgNums=1 invisibleTime=300000 initMode=0";
    frame(request::POP_MESSAGE, fields)
}

/// A lease on one message, as a remoting client holds it.
pub struct Popped {
    offset: i64,
    revive_id: u32,
}

impl Popped {
    pub fn take(raw: &Raw) -> Self {
        let answer = wait::for_ok("a popped message", || {
            let answer = raw.call(pop_request());
            if answer.code == response::SUCCESS { Ok(answer) } else { Err(answer.remark) }
        });
        let revive_id = answer.fields.require("reviveQid").unwrap();
        Self { offset: Record::decode_all(answer.body).unwrap()[0].queue_offset, revive_id }
    }

    /// A change of its invisible time, an ack, and a batch of acks.
    pub fn requests(&self, group: &str, topic: &str) -> [Frame; 3] {
        let Self { offset, revive_id } = self;
        let fields = format!("consumerGroup={group} topic={topic} queueId=0 offset={offset} invisibleTime=300000");
        let receipt = format!("{offset} 1 300000 {revive_id} 0 {} 0 {offset}", Cluster::GROUP);
        let batch = json!({"acks": [{"c": group, "t": topic, "q": 0, "rq": revive_id, "so": offset, "b": "AQ=="}]});
        [
            frame(request::CHANGE_MESSAGE_INVISIBLETIME, &fields).with("extraInfo", &receipt),
            frame(request::ACK_MESSAGE, &fields).with("extraInfo", &receipt),
            Frame::request(request::BATCH_ACK_MESSAGE).with_body(batch.to_string()),
        ]
    }
}

pub fn queue() -> Value {
    json!({"topic": {"name": "payroll"}, "id": 0, "broker": {"name": Cluster::GROUP}})
}

pub fn receive_request() -> Value {
    json!({
        "group": {"name": "accounts"}, "message_queue": queue(), "batch_size": 1,
        "filter_expression": {"type": "TAG", "expression": "*"},
        "invisible_duration": "3600s", "long_polling_timeout": "1s",
    })
}

/// A lease on one message, as a gRPC client holds it.
pub struct Received(Value);

impl Received {
    pub fn take(stubs: &Stubs) -> Self {
        wait::for_ok("a received message", || {
            let responses = stubs.stream("ReceiveMessage", receive_request());
            let handle = responses.iter().find_map(|it| it["message"]["system_properties"].get("receipt_handle"));
            handle.cloned().map(Self).ok_or(responses)
        })
    }

    /// A change of its invisible time, an ack, and its burial.
    pub fn requests(&self, group: &str, topic: &str) -> [(&'static str, Value); 3] {
        let (group, topic, handle) = (json!({"name": group}), json!({"name": topic}), &self.0);
        [
            (
                "ChangeInvisibleDuration",
                json!({"group": group, "topic": topic, "receipt_handle": handle, "invisible_duration": "3600s"}),
            ),
            ("AckMessage", json!({"group": group, "topic": topic, "entries": [{"receipt_handle": handle}]})),
            ("ForwardMessageToDeadLetterQueue", json!({"group": group, "topic": topic, "receipt_handle": handle})),
        ]
    }
}

/// A request of a stock broker named `stock`. Its two topics have the flags that the lists of unit topics look for.
pub fn from_stock_broker(code: i32) -> Frame {
    let topic = |flag| json!({"readQueueNums": 1, "writeQueueNums": 1, "perm": 6, "topicSysFlag": flag});
    let version = json!({"timestamp": 1, "counter": 1});
    let topics = json!({"payroll-unit": topic(1), "payroll-read-by-units": topic(2)});
    let body = match code {
        request::REGISTER_BROKER => {
            json!({"topicConfigSerializeWrapper": {"dataVersion": version, "topicConfigTable": topics}})
        }
        _ => version,
    };
    frame(code, "clusterName=Old brokerName=stock brokerId=0 brokerAddr=stock.invalid:10911")
        .with_body(body.to_string())
}
