//! The C++ client, where it cannot run the scenarios of the other clients as they are.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use ferrymq_tests::grpc::Forwarder;
use ferrymq_tests::{
    BROKER_PORT, Client, Cluster, Consume, Load, Message, PullStatus, Raw, Sandbox, acknowledged, numbers,
    sorted_numbers, texts, wait, wait_for_numbers,
};
use ferrymq_wire::{Frame, request};
use serde_json::{Value, json};

#[test]
fn each_kind_of_send_reaches_each_kind_of_consumer() {
    let cluster = Cluster::dev().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let (driver, raw) = (cluster.driver(Client::Cpp), cluster.raw());
    let (producer, push) = (driver.producer(), driver.push_consumer(Consume::group("push").topic("orders")));
    let message = |number| Message::numbered("orders", number).flag(7).key("o-{n}").property("city", "Zürich 北京");

    let sent = producer.send(message(0).tag("new"));
    assert_eq!(producer.send(message(1).size(50_000)).offset, 1);
    assert!(raw.pull("orders", 0, 1)[0].body.len() < 50_000, "the body is stored as the client compressed it");
    assert_eq!(producer.send_async(message(2)).offset, 2);
    for first in (3..38).step_by(7) {
        assert_eq!(producer.send_batch(&Vec::from_iter((first..first + 7).map(message)))[0].offset, first);
    }
    producer.send_oneway(message(38));
    producer.send(message(39).delay_level(1));

    let java = cluster.driver(Client::Java5).push_consumer(Consume::group("java").topic("orders"));
    for consumer in [&push, &java] {
        let mut deliveries = consumer.wait_for_numbers(0..40);
        assert_eq!(sorted_numbers(&deliveries), Vec::from_iter(0..40));
        deliveries.sort_by_key(|it| it.number);
        assert_eq!((&deliveries[0].msg_id, deliveries[0].tag.as_deref()), (&sent.msg_id, Some("new")));
        assert!(deliveries[39].received_ms >= deliveries[39].born_ms + 1000, "early: {:?}", deliveries[39]);
        for (it, number) in deliveries.iter().zip(0..) {
            assert_eq!((it.flag, &*it.properties["city"], &it.keys), (7, "Zürich 北京", &vec![format!("o-{number}")]));
        }
    }
    push.close();
    wait::for_value("the offset", Some(40), || raw.committed("push", "orders", 0));

    let pull = driver.pull_consumer(Consume::group("pull").topic("orders"));
    let pulled = pull.pull(queue, 2, 3).unwrap();
    assert_eq!((numbers(&pulled.messages), pulled.next, pulled.min, pulled.max), (vec![2, 3, 4], 5, 0, 40));
    for (offset, status) in [(40, PullStatus::NothingNew), (41, PullStatus::OffsetIllegal)] {
        let pulled = pull.pull(queue, offset, 3).unwrap();
        assert_eq!((pulled.status, pulled.next), (status, 40));
    }
}

#[test]
fn a_group_shares_its_queues_and_a_broadcast_does_not() {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 2);
    let driver = cluster.driver(Client::Cpp);
    let producer = driver.producer();
    let templates = Vec::from_iter(queues.iter().map(|queue| Message::template("orders").queue(queue)));
    let send = |numbers| producer.send_all(Load::cycle(templates.clone(), numbers));
    let caches = [(); 2].map(|()| driver.push_consumer(Consume::group("caches").topic("orders").broadcasting()));
    let [first, second] = [(); 2].map(|()| driver.push_consumer(Consume::group("billing").topic("orders")));

    // The client does not tell its queues, so they are judged by what it gets.
    let mut next = 0;
    wait::for_value("the members' shares of a round", [1, 1], || {
        let round = next..next + 2;
        next = round.end;
        send(round.clone());
        wait_for_numbers(&[&first, &second], round.clone());
        [&first, &second].map(|it| numbers(&it.deliveries()).iter().filter(|number| round.contains(number)).count())
    });
    let described: Value = serde_json::from_str(&cluster.run(1, "consumer describe billing --json")).unwrap();
    assert_eq!(described.to_string().matches("\"CPP\"").count(), 2, "{described}");

    first.close();
    send(next..next + 10);
    second.wait_for_numbers(next..next + 10);
    for cache in caches {
        assert_eq!(sorted_numbers(&cache.wait_for_numbers(0..next + 10)), Vec::from_iter(0..next + 10));
    }
    assert_eq!(cluster.raw().committed("caches", "orders", 0), None);
}

/// The client names no limit, so that of its consumer group applies.
#[test]
fn a_failed_message_comes_back_until_the_limit() {
    let cluster = Cluster::dev().set("timer.levels", "10ms").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Cpp);
    let producer = driver.producer();
    let sent = producer.send(Message::numbered("orders", 0).fail_first(2));
    producer.send(Message::numbered("orders", 1));
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders"));
    let orderly = driver.push_consumer(Consume::group("ledger").topic("orders").orderly());

    let mut attempts = consumer.wait_for_numbers(0..2);
    attempts.retain(|it| it.number == Some(0));
    let seen = Vec::from_iter(attempts.iter().map(|it| (&*it.topic, &it.msg_id, it.reconsume_times)));
    assert_eq!(seen, [0, 1, 2].map(|times| ("orders", &sent.msg_id, times)));
    assert_eq!(numbers(&orderly.wait_for_numbers(0..2)), [0, 0, 0, 1]);

    producer.send(Message::numbered("orders", 2).fail_first(1000));
    cluster.name_port(1).wait_for_route("%DLQ%billing", Cluster::GROUP);
    let letters = driver.push_consumer(Consume::group("operator").topic("%DLQ%billing")).wait_for(1);
    assert_eq!((letters[0].number, letters[0].reconsume_times), (Some(2), 17));
}

#[test]
fn every_acknowledged_message_arrives_through_the_death_of_the_leader() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 4);
    let leader = cluster.leader();
    cluster.steer_to(leader);
    let driver = cluster.driver(Client::Cpp);
    let consumers = [Consume::group("billing"), Consume::group("ledger").orderly()]
        .map(|group| driver.push_consumer(group.topic("orders").brief()));
    let load = driver.producer().start_load(Load::new(Message::template("orders"), 0..1_000_000).rate(100));
    consumers.iter().for_each(|consumer| drop(consumer.wait_for(50)));

    cluster.steer_to(cluster.others(leader)[0]);
    cluster.kill(&[leader]);
    load.wait_for_more(50);

    let sent = acknowledged(&load.stop());
    consumers.iter().for_each(|consumer| drop(consumer.wait_for_numbers(sent.clone())));
}

/// The client then takes the end of the queue for its group's offset.
#[test]
fn a_consumer_whose_query_for_its_offset_is_lost_misses_nothing() {
    let sandbox = Arc::new(Sandbox::new());
    let front = sandbox.addresses(1)[0];
    let cluster =
        Cluster::serve().within(&sandbox).nodes(1).without_group_address().set("group_address", front).start();
    let forwarder = Forwarder::at((front, BROKER_PORT).into(), [(cluster.ip(1), BROKER_PORT).into()], b"");
    cluster.create_topic("orders", 1);
    let (driver, raw) = (cluster.driver(Client::Cpp), cluster.raw());
    driver.producer().send_all(Load::new(Message::template("orders"), 0..20));
    raw.ask(Raw::offset_request("billing", "orders", 0, 5));

    forwarder.lose_next(format!(r#""code":{},"#, request::QUERY_CONSUMER_OFFSET));
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders"));
    assert_eq!(sorted_numbers(&consumer.wait_for_numbers(5..20)), Vec::from_iter(5..20));
    assert!(forwarder.has_lost());
}

/// When it is told that its offset has moved, the client pulls from the new one, but goes on committing the old one.
#[test]
fn a_seek_takes_a_running_consumer_back() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    let (driver, raw) = (cluster.driver(Client::Cpp), cluster.raw());
    let producer = driver.producer();
    producer.send_all(Load::new(Message::template("orders"), 0..50));
    let consumers = [("billing", Consume::group("billing")), ("ledger", Consume::group("ledger").orderly())]
        .map(|(group, options)| (group, driver.push_consumer(options.topic("orders"))));
    let wait_for_offsets = |offset| {
        for (group, _) in &consumers {
            wait::for_value("the offset", Some(offset), || raw.committed(group, "orders", 0));
        }
    };

    // At 0 its pulls commit nothing.
    let mut seen = 50;
    for target in [40, 0] {
        wait_for_offsets(50);
        for (group, consumer) in &consumers {
            cluster.run(1, &format!("consumer seek {group} --topic orders --to {target} --force"));
            let again = consumer.wait_for(seen + 50 - target as usize);
            assert_eq!(sorted_numbers(&again[seen..]), Vec::from_iter(target..50), "{group}");
        }
        seen += 50 - target as usize;
    }

    producer.send(Message::numbered("orders", 50));
    wait_for_offsets(51);
    consumers.iter().for_each(|(group, consumer)| assert_eq!(consumer.wait_for(seen + 1).len(), seen + 1, "{group}"));
}

/// It works off what it has fetched, as a lite consumer does, but its commits of that do not undo the skip.
#[test]
fn a_skip_holds_while_a_slow_consumer_works_off_its_backlog() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    let (driver, raw) = (cluster.driver(Client::Cpp), cluster.raw());
    let producer = driver.producer();
    producer.send_all(Load::new(Message::template("orders"), 0..200).batches(20));
    let options = Consume::group("ledger").topic("orders").orderly();
    let consumer = driver.push_consumer(options.work(Duration::from_millis(60)));
    consumer.wait_for(2);

    cluster.run(1, "consumer seek ledger --topic orders --to 199 --force");
    producer.send(Message::numbered("orders", 200));

    wait::until("the offset to pass the last message", || {
        let offset = raw.committed("ledger", "orders", 0);
        assert!(offset >= Some(199), "{offset:?}");
        offset == Some(201)
    });
    consumer.wait_for_numbers([199, 200]);
}

/// Such a seek is one reset for each queue. If they were pushed, they would take all the client's threads for good.
#[test]
fn a_seek_of_many_queues_does_not_stop_a_consumer() {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 32);
    let driver = cluster.driver(Client::Cpp);
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders"));
    let send = |number| cluster.raw().ask(Raw::send_request("orders", 0, format!("m{number}")));
    send(0);
    consumer.wait_for(1);

    cluster.run(1, "consumer seek billing --topic orders --to 1 --force");
    send(1);

    assert_eq!(texts(&consumer.wait_for(2)), ["m0", "m1"]);
}

#[test]
fn a_running_consumer_gets_all_of_a_topic_that_is_created_anew() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    let (driver, raw) = (cluster.driver(Client::Cpp), cluster.raw());
    let producer = driver.producer();
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders"));

    let let_consume = |may: bool| cluster.configure_group(json!({"groupName": "billing", "consumeEnable": may}));

    // Before the consumer's next pull, the second queue grows past the offset that it holds. The third stays short.
    for numbers in [0..20, 100..160, 200..210] {
        let_consume(false);
        if numbers.start > 0 {
            cluster.run(1, "topic delete orders --force");
            cluster.create_topic("orders", 1);
        }
        producer.send_all(Load::new(Message::template("orders"), numbers.clone()).batches(20));
        let_consume(true);
        consumer.wait_for_numbers(numbers.clone());
        wait::for_value("the offset", Some(numbers.count() as u64), || raw.committed("billing", "orders", 0));
    }
}

/// It keeps its own offsets. Once it has written them, a rewind that is pushed to it only makes it read them again.
#[test]
fn a_reset_moves_a_broadcasting_consumer() {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Cpp);
    let producer = driver.producer();
    producer.send_all(Load::new(Message::template("orders"), 0..3));
    let consumer = driver.push_consumer(Consume::group("caches").topic("orders").broadcasting());
    consumer.wait_for(3);
    wait::until("the consumer to write its offsets", || {
        let clients = fs::read_dir(driver.home.join(".rocketmq_offsets")).into_iter().flatten().flatten();
        let mut files = clients.flat_map(|client| fs::read_to_string(client.path().join("caches/offsets.Json")));
        files.any(|offsets| offsets.contains('3'))
    });

    let reset = Frame::request(request::INVOKE_BROKER_TO_RESET_OFFSET).with("group", "caches").with("topic", "orders");
    cluster.raw().ask(reset.with("timestamp", 0).with("isForce", true));

    assert_eq!(sorted_numbers(&consumer.wait_for(6)[3..]), [0, 1, 2]);
    producer.send_all(Load::new(Message::template("orders"), 3..4));
    assert_eq!(numbers(&consumer.wait_for(7)[6..]), [3]);
    // Nobody would commit an offset of the group, so it would show as lag.
    assert_eq!(cluster.raw().committed("caches", "orders", 0), None);
}
