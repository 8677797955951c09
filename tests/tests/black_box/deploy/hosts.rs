//! Plain hosts: the systemd units' commands and their settings, behind Debian's HAProxy.

use std::net::Ipv4Addr;
use std::process::Command;
use std::sync::Arc;

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{
    BROKER_PORT, Caller, Client, Consume, Driver, Filter, HTTP_PORT, Hosts, Load, Message, NAME_PORT, Process, Produce,
    Raw, Sandbox, acknowledged, wait,
};
use ferrymq_wire::{Frame, request};
use rustix::process::{Signal, geteuid};

use super::machine::{Machine, leader};
use super::{monitoring, read_shipped, shipped, tool, wait_for_routes};

const GROUP_ADDRESS: &str = "mq.example.com";
const SENDS_PER_STEP: usize = 20;

/// The words of each `ExecStart`.
fn commands(unit: &str) -> Vec<Vec<String>> {
    let unit = read_shipped(&format!("systemd/{unit}")).replace("\\\n", "");
    let lines = unit.lines().filter_map(|line| line.strip_prefix("ExecStart="));
    lines.map(|line| line.split_whitespace().map(String::from).collect()).collect()
}

/// With the two edits that the file asks for.
fn install(sandbox: &Sandbox, hosts: &mut Hosts, node: usize, admin: &Caller) -> Machine {
    let (mut host, name) = (Machine::new(sandbox, "host"), format!("mq-{node}.example.com"));
    hosts.set(&name, host.ip);
    let settings = read_shipped("systemd/ferrymq.toml").replace("node_id = 1", &format!("node_id = {node}"));
    host.write("/etc/ferrymq/ferrymq.toml", &settings.replace(r#""mq-1.example.com""#, &format!("{name:?}")));
    host.command = commands("ferrymq.service").remove(0);
    let refusal = host.run_command("--check").expect_err("it would start without secrets");
    assert!(refusal.contains(".secret"), "{refusal}");
    host.write("/etc/ferrymq/peer.secret", &"0123456789abcdef".repeat(4));
    host.write("/etc/ferrymq/admin.secret", admin.secret());
    host.variables.insert("FERRYMQ_SERVER".into(), host.ip.to_string());
    host
}

/// Outside a user namespace, where it could not change its user, and so with addresses for names.
fn haproxy(sandbox: &Sandbox, front: Ipv4Addr, nodes: &[Machine]) -> Process {
    let mut command = Command::new(tool("haproxy"));
    command.arg("-f").arg(shipped("haproxy/haproxy.cfg")).env_clear().env("MQ_BIND", front.to_string());
    command.envs((1..).zip(nodes).map(|(number, node)| (format!("MQ_NODE_{number}"), node.ip.to_string())));
    command.envs((!geteuid().is_root()).then_some(("MQ_KEEP_USER", "yes")));
    Process::spawn(&mut command, &sandbox.folder("haproxy").join("haproxy.log"))
}

#[test]
fn three_hosts_behind_haproxy_lose_nothing_and_feed_the_dashboard() {
    let sandbox = Arc::new(Sandbox::new());
    let (mut hosts, front, admin) = (Hosts::new(&sandbox), sandbox.addresses(1)[0], Caller::user("admin"));
    hosts.set(GROUP_ADDRESS, front);
    let mut nodes = [1, 2, 3].map(|node| install(&sandbox, &mut hosts, node, &admin));
    let _haproxy = haproxy(&sandbox, front, &nodes);
    nodes.iter_mut().for_each(Machine::start_node);
    nodes.iter().for_each(Machine::wait_ready);
    let through_haproxy = || {
        wait::for_ok("the group address", || admin.get((front, HTTP_PORT), "/health/ready"));
        Raw::connect_as(&admin, (front, BROKER_PORT))
    };
    for topic in ["orders", "events"] {
        through_haproxy().create_topic(topic, 2);
        for node in &nodes {
            wait_for_routes(&admin, (node.ip, NAME_PORT), topic, &["mq.example.com:10911"]);
        }
    }

    let java = Driver::at(&sandbox, "mq.example.com:9876", (front, BROKER_PORT).into(), Client::Java4);
    let java = java.calling_as(&admin);
    let consumer = java.push_consumer(Consume::group("billing").topic("orders").brief());
    let producer = java.producer_with(Produce::group("shop").vip());
    let sdk = grpc::Driver::start(&sandbox, Sdk::Java, "mq.example.com:8081".into()).calling_as(&admin);
    let (sdk_producer, mut events) = (sdk.producer("events"), Vec::new());
    let sdk_consumer = sdk.push_consumer("audit", "events", Filter::All);
    let load = producer.start_load(Load::new(Message::template("orders"), 0..1_000_000).threads(4).rate(50));
    let mut send_more = || {
        for _ in 0..SENDS_PER_STEP {
            let text = events.len().to_string();
            wait::for_ok("a send over gRPC", || sdk_producer.try_send(&grpc::Message::new("events", &text)));
            events.push(text);
        }
        load.wait_for_more(SENDS_PER_STEP);
    };

    for end in [Machine::kill, Machine::stop] {
        send_more();
        let ended = leader(&mut nodes);
        end(ended);
        send_more();
        ended.start_node();
        nodes.iter().for_each(Machine::wait_ready);
    }
    let outcomes = load.stop();
    let failed = Vec::from_iter(outcomes.iter().filter_map(|outcome| outcome.error.as_ref()));
    let longest = outcomes.iter().map(|outcome| outcome.micros / 1000).max().unwrap();
    println!("{} of {} sends failed; the longest took {longest} ms: {failed:?}", failed.len(), outcomes.len());
    let deliveries = consumer.wait_for_numbers(acknowledged(&outcomes));
    sdk_consumer.wait_for(&Vec::from_iter(events.iter().map(String::as_str)));

    // Some series begin with a first dead letter, or a first error.
    let send_back = Frame::request(request::CONSUMER_SEND_MSG_BACK).with("group", "billing").with("delayLevel", -1);
    through_haproxy().ask(send_back.with("offset", deliveries[0].position));
    through_haproxy().call(Raw::pull_request("unknown", 0, 0));
    wait::for_value("the names that no node has", Default::default(), || {
        let scrapes = nodes.iter().filter_map(|node| admin.get((node.ip, HTTP_PORT), "/metrics").ok());
        monitoring::missing_from(&String::from_iter(scrapes.map(|(_, body)| body)))
    });
    drop((consumer, producer, java, sdk_consumer, sdk_producer, sdk));

    // The second run finds what the first has left.
    for _ in 0..2 {
        let backup = commands("ferrymq-backup.service");
        wait::for_ok("a backup", || backup.iter().try_for_each(|words| nodes[0].run(words).map(drop)));
    }
    nodes[0].run(&["ferrymq", "inspect", "latest"]).unwrap();

    // A host that has vanished sends no reset, so HAProxy must. Its own timeout is longer than this wait.
    let connection = through_haproxy();
    connection.max_offset("orders", 0);
    nodes.iter().for_each(|node| node.signal(Signal::STOP));
    wait::until("HAProxy to cut the connection", || connection.is_closed());
}
