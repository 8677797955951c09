//! Requests against a memory budget that connections share.

use std::time::{Duration, Instant};

use ferrymq_model::budget::Budget;
use ferrymq_net::Admission;
use ferrymq_net::flow::Flow;
use ferrymq_wire::{Connection, Flags, Frame, Load, PendingCall, Reply, response};
use futures::future::{join_all, try_join_all};
use tokio::sync::{mpsc, oneshot};

use crate::codec::encoded;
use crate::loopback::{Fixture, HOLD, Held, PATIENCE, assert_refusal, echo, next, router, soon, until};

/// These two are like `HOLD`, which waits for room, but for their [`Load`].
const SEND: i32 = 4;
const POLL: i32 = 5;
const MIB: usize = 1 << 20;
const BRIEF: Duration = Duration::from_millis(100);

struct Node {
    fixture: Fixture,
    budget: Budget,
    /// Of `SEND` and `POLL`.
    seen: mpsc::UnboundedReceiver<Held>,
    held: mpsc::UnboundedReceiver<Held>,
}

impl Node {
    async fn start(limit: usize, patience: Duration) -> Self {
        let ((mut router, held), (see, seen)) = (router(usize::MAX), mpsc::unbounded_channel());
        for (code, load) in [(SEND, Load::Sheds), (POLL, Load::Parks)] {
            let see = see.clone();
            let handler = move |_: &Connection, request| {
                let (answer, answered) = oneshot::channel();
                _ = see.send(Held { request, answer });
                Reply::later(async { answered.await.unwrap_or_else(|_| Frame::success()) })
            };
            router.handle(code, handler).load(load).when_busy(Frame::response(response::SERVICE_NOT_AVAILABLE));
        }
        let budget = Budget::new(limit);
        let admission = Admission::new(1000, Flow { requests: budget.clone(), patience, ..Flow::default() }, None);
        Self { fixture: Fixture::with_admission(router, admission).await, budget, seen, held }
    }
}

fn numbered(code: i32, number: usize, bytes: usize) -> Frame {
    Frame::request(code).with("n", number).with_body(vec![number as u8; bytes])
}

fn number(held: &Held) -> usize {
    held.request.fields.require("n").unwrap()
}

fn flood(client: &Connection, code: i32, count: usize, bytes: usize) -> Vec<PendingCall> {
    (0..count).map(|number| client.start_call(numbered(code, number, bytes), PATIENCE).unwrap()).collect()
}

#[track_caller]
fn assert_busy(answer: &Frame) {
    assert_refusal(answer, response::SERVICE_NOT_AVAILABLE, "flow.request_memory");
}

#[tokio::test]
async fn a_sender_is_only_held_back_while_patience_lasts() {
    let mut node = Node::start(MIB, Duration::MAX).await;
    let client = node.fixture.client().await;
    let calls = flood(&client, SEND, 300, 10_000);
    node.fixture.let_it_run().await;
    assert!(!node.seen.is_empty() && node.budget.used() < MIB * 2 / 3, "{:?}", node.budget);
    for expected in 0..300 {
        assert_eq!(number(&next(&mut node.seen).await), expected);
    }
    assert!(try_join_all(calls).await.unwrap().iter().all(|answer| answer.code == response::SUCCESS));
    assert_eq!(node.budget.refusals(), 0);
    // The connection is still open.
    until(|| node.budget.used() == 0).await;
}

#[tokio::test]
async fn then_it_is_busy_and_the_handler_sees_nothing_that_was_refused() {
    for (count, bytes) in [(2000, 100), (100, 10_000), (20, 100_000)] {
        let mut node = Node::start(MIB, BRIEF).await;
        let (client, started_at) = (node.fixture.client().await, Instant::now());
        let mut calls = flood(&client, SEND, count, bytes);
        assert_busy(&calls.pop().unwrap().await.unwrap());
        assert!(started_at.elapsed() >= BRIEF);

        let seen = Vec::from_iter(std::iter::from_fn(|| Some(number(&node.seen.try_recv().ok()?))));
        for (number, answer) in try_join_all(calls).await.unwrap().iter().enumerate() {
            if seen.contains(&number) { assert_eq!(answer.code, response::SUCCESS) } else { assert_busy(answer) }
        }
        assert!(!seen.is_empty() && node.seen.is_empty());
        assert_eq!(node.budget.refusals(), (count - seen.len()) as u64);
        drop(client);
        until(|| node.budget.used() == 0).await;
    }
}

#[tokio::test]
async fn what_cannot_be_refused_waits_for_room_that_others_give_back() {
    let mut node = Node::start(4 * MIB, Duration::ZERO).await;
    // They hold the one overdraft too, or a waiter would be let in on it.
    let others = node.budget.share().overdraw(4 * MIB).unwrap();
    let (caller, sender) = (node.fixture.client().await, node.fixture.client().await);
    let _call = caller.start_call(numbered(HOLD, 1, 100_000), PATIENCE).unwrap();
    sender.oneway(numbered(SEND, 2, 100_000)).unwrap();
    node.fixture.let_it_run().await;
    assert!(node.held.is_empty() && node.seen.is_empty());
    drop(others);
    assert_eq!([next(&mut node.held).await, next(&mut node.seen).await].each_ref().map(number), [1, 2]);
    assert_eq!(node.budget.refusals(), 0);
}

#[tokio::test]
async fn a_large_frame_without_room_is_passed_over_and_the_next_is_understood() {
    let node = Node::start(4 * MIB, BRIEF).await;
    let _others = node.budget.share().take(3 * MIB);
    let client = node.fixture.client().await;
    for note_bytes in [0, 30_000] {
        let large = numbered(SEND, 0, MIB).with("note", "x".repeat(note_bytes));
        let calls = [echo("before"), large, echo("after")].map(|it| client.start_call(it, PATIENCE).unwrap());
        let answers = try_join_all(calls).await.unwrap();
        assert_busy(&answers[1]);
        assert_eq!([&answers[0].body, &answers[2].body], ["before", "after"]);
    }
    assert!(node.seen.is_empty());
}

#[tokio::test]
async fn long_headers_of_frames_that_wait_stay_within_the_budget() {
    let node = Node::start(MIB, Duration::MAX).await;
    let input = encoded([&numbered(HOLD, 0, MIB).with("note", "x".repeat(60_000))]);
    let mut peers = Vec::new();
    for _ in 0..50 {
        peers.push(node.fixture.raw_client().await);
        peers.last_mut().unwrap().write(&input[..61_000]).await;
    }
    node.fixture.let_it_run().await;
    assert!(node.budget.used() < MIB + MIB / 8, "{:?}", node.budget);
}

#[tokio::test]
async fn many_senders_of_large_frames_all_finish() {
    const SENDERS: usize = 40;
    const FRAMES: usize = 6;
    for bytes in [100_000, 600_000] {
        let mut node = Node::start(2 * MIB, Duration::ZERO).await;
        // Being one-way, none can make room by being refused.
        let input = encoded(&vec![Frame { flags: Flags::ONEWAY, ..numbered(SEND, 7, bytes) }; FRAMES]);
        let mut peers = join_all((0..SENDERS).map(|_| node.fixture.raw_client())).await;
        let writing = join_all(peers.iter_mut().map(|peer| peer.write(&input)));
        let serving = async {
            for _ in 0..SENDERS * FRAMES {
                assert!(next(&mut node.seen).await.request.body == vec![7; bytes]);
                assert!(node.budget.used() <= node.budget.limit());
            }
        };
        futures::join!(writing, serving);
        until(|| node.budget.used() == 0).await;
    }
}

#[tokio::test]
async fn a_quiet_connection_is_served_beside_noisy_ones() {
    let mut node = Node::start(MIB, Duration::ZERO).await;
    let mut noisy = Vec::new();
    for _ in 0..20 {
        let mut calls = flood(&node.fixture.client().await, SEND, 500, 1000);
        assert_busy(&calls.pop().unwrap().await.unwrap());
        noisy.push(calls);
    }
    let _unanswered = Vec::from_iter(std::iter::from_fn(|| node.seen.try_recv().ok()));
    let quiet = node.fixture.client().await;
    for _ in 0..20 {
        let call = quiet.start_call(numbered(SEND, 0, 1000), PATIENCE).unwrap();
        next(&mut node.seen).await.release();
        assert_eq!(call.await.unwrap().code, response::SUCCESS);
    }
    // Closing gives back what unanswered requests hold.
    node.fixture.shutdown.cancel();
    soon(node.fixture.server.stopped()).await;
    assert_eq!(node.budget.used(), 0);
}

#[tokio::test]
async fn parked_polls_take_no_room_from_sends() {
    let node = Node::start(MIB, Duration::ZERO).await;
    let client = node.fixture.client().await;
    let _calls = [flood(&client, POLL, 3000, 0), flood(&client, SEND, 10, 1000)];
    until(|| node.seen.len() == 3010).await;
    assert_eq!(node.budget.refusals(), 0);
}
