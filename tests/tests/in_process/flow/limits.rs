//! A refusal names the limit that was passed. Those of one message are in `bad_input`.

use std::io::{Read, Write};
use std::net::TcpStream;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::BytesMut;
use ferrymq_tests::frames::{assert_names, assert_refusal, numbered};
use ferrymq_tests::grpc::requests::{assert_status, merged, message, receive};
use ferrymq_tests::reports::refusals;
use ferrymq_tests::{BROKER_PORT, Cluster, GRPC_PORT, NAME_PORT, Raw, runtime, wait};
use ferrymq_wire::record::BatchEntry;
use ferrymq_wire::response::{MESSAGE_ILLEGAL, SERVICE_NOT_AVAILABLE, SUBSCRIPTION_PARSE_FAILED, SUCCESS};
use ferrymq_wire::{FRAME_BYTES_MAX, Frame, request};
use flate2::write::GzEncoder;
use serde_json::json;

use super::{NODE, one_node};
use crate::harness::Stubs;

fn topic_request(topic: &str, queues: u32) -> Frame {
    let request = Frame::request(request::UPDATE_AND_CREATE_TOPIC).with("topic", topic).with("perm", 6);
    request.with("readQueueNums", queues).with("writeQueueNums", queues)
}

fn nested_filter() -> String {
    format!("{}a = 1{}", "(".repeat(1000), ")".repeat(1000))
}

/// The answers to a send that is over the limit of a frame, and to a good one behind it.
fn send_oversized(cluster: &Cluster) -> Vec<Frame> {
    let (mut output, mut input, mut answers) = (BytesMut::new(), BytesMut::new(), Vec::new());
    numbered("orders", 0, 0).encode(&mut output).unwrap();
    output[..4].copy_from_slice(&(FRAME_BYTES_MAX as u32).to_be_bytes());
    output.extend_from_slice(&vec![0; FRAME_BYTES_MAX + 4 - output.len()]);
    numbered("orders", 1, 10).encode(&mut output).unwrap();
    let mut socket = TcpStream::connect((cluster.ip(NODE), BROKER_PORT)).unwrap();
    runtime::outside(|| {
        socket.set_read_timeout(Some(wait::PATIENCE)).and_then(|()| socket.write_all(&output)).unwrap();
        while answers.len() < 2 {
            let mut byte = [0];
            socket.read_exact(&mut byte).unwrap();
            input.extend(byte);
            answers.extend(Frame::decode(&mut input).unwrap());
        }
    });
    answers
}

#[test]
fn sizes_over_remoting() {
    let cluster = one_node().start();
    cluster.create_topic("orders", 1);
    let raw = cluster.raw();
    let refusal = |request| raw.try_call(request).unwrap();

    assert_names(&refusal(topic_request("wide", 65_537)), "65536");
    let nested = format!(r#"{{"clientID":"c","other":{}{}}}"#, "[".repeat(1000), "]".repeat(1000));
    assert_names(&refusal(Frame::request(request::HEART_BEAT).with_body(nested)), "limit is 64");
    let pull = Raw::pull_request("orders", 0, 0).with("expressionType", "SQL92").with("subscription", nested_filter());
    assert_refusal(&refusal(pull), SUBSCRIPTION_PARSE_FAILED, "limit is 200");
    let mut entry = BytesMut::new();
    BatchEntry { flag: 0, body: "x".into(), properties: "".into() }.encode(&mut entry).unwrap();
    let batch = |topic, count| Raw::send_request(topic, 0, entry.repeat(count)).with("batch", true);
    assert_refusal(&refusal(batch("orders", 65_537)), MESSAGE_ILLEGAL, "65536");
    for (topic, attributes, limit) in [
        ("once", "+dedup.window=1h", "deduplicates is 4097, and the limit is 4096"),
        ("chats", "+message.type=LITE", "lite topics is 4097, and the limit is 4096"),
    ] {
        assert_eq!(raw.call(topic_request(topic, 1).with("attributes", attributes)).code, SUCCESS);
        assert_refusal(&refusal(batch(topic, 4097)), MESSAGE_ILLEGAL, limit);
        let taken = raw.call(batch(topic, 4096));
        assert_eq!((taken.code, taken.fields.get("queueOffset")), (SUCCESS, Some("0")));
    }

    let answers = send_oversized(&cluster);
    assert_refusal(&answers[0], MESSAGE_ILLEGAL, "16777216");
    assert_eq!((answers[1].code, answers[1].fields.get("queueOffset")), (SUCCESS, Some("0")));
}

#[test]
fn sizes_over_grpc() {
    let cluster = one_node().start();
    cluster.create_topic("orders", 1);
    let stubs = Stubs::of(&cluster);
    let send = |changes| json!({"messages": [merged(message("orders", "tag"), changes)]});
    let filter =
        |text: String| merged(receive("orders"), json!({"filter_expression": {"type": "SQL", "expression": text}}));
    let mut packed = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    packed.write_all(&vec![0; (4 << 20) + 1]).unwrap();
    let bomb = json!({"body": BASE64_STANDARD.encode(packed.finish().unwrap()), "system_properties": {"body_encoding": "GZIP"}});

    for (method, request, limit) in [
        ("SendMessage", send(json!({"user_properties": {"note": "x".repeat(16 << 20)}})), "16777216"),
        ("ReceiveMessage", filter("x".repeat(1_100_000)), "1048576"),
        ("ReceiveMessage", filter(nested_filter()), "limit is 200"),
        ("SendMessage", json!({"messages": vec![message("orders", "tag"); 1025]}), "limit is 1024"),
        ("SendMessage", send(bomb), "4194304"),
    ] {
        let refusal = stubs
            .try_stream(method, request)
            .map_or_else(|it| it.message().to_owned(), |it| it[0]["status"].to_string());
        assert!(refusal.contains(limit), "no {limit:?} in {refusal:.300}");
    }
    stubs.ok("SendMessage", send(json!({})));
    assert_eq!(cluster.raw().max_offset("orders", 0), 1);
}

#[test]
fn connections_to_all_client_ports_together() {
    let cluster = one_node().set("limits.connections", 6).start();
    cluster.create_topic("orders", 1);
    let (stubs, connections) = (Stubs::of(&cluster), || cluster.metric(NODE, "connections"));
    wait::for_value("the connections", Some(0), connections);
    let seated = [BROKER_PORT, NAME_PORT, GRPC_PORT].repeat(2).into_iter();
    let seated = Vec::from_iter(seated.map(|port| TcpStream::connect((cluster.ip(NODE), port)).unwrap()));
    wait::for_value("the connections", Some(6), connections);

    // A connection over the limit is closed after a second.
    assert_refusal(&cluster.raw().call(numbered("orders", 0, 10)), SERVICE_NOT_AVAILABLE, "limit, 6,");
    let send = || stubs.try_stream("SendMessage", json!({"messages": [message("orders", "tag")]}));
    wait::for_ok("a refusal that names the limit", || {
        let answer = format!("{:?}", send());
        if answer.contains("limit, 6,") { Ok(()) } else { Err(answer) }
    });

    drop(seated);
    wait::for_value("the connections", Some(0), connections);
    assert_eq!(cluster.raw().ask(numbered("orders", 1, 10)).fields.get("queueOffset"), Some("0"));
}

#[test]
fn parked_polls() {
    let cluster = one_node().set("limits.parked_polls", 3).start();
    cluster.create_topic("orders", 1);
    let (raw, stubs, parked) = (cluster.raw(), Stubs::of(&cluster), || cluster.metric(NODE, "parked_polls"));
    let poll = || Raw::pull_request("orders", 0, 0).with("sysFlag", 6).with("suspendTimeoutMillis", 60_000);
    let polls = [(); 3].map(|()| raw.start_call(poll()));
    wait::for_value("the parked polls", Some(3), parked);

    assert_names(&raw.try_call(poll()).unwrap(), "limits.parked_polls");
    assert_status(&stubs.call("ReceiveMessage", receive("orders")), "TOO_MANY_REQUESTS", "limits.parked_polls");
    assert_eq!(refusals(&cluster, "parked_polls"), 2);

    raw.ask(numbered("orders", 0, 10));
    assert_eq!(polls.map(|answer| answer().unwrap().code), [SUCCESS; 3]);
    wait::for_value("the parked polls", Some(0), parked);
}

#[test]
fn names() {
    let cluster = one_node().set("limits.self_created_names", 11).set("limits.names", 17).start();
    cluster.create_topic("orders", 1);
    let raw = cluster.raw();
    // How many names are made before the refusal.
    let exhaust = |prefix: &str, setting: &str, request: &dyn Fn(&str) -> Frame| {
        let answers = (0..20).map(|number| raw.call(request(&format!("{prefix}-{number}"))));
        let (count, refusal) = answers.enumerate().find(|(_, answer)| answer.code != SUCCESS).expect(setting);
        assert_names(&refusal, setting);
        count
    };
    // There are five built-in topics.
    assert_eq!(exhaust("sent", "limits.self_created_names", &|topic| numbered(topic, 0, 10)), 11 - 6);
    assert_eq!(exhaust("made", "limits.names", &|topic| topic_request(topic, 1)), 17 - 11);
    raw.ask(numbered("orders", 0, 10));
    raw.ask(topic_request("orders", 2));

    let commit = |group: &str| Raw::offset_request(group, "orders", 0, 1);
    let create = |group: &str| {
        Frame::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(json!({"groupName": group}).to_string())
    };
    assert_eq!(exhaust("committed", "limits.self_created_names", &commit), 11);
    assert_eq!(exhaust("made", "limits.names", &create), 17 - 11);
    raw.ask(commit("made-0"));
}
