//! A bad request gets RocketMQ's code and a remark that names the value and the limit, and does no harm.

use ferrymq_tests::{NAME_PORT, Raw};
use ferrymq_wire::response::{
    INVALID_PARAMETER, MESSAGE_ILLEGAL, NO_PERMISSION, REQUEST_CODE_NOT_SUPPORTED, SUBSCRIPTION_PARSE_FAILED, SUCCESS,
};
use ferrymq_wire::{Frame, request};

use crate::harness::in_process;

/// Stock clients hide a closed connection, and never write most of these.
#[test]
fn a_refusal_stores_nothing_and_leaves_the_connection_open() {
    let cluster = in_process().start();
    cluster.create_topic("orders", 1);
    let (broker, names) = (cluster.raw(), Raw::connect((cluster.address(), NAME_PORT)));
    let topics = || names.ask(Frame::request(request::GET_ALL_TOPIC_LIST_FROM_NAMESERVER)).body;
    let topics_before = topics();
    let send = |topic: &str| Raw::send_request(topic, 0, "hello");
    let pull = || Raw::pull_request("orders", 0, 0);
    let long = "x".repeat(256);

    let cases: [(Frame, i32, &[&str]); _] = [
        (send("new orders"), INVALID_PARAMETER, &["new orders", "' '"]),
        (send(&long), INVALID_PARAMETER, &["xxxx", "256", "127"]),
        (send(""), INVALID_PARAMETER, &["topic", "empty"]),
        (send("SCHEDULE_TOPIC_XXXX"), NO_PERMISSION, &["SCHEDULE_TOPIC_XXXX"]),
        (send("RMQ_SYS_TRANS_HALF_TOPIC"), NO_PERMISSION, &["RMQ_SYS_TRANS_HALF_TOPIC"]),
        (send("orders").with("queueId", 7), INVALID_PARAMETER, &["orders", "7", "1"]),
        (send("orders").with("queueId", "seven"), INVALID_PARAMETER, &["queueId", "seven"]),
        (send("orders").with_body(vec![0; (4 << 20) + 1]), MESSAGE_ILLEGAL, &["4194305", "4194304"]),
        (send("fresh").with("properties", "DELAY\x01soon"), MESSAGE_ILLEGAL, &["DELAY", "soon"]),
        (send("fresh").with("properties", "TIMER_DELIVER_MS\x019000000000000"), MESSAGE_ILLEGAL, &["9000000000000"]),
        (send("fresh").with("batch", true), MESSAGE_ILLEGAL, &["batch"]),
        (pull().with("consumerGroup", &long), INVALID_PARAMETER, &["xxxx", "256", "255"]),
        (pull().with("expressionType", "SQL92").with("subscription", "a ="), SUBSCRIPTION_PARSE_FAILED, &["a ="]),
        (pull().with("expressionType", "XPATH"), SUBSCRIPTION_PARSE_FAILED, &["XPATH", "SQL92"]),
        (Frame::request(9999), REQUEST_CODE_NOT_SUPPORTED, &["9999"]),
    ];
    for (request, code, words) in cases {
        let answer = broker.try_call(request).unwrap();
        let remark = answer.remark.as_deref().unwrap_or_default();
        assert!(answer.code == code && words.iter().all(|word| remark.contains(word)), "for {words:?}: {answer:?}");
    }
    assert_eq!(names.try_call(Frame::request(9999)).unwrap().code, REQUEST_CODE_NOT_SUPPORTED);

    let largest = broker.try_call(send("orders").with_body(vec![0; 4 << 20])).unwrap();
    assert_eq!((largest.code, largest.fields.get("queueOffset")), (SUCCESS, Some("0")));
    assert!(!names.is_closed());
    assert_eq!(topics(), topics_before);
}
