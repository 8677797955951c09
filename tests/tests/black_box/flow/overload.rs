//! A hiccup fails nothing. Overload gets a code that clients retry, and nothing that is refused is stored.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::Duration;

use bytes::BytesMut;
use ferrymq_tests::frames::{accepted, numbered};
use ferrymq_tests::grpc::requests::{assert_status, merged, message};
use ferrymq_tests::reports::refusals;
use ferrymq_tests::{
    BROKER_PORT, Client, Cluster, ClusterBuilder, Disk, Load, Message, Produce, for_clients, property, wait,
};
use ferrymq_wire::{Frame, request, response};
use serde_json::json;

use super::{NODE, one_node};

const HICCUP: Duration = Duration::from_millis(500);
/// Even once a client has compressed it to half, it is more than a [`hoard`] leaves room for.
const LARGE_BYTES: usize = 750_000;

fn short_of_memory() -> ClusterBuilder {
    one_node().set("flow.request_memory", "32MiB").set("flow.patience", "50ms")
}

/// Begins frames that claim all the room for large sends. The node closes these after some seconds, so a test
/// that is slow to use them has to try again.
fn hoard(cluster: &Cluster) -> Option<Vec<TcpStream>> {
    wait::until("room", || cluster.metric(NODE, "request_memory_bytes").unwrap() < 1 << 20);
    let (mut sockets, mut claimed) = (Vec::new(), 0);
    for bytes in [(15 << 20) + (3 << 18), 8 << 20] {
        let mut socket = TcpStream::connect((cluster.ip(NODE), BROKER_PORT)).unwrap();
        // Until a request of theirs is let in, connections share half of the room.
        let mut frame = BytesMut::new();
        Frame::request(request::GET_MAX_OFFSET).with("topic", "orders").with("queueId", 0).encode(&mut frame).unwrap();
        socket.write_all(&frame.split()).unwrap();
        socket.read_exact(&mut [0]).unwrap();

        numbered("hoard", 0, bytes).encode(&mut frame).unwrap();
        socket.write_all(&frame[..16 << 10]).unwrap();
        sockets.push(socket);
        claimed += bytes as u64;
        (0..100).find(|_| cluster.metric(NODE, "request_memory_bytes").unwrap() >= claimed)?;
    }
    Some(sockets)
}

#[test]
fn a_stalled_disk_fails_no_send() {
    let cluster = Cluster::serve().with_disk_faults().start();
    cluster.create_topic("orders", 4);
    let producer = cluster.driver(Client::Java4).producer_with(Produce::group("shop").retries(0));
    producer.send(Message::numbered("orders", 0));
    // Enough threads to keep up the rate through the stall.
    let load = producer.start_load(Load::new(Message::template("orders"), 1..100_000).rate(100).threads(64));
    load.wait_for(30);

    let set_disks = |disk| cluster.nodes().into_iter().for_each(|node| cluster.set_disk(node, disk));
    set_disks(Disk::Hanging);
    wait::until("a write to hang", || cluster.nodes().into_iter().any(|node| cluster.take_disk_hit(node)));
    thread::sleep(HICCUP);
    set_disks(Disk::Sound);
    load.wait_for_more(100);

    let outcomes = load.stop();
    let failed = outcomes.iter().find(|outcome| outcome.error.is_some());
    assert!(failed.is_none(), "{failed:?}");
    assert!(outcomes.iter().any(|outcome| u128::from(outcome.micros) >= HICCUP.as_micros() / 2), "no send was held up");
    cluster.assert_replicas_agree("orders").assert_holds_once(outcomes.iter().filter_map(|outcome| outcome.number));
}

#[test]
fn of_a_flood_exactly_the_acknowledged_sends_are_stored() {
    const SENDS: u64 = 500;
    let cluster = short_of_memory().with_disk_faults().start();
    cluster.create_topic("orders", 1);
    let (noisy, quiet) = (cluster.raw(), cluster.raw());
    let sends = Vec::from_iter((0..SENDS).map(|number| numbered("orders", number, 50_000)));

    cluster.set_disk(NODE, Disk::Hanging);
    let calls = Vec::from_iter(sends.into_iter().map(|send| noisy.start_call(send)));
    wait::until("a refusal", || refusals(&cluster, "request_memory") > 0);
    let beside = quiet.start_call(numbered("orders", SENDS, 1000));
    let held = cluster.metric(NODE, "request_memory_bytes").unwrap();
    cluster.set_disk(NODE, Disk::Sound);

    assert!((8 << 20..=32 << 20).contains(&held), "{held}");
    let acknowledged = accepted(calls.into_iter().map(|answer| answer().unwrap()), "flow.request_memory");
    assert_eq!(beside().unwrap().code, response::SUCCESS);
    assert_eq!(refusals(&cluster, "request_memory"), SENDS - acknowledged.len() as u64);
    let mut stored = cluster.assert_replicas_agree("orders").numbers();
    stored.sort_unstable();
    assert_eq!(stored, [acknowledged, vec![SENDS]].concat());
    for budget in ["request_memory_bytes", "response_memory_bytes"] {
        wait::for_value(budget, Some(0), || cluster.metric(NODE, budget));
    }
}

for_clients!(a_producer_retries_past_busy: java4, go);
fn a_producer_retries_past_busy(client: Client) {
    let cluster = short_of_memory().start();
    cluster.create_topic("orders", 1);
    let patient = Produce::group("shop").retries(100_000).timeout(wait::PATIENCE);
    let (producer, mut sent) = (cluster.driver(client).producer_with(patient), 1);
    producer.send(Message::numbered("orders", 0));

    wait::until("a send to be refused twice", || {
        let Some(hoard) = hoard(&cluster) else { return false };
        // If the node closes the hoard, that counts as refusals too.
        let enough = refusals(&cluster, "request_memory") + hoard.len() as u64 + 2;
        let load = producer.start_load(Load::new(Message::template("orders").size(LARGE_BYTES), sent..sent + 1));
        let is_refused = || refusals(&cluster, "request_memory") >= enough;
        wait::until("refusals", || is_refused() || load.has_ended());
        drop(hoard);
        let outcomes = load.finish();
        assert!(outcomes[0].sent.is_some(), "{outcomes:?}");
        sent += 1;
        is_refused()
    });
    assert_eq!(cluster.assert_replicas_agree("orders").numbers(), Vec::from_iter(0..sent));
}

#[test]
fn each_sdk_is_told_busy_in_a_way_that_it_retries() {
    let cluster = short_of_memory().start();
    cluster.create_topic("orders", 1);
    let (stubs, mut acknowledged) = (cluster.stubs(), Vec::new());
    let mut send = |language: &str, tag: &str| {
        let large = merged(message("orders", tag), json!({"body": "AAAA".repeat(LARGE_BYTES / 3)}));
        let response = stubs.speaking(language).call("SendMessage", json!({"messages": [large]}));
        let is_stored = response["status"]["code"] == "OK";
        acknowledged.extend(is_stored.then(|| tag.to_owned()));
        (!is_stored).then_some(response)
    };
    assert_eq!(send("JAVA", "before"), None);
    let [java, python] = ["JAVA", "PYTHON"]
        .map(|language| wait::for_some("a refusal", || hoard(&cluster).and_then(|_hoard| send(language, language))));
    assert_status(&java, "TOO_MANY_REQUESTS", "flow.request_memory");
    // That SDK gives up on this one code, and retries the others.
    assert_ne!(python["status"]["code"], "TOO_MANY_REQUESTS");
    assert!(python.to_string().contains("flow.request_memory"), "{python}");

    wait::until("a send to find room", || send("JAVA", "after").is_none());
    let stored = cluster.assert_replicas_agree("orders");
    assert_eq!(Vec::from_iter(stored.0.values().filter_map(|record| property(record, "TAGS"))), acknowledged);
    wait::for_value("the memory held", Some(0), || cluster.metric(NODE, "request_memory_bytes"));
}
