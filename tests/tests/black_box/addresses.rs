//! Listeners, the PROXY protocol, host names and IPv6.

use std::collections::BTreeSet;
use std::io::{Read, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;

use ferrymq_tests::grpc::{self, Forwarder, Sdk};
use ferrymq_tests::{
    BROKER_PORT, Client, Cluster, Consume, Driver, Filter, GRPC_PORT, Hosts, Launch, Load, Message, NAME_PORT, NodeId,
    PEER_PORT, Process, Produce, Raw, Sandbox, Tuning, acknowledged, programs, texts, wait,
};
use ferrymq_wire::record::OffsetMessageId;

const V1_HEADER: &[u8] = b"PROXY TCP4 192.0.2.7 192.0.2.1 4711 10911\r\n";
const V2_START: &[u8] = b"\r\n\r\n\0\r\nQUIT\n";
/// The client that the headers name.
const CLIENT: &str = "192.0.2.7:4711";

fn v2_header() -> Vec<u8> {
    [V2_START, &[0x21, 0x11, 0, 12, 192, 0, 2, 7, 192, 0, 2, 1], &4711_u16.to_be_bytes(), &[0, 1]].concat()
}

/// Those of all groups.
fn routed(name_port: &Raw, topic: &str) -> BTreeSet<String> {
    let groups = name_port.route(topic).into_iter().flat_map(|route| route.broker_datas);
    groups.flat_map(|group| group.broker_addrs.into_values()).collect()
}

fn store_host(offset_msg_id: &str) -> SocketAddr {
    offset_msg_id.parse::<OffsetMessageId>().unwrap().store_host
}

/// One address in front of every node's listener `outside`, with other ports for each node.
#[derive(Clone, Copy)]
struct Mapper(Ipv4Addr);

impl Mapper {
    const PORTS: [(&str, u16); 3] = [("name", 19876), ("broker", 20911), ("grpc", 18081)];

    fn address(self, slot: usize, port: &str) -> SocketAddr {
        let place = Self::PORTS.iter().position(|(name, _)| *name == port).unwrap();
        (self.0, (30_000 + 10 * slot + place) as u16).into()
    }

    fn configure(self, slot: usize, launch: &mut Launch) {
        launch.set("listeners.outside.advertise", self.0);
        launch.set("listeners.outside.proxy_protocol", true);
        for (port, number) in Self::PORTS {
            launch.set(&format!("listeners.outside.ports.{port}"), number);
        }
        for port in ["broker", "grpc"] {
            launch.set(&format!("listeners.outside.advertised_ports.{port}"), self.address(slot, port).port());
        }
    }

    fn open(self, slot: usize, node: Ipv4Addr, header: &[u8]) -> [Forwarder; 3] {
        Self::PORTS.map(|(port, number)| Forwarder::at(self.address(slot, port), [(node, number).into()], header))
    }
}

#[test]
fn each_client_gets_routes_that_are_valid_on_its_side() {
    let sandbox = Arc::new(Sandbox::new());
    let mapper = Mapper(sandbox.addresses(1)[0]);
    let group = |name, nodes| Cluster::serve().within(&sandbox).group(name).nodes(nodes).without_group_address();
    let a = group("broker-a", 2).configure(move |node, launch| mapper.configure(node, launch)).start();
    let joining = |name| group(name, 1).set("control", a.control_addresses());
    let b = joining("broker-b").configure(move |_, launch| mapper.configure(3, launch)).start();
    let inside_only = joining("broker-c").start();
    let _ports =
        [mapper.open(1, a.ip(1), V1_HEADER), mapper.open(2, a.ip(2), V1_HEADER), mapper.open(3, b.ip(1), &v2_header())];
    let queues = [a.create_topic("orders", 1), b.create_topic("orders", 1)].concat();
    inside_only.create_topic("audit", 1);

    let inside = BTreeSet::from([a.ip(1), a.ip(2), b.ip(1)].map(|ip| format!("{ip}:{BROKER_PORT}")));
    let outside = BTreeSet::from([1, 2, 3].map(|slot| mapper.address(slot, "broker").to_string()));
    let fallback = BTreeSet::from([format!("{}:{BROKER_PORT}", inside_only.ip(1))]);
    for (slot, name_port) in [(1, a.name_port(1)), (2, a.name_port(2)), (3, b.name_port(1))] {
        let mapped = Raw::connect(mapper.address(slot, "name"));
        wait::for_value("the route inside", inside.clone(), || routed(&name_port, "orders"));
        wait::for_value("the route outside", outside.clone(), || routed(&mapped, "orders"));
        wait::for_value("the route to a group without the listener", fallback.clone(), || routed(&mapped, "audit"));
        let listed = mapped.cluster_info().broker_addr_table.into_values().flat_map(|it| it.broker_addrs.into_values());
        assert_eq!(BTreeSet::from_iter(listed), &outside | &fallback);
    }

    let driver = a.driver(Client::Java4);
    let far = driver.producer_with(Produce::group("far").name_server(mapper.address(1, "name")));
    let near = driver.producer();
    for (queue, cluster) in queues.iter().zip([&a, &b]) {
        for (producer, text, side) in [(&far, "far", &outside), (&near, "near", &inside)] {
            let id = producer.send(Message::text("orders", text).queue(queue)).offset_msg_id.unwrap();
            assert!(side.contains(&store_host(&id).to_string()), "{text}: {}", store_host(&id));
            assert_eq!(driver.admin().find_by_offset_id("orders", &id).unwrap().text.as_deref(), Some(text));
        }
        let stored = cluster.assert_replicas_agree("orders");
        let is_told = stored.0.values().map(|record| record.born_host.to_string() == CLIENT);
        assert_eq!(Vec::from_iter(is_told), [true, false]);
    }
    let consumer = driver.push_consumer(Consume::group("far").topic("orders").name_server(mapper.address(3, "name")));
    for delivery in consumer.wait_for(4) {
        assert!(outside.contains(&store_host(&delivery.offset_msg_id).to_string()), "{delivery:?}");
    }

    // Only what has come through the mapper is born at the address in its headers.
    let producer = a.sdk(Sdk::Go).through(&mapper.address(1, "grpc").to_string()).producer("orders");
    wait::until("the SDK to have sent to both groups", || {
        producer.send(grpc::Message::new("orders", "sdk"));
        [&a, &b].iter().all(|cluster| cluster.raw().max_offset("orders", 0) > 2)
    });
    for record in [&a, &b].iter().flat_map(|cluster| cluster.raw().pull("orders", 0, 2)) {
        assert_eq!(record.born_host.to_string(), CLIENT);
    }
}

#[test]
fn behind_a_proxy_a_connection_needs_its_header() {
    let cluster = Cluster::serve().nodes(1).without_group_address().set("proxy_protocol", true).start();
    let at = |port| SocketAddr::from((cluster.ip(1), port));
    let mut silent = TcpStream::connect(at(BROKER_PORT)).unwrap();
    silent.write_all(b"PROXY TCP4 ").unwrap();

    // A proxy's own checks name no client.
    for header in [b"PROXY UNKNOWN\r\n".to_vec(), [V2_START, &[0x20, 0, 0, 0]].concat()] {
        let proxy = Forwarder::at((Ipv4Addr::LOCALHOST, 0).into(), [at(NAME_PORT)], &header);
        assert!(Raw::connect(proxy.address).route(Cluster::GROUP).is_some());
    }
    drop(TcpStream::connect(at(GRPC_PORT)).unwrap());

    let assert_closed = |mut stream: TcpStream, cause: &str| {
        stream.set_read_timeout(Some(wait::PATIENCE)).unwrap();
        let ended = stream.read(&mut [0]).map_err(|error| error.kind());
        assert!(matches!(ended, Ok(0) | Err(std::io::ErrorKind::ConnectionReset)), "{cause}: {ended:?}");
        wait::until(cause, || cluster.log(1).contains(cause));
    };
    for (port, bytes, cause) in [
        (NAME_PORT, &b"\0\0\0\x40\0\0\0\x3c"[..], "connect through the proxy"),
        (GRPC_PORT, b"PRI * HTTP/2.0\r\n", "PRI *"),
        (BROKER_PORT, b"PROXY TCP4 here there 1 2\r\n", "version 1 header is malformed"),
        (GRPC_PORT, &[V2_START, &[0x21, 0x11, 0xff, 0xff]].concat(), "longer than 4096 bytes"),
    ] {
        let mut stream = TcpStream::connect(at(port)).unwrap();
        stream.write_all(bytes).unwrap();
        assert_closed(stream, cause);
    }
    assert_closed(silent, "not complete after");
    assert_eq!(cluster.log(1).matches("without a valid PROXY header").count(), 5);
}

/// A node that goes by a host name counts as one on a network.
fn open_up(launch: &mut ferrymq_tests::Launch) {
    launch.set("allow_anonymous", true);
    launch.set("peer.secret", "sesame-of-all-the-peers");
}

#[test]
fn nodes_move_behind_their_names() {
    let sandbox = Arc::new(Sandbox::new());
    let mut hosts = Hosts::new(&sandbox);
    let name = |node: NodeId| format!("mq-{node}.test");
    let list = |item: &dyn Fn(NodeId) -> String, between| [1, 2, 3].map(item).join(between);
    let peers = list(&|node| format!("{node}={}:{PEER_PORT}", name(node)), ",");
    let a = Cluster::serve().within(&sandbox).without_group_address().configure(move |node, launch| {
        (launch.wrapper, launch.peers) = (Hosts::wrapper(), peers.clone());
        launch.set("advertise", name(node));
        open_up(launch);
    });
    let b = Cluster::serve().within(&sandbox).group("broker-b").nodes(1).configure(|_, launch| {
        launch.wrapper = Hosts::wrapper();
        launch.set("group_address", "front.test");
        open_up(launch);
    });
    let (a, b) = (a.spawn(), b.set("control", list(&|node| format!("{}:{PEER_PORT}", name(node)), ",")).start());

    // No name has resolved so far.
    for node in a.nodes() {
        assert!(!wait::for_some("a node to run", || a.health(node)).ready);
    }
    a.nodes().into_iter().for_each(|node| hosts.set(&name(node), a.ip(node)));
    hosts.set("front.test", b.address());
    a.wait_ready();
    a.create_topic("orders", 1);
    b.create_topic("orders", 1);
    let names = ["front.test".to_owned(), name(1), name(2), name(3)].map(|host| format!("{host}:{BROKER_PORT}"));
    for node in a.nodes() {
        wait::for_value("the route", names.clone().into(), || routed(&a.name_port(node), "orders"));
    }
    wait::for_value("the address in a message id", (b.address(), BROKER_PORT).into(), || {
        store_host(b.raw().ask(Raw::send_request("broker-b", 0, "hello")).fields.get("msgId").unwrap())
    });

    let name_server = list(&|node| format!("{}:{NAME_PORT}", name(node)), ";");
    let driver = a.driver_with(Client::Java5, Tuning::quick());
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders").name_server(&name_server));
    let producer = driver.producer_with(Produce::group("shop").name_server(&name_server));
    let load = producer.start_load(Load::new(Message::template("orders"), 0..1_000_000).rate(20));
    a.create_topic("refunds", 1);
    let sdk = a.sdk(Sdk::Java).through(&format!("{}:{GRPC_PORT}", name(1))).producer("refunds");
    for node in a.nodes() {
        let ip = sandbox.addresses(1)[0];
        a.kill(&[node]);
        a.configure(node, |launch| launch.ip = ip);
        hosts.set(&name(node), ip);
        a.restart(&[node]);
        a.wait_ready();
    }

    let stored = [&a, &b].map(|cluster| cluster.raw().max_offset("orders", 0));
    wait::until("sends to both groups", || {
        [&a, &b].iter().zip(stored).all(|(cluster, before)| cluster.raw().max_offset("orders", 0) > before)
    });
    sdk.send(grpc::Message::new("refunds", "after the move"));
    consumer.wait_for_numbers(acknowledged(&load.stop()));
    a.assert_replicas_agree("orders");
    wait::for_value("the other group's route", names.into(), || routed(&b.name_port(1), "orders"));
}

/// There is only one loopback address, so the nodes differ in their ports.
#[test]
fn a_group_runs_on_ipv6() {
    const PORTS: [&str; 6] = ["vip", "name", "broker", "grpc", "peer", "http"];
    let at = |port| SocketAddr::from((Ipv6Addr::LOCALHOST, port));
    let is_free = |first: &u16| (*first..first + 20).all(|port| TcpListener::bind(at(port)).is_ok());
    let first =
        (20_000 + std::process::id() as u16 % 400 * 20..30_000).step_by(20).find(is_free).expect("no free port");
    let address =
        |node: u16, port| at(first + 10 * (node - 1) + PORTS.iter().position(|it| *it == port).unwrap() as u16);

    let sandbox = Arc::new(Sandbox::new());
    let folder = sandbox.folder("cluster");
    let _nodes = [1, 2].map(|node| {
        let mut command = programs::ferrymq(&folder);
        command.args(["serve", "--stop-with-stdin", "--listen=::1", "--set=segment_size=8MiB"]);
        command.args([format!("--node-id={node}"), format!("--data-dir=node-{node}")]);
        command.arg(format!("--peers=1={},2={}", address(1, "peer"), address(2, "peer")));
        command.args(PORTS.map(|port| format!("--set=ports.{port}={}", address(node, port).port())));
        Process::spawn(&mut command, &folder.join(format!("node-{node}.log")))
    });
    let (name_server, brokers) = (address(1, "name"), [1, 2].map(|node| address(node, "broker")));
    let name_port = Raw::connect(name_server);
    name_port.wait_for_route(Cluster::GROUP, Cluster::GROUP);

    for client in [Client::Java4, Client::Java5, Client::Go] {
        let topic = &format!("{client:?}");
        Raw::connect(brokers[0]).create_topic(topic, 1);
        wait::for_value("the route", brokers.map(|it| it.to_string()).into(), || routed(&name_port, topic));
        let driver = Driver::at(&sandbox, &name_server.to_string(), brokers[0], client);
        let id = driver.producer().send(Message::text(topic, "hello")).offset_msg_id.unwrap();
        assert!(brokers.contains(&store_host(&id)), "{id}");
        assert_eq!(texts(&driver.push_consumer(Consume::group(topic).topic(topic)).wait_for(1)), ["hello"]);
        if client != Client::Go {
            assert_eq!(driver.admin().find_by_offset_id(topic, &id).unwrap().text.as_deref(), Some("hello"));
        }
    }
    for sdk in [Sdk::Java, Sdk::Go] {
        let topic = &format!("{sdk:?}-sdk");
        let driver = grpc::Driver::start(&sandbox, sdk, address(1, "grpc").to_string());
        let consumer = driver.simple_consumer(topic, topic, Filter::All);
        driver.producer(topic).send(grpc::Message::new(topic, "hello"));
        assert_eq!(texts(&consumer.consume(&["hello"])), ["hello"]);
    }
}
