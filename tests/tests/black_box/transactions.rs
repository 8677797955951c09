//! A half message becomes visible once if it is committed, and otherwise never.

use std::collections::BTreeSet;

use ferrymq_tests::Verdict::{Commit, Rollback, Unknown};
use ferrymq_tests::{
    Check, Client, Cluster, ClusterBuilder, Consume, Driver, Load, Message, Mode, NAME_PORT, Produce, Producer, Raw,
    acknowledged, for_clients, numbers, property, wait,
};

const IMMUNITY: &str = "CHECK_IMMUNITY_TIME_IN_SECONDS";
const CHECK_TIMES: &str = "TRANSACTION_CHECK_TIMES";
const ABANDONED: &str = "TRANS_CHECK_MAX_TIME_TOPIC";

/// A slow answer costs a transaction nothing here.
fn checking_often(cluster: ClusterBuilder) -> Cluster {
    let cluster = cluster.set("transaction.first_check", "1s").set("transaction.check_interval", "1s");
    cluster.set("transaction.max_checks", 1000).start()
}

/// A client's own resend would be a second transaction.
fn bank(driver: &Driver, group: &str) -> Producer {
    driver.producer_with(Produce::group(group).transactional().retries(0))
}

fn checks_of(producer: &Producer, number: u64) -> Vec<Check> {
    Vec::from_iter(producer.checks().into_iter().filter(|check| check.message.number == Some(number)))
}

/// Waits until the one queue of `payments` holds each of `numbers`.
#[track_caller]
fn wait_for_commits(cluster: &Cluster, numbers: impl IntoIterator<Item = u64>) {
    let (raw, mut missing, mut offset) = (cluster.raw(), BTreeSet::from_iter(numbers), 0);
    wait::for_value("the number of missing commits", 0, || {
        while let records @ [_, ..] = &raw.pull("payments", 0, offset)[..] {
            offset += records.len() as u64;
            for number in records.iter().filter_map(|record| property(record, "n")) {
                missing.remove(&number.parse().unwrap());
            }
        }
        missing.len()
    });
}

for_clients!(the_producer_decides_at_once_or_when_asked);
fn the_producer_decides_at_once_or_when_asked(client: Client) {
    let cluster = checking_often(Cluster::dev());
    cluster.create_topic("payments", 1);
    let driver = cluster.driver(client);
    let (bank, ledger) = (bank(&driver, "bank"), driver.push_consumer(Consume::group("ledger").topic("payments")));
    let payment = |number| Message::numbered("payments", number).tag("card").key("p-{n}");

    let sends = [
        payment(0).local(Commit).checks(&[Commit]),
        payment(1).local(Rollback).checks(&[Rollback]),
        payment(2).local(Unknown).checks(&[Commit]).size(10_000),
        payment(3).local(Unknown).checks(&[Rollback]),
        payment(4).local(Unknown),
        payment(5).local(Unknown).checks(&[Unknown, Unknown, Commit]),
    ]
    .map(|message| bank.send_in_transaction(message));

    let deliveries = ledger.wait_for_numbers([0, 2, 5]);
    assert_eq!(cluster.assert_replicas_agree("payments").numbers(), [0, 2, 5]);
    for delivery in &deliveries {
        let number = delivery.number.unwrap();
        assert_eq!((&*delivery.topic, &delivery.msg_id), ("payments", &sends[number as usize].msg_id));
        assert_eq!((delivery.tag.as_deref(), &delivery.keys[0]), (Some("card"), &format!("p-{number}")));
    }
    let asked = &checks_of(&bank, 2)[0].message;
    assert_eq!((&*asked.topic, &asked.properties["UNIQ_KEY"], asked.intact), ("payments", &sends[2].msg_id, true));
    assert!(asked.received_ms >= asked.born_ms + 1000, "early: {asked:?}");

    bank.answer_checks([1, 3, 4], Commit);
    ledger.wait_for_numbers([4]);
    assert_eq!(cluster.assert_replicas_agree("payments").numbers(), [0, 2, 5, 4]);
}

for_clients!(an_undecided_half_is_set_aside_after_its_immunity_and_all_its_checks);
fn an_undecided_half_is_set_aside_after_its_immunity_and_all_its_checks(client: Client) {
    let cluster = Cluster::dev().set("transaction.first_check", "100ms").set("transaction.check_interval", "300ms");
    let cluster = cluster.set("transaction.max_checks", 3).start();
    cluster.create_topic("payments", 1);
    let driver = cluster.driver(client);
    let bank = bank(&driver, "bank");

    let sent = bank.send_in_transaction(Message::numbered("payments", 0).local(Unknown).property(IMMUNITY, 3));

    Raw::connect((cluster.address(), NAME_PORT)).wait_for_route(ABANDONED, Cluster::GROUP);
    let abandoned = driver.push_consumer(Consume::group("operator").topic(ABANDONED)).wait_for_numbers([0]);
    assert_eq!((numbers(&abandoned), &abandoned[0].msg_id), (vec![0], &sent.msg_id));
    assert_eq!((&*abandoned[0].properties["REAL_TOPIC"], &*abandoned[0].properties[CHECK_TIMES]), ("payments", "3"));
    assert_eq!(cluster.raw().max_offset("payments", 0), 0);

    let mut checks = bank.wait_for_checks(3);
    // Go handles each in a goroutine of its own.
    checks.sort_by_key(|check| check.message.properties[CHECK_TIMES].clone());
    let counts = Vec::from_iter(checks.iter().map(|check| &*check.message.properties[CHECK_TIMES]));
    assert_eq!(counts, ["1", "2", "3"]);
    for (Check { message, .. }, delay_ms) in checks.iter().zip([3000, 3300, 3600]) {
        assert!(message.received_ms >= message.born_ms + delay_ms, "early: {message:?}");
    }
}

for_clients!(a_half_without_a_producer_waits_for_one_on_any_node_and_holds_up_no_other);
fn a_half_without_a_producer_waits_for_one_on_any_node_and_holds_up_no_other(client: Client) {
    const OTHERS: u64 = 2000;
    let cluster = checking_often(Cluster::serve().with_own_clocks());
    cluster.create_topic("payments", 1);
    let followers = cluster.others(cluster.leader());
    let payment = |local| Message::template("payments").local(local).checks(&[Commit]).property(IMMUNITY, 3600);
    let payments = |templates, numbers| Load::cycle(templates, numbers).mode(Mode::Transaction).threads(8);

    cluster.steer_to(followers[0]);
    let crashing = cluster.driver(client);
    bank(&crashing, "branch").send_all(payments(vec![payment(Unknown)], 0..1));
    crashing.kill();
    let driver = cluster.driver(client);
    bank(&driver, "bank").send_all(payments(vec![payment(Commit), payment(Unknown)], 1..OTHERS));
    cluster.set_clocks(&cluster.nodes(), 2);
    wait_for_commits(&cluster, 1..OTHERS);
    assert!(!cluster.assert_replicas_agree("payments").numbers().contains(&0));

    cluster.steer_to(followers[1]);
    let successor = bank(&driver, "branch");
    successor.send_all(payments(vec![payment(Commit)], OTHERS..OTHERS + 1));
    wait_for_commits(&cluster, [0, OTHERS]);
    cluster.assert_replicas_agree("payments").assert_holds_once(0..=OTHERS);
    assert_eq!(successor.wait_for_checks(1)[0].message.properties[CHECK_TIMES], "1", "a check of nobody has counted");
}

#[test]
fn a_decided_transaction_is_neither_checked_nor_delivered_again() {
    const TRANSACTIONS: usize = 10_000;
    const PROBE: u64 = 1_000_000;
    let cluster = checking_often(Cluster::dev());
    cluster.create_topic("payments", 1);
    let bank = bank(&cluster.driver(Client::Java5), "bank");
    let payments = Vec::from([Commit, Unknown].map(|it| Message::template("payments").local(it).checks(&[Commit])));

    let load = bank.start_load(Load::cycle(payments, 0..PROBE).mode(Mode::Transaction).threads(32));
    load.wait_for(TRANSACTIONS);
    let committed = BTreeSet::from_iter(acknowledged(&load.stop()));
    wait_for_commits(&cluster, committed.iter().copied());

    // The client answers in order, so the probe's first check comes after all that were on their way.
    bank.send_in_transaction(Message::numbered("payments", PROBE).local(Unknown).checks(&[Unknown, Unknown, Commit]));
    wait_for_commits(&cluster, [PROBE]);
    let asked = bank.checks().into_iter().filter_map(|check| check.message.number);
    let again = Vec::from_iter(asked.skip_while(|&number| number != PROBE).filter(|it| committed.contains(it)));
    assert_eq!(again, [0; 0]);
    cluster.assert_replicas_agree("payments").assert_holds_once(committed);
}

for_clients!(open_transactions_survive_the_leader);
fn open_transactions_survive_the_leader(client: Client) {
    let cluster = checking_often(Cluster::serve());
    cluster.create_topic("payments", 1);
    let bank = bank(&cluster.driver(client), "bank");
    // Even numbers commit. A decision can be lost with the leader, so a check repeats it.
    let verdicts = [(Commit, Commit), (Rollback, Rollback), (Unknown, Commit), (Unknown, Rollback)];
    let payments = verdicts.map(|(local, later)| Message::template("payments").local(local).checks(&[later]));

    let load = bank.start_load(Load::cycle(payments.into(), 0..1_000_000).mode(Mode::Transaction).threads(8).rate(500));
    bank.wait_for_checks(100);
    cluster.kill_leader();
    load.wait_for_more(500);
    let committed = Vec::from_iter(acknowledged(&load.stop()).into_iter().filter(|number| number % 2 == 0));

    wait_for_commits(&cluster, committed.iter().copied());
    let payments = cluster.assert_replicas_agree("payments");
    payments.assert_holds_once(committed);
    assert_eq!(payments.numbers().into_iter().find(|number| number % 2 == 1), None, "it was rolled back");
}
