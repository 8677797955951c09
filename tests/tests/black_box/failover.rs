//! Stock clients go on through the death of the leader.

use ferrymq_tests::{
    Client, Cluster, Consume, Load, Message, acknowledged, for_clients, wait_for_balance, wait_for_numbers,
};

const MESSAGES: u64 = 100_000;

for_clients!(two_consumers_share_every_acknowledged_message: java4, java5);
fn two_consumers_share_every_acknowledged_message(client: Client) {
    let cluster = Cluster::dev().start();
    let queues = cluster.create_topic("orders", 8);
    let driver = cluster.driver(client);
    let consumer = || driver.push_consumer(Consume::group("billing").topic("orders").threads(2).brief());
    let consumers = [&consumer(), &consumer()];
    wait_for_balance(&consumers, &queues);

    let producer = driver.producer();
    let orders = |numbers| Load::new(Message::template("orders").size(256), numbers).threads(64);
    // Numbers to spare, since sends that fail while there is no leader use up numbers.
    let load = producer.start_load(orders(0..100 * MESSAGES));
    load.wait_for(MESSAGES as usize / 2);
    let killed = cluster.kill_leader();
    load.wait_for_more(MESSAGES as usize / 4);
    cluster.restart(&[killed]);
    cluster.wait_ready();
    load.wait_for(MESSAGES as usize);
    let outcomes = load.stop();

    let deliveries = wait_for_numbers(&consumers, acknowledged(&outcomes));
    for consumer in consumers {
        let share = deliveries.iter().filter(|delivery| delivery.client == consumer.name()).count();
        assert!(share > deliveries.len() / 4, "{} got only {share} of {}", consumer.name(), deliveries.len());
    }
    wait_for_balance(&consumers, &queues);
    cluster.assert_replicas_agree("orders").assert_holds(&outcomes);
}
