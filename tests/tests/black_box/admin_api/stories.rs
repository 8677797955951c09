//! What has become of a message, for stock consumers of both protocols.

use std::time::Duration;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{Client, Cluster, Consume, Filter, Message, Produce, Raw, Tuning, Verdict, now_ms, wait};
use serde_json::{Value, json};

use super::{Api, rows};

const HOUR: Duration = Duration::from_hours(1);

fn fate<'a>(story: &'a Value, consumer_group: &str) -> &'a Value {
    story["fates"].as_array().unwrap().iter().find(|fate| fate["consumer_group"] == consumer_group).unwrap()
}

#[test]
fn a_story_follows_its_message() {
    let cluster = Cluster::serve().set("timer.levels", "1h").set("transaction.first_check", "1h").start();
    cluster.create_topic("orders", 1);
    let (driver, sdk) = (cluster.driver_with(Client::Java5, Tuning::quick()), cluster.sdk(Sdk::Go));
    // A node that holds none of the clients' connections has to learn of their pulls.
    let (api, start) = (Api::of(&cluster, cluster.others(cluster.leader())[0]), now_ms());
    let group = |name| Consume::group(name).topic("orders");
    let _consumers = [
        group("content"),
        group("slow").work(HOUR),
        group("failing").fail_first(1),
        group("hasty").fail_first(1).next_delay_level(-1),
        Consume::group("choosy").subscribe("orders", Filter::Tags("paid")),
    ]
    .map(|options| driver.push_consumer(options));
    let producer = driver.producer();
    let sent = producer.send(Message::numbered("orders", 0).size(100_000).tag("new").key("o-1"));

    let id = &sent.msg_id;
    let story = api.wait_for_fates(id, "content:consumed slow:in-flight failing:retrying hasty:dead choosy:filtered");
    let retry = fate(&story, "failing");
    assert!(retry["failures"] == 1 && retry["until_millis"].as_u64() >= Some(start + 3_600_000), "{retry}");
    // The client has compressed it.
    assert_eq!(rows(&json!([story["message"]]), &["topic", "offset", "tag", "body_len"]), ["orders:0:new:100000"]);
    assert_eq!(&api.story(sent.offset_msg_id.as_ref().unwrap())["message"]["id"], id);
    let by_key = api.call("Messages/FindMessages", json!({"key": "o-1"}))["stories"].take();
    assert_eq!(rows(&by_key, &["state"]), ["stored"], "its retry and its dead letter are no stories of their own");
    wait::for_ok("the slow consumer to own its queue", || {
        let slow = api.call("Consumers/DescribeConsumerGroup", json!({"name": "slow"}));
        let queue = slow["queues"].as_array().unwrap().iter().find(|queue| queue["topic"] == "orders").unwrap();
        let is_owner = queue["owner"].is_string() && queue["owner"] == slow["members"][0]["id"];
        if is_owner && queue["lag"]["in_flight"] == 1 { Ok(()) } else { Err(slow) }
    });

    cluster.create_topic("events", 1);
    cluster.raw().ask(Raw::offset_request("simple", "events", 0, 0));
    cluster.raw().ask(Raw::offset_request("pushed", "events", 0, 0));
    let event = producer.send(Message::text("events", "one").fail_first(1)).msg_id;
    api.wait_for_fates(&event, "simple:waiting pushed:waiting");
    let (simple, _pushed) =
        (sdk.simple_consumer("simple", "events", Filter::All), sdk.push_consumer("pushed", "events", Filter::All));
    let received = simple.receive(1, 3600).remove(0);
    assert_eq!(fate(&api.wait_for_fates(&event, "simple:in-flight pushed:retrying"), "pushed")["failures"], 1);
    simple.ack(&received);
    api.wait_for_fates(&event, "simple:consumed");

    let due = start / 1000 + 3600;
    let sdk_producer = sdk.producer("events");
    let timer = sdk_producer.send(grpc::Message::new("events", "later").deliver_at(due));
    assert_eq!(rows(&json!([api.story(&timer.msg_id)]), &["state", "due_millis"]), [format!("parked:{due}000")]);
    let timers = api.call("Messages/ListTimers", json!({"topic": "events"}));
    assert_eq!(timers["timers"][0]["id"], timer.msg_id);
    sdk_producer.recall("events", &timer);
    assert_eq!(api.story(&timer.msg_id)["state"], "withdrawn");

    let shop = driver.producer_with(Produce::group("shop").transactional());
    let halves = [Verdict::Unknown, Verdict::Rollback, Verdict::Commit]
        .map(|verdict| shop.send_in_transaction(Message::text("events", "half").local(verdict)).msg_id);
    wait::for_value("the transactions", ["uncommitted", "withdrawn", "stored"].map(Value::from), || {
        halves.each_ref().map(|id| api.story(id)["state"].take())
    });
    let open = api.call("Messages/ListTransactions", json!({}));
    assert_eq!(rows(&open["transactions"], &["id", "producer_group"]), [format!("{}:shop", halves[0])]);
}
