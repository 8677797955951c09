//! An application on rocketmq-spring-boot-starter. It is slow to start, so one serves for all features.

use std::time::Duration;

use ferrymq_tests::{Cluster, Delivery, Message, Spring, Tuning, Verdict, numbers, texts};

#[test]
fn a_spring_application_runs_unchanged() {
    let cluster = Cluster::dev().set("timer.levels", "700ms,1h,300ms").set("transaction.first_check", "1s").start();
    let spring = cluster.spring(Tuning::default());

    sends_in_every_mode(&spring);
    filters(&spring);
    keeps_order(&spring);
    delays_and_retries(&spring);
    decides_transactions(&spring);
    assert_eq!(cluster.assert_replicas_agree("spring-plain").0.len(), 10);

    let reply = spring.template().request(Message::text("spring-requests", "hello"), Duration::from_secs(30));
    assert_eq!(reply.unwrap().text, "re:hello");
    spring.template().send(Message::text("spring-polled", "hello"));
    assert_eq!(texts(&spring.receiver().poll_for(1)), ["hello"]);
}

fn plain(number: u64) -> Message {
    Message::numbered("spring-plain", number)
}

fn sorted(deliveries: &[Delivery]) -> Vec<u64> {
    let mut numbers = numbers(deliveries);
    numbers.sort_unstable();
    numbers
}

fn sends_in_every_mode(spring: &Spring) {
    let template = spring.template();
    template.send(plain(0).size(10_000));
    template.send_async(plain(1));
    template.send_oneway(plain(2));
    template.send_batch(&[plain(3), plain(4)]);
    assert_eq!(sorted(&spring.listener("spring-plain").wait_for_numbers(0..5)), [0, 1, 2, 3, 4]);
}

/// All go to one queue, and those that pass come last.
fn filters(spring: &Spring) {
    let template = spring.template();
    for (number, (tag, amount)) in (0..).zip([("blue", 10), ("red", 11), ("green", 99)]) {
        template.send(Message::numbered("spring-tags", number).tag(tag).sharding_key("one"));
        template.send(Message::numbered("spring-sql", number).property("amount", amount).sharding_key("one"));
    }
    for topic in ["spring-tags", "spring-sql"] {
        assert_eq!(sorted(&spring.listener(topic).wait_for_numbers([1, 2])), [1, 2], "in {topic}");
    }
}

fn keeps_order(spring: &Spring) {
    for number in 0..40 {
        spring.template().send(Message::numbered("spring-orderly", number).sharding_key(&(number % 2).to_string()));
    }
    let mut received = numbers(&spring.listener("spring-orderly").wait_for_numbers(0..40));
    received.sort_by_key(|number| number % 2);
    assert_eq!(received, Vec::from_iter((0..40).step_by(2).chain((1..40).step_by(2))));
}

fn delays_and_retries(spring: &Spring) {
    let template = spring.template();
    template.send(plain(10).delay_level(1));
    template.send(plain(11).delay(Duration::from_millis(900)));
    template.send(plain(12).fail_first(1));
    let deliveries = spring.listener("spring-plain").wait_for_numbers(10..13);
    for (number, delay_ms, retries) in [(10, 700, 0), (11, 900, 0), (12, 300, 1)] {
        let last = deliveries.iter().rfind(|delivery| delivery.number == Some(number)).unwrap();
        assert!(last.received_ms >= last.born_ms + delay_ms && last.reconsume_times == retries, "{last:?}");
    }
}

fn decides_transactions(spring: &Spring) {
    let template = spring.template();
    template.send_in_transaction(plain(20).local(Verdict::Rollback));
    template.send_in_transaction(plain(21).local(Verdict::Commit));
    template.send_in_transaction(plain(22).local(Verdict::Unknown).checks(&[Verdict::Commit]));
    assert!(!numbers(&spring.listener("spring-plain").wait_for_numbers([21, 22])).contains(&20));
}
