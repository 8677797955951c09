//! A consumer group gets every retained message, whatever operators do.

use ferrymq_tests::frames::fill;
use ferrymq_tests::reports::lag;
use ferrymq_tests::{Cluster, Raw, frame, wait};
use ferrymq_wire::response::{PULL_OFFSET_MOVED, SUCCESS};
use ferrymq_wire::{request, response};
use serde_json::json;

use crate::harness::in_process;

/// A pull as a push consumer makes it. Returns the answer's code, and where to go on.
fn pull(raw: &Raw, offset: u64) -> (i32, u64) {
    let request = Raw::pull_request("orders", 0, offset).with("consumerGroup", "billing").with("maxMsgNums", 4);
    let answer = raw.call(request.with("sysFlag", 5).with("commitOffset", offset));
    (answer.code, answer.fields.require("nextBeginOffset").unwrap())
}

#[test]
fn a_seek_reaches_consumers_that_are_no_members_at_the_time() {
    let cluster = in_process().nodes(1).start();
    cluster.create_topic("orders", 1);
    let [steady, back, other] = [(); 3].map(|()| cluster.raw());
    fill(&steady, "orders", 0, 20);
    assert_eq!([pull(&steady, 0), pull(&steady, 4)], [(SUCCESS, 4), (SUCCESS, 8)]);
    assert_eq!(steady.committed("billing", "orders", 0), Some(4));
    cluster.run(1, "consumer seek billing --to 1 --force");

    // One comes back on a new connection, and a lease does not keep it from hearing of the seek.
    let fields = "consumerGroup=billing topic=orders queueId=-1 invisibleTime=3600000 pollTime=0 maxMsgNums=2";
    other.ask(frame(request::POP_MESSAGE, fields));
    assert_eq!(pull(&back, 8), (PULL_OFFSET_MOVED, 1));
    assert_eq!([pull(&back, 1), pull(&back, 5)], [(SUCCESS, 5), (SUCCESS, 9)]);
    assert_eq!(back.committed("billing", "orders", 0), Some(5));
    // Another has kept its connection, and is told even though the first has resumed.
    assert_eq!(pull(&steady, 8), (PULL_OFFSET_MOVED, 5));
    assert_eq!(steady.committed("billing", "orders", 0), Some(5));
}

#[test]
fn after_a_recovery_no_offset_beyond_what_has_survived_is_served() {
    let cluster = in_process().without_group_address().start();
    cluster.create_topic("orders", 1);
    fill(&cluster.raw(), "orders", 0, 5);
    cluster.raw().ask(Raw::offset_request("billing", "orders", 0, 3));
    cluster.assert_replicas_agree("orders");
    cluster.kill(&[3]);
    cluster.wait_ready();
    fill(&cluster.raw(), "orders", 0, 5);
    cluster.kill(&[1, 2]);
    cluster.run(3, "recover --data-dir node-3 --force");
    cluster.restart(&[3]);

    let raw = cluster.raw_to(3);
    fill(&raw, "orders", 0, 20);
    let pull = |offset: u64| {
        let pull = Raw::pull_request("orders", 0, offset).with("consumerGroup", "billing");
        let answer = raw.call(pull.with("sysFlag", 5).with("commitOffset", offset));
        (answer.code, answer.fields.require::<u64>("nextBeginOffset").unwrap())
    };
    assert_eq!(pull(10), (response::PULL_OFFSET_MOVED, 3));
    assert_eq!(raw.committed("billing", "orders", 0), Some(3));
    assert_eq!([pull(3), pull(25)], [(response::SUCCESS, 25), (response::PULL_NOT_FOUND, 25)]);
    assert_eq!(raw.committed("billing", "orders", 0), Some(25));
}

#[test]
fn a_broker_group_that_had_the_topic_before_it_knew_the_others_learns_of_its_readers() {
    let old = in_process().nodes(1).start();
    old.create_topic("orders", 1);
    old.raw().ask(Raw::offset_request("billing", "orders", 0, 0));
    let new = in_process().nodes(1).beside(&old).group("broker-b").start();
    new.create_topic("orders", 1);
    fill(&new.raw(), "orders", 0, 3);
    new.stop(&[1]);
    new.configure(1, |launch| launch.set("control", old.control_addresses()));
    new.restart(&[1]);
    wait::for_value("the lag", 3, || lag(&old, "billing"));
}

/// Leaves one message in a queue from which another has expired, so that it is no longer young.
fn age(cluster: &Cluster, queue: u32) {
    let raw = cluster.raw();
    fill(&raw, "orders", queue, 1);
    cluster.set_clocks(&[1], 2);
    wait::for_value("the first offset", 1, || raw.min_offset("orders", queue));
    raw.ask(Raw::send_request("orders", queue, "waiting"));
}

#[test]
fn any_group_may_be_a_reader_of_a_stock_broker_that_does_not_answer() {
    let cluster = in_process().trimming_often().nodes(1).with_own_clocks().set("retention.age", "1h");
    let cluster = cluster.set("stock_broker_timeout", "1h").start();
    let topics = json!({"orders": {"topicName": "orders", "readQueueNums": 1, "writeQueueNums": 1, "perm": 6}});
    let body = json!({"topicConfigSerializeWrapper": {"dataVersion": {"counter": 1}, "topicConfigTable": topics}});
    // Nothing listens on that port of the node's own address.
    let registration = frame(request::REGISTER_BROKER, "clusterName=Old brokerName=mute brokerId=0")
        .with("brokerAddr", format!("{}:1", cluster.ip(1)));
    cluster.name_port(1).ask(registration.with_body(body.to_string()));
    cluster.create_topic("orders", 1);
    age(&cluster, 0);
    wait::for_value("the start", Some(1), || {
        let query = frame(request::QUERY_CONSUMER_OFFSET, "consumerGroup=billing topic=orders queueId=0");
        cluster.raw().call(query).fields.optional::<u64>("offset").unwrap()
    });
    assert!(cluster.log(1).contains("a stock broker does not tell its consumer groups"));
}
