//! The figures of `docs/performance.md`: send rates beside NATS JetStream's, a failover's pause, and timers.

use std::collections::VecDeque;
use std::net::{Ipv4Addr, SocketAddr};
use std::process::{Command, Stdio};
use std::time::Duration;
use std::{env, fs, io, thread};

use ferrymq_tests::{BROKER_PORT, Cluster, NodeId, Process, Sandbox, now_ms, programs, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request};
use serde_json::Value;
use tokio::runtime::Runtime;

const ROUNDS: usize = 3;
const KILLS: usize = 10;
const LOAD: [&str; 4] = ["--size=1024", "--in-flight=1024", "--warmup=2", "--seconds=8"];
const FAILOVER_LOAD: [&str; 3] = ["--size=1024", "--in-flight=64", "--seconds=3"];
const BURST: u64 = 500_000;
const BURST_LEAD_MS: u64 = 25_000;
const TIMEOUT: Duration = Duration::from_secs(10);
const TOPIC: &str = "ferrymq-bench";
const GENERATOR_LOG: &str = "bench.log";
const NATS_PORT: u16 = 4222;
const NATS_ROUTE_PORT: u16 = 6222;

type Run = fn() -> Value;

fn main() {
    throughput();
    failover();
    timers();
}

/// The systems take turns, each time from empty disks, so that a drifting machine favours none.
fn throughput() {
    let systems: [(&str, Run); 4] = [
        ("NATS JetStream, at the leader", nats),
        ("FerryMQ, at the leader", || at_node(Cluster::leader)),
        ("FerryMQ, at a follower", || at_node(follower)),
        ("FerryMQ, through `ferrymq dev`'s group address", through_group_address),
    ];
    let mut reports = systems.map(|_| Vec::new());
    for round in 1..=ROUNDS {
        for ((name, run), reports) in systems.iter().zip(&mut reports) {
            let report = run();
            assert_eq!(report["failed"], 0, "sends failed, so the rate means nothing: {name}: {report}");
            eprintln!("round {round}: {name}: {:.0} messages/s", rate(&report));
            reports.push(report);
        }
    }
    reports.iter_mut().for_each(|reports| reports.sort_by(|a, b| rate(a).total_cmp(&rate(b))));
    println!("\n| System | Messages/s, median (range) | Against NATS | p50, ms | p99, ms |\n|---|--:|--:|--:|--:|");
    for ((name, _), sorted) in systems.iter().zip(&reports) {
        let (median, least, most) = (&sorted[ROUNDS / 2], rate(&sorted[0]), rate(&sorted[ROUNDS - 1]));
        let (rate, ratio) = (rate(median), rate(median) / rate(&reports[0][ROUNDS / 2]));
        let [p50, p99] = ["p50", "p99"].map(|quantile| number(&median["latency_ms"][quantile]));
        println!("| {name} | {rate:.0} ({least:.0} to {most:.0}) | {ratio:.1}x | {p50:.1} | {p99:.1} |");
    }
}

fn failover() {
    let cluster = full_size_group();
    let queue = cluster.create_topic(TOPIC, 8)[0].id;
    let (mut pauses, mut failed) = (Vec::new(), 0.0);
    for _ in 0..KILLS {
        let node = follower(&cluster);
        let (raw, bench) = (cluster.raw_to(node), Generator::at_node(&cluster, node, &FAILOVER_LOAD));
        let start = raw.max_offset(TOPIC, queue);
        wait::until("the load to be under way", || raw.max_offset(TOPIC, queue) > start + 500);
        let killed = cluster.kill_leader();
        let report = bench.finish();
        pauses.push(number(&report["longest_pause_ms"]));
        failed += number(&report["failed"]);
        cluster.restart(&[killed]);
        cluster.wait_ready();
    }
    pauses.sort_by(f64::total_cmp);
    let (median, longest) = (pauses[KILLS / 2], pauses[KILLS - 1]);
    println!("\nA follower's client, over {KILLS} kills of the leader: {failed} failed sends, and a pause of");
    println!("{median:.0} ms at the median and {longest:.0} ms at most.");
}

/// Store times are those of the entries that release the timers.
fn timers() {
    let cluster = full_size_group();
    let (raw, address) = (cluster.raw(), (cluster.address(), BROKER_PORT));
    let [lone, burst] = ["lone", "burst"].map(|topic| cluster.create_topic(topic, 1).remove(0).topic);
    let send = |topic: &str, due: u64| {
        let frame = Frame::request(request::SEND_MESSAGE).with("topic", topic).with("queueId", 0);
        frame.with("properties", format_args!("TIMER_DELIVER_MS\u{1}{due}")).with_body(vec![b'x'; 64])
    };
    let wait_until = |time: u64| thread::sleep(Duration::from_millis(time.saturating_sub(now_ms())));
    let stored = |topic: &str, offset: u64| {
        wait::until("a timer", || raw.max_offset(topic, 0) > offset);
        let pull = Frame::request(request::PULL_MESSAGE).with("consumerGroup", "bench").with("topic", topic);
        let body = raw.call(pull.with("queueId", 0).with("queueOffset", offset)).body;
        Record::decode_all(body).expect("a pull brings records")[0].store_timestamp as u64
    };

    let dues = Vec::from_iter((0..100).map(|number| now_ms() + 1000 + 37 * number));
    dues.iter().for_each(|&due| assert_eq!(raw.call(send(&lone, due)).code, 0));
    wait_until(dues[99]);
    let mut late = Vec::from_iter((0..).zip(&dues).map(|(offset, due)| stored(&lone, offset) - due));
    late.sort_unstable();
    println!("\nLone timers are released {} ms late at the median, and {} ms at most.", late[50], late[99]);

    let (start, due) = (now_ms(), now_ms() + BURST_LEAD_MS);
    Runtime::new().expect("cannot start a runtime").block_on(async {
        let connection = ferrymq_wire::connect(SocketAddr::from(address), TIMEOUT).await.expect("cannot connect");
        let mut calls = VecDeque::new();
        for number in 0..BURST + 1024 {
            calls.extend((number < BURST).then(|| connection.start_call(send(&burst, due), TIMEOUT)));
            if let Some(call) = calls.pop_front_if(|_| number >= 1024) {
                assert_eq!(call.expect("cannot send").await.expect("a send has failed").code, 0);
            }
        }
    });
    let sending = now_ms() - start;
    assert!(now_ms() < due, "the timers were due before all were sent");
    wait_until(due);
    let [sent, drained] = [sending, stored(&burst, BURST - 1) - due].map(|millis| 1000 * BURST / millis);
    println!("{BURST} timers that fall due together are sent at {sent}/s, and released at {drained}/s.");
}

fn full_size_group() -> Cluster {
    Cluster::serve().without_group_address().set("segment_size", "64MiB").start()
}

fn follower(cluster: &Cluster) -> NodeId {
    cluster.others(cluster.leader())[0]
}

fn at_node(pick: fn(&Cluster) -> NodeId) -> Value {
    let cluster = full_size_group();
    Generator::at_node(&cluster, pick(&cluster), &LOAD).finish()
}

fn through_group_address() -> Value {
    let cluster = Cluster::dev().set("segment_size", "64MiB").start();
    Generator::start(bench_produce(cluster.address()).args(LOAD)).finish()
}

fn bench_produce(server: Ipv4Addr) -> Command {
    let mut command = programs::ferrymq(&programs::target());
    command.args(["bench", "produce", "--json"]).arg(format!("--server={server}")).arg(format!("--topic={TOPIC}"));
    command
}

/// With its default settings, under which it acknowledges without syncing.
fn nats() -> Value {
    let program = env::var_os("NATS_SERVER").expect("NATS_SERVER must name nats-server; `make bench` sets it");
    let sandbox = Sandbox::new();
    let (folder, ips) = (sandbox.folder("nats"), sandbox.addresses(3));
    let list = |prefix, port| Vec::from_iter(ips.iter().map(|ip| format!("{prefix}{ip}:{port}"))).join(",");
    let _servers = Vec::from_iter(ips.iter().map(|ip| {
        let store = folder.join(ip.to_string());
        fs::create_dir(&store).expect("cannot create a store for NATS");
        let mut server = Command::new(&program);
        server.args(["--jetstream", "--cluster_name=bench"]).arg("--store_dir").arg(&store);
        server.args([
            format!("--server_name=n{}", ip.octets()[3]),
            format!("--addr={ip}"),
            format!("--port={NATS_PORT}"),
        ]);
        server.arg(format!("--cluster=nats://{ip}:{NATS_ROUTE_PORT}"));
        server.arg(format!("--routes={}", list("nats://", NATS_ROUTE_PORT)));
        Process::spawn(&mut server, &folder.join(format!("{ip}.log")))
    }));
    let generator = env::current_exe().expect("a program has a path").with_file_name("nats_produce");
    Generator::start(Command::new(generator).arg(format!("--servers={}", list("", NATS_PORT))).args(LOAD)).finish()
}

/// A load generator that ends by printing one JSON object.
struct Generator(Process);

impl Generator {
    fn at_node(cluster: &Cluster, node: NodeId, load: &[&str]) -> Self {
        let ip = cluster.ip(node);
        Self::start(bench_produce(ip).arg(format!("--broker={ip}:{BROKER_PORT}")).args(load))
    }

    fn start(command: &mut Command) -> Self {
        Self(Process::spawn_with_stdout(command, Stdio::piped(), &programs::target().join(GENERATOR_LOG)))
    }

    fn finish(mut self) -> Value {
        let output = io::read_to_string(self.0.stdout.take().expect("its output is piped"));
        let report = serde_json::from_str(&output.expect("cannot read a report"));
        report.unwrap_or_else(|_| panic!("the load generator gave no report; see target/{GENERATOR_LOG}"))
    }
}

fn rate(report: &Value) -> f64 {
    number(&report["messages_per_second"])
}

fn number(value: &Value) -> f64 {
    value.as_f64().expect("a report lacks a figure")
}
