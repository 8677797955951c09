//! The checker rejects each bad history, and accepts the good one that is closest to it.

use std::ops::Range;

use crate::application::Application::{self, JavaOrderly, JavaPush};
use crate::check::Kind::{self, *};
use crate::history::{self, Cause, Event, Micros, Op, Protocol, QueueLag, SECOND, Status};
use crate::names::{Id, Queue, Topic};

const EVENTS: Queue = Queue { group: 0, topic: Topic::Events, id: 0 };
const ORDERS: Queue = Queue { topic: Topic::Orders, ..EVENTS };
/// The applications of these tests reject its tag. They accept the multiples of three.
const BLUE: Id = 2;

/// Begins at that second, and takes half of one.
fn at(second: Micros, event: Event) -> Op {
    let (start, protocol) = (second * SECOND, Protocol::Stock);
    Op { start, end: start + SECOND / 2, client: 0, group: 0, node: None, protocol, status: Status::Ok, event }
}

fn send_to(queue: Queue, kind: history::Kind, second: Micros, id: Id, offset: u64) -> Op {
    at(second, Event::Send { id, kind, tries: 1, queue: Some(queue), offset: Some(offset) })
}

fn send(second: Micros, id: Id, offset: u64) -> Op {
    send_to(EVENTS, history::Kind::Plain, second, id, offset)
}

fn order(second: Micros, id: Id, key: u32) -> Op {
    send_to(ORDERS, history::Kind::Keyed(key), second, id, second)
}

fn call(application: Application, second: Micros, id: Id, failed: bool) -> Op {
    at(second, Event::Handle { application, id: Some(id), failed })
}

fn handle(second: Micros, id: Id) -> Op {
    call(JavaPush, second, id, false)
}

fn skip(second: Micros, queue: Queue, offsets: Range<u64>, cause: Cause) -> Op {
    at(second, Event::Skip { application: JavaPush, queue, offsets, cause })
}

fn seek(second: Micros, offset: u64) -> Op {
    at(second, Event::Seek { application: JavaPush, moves: vec![(EVENTS, offset)] })
}

fn lag(second: Micros, end: u64, lag: u64) -> Op {
    at(second, Event::Lag { application: JavaPush, queues: vec![QueueLag { queue: EVENTS, offset: None, end, lag }] })
}

fn restore(seconds: Range<Micros>, group: usize) -> Op {
    Op { end: seconds.end * SECOND, group, ..at(seconds.start, Event::Restore {}) }
}

/// The other applications have had nothing, and are left out.
#[track_caller]
fn assert_finds_for(application: Application, expected: &[Kind], base: &[Op], more: &[Op]) {
    let mut ops = [base, more].concat();
    ops.sort_by_key(|op| op.start);
    let found = super::applications(&ops).into_iter().filter(|it| it.summary.contains(&application.to_string()));
    assert_eq!(Vec::from_iter(found.map(|it| it.kind)), expected);
}

#[track_caller]
fn assert_finds(expected: &[Kind], base: &[Op], more: &[Op]) {
    assert_finds_for(JavaPush, expected, base, more);
}

/// Message 3 at offset 0 does not arrive, and message 6 after it does.
fn gap() -> [Op; 3] {
    [send(10, 3, 0), send(20, 6, 1), handle(30, 6)]
}

#[test]
fn a_message_that_is_passed_over_is_missed() {
    assert_finds(&[Missed], &gap(), &[]);
    assert_finds(&[], &gap(), &[handle(31, 3), handle(32, 3)]);
    assert_finds(&[Missed], &gap(), &[call(Application::JavaLite, 31, 3, false)]);
    assert_finds(&[], &gap()[1..], &[Op { status: Status::Unknown(String::new()), ..send(10, 3, 0) }]);
    assert_finds(&[], &gap()[1..], &[send(10, BLUE, 0)]);
}

#[test]
fn a_consumer_that_gets_nothing_more_from_a_queue_has_stopped() {
    assert_finds(&[ConsumerStopped], &[send(1, 3, 0), handle(2, 3), send(3, 6, 1)], &[]);
    let elsewhere = send_to(Queue { id: 1, ..EVENTS }, history::Kind::Plain, 2, 6, 0);
    assert_finds(&[ConsumerStopped], &[send(1, 3, 0), elsewhere, handle(3, 6)], &[]);
}

#[test]
fn a_seek_excuses_only_what_is_recorded() {
    assert_finds(&[], &gap(), &[seek(15, 1), skip(16, EVENTS, 0..1, Cause::Seek)]);
    assert_finds(&[Missed], &gap(), &[seek(15, 1)]);
    assert_finds(&[Missed], &gap(), &[seek(15, 1), skip(16, EVENTS, 1..2, Cause::Seek)]);
    assert_finds(&[Missed], &gap(), &[seek(15, 1), skip(16, Queue { group: 1, ..EVENTS }, 0..1, Cause::Seek)]);
}

#[test]
fn a_record_excuses_only_with_a_cause_that_is_true() {
    assert_finds(&[], &gap(), &[skip(16, EVENTS, 0..1, Cause::Retention)]);
    assert_finds(&[Missed], &gap(), &[skip(16, EVENTS, 0..1, Cause::Seek)]);
    assert_finds(&[Missed], &gap(), &[seek(5, 0), skip(16, EVENTS, 0..1, Cause::Seek)]);
    assert_finds(&[Missed], &gap(), &[skip(16, EVENTS, 0..1, Cause::Other("start".into()))]);
    // It is about an earlier topic of that name.
    assert_finds(&[Missed], &gap(), &[skip(5, EVENTS, 0..1, Cause::Retention)]);
}

#[test]
fn a_seek_back_makes_messages_owed_again() {
    let base = [send(1, 3, 0), send(2, 6, 1), handle(3, 3), handle(4, 6)];
    assert_finds(&[], &base, &[seek(5, 1), handle(6, 6)]);
    assert_finds(&[ConsumerStopped], &base, &[seek(5, 1)]);
    assert_finds(&[Missed], &base, &[seek(5, 0), handle(6, 6)]);
    assert_finds(&[], &base, &[seek(5, 0), seek(6, 2), skip(7, EVENTS, 0..2, Cause::Seek)]);
    assert_finds(&[Missed], &gap(), &[seek(15, 1), skip(16, EVENTS, 0..1, Cause::Seek), seek(17, 0)]);
}

#[test]
fn a_deletion_excuses_only_what_was_sent_before_it() {
    let delete = |second, topic| [at(second, Event::DeleteTopic { topic })];
    assert_finds(&[], &gap(), &delete(15, Topic::Events));
    assert_finds(&[Missed], &gap(), &delete(5, Topic::Events));
    assert_finds(&[Missed], &gap(), &delete(15, Topic::Orders));
}

#[test]
fn a_restore_excuses_only_what_its_backup_lacks() {
    assert_finds(&[], &gap(), &[restore(5..15, 0)]);
    assert_finds(&[Missed], &gap(), &[restore(5..15, 1)]);
    assert_finds(&[Missed], &gap(), &[restore(5..9, 0)]);
    assert_finds(&[Missed], &gap(), &[restore(11..15, 0)]);
}

#[test]
fn a_failed_message_comes_back() {
    let base = [send(1, 3, 0), call(JavaPush, 5, 3, true)];
    let expiry = |second| [skip(second, Queue { topic: Topic::Retries, ..EVENTS }, 0..1, Cause::Retention)];
    assert_finds(&[Missed], &base, &[]);
    assert_finds(&[], &base, &[handle(15, 3)]);
    assert_finds(&[], &base, &[restore(4..6, 0)]);
    assert_finds(&[Missed], &base, &[restore(3..4, 0)]);
    assert_finds(&[], &base, &expiry(20));
    assert_finds(&[Missed], &base, &expiry(3));
}

#[test]
fn a_handler_gets_only_what_was_sent_and_subscribed_to() {
    assert_finds(&[Unwanted], &[send(1, BLUE, 0), handle(2, BLUE)], &[]);
    assert_finds(&[Unwanted], &[order(1, 3, 0), handle(2, 3)], &[]);
    assert_finds(&[GarbageRead], &[handle(2, 3)], &[]);
    assert_finds(&[AbortedRead], &[Op { status: Status::Failed(String::new()), ..send(1, 3, 0) }, handle(2, 3)], &[]);
    let by_sql = |id| [send(1, id, 0), call(Application::GoPush, 2, id, false)];
    assert_finds_for(Application::GoPush, &[Unwanted], &by_sql(3), &[]);
    assert_finds_for(Application::GoPush, &[], &by_sql(6), &[]);
}

#[test]
fn the_messages_of_a_key_first_arrive_in_order() {
    let calls = |ids: &[Id]| Vec::from_iter(ids.iter().map(|&id| call(JavaOrderly, 10, id, false)));
    let one_key = [order(1, 3, 7), order(2, 6, 7)];
    assert_finds_for(JavaOrderly, &[OutOfOrder], &one_key, &calls(&[6, 3]));
    assert_finds_for(JavaOrderly, &[OutOfOrder], &one_key, &calls(&[6, 3, 6]));
    assert_finds_for(JavaOrderly, &[], &one_key, &calls(&[3, 6, 3]));
    assert_finds_for(JavaOrderly, &[], &[order(1, 3, 7), order(2, 6, 8)], &calls(&[6, 3]));
}

#[test]
fn lag_counts_what_waits() {
    let base = [send(1, 3, 0), send(2, 6, 1), handle(3, 3), handle(9, 6)];
    assert_finds(&[], &base, &[lag(5, 2, 1), lag(6, 2, 2), lag(10, 2, 0)]);
    assert_finds(&[LagTooLow], &base, &[lag(5, 2, 0)]);
    assert_finds(&[LagTooLow], &base, &[at(5, Event::Lag { application: JavaPush, queues: Vec::new() })]);
    assert_finds(&[], &base, &[lag(9, 2, 0)]);
}

#[test]
fn a_later_excuse_does_not_make_a_lag_true() {
    let deletion = at(40, Event::DeleteTopic { topic: Topic::Events });
    assert_finds(&[LagTooLow], &gap(), &[lag(35, 2, 0), deletion.clone()]);
    assert_finds(&[], &gap(), &[deletion, lag(45, 0, 0)]);
    assert_finds(&[LagTooLow], &gap(), &[lag(35, 2, 0), seek(40, 2), skip(41, EVENTS, 0..2, Cause::Seek)]);
}

#[test]
fn lag_comes_to_zero() {
    let base = [send(1, 3, 0), handle(2, 3), lag(3, 1, 1)];
    assert_finds(&[LagTooHigh], &base, &[]);
    assert_finds(&[], &base, &[lag(4, 1, 0)]);
    assert_finds(&[], &base, &[send(4, BLUE, 1), lag(5, 2, 1)]);
}

#[test]
fn an_application_that_got_little_proves_nothing() {
    let complains = |messages: u64, lags: u64| {
        let traffic = (0..messages).flat_map(|offset| [send(1, 3 * offset, offset), handle(2, 3 * offset)]);
        let ops = Vec::from_iter(traffic.chain((0..lags).map(|_| lag(3, messages, 0))));
        super::effort(&ops).iter().any(|it| it.summary.contains("java-push"))
    };
    assert_eq!([complains(20, 3), complains(19, 3), complains(20, 2)], [false, true, true]);
}
