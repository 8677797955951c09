//! Whole runs against mock servers on loopback.

use std::collections::HashSet;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use clap::Parser;
use ferrymq_model::signature::Secret;
use ferrymq_wire::{Answer, Frame, HeaderFormat, Reply, Router, Server, ServerOptions, request, response};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Barrier;
use tokio_util::sync::CancellationToken;

use super::options::Produce;
use super::report::Report;
use super::{Bench, produce};

#[derive(Parser)]
struct Cli {
    #[command(subcommand)]
    bench: Bench,
}

fn parse(flags: &str) -> Result<Produce, clap::Error> {
    match Cli::try_parse_from(format!("bench produce {flags}").split_whitespace())?.bench {
        Bench::Produce(options) => Ok(*options),
        Bench::Consume(_) => unreachable!(),
    }
}

async fn serve(router: Router, shutdown: CancellationToken) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    Server::serve(listener, router, ServerOptions::default(), shutdown);
    address
}

/// Lists the current `masters` as the brokers `b0`, `b1` and so on, with bare integer keys as RocketMQ does.
async fn name_server_with(masters: impl Fn() -> Vec<SocketAddr> + Send + Sync + 'static) -> SocketAddr {
    let mut router = Router::new();
    router.handle(request::GET_BROKER_CLUSTER_INFO, move |_, _| {
        let entry = |(n, master)| format!(r#""b{n}":{{"brokerName":"b{n}","brokerAddrs":{{0:"{master}"}}}}"#);
        let table = masters().into_iter().enumerate().map(entry).collect::<Vec<_>>().join(",");
        Reply::now(Frame::success().with_body(format!(r#"{{"brokerAddrTable":{{{table}}}}}"#)))
    });
    serve(router, CancellationToken::new()).await
}

async fn name_server(masters: &[&Broker]) -> SocketAddr {
    let masters: Vec<_> = masters.iter().map(|broker| broker.address).collect();
    name_server_with(move || masters.clone()).await
}

struct Broker {
    address: SocketAddr,
    topics: Arc<Mutex<Vec<Frame>>>,
    sends: Arc<Mutex<Vec<Frame>>>,
}

impl Broker {
    /// `reply` is given the number of each send, counted from 0.
    async fn start(reply: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Self {
        Self::start_until(CancellationToken::new(), reply).await
    }

    async fn start_until(shutdown: CancellationToken, reply: impl Fn(usize) -> Reply + Send + Sync + 'static) -> Self {
        let (topics, sends) = (Arc::<Mutex<Vec<Frame>>>::default(), Arc::<Mutex<Vec<Frame>>>::default());
        let (created, received) = (topics.clone(), sends.clone());
        let mut router = Router::new();
        router.handle(request::UPDATE_AND_CREATE_TOPIC, move |_, request| {
            let is_reserved = request.fields.get("topic") == Some("reserved");
            created.lock().unwrap().push(request);
            if is_reserved { Reply::now(Frame::error(response::NO_PERMISSION, "not that one")) } else { accept(0) }
        });
        router.handle(request::SEND_MESSAGE_V2, move |_, request| {
            let mut received = received.lock().unwrap();
            received.push(request);
            reply(received.len() - 1)
        });
        // It stores nothing.
        router.handle(request::GET_MAX_OFFSET, |_, _| Reply::now(Frame::success().with("offset", 0)));
        router.handle(request::PULL_MESSAGE, |_, _| never());
        Self { address: serve(router, shutdown).await, topics, sends }
    }

    fn sends(&self) -> Vec<Frame> {
        self.sends.lock().unwrap().clone()
    }
}

fn accept(_number: usize) -> Reply {
    Reply::now(Frame::success())
}

fn never() -> Reply {
    Reply::later(std::future::pending::<Answer>())
}

/// Holds a port at which connections are refused.
fn closed_port() -> (TcpSocket, SocketAddr) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let address = socket.local_addr().unwrap();
    (socket, address)
}

async fn run_until(interrupt: &CancellationToken, server: SocketAddr, flags: &str) -> Result<Report, String> {
    let read = if flags.contains("--read") { "" } else { "--read never" };
    let options = parse(&format!("--server {server} {read} {flags}")).unwrap();
    produce::run(&options, interrupt).await.map_err(|error| format!("{error:#}"))
}

async fn run(server: SocketAddr, flags: &str) -> Result<Report, String> {
    run_until(&CancellationToken::new(), server, flags).await
}

/// Accepts sends, and interrupts the run at the one numbered `last`: an end that does not depend on the clock.
fn accept_until(last: usize, interrupt: &CancellationToken) -> impl Fn(usize) -> Reply + use<> {
    let interrupt = interrupt.clone();
    move |number| {
        if number < last {
            return accept(number);
        }
        interrupt.cancel();
        never()
    }
}

#[tokio::test]
async fn every_master_gets_the_topic_and_well_formed_sends() {
    let brokers = [Broker::start(accept).await, Broker::start(accept).await];
    let server = name_server(&[&brokers[0], &brokers[1]]).await;
    let report = run(server, "--topic orders --queues 3 --size 100 --in-flight 9 --seconds 0.3").await.unwrap();

    let mut keys = HashSet::new();
    for (index, broker) in brokers.iter().enumerate() {
        let topics = broker.topics.lock().unwrap();
        let created: Vec<_> = topics.iter().map(|t| (t.fields.get("topic"), t.fields.get("writeQueueNums"))).collect();
        assert_eq!(created, [(Some("orders"), Some("3"))]);
        assert!(broker.sends().len() >= 4);
        for (number, send) in broker.sends().iter().enumerate() {
            assert_eq!((send.format, send.body.len(), send.fields.get("b")), (HeaderFormat::Json, 100, Some("orders")));
            assert_eq!((send.fields.require("e"), send.fields.require("n")), (Ok(number % 3), Ok(format!("b{index}"))));
            assert!(send.fields.require::<i64>("g").unwrap() > 0);
            let key = send.fields.get("i").unwrap().strip_prefix("UNIQ_KEY\x01").unwrap().split('\x02').next().unwrap();
            assert!(key.len() == 32 && keys.insert(key.to_owned()), "{key}");
        }
    }
    assert_eq!((report.acknowledged, report.failed, report.reconnects), (keys.len() as u64, 0, 0));
    assert!((report.messages_per_second * report.measured_seconds / keys.len() as f64 - 1.0).abs() < 0.01);

    let json = serde_json::to_value(&report).unwrap();
    let latencies = ["p50", "p90", "p99", "p999", "max"].map(|key| json["latency_ms"][key].as_f64().unwrap());
    assert!(latencies[0] > 0.0 && latencies.is_sorted(), "{json}");
    assert!(json["messages_per_second"].is_f64() && json["longest_pause_ms"].is_f64(), "{json}");
    assert_eq!((&json["parameters"]["in_flight"], &json["parameters"]["seconds"]), (&9.into(), &0.3.into()));
}

#[tokio::test]
async fn exactly_the_asked_number_is_in_flight() {
    let interrupt = CancellationToken::new();
    let (full, unanswered, stop) = (Arc::new(Barrier::new(5)), Arc::new(AtomicUsize::new(0)), interrupt.clone());
    let broker = Broker::start(move |number| {
        assert!(unanswered.fetch_add(1, Ordering::Relaxed) < 5);
        if number == 50 {
            stop.cancel();
        }
        let (full, unanswered) = (full.clone(), unanswered.clone());
        Reply::later(async move {
            full.wait().await;
            unanswered.fetch_sub(1, Ordering::Relaxed);
            Frame::success()
        })
    })
    .await;
    let report = run_until(&interrupt, name_server(&[&broker]).await, "--in-flight 5 --seconds 60").await.unwrap();
    assert!(report.acknowledged >= 46 && report.failed == 0, "{report}");
}

#[tokio::test]
async fn an_interrupted_run_reports_what_it_has() {
    let interrupt = CancellationToken::new();
    let broker = Broker::start(accept_until(10, &interrupt)).await;
    let report = run_until(&interrupt, name_server(&[&broker]).await, "--in-flight 1 --seconds 60").await.unwrap();
    assert_eq!((report.acknowledged, report.failed), (10, 0));
    assert!(report.measured_seconds < 60.0 && report.to_string().contains("(interrupted)"), "{report}");
}

#[tokio::test]
async fn with_credentials_each_request_is_signed_and_the_report_has_no_secret() {
    for header in ["json", "binary"] {
        let broker = Broker::start(accept).await;
        let flags = format!("--messages 3 --header {header} --access-key shop --secret-key open-sesame");
        let report = run(name_server(&[&broker]).await, &flags).await.unwrap();
        let requests = [broker.topics.lock().unwrap().clone(), broker.sends()].concat();
        assert_eq!(requests.len(), 4);
        for request in requests {
            let signed = request.signer().unwrap();
            assert!(signed.access_key == "shop" && signed.proves(&Secret::new("open-sesame")));
        }
        assert!(!format!("{report:?}{}", serde_json::to_string(&report).unwrap()).contains("sesame"));
    }
}

#[tokio::test]
async fn a_chosen_broker_gets_everything() {
    let (master, follower) = (Broker::start(accept).await, Broker::start(accept).await);
    let flags = format!("--broker {} --header binary --in-flight 2 --seconds 0.2", follower.address);
    let report = run(name_server(&[&master]).await, &flags).await.unwrap();
    assert_eq!((master.sends().len(), follower.sends().len() as u64), (0, report.acknowledged));
    assert!(follower.sends().iter().all(|send| send.format == HeaderFormat::Binary));
}

#[tokio::test]
async fn a_lost_connection_fails_its_sends_and_is_replaced() {
    let interrupt = CancellationToken::new();
    let rest = accept_until(20, &interrupt);
    let broker = Broker::start(move |number| match number {
        0..3 => never(),
        3 => Reply::now(Answer::Close),
        _ => rest(number),
    })
    .await;
    let report = run_until(&interrupt, name_server(&[&broker]).await, "--in-flight 4 --seconds 60").await.unwrap();
    assert_eq!((report.failed, report.reconnects), (4, 1));
    assert_eq!(report.first_failure, Some(format!("{}: the connection closed", broker.address)));
}

#[tokio::test]
async fn a_master_that_moves_is_followed() {
    let (interrupt, death) = (CancellationToken::new(), CancellationToken::new());
    let old = Broker::start_until(death.clone(), accept_until(5, &death)).await;
    let new = Broker::start(accept_until(7, &interrupt)).await;
    let server = name_server_with(move || vec![if death.is_cancelled() { new.address } else { old.address }]).await;
    let report = run_until(&interrupt, server, "--in-flight 1 --seconds 60").await.unwrap();
    assert_eq!((report.acknowledged, report.failed, report.reconnects), (12, 1, 1));
}

#[tokio::test]
async fn a_stall_shows_as_a_pause_and_a_refusal_by_its_cause() {
    let interrupt = CancellationToken::new();
    let rest = accept_until(10, &interrupt);
    let broker = Broker::start(move |number| match number {
        3 => Reply::later(async {
            tokio::time::sleep(Duration::from_millis(100)).await;
            Frame::success()
        }),
        5 | 6 => Reply::now(Frame::error(response::SYSTEM_BUSY, format!("busy at {number}"))),
        _ => rest(number),
    })
    .await;
    let report = run_until(&interrupt, name_server(&[&broker]).await, "--in-flight 1 --seconds 60").await.unwrap();
    assert_eq!((report.acknowledged, report.failed), (8, 2));
    assert!(report.longest_pause_ms >= 100.0 && report.latency_ms.max >= 100.0, "{report}");
    assert!(report.to_string().ends_with("refused with code 2: busy at 5"), "{report}");
}

#[tokio::test]
async fn an_acknowledged_message_that_cannot_be_read_fails_the_run() {
    let broker = Broker::start(accept).await;
    let error = run(name_server(&[&broker]).await, "--messages 7 --read after --timeout 0.5").await.unwrap_err();
    assert_eq!(error, "7 messages were acknowledged, but could not be read back");
}

#[tokio::test]
async fn at_a_fixed_rate_a_stall_counts_against_the_sends_that_it_held_up() {
    let broker = Broker::start(|number| match number {
        0 => Reply::later(async {
            tokio::time::sleep(Duration::from_millis(300)).await;
            Frame::success()
        }),
        _ => accept(number),
    })
    .await;
    let report = run(name_server(&[&broker]).await, "--messages 100 --rate 1000 --in-flight 1").await.unwrap();
    assert!(report.acknowledged == 100 && report.latency_ms.p50 >= 200.0, "{report}");
}

#[tokio::test]
async fn a_run_that_cannot_measure_says_why() {
    let (_socket, nobody) = closed_port();
    let refusing = Broker::start(|_| Reply::now(Frame::error(response::SERVICE_NOT_AVAILABLE, "disk full"))).await;
    let silent = Broker::start(|_| never()).await;
    for (server, flags, expected) in [
        (nobody, "", "cannot reach a name server at"),
        (silent.address, "", "--server takes a name server's address"),
        (name_server(&[]).await, "", "lists no master"),
        (name_server_with(move || vec![nobody]).await, "", "cannot reach the broker at"),
        (name_server(&[&silent]).await, "--topic reserved", "refused with code 16: not that one"),
        (name_server(&[&silent]).await, "--timeout 0.05", "no response came in time"),
        (name_server(&[&refusing]).await, "", "refused with code 14: disk full"),
    ] {
        let error = run(server, &format!("--in-flight 2 --seconds 0.2 {flags}")).await.unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
}

#[test]
fn a_bad_value_is_refused_with_its_flag_and_limit() {
    for (flag, value, limit) in [
        ("--size", "4194305", "4194304"),
        ("--size", "-1", "4194304"),
        ("--in-flight", "0", "65536"),
        ("--queues", "1025", "1024"),
        ("--seconds", "0", "from 0.001"),
        ("--seconds", "NaN", "to 604800"),
        ("--warmup", "-1", "from 0"),
        ("--topic", "a.b", "1 to 127"),
        ("--header", "xml", "json, binary"),
        ("--server", "localhost:70000", "65535"),
        ("--broker", "localhost", "HOST:PORT"),
    ] {
        let error = parse(&format!("{flag} {value}")).unwrap_err().to_string();
        assert!(error.contains(flag) && error.contains(limit), "{error}");
    }
}
