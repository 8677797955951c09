//! Taking queues from a topic strands no message.

use ferrymq_tests::frames::fill;
use ferrymq_tests::reports::lag;
use ferrymq_tests::{Caller, Client, Cluster, Consume, Load, Message, Raw, Tuning, acknowledged, wait};

fn wait_for_queues(cluster: &Cluster, read: u32, write: u32) {
    wait::for_value("the route's queues", (read, write), || {
        let queues = cluster.name_port(1).wait_for_route("orders", Cluster::GROUP);
        (queues.read_queue_nums, queues.write_queue_nums)
    });
}

#[test]
fn a_queue_that_mqadmin_takes_is_read_and_counted_until_it_is_drained() {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 4);
    let raw = cluster.raw();
    raw.ask(Raw::offset_request("billing", "orders", 0, 0));
    fill(&raw, "orders", 2, 3);

    cluster.mqadmin().run(&Caller::nobody(), "updateTopic -c DefaultCluster -t orders -r 1 -w 1");
    wait_for_queues(&cluster, 3, 1);
    assert_eq!(lag(&cluster, "billing"), 3);

    let driver = cluster.driver_with(Client::Java5, Tuning::quick());
    driver.push_consumer(Consume::group("billing").topic("orders")).wait_for(3);
    wait_for_queues(&cluster, 1, 1);
    assert_eq!(lag(&cluster, "billing"), 0);
}

#[test]
fn a_producer_whose_route_is_old_loses_nothing_as_its_queues_leave() {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 4);
    let (driver, quick) = (cluster.driver(Client::Java5), cluster.driver_with(Client::Java5, Tuning::quick()));
    let consumer = quick.push_consumer(Consume::group("billing").topic("orders"));
    let producer = driver.producer();
    let load = producer.start_load(Load::new(Message::template("orders"), 0..100_000).rate(50));
    load.wait_for(20);

    cluster.run(1, "topic update orders --queues 1 --force");
    wait_for_queues(&cluster, 1, 1);
    load.wait_for_more(20);

    let outcomes = load.stop();
    assert_eq!(acknowledged(&outcomes).len(), outcomes.len(), "a send has failed");
    consumer.wait_for_numbers(acknowledged(&outcomes));
}
