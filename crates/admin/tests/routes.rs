//! The HTTP routes, as a probe, a scraper or a browser sees them.

use std::net::SocketAddr;
use std::sync::Arc;

use ferrymq_access::{Caller, Guard, GuardOptions};
use ferrymq_admin::{Console, Metrics, Node, Status, serve};
use ferrymq_model::signature::Secret;
use ferrymq_proto::admin::JsonRoutes;
use ring::{digest, hmac};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tonic::service::Routes;

const SECRET: &str = "open sesame";

struct Fixed(watch::Receiver<Status>, Arc<Guard>);

impl Node for Fixed {
    fn guard(&self) -> &Arc<Guard> {
        &self.1
    }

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

async fn halve(_: Arc<()>, request: tonic::Request<u32>) -> Result<tonic::Response<u32>, tonic::Status> {
    assert!(request.extensions().get::<Caller>().is_some());
    match request.into_inner() {
        even if even % 2 == 0 => Ok(tonic::Response::new(even / 2)),
        odd => Err(tonic::Status::not_found(format!("{odd} has no half"))),
    }
}

struct Server {
    address: SocketAddr,
    status: watch::Sender<Status>,
}

impl Server {
    async fn start() -> Self {
        Self::start_with(GuardOptions::default()).await
    }

    async fn start_with_administrator() -> Self {
        Self::start_with(GuardOptions { admin: Some(("root".into(), Secret::new(SECRET))), ..Default::default() }).await
    }

    async fn start_with(options: GuardOptions) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (status, current) = watch::channel(Status::default());
        let api = axum::Router::new().route("/api/Call", axum::routing::post(async || "called"));
        let mut console = Console { hosts: ["mq.test".to_owned()].into(), ..Console::default() };
        console.add("/api/Numbers/Halve", &Arc::new(()), halve);
        tokio::spawn(serve(
            listener,
            Default::default(),
            Arc::new(Fixed(current, Guard::new(options))),
            Routes::from(api),
            console,
        ));
        Self { address, status }
    }

    async fn request(&self, method: &str, path: &str) -> (u16, String) {
        let (code, _, body) = self.send(&format!("{method} {path}"), &[], "").await;
        (code, body)
    }

    /// The status code, the head and the body.
    async fn send(&self, start: &str, headers: &[&str], body: &str) -> (u16, String, String) {
        let mut stream = TcpStream::connect(self.address).await.unwrap();
        let headers = String::from_iter(headers.iter().map(|header| format!("{header}\r\n")));
        let request = format!("{start} HTTP/1.0\r\n{headers}Content-Length: {}\r\n\r\n{body}", body.len());
        stream.write_all(request.as_bytes()).await.unwrap();
        let mut response = String::new();
        stream.read_to_string(&mut response).await.unwrap();
        let (head, body) = response.split_once("\r\n\r\n").unwrap();
        (head.split(' ').nth(1).unwrap().parse().unwrap(), head.to_owned(), body.to_owned())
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
async fn nor_can_a_script() {
    let (server, grpc) = (Server::start().await, "Content-Type: application/grpc");
    assert_eq!(server.send("POST /api/Call", &[grpc], "").await.0, 200);
    assert_eq!(server.send("POST /api/Call", &[grpc, "Origin: http://elsewhere.test"], "").await.0, 415);
}

#[tokio::test]
async fn a_method_takes_and_gives_json() {
    let (server, long) = (Server::start().await, format!("{:8193}", 8));
    for (kind, request, expected, words) in [
        ("application/json; charset=utf-8", "8", 200, "4"),
        ("application/json", "7", 404, r#"{"error":"7 has no half"}"#),
        ("application/json", "\"8\"", 400, "expected u32"),
        ("application/json", &long, 413, "8192 bytes"),
        ("text/plain", "8", 415, "application/json"),
    ] {
        let (code, _, body) =
            server.send("POST /api/Numbers/Halve", &[&format!("Content-Type: {kind}")], request).await;
        assert!(code == expected && body.contains(words), "{code} {body}");
    }
}

#[tokio::test]
async fn only_the_nodes_own_pages_call_a_method() {
    let server = Server::start().await;
    for (host, header, expected, words) in [
        ("MQ.test:8180", "Origin: http://MQ.test:8180", 200, "4"),
        ("localhost", "Origin: https://localhost", 200, "4"),
        ("[::1]:8180", "User-Agent: curl", 200, "4"),
        ("127.0.0.1:8180", "Sec-Fetch-Site: same-origin\r\nOrigin: https://proxy.test", 200, "4"),
        ("127.0.0.1:8180", "Sec-Fetch-Site: same-site", 403, "another site"),
        ("127.0.0.1:8180", "Origin: http://127.0.0.1:3000", 403, "another site"),
        ("127.0.0.1:8180", "Origin: null", 403, "another site"),
        ("elsewhere.test:8180", "Origin: http://elsewhere.test:8180", 403, "use the node's IP address"),
        ("localhost.elsewhere.test", "User-Agent: curl", 403, "use the node's IP address"),
    ] {
        let headers = [&format!("Host: {host}"), header, "Content-Type: application/json"];
        let (code, _, body) = server.send("POST /api/Numbers/Halve", &headers, "8").await;
        assert!(code == expected && body.contains(words), "{headers:?}: {code} {body}");
    }
}

#[tokio::test]
async fn the_console_may_be_linked_to_and_not_framed() {
    let server = Server::start().await;
    for (path, kind) in [("/", "text/html"), ("/console/pages/topics.js", "text/javascript")] {
        let (code, head, _) = server.send(&format!("GET {path}"), &["Sec-Fetch-Site: cross-site"], "").await;
        let expected = [kind, "default-src 'none'", "frame-ancestors 'none'", "nosniff"];
        assert!(code == 200 && expected.iter().all(|words| head.contains(words)), "{head}");
    }
    assert_eq!(server.request("GET", "/console/tsconfig.json").await.0, 404);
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

/// As docs/admin-api.md describes it.
fn sign(path: &str, challenge: &str, nonce: u32, body: &str) -> String {
    let hex = |bytes: &[u8]| String::from_iter(bytes.iter().map(|byte| format!("{byte:02x}")));
    let digest = hex(digest::digest(&digest::SHA256, body.as_bytes()).as_ref());
    let text = format!("root\nPOST\n{path}\n{challenge}\n{nonce}\n{digest}");
    let signature = hex(hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, SECRET.as_bytes()), text.as_bytes()).as_ref());
    format!(
        "Authorization: FerryMQ-HMAC-SHA256 Credential=root, Challenge={challenge}, Nonce={nonce}, Digest={digest}, \
         Signature={signature}"
    )
}

#[tokio::test]
async fn a_signature_is_good_for_its_own_call_alone() {
    const HALVE: &str = "/api/Numbers/Halve";
    let (server, other) = (Server::start_with_administrator().await, Server::start_with_administrator().await);
    let call = async |server: &Server, path: &str, header: &str, body: &str| {
        server.send(&format!("POST {path}"), &["Content-Type: application/json", header], body).await
    };
    let (code, head, _) = call(&server, HALVE, &sign(HALVE, "", 0, "8"), "8").await;
    let challenge = head.lines().find_map(|line| line.strip_prefix("x-ferrymq-challenge: ")).unwrap();
    assert_eq!(code, 401);

    let signed = sign(HALVE, challenge, 1, "8");
    assert_eq!(call(&other, HALVE, &signed, "8").await.0, 401, "another node");
    assert_eq!(call(&server, "/api/Call", &signed, "8").await.0, 401, "another path");
    assert_eq!(call(&server, HALVE, &signed.replace("Nonce=1", "Nonce=2"), "8").await.0, 401, "another nonce");
    assert_eq!(call(&server, HALVE, &signed, "8").await.2, "4");
    assert!(call(&server, HALVE, &signed, "8").await.2.contains("used before"));
    assert!(call(&server, HALVE, &sign(HALVE, challenge, 2, "8"), "6").await.2.contains("not the one that was signed"));
    assert_eq!(call(&server, HALVE, &sign(HALVE, challenge, 3, "8"), "8").await.2, "4");
}

#[tokio::test]
async fn a_browser_is_not_asked_for_a_password_that_would_cross_the_network_in_plaintext() {
    let server = Server::start_with_administrator().await;
    let opening = ["Host: mq.test:8180", "Upgrade-Insecure-Requests: 1", "Sec-Fetch-Site: none"];
    let (code, head, _) = server.send("GET /?page=1", &opening[..2], "").await;
    assert!(code == 307 && head.contains("location: https://mq.test:8180/?page=1"), "{head}");
    // The first has come over TLS to a proxy, or over loopback. The second is no browser.
    for headers in [&opening[..], &opening[..1]] {
        assert_eq!(server.send("GET /", headers, "").await.0, 401);
    }
}
