//! What applications and tools expect of a RocketMQ broker, though no request's definition says so.

use std::collections::BTreeSet;
use std::time::Duration;

use ferrymq_tests::{
    BROKER_PORT, Caller, Client, Cluster, Consume, Load, Message, Raw, StockBroker, for_clients, now_ms, numbers,
    property, wait,
};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};
use serde_json::Value;

const HOUR_MS: u64 = 3_600_000;
/// The group that `mqadmin` and the dashboard read as.
const TOOLS: &str = "TOOLS_CONSUMER";

/// Its body is its id. `properties` are given as in `DELAY=1 TAGS=new`.
fn message(topic: &str, id: &str, properties: &str) -> Frame {
    let properties = format!("UNIQ_KEY={id} {properties}").replace('=', "\x01").replace(' ', "\x02");
    Raw::send_request(topic, 0, id.to_owned()).with("properties", properties)
}

fn records(raw: &Raw, topic: &str) -> Vec<Record> {
    let answer = raw.call(Raw::pull_request(topic, 0, 0).with("consumerGroup", TOOLS));
    assert_ne!(answer.code, response::SUBSCRIPTION_GROUP_NOT_EXIST);
    Record::decode_all(answer.body).unwrap()
}

/// Waits until the topic holds these messages, in any order, and no other.
#[track_caller]
fn wait_for_ids(raw: &Raw, topic: &str, ids: &str) {
    let expected = BTreeSet::from_iter(ids.split_whitespace().map(str::to_owned));
    wait::for_value(&format!("the messages of {topic}"), expected, || {
        records(raw, topic).iter().map(|record| property(record, "UNIQ_KEY").unwrap().to_owned()).collect()
    });
}

#[test]
fn ferrymq_keeps_them() {
    let cluster = Cluster::serve().nodes(1).set("consumer_group.auto_create", "false").start();
    keeps_them(&cluster.raw());
}

#[test]
fn a_stock_broker_keeps_them() {
    let broker = StockBroker::standalone(&["autoCreateSubscriptionGroup=false"]);
    keeps_them(&broker.raw());
}

fn keeps_them(raw: &Raw) {
    for topic in ["orders", "refunds", "reminders", "forwarded"] {
        raw.create_topic(topic, 1);
    }
    the_built_in_groups_exist(raw);
    raw.ask(message("reminders", "seconds", "TIMER_DELAY_SEC=2"));
    raw.ask(message("reminders", "millis", "TIMER_DELAY_MS=2000"));
    a_cancel_takes_back_its_timer(raw);
    a_forwarded_timer_does_not_wait(raw);
    a_send_to_the_retry_topic_has_counted_its_failure(raw);
}

fn the_built_in_groups_exist(raw: &Raw) {
    let listed = raw.ask(Frame::request(request::GET_ALL_SUBSCRIPTIONGROUP_CONFIG));
    let listed: Value = serde_json::from_slice(&listed.body).unwrap();
    let names = BTreeSet::from_iter(listed["subscriptionGroupTable"].as_object().unwrap().keys().map(String::as_str));
    let expected = "CID_ONS-HTTP-PROXY CID_ONSAPI_OWNER CID_ONSAPI_PERMISSION CID_ONSAPI_PULL CID_RMQ_SYS_TRANS \
                    FILTERSRV_CONSUMER SELF_TEST_C_GROUP TOOLS_CONSUMER";
    assert_eq!(names, expected.split_whitespace().collect());
    raw.ask(Raw::offset_request(TOOLS, "orders", 0, 0));
    assert_eq!(raw.call(Raw::pull_request("orders", 0, 0)).code, response::SUBSCRIPTION_GROUP_NOT_EXIST);
}

fn a_cancel_takes_back_its_timer(raw: &Raw) {
    // RocketMQ goes by whole seconds, so this is early in one.
    let due = now_ms() / 1000 * 1000 + 6200;
    let at = |time: u64| format!("TIMER_DELIVER_MS={time}");
    let cancel = |topic, id: &str, delay: &str| {
        raw.call(message(topic, &format!("cancel-{id}"), &format!("TIMER_DEL_UNIQKEY={id} {delay}"))).code
    };
    for id in ["exact", "near", "resent", "resent", "elsewhere", "far", "late", "plain", "kept"] {
        raw.ask(message("orders", id, &at(due)));
    }
    for (topic, id, delay, code) in [
        ("orders", "exact", at(due), response::SUCCESS),
        ("orders", "exact", at(due), response::SUCCESS),
        ("orders", "near", at(due + 500), response::SUCCESS),
        ("orders", "resent", at(due), response::SUCCESS),
        ("refunds", "elsewhere", at(due), response::SUCCESS),
        ("orders", "unknown", at(due), response::SUCCESS),
        ("orders", "far", at(due + 1000), response::SUCCESS),
        ("orders", "late", at(1), response::MESSAGE_ILLEGAL),
        // Without a time of its own it is an ordinary message.
        ("orders", "plain", String::new(), response::SUCCESS),
        ("orders", "level", "DELAY=1".to_owned(), response::SUCCESS),
    ] {
        assert_eq!(cancel(topic, id, &delay), code, "{id}");
    }
    raw.ask(message("orders", "last", &at(due + 2000)));
    wait_for_ids(raw, "orders", "far late plain kept cancel-plain cancel-level last");
    wait_for_ids(raw, "refunds", "");
}

fn a_forwarded_timer_does_not_wait(raw: &Raw) {
    wait_for_ids(raw, "reminders", "seconds millis");
    for record in records(raw, "reminders") {
        let forward = |more: &str| {
            let properties = format!("{}\x02{more}", str::from_utf8(&record.properties).unwrap());
            raw.ask(Raw::send_request("forwarded", 0, record.body.clone()).with("properties", properties))
        };
        forward("");
        // With an hour to wait, it would not arrive during the test.
        forward("TIMER_DELAY_SEC\x013600");
        forward("DELAY\x0118");
    }
    wait::for_value("the forwarded timers", 4, || raw.max_offset("forwarded", 0));
}

fn a_send_to_the_retry_topic_has_counted_its_failure(raw: &Raw) {
    raw.ask(Frame::request(request::UPDATE_AND_CREATE_SUBSCRIPTIONGROUP).with_body(r#"{"groupName":"billing"}"#));
    raw.create_topic("%RETRY%billing", 1);
    for (failures, limit) in [(0, Some(0)), (1, Some(0)), (1, Some(1)), (2, Some(1)), (16, None), (17, None)] {
        let id = format!("{failures}/{}", limit.unwrap_or(16));
        let send = message("%RETRY%billing", &id, "").with("reconsumeTimes", failures);
        raw.ask(limit.into_iter().fold(send, |send, limit| send.with("maxReconsumeTimes", limit)));
    }
    wait_for_ids(raw, "%RETRY%billing", "0/0 1/1 16/16");
    wait_for_ids(raw, "%DLQ%billing", "1/0 2/1 17/16");
}

#[test]
fn a_cancel_reaches_only_timers_that_it_names_and_its_sender_could_have_sent() {
    let cluster = Cluster::serve().nodes(1).with_administrator().set("timer.levels", "1h").start();
    for topic in ["orders", "payroll"] {
        cluster.create_topic(topic, 1);
    }
    let (root, shop) = (cluster.raw(), cluster.create_user("shop", &["publish topic:orders"]));
    let shop = Raw::connect_as(&shop, (cluster.address(), BROKER_PORT));
    let pending = || cluster.run(1, "timer list --json").matches("due_millis").count();
    let timer = &format!("TIMER_DELIVER_MS={}", now_ms() + HOUR_MS);
    let cancel = |topic, key: &str| message(topic, "cancel", &format!("{timer} TIMER_DEL_UNIQKEY={key}"));

    root.ask(message("%RETRY%billing", "a", "DELAY=1"));
    root.ask(message("orders", "a", "DELAY=1"));
    root.ask(message("orders", "a", timer));
    root.ask(message("payroll", "a", timer));
    shop.ask(cancel("orders", "payroll+a"));
    assert_eq!(shop.call(cancel("payroll", "a")).code, response::NO_PERMISSION);
    assert_eq!(pending(), 4);
    shop.ask(cancel("orders", "a"));
    assert_eq!(pending(), 3);
    root.ask(cancel("orders", "payroll+a"));
    assert_eq!(pending(), 2);
    // The retry and the message with a level are no timers.
    root.ask(cancel("orders", "a"));
    assert_eq!(pending(), 2);

    // A cancel need not wait for its timer's answer, and an id may have a plus sign.
    let sent = root.start_call(message("orders", "b+c", timer));
    root.ask(cancel("orders", "b+c"));
    assert_eq!((sent().unwrap().code, pending()), (response::SUCCESS, 2));

    assert_eq!(root.call(cancel("absent", "a").with("defaultTopicQueueNums", -1)).code, response::TOPIC_NOT_EXIST);
    let half = message("orders", "half", &format!("{timer} TIMER_DEL_UNIQKEY=a TRAN_MSG=true"));
    assert_eq!(root.call(half).code, response::MESSAGE_ILLEGAL);
}

for_clients!(a_client_cancels_one_timer_and_forwards_another);
fn a_client_cancels_one_timer_and_forwards_another(client: Client) {
    let cluster = Cluster::serve().with_own_clocks().start();
    cluster.create_topic("orders", 1);
    cluster.create_topic("forwarded", 1);
    let driver = cluster.driver(client);
    let (producer, hour) = (driver.producer(), Duration::from_millis(HOUR_MS));

    let due = now_ms() + HOUR_MS;
    let [first, second] = [0, 1].map(|number| producer.send(Message::numbered("orders", number).deliver_at(due)));
    for key in [first.msg_id, format!("orders+{}", second.msg_id)] {
        producer.send(Message::numbered("orders", 9).deliver_at(due).property("TIMER_DEL_UNIQKEY", key));
    }
    producer.send(Message::numbered("orders", 2).delay(hour));
    cluster.set_clocks(&cluster.nodes(), 2);
    let deliveries = driver.push_consumer(Consume::group("billing").topic("orders")).wait_for_numbers([2]);
    assert_eq!(numbers(&deliveries), [2]);

    let (properties, copy) = (deliveries[0].properties.iter(), Message::numbered("forwarded", 2));
    assert_eq!(deliveries[0].properties["TIMER_DELAY_MS"], HOUR_MS.to_string());
    producer.send(properties.fold(copy, |copy, (name, value)| copy.property(name, value)));
    assert_eq!((cluster.raw().max_offset("orders", 0), cluster.raw().max_offset("forwarded", 0)), (1, 1));
}

for_clients!(a_failure_that_cannot_be_sent_back_gets_its_one_retry: java4, java5);
fn a_failure_that_cannot_be_sent_back_gets_its_one_retry(client: Client) {
    let cluster = Cluster::serve().nodes(1).set("timer.levels", "100ms").start();
    cluster.create_topic("orders", 1);
    let (driver, raw) = (cluster.driver(client), cluster.raw());
    driver.producer().send(Message::numbered("orders", 0));
    let billing = Consume::group("billing").topic("orders").fail_first(1).max_reconsume_times(1);
    let consumer = driver.push_consumer(billing.work(Duration::from_secs(2)));

    // The message goes while the listener has it, so the send-back fails, and the client sends its own copy.
    consumer.wait_for(1);
    raw.ask(Frame::request(request::DELETE_TOPIC_IN_BROKER).with("topic", "orders"));
    let deliveries = consumer.wait_for_numbers([0]);
    assert_eq!(Vec::from_iter(deliveries.iter().map(|it| it.reconsume_times)), [0, 1]);
    assert_eq!(raw.max_offset("%RETRY%billing", 0), 1);
}

#[test]
fn mqadmin_reads_as_its_own_group_and_an_ordered_topic_can_change() {
    let cluster = Cluster::serve().nodes(1).set("consumer_group.auto_create", "false").start();
    let (mqadmin, driver) = (cluster.mqadmin(), cluster.driver(Client::Java5));
    let run = |command| mqadmin.run(&Caller::nobody(), command);
    run("updateTopic -c DefaultCluster -t orders -r 4 -w 4 -o true");
    assert!(run("updateOrderConf -m get -t orders").contains("broker-a:4"));

    for (queues, is_recreated) in [(8, false), (1, true)] {
        if is_recreated {
            cluster.run(1, "topic delete orders --force");
        }
        cluster.create_topic("orders", queues);
        let port = cluster.name_port(1);
        wait::for_value("the route", queues, || port.wait_for_route("orders", Cluster::GROUP).write_queue_nums);
        let sent = driver.producer().send_all(Load::new(Message::template("orders"), 0..16));
        let used = BTreeSet::from_iter(sent.iter().flat_map(|it| &it.sent).map(|sent| sent.queue));
        assert_eq!(used, (0..queues).collect());
    }
    assert_eq!(run("printMsg -t orders -b 1").matches("MSGID: ").count(), 16);
}
