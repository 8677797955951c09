//! A client's namespace keeps its topics, groups and retries apart from those of the same name in another.

use ferrymq_tests::{Client, Cluster, Consume, Message, Produce, for_clients, numbers, wait};

for_clients!(namespaces_share_nothing);
fn namespaces_share_nothing(client: Client) {
    let cluster = Cluster::serve().set("timer.levels", "10ms").start();
    let driver = cluster.driver(client);
    let tenants = [("east", 0), ("west", 1)];
    for (namespace, number) in tenants {
        let producer = driver.producer_with(Produce::group("shop").namespace(namespace));
        producer.send(Message::numbered("orders", number));
    }

    let consumers = tenants.map(|(namespace, _)| {
        driver.push_consumer(Consume::group("billing").namespace(namespace).topic("orders").fail_first(1))
    });

    let raw = cluster.raw();
    for ((namespace, number), consumer) in tenants.into_iter().zip(consumers) {
        assert_eq!(numbers(&consumer.wait_for_numbers([number])), [number; 2]);
        consumer.close();
        let (group, topic) = (format!("{namespace}%billing"), format!("{namespace}%orders"));
        assert_eq!(raw.max_offset(&format!("%RETRY%{group}"), 0), 1);
        wait::for_value("the offsets' sum", 1, || {
            (0..4).flat_map(|queue| raw.committed(&group, &topic, queue)).sum::<u64>()
        });
    }
    assert!(!driver.admin().topics().unwrap().contains("orders"));
}
