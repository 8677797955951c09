//! The shortest path from a producer to a consumer, for each kind of client.

use ferrymq_tests::{Client, Cluster, Consume, Message, for_clients, texts};

for_clients!(a_consumer_receives_what_was_sent);
fn a_consumer_receives_what_was_sent(client: Client) {
    let cluster = Cluster::dev().start();
    cluster.create_topic("orders", 4);
    let driver = cluster.driver(client);

    let sent = driver.producer().send(Message::text("orders", "hello").tag("new").key("o-7").property("shop", "east"));
    let received = driver.push_consumer(Consume::group("billing").topic("orders")).wait_for(1);

    assert_eq!(texts(&received), ["hello"]);
    let message = &received[0];
    assert_eq!((&message.msg_id, message.queue, message.offset), (&sent.msg_id, sent.queue, sent.offset));
    assert_eq!(message.tag.as_deref(), Some("new"));
    assert_eq!(message.keys, ["o-7"]);
    assert_eq!(message.properties["shop"], "east");
}

for_clients!(a_first_send_creates_its_topic_without_a_group_address: java4, java5, go, cpp);
fn a_first_send_creates_its_topic_without_a_group_address(client: Client) {
    let cluster = Cluster::serve().without_group_address().start();

    let sent = cluster.driver(client).producer().send(Message::text("orders", "hello"));

    let stored = cluster.assert_replicas_agree("orders").0;
    let [(&(queue, 0), record)] = Vec::from_iter(&stored)[..] else { panic!("{stored:?}") };
    assert!(queue == sent.queue || client == Client::Cpp, "{sent:?} is in queue {queue}");
    assert_eq!(record.body, "hello");
}
