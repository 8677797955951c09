//! JSON bodies, in the dialects of the Java, Go and C++ clients.

use ferrymq_wire::body::{
    BrokerData, ClusterInfo, ConsumeFrom, ConsumeType, ConsumerData, ConsumerIdList, Heartbeat, JsonBody, MessageModel,
    ProducerData, QueueData, SubscriptionData, TopicRoute,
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
