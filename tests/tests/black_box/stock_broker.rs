//! A cluster in the middle of a migration: an Apache RocketMQ broker uses FerryMQ as its name server.

use std::collections::BTreeSet;

use ferrymq_tests::{
    Client, Cluster, Consume, Load, Message, NAME_PORT, Raw, StockBroker, wait, wait_for_balance, wait_for_numbers,
};

#[track_caller]
fn wait_for_holders(cluster: &Cluster, topic: &str, expected: &[&str]) {
    for node in cluster.nodes() {
        let port = Raw::connect((cluster.ip(node), NAME_PORT));
        wait::for_value("the route's brokers", expected.join(" "), || {
            let queues = port.route(topic).into_iter().flat_map(|route| route.queue_datas);
            Vec::from_iter(queues.map(|queues| queues.broker_name)).join(" ")
        });
    }
}

#[test]
fn clients_reach_both_brokers_until_the_stock_one_stops() {
    // So only its goodbye takes it out of the routes.
    let cluster = Cluster::serve().set("stock_broker_timeout", "1h").start();
    let stock = cluster.stock_broker(&[]);

    for client in [Client::Java4, Client::Java5, Client::Go] {
        let topic = &format!("orders-{client:?}");
        let queues = [cluster.create_topic(topic, 2), stock.create_topic(topic, 2)].concat();
        wait_for_holders(&cluster, topic, &[Cluster::GROUP, StockBroker::NAME]);
        let driver = cluster.driver(client);
        let consumer = driver.push_consumer(Consume::group(&format!("billing-{client:?}")).topic(topic));
        wait_for_balance(&[&consumer], &queues);

        driver.producer().send_all(Load::new(Message::template(topic), 0..20));

        let used =
            BTreeSet::from_iter(wait_for_numbers(&[&consumer], 0..20).into_iter().map(|it| (it.broker, it.queue)));
        assert_eq!(used, queues.into_iter().map(|queue| (queue.broker, queue.id)).collect(), "{client:?}");
    }

    cluster.driver(Client::Go).admin().at(stock.address()).delete_topic("orders-Go").unwrap();
    wait_for_holders(&cluster, "orders-Go", &[Cluster::GROUP]);

    stock.stop();
    wait_for_holders(&cluster, "orders-Java5", &[Cluster::GROUP]);
}

#[test]
fn a_stock_broker_that_knows_every_node_expires_after_a_crash() {
    // A stock broker registers every 10 s at the most.
    let cluster = Cluster::serve().without_group_address().set("stock_broker_timeout", "15s").start();
    let stock =
        cluster.stock_broker(&["registerNameServerPeriod=10000", "compressedRegister=true", "forceRegister=false"]);
    stock.create_topic("legacy", 2);
    wait_for_holders(&cluster, "legacy", &[StockBroker::NAME]);

    drop(stock);

    wait_for_holders(&cluster, "legacy", &[]);
    wait_for_holders(&cluster, "DefaultCluster", &[Cluster::GROUP]);
}
