//! What the name port answers: routes, topics, the key-value config, and the registrations of stock brokers.

use std::collections::{BTreeMap, BTreeSet};

use ferrymq_tests::{
    Admin, BROKER_PORT, Client, Cluster, Consume, Load, Message, NAME_PORT, NodeId, Queue, Raw, TopicConfig,
    for_clients, texts, wait,
};
use ferrymq_wire::{Frame, request, response};
use serde_json::{Value, json};

fn broker_address(cluster: &Cluster, node: NodeId) -> String {
    format!("{}:{BROKER_PORT}", cluster.ip(node))
}

/// By broker id.
fn addresses(broker_data: &Value) -> BTreeMap<String, String> {
    serde_json::from_value(broker_data["brokerAddrs"].clone()).unwrap()
}

for_clients!(every_node_answers_name_requests: java4, java5);
fn every_node_answers_name_requests(client: Client) {
    let cluster = Cluster::serve().start();
    let driver = cluster.driver(client);
    let admins = Vec::from_iter(cluster.nodes().into_iter().map(|node| Admin::of_node(&cluster, &driver, node)));
    let group_address = ("0".to_owned(), format!("{}:{BROKER_PORT}", cluster.address()));

    admins[0].create_topic(&TopicConfig { read_queues: 5, ..TopicConfig::new("orders", 3) }).unwrap();
    admins[1].put_kv("limits", "orders", "10 größe").unwrap();
    admins[2].put_kv("limits", "refunds", "20").unwrap();
    admins[0].delete_kv("limits", "refunds").unwrap();

    for admin in &admins {
        let route = admin.route("orders").unwrap();
        assert_eq!(addresses(&route["brokerDatas"][0]), [group_address.clone()].into());
        let queues = &route["queueDatas"][0];
        assert_eq!([&queues["readQueueNums"], &queues["writeQueueNums"], &queues["perm"]], [5, 3, 6]);
        assert_eq!(admin.route("nothing").unwrap_err().code, Some(response::TOPIC_NOT_EXIST));
        for name in ["DefaultCluster", Cluster::GROUP] {
            assert_eq!(admin.route(name).unwrap()["brokerDatas"], route["brokerDatas"]);
        }

        let nodes = cluster.nodes().into_iter().map(|node| (node.to_string(), broker_address(&cluster, node)));
        wait::for_value("the addresses", nodes.chain([group_address.clone()]).collect(), || {
            addresses(&admin.cluster_info().unwrap()["brokerAddrTable"][Cluster::GROUP])
        });
        assert_eq!(admin.cluster_info().unwrap()["clusterAddrTable"], json!({"DefaultCluster": [Cluster::GROUP]}));

        let (topics, system) = (admin.topics().unwrap(), admin.system_topics().unwrap());
        assert!(topics.contains("orders") && topics.contains("TBW102"), "{topics:?}");
        assert!(system.contains("DefaultCluster") && !system.contains("orders"), "{system:?}");
        assert_eq!(admin.cluster_topics("DefaultCluster").unwrap(), topics);
        assert_eq!(admin.cluster_topics("Elsewhere").unwrap(), BTreeSet::new());

        assert_eq!(admin.kv("limits", "orders").unwrap(), "10 größe");
        assert_eq!(admin.kv_list("limits").unwrap(), [("orders".into(), "10 größe".into())].into());
        assert_eq!(admin.kv("limits", "refunds").unwrap_err().code, Some(response::QUERY_NOT_FOUND));
        assert_eq!(admin.kv_list("nothing").unwrap_err().code, Some(response::QUERY_NOT_FOUND));
    }

    // As in RocketMQ by default, producers write to the queues that exist, whatever the ordered-topic config says.
    admins[0].put_kv("ORDER_TOPIC_CONFIG", "orders", "broker-a:2").unwrap();
    let sent = driver.producer().send_all(Load::new(Message::template("orders"), 0..6));
    assert_eq!(BTreeSet::from_iter(sent.iter().flat_map(|it| &it.sent).map(|sent| sent.queue)), [0, 1, 2].into());

    let survivor = &admins[cluster.others(cluster.kill_leader())[0] - 1];
    assert_eq!(wait::for_ok("the config", || survivor.kv("limits", "orders")), "10 größe");
}

#[test]
fn without_a_group_address_id_0_follows_the_leader() {
    let cluster = Cluster::serve().without_group_address().start();
    let queues = cluster.create_topic("orders", 2);
    let driver = cluster.driver(Client::Java5);
    let assert_routes_name = |nodes: &[NodeId]| {
        for &node in nodes {
            let admin = Admin::of_node(&cluster, &driver, node);
            wait::for_ok("the route to name the leader first", || {
                let leader = cluster.leader();
                let id = |node| if node == leader { 0 } else { node };
                let expected = nodes.iter().map(|&node| (id(node).to_string(), broker_address(&cluster, node)));
                let route = admin.route("orders").map_err(|failure| json!(failure.text))?;
                if addresses(&route["brokerDatas"][0]) == expected.collect() { Ok(()) } else { Err(route) }
            });
        }
    };

    assert_routes_name(&cluster.nodes());
    let killed = cluster.kill_leader();
    assert_routes_name(&cluster.others(killed));
    // The Go client cuts a route apart by hand, and has a dead name server in its list.
    let go = cluster.driver(Client::Go);
    go.producer().send(Message::text("orders", "hello").queue(&queues[1]));
    assert_eq!(texts(&go.push_consumer(Consume::group("billing").topic("orders")).wait_for(1)), ["hello"]);
    cluster.restart(&[killed]);
    assert_routes_name(&cluster.nodes());
}

for_clients!(a_topic_is_created_changed_deleted_and_created_anew);
fn a_topic_is_created_changed_deleted_and_created_anew(client: Client) {
    let cluster = Cluster::serve().start();
    let driver = cluster.driver(client);
    let (admin, producer, raw) = (driver.admin(), driver.producer(), cluster.raw());
    let queues = |count| Queue::all("orders", Cluster::GROUP, count);
    let send = |text| producer.send(Message::text("orders", text).queue(&queues(1)[0])).offset;
    let consumer = || driver.push_consumer(Consume::group("billing").topic("orders").threads(1));

    producer.send(Message::text("refunds", "creates its topic"));
    assert_eq!(admin.queues("refunds").unwrap(), Queue::all("refunds", Cluster::GROUP, 4));

    admin.create_topic(&TopicConfig::new("orders", 1)).unwrap();
    assert_eq!(send("a"), 0);
    admin.create_topic(&TopicConfig::new("orders", 3)).unwrap();
    assert_eq!(admin.queues("orders").unwrap(), queues(3));
    assert_eq!(send("b"), 1);
    let first = consumer();
    wait::for_value("the offset", Some(2), || raw.committed("billing", "orders", 0));
    first.close();
    assert!(admin.groups().unwrap().contains("billing"));

    for _ in 0..2 {
        admin.delete_topic("orders").unwrap();
    }
    assert!(!admin.topics().unwrap().contains("orders"));

    admin.create_topic(&TopicConfig::new("orders", 1)).unwrap();
    assert_eq!(raw.committed("billing", "orders", 0), None);
    assert_eq!([send("c"), send("d")], [0, 1]);
    assert_eq!(BTreeSet::from_iter(texts(&consumer().wait_for(2))), ["c", "d"].into());
}

for_clients!(a_consumer_group_is_created_and_deleted: java4, java5);
fn a_consumer_group_is_created_and_deleted(client: Client) {
    let cluster = Cluster::serve().start();
    let queue = &cluster.create_topic("orders", 1)[0];
    let driver = cluster.driver(client);
    let (admin, raw) = (driver.admin(), cluster.raw());
    driver.producer().send(Message::text("orders", "a").queue(queue));
    admin.put_group(serde_json::json!({"groupName": "audit"})).unwrap();
    let consumer = driver.push_consumer(Consume::group("billing").topic("orders"));
    wait::for_value("the offset", Some(1), || raw.committed("billing", "orders", 0));
    consumer.close();
    assert!(admin.groups().unwrap().is_superset(&["audit".into(), "billing".into()].into()));

    admin.delete_group("audit", false).unwrap();
    assert!(!admin.groups().unwrap().contains("audit"));
    // The consumer's last commit may still be on its way.
    wait::for_value("the offset to go", None, || {
        admin.delete_group("billing", true).unwrap();
        raw.committed("billing", "orders", 0)
    });
}

#[test]
fn with_auto_creation_off_a_send_creates_nothing() {
    let cluster = Cluster::serve().set("topic.auto_create", false).start();
    cluster.create_topic("orders", 1);
    for client in [Client::Java4, Client::Java5, Client::Go] {
        let driver = cluster.driver(client);
        let producer = driver.producer();

        producer.send(Message::text("orders", "hello"));
        let failure = producer.try_send(Message::text("refunds", "hello")).unwrap_err();

        assert!(failure.text.contains("route") || failure.text.contains("not exist"), "{client:?}: {failure:?}");
        let topics = driver.admin().topics().unwrap();
        assert!(!topics.contains("refunds") && !topics.contains("TBW102"), "{topics:?}");
    }
}

/// A stock broker sends these on its own schedule, and hides the answers.
#[test]
fn a_registration_lasts_while_its_broker_shows_signs_of_life() {
    let cluster = Cluster::serve().set("stock_broker_timeout", "5s").start();
    let ports = Vec::from_iter(cluster.nodes().into_iter().map(|node| Raw::connect((cluster.ip(node), NAME_PORT))));
    let from = |code, name: &str| {
        let frame = Frame::request(code).with("clusterName", "Old").with("brokerName", name).with("brokerId", 0);
        frame.with("brokerAddr", format!("{name}.invalid:{BROKER_PORT}"))
    };
    let version = |counter| json!({"timestamp": 1, "counter": counter});
    let registration = |name: &str| {
        let topics = json!({"legacy": {"topicName": "legacy", "readQueueNums": 2, "writeQueueNums": 2, "perm": 6}});
        let body = json!({"topicConfigSerializeWrapper": {"dataVersion": version(1), "topicConfigTable": topics}});
        from(request::REGISTER_BROKER, name).with_body(body.to_string())
    };
    let has_changed = |name, counter| {
        let answer = ports[0].ask(from(request::QUERY_DATA_VERSION, name).with_body(version(counter).to_string()));
        answer.fields.require::<bool>("changed").unwrap()
    };
    let holders = |port: &Raw| {
        Vec::from_iter(port.route("legacy").into_iter().flat_map(|route| route.queue_datas).map(|it| it.broker_name))
    };

    assert_eq!(ports[0].call(registration(Cluster::GROUP)).code, response::SYSTEM_ERROR);
    assert_eq!(ports[0].call(registration("damaged").with("bodyCrc32", 1)).code, response::SYSTEM_ERROR);
    assert!(has_changed("patient", 1));
    ports[0].ask(registration("patient").with("heartbeatTimeoutMillis", 3_600_000));
    assert_eq!([has_changed("patient", 1), has_changed("patient", 2)], [false, true]);

    // The silent one registers last, so the others outlive it only through their signs of life.
    for name in ["asking", "beating", "silent"] {
        ports[0].ask(registration(name));
    }
    for port in &ports {
        wait::for_value("the brokers", ["asking", "beating", "patient"].map(String::from).to_vec(), || {
            has_changed("asking", 1);
            ports[0].ask(from(request::BROKER_HEARTBEAT, "beating"));
            holders(port)
        });
    }

    ports[1].ask(from(request::UNREGISTER_BROKER, "patient"));
    for port in &ports {
        wait::for_value("the brokers", Vec::new(), || holders(port));
    }
}
