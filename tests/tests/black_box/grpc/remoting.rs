//! Remoting clients beside the SDKs: they read each other's messages, and pop under the same leases.

use std::collections::BTreeSet;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{Client, Cluster, Consume, Delivery, Filter, Load, Message, Produce, numbers, wait};
use ferrymq_wire::Frame;
use serde_json::json;

use super::of;

const SET_MESSAGE_REQUEST_MODE: i32 = 401;
/// The bits of a record's system flag that say whether and how its body is compressed.
const COMPRESSION: i32 = 0x701;

#[track_caller]
fn assert_intact(deliveries: &[Delivery], text: &str, id: &str) {
    let delivery = of(deliveries, text)[0];
    assert_eq!((delivery.msg_id.as_str(), delivery.tag.as_deref()), (id, Some("new")));
    assert_eq!(BTreeSet::from_iter(delivery.keys.iter().map(String::as_str)), ["k1", "k2"].into());
    assert_eq!(delivery.properties["city"], "杭州");
}

#[test]
fn messages_cross_between_the_protocols_intact() {
    let cluster = Cluster::dev().start();
    cluster.create_topic("to-grpc", 1);
    cluster.create_topic("to-remoting", 4);
    let remoting = cluster.driver(Client::Java5);
    let mut sent = Vec::new();
    for (codec, repeats, flag) in [("ZLIB", 1, 0), ("ZLIB", 999, 0x301), ("LZ4", 999, 0x101), ("ZSTD", 999, 0x201)] {
        let producer = remoting.producer_with(Produce::group(&format!("{codec}-{repeats}")).compression(codec));
        let text = format!("{codec} 压缩 ").repeat(repeats);
        let receipt =
            producer.send(Message::text("to-grpc", &text).tag("new").key("k1").key("k2").property("city", "杭州"));
        let stored =
            wait::for_some("the record", || cluster.raw().pull("to-grpc", 0, receipt.offset).into_iter().next());
        assert_eq!(stored.sys_flag & COMPRESSION, flag, "{codec}");
        sent.push((text, receipt.msg_id));
    }

    let consumer = remoting.push_consumer(Consume::group("remoting").topic("to-remoting"));
    for sdk in [Sdk::Java, Sdk::Go, Sdk::Python, Sdk::Node, Sdk::Rust] {
        let (driver, name) = (cluster.sdk(sdk), format!("{sdk:?}"));
        let expected = Vec::from_iter(sent.iter().map(|(text, _)| text.as_str()));
        let deliveries = driver.simple_consumer(&name, "to-grpc", Filter::Tags("new")).consume(&expected);
        sent.iter().for_each(|(text, id)| assert_intact(&deliveries, text, id));

        let text = format!("{name} 你好 ").repeat(999);
        let message = grpc::Message::new("to-remoting", &text).tag("new").key("k1").key("k2").property("city", "杭州");
        let receipt = driver.producer("to-remoting").send(message);
        let has_come = |delivery: &Delivery| delivery.msg_id == receipt.msg_id;
        let delivery = wait::for_some("the SDK's message", || consumer.deliveries().into_iter().find(has_come));
        assert_intact(&[delivery], &text, &receipt.msg_id);
    }
}

#[test]
fn the_java_client_pops_through_a_failover() {
    let cluster = Cluster::dev().start();
    cluster.create_topic("orders", 4);
    let mode = json!({"topic": "orders", "consumerGroup": "billing", "mode": "POP", "popShareQueueNum": 0});
    cluster.raw().ask(Frame::request(SET_MESSAGE_REQUEST_MODE).with_body(mode.to_string()));
    let driver = cluster.driver(Client::Java5);
    let producer = driver.producer();
    producer.send(Message::numbered("orders", 1000).tag("unpaid"));
    producer.send(Message::numbered("orders", 100).tag("paid").fail_first(1));
    producer.send_all(Load::new(Message::template("orders").tag("paid").size(5000), 0..50));

    let options = Consume::group("billing").subscribe("orders", Filter::Tags("paid")).broker_assigns();
    let consumer = driver.push_consumer(options);
    let deliveries = consumer.wait_for_numbers((0..50).chain([100]));
    let retried = deliveries.iter().filter(|delivery| delivery.number == Some(100));
    assert!(retried.map(|it| (it.topic.as_str(), it.reconsume_times)).eq([("orders", 0), ("orders", 1)]));

    cluster.kill_leader();
    cluster.wait_ready();
    for number in 50..100 {
        wait::for_ok("a send", || producer.try_send(Message::numbered("orders", number).tag("paid")));
    }
    let deliveries = consumer.wait_for_numbers(0..100);
    assert!(!numbers(&deliveries).contains(&1000));
    assert!(deliveries.iter().all(|delivery| delivery.properties.contains_key("POP_CK")), "some were pulled");
}
