//! Several groups in one cluster, and nodes of the name role.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use ferrymq_tests::grpc::{self, Sdk};
use ferrymq_tests::{
    Client, Cluster, ClusterBuilder, Consume, Filter, Load, Message, Outcome, Produce, Producer, Raw, TopicConfig,
    Tuning, acknowledged, wait, wait_for_balance,
};
use ferrymq_wire::{Frame, request, response};

const A: &str = "broker-a";
const B: &str = "broker-b";
const READ: u32 = 4;
const READ_WRITE: u32 = 6;

fn joining(control: &Cluster, group: &str, nodes: u32) -> ClusterBuilder {
    Cluster::serve().beside(control).group(group).nodes(nodes).set("control", control.control_addresses())
}

fn name_ports(clusters: &[&Cluster]) -> Vec<Raw> {
    clusters.iter().flat_map(|cluster| cluster.nodes().into_iter().map(|node| cluster.name_port(node))).collect()
}

/// Waits until each port has the topic in just these groups, with these permissions.
#[track_caller]
fn wait_for_route(ports: &[Raw], topic: &str, expected: &[(&str, u32)]) {
    let expected = BTreeMap::from_iter(expected.iter().map(|&(group, permissions)| (group.to_owned(), permissions)));
    for port in ports {
        wait::for_value(&format!("the route of {topic}"), expected.clone(), || {
            let queues = port.route(topic).into_iter().flat_map(|route| route.queue_datas);
            queues.map(|queues| (queues.broker_name, queues.perm)).collect()
        });
    }
}

fn groups_of(outcomes: &[Outcome]) -> BTreeSet<&str> {
    outcomes.iter().flat_map(|outcome| &outcome.sent).map(|sent| sent.broker.as_str()).collect()
}

/// A plain send that arrives in A may have tried B first. One with a key is never tried again, and so shows the route.
fn wait_for_producer_to_drop_b(producer: &Producer) {
    wait::until("the producer to have its new route", || {
        (0..8).all(|key| {
            let probe = Message::text("orders", "probe").sharding_key(&key.to_string());
            producer.try_send(probe).is_ok_and(|sent| sent.broker == A)
        })
    });
}

fn set_writable(port: &Raw, group: &str, is_writable: bool) -> Frame {
    let code = if is_writable { request::ADD_WRITE_PERM_OF_BROKER } else { request::WIPE_WRITE_PERM_OF_BROKER };
    port.call(Frame::request(code).with("brokerName", group))
}

#[test]
fn a_group_joins_fails_is_drained_and_leaves() {
    let a = Cluster::serve().nodes(1).start();
    let mut queues = a.create_topic("orders", 2);
    let driver = a.driver_with(Client::Java5, Tuning::quick());
    let (producer, consumer) = (driver.producer(), driver.push_consumer(Consume::group("billing").topic("orders")));
    let mut sent = Vec::new();
    // No send may fail on the way.
    let mut send_until_only = |groups: &[&str]| {
        wait::until(&format!("sends to go to {groups:?}"), || {
            let first = sent.len() as u64;
            let outcomes = producer.send_all(Load::new(Message::template("orders"), first..first + 8));
            sent.extend(acknowledged(&outcomes));
            groups_of(&outcomes).iter().eq(groups)
        });
        sent.clone()
    };
    send_until_only(&[A]);

    let b = joining(&a, B, 2).start();
    let ports = name_ports(&[&a]);
    wait_for_route(&ports, "TBW102", &[(A, 7), (B, 7)]);
    // As `mqadmin updateTopic -c` does it.
    let admin = driver.admin();
    for group in admin.cluster_info().unwrap()["brokerAddrTable"].as_object().unwrap().values() {
        let master: std::net::SocketAddr = group["brokerAddrs"]["0"].as_str().unwrap().parse().unwrap();
        admin.at(master).create_topic(&TopicConfig::new("orders", 2)).unwrap();
    }
    queues.extend(ferrymq_tests::Queue::all("orders", B, 2));
    wait_for_balance(&[&consumer], &queues);
    consumer.wait_for_numbers(send_until_only(&[A, B]));

    // A topic that creates itself spans the groups too, whichever kind of client comes first.
    driver.producer().send_all(Load::new(Message::template("refunds"), 0..8));
    wait_for_route(&ports, "refunds", &[(A, READ_WRITE), (B, READ_WRITE)]);
    let sdk = a.sdk(Sdk::Go);
    let sdk_producer = sdk.producer("events");
    sdk_producer.send(grpc::Message::new("events", "first"));
    wait_for_route(&ports, "events", &[(A, READ_WRITE), (B, READ_WRITE)]);
    let sdk_consumer = sdk.push_consumer("audit", "events", Filter::All);
    let mut events = Vec::new();
    wait::until("the SDK's consumer to have had messages of both groups", || {
        events.push(events.len().to_string());
        sdk_producer.send(grpc::Message::new("events", events.len() - 1));
        sdk_consumer.wait_for(&Vec::from_iter(events.iter().map(String::as_str)));
        [a.raw(), b.raw()].iter().all(|raw| (0..8).any(|queue| raw.max_offset("events", queue) > 0))
    });

    b.kill(&[2]);
    wait_for_route(&ports, "orders", &[(A, READ_WRITE), (B, READ)]);
    wait_for_producer_to_drop_b(&producer);
    b.restart(&[2]);
    b.wait_ready();
    send_until_only(&[A, B]);

    let wiped = set_writable(&ports[0], B, false);
    assert!(wiped.fields.require::<u32>("wipeTopicCount").unwrap() >= 3, "{wiped:?}");
    wait_for_route(&name_ports(&[&a, &b]), "orders", &[(A, READ_WRITE), (B, READ)]);
    assert_eq!(b.raw().call(Raw::send_request("orders", 0, "late")).code, response::SERVICE_NOT_AVAILABLE);
    consumer.wait_for_numbers(send_until_only(&[A]));
    let raw = b.raw();
    for queue in 0..2 {
        wait::for_value("the offset", Some(raw.max_offset("orders", queue)), || {
            raw.committed("billing", "orders", queue)
        });
    }

    // `cluster drain` waits for this too.
    wait_for_producer_to_drop_b(&producer);
    b.stop(&b.nodes());
    wait_for_route(&ports, "orders", &[(A, READ_WRITE)]);
    consumer.wait_for_numbers(send_until_only(&[A]));
    wait_for_balance(&[&consumer], &queues[..2]);
    let refusal = set_writable(&ports[0], B, true);
    assert!(refusal.remark.as_deref().is_some_and(|remark| remark.contains("heard from")), "{refusal:?}");

    b.restart(&b.nodes());
    b.wait_ready();
    wait_for_route(&ports, "orders", &[(A, READ_WRITE), (B, READ)]);
    wait::for_value("the answer", response::SUCCESS, || set_writable(&ports[0], B, true).code);
    send_until_only(&[A, B]);
}

#[test]
fn clients_go_on_while_every_control_address_is_unreachable() {
    let names = Cluster::serve().nodes(2).start_name_nodes();
    let (a, b) = (joining(&names, A, 1).start(), joining(&names, B, 2).without_group_address().start());
    let queues = [a.create_topic("orders", 2), b.create_topic("orders", 2)].concat();
    let both = [(A, READ_WRITE), (B, READ_WRITE)];
    wait_for_route(&name_ports(&[&names, &a, &b]), "orders", &both);
    assert!(!names.data_dir(1).exists());

    // Some clients lose their name servers too. The others go on asking a group's own nodes.
    let driver = a.driver_with(Client::Java4, Tuning::quick());
    let clients = [("apart", names.name_server()), ("within", b.name_server())].map(|(group, name_server)| {
        let consumer = driver.push_consumer(Consume::group(group).topic("orders").name_server(&name_server));
        wait_for_balance(&[&consumer], &queues);
        (driver.producer_with(Produce::group(group).name_server(name_server)), consumer)
    });
    let sdk = b.sdk(Sdk::Go);
    let (sdk_producer, sdk_consumer) = (sdk.producer("events"), sdk.push_consumer("audit", "events", Filter::All));
    let mut count = 0;
    let mut send_and_consume = || {
        sdk_producer.send(grpc::Message::new("events", count));
        sdk_consumer.wait_for(&[&count.to_string()]);
        for (producer, _) in &clients {
            let outcomes = producer.send_all(Load::new(Message::template("orders"), count..count + 8));
            assert_eq!(groups_of(&outcomes), [A, B].into());
            count += 8;
        }
        clients.iter().for_each(|(_, consumer)| drop(consumer.wait_for_numbers(0..count)));
    };
    send_and_consume();

    names.kill(&[1]);
    names.pause(&[2]);
    for (cluster, node) in [(&a, 1), (&b, 1), (&b, 2)] {
        wait::until("both streams to have broken", || {
            let log = cluster.log(node);
            let broken =
                |ip| log.lines().any(|line| line.contains("no control stream") && line.contains(&format!("{ip}:")));
            broken(names.ip(1)) && broken(names.ip(2))
        });
    }
    wait_for_route(&name_ports(&[&a, &b]), "orders", &both);
    send_and_consume();
    // A group's own routes need no control address.
    b.create_topic("refunds", 1);
    assert_eq!(b.name_port(1).route("refunds").unwrap().broker_datas[0].broker_addrs.len(), 2);

    names.restart(&[1]);
    wait_for_route(&[names.name_port(1), a.name_port(1)], "refunds", &[(B, READ_WRITE)]);
    send_and_consume();
}

#[test]
fn routes_and_the_config_reach_every_node() {
    let names = Cluster::serve().nodes(1).start_name_nodes();
    let (a, b) = (joining(&names, A, 2).start(), joining(&names, B, 2).start());
    let ports = name_ports(&[&names, &a, &b]);
    wait_for_route(&ports, "TBW102", &[(A, 7), (B, 7)]);

    let (raw, mut delays) = (b.raw(), Vec::<Duration>::new());
    for topic in (0..10).map(|number| format!("topic-{number}")) {
        let start = Instant::now();
        raw.create_topic(&topic, 1);
        wait_for_route(&ports, &topic, &[(B, READ_WRITE)]);
        delays.push(start.elapsed());
    }
    delays.sort();
    println!("a new topic was in the routes of all five nodes after {:?}, and at most {:?}", delays[5], delays[9]);

    let about = |code, namespace: &str, key: &str| Frame::request(code).with("namespace", namespace).with("key", key);
    let put = |namespace, key, value: &str| about(request::PUT_KV_CONFIG, namespace, key).with("value", value);
    let get = |port: &Raw, namespace, key| {
        port.call(about(request::GET_KV_CONFIG, namespace, key)).fields.get("value").map(str::to_owned)
    };
    let wait_for = |ports: &[Raw], namespace, key, value: &str| {
        ports.iter().for_each(|port| wait::for_value(key, Some(value.to_owned()), || get(port, namespace, key)));
    };
    let assert_read = |namespace, key, value: &str| {
        ports.iter().for_each(|port| assert_eq!(get(port, namespace, key).as_deref(), Some(value), "{key}"));
    };
    // Each port edits, and all read the edit at once.
    for (number, port) in ports.iter().enumerate().rev() {
        port.ask(put("limits", "orders", &number.to_string()));
        assert_read("limits", "orders", &number.to_string());
    }
    assert_read("FERRYMQ", "home", A);

    ports[0].ask(put("FERRYMQ", "home", B));
    ports[1].ask(put("limits", "refunds", "20"));
    assert_read("FERRYMQ", "home", B);
    assert_read("limits", "refunds", "20");
    assert_eq!(ports[0].call(put("FERRYMQ", "home", "nowhere")).code, response::SERVICE_NOT_AVAILABLE);
    assert_eq!(ports[0].call(put("FERRYMQ", "other", A)).code, response::INVALID_PARAMETER);

    b.kill(&b.nodes());
    wait_for_route(&ports[..3], "TBW102", &[(A, 7)]);
    for port in &ports[..3] {
        let refusal = port.call(put("limits", "orders", "lost"));
        assert_eq!(refusal.code, response::SERVICE_NOT_AVAILABLE);
        assert!(refusal.remark.as_deref().is_some_and(|remark| remark.contains("home group, broker-b")), "{refusal:?}");
        assert_eq!(get(port, "limits", "orders").as_deref(), Some("0"));
    }
    ports[0].ask(put("FERRYMQ", "forced_home", A));
    ports[0].ask(put("limits", "returns", "30"));

    // The group that was away copies the document into its log, and then has it with nobody to ask.
    b.restart(&b.nodes());
    b.wait_ready();
    let version = |line: &str| line.split_once("version=")?.1.split(' ').next()?.parse::<u64>().ok();
    // Each node of the first home may have given the document its lineage, which makes a version too.
    let is_copy = |line: &str| line.contains("copied the cluster's settings") && version(line) >= Some(10);
    wait::until("the copy of the ninth change", || b.nodes().into_iter().any(|node| b.log(node).lines().any(is_copy)));
    names.kill(&[1]);
    a.kill(&a.nodes());
    b.kill(&b.nodes());
    b.restart(&b.nodes());
    for (key, value) in [("orders", "0"), ("refunds", "20"), ("returns", "30")] {
        wait_for(&name_ports(&[&b]), "limits", key, value);
    }
}

#[test]
fn a_node_that_has_yet_to_hear_from_a_group_does_not_answer_for_the_whole_cluster() {
    let names = Cluster::serve().nodes(1).start_name_nodes();
    let (a, b) = (joining(&names, A, 1).start(), joining(&names, B, 1).start());
    for raw in [a.raw(), b.raw()] {
        raw.create_topic("orders", 1);
        raw.ask(Raw::offset_request("billing", "orders", 0, 0));
        assert_eq!(raw.committed("billing", "orders", 0), Some(0));
    }
    b.raw().ask(Raw::send_request("orders", 0, "waits"));
    wait::until("broker-a to have noted broker-b", || a.log(1).contains("noted the cluster's other groups"));
    [&names, &a, &b].iter().for_each(|cluster| cluster.kill(&[1]));

    a.restart(&[1]);
    a.wait_ready();
    a.assert_refuses(1, "consumer describe billing", B);
    a.assert_refuses(1, "topic delete orders --force", B);
    // This one has no disk, and takes the name from broker-a.
    names.restart(&[1]);
    wait_for_route(&name_ports(&[&names]), "orders", &[(A, READ_WRITE)]);
    names.assert_refuses(1, "consumer describe billing", B);

    b.restart(&[1]);
    wait::until("a whole answer", || a.try_run(1, "consumer describe billing").is_ok_and(|told| told.contains(B)));
}

#[test]
fn a_drain_waits_for_consumers_and_names_what_would_be_left() {
    let a = Cluster::serve().nodes(1).start();
    let b = joining(&a, B, 1).start();
    let raw = b.raw();
    for topic in ["orders", "unread"] {
        raw.create_topic(topic, 1);
        raw.ask(Raw::send_request(topic, 0, "hello"));
        wait_for_route(&name_ports(&[&a]), topic, &[(B, READ_WRITE)]);
    }
    raw.ask(Raw::offset_request("billing", "orders", 0, 0));
    assert_eq!(raw.committed("billing", "orders", 0), Some(0));
    let status = a.run(1, "cluster status");
    assert!(status.contains("group broker-a") && status.contains(&b.ip(1).to_string()), "{status}");
    a.assert_refuses(1, "cluster drain --group nowhere", "broker-a, broker-b");

    std::thread::scope(|scope| {
        let drain =
            scope.spawn(|| a.assert_refuses(1, "cluster drain --group broker-b", "no consumer group reads unread"));
        wait_for_route(&name_ports(&[&a]), "orders", &[(B, READ)]);
        assert_eq!(b.metric(1, "consumer_lag_messages{consumer_group=\"billing\",topic=\"orders\"}"), Some(1));
        assert!(!drain.is_finished());
        raw.ask(Raw::offset_request("billing", "orders", 0, 1));
    });
    raw.ask(Raw::offset_request("billing", "unread", 0, 1));
    a.run(1, "cluster home --group broker-b");
    a.assert_refuses(1, "cluster drain --group broker-b", "ferrymq cluster home");
    a.run(1, "cluster home");
    a.assert_refuses(1, "cluster drain", "--force");
    a.run(1, "cluster writable --group broker-b");

    // This producer keeps its route for 30 s, and would use up its timeout at the address of a group that has stopped.
    a.create_topic("orders", 1);
    let producer = a.driver(Client::Java5).producer();
    assert_eq!(groups_of(&producer.send_all(Load::new(Message::template("orders"), 0..4))), [A, B].into());
    raw.ask(Raw::offset_request("billing", "orders", 0, raw.max_offset("orders", 0)));
    assert!(a.run(1, "cluster drain --group broker-b").contains("can be stopped"));
    b.stop(&[1]);
    producer.send_all(Load::new(Message::template("orders"), 4..8));
    wait::until("broker-b to be forgotten", || a.try_run(1, "cluster status").is_ok_and(|told| !told.contains(B)));
}

#[test]
fn a_silent_group_is_missed_until_it_is_retired_and_again_once_it_has_taken_sends() {
    let a = Cluster::serve().nodes(1).start();
    let b = joining(&a, B, 1).start();
    let comes_to_be_missed = || {
        b.kill(&[1]);
        let is_missed = |told: String| told.contains("ferrymq cluster retire --group broker-b");
        wait::until("broker-b to be missed", || a.try_run(1, "cluster status").is_err_and(is_missed));
    };
    wait::until("broker-a to have noted broker-b", || a.log(1).contains("noted the cluster's other groups"));
    a.assert_refuses(1, "cluster retire --group broker-b --force", "takes sends");
    a.run(1, "cluster home --group broker-b");
    comes_to_be_missed();
    a.assert_refuses(1, "cluster retire --group broker-b", "--force");
    a.assert_refuses(1, "cluster retire --group broker-b --force", "ferrymq cluster home");
    a.run(1, "cluster home --force");
    a.run(1, "cluster retire --group broker-b --force");
    a.run(1, "topic create orders");

    a.kill(&[1]);
    a.restart(&[1]);
    a.wait_ready();
    assert!(!a.run(1, "cluster status").contains(B));
    a.run(1, "cluster retire --group broker-b --force");

    b.restart(&[1]);
    wait::until("the end of the retirement", || b.log(1).contains("no longer retired"));
    comes_to_be_missed();
}
