//! Where a consumer group starts in a queue that it has never read.

use ferrymq_tests::frames::fill;
use ferrymq_tests::grpc::Sdk;
use ferrymq_tests::reports::{lag, skips};
use ferrymq_tests::{
    Client, Cluster, ClusterBuilder, Consume, Filter, Message, Raw, Start, StockBroker, Tuning, for_clients, frame,
    now_ms, texts, wait,
};
use ferrymq_wire::{Frame, request};

fn keeping_an_hour() -> ClusterBuilder {
    Cluster::serve().trimming_often().nodes(1).with_own_clocks().set("retention.age", "1h")
}

/// Leaves one message in a queue from which another has expired, so that it is no longer young.
fn age(cluster: &Cluster, queue: u32) {
    let raw = cluster.raw();
    fill(&raw, "orders", queue, 1);
    cluster.set_clocks(&[1], 2);
    wait::for_value("the first offset", 1, || raw.min_offset("orders", queue));
    raw.ask(Raw::send_request("orders", queue, "waiting"));
}

/// Creates a topic that `billing` reads on `other`. Its progress shows there at once.
fn share(cluster: &Cluster, other: &str) {
    cluster.name_port(1).wait_for_route("orders", other);
    let raw = cluster.raw();
    raw.create_topic("orders", 1);
    let stats = raw.ask(frame(request::GET_CONSUME_STATS, "consumerGroup=billing"));
    assert!(String::from_utf8_lossy(&stats.body).contains("orders"), "{stats:?}");
    cluster.name_port(1).wait_for_route("orders", cluster.group());
}

fn from_last(group: &str) -> Consume {
    Consume::group(group).topic("orders").start(Start::Last)
}

#[test]
fn a_group_that_was_down_gets_all_of_an_added_queue_and_a_new_one_does_not() {
    let cluster = keeping_an_hour().start();
    cluster.create_topic("orders", 1);
    let (driver, sdk) = (cluster.driver(Client::Java5), cluster.sdk(Sdk::Go));
    cluster.raw().ask(Raw::send_request("orders", 0, "first"));
    let (pushed, leasing) =
        (driver.push_consumer(from_last("pushed")), sdk.simple_consumer("leasing", "orders", Filter::All));
    pushed.wait_for(1);
    leasing.consume(&["first"]);
    wait::for_value("the lag", 0, || lag(&cluster, "pushed"));
    pushed.close();
    leasing.close();

    cluster.create_topic("orders", 2);
    age(&cluster, 1);

    let (driver, sdk) = (cluster.driver(Client::Java5), cluster.sdk(Sdk::Go));
    assert_eq!(texts(&driver.push_consumer(from_last("pushed")).wait_for(1)), ["waiting"]);
    sdk.simple_consumer("leasing", "orders", Filter::All).consume(&["waiting"]);
    assert_eq!(["pushed", "leasing"].map(|group| skips(&cluster, group)), [["retention 1 0..1 1"]; 2]);
    assert_eq!(cluster.metric(1, r#"skipped_unconsumed_total{cause="retention"}"#), Some(2));
    cluster.assert_refuses(1, "doctor", "WARNING: expired-messages");

    let new = driver.push_consumer(from_last("new-pushed"));
    let receiver = sdk.simple_consumer("new-leasing", "orders", Filter::All);
    assert!(receiver.try_receive(1, 30).unwrap_or_default().is_empty());
    for group in ["new-pushed", "new-leasing"] {
        wait::for_value("the skips", vec!["start 1 1..2 1".to_owned()], || skips(&cluster, group));
    }
    cluster.raw().ask(Raw::send_request("orders", 1, "later"));
    assert_eq!(texts(&new.wait_for(1)), ["later"]);
}

#[test]
fn a_group_that_has_read_the_topic_in_another_broker_group_gets_all_of_it() {
    let old = Cluster::serve().nodes(1).start();
    old.create_topic("orders", 1);
    old.raw().ask(Raw::offset_request("billing", "orders", 0, 0));
    let new = keeping_an_hour().beside(&old).group("broker-b").set("control", old.control_addresses()).start();
    share(&new, old.group());
    drop(old);
    age(&new, 0);
    assert_eq!(texts(&new.driver(Client::Java5).push_consumer(from_last("billing")).wait_for(1)), ["waiting"]);
}

#[test]
fn a_group_that_is_down_during_a_cut_over_from_a_stock_broker_gets_all() {
    let cluster = keeping_an_hour().set("stock_broker_timeout", "1h").start();
    let stock = cluster.stock_broker(&[]);
    stock.create_topic("orders", 1);
    fill(&stock.raw(), "orders", 0, 1);
    stock
        .raw()
        .ask(Frame::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(r#"{"groupName":"billing"}"#));
    stock.raw().ask(Raw::offset_request("billing", "orders", 0, 1));
    share(&cluster, StockBroker::NAME);
    stock.stop();
    wait::until("the stock broker to leave", || cluster.name_port(1).route("orders").unwrap().queue_datas.len() == 1);

    age(&cluster, 0);
    assert_eq!(lag(&cluster, "billing"), 1);
    assert_eq!(texts(&cluster.driver(Client::Java5).push_consumer(from_last("billing")).wait_for(1)), ["waiting"]);
}

for_clients!(a_retry_waits_for_a_group_that_starts_from_a_time: java4, java5, go);
fn a_retry_waits_for_a_group_that_starts_from_a_time(client: Client) {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 1);
    cluster.create_topic("%RETRY%billing", 1);
    let driver = cluster.driver_with(client, Tuning::quick());
    // As the group has left it that failed a message, and stopped before it pulled the retry.
    let retry = Raw::send_request("%RETRY%billing", 0, "again").with("properties", "RETRY_TOPIC\u{1}orders\u{2}");
    cluster.raw().ask(retry);
    driver.producer().send(Message::text("orders", "too old"));

    let options = Consume::group("billing").topic("orders").start(Start::Time(now_ms() + 3_600_000));
    assert_eq!(texts(&driver.push_consumer(options).wait_for(1)), ["again"]);
}
