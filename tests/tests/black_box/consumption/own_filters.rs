//! A pull gets its own consumer's filter, or waits for a heartbeat. It never gets a guess.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ferrymq_tests::{Client, Cluster, Consume, Filter, Message, for_clients, frame, sorted_numbers, wait};
use ferrymq_wire::{request, response};

const EU: &str = "region = 'eu'";
const US: &str = "region = 'us'";

/// The even numbers are for `eu`, and the odd ones for `us`.
fn order(number: u64) -> Message {
    let region = ["eu", "us"][number as usize % 2];
    Message::numbered("orders", number).tag(region).property("region", region)
}

for_clients!(broadcasting_members_each_get_their_own: java4, java5, go);
fn broadcasting_members_each_get_their_own(client: Client) {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(client);
    let member =
        |filter| driver.push_consumer(Consume::group("caches").subscribe("orders", filter).broadcasting().threads(1));
    let members = [(member(Filter::Sql(EU)), 0), (member(Filter::Tags("eu")), 0), (member(Filter::Sql(US)), 1)];
    let producer = driver.producer();
    (0..10).for_each(|number| drop(producer.send(order(number))));

    for (member, first) in members {
        let own = Vec::from_iter((first..10).step_by(2));
        assert_eq!(sorted_numbers(&member.wait_for_numbers(own.clone())), own);
    }
    cluster.run(1, "doctor");
}

#[test]
fn a_go_consumer_keeps_its_sql_after_its_grace_has_ended() {
    let cluster = Cluster::serve().nodes(1).set("client_grace", "100ms").start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(Client::Go);
    let group = |name| Consume::group(name).subscribe("orders", Filter::Sql(EU)).threads(1);
    let (pushed, polled) = (driver.push_consumer(group("billing")), driver.lite_consumer(group("audit")));
    let producer = driver.producer();
    producer.send(order(0));
    pushed.wait_for_numbers([0]);
    assert_eq!(sorted_numbers(&polled.poll_for(1)), [0]);

    // A planned stop answers the parked pulls, so the next ones come long before a heartbeat.
    let members = frame(request::GET_CONSUMER_LIST_BY_GROUP, "consumerGroup=billing");
    wait::until("a restart that no heartbeat follows at once", || {
        cluster.stop(&[1]);
        cluster.restart(&[1]);
        cluster.wait_ready();
        let (raw, start) = (cluster.raw(), Instant::now());
        let has_left = || raw.call(members.clone()).code != response::SUCCESS;
        wait::until("the grace to end", || has_left() || start.elapsed() > Duration::from_secs(4));
        has_left()
    });
    for number in 1..9 {
        wait::for_ok("a send", || producer.try_send(order(number)));
    }

    let mut handled = sorted_numbers(&pushed.wait_for_numbers([2, 4, 6, 8]));
    handled.dedup();
    assert_eq!(handled, [0, 2, 4, 6, 8]);
    let mut handled = BTreeSet::from([0]);
    wait::until("the last poll", || {
        handled.extend(sorted_numbers(&polled.poll_for(1)));
        handled.contains(&8)
    });
    assert_eq!(handled, [0, 2, 4, 6, 8].into());
}
