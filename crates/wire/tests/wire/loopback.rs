//! A server on loopback, and peers for it.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ferrymq_net::Admission;
use ferrymq_wire::{
    Answer, CloseReason, Connection, ConnectionOptions, Frame, Observer, Reply, Router, Server, ServerOptions,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use crate::codec::encoded;

/// Only a failing test waits this long.
pub const PATIENCE: Duration = Duration::from_secs(30);
/// Is answered at once, with the request's own fields and body.
pub const ECHO: i32 = 1;
/// Is answered when the test says so.
pub const HOLD: i32 = 2;
/// Is answered with a mebibyte.
pub const LARGE: i32 = 3;
/// Like `HOLD`, but answered in turn. Without a body it is ready at once.
pub const QUEUE: i32 = 9;

pub async fn soon<T>(event: impl Future<Output = T>) -> T {
    tokio::time::timeout(PATIENCE, event).await.expect("the event never came")
}

pub async fn next<T>(events: &mut mpsc::UnboundedReceiver<T>) -> T {
    soon(events.recv()).await.expect("the sender is gone")
}

/// For a state whose change wakes nobody.
pub async fn until(mut holds: impl FnMut() -> bool) {
    soon(async {
        while !holds() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
}

#[track_caller]
pub fn assert_refusal(answer: &Frame, code: i32, words: &str) {
    let remark = answer.remark.as_deref().unwrap_or_default();
    assert!(answer.code == code && remark.contains(words), "code {}: {remark}", answer.code);
}

pub fn echo(body: &str) -> Frame {
    Frame::request(ECHO).with_body(body.to_owned())
}

/// A `HOLD` request that reached its handler. Dropping it closes the connection.
pub struct Held {
    pub request: Frame,
    pub answer: oneshot::Sender<Frame>,
}

impl Held {
    pub fn release(self) {
        self.answer.send(Frame::success().with_body(self.request.body)).expect("the reply is still wanted");
    }
}

/// A router for `ECHO` and `QUEUE`, and for `HOLD` with the given limit.
pub fn router(held_max: usize) -> (Router, mpsc::UnboundedReceiver<Held>) {
    let (hold, held) = mpsc::unbounded_channel();
    let mut router = Router::new();
    router.handle(ECHO, |_, request| {
        Reply::now(Frame { fields: request.fields, body: request.body, ..Frame::success() })
    });
    let queue = hold.clone();
    router.handle(QUEUE, move |_, request| {
        let (answer, answered) = oneshot::channel();
        let held = Held { request, answer };
        if held.request.body.is_empty() {
            held.release()
        } else {
            _ = queue.send(held)
        }
        Reply::in_turn(async { answered.await.map_or(Answer::Close, Answer::from) })
    });
    let handler = move |_: &Connection, request| {
        let (answer, answered) = oneshot::channel();
        _ = hold.send(Held { request, answer });
        Reply::later(async { answered.await.map_or(Answer::Close, Answer::from) })
    };
    router.handle(HOLD, handler).limit(held_max);
    (router, held)
}

/// A router that also has `LARGE`, and the number of times it has answered that.
pub fn large_answers() -> (Router, Arc<AtomicUsize>) {
    let (mut router, count, body) = (router(1).0, Arc::new(AtomicUsize::new(0)), Bytes::from(vec![0; 1 << 20]));
    let counter = count.clone();
    router.handle(LARGE, move |_, _| {
        counter.fetch_add(1, Ordering::Relaxed);
        Reply::now(Frame::success().with_body(body.clone()))
    });
    (router, count)
}

pub struct Fixture {
    pub address: SocketAddr,
    pub server: Server,
    pub shutdown: CancellationToken,
    /// The server's end of each connection.
    pub accepted: mpsc::UnboundedReceiver<Connection>,
    pub closed: mpsc::UnboundedReceiver<CloseReason>,
}

struct Events(mpsc::UnboundedSender<Connection>, mpsc::UnboundedSender<CloseReason>);

impl Observer for Events {
    fn connected(&self, connection: &Connection) {
        _ = self.0.send(connection.clone());
    }

    fn closed(&self, _: &Connection, reason: &CloseReason) {
        _ = self.1.send(reason.clone());
    }
}

impl Fixture {
    pub async fn start(router: Router) -> Self {
        Self::with_limits(router, ConnectionOptions::default()).await
    }

    pub async fn with_limits(router: Router, connection: ConnectionOptions) -> Self {
        Self::with_options(router, ServerOptions { connection, ..ServerOptions::default() }).await
    }

    pub async fn with_admission(router: Router, admission: Admission) -> Self {
        Self::with_options(router, ServerOptions { admission, ..ServerOptions::default() }).await
    }

    pub async fn with_options(router: Router, options: ServerOptions) -> Self {
        let (listener, address) = listen().await;
        let ((on_accept, accepted), (on_close, closed)) = (mpsc::unbounded_channel(), mpsc::unbounded_channel());
        let options = ServerOptions { observer: Some(Arc::new(Events(on_accept, on_close))), ..options };
        let shutdown = CancellationToken::new();
        Self { address, server: Server::serve(listener, router, options, shutdown.clone()), shutdown, accepted, closed }
    }

    pub async fn client(&self) -> Connection {
        ferrymq_wire::connect(self.address, PATIENCE).await.unwrap()
    }

    pub async fn raw_client(&self) -> RawPeer {
        RawPeer::new(TcpStream::connect(self.address).await.unwrap())
    }

    /// Gives the server, which shares the test's one thread, many turns in which to do what it should not.
    pub async fn let_it_run(&self) {
        let other = self.client().await;
        for _ in 0..50 {
            other.call(echo(""), PATIENCE).await.unwrap();
        }
    }
}

pub async fn listen() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A peer that reads and writes only when told to.
pub struct RawPeer {
    pub stream: TcpStream,
    input: BytesMut,
}

impl RawPeer {
    pub fn new(stream: TcpStream) -> Self {
        stream.set_nodelay(true).unwrap();
        Self { stream, input: BytesMut::new() }
    }

    /// Sends the frames in one write.
    pub async fn send(&mut self, frames: &[Frame]) {
        self.write(&encoded(frames)).await;
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        soon(self.stream.write_all(bytes)).await.unwrap();
    }

    /// The next frame, or `None` once the other side has closed.
    pub async fn receive(&mut self) -> Option<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.input).unwrap() {
                return Some(frame);
            }
            soon(self.stream.read_buf(&mut self.input)).await.ok().filter(|&bytes| bytes > 0)?;
        }
    }
}
