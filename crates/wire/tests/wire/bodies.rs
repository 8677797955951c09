//! JSON bodies, in the dialects of the Java, Go and C++ clients.

use std::io::Write;

use ferrymq_wire::body::{
    BrokerData, ClusterInfo, ConsumeFrom, ConsumeType, ConsumerData, ConsumerIdList, Heartbeat, JsonBody, MessageModel,
    MessageQueue, OffsetTable, ProducerData, QueueData, SubscriptionData, TopicConfigs, TopicRoute,
};
use proptest::collection::btree_map;
use proptest::prelude::*;
use serde_json::json;

use crate::seeded::{config, damage, damaged, text};

const JAVA: &str = r#"{"clientID":"c@1","consumerDataSet":[{"consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
    "consumeType":"CONSUME_ACTIVELY","groupName":"g","messageModel":"BROADCASTING","subscriptionDataSet":[{
    "classFilterMode":false,"codeSet":[97],"expressionType":"TAG","subString":"a","subVersion":1700000000000000001,
    "tagsSet":["a"],"topic":"t"}],"unitMode":false}],"heartbeatFingerprint":0,"producerDataSet":[{"groupName":"p"}]}"#;
const GO: &str = r#"{"clientID":"c@1","producerDataSet":[{"groupName":"p"}],"consumerDataSet":[{"groupName":"g",
    "consumeType":"CONSUME_ACTIVELY","messageModel":"BroadCasting","consumeFromWhere":"CONSUME_FROM_FIRST_OFFSET",
    "subscriptionDataSet":[{"topic":"t","subString":"a","tagsSet":null,"codeSet":["97"],
    "subVersion":1700000000000000001,"expressionType":"TAG"}]}]}"#;
const CPP: &str = r#"{"clientID":"c@1","consumerDataSet":[{"consumeFromWhere":4,"consumeType":0,"groupName":"g",
    "messageModel":0,"subscriptionDataSet":[{"expressionType":"TAG","subString":"a","subVersion":"1700000000000000001",
    "topic":"t"}]}],"producerDataSet":[{"groupName":"p"}]}
"#;

#[test]
fn every_client_s_heartbeat_means_the_same() {
    let subscription = SubscriptionData {
        class_filter_mode: false,
        topic: "t".into(),
        sub_string: "a".into(),
        expression_type: "TAG".into(),
        sub_version: 1_700_000_000_000_000_001,
    };
    let expected = Heartbeat {
        client_id: "c@1".into(),
        producer_data_set: vec![ProducerData { group_name: "p".into() }],
        consumer_data_set: vec![ConsumerData {
            group_name: "g".into(),
            consume_type: ConsumeType::Pull,
            message_model: MessageModel::Broadcasting,
            consume_from_where: ConsumeFrom::FirstOffset,
            subscription_data_set: vec![subscription],
        }],
    };
    for body in [JAVA.as_bytes(), GO.as_bytes(), CPP.as_bytes(), &expected.encode()] {
        assert_eq!(Heartbeat::decode(body).unwrap(), expected);
    }
}

#[test]
fn null_absent_and_unknown_values_are_defaults() {
    let body = br#"{"clientID":null,"producerDataSet":null,"consumerDataSet":[{},
        {"consumeType":null,"messageModel":"NEW","consumeFromWhere":2,"subscriptionDataSet":null}]}"#;
    let expected = Heartbeat { consumer_data_set: vec![ConsumerData::default(); 2], ..Heartbeat::default() };
    assert_eq!(Heartbeat::decode(body).unwrap(), expected);
}

#[test]
fn routes_and_member_lists_are_compact_with_quoted_keys() {
    let broker_addrs = [(0, "a:1".into()), (1, "b:2".into())].into();
    let queues =
        QueueData { broker_name: "b".into(), read_queue_nums: 4, write_queue_nums: 8, perm: 6, topic_sys_flag: 0 };
    let route = TopicRoute {
        broker_datas: vec![BrokerData { cluster: "c".into(), broker_name: "b".into(), broker_addrs }],
        queue_datas: vec![queues],
        ..TopicRoute::default()
    };
    let expected = concat!(
        r#"{"brokerDatas":[{"cluster":"c","brokerName":"b","brokerAddrs":{"0":"a:1","1":"b:2"}}],"#,
        r#""queueDatas":[{"brokerName":"b","readQueueNums":4,"writeQueueNums":8,"perm":6,"topicSysFlag":0}],"#,
        r#""filterServerTable":{}}"#,
    );
    assert_eq!(route.encode(), expected);
    assert_eq!(TopicRoute::decode(expected.as_bytes()).unwrap(), route);
    assert_eq!(ClusterInfo::default().encode(), r#"{"brokerAddrTable":{},"clusterAddrTable":{}}"#);
    assert_eq!(ConsumerIdList { consumer_id_list: vec!["c@1".into()] }.encode(), r#"{"consumerIdList":["c@1"]}"#);
}

#[test]
fn a_bad_body_is_named() {
    let deep = format!(r#"{{"clientID":{}"#, "[".repeat(100_000));
    for body in ["", "{", "\"\\", "-", r#"{"consumerDataSet":7}"#, &deep] {
        let error = Heartbeat::decode(body.as_bytes()).unwrap_err().to_string();
        assert!(error.starts_with("the body is not a valid heartbeat: "), "{error}");
    }
}

#[test]
fn an_offset_table_is_keyed_by_objects_or_listed() {
    let queue = |queue_id| MessageQueue { broker_name: "b".into(), queue_id, topic: "t".into() };
    let table = OffsetTable(vec![(queue(0), 5), (queue(1), 6)]);
    assert_eq!(
        table.encode(),
        r#"{"offsetTable":{{"brokerName":"b","queueId":0,"topic":"t"}:5,{"brokerName":"b","queueId":1,"topic":"t"}:6}}"#
    );
    let list: serde_json::Value = serde_json::from_slice(&table.encode_as_list()).unwrap();
    assert_eq!(list["offsetTable"][1], json!({"brokerName": "b", "queueId": 1, "topic": "t", "offset": 6}));
}

#[test]
fn a_registration_reads_the_same_compressed_or_not() {
    let version = r#"{"counter":3,"timestamp":9}"#;
    let topics = r#"{"t":{"topicName":"t","readQueueNums":4,"writeQueueNums":2,"perm":6}}"#;
    let plain = format!(r#"{{"topicConfigSerializeWrapper":{{"dataVersion":{version},"topicConfigTable":{topics}}}}}"#);
    let plain = TopicConfigs::from_registration(plain.as_bytes(), false).unwrap();
    assert_eq!((plain.data_version.counter, plain.topic_config_table["t"].write_queue_nums), (3, 2));

    let compressed = |topic: &str| {
        let prefixed = |text: &str| [&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat();
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&[prefixed(version), vec![0, 0, 0, 1], prefixed(topic), prefixed("[]")].concat()).unwrap();
        TopicConfigs::from_registration(&encoder.finish().unwrap(), true).map_err(|error| error.to_string())
    };
    assert_eq!(compressed("t 4 2 6 SINGLE_TAG {}"), Ok(plain));
    assert_eq!(compressed("t 4"), Err("topic 0 of the body is not a name followed by three numbers".into()));
    assert!(TopicConfigs::from_registration(b"not zlib", true).is_err());
}

#[test]
fn a_compressed_registration_is_refused_by_its_count_before_any_topic_is_read() {
    let refusal = |count: u32| {
        let mut encoder = flate2::write::ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
        encoder.write_all(&[&b"\0\0\0\x02{}"[..], &count.to_be_bytes()].concat()).unwrap();
        TopicConfigs::from_registration(&encoder.finish().unwrap(), true).unwrap_err().to_string()
    };
    assert_eq!(refusal(500_001), "the number of topics in the body is 500001, and the limit is 500000");
    assert!(refusal(500_000).starts_with("the inflated body is malformed"));
}

proptest! {
    #![proptest_config(config())]

    #[test]
    fn bare_integer_keys_are_read_and_strings_left_alone(
        name in text(),
        addresses in btree_map(any::<u64>(), text(), 0..4),
        space in " {0,1}",
    ) {
        let entries: Vec<_> = addresses.iter().map(|(id, address)| format!("{id}{space}:{}", json!(address))).collect();
        let body = format!(r#"{{"brokerAddrTable":{{{}:{{"brokerAddrs":{{{}}}}}}}}}"#, json!(name), entries.join(","));
        let cluster = ClusterInfo::decode(body.as_bytes()).unwrap();
        prop_assert_eq!(&cluster.broker_addr_table[&name].broker_addrs, &addresses);
        prop_assert_eq!(ClusterInfo::decode(&cluster.encode()).unwrap(), cluster);
    }

    #[test]
    fn a_damaged_heartbeat_is_refused_or_stable(damage in damage()) {
        for body in [JAVA, GO, CPP] {
            if let Ok(heartbeat) = Heartbeat::decode(&damaged(body.as_bytes(), &damage)) {
                prop_assert_eq!(Heartbeat::decode(&heartbeat.encode()).unwrap(), heartbeat);
            }
        }
    }
}

#[test]
fn nesting_and_the_number_of_values_are_limited_even_in_fields_that_are_ignored() {
    let decode = |value: &str| Heartbeat::decode(format!(r#"{{"other":{value}}}"#).as_bytes()).map(drop);
    let nested = |depth| "[".repeat(depth) + &"]".repeat(depth);
    let list = |len: usize| format!("[{}0]", "0,".repeat(len - 1));
    for (largest, over, limit) in [(nested(63), nested(64), 64), (list(249_999), list(250_000), 250_000)] {
        decode(&largest).unwrap();
        let refusal = decode(&over).unwrap_err().to_string();
        assert!(refusal.contains(&format!("the limit is {limit}")), "{refusal}");
        decode(&format!(r#""\"{over}""#)).expect("what is in a string does not count");
    }
}
