//! With `dedup.window`, a resend gets the first result and stores nothing.

use std::time::Duration;

use ferrymq_tests::{Client, Cluster, Driver, Message, Queue, TopicConfig, for_clients, wait};

/// Only Java 5 can set an attribute.
fn create_orders(java5: &Driver) -> Vec<Queue> {
    let admin = java5.admin();
    admin.create_topic(&TopicConfig::new("orders", 4).attribute("dedup.window", "1h")).unwrap();
    wait::for_ok("the route", || admin.queues("orders"))
}

for_clients!(a_resend_within_the_window_is_stored_once);
fn a_resend_within_the_window_is_stored_once(client: Client) {
    let cluster = Cluster::serve().with_own_clocks().start();
    let java5 = cluster.driver(Client::Java5);
    let queues = create_orders(&java5);
    cluster.create_topic("plain", 1);
    let producer = if client == Client::Java5 { java5.producer() } else { cluster.driver(client).producer() };
    let order = |number| Message::numbered("orders", number).object(&format!("order-{number}")).queue(&queues[0]);

    let first = producer.send(order(0).size(10_000));
    for queue in &queues {
        assert_eq!(producer.send(order(0).queue(queue)), first);
    }
    assert_eq!(producer.send_async(order(0)), first);
    let delayed = [(); 2].map(|()| producer.send(order(1).delay(Duration::from_secs(600))));
    assert_eq!(delayed[0], delayed[1]);
    // Neither the id nor the body is enough alone.
    producer.send(order(2).property("UNIQ_KEY", &first.msg_id));
    producer.send(order(2).object("twin"));
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), [0, 2, 2]);

    let plain = [(); 2].map(|()| producer.send(Message::numbered("plain", 0).object("plain")));
    assert_eq!((&plain[0].msg_id, plain[0].offset, plain[1].offset), (&plain[1].msg_id, 0, 1));

    cluster.set_clocks(&cluster.nodes(), 2);
    let raw = cluster.raw();
    wait::for_value("the end of the queue", 4, || raw.max_offset("orders", 0));
    let second = producer.send(order(0));
    assert_eq!(producer.send(order(0)), second);
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), [0, 2, 2, 1, 0]);
}

for_clients!(only_a_resend_is_dropped);
fn only_a_resend_is_dropped(client: Client) {
    let cluster = Cluster::serve().start();
    let java5 = cluster.driver(Client::Java5);
    let queue = &create_orders(&java5)[0];
    let producer = if client == Client::Java5 { java5.producer() } else { cluster.driver(client).producer() };
    let order = |number| Message::numbered("orders", number).property("UNIQ_KEY", format!("{number:032}")).queue(queue);

    let batch = [order(0), order(1), order(1)];
    let offsets = || Vec::from_iter(producer.send_batch(&batch).iter().map(|sent| sent.offset));
    assert_eq!(offsets(), offsets());
    producer.send(order(2).delay(Duration::from_secs(3600)));
    producer.send(order(2));
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), [0, 1, 1, 2]);
}
