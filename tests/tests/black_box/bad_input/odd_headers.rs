//! Every request code that has a handler, with fields that are odd or missing.

use std::collections::BTreeSet;

use ferrymq_tests::{BROKER_PORT, Client, Cluster, Consume, Message, NAME_PORT, Raw};
use ferrymq_wire::{Frame, request, response};
use serde_json::json;

const SEED: u64 = 10_911;
const ROUNDS: usize = 60;
const CODES_MAX: i32 = 1000;

/// One header that is good for nearly any request, so that an odd field is the only thing wrong with it.
const FIELDS: &str = "topic=odd defaultTopic=TBW102 defaultTopicQueueNums=4 queueId=0 sysFlag=4 bornTimestamp=1 flag=0 \
    properties=KEYS\x01k reconsumeTimes=0 maxReconsumeTimes=16 batch=false producerGroup=shop consumerGroup=billing \
    a=shop b=odd c=TBW102 d=4 e=0 f=0 g=1 h=0 i=KEYS\x01k j=0 l=16 m=false group=billing groupName=billing clientID=c \
    queueOffset=0 maxMsgNums=4 maxMsgBytes=1000 commitOffset=0 subscription=* subVersion=0 expressionType=TAG \
    delayLevel=0 commitOrRollback=8 recallHandle=djE= timestamp=1 boundaryType=LOWER isForce=true key=k maxNum=4 \
    beginTimestamp=0 endTimestamp=9000000000000 setZeroIfNotFound=true readQueueNums=2 writeQueueNums=2 perm=6 \
    order=false topicSysFlag=0 attributes=+dedup.window=1s cleanOffset=true namespace=space value=v cluster=Odd \
    clusterName=Odd brokerName=odd-broker brokerId=0 compressed=false bodyCrc32=0 heartbeatTimeoutMillis=1000";

const ODD_VALUES: &[&str] = &[
    "",
    " ",
    "-1",
    "0",
    "1",
    "12",
    "65536",
    "2147483647",
    "-2147483648",
    "4294967295",
    "9223372036854775807",
    "-9223372036854775808",
    "18446744073709551615",
    "1e9",
    "true",
    "null",
    "é😀\0",
    "\x01\x02\x02\x01",
    "%RETRY%",
    "%RETRY%billing",
    "%DLQ%billing",
    "SQL92",
    "DELAY\x019223372036854775807",
    "TIMER_DELAY_MS\x011\x02UNIQ_KEY\x01",
    "TRAN_MSG\x01true\x02CHECK_IMMUNITY_TIME_IN_SECONDS\x01-1",
    "REPLY_TO_CLIENT\x01c",
];

/// Xorshift, so that every run makes the same choices.
struct Dice(u64);

impl Dice {
    fn below(&mut self, bound: usize) -> usize {
        self.0 ^= self.0 << 13;
        self.0 ^= self.0 >> 7;
        self.0 ^= self.0 << 17;
        (self.0 % bound as u64) as usize
    }
}

/// As [`FIELDS`], for bodies.
fn body() -> String {
    let subscription = json!({"topic": "odd", "subString": "*", "expressionType": "TAG", "subVersion": 1});
    let consumer = json!({
        "groupName": "billing", "consumeType": "CONSUME_PASSIVELY", "messageModel": "CLUSTERING",
        "consumeFromWhere": "CONSUME_FROM_LAST_OFFSET", "subscriptionDataSet": [subscription],
    });
    let body = json!({
        "clientID": "c", "clientId": "c", "group": "billing", "groupName": "billing", "consumerGroup": "billing",
        "producerDataSet": [{"groupName": "shop"}], "consumerDataSet": [consumer], "subscriptionData": subscription,
        "mqSet": [{"topic": "odd", "brokerName": Cluster::GROUP, "queueId": 0}], "timestamp": 1, "counter": 1,
        "topicConfigSerializeWrapper": {"topicConfigTable": {}, "dataVersion": {"timestamp": 1, "counter": 1}},
    });
    body.to_string()
}

fn odd_request(code: i32, fields: &[(&str, &str)], dice: &mut Dice) -> Frame {
    let (mut request, rarity) = (Frame::request(code), 3 + dice.below(12));
    for &(key, value) in fields {
        match (dice.below(rarity), dice.below(10)) {
            (0, 0 | 1) => {}
            (0, 2) => request.fields.set(key, "x".repeat(1 << dice.below(17))),
            (0, _) => request.fields.set(key, ODD_VALUES[dice.below(ODD_VALUES.len())]),
            _ => request.fields.set(key, value),
        }
    }
    let mut body = body().into_bytes();
    if dice.below(5) == 0 {
        body.truncate(dice.below(2) * dice.below(body.len()));
    }
    request.with_body(body)
}

#[test]
fn each_is_answered_and_all_nodes_still_serve() {
    let cluster = Cluster::serve().set("timer.levels", "10ms").set("transaction.first_check", "10ms").start();
    cluster.create_topic("odd", 2);
    cluster.raw().ask(Raw::send_request("odd", 0, "first"));
    let position = cluster.raw().pull("odd", 0, 0)[0].position.to_string();
    let own_address = format!("{}:{BROKER_PORT}", cluster.address());
    let mut fields = Vec::from_iter(FIELDS.split(' ').map(|field| field.split_once('=').unwrap()));
    fields.extend([("offset", &*position), ("commitLogOffset", &position), ("brokerAddr", &own_address)]);

    let mut targets = Vec::new();
    for port in [BROKER_PORT, NAME_PORT] {
        let raws = Vec::from_iter(cluster.nodes().into_iter().map(|node| Raw::connect((cluster.ip(node), port))));
        let is_handled = |&code: &i32| raws[0].call(Frame::request(code)).code != response::REQUEST_CODE_NOT_SUPPORTED;
        targets.push((Vec::from_iter((0..CODES_MAX).filter(is_handled)), raws));
    }
    let (mut dice, mut succeeded) = (Dice(SEED), BTreeSet::new());
    for _ in 0..ROUNDS {
        for (codes, raws) in &targets {
            for &code in codes {
                if raws[dice.below(raws.len())].call(odd_request(code, &fields, &mut dice)).code == response::SUCCESS {
                    succeeded.insert(code);
                }
            }
        }
    }
    // Otherwise the run would show only that the first field is checked.
    for code in [request::SEND_MESSAGE, request::HEART_BEAT, request::LOCK_BATCH_MQ, request::REGISTER_BROKER] {
        assert!(succeeded.contains(&code), "request {code} never succeeded");
    }

    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Go);
    for node in cluster.nodes() {
        assert!(cluster.pid(node).is_some() && !cluster.log(node).contains("panicked"), "node {node} has crashed");
        cluster.steer_to(node);
        driver.producer().send(Message::numbered("orders", node as u64).delay_level(1));
    }
    driver.push_consumer(Consume::group("shipping").topic("orders")).wait_for_numbers(1..=3);
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), [1, 2, 3]);
}
