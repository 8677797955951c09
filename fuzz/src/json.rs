//! Checks the lenient JSON in frame bodies.

use std::io::Write;

use ferrymq_wire::body::*;
use flate2::Compression;
use flate2::write::ZlibEncoder;

use crate::{Part, assert_short, check_part, seeds_of, texts};

const QUEUE: &str = r#"{"brokerName":"b","queueId":1,"topic":"t"}"#;
const BROKER: &str = r#"{"cluster":"c","brokerName":"b","brokerAddrs":{0:"a:1", 1 :"b:2"}}"#;
const VERSION: &str = r#"{"counter":3,"timestamp":9,"stateVersion":0}"#;
const SUBSCRIPTION: &str =
    r#"{"topic":"t","subString":"a\"1:","expressionType":"TAG","subVersion":"17","classFilterMode":null}"#;
const TOPIC: &str = r#"{"topicName":"t","readQueueNums":4,"writeQueueNums":2,"perm":6,"topicFilterType":"SINGLE_TAG",
    "topicSysFlag":0,"order":false,"attributes":{"+message.type":"FIFO"}}"#;
const GROUP: &str = r#"{"groupName":"g","consumeEnable":true,"retryMaxTimes":-1,"groupRetryPolicy":{
    "type":"EXPONENTIAL","customizedRetryPolicy":{"next":[1,2]},"exponentialRetryPolicy":{"initial":1,"max":9}}}"#;
const USER: &str = r#"{"username":"shop","password":"open sesame","userType":"Normal","userStatus":"enable"}"#;
const ACL: &str = r#"{"subject":"User:shop","policies":[{"policyType":"Custom","entries":[{"resource":"Topic:t",
    "actions":["Pub"],"sourceIps":["192.0.2.0/24"],"decision":"Allow"}]}]}"#;

const PARTS: &[Part] = &[
    Part(body::<AckBatch>, || seed(r#"{"acks":[{"c":"g","t":"t","q":0,"rq":1001,"so":7,"b":"BQ=="}]}"#, &[])),
    Part(body::<Acl>, || seed(ACL, &[])),
    Part(body::<Vec<Acl>>, || seed("[%]", &[ACL])),
    Part(body::<AssignmentQuery>, || seed(r#"{"topic":"t","strategyName":null,"messageModel":"CLUSTERING"}"#, &[])),
    Part(body::<Assignments>, || seed(r#"{"messageQueueAssignments":[{"messageQueue":%,"mode":"POP"}]}"#, &[QUEUE])),
    Part(body::<ClusterInfo>, || seed(r#"{"brokerAddrTable":{"b":%},"clusterAddrTable":{"c":["b"]}}"#, &[BROKER])),
    Part(body::<ConsumerGroupConfig>, || seed(GROUP, &[])),
    Part(body::<ConsumerGroupConfigs>, || {
        seed(r#"{"subscriptionGroupTable":{"g":%},"dataVersion":%}"#, &[GROUP, VERSION])
    }),
    Part(body::<ConsumerIdList>, || seed(r#"{"consumerIdList":["c@1","\u00e9"]}"#, &[])),
    Part(body::<DataVersion>, || seed(VERSION, &[])),
    Part(body::<Heartbeat>, || {
        let heartbeat = r#"{"clientID":1.5,"producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g",
            "consumeType":0,"messageModel":"BroadCasting","consumeFromWhere":4,"subscriptionDataSet":[%]}]}"#;
        seed(heartbeat, &[SUBSCRIPTION])
    }),
    Part(body::<KeyValues>, || seed(r#"{"table":{"a":"b",-1:"c"}}"#, &[])),
    Part(body::<LockRequest>, || seed(r#"{"consumerGroup":"g","clientId":"c@1","mqSet":[%]}"#, &[QUEUE])),
    Part(body::<LockedQueues>, || seed(r#"{"lockOKMQSet":[%]}"#, &[QUEUE])),
    Part(body::<ModeChange>, || seed(r#"{"topic":"t","consumerGroup":"g","mode":"POP"}"#, &[])),
    Part(body::<SubscriptionCheck>, || seed(r#"{"subscriptionData":%}"#, &[SUBSCRIPTION])),
    Part(body::<TopicConfig>, || seed(TOPIC, &[])),
    Part(body::<TopicList>, || seed(r#"{"topicList":["a","b"],"brokerAddr":"a:1"}"#, &[])),
    Part(body::<TopicRoute>, || {
        let route = r#"{"brokerDatas":[%],"queueDatas":[{"brokerName":"b","readQueueNums":"4","perm":6}],
            "filterServerTable":{"a":["b"]},"orderTopicConf":"b:4"}"#;
        seed(route, &[BROKER])
    }),
    Part(body::<UserInfo>, || seed(USER, &[])),
    Part(body::<Vec<UserInfo>>, || seed("[%]", &[USER])),
    Part(
        |data| registration(data, false),
        || seed(r#"{"topicConfigSerializeWrapper":{"dataVersion":%,"topicConfigTable":{"t":%}}}"#, &[VERSION, TOPIC]),
    ),
    Part(|data| registration(data, true), || vec![zlib(&packed_topics())]),
    // Few mutations of a zlib stream get past its checksum.
    Part(|data| registration(&zlib(data), true), || vec![packed_topics()]),
];

pub fn check(data: &[u8]) {
    check_part(PARTS, data);
}

pub fn seeds() -> Vec<Vec<u8>> {
    seeds_of(PARTS)
}

/// Values are compared as they encode, because not every body has `Eq`.
fn body<T: JsonBody>(data: &[u8]) {
    let lenient = T::decode(data).map(|body| body.encode()).map_err(assert_short);
    if let Ok(encoded) = &lenient {
        assert_eq!(&T::decode(encoded).unwrap().encode(), encoded);
    }
    // Within the limits, leniency changes nothing about standard JSON.
    let is_small = data.len() <= T::VALUES_MAX && data.iter().filter(|byte| b"{[".contains(byte)).count() <= 64;
    if let Ok(strict) = serde_json::from_slice::<T>(data)
        && (is_small || lenient.is_ok())
    {
        assert_eq!(lenient, Ok(strict.encode()));
    }
}

fn registration(data: &[u8], is_compressed: bool) {
    let Ok(topics) = TopicConfigs::from_registration(data, is_compressed).map_err(assert_short) else { return };
    let plain = serde_json::json!({ "topicConfigSerializeWrapper": topics }).to_string();
    assert_eq!(TopicConfigs::from_registration(plain.as_bytes(), false).unwrap(), topics);
}

/// Each `%` of the template stands for the next value.
fn seed(template: &str, values: &[&str]) -> Vec<Vec<u8>> {
    texts(&[&values.iter().fold(template.to_owned(), |text, value| text.replacen('%', value, 1))])
}

fn packed_topics() -> Vec<u8> {
    let prefixed = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
    [prefixed(VERSION), vec![0, 0, 0, 2], prefixed("t 4 2 6 SINGLE_TAG {}"), prefixed("u 1 1 7")].concat()
}

pub(crate) fn zlib(data: &[u8]) -> Vec<u8> {
    let mut encoder = ZlibEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(data).and_then(|()| encoder.finish()).unwrap()
}
