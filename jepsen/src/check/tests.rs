//! Each checker rejects a bad history, and accepts the good one that is closest to it.

use clap::Parser;
use serde_json::json;

use super::Kind::*;
use super::{Guarantees, Kind as Anomaly};
use crate::fault::{self, Fault};
use crate::history::{Event, Kind, Leased, Micros, Op, Protocol, SECOND, Seen, Status};
use crate::names::{Id, Queue, Topic};

const QUEUE: Queue = Queue { group: 0, topic: Topic::Main, id: 0 };
const PLAIN: Guarantees =
    Guarantees { deduplicates: false, delivers: false, leases: false, attempts_max: None, has_wrong_clocks: false };
const LEASES: Guarantees = Guarantees { leases: true, attempts_max: Some(2), ..PLAIN };
const TIMER: Kind = Kind::Timer { due: 10 * SECOND };

/// Begins at that second, and takes half of one.
fn at(second: Micros, event: Event) -> Op {
    let start = second * SECOND;
    Op {
        start,
        end: start + SECOND / 2,
        client: 0,
        group: 0,
        node: Some(1),
        protocol: Protocol::Remoting,
        status: Status::Ok,
        event,
    }
}

impl Op {
    fn until(self, second: Micros) -> Self {
        Self { end: second * SECOND, ..self }
    }

    fn failed(self) -> Self {
        Self { status: Status::Failed(String::new()), ..self }
    }

    fn unknown(self) -> Self {
        Self { status: Status::Unknown(String::new()), ..self }
    }
}

fn send(second: Micros, id: Id, offset: u64) -> Op {
    at(second, Event::Send { id, kind: Kind::Plain, tries: 1, queue: Some(QUEUE), offset: Some(offset) })
}

/// Returns a send whose answer names neither a queue nor an offset.
fn send_as(second: Micros, id: Id, kind: Kind) -> Op {
    at(second, Event::Send { id, kind, tries: 1, queue: None, offset: None })
}

fn read_in(queue: Queue, second: Micros, from: u64, ids: &[Id]) -> Op {
    let messages = ids.iter().zip(from..).map(|(&id, offset)| Seen { offset, id: Some(id) }).collect();
    at(second, Event::Read { queue, from, pinned: true, messages, moved_to: None })
}

fn read(second: Micros, from: u64, ids: &[Id]) -> Op {
    read_in(QUEUE, second, from, ids)
}

fn dead(second: Micros, ids: &[Id]) -> Op {
    read_in(Queue { topic: Topic::DeadLetters, ..QUEUE }, second, 0, ids)
}

/// Returns a receive that leases the message for three seconds.
fn receive(second: Micros, id: Id, attempt: u32) -> Op {
    at(second, Event::Receive { invisible: 3 * SECOND, leases: vec![Leased { id: Some(id), attempt }] })
}

fn ack(second: Micros, id: Id, attempt: u32) -> Op {
    at(second, Event::Ack { id, attempt })
}

fn fault(kind: fault::Kind, took_effect: bool) -> Fault {
    Fault {
        kind,
        group: 0,
        nodes: vec![1],
        detail: String::new(),
        begun: 0,
        start: SECOND,
        end: 9 * SECOND,
        took_effect,
    }
}

fn kinds(anomalies: Vec<super::Anomaly>) -> Vec<Anomaly> {
    Vec::from_iter(std::collections::BTreeSet::from_iter(anomalies.into_iter().map(|anomaly| anomaly.kind)))
}

#[track_caller]
fn expect(expected: &[Anomaly], guarantees: Guarantees, ops: impl IntoIterator<Item = Op>) {
    let mut ops = Vec::from_iter(ops);
    ops.sort_by_key(|op| op.start);
    assert_eq!(kinds(super::history(&ops, &[], guarantees)), expected);
}

#[test]
fn an_acknowledged_message_is_read() {
    expect(&[], PLAIN, [send(0, 1, 0), send(1, 2, 1), read(2, 0, &[1, 2])]);
    expect(&[LostWrite], PLAIN, [send(0, 1, 0), send(1, 2, 1), read(2, 1, &[2])]);
    expect(&[Unseen], PLAIN, [send(0, 1, 0), send(1, 2, 1), read(2, 0, &[1])]);
    expect(&[Unseen], PLAIN, [send_as(0, 1, TIMER)]);
    expect(&[], PLAIN, [send_as(0, 1, Kind::Plain).unknown()]);
}

#[test]
fn a_stock_consumer_gets_every_message() {
    let (guarantees, stored) = (Guarantees { delivers: true, ..PLAIN }, [send(0, 1, 0), read(1, 0, &[1])]);
    expect(&[Unseen], guarantees, stored.clone());
    expect(&[], guarantees, stored.into_iter().chain([2, 3].map(|second| at(second, Event::Deliver { id: Some(1) }))));
}

#[test]
fn an_offset_holds_one_message() {
    let unknown = |id| send_as(0, id, Kind::Plain).unknown();
    expect(&[InconsistentOffset], PLAIN, [unknown(1), unknown(2), read(1, 0, &[1]), read(2, 0, &[2])]);
    expect(&[LostWrite, InconsistentOffset], PLAIN, [send(0, 1, 0), send(1, 2, 0), read(2, 0, &[2])]);
}

#[test]
fn a_message_is_stored_no_more_often_than_it_was_sent() {
    let resent = [send_as(0, 1, Kind::Plain).unknown(), send(1, 1, 1), read(2, 0, &[1, 1])];
    expect(&[Duplicate], PLAIN, resent[1..].to_vec());
    expect(&[], PLAIN, resent.clone());
    expect(&[Duplicate], Guarantees { deduplicates: true, ..PLAIN }, resent);
    // The acknowledgement names another offset than the one that holds it.
    expect(&[Duplicate], PLAIN, [send(0, 1, 5), read(1, 0, &[1])]);
}

#[test]
fn only_what_may_have_been_sent_is_read() {
    expect(&[AbortedRead], PLAIN, [send_as(0, 1, Kind::Plain).failed(), read(1, 0, &[1])]);
    expect(&[], PLAIN, [send_as(0, 1, Kind::Plain).unknown(), read(1, 0, &[1])]);
    expect(&[GarbageRead], PLAIN, [read(1, 0, &[1])]);
    expect(&[GarbageRead], PLAIN, [at(0, Event::Deliver { id: None })]);
}

#[test]
fn a_reader_neither_skips_nor_steps_back() {
    let moved = |pinned, to| at(0, Event::Read { queue: QUEUE, from: 5, pinned, messages: vec![], moved_to: Some(to) });
    expect(&[Skip], PLAIN, [moved(true, 6)]);
    expect(&[], PLAIN, [moved(false, 6)]);
    expect(&[StepBack], PLAIN, [moved(false, 4)]);
    let messages = vec![Seen { offset: 1, id: Some(1) }];
    let gap = at(1, Event::Read { queue: QUEUE, from: 0, pinned: false, messages, moved_to: None });
    expect(&[Skip], PLAIN, [send(0, 1, 1), gap]);
}

#[test]
fn a_queue_follows_real_time() {
    expect(&[SendOrder], PLAIN, [send(0, 1, 1), send(1, 2, 0), read(3, 0, &[2, 1])]);
    expect(&[], PLAIN, [send(0, 1, 1).until(2), send(1, 2, 0), read(3, 0, &[2, 1])]);
    let end = |offset| at(1, Event::End { queue: QUEUE, offset: Some(offset) });
    expect(&[StaleEnd], PLAIN, [send(0, 1, 0), end(0), read(3, 0, &[1])]);
    expect(&[], PLAIN, [send(0, 1, 0), end(1), read(3, 0, &[1])]);
}

#[test]
fn a_timer_fires_once_when_it_is_due_unless_it_is_recalled() {
    let (timer, recall) = (|| send_as(0, 1, TIMER), || at(1, Event::Recall { id: 1 }));
    expect(&[], PLAIN, [timer(), read(10, 0, &[1])]);
    expect(&[EarlyTimer], PLAIN, [timer(), read(9, 0, &[1])]);
    expect(&[EarlyTimer], Guarantees { has_wrong_clocks: true, ..PLAIN }, [timer(), read(8, 0, &[1])]);
    expect(&[TimerFiredTwice], PLAIN, [timer(), read(10, 0, &[1, 1])]);
    expect(&[RecalledDelivered], PLAIN, [timer(), recall(), read(10, 0, &[1])]);
    expect(&[], PLAIN, [timer(), recall().unknown(), read(10, 0, &[1])]);
    expect(&[], PLAIN, [timer(), recall().unknown()]);
    expect(&[Unseen], PLAIN, [timer(), recall().failed()]);
}

#[test]
fn a_transaction_has_one_outcome() {
    let half = |commit| send_as(0, 1, Kind::Half { commit });
    let decide = |second, commit| at(second, Event::Decide { id: 1, commit });
    expect(&[], PLAIN, [half(true), decide(1, true), decide(2, false).failed(), read(3, 0, &[1])]);
    expect(&[TwoOutcomes], PLAIN, [half(true), decide(1, true), decide(2, false), read(3, 0, &[1])]);
    expect(&[Duplicate], PLAIN, [half(true), decide(1, true), read(3, 0, &[1, 1])]);
    expect(&[UndecidedRead], PLAIN, [half(true), read(1, 0, &[1]), decide(2, true)]);
    expect(&[Unseen], PLAIN, [half(true)]);
    expect(&[], PLAIN, [half(false), decide(1, false)]);
    expect(&[AbortedRead], PLAIN, [half(false), decide(1, false), read(3, 0, &[1])]);
}

#[test]
fn a_committed_offset_is_linearizable() {
    let commit = |second, offset| at(second, Event::Commit { queue: QUEUE, offset });
    let query = |second, offset| at(second, Event::Query { queue: QUEUE, offset });
    expect(&[], PLAIN, [query(0, None), commit(1, 5), commit(2, 6), query(3, Some(6))]);
    expect(&[OffsetWentBack], PLAIN, [commit(1, 5), commit(2, 6), query(3, Some(5))]);
    expect(&[OffsetWentBack], PLAIN, [commit(1, 5), query(3, None)]);
    expect(&[], PLAIN, [commit(1, 5), commit(2, 6).until(9), query(3, Some(5)), query(4, Some(6))]);
    expect(&[OffsetWentBack], PLAIN, [commit(1, 5), commit(2, 6).until(9), query(3, Some(6)), query(4, Some(5))]);
    // A commit that was given up on may still arrive, but only once.
    let late = [commit(1, 5).unknown(), commit(2, 6), query(3, Some(6)), query(4, Some(5)), query(5, Some(6))];
    expect(&[], PLAIN, late[..4].to_vec());
    expect(&[OffsetWentBack], PLAIN, late);
    expect(&[GarbageRead], PLAIN, [commit(1, 5).failed(), query(3, Some(5))]);
    expect(&[GarbageRead], PLAIN, [query(0, Some(5)), commit(1, 5)]);
}

#[test]
fn a_queue_has_one_owner() {
    let lock = |second, owner, granted| at(second, Event::Lock { queue: QUEUE, owner, granted });
    let unlock = |second| at(second, Event::Unlock { queue: QUEUE, owner: 1 });
    expect(&[], PLAIN, [lock(0, 1, true), lock(1, 2, false), unlock(2).unknown(), lock(3, 2, true)]);
    expect(&[TwoOwners], PLAIN, [lock(0, 1, true), lock(1, 2, true), unlock(2)]);
    expect(&[TwoOwners], PLAIN, [lock(0, 1, true), unlock(1).failed(), lock(2, 2, true)]);
    expect(&[], PLAIN, [lock(0, 1, true), lock(60, 2, true)]);
    expect(&[TwoOwners], PLAIN, [lock(0, 1, true), lock(50, 1, true), lock(60, 2, true)]);
    expect(&[LockLost], PLAIN, [lock(0, 1, true), lock(1, 1, false)]);
}

#[track_caller]
fn expect_of_leases<const N: usize>(expected: &[Anomaly], ops: [Op; N]) {
    expect(expected, LEASES, [send(0, 1, 0), read(1, 0, &[1])].into_iter().chain(ops));
}

#[test]
fn a_message_has_one_lease_at_a_time_until_its_ack() {
    expect_of_leases(&[], [receive(1, 1, 1), receive(4, 1, 2), ack(5, 1, 2)]);
    expect_of_leases(&[TwoLeases], [receive(1, 1, 1), receive(2, 1, 2), ack(5, 1, 2)]);
    expect_of_leases(&[DeliveryAfterAck], [receive(1, 1, 1), ack(5, 1, 1), receive(6, 1, 2)]);
    expect_of_leases(&[DeliveryAfterAck], [receive(1, 1, 1), ack(2, 1, 1), receive(1, 1, 2).until(5)]);
    expect_of_leases(&[], [receive(1, 1, 1), ack(5, 1, 1).unknown(), receive(6, 1, 2)]);
    expect_of_leases(&[TooManyAttempts], [receive(1, 1, 1), receive(4, 1, 1), receive(7, 1, 2), ack(8, 1, 2)]);
    expect_of_leases(&[Unsettled], [receive(1, 1, 1), ack(5, 1, 1).failed()]);
}

#[test]
fn a_message_that_is_never_acked_is_one_dead_letter() {
    expect_of_leases(&[], [receive(1, 1, 2), dead(9, &[1])]);
    expect_of_leases(&[EarlyDeadLetter], [receive(1, 1, 1), dead(5, &[1])]);
    expect_of_leases(&[DeadLetterMissing], [receive(1, 1, 2)]);
    expect_of_leases(&[DeadLetterDoubled], [receive(1, 1, 2), dead(9, &[1, 1])]);
    expect_of_leases(&[DeliveryAfterAck], [receive(1, 1, 2), ack(2, 1, 2), dead(9, &[1])]);
    expect_of_leases(&[], [receive(1, 1, 2), ack(8, 1, 2), dead(9, &[1])]);
}

#[test]
fn messages_of_one_key_are_leased_in_turn() {
    let history = |second_key, second_receive| {
        let sends = [send_as(0, 1, Kind::Keyed(7)), send_as(1, 2, Kind::Keyed(second_key)), read(2, 0, &[1, 2])];
        sends.into_iter().chain([receive(3, 1, 1), ack(5, 1, 1), receive(second_receive, 2, 1), ack(9, 2, 1)])
    };
    expect(&[], LEASES, history(7, 6));
    expect(&[OutOfOrder], LEASES, history(7, 4));
    expect(&[], LEASES, history(8, 4));

    let batch = |ids: [Id; 2]| {
        let leases = ids.map(|id| Leased { id: Some(id), attempt: 1 }).into();
        let ops = [at(3, Event::Receive { invisible: 3 * SECOND, leases }), ack(4, 1, 1), ack(5, 2, 1)];
        history(7, 6).take(3).chain(ops)
    };
    expect(&[], LEASES, batch([1, 2]));
    expect(&[OutOfOrder], LEASES, batch([2, 1]));
}

#[test]
fn a_minority_takes_no_write() {
    let found = |op: Op| kinds(super::history(&[op, read(20, 0, &[1])], &[fault(fault::Kind::Isolate, true)], PLAIN));
    assert_eq!(found(send(2, 1, 0)), [MinorityWrite]);
    assert_eq!(found(send(0, 1, 0).until(2)), []);
    assert_eq!(found(send(8, 1, 0).until(10)), []);
    assert_eq!(found(Op { node: Some(2), ..send(2, 1, 0) }), []);
}

#[test]
fn a_test_that_has_done_too_little_fails() {
    let test = crate::Cli::parse_from(["chaos", "--seconds", "2", "--client", "remoting"]).test;
    let found = |ops: &[Op], took_effect| kinds(super::effort(&test, ops, &[fault(fault::Kind::Pause, took_effect)]));
    assert_eq!(found(&[send(0, 1, 0), read(1, 0, &[1])], true), []);
    assert_eq!(found(&[send(0, 1, 0), read(1, 0, &[1])], false), [NoFault]);
    assert_eq!(found(&[send(0, 1, 0).unknown(), read(1, 0, &[1])], true), [TooFewOperations]);
    assert_eq!(found(&[send(0, 1, 0), read(1, 0, &[])], true), [TooFewOperations]);
}

#[test]
fn each_protocol_and_each_group_must_have_done_its_share() {
    let test = crate::Cli::parse_from(["chaos", "--seconds", "2", "--groups", "2"]).test;
    let found = |group, protocol| {
        let first = [send(0, 1, 0), read(1, 0, &[1])];
        let ops = [first.clone(), first.map(|op| Op { group, protocol, ..op })].concat();
        kinds(super::effort(&test, &ops, &[fault(fault::Kind::Pause, true)]))
    };
    assert_eq!(found(1, Protocol::Grpc), []);
    assert_eq!(found(0, Protocol::Grpc), [TooFewOperations]);
    assert_eq!(found(1, Protocol::Remoting), [TooFewOperations]);
}

#[test]
fn a_topic_stays() {
    let find = |found| at(1, Event::FindTopic { id: 1, found });
    expect(&[], PLAIN, [at(0, Event::CreateTopic { id: 1 }), find(true)]);
    expect(&[LostTopic], PLAIN, [at(0, Event::CreateTopic { id: 1 }), find(false)]);
    expect(&[], PLAIN, [at(0, Event::CreateTopic { id: 1 }).unknown(), find(false)]);
    let restored = |backup| [at(0, Event::CreateTopic { id: 1 }), Op { start: backup, ..at(0, Event::Restore {}) }];
    expect(&[], PLAIN, [&restored(SECOND / 4)[..], &[find(false)]].concat());
    expect(&[LostTopic], PLAIN, [&restored(SECOND / 2)[..], &[find(false)]].concat());
}

#[test]
fn pauses_and_elections_can_be_limited() {
    let test = crate::Cli::parse_from(["chaos", "--pause-max", "5"]).test;
    assert_eq!(kinds(super::pauses(&test, &[send(0, 1, 0), send(4, 2, 1), send(8, 3, 2)])), []);
    assert_eq!(kinds(super::pauses(&test, &[send(0, 1, 0), send(4, 2, 1).failed(), send(8, 3, 2)])), [LongPause]);
    assert_eq!(
        [[1, 2, 2], [1, 3, 3], [1, 1, 2]].map(|guarantees| super::elections(1, guarantees).is_some()),
        [false, true, true]
    );
}

#[test]
fn replicas_are_equal_and_whole() {
    let replica = |digest: Option<&str>, damage: &[&str]| json!({"index": {"digest": digest}, "damage": damage});
    let beside = |first, other| kinds(super::replicas("broker-a", &[first, other]));
    assert_eq!(beside(replica(Some("1"), &[]), replica(Some("1"), &[])), []);
    assert_eq!(beside(replica(Some("1"), &[]), replica(Some("2"), &[])), [ReplicasDiffer]);
    assert_eq!(beside(replica(Some("1"), &[]), replica(Some("1"), &["a segment"])), [ReplicasDiffer]);
    assert_eq!(beside(replica(None, &[]), replica(None, &[])), [ReplicasDiffer]);
}

#[test]
fn the_evidence_leaves_other_messages_out() {
    let ops = [send(0, 1, 0), send_as(1, 2, Kind::Plain).failed(), send(2, 3, 2), read(3, 0, &[1, 2, 3])];
    let evidence = super::history(&ops, &[], PLAIN).remove(0).evidence;
    let [refusal, Op { event: Event::Read { messages, .. }, .. }] = &evidence[..] else { panic!("{evidence:?}") };
    assert_eq!((refusal.start, &messages[..]), (SECOND, &[Seen { offset: 1, id: Some(2) }][..]));
}
