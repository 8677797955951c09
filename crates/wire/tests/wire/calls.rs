//! Requests and responses over a connection.

use std::sync::Arc;
use std::time::Duration;

use ferrymq_wire::{
    CallError, Connection, ConnectionOptions, FRAME_BYTES_MAX, Flags, Frame, HeaderFormat, Hook, Reply, VERSION,
    connect_with, response,
};
use parking_lot::Mutex;

use crate::loopback::{ECHO, Fixture, HOLD, PATIENCE, QUEUE, echo, next, router};

#[tokio::test]
async fn sync_async_and_one_way_calls_work_in_both_directions() {
    let ((server_router, held_by_server), (client_router, held_by_client)) = (router(8), router(8));
    let mut fixture = Fixture::start(server_router).await;
    let client = connect_with(fixture.address, PATIENCE, client_router, ConnectionOptions::default()).await.unwrap();
    let server = next(&mut fixture.accepted).await;
    assert_eq!(server.peer_addr(), client.local_addr());

    for (caller, mut held) in [(&client, held_by_server), (&server, held_by_client)] {
        let answer = caller.call(echo("sync").with("key", 7), PATIENCE).await.unwrap();
        assert_eq!((answer.code, answer.fields.get("key"), &answer.body[..]), (0, Some("7"), &b"sync"[..]));

        let [first, second] = ["1", "2"].map(|body| caller.start_call(Frame::request(HOLD).with_body(body), PATIENCE));
        let (held_first, held_second) = (next(&mut held).await, next(&mut held).await);
        held_second.release();
        assert_eq!(second.unwrap().await.unwrap().body, "2");
        held_first.release();
        assert_eq!(first.unwrap().await.unwrap().body, "1");

        caller.oneway(Frame::request(HOLD)).unwrap();
        let oneway = next(&mut held).await;
        assert!(oneway.request.flags.is_oneway());
        oneway.release();
    }
}

#[tokio::test]
async fn replies_in_turn_wait_for_each_other_and_hold_up_nothing_else() {
    let (router, mut held) = router(1);
    let fixture = Fixture::start(router).await;
    let mut client = fixture.raw_client().await;
    let requests = [(QUEUE, "1"), (QUEUE, "2"), (HOLD, "3"), (QUEUE, "")];
    client.send(&requests.map(|(code, body)| Frame::request(code).with_body(body))).await;
    let [first, second, other] = [next(&mut held).await, next(&mut held).await, next(&mut held).await];
    assert_eq!(client.receive().await.unwrap().body, "");
    second.release();
    other.release();
    assert_eq!(client.receive().await.unwrap().body, "3");
    first.release();
    assert_eq!([client.receive().await.unwrap().body, client.receive().await.unwrap().body], ["1", "2"]);
}

#[tokio::test]
async fn neither_kind_of_reply_starves_the_other() {
    const CROWD: usize = 200;
    for (crowd, lone) in [(HOLD, QUEUE), (QUEUE, HOLD)] {
        let (router, mut held) = router(CROWD);
        let fixture = Fixture::start(router).await;
        let mut client = fixture.raw_client().await;
        let mut requests = Vec::from_iter((0..CROWD).map(|_| Frame::request(crowd).with_body("crowd")));
        requests.push(Frame::request(lone).with_body("lone"));
        client.send(&requests).await;
        let mut waiting = Vec::new();
        for _ in &requests {
            waiting.push(next(&mut held).await);
        }
        // The server shares this thread, and so finds them all ready at once.
        waiting.into_iter().for_each(|held| held.release());
        let first_two = [client.receive().await.unwrap().body, client.receive().await.unwrap().body];
        assert!(first_two.iter().any(|body| body == "lone"), "{first_two:?}");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_callers_get_their_own_answers_at_any_size() {
    let fixture = Fixture::start(router(1).0).await;
    let client = fixture.client().await;
    let caller = |id: u8| {
        let client = client.clone();
        tokio::spawn(async move {
            // Around the sizes at which buffers grow and bodies stop being copied.
            let sizes = [0, 1, 4000, 8192, 8193, 300_000].into_iter().cycle().take(60).chain([3 << 20]);
            let start = |(index, size)| {
                let request = Frame::request(ECHO).with_body(vec![id * 64 + index as u8; size]);
                (request.body.clone(), client.start_call(request, PATIENCE).unwrap())
            };
            for (body, call) in sizes.enumerate().map(start).collect::<Vec<_>>() {
                assert!(call.await.unwrap().body == body);
            }
        })
    };
    futures::future::try_join_all((0..4).map(caller)).await.unwrap();
}

#[tokio::test]
async fn a_slow_handler_delays_no_other() {
    let (router, mut held) = router(5000);
    let fixture = Fixture::start(router).await;
    let client = fixture.client().await;
    let mut slow: Vec<_> = (0..5000).map(|_| client.start_call(Frame::request(HOLD), PATIENCE).unwrap()).collect();
    assert_eq!(client.call(echo("quick"), PATIENCE).await.unwrap().body, "quick");

    let mut parked: Vec<_> = std::iter::from_fn(|| held.try_recv().ok()).collect();
    assert_eq!(parked.len(), 5000);
    parked.pop().unwrap().release();
    assert_eq!(slow.pop().unwrap().await.unwrap().code, response::SUCCESS);
}

#[tokio::test]
async fn an_unknown_code_is_not_supported_and_one_way_requests_get_nothing() {
    let fixture = Fixture::start(router(1).0).await;
    let mut peer = fixture.raw_client().await;
    let oneway = |code| Frame { flags: Flags::ONEWAY, ..Frame::request(code) };
    let stray = Frame { opaque: 3, ..Frame::success() };
    peer.send(&[oneway(ECHO), oneway(999), stray, Frame { opaque: -5, ..Frame::request(999) }]).await;
    let expected = Frame::error(response::REQUEST_CODE_NOT_SUPPORTED, "request code 999 is not supported");
    assert_eq!(peer.receive().await, Some(Frame { opaque: -5, ..expected }));
}

#[tokio::test]
async fn a_peer_is_addressed_in_its_own_header_format() {
    let mut fixture = Fixture::start(router(1).0).await;
    let mut peer = fixture.raw_client().await;
    let server = next(&mut fixture.accepted).await;
    for format in [HeaderFormat::Binary, HeaderFormat::Json] {
        peer.send(&[Frame { version: 317, format, ..echo("") }]).await;
        let answer = peer.receive().await.unwrap();
        assert_eq!((answer.format, answer.flags, answer.version), (format, Flags::RESPONSE, VERSION));
        server.oneway(Frame::request(40)).unwrap();
        assert_eq!(peer.receive().await.unwrap().format, format);
    }
}

#[tokio::test]
async fn a_call_times_out_alone_and_its_late_answer_is_dropped() {
    let (router, mut held) = router(2);
    let fixture = Fixture::start(router).await;
    let client = fixture.client().await;
    let patient = client.start_call(Frame::request(HOLD).with_body("patient"), Duration::MAX).unwrap();
    assert_eq!(client.call(Frame::request(HOLD), Duration::from_millis(20)).await, Err(CallError::Timeout));
    let (held_patient, held_late) = (next(&mut held).await, next(&mut held).await);
    held_late.release();
    held_patient.release();
    assert_eq!(patient.await.unwrap().body, "patient");
}

#[tokio::test]
async fn an_oversized_frame_fails_only_its_own_call() {
    let oversized = |frame: Frame| frame.with_body(vec![0; FRAME_BYTES_MAX]);
    let mut router = router(1).0;
    router.handle(3, move |_, _| Reply::now(oversized(Frame::success())));
    let fixture = Fixture::start(router).await;
    let client = fixture.client().await;
    assert!(matches!(client.call(oversized(echo("")), PATIENCE).await, Err(CallError::TooLarge(_))));
    assert_eq!(client.call(Frame::request(3), PATIENCE).await.unwrap().code, response::SYSTEM_ERROR);
    assert_eq!(client.call(echo("fine"), PATIENCE).await.unwrap().body, "fine");
}

/// Logs its calls, refuses the requests that name it, and signs every response.
struct Gate(&'static str, Arc<Mutex<Vec<String>>>);

impl Hook for Gate {
    fn before(&self, _: &Connection, request: &Frame) -> Result<(), Frame> {
        self.1.lock().push(format!("{} before {}", self.0, request.code));
        if request.body == self.0 { Err(Frame::error(response::NO_PERMISSION, self.0)) } else { Ok(()) }
    }

    fn after(&self, _: &Connection, request_code: i32, response: &mut Frame, _: Duration) {
        self.1.lock().push(format!("{} after {request_code}: {}", self.0, response.code));
        response.fields.set("signed", self.0);
    }
}

#[tokio::test]
async fn hooks_surround_every_request_and_may_refuse_it() {
    let (log, (mut router, mut held)) = (Arc::<Mutex<Vec<String>>>::default(), router(1));
    router.hook(Gate("a", log.clone())).hook(Gate("b", log.clone()));
    let fixture = Fixture::start(router).await;
    let client = fixture.client().await;
    let take_log = || std::mem::take(&mut *log.lock()).join(", ");

    let call = client.start_call(Frame::request(HOLD), PATIENCE).unwrap();
    let request = next(&mut held).await;
    assert_eq!(take_log(), "a before 2, b before 2");
    request.release();
    assert_eq!(call.await.unwrap().fields.get("signed"), Some("b"));
    assert_eq!(take_log(), "a after 2: 0, b after 2: 0");

    let refusal = client.call(Frame::request(HOLD).with_body("a"), PATIENCE).await.unwrap();
    assert_eq!((refusal.code, held.len()), (response::NO_PERMISSION, 0));
    assert_eq!(take_log(), "a before 2, a after 2: 16, b after 2: 16");

    client.call(Frame::request(999), PATIENCE).await.unwrap();
    assert_eq!(take_log(), "a before 999, b before 999, a after 999: 3, b after 999: 3");
}
