//! The HTTP routes, as a probe or a scraper sees them.

use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_admin::{Metrics, Node, Status, serve};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tonic::service::Routes;

struct Fixed(watch::Receiver<Status>);

impl Node for Fixed {
    fn status(&self) -> Status {
        self.0.borrow().clone()
    }

    async fn metrics(&self) -> Metrics {
        let mut metrics = Metrics::default();
        metrics.gauge("lag", "Behind.", &[("topic", "a")], 3);
        metrics.counter("repairs", "Mended.", &[], 2);
        metrics.gauge("lag", "Behind.", &[("topic", "b")], 0);
        metrics
    }
}

struct Server {
    address: SocketAddr,
    status: watch::Sender<Status>,
}

impl Server {
    async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (status, current) = watch::channel(Status::default());
        let api = axum::Router::new().route("/api/Call", axum::routing::post(async || "called"));
        tokio::spawn(serve(listener, Arc::new(Fixed(current)), Routes::from(api)));
        Self { address, status }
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
async fn a_form_in_a_browser_cannot_call_the_api() {
    let (code, body) = Server::start().await.request("POST", "/api/Call").await;
    assert_eq!(code, 415, "{body}");
}

#[tokio::test]
async fn the_samples_of_one_metric_stand_together() {
    let expected = "\
# HELP ferrymq_lag Behind.
# TYPE ferrymq_lag gauge
ferrymq_lag{topic=\"a\"} 3
ferrymq_lag{topic=\"b\"} 0
# HELP ferrymq_repairs Mended.
# TYPE ferrymq_repairs counter
ferrymq_repairs_total 2
# EOF
";
    assert_eq!(Server::start().await.request("GET", "/metrics").await, (200, expected.to_owned()));
}
