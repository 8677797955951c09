//! Members that share a client id, or that read one topic in two ways.

use ferrymq_tests::grpc::Sdk;
use ferrymq_tests::reports::shown;
use ferrymq_tests::{Client, Cluster, Consume, Filter, for_clients, wait};
use ferrymq_wire::{Frame, request};
use serde_json::json;

use super::spread_over;

/// Waits until `doctor` finds just these kinds, and returns what it says.
#[track_caller]
fn wait_for_findings(cluster: &Cluster, kinds: &[&str]) -> String {
    wait::for_ok(&format!("the findings {kinds:?}"), || {
        let said = cluster.try_run(1, "doctor").unwrap_or_else(|said| said);
        let found = said.lines().filter_map(|line| line.strip_prefix("WARNING: ")?.split(' ').next());
        let has_answered = !kinds.is_empty() || said.contains("Nothing is wrong");
        if has_answered && found.eq(kinds.iter().copied()) { Ok(said) } else { Err(said) }
    })
}

for_clients!(twins_are_shown_and_leave_no_queue_unread: java5, go);
fn twins_are_shown_and_leave_no_queue_unread(client: Client) {
    let cluster = Cluster::serve().start();
    let queues = cluster.create_topic("orders", 4);
    let drivers = [(); 2].map(|()| cluster.driver(client));
    let [one, other] = [1, 2].map(|node| {
        cluster.steer_to(node);
        drivers[node - 1].push_consumer(Consume::group("billing").topic("orders").instance("app"))
    });
    let producer = drivers[1].producer();
    producer.send_all(spread_over(&queues, 0..8));
    ferrymq_tests::wait_for_numbers(&[&one, &other], 0..8);
    wait::for_value("the members", [2; 3], || shown(&cluster));
    let said = wait_for_findings(&cluster, &["shared-client-id"]);
    assert!(said.contains("2 processes in consumer group billing") && said.contains("instance name"), "{said}");

    one.close();
    drivers[0].kill();
    wait::for_value("the members", [1; 3], || shown(&cluster));
    wait_for_findings(&cluster, &[]);
    producer.send_all(spread_over(&queues, 8..16));
    other.wait_for_numbers(8..16);
}

#[test]
fn doctor_names_a_topic_that_is_both_pulled_and_leased() {
    let cluster = Cluster::serve().nodes(1).start();
    let queues = cluster.create_topic("orders", 4);
    let (java, sdk) = (cluster.driver(Client::Java5), cluster.sdk(Sdk::Go));
    let billing = || Consume::group("billing").topic("orders");
    let puller = java.push_consumer(billing());
    let leaser = sdk.simple_consumer("billing", "orders", Filter::All);
    let said = wait_for_findings(&cluster, &["mixed-consumers"]);
    assert!(said.contains("billing both pulls and leases topic orders") && said.contains(puller.name()), "{said}");
    leaser.close();
    wait_for_findings(&cluster, &[]);

    // Their heartbeats do not tell these two apart.
    let mode = json!({"topic": "orders", "consumerGroup": "billing", "mode": "POP"});
    cluster.raw().ask(Frame::request(request::SET_MESSAGE_REQUEST_MODE).with_body(mode.to_string()));
    let popper = java.push_consumer(billing().broker_assigns());
    let said = wait_for_findings(&cluster, &["mixed-consumers"]);
    assert!(said.split_once("leased by").is_some_and(|(_, leasers)| leasers.contains(popper.name())), "{said}");
    puller.close();
    java.producer().send_all(spread_over(&queues, 0..4));
    popper.wait_for_numbers(0..4);
    wait_for_findings(&cluster, &[]);
}

#[test]
fn doctor_names_the_topic_that_a_remoting_consumer_waits_for() {
    let cluster = Cluster::serve().nodes(1).start();
    let driver = cluster.driver(Client::Java5);
    let _consumer = driver.push_consumer(Consume::group("billing").topic("odrers"));
    let said = wait_for_findings(&cluster, &["missing-topic"]);
    assert!(said.contains("billing waits for topic \"odrers\""), "{said}");
    assert!(cluster.name_port(1).route("odrers").is_none());
    cluster.create_topic("odrers", 1);
    wait_for_findings(&cluster, &[]);
}
