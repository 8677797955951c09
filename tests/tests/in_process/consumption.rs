//! The members of a consumer group, and the filter that each one's pulls get.

use ferrymq_tests::reports::shown;
use ferrymq_tests::{Raw, frame, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, Language, request, response};
use serde_json::json;

use crate::harness::in_process;

const EU: &str = "region = 'eu'";
const US: &str = "region = 'us'";

#[test]
fn a_twin_unregisters_only_itself() {
    let cluster = in_process().without_group_address().start();
    cluster.create_topic("orders", 1);
    let consumer = json!({"groupName": "billing", "subscriptionDataSet": [{"topic": "orders", "subString": "*"}]});
    let heartbeat = json!({"clientID": "172.17.0.1@1", "consumerDataSet": [consumer]}).to_string();
    let start = || {
        let connections = [1, 2, 3].map(|node| cluster.raw_to(node));
        connections
            .iter()
            .for_each(|it| drop(it.ask(Frame::request(request::HEART_BEAT).with_body(heartbeat.clone()))));
        connections
    };
    let unregister = |raw: &Raw| {
        raw.ask(frame(request::UNREGISTER_CLIENT, "clientID=172.17.0.1@1 consumerGroup=billing"));
    };
    let has_members = || {
        cluster.raw().call(frame(request::GET_CONSUMER_LIST_BY_GROUP, "consumerGroup=billing")).code
            == response::SUCCESS
    };

    let one = start();
    wait::for_value("the members", [1; 3], || shown(&cluster));
    let other = start();
    wait::for_value("the members", [2; 3], || shown(&cluster));
    one.iter().for_each(unregister);
    assert!(has_members());
    wait::for_value("the members", [1; 3], || shown(&cluster));

    // A connection without a heartbeat could be either's, so the one that is still there has to be put back.
    unregister(&cluster.raw_to(2));
    wait::until("the other to be back", has_members);
    other.iter().for_each(unregister);
    assert!(!has_members());
}

fn join(raw: &Raw, group: &str, model: &str, sql: &str, version: i64) {
    let subscription = json!({"topic": "orders", "subString": sql, "expressionType": "SQL92", "subVersion": version});
    let consumer = json!({"groupName": group, "messageModel": model, "subscriptionDataSet": [subscription]});
    let body = json!({"clientID": format!("{group}-{version}"), "consumerDataSet": [consumer]});
    raw.ask(Frame::request(request::HEART_BEAT).with_body(body.to_string()));
}

/// The bodies, or the code of the refusal.
fn pulled(raw: &Raw, request: Frame) -> Result<String, i32> {
    let answer = raw.call(request);
    if answer.code != response::SUCCESS {
        return Err(answer.code);
    }
    let records = Record::decode_all(answer.body).unwrap();
    Ok(Vec::from_iter(records.iter().map(|it| String::from_utf8_lossy(&it.body))).join(" "))
}

#[test]
fn a_connection_without_a_heartbeat_gets_only_what_is_safe() {
    let cluster = in_process().nodes(1).start();
    cluster.create_topic("orders", 1);
    let [eu, us, billing, unknown] = [(); 4].map(|()| cluster.raw());
    for region in ["eu", "us"] {
        unknown.ask(Raw::send_request("orders", 0, region).with("properties", format!("region\u{1}{region}\u{2}")));
    }
    join(&eu, "caches", "BROADCASTING", EU, 1);
    join(&us, "caches", "BROADCASTING", US, 2);
    join(&billing, "billing", "CLUSTERING", EU, 3);

    let pull = |group| Raw::pull_request("orders", 0, 0).with("consumerGroup", group);
    let java =
        |group, kind, version| pull(group).with("sysFlag", 0).with("expressionType", kind).with("subVersion", version);
    let go = |group| Frame { language: Language::Go, ..java(group, "TAG", 0) };
    let go_poll = |group, filter| Frame { language: Language::Go, ..pull(group).with("subscription", filter) };
    let waits = Err(response::SUBSCRIPTION_NOT_EXIST);
    let cases = [
        (&eu, go("caches"), Ok("eu")),
        (&us, go("caches"), Ok("us")),
        (&eu, java("caches", "SQL92", 2), Err(response::SUBSCRIPTION_NOT_LATEST)),
        (&unknown, go("caches"), waits),
        (&unknown, java("caches", "SQL92", 1), Ok("eu")),
        (&unknown, java("caches", "SQL92", 7), waits),
        // The client filters by tag again.
        (&unknown, java("caches", "TAG", 7), Ok("eu us")),
        (&unknown, go("billing"), Ok("eu")),
        (&unknown, go("expired"), waits),
        (&unknown, go_poll("billing", EU), Ok("eu")),
        (&unknown, go_poll("expired", EU), waits),
        (&unknown, go_poll("expired", "*"), Ok("eu us")),
        (&unknown, go_poll("expired", "paid"), Err(response::PULL_RETRY_IMMEDIATELY)),
    ];
    for (number, (raw, request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(pulled(raw, request), expected.map(str::to_owned), "case {number}");
    }
}
