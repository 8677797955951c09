//! The kinds of consumer, how a group shares queues, and where it starts and resumes.

mod members;
mod own_filters;

use bytes::BufMut;
use ferrymq_tests::{
    Client, Cluster, Consume, Delivery, Filter, Load, Message, Produce, PullStatus, Queue, Raw, Start, Tuning,
    acknowledged, for_clients, now_ms, numbers, sorted_numbers, wait, wait_for_balance, wait_for_numbers,
};
use ferrymq_wire::{Frame, request, response};

fn spread_over(queues: &[Queue], numbers: std::ops::Range<u64>) -> Load {
    Load::cycle(queues.iter().map(|queue| Message::template(&queue.topic).queue(queue)).collect(), numbers)
}

fn committed(raw: &Raw, group: &str, queues: &[Queue]) -> Vec<u64> {
    queues.iter().map(|queue| raw.committed(group, &queue.topic, queue.id).unwrap_or(0)).collect()
}

for_clients!(each_kind_of_send_reaches_each_kind_of_consumer);
fn each_kind_of_send_reaches_each_kind_of_consumer(client: Client) {
    send_and_consume(client, Tuning::quick(), false);
}

for_clients!(binary_headers_and_the_vip_port_serve_the_same: java4, java5);
fn binary_headers_and_the_vip_port_serve_the_same(client: Client) {
    send_and_consume(client, Tuning { binary_header: true, ..Tuning::quick() }, true);
}

fn send_and_consume(client: Client, tuning: Tuning, vip: bool) {
    const LARGE: usize = 300_000;
    let cluster = Cluster::dev().start();
    let queues = cluster.create_topic("orders", 1);
    let (queue, raw) = (&queues[0], cluster.raw());
    let driver = cluster.driver_with(client, tuning);
    let group = |name| if vip { Consume::group(name).vip() } else { Consume::group(name) }.topic("orders");
    let producer = driver.producer_with(if vip { Produce::group("shop").vip() } else { Produce::group("shop") });
    let message = |number| Message::numbered("orders", number).flag(7).property("city", "Zürich 北京");
    let assert_whole = |deliveries: &[Delivery]| {
        assert_eq!(sorted_numbers(deliveries), Vec::from_iter(0..40));
        for it in deliveries {
            assert!(it.intact && it.number == Some(it.offset), "{it:?}");
            assert_eq!((it.flag, &*it.properties["city"]), (7, "Zürich 北京"));
        }
    };

    let push = driver.push_consumer(group("push"));
    assert_eq!(producer.send(message(0)).offset, 0);
    assert_eq!(producer.send(message(1).size(LARGE)).offset, 1);
    assert!(raw.pull("orders", 0, 1)[0].body.len() < LARGE, "the body is stored as the client compressed it");
    assert_eq!(producer.send_async(message(2)).offset, 2);
    let batch = producer.send_batch(&Vec::from_iter((3..39).map(message)));
    assert_eq!(Vec::from_iter(batch.iter().map(|sent| sent.offset)), Vec::from_iter(3..39));
    producer.send_oneway(message(39));
    assert_whole(&push.wait_for_numbers(0..40));

    let lite = driver.lite_consumer(group("lite").manual_commit());
    assert_whole(&lite.poll_for(40));
    lite.commit();
    wait::for_value("the lite consumer's offset", vec![40], || committed(&raw, "lite", &queues));

    let pull = driver.pull_consumer(group("pull"));
    let pulled = pull.pull(queue, 2, 3).unwrap();
    assert_eq!((pulled.status, numbers(&pulled.messages)), (PullStatus::Found, vec![2, 3, 4]));
    assert_eq!((pulled.next, pulled.min, pulled.max), (5, 0, 40));
    let beyond = pull.pull(queue, 41, 3).unwrap();
    assert_eq!((beyond.status, beyond.next), (PullStatus::OffsetIllegal, 40));
    // An application may commit backwards.
    for offset in [30, 20] {
        wait::for_value("the pull consumer's offset", vec![offset], || {
            pull.commit(queue, offset);
            committed(&raw, "pull", &queues)
        });
    }
    wait::for_value("the push consumer's offset", vec![40], || committed(&raw, "push", &queues));

    if client != Client::Go {
        let at_end = pull.pull(queue, 40, 3).unwrap();
        assert_eq!((at_end.status, at_end.next), (PullStatus::NothingNew, 40));
        let assigned = driver.lite_consumer(Consume::group("assigned"));
        assigned.assign(&queues);
        assigned.poll_for(40);
        assigned.seek(queue, 37).unwrap();
        assert_eq!(numbers(&assigned.poll_for(3)), [37, 38, 39]);
    }
    std::thread::scope(|scope| {
        let parked = scope.spawn(|| pull.pull_blocking(queue, 40, 3).unwrap());
        producer.send(message(40));
        assert_eq!(numbers(&parked.join().unwrap().messages), [40]);
    });
}

for_clients!(a_group_shares_its_queues_and_a_broadcast_does_not);
fn a_group_shares_its_queues_and_a_broadcast_does_not(client: Client) {
    // Each member is then connected to every node, and must still count once.
    let cluster = Cluster::serve().without_group_address().start();
    let queues = cluster.create_topic("orders", 2);
    // A Java consumer then rebalances only when it is told to.
    let driver = cluster.driver_with(client, Tuning { rebalance_ms: Some(3_600_000), ..Tuning::default() });
    let (producer, raw) = (driver.producer(), cluster.raw());
    let billing = || Consume::group("billing").topic("orders");
    let cache = || driver.push_consumer(Consume::group("caches").topic("orders").broadcasting());
    let caches = [cache(), cache()];

    let first = driver.push_consumer(billing());
    wait_for_balance(&[&first], &queues);
    let (second, third) = (driver.push_consumer(billing()), driver.push_consumer(billing()));
    let members = [&first, &second, &third];
    wait_for_balance(&members, &queues);
    producer.send_all(spread_over(&queues, 0..20));
    assert_eq!(sorted_numbers(&wait_for_numbers(&members, 0..20)), Vec::from_iter(0..20));
    let mut shares = members.map(|member| member.deliveries().len());
    shares.sort_unstable();
    assert_eq!(shares, [0, 10, 10]);

    first.close();
    wait_for_balance(&[&second, &third], &queues);
    second.close();
    wait_for_balance(&[&third], &queues);
    let doomed = cluster.driver(Client::Go);
    wait_for_balance(&[&third, &doomed.push_consumer(billing())], &queues);
    doomed.kill();
    wait_for_balance(&[&third], &queues);

    producer.send_all(spread_over(&queues, 20..40));
    third.wait_for_numbers(20..40);
    for cache in caches {
        assert_eq!(sorted_numbers(&cache.wait_for_numbers(0..40)), Vec::from_iter(0..40));
    }
    assert_eq!(raw.committed("caches", "orders", 0), None);
}

#[test]
fn a_new_group_starts_from_the_first_message_the_last_or_a_time() {
    /// More than a queue may hold and still count as young.
    const BACKLOG: u64 = 1025 * 1024;
    let cluster = Cluster::serve().start();
    let (old, _) = (cluster.create_topic("old", 1), cluster.create_topic("young", 1));
    let raw = cluster.raw();
    let mut entry = Vec::new();
    [23, 0, 0, 0, 1].into_iter().for_each(|field| entry.put_i32(field));
    entry.put_slice(b"x\0\0");
    for _ in 0..BACKLOG / 1024 {
        raw.ask(Raw::send_request("old", 0, entry.repeat(1024)).with("batch", true));
    }
    let producer = cluster.driver(Client::Go).producer();
    producer.send_all(Load::new(Message::template("young"), 0..3));
    let next_second = (now_ms() / 1000 + 1) * 1000;
    wait::until("the next second", || now_ms() >= next_second);
    producer.send_all(Load::new(Message::template("young"), 3..6));

    for (client, number) in [Client::Java4, Client::Java5, Client::Go].into_iter().zip(0..) {
        let driver = cluster.driver(client);
        let consumer = |name: &str, topic, start| {
            driver.push_consumer(Consume::group(&format!("{name}-{number}")).topic(topic).start(start).threads(1))
        };
        let from_time = consumer("time", "young", Start::Time(next_second));
        assert_eq!(sorted_numbers(&from_time.wait_for(3)), [3, 4, 5], "{client:?}");
        // As in RocketMQ, "last" does not skip what a young queue holds.
        for (name, start) in [("first", Start::First), ("young", Start::Last)] {
            assert_eq!(sorted_numbers(&consumer(name, "young", start).wait_for(6)), [0, 1, 2, 3, 4, 5], "{client:?}");
        }
        let from_last = consumer("last", "old", Start::Last);
        wait_for_balance(&[&from_last], &old);
        producer.send(Message::numbered("old", number));
        assert_eq!(from_last.wait_for(1)[0].number, Some(number), "{client:?}");
    }
}

for_clients!(offsets_survive_the_leader);
fn offsets_survive_the_leader(client: Client) {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 4);
    let driver = cluster.driver_with(client, Tuning::quick());
    let (producer, raw) = (driver.producer(), cluster.raw());
    let consumer = || driver.push_consumer(Consume::group("billing").topic("orders").brief());

    producer.send_all(spread_over(&queues, 0..100));
    let first = consumer();
    wait::for_value("the offsets", vec![25; 4], || committed(&raw, "billing", &queues));
    first.close();
    let members = Frame::request(request::GET_CONSUMER_LIST_BY_GROUP).with("consumerGroup", "billing");
    wait::until("the group to be empty", || raw.call(members.clone()).code == response::SYSTEM_ERROR);
    cluster.restart(&[cluster.kill_leader()]);
    cluster.wait_ready();

    let second = consumer();
    let load = producer.start_load(spread_over(&queues, 100..1_000_000).rate(100));
    let before = wait::for_some("a commit in each queue", || {
        Some(committed(&raw, "billing", &queues)).filter(|offsets| offsets.iter().all(|&offset| offset > 25))
    });
    let survivors = cluster.others(cluster.kill_leader());
    for &node in &survivors {
        let after = committed(&cluster.raw_to(node), "billing", &queues);
        assert!(after.iter().zip(&before).all(|(after, before)| after >= before), "{before:?} became {after:?}");
    }
    load.wait_for_more(100);

    let deliveries = second.wait_for_numbers(acknowledged(&load.stop()));
    assert_eq!(sorted_numbers(&deliveries).into_iter().find(|&number| number < 100), None);
    wait::until("the offsets to reach the ends", || {
        committed(&raw, "billing", &queues) == Vec::from_iter((0..4).map(|queue| raw.max_offset("orders", queue)))
    });
}

for_clients!(members_with_different_topics_keep_their_subscriptions);
fn members_with_different_topics_keep_their_subscriptions(client: Client) {
    let cluster = Cluster::serve().start();
    let driver = cluster.driver_with(client, Tuning::quick());
    let producer = driver.producer();
    // Clients do not apply SQL92 themselves, so it shows that the broker still has the subscription.
    let members = ["orders", "refunds"].map(|topic| {
        cluster.create_topic(topic, 2);
        (topic, driver.push_consumer(Consume::group("billing").subscribe(topic, Filter::Sql("n > 1")).threads(1)))
    });

    for (topic, member) in &members {
        let queue = wait::for_ok("a share of one queue", || <[Queue; 1]>::try_from(member.assignment(topic)));
        producer.send_all(spread_over(&queue, 0..4));
        assert_eq!(sorted_numbers(&member.wait_for_numbers(2..4)), [2, 3]);
    }
    wait::until("a warning", || cluster.log(1).contains("subscribe differently"));
}

// The Go client announces a changed subscription only with its next heartbeat.
for_clients!(the_newest_of_conflicting_filters_applies_to_all: java4, java5);
fn the_newest_of_conflicting_filters_applies_to_all(client: Client) {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 2);
    let driver = cluster.driver_with(client, Tuning::quick());
    let only = |tag| format!("TAGS IN ('{tag}', 'end')");
    let member =
        |tag| driver.push_consumer(Consume::group("billing").subscribe("orders", Filter::Sql(&only(tag))).threads(1));
    let members = [&member("red"), &member("green")];
    wait_for_balance(&members, &queues);
    let warned = |line: &str| ["WARN", "subscribe differently", "billing", "orders"].iter().all(|it| line.contains(it));
    wait::until("a warning", || cluster.log(1).lines().any(warned));

    // In rounds, because a client skips a heartbeat while another is under way, and renews its filter as it rebalances.
    let (producer, mut next) = (driver.producer(), 0);
    wait::for_value("what the members get", [["blue", "end"]; 2].map(|tags| tags.join(" ")), || {
        members[0].subscribe("orders", Filter::Sql(&only("blue"))).unwrap();
        let first = next;
        for queue in &queues {
            for tag in ["red", "green", "blue", "end"] {
                producer.send(Message::numbered("orders", next).tag(tag).queue(queue));
                next += 1;
            }
        }
        wait_for_numbers(&members, [first + 3, first + 7]);
        members.map(|member| {
            let round = member.deliveries().into_iter().filter(|it| it.number >= Some(first));
            Vec::from_iter(round.flat_map(|it| it.tag)).join(" ")
        })
    });
}

// Java 5 refuses such a name itself.
for_clients!(a_group_with_a_long_name_gets_its_retries: java4, go);
fn a_group_with_a_long_name_gets_its_retries(client: Client) {
    let cluster = Cluster::serve().set("timer.levels", "10ms").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(client);
    driver.producer().send(Message::numbered("orders", 0));

    let consumer = driver.push_consumer(Consume::group(&"g".repeat(200)).topic("orders").fail_first(2));

    let deliveries = consumer.wait_for_numbers([0]);
    let seen = Vec::from_iter(deliveries.iter().map(|it| (&*it.topic, it.reconsume_times)));
    assert_eq!(seen, [("orders", 0), ("orders", 1), ("orders", 2)]);
}
