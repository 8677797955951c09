//! A half message that nobody can be asked about, in front of very many others.

use std::collections::BTreeSet;

use ferrymq_tests::{Cluster, property, wait};
use ferrymq_wire::{Frame, request};

use super::scrape::Scrape;
use super::{Sender, decision, exact_topic, half, position};

const TRANSACTIONS: u64 = 100_000;
/// One in so many is left undecided.
const UNKNOWN_EVERY: usize = 20;
const HOUR: u64 = 3600;
const AGE: &str = "ferrymq_oldest_transaction_age_seconds";

/// Only the clock's steps make a check due, so one that had to wait for a later round would never come.
#[test]
fn a_half_without_a_producer_delays_none_of_100_000_others_and_its_age_is_exported() {
    let cluster = Cluster::serve().nodes(1).with_own_clocks().set("transaction.check_interval", "1h").start();
    let orphan = {
        let branch = Sender::to(&cluster, 1);
        branch.ask(exact_topic("payments", 1));
        position(&branch.ask(half("payments", 0, "branch")))
    };
    let age = || Scrape::of(&cluster, 1).sum(AGE).unwrap();
    assert!(age() < HOUR);
    cluster.set_clocks(&[1], 1);

    let (bank, mut unknown) = (Sender::to(&cluster, 1), BTreeSet::new());
    for first in (1..=TRANSACTIONS).step_by(Sender::PIPELINED) {
        let halves = bank.ask_all((first..).take(Sender::PIPELINED).map(|number| half("payments", number, "bank")));
        unknown.extend(halves.iter().step_by(UNKNOWN_EVERY).map(position));
        let decided = halves.iter().map(position).filter(|it| !unknown.contains(it));
        bank.call_all(decided.map(|it| decision(it, "bank", true)));
    }
    let (open, end) = (unknown.len() as u64 + 1, "ferrymq_topic_end_offset topic=payments");
    Scrape::wait_for(&cluster, 1, &[("ferrymq_open_transactions", open), (end, TRANSACTIONS + 1 - open)]);
    assert_eq!(bank.raw.checks().len(), 0, "none is due");

    join(&bank, "bank");
    cluster.set_clocks(&[1], 3);
    wait::for_value("the number of checks", unknown.len(), || {
        join(&bank, "bank");
        bank.raw.checks().len().min(unknown.len())
    });
    let checks = bank.raw.checks();
    assert_eq!(BTreeSet::from_iter(checks.iter().map(|check| check.position)), unknown);
    assert!(checks.iter().all(|check| property(check, "TRANSACTION_CHECK_TIMES") == Some("1")));
    bank.call_all(unknown.iter().map(|&it| decision(it, "bank", true)));
    let sums = [("rocketmq_half_messages topic=payments", 1), (end, TRANSACTIONS)];
    let scrape = Scrape::wait_for(&cluster, 1, &sums);
    assert!(scrape.sum("ferrymq_transaction_checks_total") >= Some(open - 1));
    assert!((3 * HOUR..4 * HOUR).contains(&age()), "{}", age());

    bank.call_all([decision(orphan, "branch", false)]);
    Scrape::wait_for(&cluster, 1, &[("ferrymq_open_transactions", 0), (AGE, 0)]);
}

fn join(sender: &Sender, producer_group: &str) {
    let heartbeat = format!(r#"{{"clientID": "teller", "producerDataSet": [{{"groupName": "{producer_group}"}}]}}"#);
    sender.ask(Frame::request(request::HEART_BEAT).with_body(heartbeat));
}
