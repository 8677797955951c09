//! Finding a message by key, by message id and by offset id. The Go client has no such calls.

use ferrymq_tests::{Client, Cluster, Load, Message, for_clients, now_ms, property, sorted_numbers};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request};

for_clients!(every_node_finds_a_message: java4, java5);
fn every_node_finds_a_message(client: Client) {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 4);
    cluster.create_topic("refunds", 1);
    let driver = cluster.driver(client);
    let (admin, producer) = (driver.admin(), driver.producer());
    let order = |number| Message::numbered("orders", number).key("order-{n}").key("客户");
    let mut sent = vec![producer.send(order(0)), producer.send(order(1).size(100_000))];
    sent.extend(producer.send_batch(&[order(2), order(3)]));
    sent.push(cluster.driver(Client::Go).producer().send(order(4)));
    producer.send(Message::numbered("refunds", 5).key("order-0"));
    producer.send_all(Load::new(Message::template("orders").key("other"), 10..30).batches(20));

    let find = |key, max, times| admin.find_by_key("orders", key, max, times).map(|found| sorted_numbers(&found));
    let ever = 0..=now_ms() + 60_000;
    assert_eq!(find("order-0", 32, ever.clone()).unwrap(), [0]);
    assert_eq!(find("客户", 32, ever.clone()).unwrap(), [0, 1, 2, 3, 4]);
    assert_eq!(find("other", 2, ever.clone()).unwrap(), [28, 29], "the newest come first");
    assert!(find("order-9", 32, ever).is_err());

    for (sent, number) in sent.iter().zip(0..) {
        let offset_id = sent.offset_msg_id.as_deref().unwrap();
        let found = admin.find_by_offset_id("orders", offset_id).unwrap();
        assert!(found.intact, "{found:?}");
        assert_eq!((found.number, found.queue, found.offset), (Some(number), sent.queue, sent.offset));
        assert_eq!(admin.find_by_id("orders", &sent.msg_id).unwrap().position, found.position);
        assert!(find("客户", 32, found.store_ms..=found.store_ms).unwrap().contains(&number));
        assert!(!find("客户", 32, 0..=found.store_ms - 1).unwrap_or_default().contains(&number));

        for node in cluster.nodes() {
            // An offset id begins with the address that the client dials.
            let at_node = format!("{:08X}{}", cluster.ip(node).to_bits(), &offset_id[8..]);
            assert_eq!(admin.find_by_offset_id("orders", &at_node).unwrap().number, Some(number));
            // A search by key goes wherever the route points.
            for key in [&format!("order-{number}"), &sent.msg_id] {
                let query = Frame::request(request::QUERY_MESSAGE).with("topic", "orders").with("key", key);
                let query = query.with("maxNum", 32).with("beginTimestamp", 0).with("endTimestamp", i64::MAX);
                let records = Record::decode_all(cluster.raw_to(node).ask(query).body).unwrap();
                assert_eq!(Vec::from_iter(records.iter().map(|it| property(it, "n"))), [Some(&*number.to_string())]);
            }
        }
    }

    let nowhere = format!("{}{:016X}", &sent[0].offset_msg_id.as_deref().unwrap()[..16], 1u64 << 60);
    let failure = admin.find_by_offset_id("orders", &nowhere).unwrap_err();
    assert!(failure.text.contains(&(1u64 << 60).to_string()), "{failure:?}");
}
