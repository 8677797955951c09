//! A pull gets its own consumer's filter, or waits for a heartbeat. It never gets a guess.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use ferrymq_tests::{Client, Cluster, Consume, Filter, Message, Raw, for_clients, frame, sorted_numbers, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, Language, request, response};
use serde_json::json;

const EU: &str = "region = 'eu'";
const US: &str = "region = 'us'";

/// The even numbers are for `eu`, and the odd ones for `us`.
fn order(number: u64) -> Message {
    let region = ["eu", "us"][number as usize % 2];
    Message::numbered("orders", number).tag(region).property("region", region)
}

fn join(raw: &Raw, group: &str, model: &str, sql: &str, version: i64) {
    let subscription = json!({"topic": "orders", "subString": sql, "expressionType": "SQL92", "subVersion": version});
    let consumer = json!({"groupName": group, "messageModel": model, "subscriptionDataSet": [subscription]});
    let body = json!({"clientID": format!("{group}-{version}"), "consumerDataSet": [consumer]});
    raw.ask(Frame::request(request::HEART_BEAT).with_body(body.to_string()));
}

/// The bodies, or the code of the refusal.
fn pulled(raw: &Raw, request: Frame) -> Result<String, i32> {
    let answer = raw.call(request);
    if answer.code != response::SUCCESS {
        return Err(answer.code);
    }
    let records = Record::decode_all(answer.body).unwrap();
    Ok(Vec::from_iter(records.iter().map(|it| String::from_utf8_lossy(&it.body))).join(" "))
}

#[test]
fn a_connection_without_a_heartbeat_gets_only_what_is_safe() {
    let cluster = Cluster::serve().nodes(1).start();
    cluster.create_topic("orders", 1);
    let [eu, us, billing, unknown] = [(); 4].map(|()| cluster.raw());
    for region in ["eu", "us"] {
        unknown.ask(Raw::send_request("orders", 0, region).with("properties", format!("region\u{1}{region}\u{2}")));
    }
    join(&eu, "caches", "BROADCASTING", EU, 1);
    join(&us, "caches", "BROADCASTING", US, 2);
    join(&billing, "billing", "CLUSTERING", EU, 3);

    let pull = |group| Raw::pull_request("orders", 0, 0).with("consumerGroup", group);
    let java =
        |group, kind, version| pull(group).with("sysFlag", 0).with("expressionType", kind).with("subVersion", version);
    let go = |group| Frame { language: Language::Go, ..java(group, "TAG", 0) };
    let go_poll = |group, filter| Frame { language: Language::Go, ..pull(group).with("subscription", filter) };
    let waits = Err(response::SUBSCRIPTION_NOT_EXIST);
    let cases = [
        (&eu, go("caches"), Ok("eu")),
        (&us, go("caches"), Ok("us")),
        (&eu, java("caches", "SQL92", 2), Err(response::SUBSCRIPTION_NOT_LATEST)),
        (&unknown, go("caches"), waits),
        (&unknown, java("caches", "SQL92", 1), Ok("eu")),
        (&unknown, java("caches", "SQL92", 7), waits),
        // The client filters by tag again.
        (&unknown, java("caches", "TAG", 7), Ok("eu us")),
        (&unknown, go("billing"), Ok("eu")),
        (&unknown, go("expired"), waits),
        (&unknown, go_poll("billing", EU), Ok("eu")),
        (&unknown, go_poll("expired", EU), waits),
        (&unknown, go_poll("expired", "*"), Ok("eu us")),
        (&unknown, go_poll("expired", "paid"), Err(response::PULL_RETRY_IMMEDIATELY)),
    ];
    for (number, (raw, request, expected)) in cases.into_iter().enumerate() {
        assert_eq!(pulled(raw, request), expected.map(str::to_owned), "case {number}");
    }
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
