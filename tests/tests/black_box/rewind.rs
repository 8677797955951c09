//! Searching a queue by time, and moving a consumer group back or ahead.

use ferrymq_tests::{
    Admin, Client, Cluster, Consume, Message, Producer, QueueOffset, Tuning, for_clients, now_ms, numbers,
    sorted_numbers, wait,
};
use ferrymq_wire::response;

/// Sends numbers from 0 to the one queue of "orders", each in a millisecond of its own. Returns their store times.
fn send_apart(cluster: &Cluster, producer: &Producer, count: u64) -> Vec<u64> {
    let raw = cluster.raw();
    let send = |number| {
        assert_eq!(producer.send(Message::numbered("orders", number)).offset, number);
        let stored = raw.pull("orders", 0, number)[0].store_timestamp as u64;
        wait::until("the clock to move on", || now_ms() > stored + 2);
        stored
    };
    (0..count).map(send).collect()
}

fn offsets(table: Vec<QueueOffset>) -> Vec<u64> {
    table.into_iter().map(|entry| entry.offset).collect()
}

for_clients!(a_search_and_an_offline_reset_are_exact_to_the_millisecond: java4, java5);
fn a_search_and_an_offline_reset_are_exact_to_the_millisecond(client: Client) {
    let cluster = Cluster::serve().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver(client);
    let admin = driver.admin();
    assert_eq!(admin.search_offset(queue, now_ms()).unwrap(), 0);
    assert_eq!(admin.earliest_store_time(queue).unwrap(), -1);
    let times = send_apart(&cluster, &driver.producer(), 6);

    assert_eq!((admin.min_offset(queue).unwrap(), admin.max_offset(queue).unwrap()), (0, 6));
    assert_eq!(admin.earliest_store_time(queue).unwrap(), times[0] as i64);
    for (&time, offset) in times.iter().zip(0..) {
        let around = [time - 1, time, time + 1];
        assert_eq!(around.map(|time| admin.search_offset(queue, time).unwrap()), [offset, offset, offset + 1]);
        if client == Client::Java5 {
            let upper = around.map(|time| admin.search_upper_offset(queue, time).unwrap());
            assert_eq!(upper, [0.max(offset - 1), offset, offset]);
        }
    }

    let reset = |time: i64, force| offsets(admin.reset_to_time("billing", "orders", time, force).unwrap());
    let unknown = admin.reset_to_time("billing", "orders", 0, true).unwrap_err();
    assert_eq!(unknown.code, Some(response::SUBSCRIPTION_GROUP_NOT_EXIST));
    admin.commit("billing", queue, 3).unwrap();
    assert_eq!(reset(times[5] as i64, false), [3], "only a forced reset skips messages");
    assert_eq!(reset(-1, true), [6]);
    if client == Client::Java5 {
        assert_eq!(offsets(admin.reset_to_offset("billing", queue, 5).unwrap()), [5]);
        let outside = admin.reset_to_offset("billing", queue, 7).unwrap_err();
        assert!(outside.text.contains("offset 7 is outside queue 0"), "{outside:?}");
        assert_eq!(admin.committed("billing", queue).unwrap(), 5);
    }
    assert_eq!(reset(times[2] as i64, false), [2]);

    let consumer = driver.push_consumer(Consume::group("billing").topic("orders").threads(1));
    assert_eq!(numbers(&consumer.wait_for(4)), [2, 3, 4, 5]);
}

for_clients!(a_reset_moves_running_consumers);
fn a_reset_moves_running_consumers(client: Client) {
    let cluster = Cluster::serve().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver_with(client, Tuning::quick());
    let (admin, producer) = (Admin::in_java(&cluster, &driver, client), driver.producer());
    let times = send_apart(&cluster, &producer, 6);
    let group = |name| Consume::group(name).topic("orders");
    // Java writes a broadcasting consumer's offset file without a lock, so a periodic save could overwrite the reset.
    let seldom_saving = cluster.driver_with(client, Tuning { persist_ms: Some(3_600_000), ..Tuning::quick() });
    let pushed = [
        seldom_saving.push_consumer(group("broadcast").broadcasting()),
        driver.push_consumer(group("push")),
        driver.push_consumer(group("orderly").orderly()),
    ];
    let lite = driver.lite_consumer(group("lite"));
    pushed.iter().for_each(|consumer| drop(consumer.wait_for(6)));
    lite.poll_for(6);
    lite.commit();
    for group in ["push", "orderly", "lite"] {
        wait::for_value("the offset", Some(6), || admin.committed(group, queue).ok());
    }

    for group in ["push", "orderly", "broadcast", "lite"] {
        assert_eq!(offsets(admin.reset_to_time(group, "orders", times[3] as i64, true).unwrap()), [3]);
    }

    assert_eq!(numbers(&lite.poll_for(3)), [3, 4, 5]);
    for consumer in &pushed {
        assert_eq!(sorted_numbers(&consumer.wait_for(9)[6..]), [3, 4, 5], "{}", consumer.name());
    }
    // Commits count again.
    producer.send(Message::numbered("orders", 6));
    lite.poll_for(1);
    lite.commit();
    for group in ["push", "orderly", "lite"] {
        wait::for_value("the offset", Some(7), || admin.committed(group, queue).ok());
    }
}

/// A consumer that is stuck goes on committing its old offset, and may already have fetched up to the new one.
#[test]
fn a_reset_to_an_offset_takes_a_stuck_consumer_past_its_backlog() {
    let cluster = Cluster::serve().start();
    let driver = cluster.driver_with(Client::Java5, Tuning::quick());
    let (admin, producer) = (driver.admin(), driver.producer());
    let cases = [("first", 0, 4), ("second", 1, 3)].map(|(name, stuck, target)| {
        let queue = cluster.create_topic(name, 1).remove(0);
        for number in 0..4 {
            producer.send(Message::numbered(name, number).fail_first(if number == stuck { 1_000_000 } else { 0 }));
        }
        (name, queue, stuck, target, driver.push_consumer(Consume::group(name).topic(name).orderly()))
    });

    for (name, queue, stuck, target, consumer) in &cases {
        wait::until("a second attempt", || consumer.deliveries().iter().any(|it| it.reconsume_times > 0));
        wait::for_value("the offset", Some(*stuck), || admin.committed(name, queue).ok());
        assert_eq!(offsets(admin.reset_to_offset(name, queue, *target as i64).unwrap()), [*target]);
        producer.send(Message::numbered(name, 4));
    }

    for (name, queue, stuck, target, consumer) in &cases {
        let mut seen = numbers(&consumer.wait_for_numbers([4]));
        seen.dedup();
        assert_eq!(seen, Vec::from_iter((0..=*stuck).chain(*target..5)));
        wait::for_value("the offset", Some(5), || admin.committed(name, queue).ok());
    }
}
