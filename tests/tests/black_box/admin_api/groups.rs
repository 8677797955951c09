//! Any node answers for all groups, says which it could not reach, and holds callers to their rights in all.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ferrymq_tests::grpc::Stubs;
use ferrymq_tests::{Cluster, Raw, wait};
use ferrymq_wire::{Frame, request, response};
use serde_json::{Value, json};

use super::{Api, rows};

/// A node of the name role, and the groups `a` and `b`, of one node each.
struct Site {
    names: Cluster,
    a: Cluster,
    b: Cluster,
}

impl Site {
    fn start() -> Self {
        let node = || Cluster::serve().nodes(1).without_group_address().with_administrator();
        let names = node().start_name_nodes();
        let group = |name| node().beside(&names).group(name).set("control", names.control_addresses()).start();
        let site = Self { a: group("a"), b: group("b"), names };
        for api in site.apis() {
            let groups = || rows(&api.call("Health/Sample", json!({}))["samples"], &["group"]).join(" ");
            wait::for_value("the groups", "a b".to_owned(), groups);
        }
        site
    }

    fn apis(&self) -> [Api; 3] {
        [&self.names, &self.a, &self.b].map(|cluster| Api::of(cluster, 1))
    }
}

#[track_caller]
fn assert_fails(stubs: &Stubs, method: &str, request: Value, words: &str) {
    let answer = stubs.try_stream(method, request);
    assert!(answer.as_ref().is_err_and(|failure| failure.text.contains(words)), "{method} gave {answer:?}");
}

fn body(message: &Value) -> String {
    String::from_utf8(BASE64_STANDARD.decode(message["body"].as_str().unwrap()).unwrap()).unwrap()
}

/// As if `billing` had given up on a message of `orders`.
fn bury(cluster: &Cluster, text: &str) {
    let raw = cluster.raw();
    raw.create_topic("%DLQ%billing", 1);
    let properties = format!("UNIQ_KEY\x01{text}\x02RETRY_TOPIC\x01orders");
    raw.ask(Raw::send_request("%DLQ%billing", 0, text.to_owned()).with("properties", properties));
}

#[test]
fn one_node_answers_for_all_and_names_those_that_are_silent() {
    let site = Site::start();
    let ([names, a, b], stubs) = (site.apis(), site.names.stubs().admin().calling_as(site.names.operator()));
    stubs.stream("CreateTopic", json!({"name": "orders", "settings": {"queues": 2}}));
    stubs.stream("CreateTopic", json!({"name": "only-b", "group": "b"}));
    assert_fails(&stubs, "CreateTopic", json!({"name": "orders"}), "ALREADY_EXISTS");
    assert_fails(&stubs, "CreateTopic", json!({"name": "orders", "group": "c"}), "knows of: a, b");

    let texts = Vec::from_iter((0..10).map(|number| number.to_string()));
    let ids = Vec::from_iter(texts.iter().enumerate().map(|(number, text)| {
        let drafts = json!([{"body": BASE64_STANDARD.encode(text), "keys": ["all"]}]);
        let request = json!({"topic": "orders", "group": (["a", "b"][number % 2]), "queue": 1, "drafts": drafts});
        stubs.stream("Produce", request)[0]["receipts"][0]["id"].take()
    }));
    let drafts = json!([{"body": "MQ=="}, {"body": "Mg==", "tag": "a|b"}, {"body": "Mw=="}]);
    let partial = stubs.stream("Produce", json!({"topic": "only-b", "drafts": drafts})).remove(0);
    assert_eq!(rows(&partial["receipts"], &["group"]), ["b"]);
    assert!(partial["failure"].as_str().unwrap().contains("the tag"), "{partial}");

    for api in [&names, &a, &b] {
        let topics = api.call("Topics/ListTopics", json!({}));
        assert_eq!(rows(&topics["topics"], &["name", "queues", "retained"]), ["only-b:8:1", "orders:4:10"]);
        // Pages are cut across the groups, and lose nothing between them.
        let (mut cursors, mut read) = (json!([]), Vec::new());
        for _ in 0..5 {
            let mut page = api.call("Messages/Browse", json!({"topic": "orders", "limit": 3, "cursors": cursors}));
            read.extend(page["messages"].as_array().unwrap().iter().map(body));
            cursors = page["cursors"].take();
        }
        read.sort();
        assert_eq!(read, texts);
        assert_eq!(rows(&api.call("Messages/FindMessages", json!({"key": "all"}))["stories"], &["state"]).len(), 10);
        let message = api.story(ids[3].as_str().unwrap())["message"].take();
        assert_eq!((body(&message), &message["group"]), ("3".to_owned(), &json!("b")));
        // Both groups have the same positions.
        let by_position = api.call("Messages/FindMessages", json!({"id": message["offset_id"]}))["stories"].take();
        assert_eq!(Vec::from_iter(by_position.as_array().unwrap().iter().map(|it| &it["message"])), [&message]);
    }

    for (cluster, offset) in [(&site.a, 1), (&site.b, 3)] {
        cluster.raw().ask(Raw::offset_request("billing", "orders", 1, offset));
    }
    let lag = || a.call("Consumers/DescribeConsumerGroup", json!({"name": "billing"}))["lag"]["ready"].take();
    wait::for_value("the lag", json!(6), lag);
    let seek = json!({"consumer_group": "billing", "topic": "orders", "queue": 1, "to": {"before_end": 1}});
    assert_eq!(rows(&b.call("Consumers/Seek", seek)["moves"], &["group", "before", "after"]), ["a:1:4", "b:3:4"]);
    assert_eq!(lag(), 2);

    [(&site.b, "first"), (&site.a, "second"), (&site.b, "third")].into_iter().for_each(|(it, text)| bury(it, text));
    let redrive = |request| rows(&json!([names.call("Messages/Redrive", request)]), &["count", "remaining"]);
    assert_eq!(redrive(json!({"consumer_group": "billing", "ids": ["second"]})), ["1:2"]);
    assert_eq!(redrive(json!({"consumer_group": "billing", "limit": 1})), ["1:1"]);
    let letters = a.call("Messages/ListDeadLetters", json!({"consumer_group": "billing"}));
    assert_eq!(rows(&letters["messages"], &["id", "topic", "group"]), ["third:orders:b"]);

    site.b.kill(&[1]);
    for api in [&names, &a] {
        let topics = api.try_call("Topics/ListTopics", &json!({})).unwrap();
        assert_eq!(rows(&topics["topics"], &["name", "retained"]), ["orders:5"]);
        assert_eq!(rows(&topics["missing"], &["group"]), ["b"]);
        // It may well exist.
        api.assert_refuses("Topics/DescribeTopic", json!({"name": "only-b"}), 503, "group b has not answered");
        let findings = api.call("Health/Diagnose", json!({}))["findings"].take();
        assert_eq!(rows(&findings, &["kind", "group", "critical"])[0], "no-majority:b:true");
    }
    assert_fails(&stubs, "DeleteTopic", json!({"name": "orders"}), "It is done in a");
    site.b.restart(&[1]);
    wait::for_ok("the deletion to be finished", || stubs.try_stream("DeleteTopic", json!({"name": "orders"})));
    b.assert_refuses("Topics/DescribeTopic", json!({"name": "orders"}), 404, "ferrymq topic create orders");
}

/// A group that is asked by another node trusts that node, so each check has to be made before.
#[test]
fn rights_hold_in_every_group() {
    let site = Site::start();
    let (raw, names) = (site.b.raw(), Api::of(&site.names, 1));
    raw.create_topic("orders", 1);
    raw.ask(Raw::send_request("orders", 0, "secret").with("properties", "UNIQ_KEY\x01m1\x02KEYS\x01k\x02TAGS\x01t"));
    ["billing", "audit"].into_iter().for_each(|group| drop(raw.ask(Raw::offset_request(group, "orders", 0, 0))));
    bury(&site.b, "dead");
    let watcher = site.a.create_user("watcher", &["observe topic:orders", "observe group:billing"]);
    let keeper = site.a.create_user("keeper", &["subscribe topic:orders", "subscribe,administer group:billing"]);
    let contents =
        |message: &Value| format!("{:?} {} {} {}", body(message), message["body_len"], message["tag"], message["keys"]);
    let (letters, seek) =
        (json!({"consumer_group": "billing"}), json!({"consumer_group": "billing", "topic": "orders"}));

    for api in site.apis() {
        let (watcher, keeper) = (api.calling_as(&watcher), api.calling_as(&keeper));
        // The last grant has then reached this node.
        keeper.call("Consumers/Seek", seek.clone());
        let story = watcher.story("m1");
        assert_eq!(contents(&story["message"]), r#""" 6 null []"#);
        assert_eq!(rows(&story["fates"], &["consumer_group", "state"]), ["billing:waiting"]);
        assert_eq!(contents(&keeper.story("m1")["message"]), r#""secret" 6 "t" ["k"]"#);
        // A match would give the key away.
        let found = |api: &Api| rows(&api.call("Messages/FindMessages", json!({"key": "k"}))["stories"], &["state"]);
        assert_eq!((found(&watcher).len(), found(&keeper).len()), (0, 1));
        let letter = |api: &Api| body(&api.call("Messages/ListDeadLetters", letters.clone())["messages"][0]);
        assert_eq!([letter(&watcher), letter(&keeper)], ["", "dead"]);
        let readers = watcher.call("Topics/DescribeTopic", json!({"name": "orders"}))["readers"].take();
        assert_eq!(rows(&readers, &["consumer_group", "lag"]), ["billing:1"]);
        watcher.assert_refuses("Messages/Browse", json!({"topic": "orders", "group": "b"}), 403, "orders");
        watcher.assert_refuses("Messages/Redrive", letters.clone(), 403, "billing");
        watcher.assert_refuses("Consumers/Seek", seek.clone(), 403, "billing");
    }
    assert_eq!(names.calling_as(&keeper).call("Messages/Redrive", letters)["count"], 1);

    // More than a page in each group, with names that interleave and overlap.
    let name = |number: u32| format!("many-{number:04}");
    for (cluster, skipped) in [(&site.a, 0), (&site.b, 1)] {
        let (raw, numbers) = (cluster.raw(), Vec::from_iter((0..1600).filter(|number| number % 3 != skipped)));
        for numbers in numbers.chunks(128) {
            let create = Frame::request(request::UPDATE_AND_CREATE_TOPIC).with("perm", 6);
            let create = create.with("readQueueNums", 1).with("writeQueueNums", 1);
            let calls =
                Vec::from_iter(numbers.iter().map(|&it| raw.start_call(create.clone().with("topic", name(it)))));
            calls.into_iter().for_each(|call| assert_eq!(call().unwrap().code, response::SUCCESS));
        }
    }
    let all = |api: &Api| {
        let (mut after, mut listed) = (json!(""), Vec::new());
        while !after.is_null() {
            let mut page = api.call("Topics/ListTopics", json!({"containing": "MANY", "after": after}));
            listed.extend(rows(&page["topics"], &["name", "queues"]));
            after = page["next"].take();
        }
        listed
    };
    assert_eq!(all(&names), Vec::from_iter((0..1600).map(|it| format!("{}:{}", name(it), 1 + it % 3 / 2))));
    site.a.run(1, "user grant watcher observe topic:many-1599");
    wait::for_value("the watcher's list", vec!["many-1599:1".to_owned()], || all(&names.calling_as(&watcher)));
}
