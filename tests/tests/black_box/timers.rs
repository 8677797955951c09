//! Delayed messages: each arrives once, and never early.

use std::time::Duration;

use ferrymq_tests::{
    Client, Cluster, Consume, Load, Message, Mode, Produce, Producer, for_clients, now_ms, texts, wait,
};
use ferrymq_wire::response;

const HOUR: Duration = Duration::from_secs(3600);

/// A client's own resend would look like a timer that has fired twice.
fn producer_without_resends(cluster: &Cluster, client: Client) -> Producer {
    cluster.driver(client).producer_with(Produce::group("shop").retries(0))
}

/// Returns once every timer that is due within `delay` has fired, since timers fire in order.
fn wait_out(cluster: &Cluster, producer: &Producer, delay: Duration) {
    let markers = cluster.create_topic("markers", 1);
    let raw = cluster.raw();
    let before = raw.max_offset("markers", 0);
    wait::for_ok("a send", || producer.try_send(Message::text("markers", "marker").queue(&markers[0]).delay(delay)));
    wait::until("the marker's timer", || raw.max_offset("markers", 0) > before);
}

/// The numbers in `orders` once everything that is due has fired, sorted.
fn fired(cluster: &Cluster, producer: &Producer) -> Vec<u64> {
    wait_out(cluster, producer, Duration::from_millis(1));
    let mut numbers = cluster.assert_replicas_agree("orders").numbers();
    numbers.sort_unstable();
    numbers
}

for_clients!(each_way_to_ask_for_a_delay_is_kept);
fn each_way_to_ask_for_a_delay_is_kept(client: Client) {
    let cluster = Cluster::dev().start();
    cluster.create_topic("orders", 4);
    let driver = cluster.driver(client);
    let (producer, consumer) = (driver.producer(), driver.push_consumer(Consume::group("billing").topic("orders")));
    let order = |number| Message::numbered("orders", number).tag("new").key("o-{n}").property("shop", "east");

    producer.send(order(100).delay_level(18));
    producer.send(order(101).delay(364 * 24 * HOUR));
    let due = now_ms() + 1234;
    let messages = [
        (order(0).deliver_at(due), 0),
        (order(1).delay_level(1), 1000),
        (order(2).delay_level(2).size(10_000), 5000),
        (order(3).property("TIMER_DELAY_SEC", 2), 2000),
        (order(4).delay(Duration::from_millis(1500)), 1500),
        (order(5).deliver_at(1), 0),
        // A level comes before seconds, and seconds before milliseconds.
        (order(6).delay_level(1).property("TIMER_DELAY_SEC", 3600), 1000),
        (order(7).property("TIMER_DELAY_SEC", 1).delay(HOUR), 1000),
    ];
    let sends = messages.map(|(message, delay_ms)| (producer.send(message), delay_ms));

    let deliveries = consumer.wait_for_numbers(0..8);
    assert_eq!(deliveries.len(), 8, "{deliveries:?}");
    for delivery in &deliveries {
        let number = delivery.number.unwrap();
        let (sent, delay_ms) = &sends[number as usize];
        let earliest = if number == 0 { due } else { delivery.born_ms + delay_ms };
        assert!(delivery.store_ms >= earliest && delivery.received_ms >= earliest, "early: {delivery:?}");
        assert_eq!((&*delivery.topic, delivery.queue, &delivery.msg_id), ("orders", sent.queue, &sent.msg_id));
        assert_eq!((delivery.tag.as_deref(), &*delivery.properties["shop"]), (Some("new"), "east"));
        assert_eq!(delivery.keys, [format!("o-{number}")]);
    }
}

#[test]
fn the_levels_and_the_longest_delay_are_settings() {
    let cluster = Cluster::dev().set("timer.levels", "1h,300ms,1500ms").set("timer.max_delay", "2h").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Java4);
    let producer = driver.producer();

    let refusal = producer.try_send(Message::text("orders", "too late").delay(3 * HOUR)).unwrap_err();
    assert_eq!(refusal.code, Some(response::MESSAGE_ILLEGAL), "{refusal:?}");
    assert!(refusal.text.contains("10800000") && refusal.text.contains("timer.max_delay, is 7200000"), "{refusal:?}");
    producer.send(Message::text("orders", "latest").delay(2 * HOUR));
    for level in [1, 2, 3, 99] {
        producer.send(Message::text("orders", &format!("level {level}")).delay_level(level));
    }

    let mut deliveries = driver.push_consumer(Consume::group("billing").topic("orders")).wait_for(3);
    deliveries.sort_by_key(|delivery| delivery.offset);
    assert_eq!(texts(&deliveries), ["level 2", "level 3", "level 99"]);
    for (delivery, delay_ms) in deliveries.iter().zip([300, 1500, 1500]) {
        assert!(delivery.store_ms >= delivery.born_ms + delay_ms, "early: {delivery:?}");
    }
}

#[test]
fn a_recalled_message_never_arrives() {
    let cluster = Cluster::serve().with_own_clocks().start();
    cluster.create_topic("orders", 1);
    cluster.create_topic("refunds", 1);
    let producer = producer_without_resends(&cluster, Client::Java5);
    let [kept, early, late] = [0, 1, 2].map(|number| producer.send(Message::numbered("orders", number).delay(HOUR)));
    let recall = |topic, handle: &Option<String>| producer.recall(topic, handle.as_ref().unwrap());
    assert_eq!(producer.send(Message::numbered("orders", 3)).recall_handle, None);

    assert_eq!(recall("orders", &early.recall_handle).unwrap(), early.msg_id);
    assert_eq!(recall("refunds", &kept.recall_handle).unwrap_err().code, Some(response::ILLEGAL_OPERATION));
    cluster.kill_leader();
    for sent in [&late, &early] {
        assert_eq!(wait::for_ok("a recall", || recall("orders", &sent.recall_handle)), sent.msg_id);
    }

    cluster.set_clocks(&cluster.nodes(), 2);
    assert_eq!(fired(&cluster, &producer), [0, 3]);
    assert_eq!(recall("orders", &kept.recall_handle).unwrap_err().code, Some(response::ILLEGAL_OPERATION));
}

#[test]
fn sends_go_on_while_a_burst_of_timers_drains() {
    const BURST: u64 = 50_000;
    let cluster = Cluster::serve().with_own_clocks().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let producer = producer_without_resends(&cluster, Client::Go);
    let order = || Message::template("orders").queue(queue);
    let due = now_ms() + HOUR.as_millis() as u64;
    producer.send_all(Load::new(order().deliver_at(due), 0..BURST).mode(Mode::Async));

    let load = producer.start_load(Load::new(order(), BURST..1000 * BURST).threads(4));
    load.wait_for(100);
    cluster.set_clocks(&cluster.nodes(), 2);
    wait_out(&cluster, &producer, Duration::from_millis(1));
    let outcomes = load.stop();

    let orders = cluster.assert_replicas_agree("orders");
    orders.assert_holds_once(0..BURST);
    orders.assert_holds(&outcomes);
    let numbers = orders.numbers();
    let first = numbers.iter().position(|&number| number < BURST).unwrap() as u64;
    let last = numbers.iter().rposition(|&number| number < BURST).unwrap() as u64;
    let mut offsets = outcomes.iter().filter_map(|outcome| Some(outcome.sent.as_ref()?.offset));
    assert!(offsets.any(|offset| (first..last).contains(&offset)), "no send got in between {first} and {last}");
}
