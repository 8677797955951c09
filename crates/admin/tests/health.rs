//! The health routes, as a probe sees them.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use ferrymq_admin::{Status, serve};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

struct Server {
    address: SocketAddr,
    status: watch::Sender<Status>,
    stop: CancellationToken,
    task: JoinHandle<io::Result<()>>,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (status, current) = watch::channel(Status::default());
        let stop = CancellationToken::new();
        let task = tokio::spawn(serve(listener, move || current.borrow().clone(), stop.clone()));
        Self { address, status, stop, task }
    }

    async fn request(&self, method: &str, path: &str) -> (u16, String) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        stream.write_all(format!("{method} {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
    }
}

#[tokio::test]
async fn codes_follow_the_status() {
    let server = Server::start().await;
    for (ready, leader, codes) in [
        (false, false, [200, 503, 503]),
        (false, true, [200, 503, 503]),
        (true, false, [200, 200, 503]),
        (true, true, [200, 200, 200]),
    ] {
        let status = Status { ready, leader, ..Status::default() };
        server.status.send_replace(status.clone());
        for (path, expected) in ["/health/live", "/health/ready", "/health/leader"].into_iter().zip(codes) {
            let (code, body) = server.request("GET", path).await;
            assert_eq!((code, serde_json::from_str(&body).unwrap()), (expected, status.clone()), "{path}");
            assert_eq!(server.request("HEAD", path).await, (expected, String::new()), "{path}");
        }
    }
}

#[tokio::test]
async fn the_body_says_why_a_node_is_not_ready() {
    let server = Server::start().await;
    server.status.send_replace(Status {
        group: "broker-a".into(),
        node_id: 2,
        term: 7,
        applied_index: Some(41),
        reason: Some("no majority".into()),
        ..Status::default()
    });
    let (_, body) = server.request("GET", "/health/ready").await;
    let expected = json!({
        "ready": false, "leader": false, "group": "broker-a", "node_id": 2,
        "leader_id": null, "term": 7, "applied_index": 41, "reason": "no majority",
    });
    assert_eq!(serde_json::from_str::<serde_json::Value>(&body).unwrap(), expected);
}

#[tokio::test]
async fn other_requests_are_refused() {
    let server = Server::start().await;
    let (code, body) = server.request("GET", "/healthz").await;
    assert_eq!(code, 404);
    assert!(body.contains("/health/ready"), "{body}");
    assert_eq!(server.request("POST", "/health/live").await.0, 405);
}

#[tokio::test]
async fn an_unfinished_request_does_not_prevent_a_stop() {
    let server = Server::start().await;
    let mut stalled = TcpStream::connect(server.address).await.unwrap();
    stalled.write_all(b"GET /health/live HTTP/1.1\r\n").await.unwrap();
    // Connections are accepted in order, so after this answer the server holds the stalled one.
    assert_eq!(server.request("GET", "/health/live").await.0, 200);

    server.stop.cancel();
    tokio::time::timeout(Duration::from_secs(10), server.task).await.unwrap().unwrap().unwrap();
    assert!(TcpStream::connect(server.address).await.is_err());
}
