//! The broker selects messages by tag and by SQL92, and says what is wrong with a filter that it refuses.

use ferrymq_tests::{
    Client, Cluster, Consume, Delivery, Filter, Message, PullStatus, Tuning, for_clients, numbers, texts, wait,
};
use ferrymq_wire::{Frame, request, response};
use serde_json::json;

fn sorted_texts(deliveries: &[Delivery]) -> String {
    let mut texts = texts(deliveries);
    texts.sort_unstable();
    texts.concat()
}

for_clients!(tags_are_compared_as_strings: java4, java5, go, cpp);
fn tags_are_compared_as_strings(client: Client) {
    let cluster = Cluster::serve().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver(client);
    let group = |name| Consume::group(name).subscribe("orders", Filter::Tags("Aa || größe||已付"));
    let (push, producer) = (driver.push_consumer(group("push")), driver.producer());
    // In Java, "Aa" and "BB" have one hash code.
    for (tag, number) in ["BB", "Aa", "aa", "größe", "已付", "BB"].into_iter().zip(0..) {
        producer.send(Message::numbered("orders", number).tag(tag));
    }
    producer.send(Message::numbered("orders", 6));

    assert_eq!(push.wait_for_numbers([1, 3, 4]).len(), 3);
    // Clients filter again, but what they dropped would have used up a pull of one message.
    let pull = driver.pull_consumer(group("pull"));
    for (offset, number) in [(0, 1), (2, 3), (4, 4)] {
        let pulled = pull.pull(queue, offset, 1).unwrap();
        assert_eq!((numbers(&pulled.messages), pulled.next), (vec![number], number + 1));
    }
    let rest = pull.pull(queue, 5, 1).unwrap();
    assert_eq!((rest.status, rest.next), (PullStatus::NothingMatched, 7));
}

for_clients!(sql_lets_through_only_what_is_true);
fn sql_lets_through_only_what_is_true(client: Client) {
    let cases = [
        ("region = 'eu' AND amount > 100", "a"),
        ("region <> 'eu'", "bd"),
        ("NOT (amount > 100)", "b"),
        ("NOT (region = 'eu' AND amount > 100)", "bd"),
        ("region IS NULL OR amount BETWEEN 1 AND 9.5", "bc"),
        ("TAGS IN ('paid', 'lost') AND region NOT IN ('北京')", "a"),
    ];
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver_with(client, Tuning::quick());
    let producer = driver.producer();
    let message = |text| Message::text("orders", text);
    producer.send(message("a").tag("paid").property("region", "eu").property("amount", 250));
    producer.send(message("b").tag("new").property("region", "us").property("amount", 7));
    producer.send(message("c").tag("paid").property("amount", 300));
    producer.send(message("d").tag("paid").property("region", "北京"));
    producer.send(message("z").property("last", true));

    for ((sql, expected), number) in cases.into_iter().zip(0..) {
        let sql = format!("({sql}) OR last = TRUE");
        let group = Consume::group(&format!("case-{number}")).subscribe("orders", Filter::Sql(&sql)).threads(1);
        // A push consumer's filter comes from its heartbeat, and a lite consumer's with each pull. Go's polls call
        // every filter a list of tags.
        let deliveries = match number % 2 == 0 || client == Client::Go {
            true => driver.push_consumer(group).wait_for(expected.len() + 1),
            false => driver.lite_consumer(group).poll_for(expected.len() + 1),
        };
        assert_eq!(sorted_texts(&deliveries), format!("{expected}z"), "{sql}");
    }
}

for_clients!(a_malformed_filter_is_refused_with_its_place);
fn a_malformed_filter_is_refused_with_its_place(client: Client) {
    let cluster = Cluster::serve().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver_with(client, Tuning::quick());
    driver.producer().send(Message::numbered("orders", 0));
    let group = |name, sql| Consume::group(name).subscribe("orders", Filter::Sql(sql)).instance("application");
    let sound = driver.push_consumer(group("sound", "n >= 0"));
    sound.wait_for_numbers([0]);

    // Java has the filter checked before it starts. Go finds out with its first pull.
    let failure = match client {
        Client::Go => driver.pull_consumer(group("malformed", "n != 1")).pull(queue, 0, 1).unwrap_err(),
        _ => driver.try_push_consumer(group("malformed", "n != 1")).err().expect("the consumer has started"),
    };

    assert!(
        failure.text.contains("23") && failure.text.contains("\"n != 1\" is invalid at character 3"),
        "{failure:?}"
    );
    driver.producer().send(Message::numbered("orders", 1));
    sound.wait_for_numbers([1]);
}

for_clients!(a_class_filter_is_refused_in_favour_of_sql: java4, java5);
fn a_class_filter_is_refused_in_favour_of_sql(client: Client) {
    let cluster = Cluster::serve().start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver_with(client, Tuning::quick());
    driver.producer().send(Message::numbered("orders", 0));
    let group = |name, filter| Consume::group(name).subscribe("orders", filter).instance("application");

    let refused = driver.push_consumer(group("legacy", Filter::Class("Wanted")));
    driver.push_consumer(group("billing", Filter::All)).wait_for_numbers([0]);

    let is_warning = |line: &str| ["WARN", "class filter", "SQL92"].iter().all(|part| line.contains(part));
    wait::until("a warning", || cluster.nodes().into_iter().any(|node| cluster.log(node).lines().any(is_warning)));
    assert!(refused.deliveries().is_empty() && driver.admin().members("legacy").is_err());

    // The client writes the answer only to its own log.
    let subscription = json!({"topic": "orders", "subString": "Wanted", "classFilterMode": true});
    let body =
        json!({"clientID": "raw", "consumerDataSet": [{"groupName": "legacy", "subscriptionDataSet": [subscription]}]});
    let answer = cluster.raw().call(Frame::request(request::HEART_BEAT).with_body(body.to_string()));
    assert_eq!(answer.code, response::SUBSCRIPTION_PARSE_FAILED);
    assert!(answer.remark.unwrap().contains("SQL92"));
}
