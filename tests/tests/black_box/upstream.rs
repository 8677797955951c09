//! The drivers against Apache RocketMQ itself. If this fails too, suspect the harness before FerryMQ.

use std::time::Duration;

use ferrymq_tests::{
    Client, Consume, Filter, Load, Message, Mode, Produce, PullStatus, StockBroker, TopicConfig, Verdict, numbers,
    wait, wait_for_balance,
};

#[test]
fn the_drivers_work_with_a_stock_broker() {
    let broker = StockBroker::standalone(&[]);
    for client in [Client::Java4, Client::Java5, Client::Go] {
        let topic = &format!("orders-{client:?}");
        let group = |name: &str| Consume::group(&format!("{name}-{client:?}"));
        let queues = broker.create_topic(topic, 1);
        let queue = &queues[0];
        let driver = broker.driver(client);
        let message = |number| Message::numbered(topic, number).tag("new");

        let admin = driver.admin();
        admin.create_topic(&TopicConfig::new(topic, 1)).unwrap();
        assert_eq!(admin.queues(topic).unwrap(), queues);
        assert!(admin.topics().unwrap().contains(topic));

        let push = driver.push_consumer(group("push").subscribe(topic, Filter::Tags("new")));
        wait_for_balance(&[&push], &queues);
        let producer = driver.producer();
        assert_eq!(producer.send(message(0).size(10_000)).offset, 0);
        assert_eq!(producer.send_async(message(1).queue(queue)).offset, 1);
        assert_eq!(producer.send_batch(&[message(2), message(3)])[1].offset, 3);
        producer.send_all(Load::new(message(0), 4..20).mode(Mode::Async));
        producer.send_oneway(message(20).sharding_key("east"));
        let bank = driver.producer_with(Produce::group(&format!("bank-{client:?}")).transactional());
        bank.send_in_transaction(message(21).local(Verdict::Commit));
        assert_eq!(push.wait_for_numbers(0..22).len(), 22);

        let pulled = driver.pull_consumer(group("pull").topic(topic)).pull(queue, 1, 2).unwrap();
        assert_eq!((pulled.status, numbers(&pulled.messages), pulled.next), (PullStatus::Found, vec![1, 2], 3));
        let lite = driver.lite_consumer(group("lite").topic(topic));
        assert_eq!(numbers(&lite.poll_for(22))[..4], [0, 1, 2, 3]);
        assert!(lite.poll(Duration::from_millis(100)).is_empty());

        let raw = broker.raw();
        wait::for_value("the offset", Some(22), || raw.committed(&format!("push-{client:?}"), topic, 0));
        push.close();
    }
}
