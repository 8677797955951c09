//! The request codes.

use std::collections::BTreeSet;

use bytes::{Bytes, BytesMut};
use ferrymq_tests::{BROKER_PORT, Cluster, NAME_PORT, Raw, VIP_PORT};
use ferrymq_wire::record::BatchEntry;
use ferrymq_wire::request::*;
use ferrymq_wire::{Frame, response};
use serde_json::{Value, json};

use super::Rule::{self, Filtered, Open, Refused};
use super::Walk;
use crate::access::frame;
use crate::access::victim::{self, Popped, from_stock_broker};

const PIPELINED: usize = 128;

type Table = Vec<(Rule, Frame)>;

impl Walk {
    pub fn remoting(&mut self) {
        let (names, broker) = (name_requests(), broker_requests(&self.cluster.raw()));
        let root = self.cluster.operator().clone();
        // A registration lasts as long as its connection.
        let stock_broker = self.cluster.name_port(1);
        stock_broker.ask(from_stock_broker(REGISTER_BROKER));
        let stored = self.cluster.raw().max_offset("payroll", 0);

        for (port, table) in [(NAME_PORT, &names), (BROKER_PORT, &broker), (VIP_PORT, &broker)] {
            let address = (self.cluster.ip(1), port);
            let listed = table.iter().map(|(_, request)| request.code).collect();
            self.compare(&format!("on port {port}, code"), served(&Raw::connect(address)), listed);
            for (caller, _) in self.callers() {
                let raw = Raw::connect_as(&caller, address);
                for (rule, request) in table {
                    let answer = raw.call(request.clone());
                    let holds = match self.rule_for(&caller, *rule) {
                        Refused => answer.code == response::NO_PERMISSION && answer.body.is_empty(),
                        Open | Filtered => answer.code == response::SUCCESS && !names_victim(&answer),
                    };
                    self.expect(holds, &caller, (port, request.code), (answer.code, answer.remark, answer.body));
                }
            }
        }
        assert_eq!(self.cluster.raw().max_offset("payroll", 0), stored, "{:#?}", self.faults);

        // Otherwise the refusals could be those of malformed requests. The tables destroy only at their ends.
        for (raw, table) in [(stock_broker, names), (self.cluster.raw(), broker)] {
            for (rule, request) in table {
                let (code, answer) = (request.code, raw.call(request));
                let holds = match code {
                    // It gets as far as looking for the client that has asked.
                    SEND_REPLY_MESSAGE | SEND_REPLY_MESSAGE_V2 => format!("{:?}", answer.remark).contains("requester"),
                    // The walk's own connection is the client, and has no handler for these.
                    GET_CONSUMER_RUNNING_INFO | CONSUME_MESSAGE_DIRECTLY => {
                        format!("{:?}", answer.remark).contains("the client says 3")
                    }
                    _ => answer.code == response::SUCCESS && (rule != Filtered || names_victim(&answer)),
                };
                self.expect(holds, &root, code, (answer.code, answer.remark, answer.body));
            }
        }
    }
}

fn served(raw: &Raw) -> BTreeSet<i32> {
    let (codes, mut served) = (Vec::from_iter((0..5000).chain(200_000..200_400)), BTreeSet::new());
    for codes in codes.chunks(PIPELINED) {
        for (code, answer) in Vec::from_iter(codes.iter().map(|&code| (code, raw.start_call(Frame::request(code))))) {
            if answer().unwrap().code != response::REQUEST_CODE_NOT_SUPPORTED {
                served.insert(code);
            }
        }
    }
    served
}

fn names_victim(answer: &Frame) -> bool {
    ["payroll", "accounts"].iter().any(|name| String::from_utf8_lossy(&answer.body).contains(name))
}

fn with_json(code: i32, fields: &str, body: Value) -> Frame {
    frame(code, fields).with_body(body.to_string())
}

fn name_requests() -> Table {
    let (setting, group) = ("namespace=space key=k value=v", format!("brokerName={}", Cluster::GROUP));
    vec![
        (Refused, frame(GET_ROUTEINFO_BY_TOPIC, "topic=payroll")),
        (Open, frame(GET_ROUTEINFO_BY_TOPIC, "topic=TBW102")),
        (Open, frame(GET_BROKER_CLUSTER_INFO, "")),
        (Open, frame(GET_SYSTEM_TOPIC_LIST_FROM_NS, "")),
        (Filtered, frame(GET_ALL_TOPIC_LIST_FROM_NAMESERVER, "")),
        (Filtered, frame(GET_TOPICS_BY_CLUSTER, "cluster=DefaultCluster")),
        (Filtered, frame(GET_UNIT_TOPIC_LIST, "")),
        (Filtered, frame(GET_HAS_UNIT_SUB_TOPIC_LIST, "")),
        (Filtered, frame(GET_HAS_UNIT_SUB_UNUNIT_TOPIC_LIST, "")),
        (Refused, frame(PUT_KV_CONFIG, setting)),
        (Refused, frame(GET_KV_CONFIG, setting)),
        (Refused, frame(GET_KVLIST_BY_NAMESPACE, setting)),
        (Refused, frame(DELETE_KV_CONFIG, setting)),
        (Refused, frame(WIPE_WRITE_PERM_OF_BROKER, &group)),
        (Refused, frame(ADD_WRITE_PERM_OF_BROKER, &group)),
        (Refused, from_stock_broker(REGISTER_BROKER)),
        (Refused, from_stock_broker(BROKER_HEARTBEAT)),
        (Refused, from_stock_broker(QUERY_DATA_VERSION)),
        (Refused, frame(DELETE_TOPIC_IN_NAMESRV, "topic=payroll-unit")),
        (Refused, from_stock_broker(UNREGISTER_BROKER)),
    ]
}

fn broker_requests(raw: &Raw) -> Table {
    let refused = [consuming(raw), producing(raw), managing_users(), administering()].concat();
    let subscription = json!({"topic": "payroll", "subString": "n > 1", "expressionType": "SQL92"});
    let open = [
        victim::producer_heartbeat("wages", "c"),
        frame(UNREGISTER_CLIENT, "clientID=c producerGroup=wages"),
        victim::commit("wages", "payroll", 0).with("commitOrRollback", 0),
        with_json(CHECK_CLIENT_CONFIG, "", json!({"group": "accounts", "subscriptionData": subscription})),
        frame(GET_SYSTEM_TOPIC_LIST_FROM_BROKER, ""),
    ];
    let table = [GET_ALL_SUBSCRIPTIONGROUP_CONFIG, GET_ALL_TOPIC_CONFIG].map(|code| (Filtered, frame(code, "")));
    let table = table.into_iter().chain(open.map(|it| (Open, it)));
    table.chain(refused.into_iter().map(|it| (Refused, it))).collect()
}

fn producing(raw: &Raw) -> Vec<Frame> {
    let long = |code| Frame { code, ..Raw::send_request("payroll", 0, "wages") };
    let short = |code| frame(code, "a=wages b=payroll c=TBW102 d=4 e=0 f=0 g=1 h=0").with_body("wages");
    let mut batch = BytesMut::new();
    BatchEntry { flag: 0, body: "wages".into(), properties: Bytes::new() }.encode(&mut batch).unwrap();
    let reply = "REPLY_TO_CLIENT\x01requester\x02CORRELATION_ID\x011";
    vec![
        long(SEND_MESSAGE),
        short(SEND_MESSAGE_V2),
        short(SEND_BATCH_MESSAGE).with("m", true).with_body(batch),
        long(SEND_REPLY_MESSAGE).with("topic", "DefaultCluster_REPLY_TOPIC").with("properties", reply),
        short(SEND_REPLY_MESSAGE_V2).with("b", "DefaultCluster_REPLY_TOPIC").with("i", reply),
        victim::commit("wages", "payroll", victim::half(raw, "payroll", "wages")),
        frame(RECALL_MESSAGE, "topic=payroll").with("recallHandle", victim::timer(raw, "payroll")),
    ]
}

fn consuming(raw: &Raw) -> Vec<Frame> {
    let queue = "consumerGroup=accounts topic=payroll queueId=0";
    let position = raw.pull("payroll", 0, 0)[0].position;
    let offset_id = format!("7F00000100002A9F{position:016X}");
    let pull = Raw::pull_request("payroll", 0, 0).with("consumerGroup", "accounts");
    let subscription = json!({"topic": "payroll", "subString": "*", "expressionType": "TAG", "subVersion": 1});
    let consumer =
        json!({"groupName": "accounts", "messageModel": "CLUSTERING", "subscriptionDataSet": [subscription]});
    let producers = [json!({"groupName": "wages"})];
    let queues = [json!({"topic": "payroll", "brokerName": Cluster::GROUP, "queueId": 0})];
    let lock = json!({"consumerGroup": "accounts", "clientId": "c", "mqSet": queues});
    let query = json!({"consumerGroup": "accounts", "clientId": "c", "topic": "payroll", "strategyName": "AVG"});
    let [change, ack, _] = Popped::take(raw).requests("accounts", "payroll");
    let [_, _, batch_ack] = Popped::take(raw).requests("accounts", "payroll");
    vec![
        change,
        ack,
        batch_ack,
        victim::pop_request(),
        with_json(
            HEART_BEAT,
            "",
            json!({"clientID": "c", "consumerDataSet": [consumer], "producerDataSet": producers}),
        ),
        frame(GET_PRODUCER_CONNECTION_LIST, "producerGroup=wages"),
        frame(GET_CONSUMER_CONNECTION_LIST, "consumerGroup=accounts"),
        frame(GET_CONSUMER_RUNNING_INFO, "consumerGroup=accounts clientId=c"),
        frame(CONSUME_MESSAGE_DIRECTLY, "consumerGroup=accounts clientId=c").with("msgId", offset_id),
        frame(GET_CONSUMER_LIST_BY_GROUP, "consumerGroup=accounts"),
        with_json(QUERY_ASSIGNMENT, "", query),
        with_json(LOCK_BATCH_MQ, "", lock.clone()),
        with_json(UNLOCK_BATCH_MQ, "", lock),
        pull.clone(),
        Frame { code: LITE_PULL_MESSAGE, ..pull },
        frame(UPDATE_CONSUMER_OFFSET, queue).with("commitOffset", 1),
        frame(QUERY_CONSUMER_OFFSET, queue),
        frame(CONSUMER_SEND_MSG_BACK, "group=accounts originTopic=payroll").with("offset", position),
        frame(UNREGISTER_CLIENT, "clientID=c consumerGroup=accounts"),
        frame(GET_MIN_OFFSET, queue),
        frame(GET_MAX_OFFSET, queue),
        frame(GET_EARLIEST_MSG_STORETIME, queue),
        frame(SEARCH_OFFSET_BY_TIMESTAMP, queue).with("timestamp", 1),
        frame(VIEW_MESSAGE_BY_ID, "topic=payroll").with("offset", position),
        frame(QUERY_MESSAGE, "topic=payroll key=wages maxNum=4 beginTimestamp=0 endTimestamp=9000000000000"),
    ]
}

fn managing_users() -> Vec<Frame> {
    let user = json!({"username": "mole", "password": "sesame-of-mole", "userType": "Normal"});
    let entry = json!({"resource": "Topic:payroll", "actions": ["Sub"], "decision": "Allow"});
    let acl = json!({"subject": "User:mole", "policies": [{"entries": [entry]}]});
    vec![
        with_json(AUTH_CREATE_USER, "username=mole", user.clone()),
        with_json(AUTH_UPDATE_USER, "username=mole", user),
        frame(AUTH_GET_USER, "username=mole"),
        frame(AUTH_LIST_USER, ""),
        with_json(AUTH_CREATE_ACL, "subject=User:mole", acl.clone()),
        with_json(AUTH_UPDATE_ACL, "subject=User:mole", acl),
        frame(AUTH_GET_ACL, "subject=User:mole"),
        frame(AUTH_LIST_ACL, ""),
        frame(AUTH_DELETE_ACL, "subject=User:mole"),
        frame(AUTH_DELETE_USER, "username=mole"),
    ]
}

fn administering() -> Vec<Frame> {
    vec![
        frame(GET_BROKER_RUNTIME_INFO, ""),
        frame(GET_TOPIC_STATS_INFO, "topic=payroll"),
        frame(GET_CONSUME_STATS, "consumerGroup=accounts"),
        frame(QUERY_TOPIC_CONSUME_BY_WHO, "topic=payroll"),
        frame(VIEW_BROKER_STATS_DATA, "statsName=TOPIC_PUT_NUMS statsKey=payroll"),
        frame(VIEW_BROKER_STATS_DATA, "statsName=GROUP_GET_NUMS statsKey=chatter@accounts"),
        frame(VIEW_BROKER_STATS_DATA, "statsName=BROKER_PUT_NUMS statsKey=DefaultCluster"),
        frame(GET_BROKER_CONFIG, ""),
        frame(UPDATE_BROKER_CONFIG, "").with_body("brokerPermission=6\n"),
        frame(UPDATE_AND_CREATE_TOPIC, "topic=payroll readQueueNums=2 writeQueueNums=2 perm=6"),
        frame(GET_TOPIC_CONFIG, "topic=payroll"),
        with_json(UPDATE_AND_CREATE_SUBSCRIPTIONGROUP, "", json!({"groupName": "accounts"})),
        frame(GET_SUBSCRIPTIONGROUP_CONFIG, "group=accounts"),
        with_json(
            SET_MESSAGE_REQUEST_MODE,
            "",
            json!({"topic": "payroll", "consumerGroup": "accounts", "mode": "POP"}),
        ),
        frame(INVOKE_BROKER_TO_RESET_OFFSET, "topic=payroll group=accounts timestamp=1 isForce=true"),
        frame(DELETE_SUBSCRIPTIONGROUP, "groupName=accounts"),
        frame(DELETE_TOPIC_IN_BROKER, "topic=payroll"),
    ]
}
