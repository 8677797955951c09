//! What bounds the memory and the work of a connection.

use std::sync::atomic::Ordering;
use std::time::Duration;

use ferrymq_net::Admission;
use ferrymq_net::flow::Flow;
use ferrymq_wire::{
    Answer, CallError, CloseReason, ConnectionOptions, DecodeError, FRAME_BYTES_MAX, Flags, Frame, Reply, Router,
    connect_with, response,
};

use crate::codec::encoded;
use crate::loopback::{Fixture, HOLD, LARGE, PATIENCE, assert_refusal, echo, large_answers, next, router, soon};

#[tokio::test]
async fn a_code_over_its_limit_is_busy_on_that_connection_only() {
    let (router, mut held) = router(2);
    let fixture = Fixture::start(router).await;
    let (client, other) = (fixture.client().await, fixture.client().await);
    let [first, _second, third] = [(); 3].map(|()| client.start_call(Frame::request(HOLD), PATIENCE).unwrap());
    assert_eq!(third.await.unwrap().code, response::SYSTEM_BUSY);
    assert_eq!(client.call(echo(""), PATIENCE).await.unwrap().code, response::SUCCESS);

    let (held_first, _held_second) = (next(&mut held).await, next(&mut held).await);
    held_first.release();
    first.await.unwrap();
    let mut kept = Vec::new();
    for (caller, body) in [(&client, "room again"), (&other, "room of its own")] {
        let call = caller.start_call(Frame::request(HOLD).with_body(body), PATIENCE).unwrap();
        let request = next(&mut held).await;
        assert_eq!(request.request.body, body);
        kept.push((call, request));
    }
}

#[tokio::test]
async fn a_route_chooses_its_answer_when_busy() {
    let mut router = Router::new();
    let refusal = Frame::error(response::SERVICE_NOT_AVAILABLE, "later");
    router.handle(HOLD, |_, _| Reply::later(std::future::pending::<Answer>())).limit(1).when_busy(refusal.clone());
    let fixture = Fixture::start(router).await;
    let mut peer = fixture.raw_client().await;
    peer.send(&[Frame::request(HOLD), Frame::request(HOLD)]).await;
    assert_eq!(peer.receive().await, Some(refusal));
}

#[tokio::test]
async fn one_way_requests_over_the_limit_wait_their_turn() {
    let (router, mut held) = router(1);
    let fixture = Fixture::start(router).await;
    let mut peer = fixture.raw_client().await;
    peer.send(&[0, 1, 2].map(|opaque| Frame { opaque, flags: Flags::ONEWAY, ..Frame::request(HOLD) })).await;
    for opaque in 0..3 {
        let request = next(&mut held).await;
        assert_eq!((request.request.opaque, held.len()), (opaque, 0));
        request.release();
    }
}

#[tokio::test]
async fn reading_pauses_while_unanswered_bodies_fill_the_budget() {
    let (router, mut held) = router(100);
    let fixture =
        Fixture::with_limits(router, ConnectionOptions { request_bytes_max: 1 << 20, ..Default::default() }).await;
    let client = fixture.client().await;
    let request = Frame::request(HOLD).with_body(vec![7; 300 << 10]);
    let calls: Vec<_> = (0..12).map(|_| client.start_call(request.clone(), PATIENCE).unwrap()).collect();
    for _ in 0..3 {
        let mut round = Vec::new();
        for _ in 0..4 {
            round.push(next(&mut held).await);
        }
        fixture.let_it_run().await;
        assert!(held.is_empty(), "the fourth body passes the budget, so no fifth is read");
        round.into_iter().for_each(|request| request.release());
    }
    assert!(futures::future::try_join_all(calls).await.unwrap().iter().all(|answer| answer.body == request.body));
}

#[tokio::test]
async fn outgoing_calls_are_bounded_by_count_and_by_bytes() {
    let fixture = Fixture::start(router(1).0).await;
    let limits = ConnectionOptions { calls_max: 2, call_bytes_max: 1000, ..Default::default() };
    let client = connect_with(fixture.address, PATIENCE, Router::new(), limits).await.unwrap();

    let [first, second, third] = [(); 3].map(|()| client.start_call(echo(""), PATIENCE));
    assert_eq!(third.err(), Some(CallError::Busy));
    futures::try_join!(first.unwrap(), second.unwrap()).unwrap();

    let large = client.start_call(echo(&"x".repeat(1000)), PATIENCE).unwrap();
    assert_eq!(client.oneway(echo("")), Err(CallError::Busy));
    large.await.unwrap();
    assert_eq!(client.oneway(echo("")), Ok(()));
}

#[tokio::test]
async fn a_peer_that_does_not_read_is_not_served_until_it_does() {
    let (router, served) = large_answers();
    let fixture = Fixture::start(router).await;
    let mut peer = fixture.raw_client().await;
    peer.send(&(0..100).map(|opaque| Frame { opaque, ..Frame::request(LARGE) }).collect::<Vec<_>>()).await;
    fixture.let_it_run().await;
    // Four mebibytes of our own, and what the kernel's buffers hold.
    assert!((4..50).contains(&served.load(Ordering::Relaxed)), "{served:?}");
    for opaque in 0..100 {
        assert_eq!(peer.receive().await.unwrap().opaque, opaque);
    }
}

#[tokio::test]
async fn a_peer_that_never_reads_is_closed_though_it_keeps_sending() {
    let idle_timeout = Duration::from_millis(300);
    let limits = ConnectionOptions { idle_timeout, response_bytes_max: usize::MAX, ..Default::default() };
    let mut fixture = Fixture::with_limits(large_answers().0, limits).await;
    let mut peer = fixture.raw_client().await;
    let server = next(&mut fixture.accepted).await;
    peer.send(&vec![Frame::request(LARGE); 100]).await;
    let mut pace = tokio::time::interval(idle_timeout / 10);
    soon(async {
        while !server.is_closed() {
            peer.send(&[echo("still here")]).await;
            pace.tick().await;
        }
    })
    .await;
    assert_eq!(next(&mut fixture.closed).await, CloseReason::Idle);
    soon(server.closed()).await;
}

#[tokio::test]
async fn connections_over_the_limit_are_told_so_until_one_leaves() {
    let (mut router, admission) = (router(1).0, Admission::new(1, Flow::default(), None));
    let busy = Frame::error(response::SERVICE_NOT_AVAILABLE, "later");
    router.handle(LARGE, |_, _| unreachable!("a refused request has reached its handler")).when_busy(busy);
    let mut fixture = Fixture::with_admission(router, admission.clone()).await;
    let (first, surplus) = (fixture.client().await, fixture.client().await);
    let calls = [Frame::request(LARGE), echo("")].map(|request| surplus.start_call(request, PATIENCE).unwrap());
    for (call, code) in calls.into_iter().zip([response::SERVICE_NOT_AVAILABLE, response::SYSTEM_BUSY]) {
        assert_refusal(&call.await.unwrap(), code, "limit, 1,");
    }
    soon(surplus.closed()).await;
    assert_eq!((fixture.server.connection_count(), admission.connections()), (1, 1));
    drop(first);
    next(&mut fixture.closed).await;
    assert_eq!(fixture.client().await.call(echo("in"), PATIENCE).await.unwrap().body, "in");
}

/// All that precedes the body of a request that is one byte too large, and the length of that body.
fn oversized(request: &Frame) -> (Vec<u8>, usize) {
    let mut head = encoded([request]).to_vec();
    head[..4].copy_from_slice(&(FRAME_BYTES_MAX as u32 - 3).to_be_bytes());
    let body_bytes = FRAME_BYTES_MAX + 1 - head.len();
    (head, body_bytes)
}

#[tokio::test]
async fn a_frame_over_the_limit_is_told_so_however_its_header_arrives() {
    let fixture = Fixture::start(router(1).0).await;
    for (note_bytes, cut) in [(0, 0), (0, 5), (0, 20), (30_000, 0)] {
        let mut peer = fixture.raw_client().await;
        let (head, body_bytes) = oversized(&Frame { opaque: 7, ..echo("").with("note", "x".repeat(note_bytes)) });
        peer.write(&head[..cut]).await;
        fixture.let_it_run().await;
        peer.write(&head[cut..]).await;
        let refusal = peer.receive().await.unwrap_or_else(|| panic!("closed, with {note_bytes} bytes cut at {cut}"));
        assert_refusal(&refusal, response::MESSAGE_ILLEGAL, "16777216");
        assert_eq!(refusal.opaque, 7);
        peer.write(&vec![0; body_bytes]).await;
        peer.send(&[echo("next")]).await;
        assert_eq!(peer.receive().await.unwrap().body, "next");
    }
}

#[tokio::test]
async fn a_length_that_no_client_means_closes_the_connection() {
    let mut fixture = Fixture::start(router(1).0).await;
    let mut peer = fixture.raw_client().await;
    peer.write(b"GET / HTTP/1.1\r\n").await;
    assert!(matches!(next(&mut fixture.closed).await, CloseReason::BadFrame(DecodeError::TooLarge { .. })));
}
