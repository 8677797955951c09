//! The ways in which a connection ends.

use std::time::{Duration, Instant};

use ferrymq_wire::{Answer, CallError, CloseReason, ConnectionOptions, DecodeError, Frame, Reply, connect};
use tokio::io::AsyncWriteExt;

use crate::codec::encoded;
use crate::loopback::{Fixture, HOLD, PATIENCE, RawPeer, echo, listen, next, router, soon};

#[tokio::test]
async fn a_connection_closes_once_it_has_been_idle() {
    let idle_timeout = Duration::from_millis(600);
    let mut fixture = Fixture::with_limits(router(1).0, ConnectionOptions { idle_timeout, ..Default::default() }).await;
    let client = fixture.client().await;
    let (mut pace, mut used_at) = (tokio::time::interval(idle_timeout / 10), Instant::now());
    for _ in 0..15 {
        pace.tick().await;
        used_at = Instant::now();
        client.call(echo(""), PATIENCE).await.expect("traffic keeps the connection open");
    }
    assert_eq!(next(&mut fixture.closed).await, CloseReason::Idle);
    assert!(used_at.elapsed() >= idle_timeout);
    soon(client.closed()).await;
}

#[tokio::test]
async fn closing_fails_the_pending_calls_and_drops_the_peer_s_replies() {
    let (router, mut held) = router(1);
    let mut fixture = Fixture::start(router).await;
    let client = fixture.client().await;
    let call = client.start_call(Frame::request(HOLD), PATIENCE).unwrap();
    let mut request = next(&mut held).await;
    client.close();
    assert_eq!((call.await, client.oneway(echo(""))), (Err(CallError::Closed), Err(CallError::Closed)));
    assert_eq!(next(&mut fixture.closed).await, CloseReason::PeerClosed);
    soon(request.answer.closed()).await;
    assert_eq!(fixture.server.connection_count(), 0);
}

#[tokio::test]
async fn a_client_lives_as_long_as_its_handles_and_calls() {
    let mut fixture = Fixture::start(router(1).0).await;
    let call = fixture.client().await.start_call(echo("last"), PATIENCE).unwrap();
    assert_eq!(call.await.unwrap().body, "last");
    assert_eq!(next(&mut fixture.closed).await, CloseReason::PeerClosed);
}

#[tokio::test]
async fn one_way_requests_sent_just_before_a_close_are_all_handled() {
    let (router, held) = router(1000);
    let mut fixture = Fixture::start(router).await;
    let client = fixture.client().await;
    (0..500).for_each(|_| client.oneway(Frame::request(HOLD)).unwrap());
    client.close();
    next(&mut fixture.closed).await;
    assert_eq!(held.len(), 500);
}

#[tokio::test]
async fn responses_that_arrived_before_a_reset_reach_their_callers() {
    let (listener, address) = listen().await;
    let client = connect(address, PATIENCE).await.unwrap();
    let mut peer = RawPeer::new(listener.accept().await.unwrap().0);
    let call = client.start_call(echo(""), PATIENCE).unwrap();
    let opaque = peer.receive().await.unwrap().opaque;
    // Larger than one read, so that the client's next write fails before it has read all of this.
    peer.send(&[Frame { opaque, ..Frame::success().with_body(vec![0; 20_000]) }]).await;
    peer.stream.set_zero_linger().unwrap();
    drop(peer);
    client.oneway(echo("")).unwrap();
    assert_eq!(call.await.map(|answer| answer.body.len()), Ok(20_000));
}

#[tokio::test]
async fn a_handler_may_close_instead_of_answering() {
    let mut router = router(1).0;
    router.handle(3, |_, _| Reply::now(Answer::Close));
    let mut fixture = Fixture::start(router).await;
    let mut peer = fixture.raw_client().await;
    peer.send(&[echo("earlier"), Frame::request(3)]).await;
    assert_eq!(peer.receive().await.unwrap().body, "earlier");
    assert_eq!((peer.receive().await, next(&mut fixture.closed).await), (None, CloseReason::ClosedByUs));
}

#[tokio::test]
async fn a_bad_frame_closes_its_connection_and_no_other() {
    let mut fixture = Fixture::start(router(1).0).await;
    let (client, mut peer) = (fixture.client().await, fixture.raw_client().await);
    let input = [&encoded([&echo("before")])[..], b"\0\0\0\x04\x07\0\0\0", &encoded([&echo("after")])].concat();
    peer.stream.write_all(&input).await.unwrap();
    assert_eq!(peer.receive().await.unwrap().body, "before");
    assert_eq!(peer.receive().await, None);
    assert_eq!(next(&mut fixture.closed).await, CloseReason::BadFrame(DecodeError::UnknownFormat(7)));
    assert_eq!(client.call(echo("fine"), PATIENCE).await.unwrap().body, "fine");
}

#[tokio::test]
async fn a_server_can_drop_its_connections_and_go_on_or_stop() {
    let mut fixture = Fixture::start(router(1).0).await;
    let dropped = fixture.client().await;
    next(&mut fixture.accepted).await;
    fixture.server.close_connections();
    soon(dropped.closed()).await;

    let client = fixture.client().await;
    client.call(echo(""), PATIENCE).await.unwrap();
    fixture.shutdown.cancel();
    soon(fixture.server.stopped()).await;
    assert_eq!((fixture.server.connection_count(), fixture.closed.len()), (0, 2));
    assert_eq!(client.call(echo(""), PATIENCE).await, Err(CallError::Closed));
}

#[tokio::test]
async fn a_retiring_connection_answers_what_it_has_taken_and_leaves_the_rest() {
    let (router, mut held) = router(2);
    let mut fixture = Fixture::start(router).await;
    let mut client = fixture.raw_client().await;
    client.send(&[Frame::request(HOLD).with_body("first")]).await;
    let first = next(&mut held).await;
    next(&mut fixture.accepted).await.retire(Duration::ZERO);
    client.send(&[Frame::request(HOLD).with_body("second")]).await;
    first.release();
    assert_eq!(client.receive().await.unwrap().body, "first");
    assert_eq!((client.receive().await, next(&mut fixture.closed).await), (None, CloseReason::Retired));
    assert!(held.try_recv().is_err());
}

#[tokio::test]
async fn a_quiet_connection_retires_without_waiting_out_its_patience() {
    let mut fixture = Fixture::start(router(1).0).await;
    let client = fixture.client().await;
    client.call(echo(""), PATIENCE).await.unwrap();
    fixture.server.retire_connections(tokio::time::Instant::now(), Duration::from_hours(1));
    assert_eq!(next(&mut fixture.closed).await, CloseReason::Retired);
    soon(client.closed()).await;
}
