//! A bad request gets RocketMQ's code and a remark that names the value and the limit, and does no harm.

mod odd_headers;

use ferrymq_tests::{Client, Cluster, Consume, Failure, Filter, Message, Produce, for_clients, wait};
use ferrymq_wire::response::{INVALID_PARAMETER, MESSAGE_ILLEGAL, NO_PERMISSION, SUBSCRIPTION_PARSE_FAILED};

#[track_caller]
fn assert_refused(refusal: &Failure, code: i32, words: &[&str]) {
    let remark = refusal.remark.as_deref().unwrap_or_default();
    assert!(refusal.code == Some(code) && words.iter().all(|word| remark.contains(word)), "{refusal:?}");
}

for_clients!(a_client_is_told_what_is_wrong);
fn a_client_is_told_what_is_wrong(client: Client) {
    let cluster = Cluster::dev().start();
    cluster.create_topic("orders", 1);
    let driver = cluster.driver(client);
    let producer = driver.producer_with(Produce::group("shop").max_message_size(64 << 20).timeout(wait::PATIENCE));
    let refusal = |message| producer.try_send(message).unwrap_err();
    let order = || Message::numbered("orders", 0);

    // It is still too large once the client has compressed it.
    assert_refused(&refusal(order().size(8 << 20)), MESSAGE_ILLEGAL, &["body", "4194304"]);
    assert_refused(&refusal(order().property("note", "x".repeat(40_000))), MESSAGE_ILLEGAL, &["properties", "32767"]);
    assert_refused(
        &refusal(order().property("TIMER_DELAY_SEC", "soon")),
        MESSAGE_ILLEGAL,
        &["TIMER_DELAY_SEC", "soon"],
    );
    let too_far = order().property("TIMER_DELAY_SEC", 40_000_000);
    assert_refused(&refusal(too_far), MESSAGE_ILLEGAL, &["40000000", "timer.max_delay", "31536000000"]);

    // Java refuses these names by itself, and only Java has a filter checked before it starts.
    if client == Client::Go {
        let to = |topic: &str| refusal(Message::text(topic, "hello"));
        assert_refused(&to("new.orders"), INVALID_PARAMETER, &["new.orders", "'.'"]);
        assert_refused(&to(&"x".repeat(128)), INVALID_PARAMETER, &["xxxx", "128", "127"]);
        for topic in ["SCHEDULE_TOPIC_XXXX", "RMQ_SYS_TRANS_HALF_TOPIC"] {
            assert_refused(&to(topic), NO_PERMISSION, &[topic]);
        }
    } else {
        let malformed = Consume::group("billing").subscribe("orders", Filter::Sql("amount >> 10"));
        assert_refused(&driver.try_push_consumer(malformed).err().unwrap(), SUBSCRIPTION_PARSE_FAILED, &[">> 10"]);
    }

    producer.send(Message::numbered("orders", 1));
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), [1]);
}
