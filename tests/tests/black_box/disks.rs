//! Disks that fail, hang or fill up.

use ferrymq_tests::frames::send;
use ferrymq_tests::{Cluster, Disk, NodeId, Raw, wait};
use ferrymq_wire::record::Record;
use ferrymq_wire::{Frame, request, response};

use crate::holdings::{Holdings, keeping_little};

fn a_leader_with_a_bad_disk_steps_aside_until_it_works(disk: Disk, reason: &str) {
    let cluster = keeping_little().with_disk_faults().start();
    let (holdings, broken) = (Holdings::new(&cluster, 10), cluster.leader());
    let (others, pid) = (cluster.others(broken), cluster.pid(broken));
    holdings.under_load(&cluster.raw_to(others[0]), || {
        cluster.set_disk(broken, disk);
        cluster.wait_for_trouble(broken, reason);
        holdings.wait_for_more(10);
        // Whoever leads passes it over, however often that changes.
        for _ in 0..3 {
            wait::for_ok("a transfer", || cluster.try_run(others[0], "cluster transfer"));
            assert_ne!(cluster.leader(), broken);
        }
        holdings.wait_for_more(10);
        wait::until("the status to show it", || cluster.members(others[0])[broken - 1]["ready"] == false);
        cluster.set_disk(broken, Disk::Sound);
        cluster.wait_ready();
    });
    assert_eq!(cluster.pid(broken), pid);
    holdings.assert_complete_on(&cluster, broken);
}

#[test]
fn writes_fail() {
    a_leader_with_a_bad_disk_steps_aside_until_it_works(Disk::FailingWrites, "Input/output error");
}

#[test]
fn syncs_fail() {
    a_leader_with_a_bad_disk_steps_aside_until_it_works(Disk::FailingSyncs, "Input/output error");
}

#[test]
fn it_hangs() {
    a_leader_with_a_bad_disk_steps_aside_until_it_works(Disk::Hanging, "has not finished a write");
}

#[test]
fn nothing_is_acknowledged_while_a_majority_cannot_sync() {
    let cluster = keeping_little().with_disk_faults().start();
    let (holdings, leader) = (Holdings::new(&cluster, 10), cluster.leader());
    let raw = cluster.raw_to(leader);
    cluster.others(leader).into_iter().for_each(|node| cluster.set_disk(node, Disk::FailingSyncs));
    let answer = raw.try_call(send("orders", "unsynced", ""));
    assert!(answer.is_err(), "{answer:?}");
    cluster.nodes().into_iter().for_each(|node| cluster.set_disk(node, Disk::Sound));
    holdings.add(&raw, 10);
    holdings.assert_complete_on(&cluster, cluster.others(leader)[0]);
}

/// Waits for sends to be refused at each node, and checks that consumers of both kinds go on.
#[track_caller]
fn assert_only_sends_are_refused(cluster: &Cluster, holdings: &Holdings, full: NodeId) {
    wait::for_value("the metric", Some(1), || cluster.metric(full, "disk_full"));
    for node in cluster.nodes() {
        let raw = cluster.raw_to(node);
        let refusal = wait::for_some("a refusal", || {
            Some(raw.call(send("probes", "probe", ""))).filter(|answer| answer.code != response::SUCCESS)
        });
        assert_eq!(refusal.code, response::SERVICE_NOT_AVAILABLE);
        assert!(refusal.remark.as_ref().unwrap().contains("is full"), "{refusal:?}");

        holdings.assert_served_by(cluster, node);
        let group = format!("group-{full}-{node}");
        raw.ask(Raw::offset_request(&group, "orders", 0, 40));
        assert_eq!(raw.committed(&group, "orders", 0), Some(40));
        let pop = Frame::request(request::POP_MESSAGE).with("consumerGroup", &group).with("topic", "orders");
        let pop = pop.with("queueId", 0).with("maxMsgNums", 1).with("invisibleTime", 60_000).with("pollTime", 0);
        let popped = raw.ask(pop.with("bornTime", ferrymq_tests::now_ms()).with("initMode", 0));
        let offset = Record::decode_all(popped.body).unwrap()[0].queue_offset;
        let receipt = format!("{offset} 0 0 {} 0 broker-a 0 {offset}", popped.fields.get("reviveQid").unwrap());
        let ack = Frame::request(request::ACK_MESSAGE).with("consumerGroup", &group).with("topic", "orders");
        raw.ask(ack.with("queueId", 0).with("offset", offset).with("extraInfo", receipt));

        // A retry is a timer too.
        let failed = raw.pull("orders", 0, 0)[0].position;
        let send_back = Frame::request(request::CONSUMER_SEND_MSG_BACK).with("group", &group).with("delayLevel", 1);
        raw.ask(send_back.with("offset", failed));
        wait::until("the retry", || raw.max_offset(&format!("%RETRY%{group}"), 0) == 1);
    }
}

#[test]
fn a_full_disk_refuses_only_sends_and_recovers_unaided() {
    let cluster = Cluster::serve()
        .trimming_often()
        .with_own_clocks()
        .with_volumes(16)
        .set("retention.age", "1h")
        .set("timer.levels", "10ms")
        .start();
    let holdings = Holdings::new(&cluster, 50);
    let (raw, pids) = (cluster.raw(), Vec::from_iter(cluster.nodes().into_iter().map(|node| cluster.pid(node))));
    raw.create_topic("probes", 1);
    // Room would be made from what every group has consumed.
    raw.ask(Raw::offset_request("audit", "orders", 0, 0));
    let wait_for_room = || {
        for raw in cluster.nodes().into_iter().map(|node| cluster.raw_to(node)) {
            wait::for_value("a send", response::SUCCESS, || raw.call(send("probes", "probe", "")).code);
        }
    };

    let follower = cluster.others(cluster.leader())[0];
    cluster.fill_volume(follower);
    assert_only_sends_are_refused(&cluster, &holdings, follower);
    assert!(cluster.run(1, "cluster status").contains("its disk is full"));
    cluster.free_volume(follower);
    wait_for_room();
    holdings.add(&raw, 10);

    cluster.nodes().into_iter().for_each(|node| cluster.fill_volume(node));
    assert_only_sends_are_refused(&cluster, &holdings, cluster.others(follower)[0]);
    assert_eq!(cluster.metric(1, "expired_messages_total"), Some(0));
    cluster.nodes().into_iter().for_each(|node| cluster.free_volume(node));
    wait_for_room();

    // Now it is the log that fills them, and retention that makes room.
    let large = "x".repeat(128 << 10);
    wait::until("the log to fill a volume", || {
        (0..8).any(|_| raw.call(send("probes", &large, "")).code != response::SUCCESS)
    });
    cluster.set_clocks(&cluster.nodes(), 2);
    wait_for_room();
    let missed = "consumer_expired_messages_total{consumer_group=\"billing\",topic=\"orders\"}";
    wait::for_value("the count", Some(raw.max_offset("orders", 0) - 50), || cluster.metric(1, missed));
    assert!(cluster.nodes().into_iter().map(|node| cluster.pid(node)).eq(pids));
}
